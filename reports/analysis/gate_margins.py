"""The margins by which a band must change to count as worse or better than its record.

They are wide enough that another CPU does not reach them. docs/gate.md has the reason for each.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from cumulant.reports.schema.baseline import (
    POINT_REGIMES,
    SINGLE_INPUT_FACTOR,
    BaselineEntry,
    RecordedFault,
)
from cumulant.reports.schema.results import SIZE, Band, Cell
from cumulant.reports.schema.verdicts import Verdict

_ACCURATE_LIMIT = 2  # the ratio that a band recorded as accurate may reach
_GROWTH_LIMIT = 4  # the factor by which a recorded ratio may grow
_GROWTH_LIMIT_16_BIT = 1.25  # one ULP more, where four are allowed
_IMPROVEMENT_FACTOR = 16  # wider, since a recorded ratio may be that of one outlier
_FAMILY_EXPONENT = 1.25  # a quarter more lost digits
_POINTS_PER_OUTLIER = 16  # among many chosen points, another CPU moves a few beyond the limit
_SIZE_RELATED_REGIMES = ("everyday", "wide", "long")


class BandPair(NamedTuple):
    """A measured band, and the fault that the baseline records for it, if any."""

    fault: RecordedFault | None
    band: Band


def find_worse_bands(cell: Cell, pairs: Sequence[BandPair]) -> list[BandPair]:
    """Return those of `pairs`, which are bands of `cell`, that are worse than recorded."""
    # Each chosen point is a band of its own, so the second failing input is in another band.
    beyond_limit = [
        cell.regime in POINT_REGIMES
        and min(band.ratio, band.clear_ratio * SINGLE_INPUT_FACTOR) > _get_limit(cell, fault)
        for fault, band in pairs
    ]
    max_outlier_count = max(1, len(cell.bands) / _POINTS_PER_OUTLIER)
    is_confirmed = sum(beyond_limit) > max_outlier_count or _is_16_bit(cell)
    return [
        pair
        for pair, is_beyond in zip(pairs, beyond_limit, strict=True)
        if (is_beyond and is_confirmed) or _is_worse(cell, *pair)
    ]


def is_better(cell: Cell, fault: RecordedFault | None, band: Band) -> bool:
    """Return whether `band` of `cell` has improved on the recorded `fault` by the margin."""
    if fault is None:
        return False
    if band.verdict is Verdict.ACCURATE:
        return fault.ratio > _GROWTH_LIMIT
    became_finite = fault.verdict is Verdict.NONFINITE and band.verdict is not Verdict.NONFINITE
    return became_finite or _IMPROVEMENT_FACTOR * _widen_ratio(cell, band.ratio) < fault.ratio


def has_new_fault_type(entry: BaselineEntry, cell: Cell, allowed: Collection[Verdict]) -> bool:
    """Return whether `cell`, of a variant regime that `entry` lacks, has a new type of fault.

    A variant regime reports only what the ordinary call does not show. But a rounding error grows
    with the length of a vector, so `size` may repeat a verdict that shorter vectors already have.
    """
    known = {
        fault.verdict
        for fault in entry.faults
        if cell.regime == SIZE and (fault.regime in _SIZE_RELATED_REGIMES or _is_family(cell))
    }
    if Verdict.WRONG in known or (Verdict.IMPRECISE in known and _is_16_bit(cell)):
        known |= {Verdict.IMPRECISE, Verdict.WRONG}
    return any(
        band.verdict not in allowed
        and band.clear_verdict not in known
        and _is_worse(cell, None, band)
        for band in cell.bands
        if band.verdict not in known
    )


def _is_worse(cell: Cell, fault: RecordedFault | None, band: Band) -> bool:
    """Return whether `band` of `cell` exceeds the recorded `fault` by the margin."""
    if band.clear_ratio > _get_limit(cell, fault):
        return True
    if fault is None or band.clear_verdict.severity <= fault.verdict.severity:
        return False
    # A stored baseline may call a 16-bit error `imprecise` that is `wrong` at the same size.
    is_relabelled = _is_16_bit(cell) and band.clear_verdict is Verdict.WRONG
    return not is_relabelled or band.ratio > _GROWTH_LIMIT_16_BIT * fault.ratio


def _get_limit(cell: Cell, fault: RecordedFault | None) -> float:
    """Return the largest ratio that passes in a band of `cell` whose record is `fault`."""
    if cell.regime in POINT_REGIMES and _is_16_bit(cell):
        return _GROWTH_LIMIT_16_BIT * (fault.ratio if fault else 1)
    if fault:
        return _GROWTH_LIMIT * _widen_ratio(cell, fault.ratio)
    return _GROWTH_LIMIT if _is_family(cell) else _ACCURATE_LIMIT


def _widen_ratio(cell: Cell, ratio: float) -> float:
    """Return `ratio`, widened for a family, whose inputs share the rounding of whole terms."""
    return ratio * ratio ** (_FAMILY_EXPONENT - 1) if _is_family(cell) else ratio


def _is_family(cell: Cell) -> bool:
    """Return whether `cell` measures a family's operation; stored results may have only a name."""
    return "." in cell.operation if cell.is_family is None else cell.is_family


def _is_16_bit(cell: Cell) -> bool:
    return cell.dtype in ("float16", "bfloat16")
