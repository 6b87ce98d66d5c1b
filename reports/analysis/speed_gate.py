"""The speed gate. It compares times relative to the reference workload, never seconds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cumulant.reports.schema.speed import BenchmarkResults, EstimateInterval, Timing, Workload


@dataclass(frozen=True)
class SpeedComparison:
    """The outcome of comparing timings with a speed baseline."""

    compared_count: int
    slower: dict[Workload, float]  # the slowdown factor of each regression
    untimed: list[Timing]  # timed in the baseline, but not in this run
    new_count: int  # timed in this run, but not in the baseline


def compare_timings(
    baseline: BenchmarkResults, current: BenchmarkResults, tolerance: float
) -> SpeedComparison:
    """Compare `current` with `baseline`.

    A workload is slower if its median grew beyond the relative `tolerance` and the two confidence
    intervals are disjoint.
    """
    compared_count, slower, untimed, new_count = 0, {}, [], 0
    for workload, timing in current.timings.items():
        recorded = baseline.timings.get(workload)
        if not recorded or not recorded.cost:
            new_count += timing.cost is not None
        elif not timing.cost:
            untimed.append(timing)
        else:
            compared_count += 1
            before, after = recorded.cost.ratio, timing.cost.ratio
            if after.median > before.median * (1 + tolerance) and after.low > before.high:
                slower[workload] = after.median / before.median
    return SpeedComparison(compared_count, slower, untimed, new_count)


def pool_timings(runs: Sequence[BenchmarkResults]) -> BenchmarkResults:
    """Return one baseline from `runs` in separate processes, which vary more than rounds do."""
    timings = {}
    for workload, timing in runs[0].timings.items():
        if timing.cost:
            repeats = (run.timings.get(workload) for run in runs)
            ratios = [repeat.cost.ratio for repeat in repeats if repeat and repeat.cost]
            low, high = min(ratio.low for ratio in ratios), max(ratio.high for ratio in ratios)
            interval = EstimateInterval(
                low, statistics.median(ratio.median for ratio in ratios), high
            )
            timings[workload] = replace(timing, cost=replace(timing.cost, ratio=interval))
    return BenchmarkResults(runs[0].header, timings)
