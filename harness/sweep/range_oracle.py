"""The expected values of an operation on one span, all derived from the engine's oracle table."""

import functools
from collections.abc import Callable

import numpy as np

from cumulant.harness.core.batch import Ints, Mask
from cumulant.harness.inputs.ordinals import OrdinalRange, create_scalar_batch, decode_ordinals
from cumulant.harness.oracle.table import ExpectedValues, OracleTable
from cumulant.harness.sweep.approximation import (
    ROW_WIDTH,
    FitInterval,
    NodeValues,
    PiecewisePolynomial,
    fit_polynomials,
)
from cumulant.harness.sweep.bounds import compute_base_tolerance
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Operation

FIT_TOLERANCE = 2.0**-18  # of the base tolerance, which makes it 2⁻¹⁴ ULP
_HALF_PRECISION_ROW_WIDTH = 64  # of a 16-bit dtype, where the oracle evaluates every input
_MAX_UNFITTED_ROWS = 16  # that the oracle evaluates input by input


class OracleValues:
    """The oracle's values at `offsets` in the span of `oracle`."""

    def __init__(self, oracle: "RangeOracle", offsets: Ints, *, use_cache: bool = False) -> None:
        operation, dtype = oracle.operation, oracle.dtype
        values = decode_ordinals(dtype, oracle.span.first + offsets)
        is_affordable = np.ones(len(values), dtype=bool)
        if operation.input_filter:
            is_affordable = np.array([operation.input_filter((x,)) for x in values.tolist()])
        self.undecided: Mask = ~is_affordable
        self.offsets, self._table = offsets[is_affordable], None
        if is_affordable.any():
            oracle.send_heartbeat()
            batch = create_scalar_batch(operation, dtype, values[is_affordable])
            self._table = OracleTable(batch, oracle.order, use_cache=use_cache)
            self.undecided[is_affordable] = self._table.undecided
        self.undecided_offsets = offsets[self.undecided]

    def get_expected(self, order: int) -> ExpectedValues | None:
        """Return the expected values of `order` at `self.offsets`, or None if there are none."""
        points = np.arange(len(self.offsets))
        return (
            self._table.get_expected(order, is_forward=False, points=points)
            if self._table
            else None
        )

    def save_cache(self) -> None:
        """Write the values to the oracle cache, if they are cached."""
        if self._table:
            self._table.save_to_cache()


class RangeOracle:
    """Approximations of `operation` on `span` up to `order`, shared by all subjects and modes.

    `direct_values` has the oracle's values for inputs that no approximation covers.
    `uncovered_rows` are the rows for which that would take too long.
    """

    def __init__(
        self,
        operation: Operation,
        dtype: FloatFormat,
        span: OrdinalRange,
        order: int,
        send_heartbeat: Callable[[], None],
        *,
        use_cache: bool,
    ) -> None:
        self.operation, self.dtype, self.span, self.order = operation, dtype, span, order
        self.send_heartbeat = send_heartbeat
        self.width = get_row_width(dtype)
        self.row_count = -(-span.size // self.width)
        self._full_row_count = span.size // ROW_WIDTH if dtype.bits == 32 else 0
        self._get_values_at_nodes = functools.cache(
            lambda interval: OracleValues(self, interval.nodes)
        )
        self.approximations = [
            self._fit_quantity(self._get_node_values, k) for k in range(order + 1)
        ]
        self.get_sensitivity = functools.cache(
            functools.partial(self._fit_quantity, self._get_node_sensitivities)
        )

        self.is_approximated = np.all(
            [approximation.is_fitted for approximation in self.approximations], axis=0
        )
        unfitted_rows = np.flatnonzero(~self.is_approximated)
        self.uncovered_rows = (
            unfitted_rows if len(unfitted_rows) > _MAX_UNFITTED_ROWS else unfitted_rows[:0]
        )
        parts = [
            np.arange(ROW_WIDTH * row, ROW_WIDTH * (row + 1))
            for row in unfitted_rows[len(self.uncovered_rows) :]
        ]
        parts.append(np.arange(ROW_WIDTH * self._full_row_count, span.size))
        use_cache = use_cache and dtype.bits == 16
        self.direct_values = [
            OracleValues(self, part, use_cache=use_cache) for part in parts if part.size
        ]

    def _fit_quantity(
        self, get_quantity: Callable[[ExpectedValues], NodeValues], order: int
    ) -> PiecewisePolynomial:
        """Return an approximation of `get_quantity` of the expected values of `order`."""

        def evaluate_nodes(interval: FitInterval) -> NodeValues:
            values = self._get_values_at_nodes(interval)
            if values.undecided_offsets.size or not (expected := values.get_expected(order)):
                return NodeValues(*np.array([[0, np.nan]] * 3))  # no polynomial fits these
            return get_quantity(expected)

        return fit_polynomials(evaluate_nodes, self._full_row_count, 2 * self.dtype.max_value)

    def _get_node_values(self, expected: ExpectedValues) -> NodeValues:
        high, low = expected.high[:, 0], expected.low[:, 0]
        # The ULP changes at a power of two, so the fit must resolve a slow approach to one.
        variation_tolerance = (
            2.0**-24 * np.ptp(high)
            + 2.0**-60 * np.abs(high)
            + self._compute_fit_tolerance(np.zeros(1))
        )
        crosses_zero = high.min() < 0 < high.max() and np.arange(len(high)) == 0
        tolerance = np.minimum(
            self._compute_fit_tolerance(np.where(crosses_zero, 0, high)), variation_tolerance
        )
        return NodeValues(high, low, tolerance)

    def _get_node_sensitivities(self, expected: ExpectedValues) -> NodeValues:
        high = expected.high[:, 0]
        sensitivities = expected.sensitivity(np.arange(len(high)))[:, 0]
        sensitivities = np.where(np.abs(high) > 2 * self.dtype.max_value, np.inf, sensitivities)
        return NodeValues(
            sensitivities,
            np.zeros_like(high),
            (self._compute_fit_tolerance(high) + FIT_TOLERANCE * sensitivities) / 8,
        )

    def _compute_fit_tolerance(self, values: Floats) -> Floats:
        return FIT_TOLERANCE * compute_base_tolerance(self.dtype, values)


def get_row_width(dtype: FloatFormat) -> int:
    """Return the number of inputs in a row for `dtype`."""
    return ROW_WIDTH if dtype.bits == 32 else _HALF_PRECISION_ROW_WIDTH
