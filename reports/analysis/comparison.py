"""Comparisons of a run with a baseline or with another run, and their exit statuses."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from cumulant.reports.analysis.changes import (
    Change,
    ChangeType,
    create_cell_change,
    find_changes,
    is_unexpected_gap,
)
from cumulant.reports.schema.baseline import (
    BaselineEntry,
    MeasurementKey,
    group_by_key,
    is_gated,
)
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict

PASSED, FAILED, BAD_INPUT, NO_VERDICT = range(4)


@dataclass
class AccuracyComparison:
    """The compared cells and the changes that were found in them."""

    title: str
    cells: dict[MeasurementKey, list[Cell]]
    changes: list[Change] = field(default_factory=list)
    no_verdict_reason: str = ""  # why it cannot pass, even with no failing change
    compared_count: int = 0  # of two sets of results: the cells that both measured

    def __post_init__(self) -> None:
        if not any(cell.verdict.is_measured for cells in self.cells.values() for cell in cells):
            self.no_verdict_reason = self.no_verdict_reason or "nothing was measured"

    @property
    def exit_status(self) -> int:
        """PASSED, FAILED or NO_VERDICT."""
        kinds = {change.kind for change in self.changes}
        if any(kind.is_failure for kind in kinds):
            return FAILED
        return NO_VERDICT if self.no_verdict_reason or ChangeType.GAP in kinds else PASSED

    def group_changes(self) -> dict[ChangeType, list[Change]]:
        """Return the changes by type, with those in the everyday regime first."""
        ranked = sorted(self.changes, key=lambda change: (change.regime != "everyday", change.key))
        groups = {kind: [change for change in ranked if change.kind is kind] for kind in ChangeType}
        return {kind: changes for kind, changes in groups.items() if changes}

    @property
    def conclusion(self) -> str:
        """One line with the title, the outcome and the number of changes of each type."""
        outcome = {PASSED: "passed", FAILED: "failed", NO_VERDICT: "no verdict"}[self.exit_status]
        counts = [f"{len(changes)} {kind}" for kind, changes in self.group_changes().items()]
        parts = filter(None, [f"{len(self.cells)} measurements", *counts, self.no_verdict_reason])
        return f"{self.title}: {outcome} ({', '.join(parts)})"


def combine_exit_statuses(statuses: Collection[int]) -> int:
    """Return the most severe of the exit `statuses`."""
    return next(
        (status for status in (BAD_INPUT, FAILED, NO_VERDICT) if status in statuses), PASSED
    )


def compare_without_baseline(
    title: str, cells: Iterable[Cell], allowed: Collection[Verdict]
) -> AccuracyComparison:
    """Return the outcome of `cells` when there is no baseline.

    Only a user's function can fail, with a verdict that is not in `allowed`.
    """
    comparison = AccuracyComparison(title, group_by_key(cells))
    for group in comparison.cells.values():
        for cell in group:
            if cell.evidence and cell.kind != "textbook":
                is_failure = cell.kind == "user" and not (cell.advisory or cell.verdict in allowed)
                kind = ChangeType.FAULT if is_failure else ChangeType.FINDING
                comparison.changes.append(create_cell_change(kind, cell))
            elif is_unexpected_gap(cell):
                comparison.changes.append(create_cell_change(ChangeType.GAP, cell))
    return comparison


def compare_with_baseline(
    title: str,
    entries: Mapping[MeasurementKey, BaselineEntry],
    cells: Iterable[Cell],
    allowed: Collection[Verdict] = (Verdict.ACCURATE,),
) -> AccuracyComparison:
    """Compare the gated `cells` with the baseline's `entries`. A verdict in `allowed` passes."""
    comparison = AccuracyComparison(title, group_by_key(filter(is_gated, cells)))
    for key, group in comparison.cells.items():
        comparison.changes += find_changes(key, entries.get(key), group, allowed)
    return comparison
