"""Chooses the points of the variant calls, and the error that is excused at each.

A variant reports only what the ordinary call does not show, so the error that a subject has in the
ordinary call is excused.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch, Ints, Mask
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.variants.call import VariantSample
from cumulant.harness.inputs.long_vectors import PATTERNS, ValueLimits, create_long_batch
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference.families.long_vectors import get_long_vector_operation

_BASE_REGIMES = ("everyday", "domain", "given")
_MAX_POINT_COUNT = 251  # a prime, so that an offset of whole blocks reads another point
_MARGIN = 4  # times the error of the ordinary call
_LENGTH_PER_ALLOWANCE = 128  # a sum of n terms may lose n / 128 allowances more to rounding
_MAX_LENGTH_FACTOR = 1024
_OFFSET_FACTOR = 1024  # the offset pattern is there to find overflow, not rounding at its size


def is_base_point(observation: Observation) -> Mask:
    """Return whether each row of `observation` is an everyday input or one that a user chose."""
    band_keys = observation.batch.bands[0]
    is_base_band = np.array([key.regime in _BASE_REGIMES for key in band_keys])
    return np.asarray(is_base_band[observation.band_indices] & observation.verdicts.judged)


class VariantSampler:
    """Draws samples for the variant calls from `source`, one of the ordinary `observations`."""

    def __init__(
        self, case: Case, source: Observation, observations: Sequence[Observation]
    ) -> None:
        self._case, self._source, self._observations = case, source, observations
        dtype, exact, actual = case.dtype, source.expected.high, source.measurement.actual
        band_indices = source.band_indices
        is_judged = np.abs(exact) < dtype.max_value / 4
        with np.errstate(all="ignore"):
            scale = np.where(is_judged, np.maximum(np.abs(exact), 1), 1).max(axis=1)
            error = np.where(is_judged, np.abs(actual - exact), 0).max(axis=1) / scale
            is_finite = np.isfinite(error) & is_judged.any(axis=1)
            # Rounding at one point can be exact by chance, so its whole band sets the floor.
            band_error = np.zeros(band_indices.max() + 1)
            np.maximum.at(band_error, band_indices[is_finite], error[is_finite])
            rounding = dtype.eps * (16 if dtype.bits >= 32 else 2)
            floor = _MARGIN * (rounding + band_error[band_indices]) * scale
        self._sample = VariantSample(
            source.batch,
            source.points,
            source.order,
            source.expected,
            np.ones(len(floor)),
            floor,
            actual,
        )
        is_base = is_base_point(source)
        is_in_failing_band = np.isin(band_indices, band_indices[source.verdicts.severity > 0])
        is_extreme = is_finite & ~is_base & ~is_in_failing_band
        self._base_rows = np.flatnonzero(is_base & is_finite)
        self._extreme_rows = np.flatnonzero(is_extreme)

    @property
    def is_empty(self) -> bool:
        """Whether the ordinary call has no finite result to compare a variant with."""
        return not self._base_rows.size

    def sample_points(self, row_count: int, *, include_extremes: bool = True) -> VariantSample:
        """Return a sample for a call of `row_count` rows. Every second point is an extreme one."""
        count = min(row_count, _MAX_POINT_COUNT)
        rows = _spread_rows(self._base_rows, count)
        if include_extremes and self._extreme_rows.size:
            rows[1::2] = _spread_rows(self._extreme_rows, count // 2)
        return self._sample.select_rows(rows)

    def sample_long_vectors(self, length: int, row_count: int) -> VariantSample | None:
        """Return up to `row_count` vectors of `length` entries, or None if there is none."""
        case, order = self._case, self._source.order
        if not (operation := get_long_vector_operation(case.subject.operation)):
            return None
        patterns = [pattern for pattern in PATTERNS if pattern.regime in self._regime_factors]
        del patterns[row_count:]
        batch = create_long_batch(operation, case.dtype, length, tuple(patterns), self._limits)
        if batch is None:
            return None
        table = _get_long_table(batch, min(case.backend.max_order, 1))
        points = np.arange(len(batch))
        values = table.get_expected(0, is_forward=False, points=points).high
        # Intermediates that are larger than the value would overflow.
        is_usable = ~(np.isfinite(values) & (np.abs(values) > case.dtype.max_value / 16)).any(
            axis=1
        )
        is_usable &= ~table.undecided
        if case.subject.accepts:
            is_usable &= case.subject.accepts(*batch.arguments)
        if not (points := points[is_usable]).size:
            return None
        growth = min(length / _LENGTH_PER_ALLOWANCE, _MAX_LENGTH_FACTOR)
        length_factor = _MARGIN + growth if case.dtype.bits >= 32 else 2
        factors = [self._regime_factors[regime] for regime in batch.regimes[points]]
        expected = table.get_expected(order, is_forward=case.mode.is_forward, points=points)
        factor = length_factor * np.array(factors)
        return VariantSample(batch, points, order, expected, factor, np.zeros(len(points)))

    @functools.cached_property
    def _regime_factors(self) -> dict[str, float]:
        """For each regime of `PATTERNS` with finite results: the subject's error ratio in it."""
        ratios = np.sort(self._source.verdicts.ratio[self._base_rows])
        factors = {"everyday": max(1.0, _MARGIN * float(ratios[len(ratios) // 2]))}
        for regime, multiplier in (("masked", 1), ("offset", _OFFSET_FACTOR)):
            ratios = np.concatenate(
                [
                    observation.verdicts.ratio[
                        observation.batch.regimes[observation.points] == regime
                    ]
                    for observation in self._observations
                ]
            )
            if ratios.size:
                factors[regime] = multiplier * max(factors["everyday"], float(ratios.max()))
        return {regime: factor for regime, factor in factors.items() if math.isfinite(factor)}

    @functools.cached_property
    def _limits(self) -> tuple[ValueLimits, ...]:
        """The range of each argument in the ordinary calls, which is within a user's domain."""
        by_argument = zip(
            *(observation.batch.arguments for observation in self._observations), strict=True
        )
        return tuple(
            ValueLimits.from_values(np.concatenate([values.ravel() for values in arrays]))
            for arrays in by_argument
        )


def _spread_rows(rows: Ints, count: int) -> Ints:
    """Return `count` of `rows`, evenly spaced, or all of them cyclically if there are too few."""
    if count > len(rows):
        return np.resize(rows, count)
    return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * max(count, 1))]


@functools.lru_cache(maxsize=64)
def _get_long_table(batch: Batch, order: int) -> OracleTable:
    """Return the oracle's table for `batch`, which is too small to be worth a cache file."""
    return OracleTable(batch, order, use_cache=False)
