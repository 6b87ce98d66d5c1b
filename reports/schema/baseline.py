"""The records of a baseline: the number of bands in each regime, and the bands that failed."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cumulant.reports.schema.results import ORDER_NAMES, Cell
from cumulant.reports.schema.verdicts import Verdict

GIVEN_REGIME, PINNED_REGIME = "given", "pinned"  # the points of `at`, and the pinned witnesses
POINT_REGIMES = (GIVEN_REGIME, PINNED_REGIME)  # each of their bands is one input
SINGLE_INPUT_FACTOR = 8  # divides the ratio of a band's worst input in `Band.clear_ratio`
_MERGE_FACTOR = 1.25  # adjacent faults are merged if their ratios are within this factor
NUMBER_PATTERN = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"  # in the name of a band, or in an input
_RANGE_PATTERN = re.compile(rf"(.+) ({NUMBER_PATTERN})\.\.({NUMBER_PATTERN})(, .+)?")


class MeasurementKey(NamedTuple):
    """Identifies one derivative order of one subject, which is measured and recorded as a unit."""

    operation: str
    subject: str
    dtype: str
    mode: str
    order: int

    @classmethod
    def create_normalized(
        cls, operation: str, subject: str, dtype: str, mode: str, order: int
    ) -> "MeasurementKey":
        """Return the normalized key. At `order` 0, forward and reverse `mode` share a key."""
        mode = str(mode) if order else mode.replace("forward", "reverse")
        return cls(operation, " ".join(subject.split()), dtype, mode, order)

    def __str__(self) -> str:
        quantity = f"{ORDER_NAMES[self.order]} of {self.operation}"
        return f"{self.subject}: {quantity} ({self.dtype}, {self.mode})"


class _FaultRange(NamedTuple):
    axis: tuple[str, str]  # the coordinate and the variant
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.axis[0]} {self.low:.4g}..{self.high:.4g}{self.axis[1]}"


@functools.cache
def _parse_range(band_name: str) -> _FaultRange | None:
    """Return the range in a `band_name` such as "x 1..2", or None if it has another form."""
    if match := _RANGE_PATTERN.fullmatch(band_name):
        return _FaultRange((match[1], match[4] or ""), float(match[2]), float(match[3]))
    return None


@dataclass
class RecordedFault:
    """A failing band, or several adjacent ones."""

    regime: str
    band: str
    verdict: Verdict
    ratio: float
    example: str = ""  # not written to the file, which would then change with every last bit
    notes: list[str] = field(default_factory=list)

    def overlaps_band(self, regime: str, band: str) -> bool:
        """Return whether this fault covers any part of the band named `band` in `regime`."""
        first, second = _parse_range(self.band), _parse_range(band)
        if regime != self.regime or band == self.band or not first or not second:
            return (regime, band) == (self.regime, self.band)
        low, high = max(first.low, second.low), min(first.high, second.high)
        return first.axis == second.axis and low < high


@dataclass
class BaselineEntry:
    """The record of one measurement key."""

    band_counts: dict[str, int] = field(default_factory=dict)  # by regime
    faults: list[RecordedFault] = field(default_factory=list)  # all other bands are accurate
    gaps: dict[str, Verdict] = field(default_factory=dict)  # the unmeasured regimes
    notes: list[str] = field(default_factory=list)


@dataclass
class Baseline:
    """The contents of one baseline file."""

    libraries: list[str] = field(default_factory=list)  # the versions that its entries are from
    entries: dict[MeasurementKey, BaselineEntry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def is_gated(cell: Cell) -> bool:
    """Return whether the gate covers `cell`.

    Generated inputs change with unrelated edits, and a textbook formula is expected to fail.
    """
    return not (cell.generated or cell.advisory or cell.kind == "textbook")


def get_cell_key(cell: Cell) -> MeasurementKey:
    """Return the key of the measurement that `cell` belongs to."""
    return MeasurementKey.create_normalized(
        cell.operation, cell.subject, cell.dtype, cell.mode, cell.order
    )


def group_by_key(cells: Iterable[Cell]) -> dict[MeasurementKey, list[Cell]]:
    """Return `cells` by sorted key. Of two modes that share a key, only the first is kept."""
    groups: dict[MeasurementKey, list[Cell]] = {}
    for cell in cells:
        group = groups.setdefault(get_cell_key(cell), [])
        if not group or group[0].mode == cell.mode:
            group.append(cell)
    return dict(sorted(groups.items()))


def create_entry(cells: Iterable[Cell]) -> BaselineEntry:
    """Return the entry for `cells`, which share a key, with one fault for each failing band."""
    entry = BaselineEntry()
    for cell in cells:
        if not cell.verdict.is_measured:
            entry.gaps[cell.regime] = cell.verdict
            continue
        entry.band_counts[cell.regime] = len(cell.bands)
        entry.faults += [
            RecordedFault(cell.regime, band.name, band.verdict, band.ratio, band.example)
            for band in cell.bands
            if band.verdict is not Verdict.ACCURATE
        ]
    return entry


def create_updated_entry(old_entry: BaselineEntry | None, cells: Iterable[Cell]) -> BaselineEntry:
    """Return the entry to write for `cells`, with adjacent faults merged.

    The notes of `old_entry` are kept. Those of a fault that is fixed move to the entry itself.
    """
    entry = create_entry(cells)
    entry.faults = _merge_faults(entry.faults)
    if old_entry:
        entry.notes = list(old_entry.notes)
        for old in old_entry.faults:
            matches = (new.notes for new in entry.faults if new.overlaps_band(old.regime, old.band))
            next(matches, entry.notes).extend(old.notes)
    return entry


def _merge_faults(faults: Iterable[RecordedFault]) -> list[RecordedFault]:
    """Return `faults` sorted by range, with similar adjacent ones merged at their largest ratio."""

    def get_sort_key(fault: RecordedFault) -> tuple[str, _FaultRange]:
        return fault.regime, _parse_range(fault.band) or _FaultRange((fault.band, ""), 0, 0)

    merged: list[RecordedFault] = []
    min_ratio = 0.0
    for fault in sorted(faults, key=get_sort_key):
        if merged and (band := _join_ranges(merged[-1], fault)):
            min_ratio, max_ratio = min(min_ratio, fault.ratio), max(merged[-1].ratio, fault.ratio)
            if max_ratio <= _MERGE_FACTOR * min_ratio:
                merged[-1].band, merged[-1].ratio = band, max_ratio
                continue
        merged.append(replace(fault, notes=[]))
        min_ratio = fault.ratio
    return merged


def _join_ranges(first: RecordedFault, second: RecordedFault) -> str | None:
    """Return one range for `first` and `second`, if they are adjacent and share a verdict."""
    left, right = _parse_range(first.band), _parse_range(second.band)
    is_similar = (first.regime, first.verdict) == (second.regime, second.verdict)
    if is_similar and left and right and (left.axis, left.high) == (right.axis, right.low):
        return str(left._replace(high=right.high))
    return None
