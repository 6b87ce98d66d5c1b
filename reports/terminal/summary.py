"""Prints the summary of a run, and a comparison."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from cumulant.reports.analysis.changes import ChangeType
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.analysis.diagnosis import format_diagnosis
from cumulant.reports.analysis.findings import Finding, get_findings
from cumulant.reports.analysis.unjudged import describe_unjudged
from cumulant.reports.schema.results import ORDER_NAMES, Cell, Results
from cumulant.reports.schema.verdicts import Verdict

_MAX_SHOWN = 6
VERDICT_STYLES = {
    Verdict.ACCURATE: "green",
    Verdict.IMPRECISE: "yellow",
    Verdict.WRONG: "red",
    Verdict.NONFINITE: "magenta",
}
_CHANGE_STYLES = {
    ChangeType.WORSE: "bold red",
    ChangeType.FAULT: "bold red",
    ChangeType.BETTER: "bold green",
}


def print_summary(console: Console, results: Results, path: Path, *, with_findings: bool) -> None:
    """Print the verdict counts of `results`, which are saved in `path`, to `console`.

    A gated run passes `with_findings=False`, since known findings would hide the changes.
    """
    cells, run = results.cells, results.runs[-1]
    console.print(f"\n{results.environment.label}: {run.profile}, {run.seconds:g} s", style="bold")
    for kind in sorted({cell.kind for cell in cells}):
        counts = Counter(cell.verdict for cell in cells if cell.kind == kind)
        text = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        console.print(f"  {kind} cells: {text}")
    if results.flushes_subnormals:
        dtypes = dict.fromkeys(entry.split()[0] for entry in results.flushes_subnormals)
        console.print(f"  subnormal inputs are flushed, and so not judged, in {', '.join(dtypes)}")
    for line in describe_unjudged(cells):
        console.print(f"  {line}")
    if with_findings:
        _print_findings(console, get_findings(cells, results.environment))
        _print_gaps(console, cells)
    console.print(format_saved_path(path))


def format_saved_path(path: Path) -> str:
    """Return the line that names the saved file `path`, and the command that reports on it."""
    return f"Saved {path}. For all of it: cumulant report {shlex.quote(str(path.parent))}"


def print_comparison(console: Console, comparison: AccuracyComparison, limit: int | None) -> None:
    """Print at most `limit` changes of each type in `comparison`, with the failures last."""
    for kind, changes in reversed(comparison.group_changes().items()):
        style = _CHANGE_STYLES.get(kind, "bold")
        console.print(f"\n{kind.capitalize()}: {len(changes)}", style=style)
        for change in changes[:limit]:
            console.print(textwrap.indent(str(change), "  "))
        if limit and len(changes) > limit:
            console.print(f"  and {len(changes) - limit} more; --junit FILE lists them all")
    console.print(f"\n{comparison.conclusion}", style="bold")


def _print_findings(console: Console, findings: Sequence[Finding]) -> None:
    """Print the first of `findings` for each library operation, or each user order and regime."""
    first_by_group: dict[object, Finding] = {}
    for finding in findings:
        is_user_function = finding.cell.kind == "user"
        group = (finding.order, finding.regime) if is_user_function else finding.operation
        first_by_group.setdefault(group, finding)
    printed = list(first_by_group.values())[:_MAX_SHOWN]
    for number, finding in enumerate(printed, 1):
        style = VERDICT_STYLES[finding.verdict]
        if finding.evidence.diagnosis:
            title, _, details = format_diagnosis(finding.cell).partition("\n")
            console.print(f"{number:>3}. {title}", style=style)
            console.print(textwrap.indent(details, "   "))
            continue
        console.print(f"{number:>3}. {finding.title}", style=style)
        console.print(f"     {finding.format_witness(finding.evidence.simplest)}")
        for line in finding.format_advice():
            console.print(f"     {line}", markup=False)
    if len(findings) > len(printed):
        console.print(f"     and {len(findings) - len(printed)} more findings")


def _print_gaps(console: Console, cells: Sequence[Cell]) -> None:
    """Print the unmeasured `cells`; a library's unsupported ones only if none was measured."""
    gaps = [cell for cell in cells if not cell.verdict.is_measured]
    if len(gaps) < len(cells):
        gaps = [cell for cell in gaps if cell.kind == "user" or cell.verdict != Verdict.UNSUPPORTED]
    for cell in gaps[:_MAX_SHOWN]:
        console.print(
            f"  {cell.verdict}: {cell.subject}, {ORDER_NAMES[cell.order]} of {cell.operation} "
            f"({cell.dtype}, {cell.mode}, {cell.regime}): {cell.reason}"
        )
