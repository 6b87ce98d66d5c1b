"""The oracle's results for a batch, as arrays for the verdict rule.

Arb computes the points that it can decide, and mpmath the rest. mpmath confirms every witness.
"""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from mpmath import libmp, mp

from cumulant.harness.core.batch import Batch, Ints, Mask, get_argument_columns
from cumulant.harness.oracle import cache
from cumulant.harness.oracle.perturbations import Perturbation, generate_perturbations
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import Index
from cumulant.reference.core.precision import Real, UndecidedError, add_exactly
from cumulant.reference.evaluation import compute_exact_entries, get_distinct_entries
from cumulant.reference.symbolic.screen import find_screen

_DIFFERENCE_BITS = 10  # a one-sided difference is taken at 2⁻¹⁰ of a step
_CHUNK_SIZE = 256  # points whose sensitivities are computed together, which bounds the memory
_CONFIRMED_BITS = 90  # to which Arb and mpmath must agree
_BY_MPMATH, _UNDECIDED, _BY_ARB = range(3)  # the states of a point
_NO_PERTURBATION: Perturbation = [], 0.0


@dataclass(frozen=True)
class ExpectedValues:
    """A row for each point and a column for each entry. The exact value is `high + low`."""

    high: Floats  # NaN where nothing is to be judged
    low: Floats
    sensitivity: Callable[[Ints], Floats]  # Σ |∂exact/∂x|·step at some rows. Slow, so on demand
    repeats: Floats  # how many entries of the real result each column represents
    confirm_row: Callable[[int], None] = lambda row: None  # raises unless mpmath agrees with it

    def select_rows(self, rows: Ints) -> "ExpectedValues":
        """Return the expected values of the given `rows`, which may repeat."""
        return ExpectedValues(
            self.high[rows],
            self.low[rows],
            lambda some: self.sensitivity(rows[some]),
            self.repeats,
            lambda row: self.confirm_row(int(rows[row])),
        )

    def select_row(self, index: int) -> "ExpectedValues":
        """Return the expected values of the row at `index`."""
        return self.select_rows(np.array([index]))


