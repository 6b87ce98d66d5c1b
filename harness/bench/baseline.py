"""Records a speed baseline, and compares a run with it. Both use several processes."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from cumulant.harness.bench.plan import BenchmarkPlan
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.speed_gate import SpeedComparison, compare_timings, pool_timings
from cumulant.reports.schema.speed import BenchmarkResults, Workload
from cumulant.reports.storage.speed_files import SPEED_SUFFIX, read_speeds, write_speeds

_PROCESS_COUNT = 3


class SpeedGate:
    """The speed baseline of `plan` in `directory`. `repeat_plan` times a plan in a new process."""

    def __init__(self, directory: Path, plan: BenchmarkPlan, *, updating: bool) -> None:
        device = "" if plan.device == "cpu" else f"-{plan.device}"
        self.path = directory / f"speed-{plan.framework}{device}{SPEED_SUFFIX}"
        self.plan = replace(plan, is_gated=True, rounds=31, seconds=max(plan.seconds, 0.1))
        self.baseline = read_speeds(self.path) if self.path.exists() else None
        if self.baseline and (threads := self.baseline.header.threads) != plan.threads:
            raise InputError(f"{self.path} was recorded with --threads {threads}")
        recorded = self.baseline.timings if self.baseline else {}
        if not updating and not any(
            map(recorded.__contains__, self._select_gated_workloads(plan.workloads))
        ):
            raise InputError(
                f"{self.path} contains none of these benchmarks. Record them with --update-baseline"
            )

    def update_baseline(
        self, first: BenchmarkResults, repeat_plan: Callable[[BenchmarkPlan], BenchmarkResults]
    ) -> int:
        """Record the timings in `first`, pooled with repeats, and return their count."""
        first = self._select_gated_timings(first)
        timed = [workload for workload, timing in first.timings.items() if timing.cost]
        if timed:
            repeats = [
                repeat_plan(replace(self.plan, workloads=timed)) for _ in range(_PROCESS_COUNT - 1)
            ]
            recorded = self.baseline.timings if self.baseline else {}
            write_speeds(
                self.path,
                BenchmarkResults(first.header, recorded | pool_timings([first, *repeats]).timings),
            )
        return len(timed)

    def compare_with_baseline(
        self,
        first: BenchmarkResults,
        repeat_plan: Callable[[BenchmarkPlan], BenchmarkResults],
        tolerance: float,
    ) -> SpeedComparison:
        """Compare `first` with the baseline. A slowdown over `tolerance` must recur to count."""
        assert self.baseline
        current = self._select_gated_timings(first)
        for _ in range(_PROCESS_COUNT - 1):
            if slower := list(compare_timings(self.baseline, current, tolerance).slower):
                current.timings |= repeat_plan(replace(self.plan, workloads=slower)).timings
        return compare_timings(self.baseline, current, tolerance)

    def _select_gated_workloads(self, workloads: list[Workload]) -> list[Workload]:
        """Return the `workloads` of the user's function, or all if the plan has none."""
        return [workload for workload in workloads if self.plan.name in ("", workload.subject)]

    def _select_gated_timings(self, speeds: BenchmarkResults) -> BenchmarkResults:
        """Return the part of `speeds` that the gate compares."""
        gated = self._select_gated_workloads([*speeds.timings])
        return BenchmarkResults(
            speeds.header, {workload: speeds.timings[workload] for workload in gated}
        )
