"""Computes the part of a band's error that a different CPU cannot explain, for the gate.

Where a formula cancels, other vector instructions can change the error at one input tenfold.
A real change shows at several inputs, or is far larger.
"""

import math

import numpy as np

from cumulant.harness.accuracy.verdict import PointVerdicts, compute_verdicts
from cumulant.harness.core.batch import Ints
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reports.schema.baseline import SINGLE_INPUT_FACTOR

_VERDICT_MARGIN = 4  # a clear verdict holds with each error divided by this


def compute_clear_failures(
    dtype: FloatFormat,
    expected: ExpectedValues,
    actual: Floats,
    verdicts: PointVerdicts,
    band_indices: Ints,
    band_count: int,
) -> tuple[Ints, Floats]:
    """Return the severity of `Band.clear_verdict`, and `Band.clear_ratio`, for each band.

    `verdicts` compares `actual` with `expected` in `dtype`. `band_indices` has each point's band,
    from 0 to `band_count` - 1.
    """
    severities, ratios = np.zeros(band_count, dtype=np.intp), np.zeros(band_count)
    if not verdicts.severity.any():
        return severities, ratios
    exact = expected.high
    with np.errstate(all="ignore"):
        # An exact value within a rounding error of the largest float may overflow on any CPU.
        near_overflow = np.abs(exact) > dtype.max_value * (1 - math.sqrt(dtype.eps))
        actual = np.where(near_overflow & (actual == np.copysign(np.inf, exact)), exact, actual)
        reduced = exact + (actual - exact) / _VERDICT_MARGIN
        reduced = np.where(np.isfinite(reduced), reduced, actual)
    ratio = (
        compute_verdicts(dtype, expected, actual).ratio if near_overflow.any() else verdicts.ratio
    )
    np.maximum.at(severities, band_indices, compute_verdicts(dtype, expected, reduced).severity)

    ranked = np.lexsort((-ratio, band_indices))
    is_worst = np.diff(band_indices[ranked], prepend=-1) != 0
    divisors = np.where(is_worst, SINGLE_INPUT_FACTOR, 1)
    np.maximum.at(ratios, band_indices[ranked], ratio[ranked] / divisors)
    return severities, ratios
