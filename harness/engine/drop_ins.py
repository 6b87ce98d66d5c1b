"""Finds a stable drop-in that passes on the inputs where a user's function fails."""

from collections.abc import Sequence

from cumulant.harness.bindings.stable import create_stable_subjects
from cumulant.harness.codegen.program import Case
from cumulant.harness.engine.engine import Engine
from cumulant.reference.operations import is_catalogued
from cumulant.reports.analysis.drop_ins import create_drop_in_finder
from cumulant.reports.schema.results import Cell


def attach_drop_ins(engine: Engine, case: Case, order: int, cells: Sequence[Cell]) -> None:
    """Set `evidence.drop_in` in the `cells` that `engine` measured for `case` at `order`."""
    operation = case.subject.operation
    failures = [(cell, cell.evidence) for cell in cells if cell.evidence]
    if not failures or case.subject.kind != "user" or not is_catalogued(operation):
        return
    drop_in_cells = []
    for subject in create_stable_subjects(case.backend.name, operation):
        outcome = engine.observe_case(Case(case.backend, subject, case.dtype, case.mode), order)
        drop_in_cells += outcome.create_cells(with_error_samples=False)
    find_drop_in = create_drop_in_finder(drop_in_cells)
    for cell, evidence in failures:
        evidence.drop_in = find_drop_in(cell)
