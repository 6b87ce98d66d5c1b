"""The inputs that a search may test. A point is one row: its arguments, concatenated."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cumulant.harness.core.batch import (
    BandKey,
    Batch,
    Ints,
    Mask,
    get_argument_columns,
    split_arguments,
)
from cumulant.harness.inputs.domains import ArgumentDomain, parse_domains
from cumulant.harness.inputs.fixed import select_usable_points
from cumulant.harness.inputs.sampler import (
    GOLDEN_RATIO_STEP,
    get_magnitude_bounds,
    get_representable_bands,
    sample_band_point,
)
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Argument, Operation, PerturbationType
from cumulant.reference.core.regimes import MagnitudeRange, Point, PointSampler
from cumulant.reference.families.vector_parameters import project_onto_simplex

_VECTOR_LENGTH = 3  # of every vector, as each new shape costs a compilation
_PROBE_POINT_COUNT = 1000
_REAL_LINE = ArgumentDomain(-math.inf, math.inf)
_ROUND_FRACTION, _MIXED_FRACTION = 0.1, 0.25  # of the random points


class SearchSpace:
    """The valid `dtype` inputs of `operation` within `domain`, sampled reproducibly by `seed`."""

    def __init__(
        self,
        operation: Operation,
        dtype: FloatFormat,
        domain: Mapping[str, tuple[float, float]] | None,
        seed: str,
    ) -> None:
        self.operation, self.dtype = operation, dtype
        self.excluded_bands: list[MagnitudeRange] = []  # of the first argument
        arguments = operation.arguments
        self._length = length = 2  # some scalars are drawn as a pair
        if operation.on_vectors:
            has_triangle = any(argument.triangle for argument in arguments)
            self._length = length = _VECTOR_LENGTH - 1 if has_triangle else _VECTOR_LENGTH
        self._counts = (1,) * (length if operation.on_vectors else 1)
        self._draw = PointSampler(seed, dtype, (1,) * length)
        self.random = np.random.default_rng(list(seed.encode()))

        self._columns = get_argument_columns(operation, length)
        widths = [columns.stop - columns.start for columns in self._columns]
        self._column_arguments = indices = np.repeat(np.arange(len(arguments)), widths)
        self._is_integer = np.array(
            [argument.perturbation is PerturbationType.EXACT for argument in arguments]
        )[indices]
        domains = parse_domains(operation, domain or {})
        limits = [
            _compute_limits(argument, dtype, *domains.get(position, _REAL_LINE)[:2])
            for position, argument in enumerate(arguments)
        ]
        self._low, self._high = np.array(limits)[indices].T
        is_binary = np.array([argument.support.endpoints_only for argument in arguments])[indices]
        self.is_variable: Mask = (self._low < self._high) & ~is_binary

        self._bands = get_representable_bands(operation.regimes, dtype)
        self._band_fractions = self.random.random(len(self._bands)).tolist()
        self._band_cycle = itertools.cycle(self.random.permutation(len(self._bands)).tolist())

    @property
    def width(self) -> int:
        return len(self._column_arguments)

    def take_next_bands(self, count: int) -> Ints:
        """Return the indices of the next `count` bands, cycling through all regimes."""
        return np.fromiter(self._band_cycle, np.intp, count)

    def draw_points(self, bands: Ints) -> Floats:
        """Return a random point for each of `bands`.

        Some combine the arguments of several points, so that extremes of different arguments
        coincide.
        """
        count = len(bands)
        points = np.array([self._draw_band_point(band) for band in bands]).reshape(
            count, self.width
        )
        source_rows = self.random.integers(max(count, 1), size=(count, len(self._columns)))
        mixed = points[source_rows[:, self._column_arguments], np.arange(self.width)]
        points = np.where(self.random.random((count, 1)) < _MIXED_FRACTION, mixed, points)

        is_inside = (points >= self._low) & (points <= self._high)
        return self.project_points(np.where(is_inside, points, self._draw_within_bounds(count)))

    def require_points(self) -> None:
        """Raise InputError if no point within the bounds satisfies the operation's constraints."""
        points = self.draw_points(self.take_next_bands(_PROBE_POINT_COUNT))
        if not len(self.create_batch(points)):
            violation = self.operation.find_domain_violation(
                self._create_unfiltered_batch(points, np.arange(1)).get_point(0)
            )
            raise InputError(
                f"no input of {self.operation.signature} was found in that domain"
                + (f", since {violation}" if violation else "")
            )

    def project_points(self, points: Floats) -> Floats:
        """Return `points` moved to the nearest values that the dtype and each argument allow."""
        points = np.where(self._is_integer, np.rint(points), points)
        points = self.dtype.round(np.clip(points, self._low, self._high))
        for argument, columns in zip(self.operation.arguments, self._columns, strict=True):
            # Libraries disagree on probabilities whose sum is not 1.
            for row in points[:, columns] if _is_probability_vector(argument) else ():
                if row.any() and math.fsum(row) != 1:
                    row[:] = self.dtype.round(project_onto_simplex(self._draw, row.tolist()))
        return points

    def convert_to_rows(self, points: Sequence[Point]) -> Floats:
        """Return those `points` that have this space's shape, as rows."""
        shape = [columns.stop - columns.start for columns in self._columns]
        rows = [np.hstack(point) for point in points if list(map(np.size, point)) == shape]
        return self.dtype.round(np.reshape(rows, (-1, self.width)))

    def create_batch(self, points: Floats) -> Batch:
        """Return a batch of the valid `points`. Each point's regime is its row index."""
        keep = ((points >= self._low) & (points <= self._high)).all(axis=1)
        for band in self.excluded_bands:
            keep &= (band.sign * points[:, 0] < band.low) | (band.sign * points[:, 0] >= band.high)
        return select_usable_points(self._create_unfiltered_batch(points, np.flatnonzero(keep)))

    def _create_unfiltered_batch(self, points: Floats, rows: Ints) -> Batch:
        """Return a batch of the `rows` of `points`, valid or not."""
        arguments = split_arguments(self.operation, self._length, points[rows])
        band_keys = [BandKey(str(row), "") for row in rows.tolist()]
        return Batch(self.operation, self.dtype, arguments, band_keys, self._counts)

    def _draw_within_bounds(self, count: int) -> Floats:
        """Return `count` random points, alternately uniform and uniform in arcsinh."""
        ends = np.clip([self._low, self._high], -self.dtype.max_value, self.dtype.max_value)
        fractions = np.clip(self.random.uniform(-0.01, 1.01, (count, self.width)), 0, 1)
        with np.errstate(over="ignore"):
            linear, logarithmic = (
                low * (1 - fractions) + high * fractions for low, high in (ends, np.arcsinh(ends))
            )
            logarithmic = np.clip(np.sinh(logarithmic), *ends)
        points: Floats = np.where(np.arange(count)[:, None] % 2, linear, logarithmic)
        return points

    def _draw_band_point(self, band_index: int) -> list[float]:
        """Return an endpoint of band `band_index`, or its next low-discrepancy point."""
        (regime, band), draw = self._bands[band_index], self._draw
        fraction = (self._band_fractions[band_index] + GOLDEN_RATIO_STEP) % 1
        self._band_fractions[band_index] = fraction
        draw.uses_round_numbers = draw.sample_fraction() < _ROUND_FRACTION
        if draw.uses_round_numbers and band.low < band.high:
            endpoint = draw.sample_option(get_magnitude_bounds(band, self.dtype))
            point = regime.build_point(draw, band.sign * endpoint)
        else:
            point = sample_band_point(regime, band, draw, fraction)
        draw.uses_round_numbers = False
        return [x for part in point for x in (part if isinstance(part, list) else [part])]


def _is_probability_vector(argument: Argument) -> bool:
    """Return whether the entries of `argument` are probabilities that must sum to 1."""
    support, is_real = argument.support, argument.perturbation is PerturbationType.REAL
    return bool(support.vector_constraint) and is_real and (support.low, support.high) == (0, 1)


def _compute_limits(
    argument: Argument, dtype: FloatFormat, low: float, high: float
) -> tuple[float, float]:
    """Return the least and greatest `dtype` value of `argument` between `low` and `high`."""

    def round_up(x: float) -> float:
        if math.isinf(x):
            return x
        x = max(
            float(math.ceil(x)) if argument.perturbation is PerturbationType.EXACT else x,
            -dtype.max_value,
        )
        spacing = float(dtype.ulp(x))
        return math.inf if x > dtype.max_value else math.ceil(x / spacing) * spacing

    support = argument.support
    minimum, maximum = round_up(max(low, support.low)), 0.0 - round_up(-min(high, support.high))
    if minimum > maximum or (minimum == maximum and not support.contains_values(minimum)):
        raise InputError(
            f"no {dtype.name} value of {argument.name} lies in {low!r}..{high!r}; "
            f"it must be {support.text}"
        )
    return minimum, maximum
