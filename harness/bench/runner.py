"""Runs a benchmark plan under pytest in a worker process, which is replaced if it dies or hangs."""

import importlib.resources
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from cumulant.harness.bench.machine import get_thread_variables
from cumulant.harness.bench.plan import BenchmarkPlan
from cumulant.harness.bench.session import BenchmarkSession
from cumulant.harness.execution.worker import WorkerError, WorkerProcess
from cumulant.reference.core.names import InputError
from cumulant.reports.schema.speed import BenchmarkResults, SpeedHeader, Timing, Workload

_WORKER_VARIABLES = {
    # A user's pytest settings and plugins do not apply to this run.
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
    "PYTEST_XDIST_WORKER": "",  # if it is set, pytest-benchmark disables itself
    # Unlike the accuracy checks, timings use the frameworks' default execution and compilation.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "MXNET_ENGINE_TYPE": "ThreadedEnginePerDevice",
}


@dataclass
class _BenchmarkWork:
    """The worker's side of a run. A chunk is a list of workloads."""

    plan: BenchmarkPlan
    json_path: Path | None
    temporary_directory: str

    @property
    def framework(self) -> str:
        return self.plan.framework

    @property
    def device(self) -> str:
        return self.plan.device

    def load_subjects(self) -> SpeedHeader:
        """Load the framework and the user's function, and return the speed file's header."""
        self._session = BenchmarkSession([self.plan])
        return self._session.start_framework(self.framework).header

    def run_chunk(self, chunk: list[Workload], send_heartbeat: Callable[..., None]) -> int:
        """Time the workloads in `chunk`, send each timing, and return pytest's exit status."""
        self.plan.workloads[:] = chunk
        self._session.on_timing = send_heartbeat
        test_path = Path(str(importlib.resources.files("cumulant.properties"))) / "test_speed.py"
        arguments = [str(test_path), "-c", os.devnull, "--rootdir", str(test_path.parent)]
        arguments += ["--noconftest", "--import-mode=importlib", "-qs", "--assert=plain"]
        arguments += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider"]
        arguments += ["-p", "no:unraisableexception"]  # it ends with five garbage collections
        arguments += ["--benchmark-quiet", f"--benchmark-storage={self.temporary_directory}"]
        if self.json_path:
            arguments.append(f"--benchmark-json={self.json_path}")
        return int(pytest.main(arguments, plugins=[self._session]))


class BenchmarkRunner:
    """Times `plan`. The attribute `speeds` keeps the finished timings if a run is interrupted.

    `timeout` is in seconds for one benchmark. pytest-benchmark writes its JSON to `json_path`.
    """

    def __init__(self, plan: BenchmarkPlan, timeout: float, json_path: Path | None = None) -> None:
        self.speeds: BenchmarkResults | None = None
        self._plan, self._timeout, self._json_path = plan, timeout, json_path

    def run_benchmarks(self, report_progress: Callable[[int], None]) -> BenchmarkResults:
        """Return the timings, and call `report_progress` with the finished count after each."""
        pending = self._plan.workloads
        while True:
            with tempfile.TemporaryDirectory(prefix="cumulant-") as directory:
                speeds = self._run_worker(pending, directory, report_progress)
            if not (
                pending := [workload for workload in pending if workload not in speeds.timings]
            ):
                return speeds

    def _run_worker(
        self, workloads: list[Workload], directory: str, report_progress: Callable[[int], None]
    ) -> BenchmarkResults:
        """Time `workloads` until the worker ends, and return all timings so far."""
        received: dict[Workload, Timing] = {}

        def record_timing(timing: Timing) -> None:
            received[timing.workload] = timing
            if timing.cost or timing.reason:
                speeds.timings[timing.workload] = timing
                report_progress(len(speeds.timings))

        work = _BenchmarkWork(self._plan, self._json_path, directory)
        variables = _WORKER_VARIABLES | get_thread_variables(self._plan.threads)
        worker = WorkerProcess(work, directory, variables)
        try:
            header = worker.wait_until_ready()
            speeds = self.speeds = self.speeds or BenchmarkResults(header, {})
            status = worker.run_chunk(workloads, self._timeout, record_timing)
            reason = f"pytest exited with {status}"
        except WorkerError as error:
            reason = str(error)
        finally:
            worker.stop_process()
        if not received:
            raise InputError(f"the benchmarks of {work.framework} did not start: {reason}")
        for workload in received.keys() - speeds.timings.keys():
            received[workload].reason = reason
            record_timing(received[workload])
        return speeds
