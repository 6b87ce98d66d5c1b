"""Prints the results of a search."""

import math
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from cumulant.harness.search.cells import SearchResult
from cumulant.reports.analysis.findings import format_failing_range, format_witness
from cumulant.reports.schema.results import ORDER_NAMES, Band, Evidence, Results
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.terminal.summary import format_saved_path

_MAX_SHOWN = 12


def print_search(
    console: Console, results: Results, search_results: Iterable[SearchResult], path: Path
) -> None:
    """Print `search_results`, the most severe first. `results` holds them, and is at `path`."""
    ranked = sorted(search_results, key=_get_severity_key, reverse=True)
    calls = sum(result.calls for result in ranked)
    console.print(
        f"\n{results.environment.label}: {len(ranked)} search(es), "
        f"{calls:,} oracle calls, {results.runs[-1].seconds:.1f} s",
        style="bold",
    )
    for result in ranked[:_MAX_SHOWN]:
        cell = result.create_cells("")[0]
        extent = f" over {cell.points:,} inputs" if cell.points else ""
        console.print(
            f"{cell.subject}: {ORDER_NAMES[cell.order]} of {cell.operation} ({cell.dtype}, "
            f"{cell.mode}) is {cell.verdict}{extent}",
            style="red" if cell.evidence else None,
        )
        for label, text in _iterate_details(result):
            console.print(f"  {label:<10} {text}")
    if omitted := ranked[_MAX_SHOWN:]:
        failing_count = sum(bool(result.create_cells("")[0].evidence) for result in omitted)
        console.print(f"and {len(omitted)} more search(es), {failing_count} of them with a finding")
    console.print(format_saved_path(path))
    if any(cell.evidence and cell.kind != "textbook" for cell in results.cells):
        directory = shlex.quote(str(path.parent))
        console.print(f"To gate on these inputs: cumulant pin {directory} --baseline DIR")


def _get_severity_key(result: SearchResult) -> tuple[bool, int, float]:
    """Return a sort key that is larger for a worse `result`."""
    crashed = any(gap.verdict is Verdict.CRASHED for gap in result.gaps)
    worst = result.nonfinite or result.finite
    ratio = max(band.ratio for band in result.finite.bands) if result.finite else 0
    return crashed, worst.verdict.severity if worst else -1, ratio


def _iterate_details(result: SearchResult) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line about `result`."""
    if result.nonfinite and (evidence := result.nonfinite.evidence):
        yield Verdict.NONFINITE, format_witness(evidence.failing_range, evidence.simplest)
        yield "", _format_extent(evidence)
    if finite := result.finite:
        bands = sorted(finite.bands, key=lambda band: -band.verdict.severity)
        for band in [band for band in bands if band.verdict is not Verdict.ACCURATE] or bands:
            yield band.verdict, f"at worst {_format_ratio(band)} × allowed, {band.example}"
        if finite.evidence:
            yield "", _format_extent(finite.evidence)
            if finite.evidence.documented:
                yield "documented", finite.evidence.documented
    for gap in result.gaps:
        yield gap.verdict, gap.reason or ""


def _format_ratio(band: Band) -> str:
    """Return the error ratio of `band` with three digits."""
    return f"{band.ratio:.3g}" if math.isfinite(band.ratio) else "over 1e+308"


def _format_extent(evidence: Evidence) -> str:
    """Return the number and the range of the failing inputs in `evidence`."""
    return f"{evidence.failing_points:,} such input(s), with {format_failing_range(evidence)}"
