"""`cumulant pin`."""

from pathlib import Path

import click

from cumulant.harness.backends import find_framework
from cumulant.harness.inputs.pinned import add_pins, get_witness_path
from cumulant.harness.planning.settings import load_settings, resolve_names
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.schema.results import VARIANT_REGIMES, Cell
from cumulant.reports.storage.baseline_files import Pin
from cumulant.reports.storage.files import read_results_files


@click.command("pin")
@click.argument("sources", nargs=-1, type=parse_path, metavar="[DIR_OR_FILE]...")
@click.option(
    "--baseline", type=parse_path, metavar="DIR", help="Default: the one in the settings."
)
@click.option("-f", "--framework", multiple=True, help="Default: all.")
@click.option("-o", "--operation", multiple=True, help="Default: all.")
def pin_witnesses(
    sources: tuple[Path, ...],
    baseline: Path | None,
    framework: tuple[str, ...],
    operation: tuple[str, ...],
) -> None:
    """Add the failing inputs that a search, a sweep or Hypothesis found to the gate's inputs.

    They are read from results files. Default: those in cumulant-results.
    """
    settings = load_settings().apply_overrides(baseline=baseline)
    if not (directory := settings.baseline):
        raise InputError("pin needs --baseline DIR, the directory of the witness files")
    frameworks = resolve_names("framework", framework)
    operations = resolve_names("operation", operation)
    groups: dict[tuple[str, bool], list[Pin]] = {}
    for results in read_results_files(sources or [settings.out]):
        name = find_framework(results.environment.framework)
        if frameworks and name not in frameworks:
            continue
        for cell in results.cells:
            if (not operations or cell.operation in operations) and (pins := _get_pins(cell)):
                groups.setdefault((name, cell.kind == "user"), []).extend(pins)
    if not groups:
        raise InputError("these results hold no such failure of a search, a sweep or a property")
    for (name, is_user_function), pins in groups.items():
        count = add_pins(directory, name, pins, is_user_function=is_user_function)
        witness_path = get_witness_path(directory, name, is_user_function=is_user_function)
        click.echo(f"Pinned {count} new witness(es) in {witness_path}")
    click.echo("The gate fails on them until they are fixed, or recorded with --update-baseline.")


def _get_pins(cell: Cell) -> list[Pin]:
    """Return the generated failing inputs of `cell` that are worth pinning."""
    if not (cell.generated and cell.evidence) or cell.kind == "textbook":
        return []
    if cell.regime in VARIANT_REGIMES or cell.evidence.diagnosis:  # the arguments alone do not fail
        return []
    witnesses = [cell.evidence.simplest]
    if cell.regime.startswith(("search", "sweep")):  # a property's worst input is arbitrary
        witnesses.append(cell.evidence.worst)
    return [Pin(cell.operation, cell.dtype, witness.arguments) for witness in witnesses]
