"""Locates the failures of a cell in the input ranges, and summarizes a series for each range."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cumulant.reports.analysis.formatting import (
    format_short_input,
    merge_equal_runs,
    shorten_number,
)
from cumulant.reports.analysis.input_ranges import (
    CHOSEN_REGIMES,
    EVERYDAY_RANGE,
    FINITE_RANGE,
    INPUT_RANGES,
    NARROWEST_BOUNDED_RANGE,
    find_band_ranges,
    find_interval_range,
    find_point_range,
    find_regime_range,
    is_near_one,
    is_near_pole,
)
from cumulant.reports.analysis.series import NOT_TESTED, Series, get_origin
from cumulant.reports.schema.baseline import NUMBER_PATTERN
from cumulant.reports.schema.results import Band, Cell, Witness
from cumulant.reports.schema.verdicts import Verdict

_EXAMPLE = re.compile(
    r"at (?P<input>.+?)(?:, seed1=.+?)?(?: \([\w -]+\))?(?:, entry \[[\d, ]+\])?: "
    r"expected (?P<expected>{0}), got (?P<actual>{0}) \(".format(r"nan|-?inf|-?\d[\d.e+-]*")
)
_INPUT_NUMBER = re.compile(rf"(?:(?<=[=\[])|(?<=, )){NUMBER_PATTERN}\b")


class Failure(NamedTuple):
    """An input at which a cell fails. A sweep's interval has no `expected` and `actual` value."""

    range_index: int  # of the narrowest input range in which the failure may occur
    verdict: Verdict
    input_text: str
    numbers: list[float]
    expected: float | None = None
    actual: float | None = None

    @property
    def input_range_index(self) -> int:
        """The narrowest range that contains this input. A wide band may overlap a narrower one."""
        return self.range_index and max(self.range_index, find_point_range(self.numbers))


class RangeSummary(NamedTuple):
    """The worst verdict and the worst gap of a series, for each of INPUT_RANGES."""

    verdicts: list[Verdict | None]
    gaps: list[str | None]


def find_failures(cell: Cell) -> list[Failure]:
    """Return the two witnesses of `cell`, then its worst input for each verdict and input range."""
    if not (evidence := cell.evidence):
        return []
    failures = list(_generate_sweep_failures(cell) if cell.sweep else _generate_band_failures(cell))
    # A regime may be extreme in a way that the numbers of a witness do not show.
    ranges = (failure.range_index for failure in failures if failure.verdict is cell.verdict)
    min_range = _find_min_range(cell)
    if get_origin(cell) not in ("property", "search"):  # their bands store only the worst input
        min_range = min(ranges, default=min_range)
    witnesses = evidence.simplest, evidence.worst
    return [*(_convert_witness(cell, witness, min_range) for witness in witnesses), *failures]


def find_band_range(cell: Cell, band: Band) -> int:
    """Return the index of the narrowest input range in which `band` of `cell` has its verdict."""
    ranges = find_band_ranges(cell.regime, band.name, cell.dtype)
    match = _EXAMPLE.match(band.example)
    point_range = (
        _find_input_range(cell, _parse_numbers(match["input"])) if match else EVERYDAY_RANGE
    )
    # An argument other than the band's coordinate may lie further out, and cause the failure.
    is_explained = ranges and point_range <= ranges[1]
    return max(ranges[0] if ranges and is_explained else point_range, _find_min_range(cell))


def summarize_ranges(series: Series) -> RangeSummary:
    """Return the worst verdict and the worst gap of `series` within each input range."""
    measured: list[tuple[int, Verdict]] = []
    unmeasured: list[tuple[int, Verdict]] = []
    for cell in series.reported_cells:
        if cell.advisory or cell.is_optional_gap:
            continue
        if not cell.verdict.is_measured:
            unmeasured.append((_find_min_range(cell), cell.verdict))
            continue
        measured += [(failure.range_index, failure.verdict) for failure in find_failures(cell)]
        if sweep := cell.sweep:
            measured.append((find_interval_range(sweep.low, sweep.high), Verdict.ACCURATE))
        elif get_origin(cell) != "property":
            measured.append((_find_min_range(cell), Verdict.ACCURATE))
    default_gap = NOT_TESTED if series.verdict_summary.gap == NOT_TESTED else None
    gaps: list[str | None] = [gap or default_gap for gap in accumulate_verdicts(unmeasured)]
    return RangeSummary(accumulate_verdicts(measured), gaps)


