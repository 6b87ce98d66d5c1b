"""Decides which saved cells remain when a later run in the same environment adds its cells."""

from collections.abc import Sequence

from msgspec.structs import replace

from cumulant.reports.schema.baseline import PINNED_REGIME
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import ALL_REGIMES, PROFILE_NAMES, Cell, Results
from cumulant.reports.schema.verdicts import Verdict


def merge_results(saved: Results, later: Results) -> Results:
    """Return all cells of `later`, preceded by the cells of `saved` that are still current.

    A saved cell is not current if `later` supersedes it, or measured another version of its
    function.
    """
    digests = {get_function_key(cell): cell.source_digest for cell in later.cells}
    retained = [
        cell
        for cell in get_retained_cells(saved, later)
        if not has_other_source(cell, digests.get(get_function_key(cell)))
    ]
    if not retained:
        return later
    start_times = {run.started for run in later.runs}
    return Results(
        environment=later.environment,
        runs=[run for run in saved.runs if run.started not in start_times] + later.runs,
        flushes_subnormals=sorted({*saved.flushes_subnormals, *later.flushes_subnormals}),
        cells=retained + get_cells_with_profile(later),
        definitions=saved.definitions | later.definitions,
    )


def get_retained_cells(saved: Results, later: Results) -> list[Cell]:
    """Return the cells of `saved` whose inputs `later` did not cover."""
    later_cells = group_by(get_cells_with_profile(later), lambda cell: cell.measurement[:5])
    return [
        cell
        for cell in get_cells_with_profile(saved)
        if not _is_superseded(cell, later_cells.get(cell.measurement[:5], []))
    ]


def get_cells_with_profile(results: Results) -> list[Cell]:
    """Return the cells of `results`. A fixed-input cell with no profile gets `results.profile`."""
    profile = results.profile
    return [
        cell if cell.generated or cell.profile else replace(cell, profile=profile)
        for cell in results.cells
    ]


def get_profile_depth(cell: Cell) -> int:
    """Return the index of `cell.profile`, from 0 for `quick`."""
    return PROFILE_NAMES.index(cell.profile) if cell.profile in PROFILE_NAMES else 0


def get_function_key(cell: Cell) -> tuple[str, str]:
    """Return the operation of `cell`, and its subject without the label of `at` or `domain`."""
    if cell.kind != "user":
        return cell.operation, cell.subject
    module, _, name = cell.subject.rpartition(":")
    return cell.operation, f"{module}:{name.partition(' (')[0]}"


def has_other_source(cell: Cell, source_digest: str | None) -> bool:
    """Return whether `cell.source_digest` and `source_digest` are both known and differ."""
    return bool(cell.source_digest and source_digest and cell.source_digest != source_digest)


def _is_superseded(cell: Cell, later_cells: Sequence[Cell]) -> bool:
    """Return whether `later_cells`, of the same subject, dtype, mode and order, replace `cell`."""
    if (inner := cell.sweep) and any(
        (outer := later.sweep) and outer.low <= inner.low and inner.high <= outer.high
        for later in later_cells
    ):
        return True
    successors = [later for later in later_cells if later.measurement == cell.measurement]
    if not successors or cell.generated:
        return bool(successors)
    same_regime = [later for later in successors if later.regime == cell.regime]
    if get_profile_depth(cell) <= max(map(get_profile_depth, successors)):
        # Only a run with a baseline directory measures the pinned witnesses.
        return bool(same_regime) or cell.regime != PINNED_REGIME
    if not same_regime:
        return cell.regime == ALL_REGIMES  # no input was measured then, and some are now
    # A smaller profile omits inputs of this regime, so it can neither refute a failure nor
    # replace it: the gate compares the failing cell with the baseline of its own profile.
    verdicts = [later.verdict for later in same_regime if later.verdict.is_measured]
    if cell.verdict.is_measured:
        return cell.verdict is Verdict.ACCURATE and bool(verdicts)
    return cell.verdict is not Verdict.CRASHED or len(verdicts) < len(same_regime)
