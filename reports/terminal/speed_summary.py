"""Prints the table of timings for `cumulant bench`."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Console

from cumulant.reports.analysis.speed_ranking import (
    MeasuredTiming,
    SpeedRanking,
    create_rankings,
    format_bytes,
    format_seconds,
    format_spread,
)
from cumulant.reports.schema.speed import TASKS, BenchmarkResults
from cumulant.reports.schema.verdicts import Verdict

_MAX_DETAILED_OPERATIONS = 3
_MAX_GAPS_SHOWN = 6
_ROW_FORMAT = "{:>9} {:>6} {:>9} {:>9}  {:<10} {}"


def print_speeds(console: Console, results: BenchmarkResults) -> None:
    """Print the timings in `results` to `console`; only the fastest if there are many."""
    console.print(f"\n{results.label}, {results.header.environment.cpu}", style="bold")
    printed = rankings = create_rankings(results.timings.values())
    is_detailed = len({ranking.task.operation for ranking in rankings}) <= _MAX_DETAILED_OPERATIONS
    if not is_detailed:
        order = min({ranking.task.order for ranking in rankings}, key=lambda order: order != 1)
        printed = [ranking for ranking in rankings if ranking.task.order == order]
        console.print("The fastest accurate subject, and the fastest of all if that is another:")

    if printed:
        console.print(_ROW_FORMAT.format("time", "spread", "compile", "peak", "verdict", "subject"))
    for ranking in printed:
        operation, dtype, mode, order, _ = ranking.task
        shape = " × ".join(
            f"{length:,}" for length in ranking.sorted_timings[0].timing.workload.shape
        )
        console.print(f"{operation}: {TASKS[order]}, {dtype}, {mode}, {shape}", style="bold")
        for index, timed in enumerate(ranking.sorted_timings):
            is_recommended = timed is ranking.fastest_accurate
            if is_detailed or index == 0 or is_recommended:
                console.print(_format_row(timed), style="green" if is_recommended else None)
    for line in (*_format_overheads(rankings), *_format_gaps(results)):
        console.print(line)


def _format_row(timed: MeasuredTiming) -> str:
    """Return the table row of `timed`."""
    timing, cost = timed
    call = format_seconds(timed.seconds), format_spread(cost)
    resources = format_seconds(cost.compile_seconds), format_bytes(cost.peak_bytes)
    return _ROW_FORMAT.format(*call, *resources, timing.verdict, timing.workload.subject)


def _format_overheads(rankings: Sequence[SpeedRanking]) -> Iterator[str]:
    """Yield a line for each task and size in `rankings` with the drop-ins' relative time."""
    groups: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
    for ranking in rankings:
        operation, dtype, mode, order, _ = ranking.task
        sizes = {"smallest": min(ranking.by_size), "largest": ranking.max_size}
        for name, size in (
            sizes.items() if len(ranking.by_size) > 1 else [("only", ranking.max_size)]
        ):
            if ratio := ranking.compute_overhead(size):
                groups[f"{TASKS[order]}, {dtype}, {mode}, {name} size"].append((ratio, operation))
    if groups:
        yield "The drop-ins' time over the library's, as a geometric mean and at most:"
    for name, overheads in groups.items():
        mean = statistics.geometric_mean(ratio for ratio, _ in overheads)
        max_ratio, operation = max(overheads)
        yield f"  {name}: {mean:.2f} over {len(overheads)}; {max_ratio:.2f} for {operation}"


def _format_gaps(results: BenchmarkResults) -> Iterator[str]:
    """Yield the untimed workloads of `results`; a library's unsupported ones if none was timed."""
    gaps = [timing for timing in results.timings.values() if not timing.cost]
    if counts := Counter(timing.verdict for timing in gaps):
        yield f"Not timed: {', '.join(f'{count} {name}' for name, count in counts.items())}"
    if len(gaps) < len(results.timings):
        gaps = [gap for gap in gaps if gap.verdict is not Verdict.UNSUPPORTED or gap.kind == "user"]
    for gap in gaps[:_MAX_GAPS_SHOWN]:
        yield f"  {gap.verdict}: {gap.workload}: {gap.reason}"