def accumulate_verdicts(verdicts: Iterable[tuple[int, Verdict]]) -> list[Verdict | None]:
    """Return for each input range the worst of the (range index, verdict) pairs within it."""
    worst_first = sorted(set(verdicts), key=lambda pair: pair[1].severity, reverse=True)
    return [
        next((verdict for index, verdict in worst_first if index <= limit), None)
        for limit in range(len(INPUT_RANGES))
    ]


def _find_min_range(cell: Cell) -> int:
    """Return the index of the narrowest input range that may contain an input of `cell`."""
    origin = get_origin(cell)
    if origin == "property":
        return NARROWEST_BOUNDED_RANGE
    is_unrestricted = origin != "fixed" or cell.exhaustive
    return EVERYDAY_RANGE if is_unrestricted else find_regime_range(cell.regime)


def _find_input_range(cell: Cell, numbers: list[float]) -> int:
    """Return the index of the narrowest input range that contains the input `numbers` of `cell`."""
    # The band of a fixed input tells whether 1 is the end of its domain.
    is_extreme = is_near_pole(cell.operation, numbers) or (cell.generated and is_near_one(numbers))
    return max(find_point_range(numbers), FINITE_RANGE if is_extreme else EVERYDAY_RANGE)


def _convert_witness(cell: Cell, witness: Witness, min_range: int) -> Failure:
    assert cell.evidence
    vectors = (value if isinstance(value, list) else [value] for value in witness.arguments)
    numbers = list(itertools.chain.from_iterable(vectors))
    # Inputs that the user chose, or that derive from the user's data, belong to every range.
    is_in_every_range = cell.evidence.diagnosis or cell.regime in (*CHOSEN_REGIMES, "everyday")
    range_index = (
        EVERYDAY_RANGE if is_in_every_range else max(_find_input_range(cell, numbers), min_range)
    )
    input_text = format_short_input(cell, witness)
    return Failure(range_index, cell.verdict, input_text, numbers, witness.expected, witness.got)


def _generate_band_failures(cell: Cell) -> Iterator[Failure]:
    """Yield the example of the band of `cell` with the largest ratio, by verdict and range."""
    known = set()
    failing = [band for band in cell.bands if band.verdict is not Verdict.ACCURATE]
    for band in sorted(failing, key=lambda band: -band.ratio):
        ranges = find_band_ranges(cell.regime, band.name, cell.dtype)
        if ranges and (max(ranges[0], _find_min_range(cell)), band.verdict) in known:
            continue
        range_index = find_band_range(cell, band)
        if match := _EXAMPLE.match(band.example):
            numbers = _parse_numbers(match["input"])
            text = _INPUT_NUMBER.sub(
                lambda number: shorten_number(float(number[0]), cell.dtype), match["input"]
            )
            values = float(match["expected"]), float(match["actual"])
            yield Failure(
                range_index,
                band.verdict,
                merge_equal_runs(text).replace("=", " = "),
                numbers,
                *values,
            )
            # A band may reach beyond its range, and then another may have an example within it.
            if find_point_range(numbers) <= range_index:
                known.add((range_index, band.verdict))
        elif ranges:
            yield Failure(range_index, band.verdict, band.name, [])


def _generate_sweep_failures(cell: Cell) -> Iterator[Failure]:
    """Yield each interval of the envelope of the sweep in `cell` that contains a failure."""
    assert cell.sweep
    assert cell.evidence
    name = next(iter(cell.evidence.failing_range), "x")
    for level in cell.sweep.envelope:
        if level.verdict.is_measured and level.verdict is not Verdict.ACCURATE:
            text = f"some {name} in [{level.low:.6g}, {level.high:.6g}]"
            yield Failure(find_interval_range(level.low, level.high), level.verdict, text, [])


def _parse_numbers(input_text: str) -> list[float]:
    return list(map(float, _INPUT_NUMBER.findall(input_text)))
