"""Encodes timings for the page, which ranks them within the reader's input range."""

from collections.abc import Iterator

from cumulant.reports.analysis.failures import accumulate_verdicts
from cumulant.reports.analysis.input_ranges import (
    EVERYDAY_RANGE,
    find_band_ranges,
    find_regime_range,
)
from cumulant.reports.analysis.libraries import get_library
from cumulant.reports.analysis.recommendations import DropInOverhead, TimingIndex
from cumulant.reports.analysis.speed_ranking import format_bytes, format_seconds, format_spread
from cumulant.reports.page.packing import JsonObject, encode_number
from cumulant.reports.schema.speed import BenchmarkResults, Timing
from cumulant.reports.schema.verdicts import Verdict


def encode_run(results: BenchmarkResults) -> JsonObject:
    """Return the environment of `results`, and the workloads in it that were not timed."""
    environment = results.header.environment
    library, version = get_library(environment)
    return {
        "framework": environment.framework,
        "library": library,
        "version": version,
        "cpu": environment.cpu,
        "device": environment.device,
        "threads": results.header.threads,
        "gaps": [
            {"name": str(timing.workload), "verdict": timing.verdict, "reason": timing.reason}
            for timing in results.timings.values()
            if not timing.cost
        ],
    }


def generate_timing_rows(timings: TimingIndex, operation: str) -> Iterator[JsonObject]:
    """Yield each measured timing of `operation`, with the index of its run in `timings`."""
    run_indices = {id(results): index for index, results in enumerate(timings.results)}
    for results, ranking in timings.rankings.get(operation, []):
        for size, group in ranking.by_size.items():
            for timing, cost in group:
                yield {
                    **ranking.task._asdict(),
                    "run": run_indices[id(results)],
                    "size": size,
                    "subject": timing.workload.subject,
                    "kind": timing.kind,
                    "verdicts": accumulate_verdicts(_generate_verdicts(timing)),
                    "isUpperBound": bool(timing.failing and not timing.failing_bands),
                    "seconds": encode_number(cost.seconds.median, 4),
                    "spread": format_spread(cost),
                    "compileTime": format_seconds(cost.compile_seconds),
                    "peakMemory": format_bytes(cost.peak_bytes),
                }


def _generate_verdicts(timing: Timing) -> Iterator[tuple[int, Verdict]]:
    """Yield each verdict of `timing` with the narrowest input range in which it may occur."""
    yield EVERYDAY_RANGE, Verdict.ACCURATE if timing.failing else timing.verdict
    for regime in timing.failing:
        # A stored timing may have only the worst verdict of all its regimes.
        for band_name, verdict in timing.failing_bands.get(regime, {"": timing.verdict}).items():
            ranges = find_band_ranges(regime, band_name, timing.workload.dtype) or (EVERYDAY_RANGE,)
            yield max(ranges[0], find_regime_range(regime)), verdict


def encode_overhead(overhead: DropInOverhead | None) -> JsonObject | None:
    """Return the ratio in `overhead`, with the task and the release that it was measured in."""
    if not overhead:
        return None
    library, version = get_library(overhead.results.header.environment)
    return overhead.ranking.task._asdict() | {
        "ratio": encode_number(overhead.ratio, 2),
        "originalSubject": overhead.original_subject,
        "size": overhead.ranking.max_size,
        "library": library,
        "version": version,
    }