class OracleTable:
    """The exact entries of `batch` up to `order`. Orders share work, so are computed together.

    `use_cache` enables the disk cache. `send_heartbeat` is called regularly during work.
    """

    def __init__(
        self,
        batch: Batch,
        order: int,
        *,
        use_cache: bool,
        send_heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.batch, self._send_heartbeat = batch, send_heartbeat
        self.undecided_causes: dict[int, str] = {}  # by point; empty for a cached table
        self._indices: list[Index] = []  # of the distinct entries of all orders
        self._columns: list[Ints] = []  # by order: where each entry is among `_indices`
        for each_order in range(min(order, batch.max_order) + 1):
            indices, columns = get_distinct_entries(batch.operation, each_order, batch.length)
            self._columns.append(np.array(columns) + len(self._indices))
            self._indices += indices

        operation, order_count = batch.operation, len(self._columns)
        pairs = zip(operation.arguments, get_argument_columns(operation, batch.length), strict=True)
        self._argument_columns = [
            columns if argument.vector else columns.start for argument, columns in pairs
        ]
        key = operation.name, operation.fingerprint, batch.dtype.name, batch.counts, order_count
        self._path = (
            cache.get_entry_path(repr(key).encode(), batch.flat.tobytes()) if use_cache else None
        )
        stored = cache.load_arrays(self._path) if self._path else None
        self._is_modified = stored is None
        # For each point and entry: the two doubles, the sensitivity, and the point's state.
        self._table = self._compute_table() if stored is None else stored["table"]
        self._exact, self._sensitivity = self._table[..., :2], self._table[..., 2]
        self.undecided: Mask = self._table[:, 0, 3] == _UNDECIDED

    def get_expected(self, order: int, *, is_forward: bool, points: Ints) -> ExpectedValues:
        """Return the entries of `order` at `points`, as forward or reverse mode measures them."""
        columns = self._columns[order]
        scale, repeats = self.get_level_factors(order, is_forward)
        exact = self._exact[np.ix_(points, columns)]
        return ExpectedValues(
            exact[..., 0] * scale,
            exact[..., 1] * scale,
            lambda rows: self._get_sensitivity(points[rows])[:, columns] * scale,
            repeats,
            lambda row: self._confirm_point(int(points[row])),
        )

    def save_to_cache(self) -> None:
        """Write the table to the disk cache, if that is enabled and out of date."""
        if self._path and self._is_modified:
            cache.store_arrays(self._path, {"table": self._table})
            self._is_modified = False

    def get_level_factors(self, order: int, forward: bool) -> tuple[Floats, Floats]:
        """Return, for each entry of `order`, its scale and the number of result entries it covers.

        A long vector is seeded a whole level at a time, and read at every entry of a level.
        """
        batch = self.batch
        shape = batch.operation.get_result_shape(order, batch.length)
        if not batch.is_long:
            return np.ones(math.prod(shape)), np.ones(math.prod(shape))
        counts = np.array(batch.counts, dtype=np.float64)
        outputs = counts[:, None] if batch.operation.vector_valued else np.ones((1, 1))
        variables = np.resize(counts, (1, shape[-1])) if order else np.ones((1, 1))
        outputs, variables = np.broadcast_arrays(outputs, variables)
        seeded, read = (variables, outputs) if forward or not order else (outputs, variables)
        scale = seeded.copy()
        if order and batch.operation.vector_valued:
            # Within one level, the seed would sum Jacobian entries that cancel.
            scale[np.diag(counts > 1)] = np.nan
        return scale.ravel(), read.ravel()

    def _compute_table(self) -> Floats:
        """Return the table of the batch, with NaN for every sensitivity."""
        table = np.full((len(self.batch), len(self._indices), 4), np.nan)
        for start in range(0, len(table), _CHUNK_SIZE):
            points = np.arange(start, min(start + _CHUNK_SIZE, len(table)))
            exact, states = self._evaluate_points(points, [_NO_PERTURBATION] * len(points))
            table[points, :, :2], table[points, 0, 3] = exact, states
        return table

    def _confirm_point(self, point: int) -> None:
        """Raise ArithmeticError if Arb computed `point` and mpmath has other values for it."""
        if self._table[point, 0, 3] != _BY_ARB:
            return
        try:
            expected, actual = self._evaluate_in_mpmath(point), self._exact[point]
        except UndecidedError:
            return  # Arb's error bound is then the only proof
        with np.errstate(all="ignore"):
            tolerance = np.ldexp(np.abs(actual[:, 0]), -_CONFIRMED_BITS) + sys.float_info.min
            is_close = np.abs((actual - expected).sum(axis=1)) <= tolerance
        if not (is_close | (actual == expected).all(axis=1)).all():
            raise ArithmeticError(
                f"{self.batch.operation.name} at {self.batch.get_point(point)} is "
                f"{actual.tolist()} in Arb, but {expected.tolist()} in mpmath"
            )
        self._table[point, 0, 3], self._is_modified = _BY_MPMATH, True

    def _get_sensitivity(self, points: Ints) -> Floats:
        """Return the sensitivity of every entry at `points`, and compute those that are missing."""
        missing = sorted(set(points[np.isnan(self._sensitivity[points, 0])].tolist()))
        for start in range(0, len(missing), _CHUNK_SIZE):
            chunk = np.array(missing[start : start + _CHUNK_SIZE])
            self._sensitivity[chunk], self._is_modified = self._compute_sensitivity(chunk), True
        sensitivity: Floats = self._sensitivity[points]
        return sensitivity

    def _compute_sensitivity(self, points: Ints) -> Floats:
        """Return the sum of each entry's absolute changes under the perturbations of `points`."""
        perturbations = list(generate_perturbations(self.batch, points))
        origins = np.arange(len(points)).repeat(list(map(len, perturbations)))
        perturbed, states = self._evaluate_points(
            points[origins], list(itertools.chain.from_iterable(perturbations))
        )
        is_undecided = states == _UNDECIDED
        sums = np.zeros((len(points), len(self._indices)))
        with np.errstate(all="ignore"):
            changes = np.abs((perturbed - self._exact[points[origins]]).sum(axis=2))
            np.add.at(sums, origins, np.where(np.isnan(changes), 0, changes))
            sums[origins[is_undecided]] = np.inf  # an oracle's failure must not fail the subject
            return np.ldexp(sums, _DIFFERENCE_BITS)

    def _evaluate_points(
        self, points: Ints, perturbations: Sequence[Perturbation]
    ) -> tuple[Floats, Ints]:
        """Return each entry as two doubles, and each state, of `points` after `perturbations`."""
        batch = self.batch
        doubles = np.full((len(points), len(self._indices), 2), np.nan)
        states = np.full(len(points), _BY_MPMATH)
        if screen := find_screen(batch.operation, batch.counts, tuple(self._indices)):
            steps = np.zeros((len(points), batch.flat.shape[1]))
            for row, (columns, step) in enumerate(perturbations):
                for column in columns:
                    steps[row, column] = step
            doubles, is_decided = screen.evaluate_points(
                batch.flat[points], steps, -_DIFFERENCE_BITS, self._send_heartbeat
            )
            states[is_decided] = _BY_ARB
        for row in np.flatnonzero(states == _BY_MPMATH).tolist():
            point, perturbation = int(points[row]), perturbations[row]
            try:
                doubles[row] = self._evaluate_in_mpmath(point, perturbation)
            except UndecidedError as error:
                doubles[row], states[row] = np.nan, _UNDECIDED
                if perturbation is _NO_PERTURBATION:
                    self.undecided_causes[point] = str(error)
        return doubles, states

    def _evaluate_in_mpmath(
        self, point: int, perturbation: Perturbation = _NO_PERTURBATION
    ) -> Floats:
        """Return each entry as two doubles at `point`, moved by a fraction of `perturbation`."""
        self._send_heartbeat()
        batch, (columns, step) = self.batch, perturbation
        row = [mp.make_mpf(libmp.from_float(number)) for number in batch.flat[point].tolist()]
        for column in columns:
            offset = libmp.mpf_shift(libmp.from_float(step), -_DIFFERENCE_BITS)
            row[column] = add_exactly(row[column], mp.make_mpf(offset))
        arguments = [row[key] for key in self._argument_columns]
        entries = compute_exact_entries(batch.operation, arguments, batch.counts, self._indices)
        return np.array(list(map(_split_into_doubles, entries)))


def _split_into_doubles(value: Real) -> tuple[float, float]:
    """Return the double nearest to `value`, and the remainder."""
    # The mpf's own integers are several times faster than a subtraction in mpmath.
    is_negative, mantissa, exponent, bits = value._mpf_
    if mantissa and bits < 1000 and -1022 < exponent + bits < 1024:
        mantissa = -int(mantissa) if is_negative else int(mantissa)
        leading = float(mantissa)
        return math.ldexp(leading, exponent), math.ldexp(mantissa - int(leading), exponent)
    high = float(value)
    has_remainder = high and math.isfinite(high)
    return high, float(mp.fsub(value, high, prec=53)) if has_remainder else 0.0
