"""Finds inputs that are known to fail, from which a search starts."""

import contextlib
from pathlib import Path

from cumulant.harness.search.plan import SearchCase, SearchPlan
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Arguments, Cell
from cumulant.reports.storage.files import read_results
from cumulant.reports.storage.header import ResultsError

_MAX_WITNESSES = 100  # for each search


def find_known_witnesses(plan: SearchPlan, directory: Path) -> list[list[Arguments]]:
    """Return, for each case of `plan`, its pinned witnesses and those saved in `directory`.

    Witnesses of every function of the operation are used, since implementations often share faults.
    """
    cells: list[Cell] = []
    for path in sorted(directory.glob("[!.]*.json")):
        with contextlib.suppress(ResultsError):  # they are only hints
            cells += [cell for cell in read_results(path).cells if cell.evidence]
    findings = group_by(cells, lambda cell: cell.operation)
    return [
        [pin.arguments for pin in plan.run_plan.pins if pin.operation == case.operation]
        + _select_witnesses(case, findings.get(case.operation, []))
        for case in plan.cases
    ]


def _select_witnesses(case: SearchCase, cells: list[Cell]) -> list[Arguments]:
    """Return witnesses of `cells`, starting with the cells that are most similar to `case`."""

    def get_distance(cell: Cell) -> tuple[bool, ...]:
        differences = cell.dtype != case.dtype, cell.subject != case.subject
        return *differences, cell.order != case.order, not cell.generated

    witnesses = {
        repr(witness.arguments): witness.arguments
        for cell in sorted(cells, key=get_distance)
        if cell.evidence
        for witness in (cell.evidence.worst, cell.evidence.simplest)
        if witness.counts is None
    }
    return list(witnesses.values())[:_MAX_WITNESSES]
