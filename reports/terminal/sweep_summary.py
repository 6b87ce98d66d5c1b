"""Prints the results of a sweep."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.schema.results import ORDER_NAMES, Cell, Results
from cumulant.reports.schema.sweeps import FailureRange, Sweep
from cumulant.reports.terminal.summary import VERDICT_STYLES, format_saved_path


def print_sweep(console: Console, results: Results, path: Path) -> None:
    """Print `results`, the cells of one sweep, which are saved at `path`."""
    first, seconds = results.cells[0], results.runs[-1].seconds
    title = f"{results.environment.label}: {first.operation}, {first.dtype}"
    if sweep := next((cell.sweep for cell in results.cells if cell.sweep), None):
        title += f", {sweep.inputs:,} inputs in {_format_interval(sweep.low, sweep.high)}"
    console.print(f"\n{title}, {seconds:g} s", style="bold")
    groups = itertools.groupby(results.cells, lambda cell: (cell.subject, cell.mode))
    for (name, mode), cells in groups:
        console.print(f"{name} ({mode})", style="bold")
        for cell in cells:
            heading = f"  {ORDER_NAMES[cell.order]}: {cell.verdict}"
            if not cell.sweep:
                console.print(f"{heading}: {cell.reason}")
                continue
            console.print(f"{heading}{_format_extent(cell)}", style=VERDICT_STYLES[cell.verdict])
            for line in _iterate_details(cell, cell.sweep):
                console.print(f"    {line}")
    if results.flushes_subnormals and sweep and sweep.excused:
        console.print("Subnormal inputs are flushed, and so not judged.")
    console.print(format_saved_path(path))


def _format_extent(cell: Cell) -> str:
    """Return how many inputs of `cell` were judged, and how many of them fail."""
    if cell.evidence:
        return f", {cell.evidence.failing_points:,} of {cell.points:,} inputs fail"
    return f" at {'all' if cell.exhaustive else 'the'} {cell.points:,} inputs judged"


def _iterate_details(cell: Cell, sweep: Sweep) -> Iterator[str]:
    """Yield the lines with the failing ranges of `sweep` and the witnesses of `cell`."""
    intervals = [
        _format_interval(failure_range.low, failure_range.high) for failure_range in sweep.stretches
    ]
    for failure_range, interval in zip(sweep.stretches, intervals, strict=True):
        padded_interval = interval.ljust(max(map(len, intervals)))
        yield f"{failure_range.verdict:<11} {padded_interval}  {_format_count(failure_range)}"
    if sweep.stretches:
        yield f"{'safe':<11} {_format_interval(*sweep.safe) if sweep.safe else 'nowhere'}"
    if evidence := cell.evidence:
        if evidence.simplest != evidence.worst:
            yield f"{'simplest':<11} {format_witness(evidence.failing_range, evidence.simplest)}"
        yield f"{'worst':<11} {format_witness(evidence.failing_range, evidence.worst)}"
        if evidence.documented:
            yield f"{'documented':<11} {evidence.documented}"
    elif peak := sweep.peak:
        yield (
            f"{'worst':<11} at {peak.x!r}: expected {peak.expected!r}, got {peak.got!r} "
            f"({peak.ulps:.3g} ULPs)"
        )


def _format_count(failure_range: FailureRange) -> str:
    """Return how many inputs of `failure_range` fail."""
    if failure_range.inputs == 1:
        return "this input alone"
    count = (
        "all" if failure_range.failing == failure_range.inputs else f"{failure_range.failing:,} of"
    )
    return f"{count} {failure_range.inputs:,} inputs"


def _format_interval(low: float, high: float) -> str:
    """Return the interval as text, with the nine digits that identify a float32."""
    return f"{low:.9g}" if repr(low) == repr(high) else f"[{low:.9g}, {high:.9g}]"
