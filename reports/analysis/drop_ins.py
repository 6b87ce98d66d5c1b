"""Finds the drop-in that a finding may recommend: one that passed on the same inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from cumulant.reports.analysis.replacements import REPLACEMENTS, ReplacementCall
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict


def create_drop_in_finder(cells: Iterable[Cell]) -> Callable[[Cell], str | None]:
    """Return a function that names a cell's drop-in among the `cells` of one environment."""
    stable = [cell for cell in cells if cell.kind == "stable"]
    # A regime may be measured in one layout and have crashed in another.
    failing = {_get_input_key(cell) for cell in stable if cell.verdict is not Verdict.ACCURATE}
    passing = defaultdict(list)  # a drop-in has a subject for each form of its arguments
    for cell in stable:
        if (key := _get_input_key(cell)) not in failing:
            passing[key].append(cell)

    def find_drop_in(cell: Cell) -> str | None:
        has_no_replacement = cell.subject in REPLACEMENTS and not REPLACEMENTS[cell.subject]
        # Generated inputs differ between subjects.
        if cell.generated or (cell.kind == "library" and has_no_replacement):
            return None
        # A file can contain runs of several profiles, and a smaller one lacks some of the inputs.
        band_names = {band.name for band in cell.bands}
        for drop_in in passing.get(_get_input_key(cell), []):
            if {
                band.name for band in drop_in.bands
            } >= band_names and drop_in.points >= cell.points:
                return drop_in.subject.partition(" (")[0]
        return None

    return find_drop_in


def get_replacement(cell: Cell) -> ReplacementCall | None:
    """Return how to rewrite a call of the library function of `cell` with drop-ins.

    Any other subject takes the arguments of its operation, as the drop-in does.
    """
    return REPLACEMENTS.get(cell.subject) if cell.kind == "library" else None


def _get_input_key(cell: Cell) -> tuple[object, ...]:
    return cell.operation, cell.order, cell.dtype, cell.mode, cell.regime, cell.generated
