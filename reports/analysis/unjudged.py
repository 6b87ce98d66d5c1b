"""Describes the inputs of users' functions that have no verdict."""

from collections.abc import Iterable

from cumulant.reports.schema.results import ORDER_NAMES, Cell


def describe_unjudged(cells: Iterable[Cell]) -> list[str]:
    """Return a line for each order of a user's function in `cells` that has unjudged inputs."""
    return [
        f"{cell.subject}: {sum(cell.unjudged.values())} input(s) not judged for the "
        f"{ORDER_NAMES[cell.order]} ({cell.dtype}, {cell.mode}): "
        + ", ".join(f"{count} in {regime}" for regime, count in cell.unjudged.items())
        for cell in cells
        if cell.unjudged and cell.kind == "user"
    ]
