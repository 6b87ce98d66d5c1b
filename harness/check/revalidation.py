"""Decides which saved cells are still true of a function that a later run has measured.

A function counts as changed if its source digest differs, or if a recorded input gives another
result. The saved cells of a changed function are removed, and its findings are measured again.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from cumulant.harness.check.replay import (
    RemeasureRegimes,
    RemeasureWitnesses,
    ReplayChunk,
    VerifyCell,
    get_witnesses,
)
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell, Results
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.merging import (
    get_cells_with_profile,
    get_function_key,
    get_profile_depth,
    get_retained_cells,
    has_other_source,
)

# Returns the result of each chunk, or None where the worker failed.
RunChunks = Callable[[Sequence[ReplayChunk]], list[Any]]


def revalidate_cells(
    saved: Results, later: Results, run_chunks: RunChunks
) -> tuple[list[Cell], list[Cell]]:
    """Return the cells of `saved` that `later` did not replace, and the cells to store instead.

    Only the functions that `later` measured are considered. A library's function is identified by
    its environment, so only its sweeps are verified, and only after a run of the fixed inputs.
    """
    later_cells = group_by(later.cells, get_function_key)
    saved_cells = group_by(get_cells_with_profile(saved), get_function_key)
    has_fixed_cells = not all(cell.generated for cell in later.cells)
    candidates = [
        cell
        for cell in get_retained_cells(saved, later)
        if get_function_key(cell) in later_cells
        and (cell.kind == "user" or (cell.sweep and has_fixed_cells))
        and (saved.environment == later.environment or cell.generated)
    ]
    current = [
        cell
        for key, cells in group_by(candidates, get_function_key).items()
        for cell in _revalidate_function(cells, saved_cells[key], later_cells[key], run_chunks)
    ]
    if saved.environment != later.environment:
        # Fixed-input cells record that environment, so they are only removed, after an edit.
        for key in saved_cells.keys() & later_cells.keys():
            cells = [c for c in saved_cells[key] if c.kind == "user" and not c.generated]
            if _is_edited(cells, later_cells[key], run_chunks):
                candidates += cells
    return candidates, current


def _is_edited(cells: list[Cell], later_cells: list[Cell], run_chunks: RunChunks) -> bool:
    """Return whether the source digest of `cells` differs or, if they have none, a verdict does."""
    if any(has_other_source(cell, later_cells[0].source_digest) for cell in cells):
        return True
    cells = [cell for cell in cells if not cell.source_digest]
    findings = [c for c in cells if c.evidence and c.subject == later_cells[0].subject]
    return _has_contradiction(cells, later_cells + _remeasure_regimes(findings, run_chunks))


def _revalidate_function(
    cells: list[Cell], saved_cells: list[Cell], later_cells: list[Cell], run_chunks: RunChunks
) -> list[Cell]:
    """Return the current versions of `cells`, which are among one function's `saved_cells`."""
    digest = later_cells[0].source_digest
    subjects = {cell.subject for cell in later_cells}
    measurements = {cell.measurement for cell in later_cells}
    findings = [
        cell
        for cell in cells
        if not cell.generated and cell.subject in subjects
        if cell.evidence or cell.verdict is Verdict.CRASHED
    ]
    verifiable = [cell for cell in cells if cell.generated and cell.verdict.is_measured]
    is_changed = any(has_other_source(cell, digest) for cell in cells) or not all(
        run_chunks([_create_verification(cell, later_cells) for cell in verifiable])
    )

    # A narrowed run measures other dtypes, modes and orders only if the saved result is in doubt.
    remeasured = [c for c in findings if c.measurement in measurements or not c.source_digest]
    new_cells = _remeasure_regimes(remeasured, run_chunks)
    if is_changed or _has_contradiction(saved_cells, later_cells + new_cells):
        others = [cell for cell in findings if not _is_member(cell, remeasured)]
        new_cells += _remeasure_regimes(others, run_chunks)
        # A sweep with no digest is older than the fixed inputs, which may have found more since.
        retained = [c for c in cells if c.sweep and not c.source_digest and not is_changed]
    else:
        retained = [cell for cell in cells if not _is_refuted_search(cell, later_cells)]
    new_regimes = {(cell.measurement, cell.regime) for cell in new_cells}
    unmeasured = [cell for cell in cells if (cell.measurement, cell.regime) not in new_regimes]
    retained = [cell for cell in unmeasured if _is_member(cell, retained)]

    searched = {cell.measurement[:5] for cell in later_cells + retained if cell.regime == "search"}
    removed = [
        cell
        for cell in unmeasured
        if get_witnesses(cell)
        and cell.measurement[:5] not in searched
        and not _is_member(cell, retained)
    ]
    groups = group_by(removed, lambda cell: cell.measurement[:5]).values()
    for result in run_chunks([RemeasureWitnesses(group) for group in groups]):
        new_cells += result or []
    later_regimes = {(c.measurement, c.regime) for c in later_cells if c.verdict.is_measured}
    return [
        replace(cell, source_digest=digest)
        for cell in retained + new_cells
        if (cell.measurement, cell.regime) not in later_regimes or cell.verdict.severity > 0
    ]


