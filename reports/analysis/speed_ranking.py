"""Ranks the subjects of each benchmark task by time, and formats timings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cumulant.reports.schema.speed import Cost, Timing
from cumulant.reports.schema.verdicts import Verdict


class MeasuredTiming(NamedTuple):
    """A timing whose `cost` was measured."""

    timing: Timing
    cost: Cost

    @property
    def seconds(self) -> float:
        """The median time of one call."""
        return self.cost.seconds.median


class BenchmarkTask(NamedTuple):
    """A workload without its subject and size."""

    operation: str
    dtype: str
    mode: str
    order: int
    classes: int


@dataclass(frozen=True)
class SpeedRanking:
    """The timings of every subject of one task, in one environment."""

    task: BenchmarkTask
    by_size: dict[int, list[MeasuredTiming]]  # subjects in the order of their library's bindings

    @property
    def max_size(self) -> int:
        """The largest size that was timed."""
        return max(self.by_size)

    @property
    def sorted_timings(self) -> list[MeasuredTiming]:
        """The timings at the largest size, fastest first."""
        return sorted(self.by_size[self.max_size], key=lambda timed: timed.seconds)

    @property
    def fastest_accurate(self) -> MeasuredTiming | None:
        """The fastest accurate subject at the largest size."""
        accurate = (
            timed for timed in self.sorted_timings if timed.timing.verdict is Verdict.ACCURATE
        )
        return next(accurate, None)

    def compute_overhead(self, size: int) -> float | None:
        """Return the drop-in's time divided by that of the library's first function, at `size`."""
        first = {timed.timing.kind: timed.seconds for timed in reversed(self.by_size[size])}
        return first["stable"] / first["library"] if {"stable", "library"} <= set(first) else None


def create_rankings(timings: Iterable[Timing]) -> list[SpeedRanking]:
    """Return a ranking for each task that was measured in `timings`, sorted by task."""
    tasks: defaultdict[BenchmarkTask, dict[int, list[MeasuredTiming]]] = defaultdict(dict)
    for timing in timings:
        if timing.cost:
            task = BenchmarkTask(
                *(getattr(timing.workload, name) for name in BenchmarkTask._fields)
            )
            tasks[task].setdefault(timing.workload.size, []).append(
                MeasuredTiming(timing, timing.cost)
            )
    return [SpeedRanking(task, dict(sorted(tasks[task].items()))) for task in sorted(tasks)]


def format_seconds(seconds: float | None) -> str:
    """Return `seconds` to three digits in s, ms or µs, or "-" for None."""
    if seconds is None:
        return "-"
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def format_spread(cost: Cost) -> str:
    """Return half the interquartile range of `cost` as a percentage of its median."""
    return f"±{(cost.seconds.high - cost.seconds.low) / 2 / cost.seconds.median:.0%}"


def format_bytes(byte_count: int | None) -> str:
    """Return `byte_count` in megabytes, or "unknown" for None."""
    return "unknown" if byte_count is None else f"{byte_count / 1e6:.1f} MB"
