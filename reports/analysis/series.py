"""Groups cells into series: all regimes of one function, order, dtype, mode and release."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.schema.error_samples import decode_ulps
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import EXAMPLE_REGIMES, FINITE_RESULTS, Cell
from cumulant.reports.schema.sweeps import EnvelopeLevel
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict, get_worst_verdict

EVERYDAY = "everyday"
NOT_TESTED = "not tested"

Origin: TypeAlias = Literal["fixed", "sweep", "search", "property", "example"]


class VerdictSummary(NamedTuple):
    """The worst verdicts of some cells, with failures and gaps kept separate."""

    worst: Verdict | None  # of the measured cells
    everyday: Verdict | None
    gap: str | None  # the worst unmeasured verdict, or NOT_TESTED


@dataclass(frozen=True, eq=False)
class Series:
    """The `cells` of one function, order, dtype and mode in `source`."""

    source: LibraryRelease
    cells: list[Cell]

    @property
    def first_cell(self) -> Cell:
        """The first cell, for the fields that all cells share."""
        return self.cells[0]

    @functools.cached_property
    def fixed_cells(self) -> list[Cell]:
        return [cell for cell in self.cells if not cell.generated]

    @functools.cached_property
    def reported_cells(self) -> list[Cell]:
        """The cells except passing properties, whose few examples do not show accuracy."""
        return [cell for cell in self.cells if get_origin(cell) != "property" or cell.evidence]

    @functools.cached_property
    def verdict_summary(self) -> VerdictSummary:
        summary = summarize_cells(self.reported_cells)
        if summary.everyday:
            failures = [
                verdict
                for cell in self.reported_cells
                for verdict, _ in self.get_everyday_failures(cell)
            ]
            summary = summary._replace(everyday=get_worst_verdict([summary.everyday, *failures]))
        covers_domain = self.fixed_cells or any(cell.regime == "sweep" for cell in self.cells)
        return summary if covers_domain else summary._replace(gap=summary.gap or NOT_TESTED)

    @property
    def is_example(self) -> bool:
        """Whether the inputs derive from the user's own data: an example call or a trace."""
        return any(get_origin(cell) == "example" for cell in self.cells)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every input of the whole domain was tested."""
        return any(
            cell.exhaustive and (cell.regime == "sweep" or not cell.generated)
            for cell in self.cells
        )

    @property
    def worst_ulps(self) -> float | None:
        return max(
            (cell.ulps for cell in self.reported_cells if cell.verdict.is_measured), default=None
        )

    @property
    def everyday_ulps(self) -> tuple[float, float] | None:
        """The median and the largest error in the `everyday` regime."""
        if not (everyday := self._everyday_cell) or not everyday.trace:
            return None
        failures = [
            ulps for cell in self.reported_cells for _, ulps in self.get_everyday_failures(cell)
        ]
        return everyday.trace.typical, max([everyday.ulps, *failures])

    def get_everyday_failures(self, cell: Cell) -> list[tuple[Verdict, float]]:
        """Return the verdict and ULPs of each failure of `cell` within the everyday inputs' range.

        Only a sweep, a search or an exhaustive cell of a function of one number has any.
        """
        trace = self._everyday_cell.trace if self._everyday_cell else None
        if not (cell.evidence and (cell.generated or cell.exhaustive)):
            return []
        if not trace or len(trace.inputs) != 1:
            return []
        (x,), levels = trace.coordinates, _get_levels(cell)
        sides = [(side.min(), side.max()) for side in (x[x < 0], x[x >= 0]) if side.size]
        return [
            (level.verdict, level.ulps)
            for low, high in sides
            for level in levels
            if level.verdict is not Verdict.ACCURATE and level.low <= high and level.high >= low
        ]

    @functools.cached_property
    def _everyday_cell(self) -> Cell | None:
        return next(
            (cell for cell in self.fixed_cells if cell.regime == EVERYDAY and cell.trace), None
        )


def _get_levels(cell: Cell) -> list[EnvelopeLevel]:
    if cell.sweep or not (trace := cell.trace) or len(trace.inputs) != 1:
        return cell.sweep.envelope if cell.sweep else []
    points = zip(trace.coordinates[0].tolist(), trace.ulps, trace.verdicts, strict=True)
    return [
        EnvelopeLevel(x, x, decode_ulps(code), MEASURED_VERDICTS[severity])
        for x, code, severity in points
    ]


def get_origin(cell: Cell) -> Origin:
    """Return the kind of run that produced `cell`."""
    has_diagnosis = cell.evidence and cell.evidence.diagnosis
    if has_diagnosis or cell.trace_summary or cell.regime in EXAMPLE_REGIMES:
        return "example"
    if not cell.generated:
        return "fixed"
    command = cell.regime.removesuffix(FINITE_RESULTS).partition(" ")[0]
    return "sweep" if command == "sweep" else "search" if command == "search" else "property"


def group_series_by_operation(sources: Sequence[LibraryRelease]) -> dict[str, list[Series]]:
    """Return the series of `sources`, by operation name."""
    all_series = (
        Series(source, cells)
        for source in sources
        for cells in group_by(
            source.results.cells, lambda cell: (cell.kind, cell.measurement[:5])
        ).values()
    )
    return group_by(all_series, lambda series: series.first_cell.operation)


def summarize_cells(cells: Iterable[Cell]) -> VerdictSummary:
    """Return the worst verdicts of `cells`, except advisories and optional gaps."""
    return combine_summaries(
        VerdictSummary(cell.verdict, cell.verdict if cell.regime == EVERYDAY else None, None)
        if cell.verdict.is_measured
        else VerdictSummary(None, None, cell.verdict)
        for cell in cells
        if not (cell.advisory or cell.is_optional_gap)
    )


def combine_summaries(summaries: Iterable[VerdictSummary]) -> VerdictSummary:
    """Return the worst of each field of `summaries`."""

    def get_worst(verdicts: list[Verdict]) -> Verdict | None:
        return get_worst_verdict(verdicts) if verdicts else None

    parts = set(summaries)
    gaps = {part.gap for part in parts if part.gap}
    gap = get_worst([Verdict(name) for name in gaps - {NOT_TESTED}]) or next(iter(gaps), None)
    measured = [part.worst for part in parts if part.worst]
    return VerdictSummary(
        get_worst(measured), get_worst([part.everyday for part in parts if part.everyday]), gap
    )