def _remeasure_regimes(cells: Sequence[Cell], run_chunks: RunChunks) -> list[Cell]:
    """Return new measurements of the fixed-input `cells`, made by `run_chunks`."""
    groups = group_by(cells, lambda cell: (cell.measurement, cell.profile)).values()
    results = run_chunks([RemeasureRegimes(group) for group in groups])
    return [cell for result in results for cell in result or []]


def _create_verification(cell: Cell, later_cells: Iterable[Cell]) -> VerifyCell:
    """Return the chunk that verifies `cell`, also at the witnesses of `later_cells`."""
    witnesses = [
        witness
        for later in later_cells
        if (later.dtype, later.mode, later.order) == (cell.dtype, cell.mode, cell.order)
        for witness in get_witnesses(later)
    ]
    inputs = [x for witness in witnesses if isinstance(x := witness.arguments[0], float)]
    return VerifyCell(cell, inputs)


def _has_contradiction(saved_cells: Iterable[Cell], later_cells: Iterable[Cell]) -> bool:
    """Return whether `later_cells` have a verdict that an unchanged function could not have."""
    saved = group_by(saved_cells, lambda cell: (cell.measurement, cell.regime))
    return any(
        _is_contradicted(cell, later)
        for later in later_cells
        if not later.generated and later.verdict.is_measured
        for cell in saved.get((later.measurement, later.regime), [])
        if cell.verdict.is_measured
    )


def _is_contradicted(cell: Cell, later: Cell) -> bool:
    """Return whether the verdict of `later` conflicts with that of `cell`, in the same regime."""
    change = later.verdict.severity - cell.verdict.severity
    if not cell.source_digest and cell.evidence and later.evidence:
        return False  # the release that saved `cell` may have graded failures differently
    if cell.profile == later.profile:
        return change != 0
    # The inputs of a smaller profile are a subset, so its verdict can only be milder.
    return change > 0 if get_profile_depth(cell) > get_profile_depth(later) else change < 0


def _is_refuted_search(cell: Cell, later_cells: Iterable[Cell]) -> bool:
    """Return whether `cell` is a search that found nothing where `later_cells` have a witness."""
    is_passing_search = cell.generated and not cell.sweep and cell.verdict is Verdict.ACCURATE
    return is_passing_search and any(
        later.measurement[:5] == cell.measurement[:5] and get_witnesses(later)
        for later in later_cells
    )


def _is_member(cell: Cell, cells: Iterable[Cell]) -> bool:
    """Return whether `cells` contains the object `cell`. Cells with a NaN are never equal."""
    return any(cell is other for other in cells)
