"""Samples points from the bands of a regime, for the fixed inputs, searches and properties."""

import math
from collections.abc import Iterable, Iterator, Sequence

from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.regimes import (
    MagnitudeRange,
    Point,
    PointSampler,
    Regime,
    interpolate_magnitude,
    round_number,
)

GOLDEN_RATIO_STEP = 0.6180339887498949  # its multiples modulo 1 are evenly spread at any count
LOG_2 = 0.6931471805599453


def get_magnitude_bounds(band: MagnitudeRange, dtype: FloatFormat) -> tuple[float, float]:
    """Return the ends of `band`, limited to the normal numbers of `dtype`."""
    return max(band.low, dtype.smallest_normal), min(band.high, dtype.max_value)


def get_representable_bands(
    regimes: Iterable[Regime], dtype: FloatFormat
) -> list[tuple[Regime, MagnitudeRange]]:
    """Return each band of `regimes` that is a single value or has normal numbers of `dtype`."""
    return [
        (regime, band)
        for regime in regimes
        for band in regime.bands
        if band.low == band.high
        or (band.low < dtype.max_value and dtype.smallest_normal < band.high)
    ]


def sample_band_point(
    regime: Regime, band: MagnitudeRange, draw: PointSampler, fraction: float
) -> Point:
    """Return an unrounded point of `regime`, whose coordinate lies `fraction` through `band`."""
    magnitude = band.low
    if band.low < band.high:
        magnitude = interpolate_magnitude(*get_magnitude_bounds(band, draw.dtype), fraction)
    return regime.build_point(draw, band.sign * magnitude)


def generate_magnitudes(
    band: MagnitudeRange, draw: PointSampler, thresholds: Sequence[float], count: int
) -> Iterator[tuple[float, bool]]:
    """Yield the fixed magnitudes of `band`, each with whether its point is to use round numbers.

    They are the lower end, the `thresholds` inside and `count` more steps. A larger `count` only
    appends, so that each profile contains the previous one.
    """
    if band.low == band.high:
        yield from ((band.low, index < 2) for index in range(count + 1))
        return
    low, high = get_magnitude_bounds(band, draw.dtype)
    if low >= high:
        return
    yield low, True
    inside = [threshold for threshold in thresholds if low < threshold <= high]
    yield from ((threshold, False) for threshold in inside)
    start, eps = draw.sample_fraction(), draw.dtype.eps
    for index in range(count):
        magnitude = interpolate_magnitude(low, high, (start + index * GOLDEN_RATIO_STEP) % 1)
        if index == 1 and low < round_number(magnitude) < high:
            yield round_number(magnitude), True
        elif index == 2:
            yield from ((edge * (1 + eps), False) for edge in (low, *inside) if edge < high)
        elif index == 3:
            yield from ((edge * (1 - eps), False) for edge in (*inside, high))
        else:
            yield magnitude, False


def compute_thresholds(dtype: FloatFormat) -> list[float]:
    """Return the magnitudes at which exp, a square or 1 + x overflows, underflows or saturates."""
    precision = 1 - math.frexp(dtype.eps)[1]
    lowest, highest = 1 - math.frexp(dtype.smallest_normal)[1], math.frexp(dtype.max_value)[1]
    exponents = (1, precision, precision + 1, lowest, highest, lowest + precision + 1)
    logarithms = [exponent * LOG_2 for exponent in exponents]
    thresholds = [*logarithms, *(math.sqrt(2 * logarithm) for logarithm in logarithms[2:4])]
    thresholds += [math.sqrt(dtype.max_value), math.sqrt(dtype.smallest_normal)]
    return [*thresholds, 1e4, 1e9, dtype.max_value]  # the last three are commonly used as masks
