"""Compares two sets of results on the inputs that both ran, for `diff` and for the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from cumulant.reports.analysis.changes import (
    Change,
    ChangeType,
    create_cell_change,
    find_changes,
    find_gap_changes,
    find_worst_cell,
)
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.analysis.formatting import format_count
from cumulant.reports.analysis.ranges import get_sample_points
from cumulant.reports.schema.baseline import MeasurementKey, create_entry, group_by_key, is_gated
from cumulant.reports.schema.results import ALL_REGIMES, Cell, Results
from cumulant.reports.schema.verdicts import Verdict

_UNCONFIRMED_WORSE = "perhaps only on inputs that the old run lacks; "
_UNCONFIRMED_BETTER = "perhaps only because the new run lacks the failing inputs; "


def compare_results(old: Results, new: Results) -> AccuracyComparison:
    """Compare `new` with `old`. What only one of them ran is reported, and does not fail."""
    old_groups, new_groups = (
        group_by_key(filter(is_gated, results.cells)) for results in (old, new)
    )
    comparison = AccuracyComparison(
        f"{old.environment.label} -> {new.environment.label}", new_groups
    )
    has_one_profile = share_one_profile(old, new)
    for key in new_groups | old_groups:
        old_cells, new_cells = old_groups.get(key, []), new_groups.get(key, [])
        pairs = _pair_cells(old_cells, new_cells)
        comparison.compared_count += len(pairs)
        for old_cell, new_cell in pairs:
            comparison.changes += _compare_cells(key, old_cell, new_cell, has_one_profile)
        comparison.changes += _compare_coverage(old_cells, new_cells, pairs)

    unconfirmed_count = sum(
        change.text.startswith(_UNCONFIRMED_WORSE) for change in comparison.changes
    )
    if not comparison.compared_count:
        comparison.no_verdict_reason = "the two measured nothing in common"
    elif not (old.runs[-1].complete and new.runs[-1].complete):
        comparison.no_verdict_reason = "a run was interrupted"
    elif unconfirmed_count:
        comparison.no_verdict_reason = (
            f"a larger profile found more in {format_count(unconfirmed_count, 'cell')}; "
            "run both with the same profile"
        )
    return comparison


def share_one_profile(first: Results, second: Results) -> bool:
    """Return whether every run of `first` and `second` had the same profile."""
    return len({run.profile for run in (*first.runs, *second.runs)}) == 1


def has_more_inputs(cell: Cell, other: Cell, has_one_profile: bool) -> bool:
    """Return whether `cell` ran in a larger profile than `other`, whose inputs it then contains."""
    is_same_profile = has_one_profile or (cell.profile and cell.profile == other.profile)
    return not is_same_profile and cell.points > other.points


def _pair_cells(old_cells: Sequence[Cell], new_cells: Sequence[Cell]) -> list[tuple[Cell, Cell]]:
    """Return the measured cells of each regime on both sides, with only the bands of both."""
    old_by_regime = {cell.regime: cell for cell in old_cells if cell.verdict.is_measured}
    pairs = []
    for new in new_cells:
        old = old_by_regime.get(new.regime)
        if old and (names := {band.name for band in old.bands} & {band.name for band in new.bands}):
            pairs.append((_select_bands(old, names), _select_bands(new, names)))
    return pairs


def _select_bands(cell: Cell, names: set[str]) -> Cell:
    return structs.replace(cell, bands=[band for band in cell.bands if band.name in names])


def _compare_cells(
    key: MeasurementKey, old: Cell, new: Cell, has_one_profile: bool
) -> Iterator[Change]:
    """Yield the changes from `old` to `new`. One that other inputs may explain is no change."""
    if old.verdict is new.verdict is Verdict.ACCURATE:
        return
    for change in find_changes(key, create_entry([old]), [new], (Verdict.ACCURATE,)):
        is_worse = change.kind is ChangeType.WORSE
        failing, passing = (new, old) if is_worse else (old, new)
        is_comparable = not has_more_inputs(failing, passing, has_one_profile)
        if is_comparable or _fails_on_shared_input(failing, passing):
            yield change
        elif is_worse:
            yield replace(change, kind=ChangeType.APPEARED, text=_UNCONFIRMED_WORSE + change.text)
        else:
            yield replace(change, kind=ChangeType.VANISHED, text=_UNCONFIRMED_BETTER + change.text)


def _fails_on_shared_input(larger: Cell, smaller: Cell) -> bool:
    """Return whether `larger` is known to fail at an input at which `smaller` is accurate."""
    larger_count, smaller_count = (
        cell.evidence.failing_points if cell.evidence else 0 for cell in (larger, smaller)
    )
    if larger_count - smaller_count > larger.points - smaller.points:
        return True
    first, second = get_sample_points([larger], 1), get_sample_points([smaller], 1)
    if not (first and second):
        return False
    failing, passing = first.inputs[0][first.verdicts > 0], second.inputs[0][second.verdicts == 0]
    return bool(np.intersect1d(failing, passing).size)


def _compare_coverage(
    old_cells: Sequence[Cell],
    new_cells: Sequence[Cell],
    pairs: Sequence[tuple[Cell, Cell]],
) -> Iterator[Change]:
    """Yield the changes of the cells that are not in `pairs`: gaps, and what only one side ran."""
    paired = {old.regime for old, _ in pairs}
    old_regimes, new_regimes = ({cell.regime for cell in cells} for cells in (old_cells, new_cells))
    entry, appeared = create_entry(old_cells), []
    for cell in new_cells:
        was_run = old_cells and (cell.regime in old_regimes or cell.regime == ALL_REGIMES)
        if cell.verdict.is_measured or not was_run:
            if not (cell.verdict.is_measured and cell.regime in paired):
                appeared.append(cell)
            continue
        for change in find_gap_changes(entry, cell):
            yield (
                replace(change, kind=ChangeType.APPEARED)
                if change.kind is ChangeType.GAP
                else change
            )
    if appeared:
        yield create_cell_change(
            ChangeType.APPEARED, find_worst_cell(appeared), "newly run; at worst "
        )
    vanished = [cell for cell in old_cells if cell.regime not in new_regimes]
    if vanished and not (new_cells and ALL_REGIMES in old_regimes | new_regimes):
        yield create_cell_change(
            ChangeType.VANISHED, find_worst_cell(vanished), "no longer run; was "
        )
