"""Repeats the gate's decision on saved results, for `cumulant report --baseline`."""

from collections.abc import Sequence
from typing import NamedTuple

from cumulant.harness.gate.baseline import Gate
from cumulant.harness.planning.settings import Settings, get_allowed_verdicts
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.schema.baseline import MeasurementKey, group_by_key, is_gated
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell, Results


class _GateOptions(NamedTuple):
    """The options of a run that select its baseline file and its allowed verdicts."""

    is_user_function: bool
    profile: str
    allow: str | None


def compare_saved_results(
    settings: Settings, all_results: Sequence[Results]
) -> tuple[list[AccuracyComparison], list[str]]:
    """Return the comparisons with `settings.baseline`, and the names of results without a file.

    Each cell is compared with the baseline of its own profile, under its own run's `allow`.
    Raises InputError if no cell has a baseline.
    """
    comparisons, errors = [], {}
    for results in all_results:
        environment = results.environment
        for options, cells in _group_by_options(results, settings.allow).items():
            try:
                gate = Gate(
                    settings.apply_overrides(profile=options.profile, device=environment.device),
                    environment.framework,
                    is_user_function=options.is_user_function,
                    updating=False,
                    update_option="cumulant check --update-baseline",
                )
            except InputError as error:
                prefix = "your functions on " if options.is_user_function else ""
                errors[f"{prefix}{environment.label} in the {options.profile} profile"] = error
                continue
            comparison = gate.compare_cells(cells, environment, get_allowed_verdicts(options.allow))
            _remove_replaced_regimes(comparison, results)
            runs = [run for run in results.runs if run.profile == options.profile]
            if runs and not runs[-1].complete:
                comparison.no_verdict_reason = "a run was interrupted"
            comparisons.append(comparison)
    if not comparisons:
        raise next(iter(errors.values()), InputError("no baseline covers results of this kind"))
    return comparisons, list(errors)


def _group_by_options(
    results: Results, default_allow: str | None
) -> dict[_GateOptions, list[Cell]]:
    """Return the gated cells by their run's options. `default_allow` is for cells without any."""

    def get_options(cell: Cell) -> _GateOptions:
        profile, allow = (cell.profile, cell.allow) if cell.profile else defaults
        return _GateOptions(cell.kind == "user", profile, allow)

    defaults = results.profile, default_allow
    return group_by(filter(is_gated, results.cells), get_options)


def _remove_replaced_regimes(comparison: AccuracyComparison, results: Results) -> None:
    """Remove the changes about regimes that are missing only because a later run replaced them."""
    all_cells = group_by_key(filter(is_gated, results.cells))

    def is_replaced(key: MeasurementKey, regime: str) -> bool:
        cells = comparison.cells[key]
        is_latest = all_cells[key][-1].profile == cells[0].profile
        return not is_latest and all(cell.regime != regime for cell in cells)

    comparison.changes = [
        change for change in comparison.changes if not is_replaced(change.key, change.regime)
    ]
