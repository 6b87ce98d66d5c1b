"""Connects pytest to the timer: lists the benchmarks and collects their timings."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from cumulant.harness.bench.machine import configure_process
from cumulant.harness.bench.plan import BenchmarkPlan, plan_benchmarks
from cumulant.harness.bench.timer import BenchmarkTimer
from cumulant.harness.engine.environment import get_environment
from cumulant.reference.core.names import InputError
from cumulant.reports.schema.speed import (
    FORMAT,
    TASK_NAMES,
    BenchmarkResults,
    SpeedHeader,
    Timing,
    Workload,
)
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import DEFAULT_OUTPUT_DIRECTORY, convert_to_json_types
from cumulant.reports.storage.speed_files import add_speeds

_SESSION_KEY = pytest.StashKey["BenchmarkSession"]()


class BenchmarkSession:
    """A pytest plugin that times `plans`, and saves them in `output_directory` if one is given."""

    def __init__(
        self, plans: Sequence[BenchmarkPlan], output_directory: Path | None = None
    ) -> None:
        self.on_timing: Callable[[Timing], None] = lambda timing: None
        self._plans = {plan.framework: plan for plan in plans}
        self._output_directory = output_directory
        self._timers: dict[str, BenchmarkTimer] = {}
        self._speeds: dict[str, BenchmarkResults] = {}

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[_SESSION_KEY] = self

    def pytest_sessionfinish(self) -> None:
        if self._output_directory:
            for speeds in self._speeds.values():
                add_speeds(self._output_directory, speeds)

    def get_parameters(self) -> list[Any]:
        """Return each framework and workload as plain values, which pytest-benchmark can save."""
        return [
            pytest.param(name, msgspec.structs.asdict(workload), id=f"{name}-{workload}")
            for name, plan in self._plans.items()
            for workload in plan.workloads
        ]

    def start_framework(self, framework: str) -> BenchmarkResults:
        """Load `framework` if it is not loaded, and return the record of its timings."""
        if framework not in self._timers:
            plan = self._plans[framework]
            configure_process(plan.threads)
            timer = self._timers[framework] = BenchmarkTimer(plan)
            environment = get_environment(timer.backend)
            header = SpeedHeader(format=FORMAT, environment=environment, threads=plan.threads)
            self._speeds[framework] = BenchmarkResults(header, {})
        return self._speeds[framework]

    def run_benchmark(self, framework: str, fields: dict[str, Any], benchmark: Any) -> Timing:
        """Return the timing of the workload with `fields`. `benchmark` is pytest-benchmark's."""
        if benchmark.disabled:
            pytest.skip("pytest-benchmark is disabled, as it is under pytest-xdist")
        try:
            speeds = self.start_framework(framework)
        except InputError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        timer, workload = self._timers[framework], Workload(**fields)
        # This record remains if the process dies during the benchmark.
        kind = timer.get_subject(workload.operation, workload.subject).kind
        self.on_timing(Timing(workload=workload, kind=kind, verdict=Verdict.CRASHED))
        shape = " x ".join(map(str, workload.shape))
        parts = workload.operation, TASK_NAMES[workload.order], workload.dtype, workload.mode, shape
        benchmark.group = f"{framework}: {', '.join(parts)}"
        timing = speeds.timings[workload] = timer.time_workload(workload, benchmark)
        benchmark.extra_info.update(convert_to_json_types(timing), threads=timer.plan.threads)
        self.on_timing(timing)
        return timing


def get_session(config: pytest.Config) -> BenchmarkSession:
    """Return the session of `cumulant bench`, or else one built from the options in `config`."""
    if _SESSION_KEY not in config.stash:
        option = config.option
        try:
            plans = plan_benchmarks(
                frameworks=option.cumulant_framework,
                operations=option.cumulant_operation,
                dtypes=option.cumulant_dtype,
                modes=option.cumulant_mode,
                profile=option.cumulant_profile or "default",
                device=option.cumulant_device or "cpu",
            )
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        output_directory = config.invocation_params.dir / (
            option.cumulant_out or DEFAULT_OUTPUT_DIRECTORY
        )
        config.pluginmanager.register(BenchmarkSession(plans, output_directory))
    return config.stash[_SESSION_KEY]
