"""`cumulant diff`."""

import sys
from pathlib import Path

import click

from cumulant.harness.cli.options import add_ci_options
from cumulant.harness.cli.outputs import create_plain_console, write_ci_reports
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.analysis.comparison import combine_exit_statuses
from cumulant.reports.analysis.result_comparison import compare_results
from cumulant.reports.schema.results import Results
from cumulant.reports.storage.files import read_results_files
from cumulant.reports.terminal.summary import print_comparison


@click.command("diff")
@click.argument("old", type=parse_path)
@click.argument("new", type=parse_path)
@add_ci_options
def compare_runs(old: Path, new: Path, junit: Path | None, markdown: Path | None) -> None:
    """List what got worse, got better, appeared or vanished. Exits 1 if anything got worse.

    OLD and NEW are results files, or directories with one environment of each framework.
    """
    before, after = _read_by_framework(old), _read_by_framework(new)
    if not (shared := sorted(before.keys() & after.keys())):
        raise InputError(
            f"no framework is on both sides: {old} has {', '.join(before)}; "
            f"{new} has {', '.join(after)}"
        )

    console = create_plain_console()
    comparisons = [compare_results(before[framework], after[framework]) for framework in shared]
    for comparison in comparisons:
        print_comparison(console, comparison, None)
    for label, side in (("Vanished", before), ("Appeared", after)):
        for framework in sorted(side.keys() - shared):
            console.print(f"{label}: all of {side[framework].environment.label}")
    write_ci_reports(comparisons, junit, markdown)
    sys.exit(combine_exit_statuses({comparison.exit_status for comparison in comparisons}))


def _read_by_framework(source: Path) -> dict[str, Results]:
    """Return the results in `source` by framework. Two environments of one are an InputError."""
    by_framework: dict[str, Results] = {}
    for results in read_results_files([source]):
        other = by_framework.setdefault(results.environment.framework, results)
        if other is not results:
            raise InputError(
                f"{source} contains both {other.environment.label} and "
                f"{results.environment.label}. Name the file of the one to compare"
            )
    return by_framework
