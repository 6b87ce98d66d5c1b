"""Runs the jobs of a plan on worker processes, and replaces a worker that crashes or hangs."""

import itertools
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

from cumulant.harness.backends import BACKENDS, load_backend
from cumulant.harness.core.garbage_collection import collect_rarely
from cumulant.harness.engine.cells import create_cell
from cumulant.harness.engine.drop_ins import attach_drop_ins
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.execution.plan_work import PlanWork, WorkerIdentity
from cumulant.harness.execution.worker import MALLOC_VARIABLES, WorkerError, WorkerProcess
from cumulant.harness.planning.plan import Job, RunPlan
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError
from cumulant.reference.operations import is_catalogued
from cumulant.reports.schema.results import ALL_REGIMES, Cell
from cumulant.reports.schema.verdicts import Verdict

_YIELD_INTERVAL = 0.5  # seconds


class StepResult(NamedTuple):
    """The cells of one step of a job, and whether its dtype and mode flush subnormal inputs."""

    cells: list[Cell]
    flushes_subnormals: bool = False


class CheckWork(PlanWork):
    """Measures the fixed inputs. Each chunk is a Job."""

    @collect_rarely()
    def run_chunk(self, job: Job, send_heartbeat: Callable[..., None]) -> None:
        """Measure each step of `job`, and pass its StepResult to `send_heartbeat`."""
        plan, backend = self.run_plan, load_backend(self.framework, self.device)
        operation, dtype = plan.get_operation(job.operation), FORMATS[job.dtype]
        engine = Engine(
            plan.create_batches(operation, dtype),
            min(plan.get_max_order(operation), backend.max_order),
            use_cache=is_catalogued(operation),
            send_heartbeat=send_heartbeat,
        )
        for (name, mode), steps in itertools.groupby(job.tasks, lambda step: step[:2]):
            case = self.create_case(job.operation, name, job.dtype, mode)
            for step in steps:
                cells = engine.observe_case(case, step.order).create_cells()
                attach_drop_ins(engine, case, step.order, cells)
                send_heartbeat(StepResult(cells, flushes_subnormals(backend, dtype, mode)))
        engine.save_tables()
        backend.clear_caches()


class CheckRunner:
    """Runs `plan` on at most `process_count` workers. A call may take `timeout` seconds.

    The attributes hold everything measured so far, however `run_jobs` ends.
    """

    def __init__(self, plan: RunPlan, *, process_count: int, timeout: float) -> None:
        self.identity: WorkerIdentity | None = None
        self.step_results: list[StepResult] = []
        self.flushes_subnormals: list[str] = []
        self._work, self._timeout = CheckWork(plan), timeout
        self._pending_jobs = deque(plan.create_jobs())
        self.step_count = sum(len(job.tasks) for job in self._pending_jobs)
        self._process_count = min(process_count, len(self._pending_jobs))
        self._workers: list[WorkerProcess] = []
        self._lock = threading.Lock()  # guards `_pending_jobs`, `_workers` and `_is_stopped`
        self._is_stopped = False

    @property
    def cells(self) -> list[Cell]:
        cells = [cell for result in list(self.step_results) for cell in result.cells]
        return sorted(cells, key=lambda cell: cell.measurement)

    def run_jobs(self) -> Generator[None, None, None]:
        """Run all jobs, yielding at least twice a second. Raise InputError if no worker starts."""
        with (
            tempfile.TemporaryDirectory(prefix="cumulant-") as directory,
            ThreadPoolExecutor(self._process_count or 1) as threads,
        ):
            try:
                futures = {
                    threads.submit(self._supervise_worker, index, directory)
                    for index in range(self._process_count)
                }
                while futures:
                    finished, futures = wait(futures, _YIELD_INTERVAL, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    yield
            finally:
                with self._lock:
                    self._is_stopped = True
                for worker in self._workers:
                    worker.stop_process()

    def _supervise_worker(self, index: int, directory: str) -> None:
        """Run pending jobs on worker number `index`, which is restarted after each failure."""
        worker = None
        while self._pending_jobs and not self._is_stopped:
            worker = worker or self._start_worker(directory)
            with self._lock:
                if not worker or not self._pending_jobs:
                    return
                # From opposite ends, so that two workers do not compile the same functions.
                job = self._pending_jobs.pop() if index % 2 else self._pending_jobs.popleft()
            if not self._run_job(worker, job):
                worker = None

    def _start_worker(self, directory: str) -> WorkerProcess | None:
        """Return a worker that is ready, or None if the run has been stopped."""
        plan = self._work.run_plan
        with self._lock:
            if self._is_stopped:
                return None
            self._workers.append(worker := WorkerProcess(self._work, directory, MALLOC_VARIABLES))
        try:
            self.identity = worker.wait_until_ready()
        except WorkerError as error:
            if plan.target:
                message = f"importing {plan.framework} or {plan.target.source}: {error}"
                raise InputError(message) from None
            raise BACKENDS[plan.framework].create_unavailable_error(
                ImportError(str(error))
            ) from None
        return worker

    def _run_job(self, worker: WorkerProcess, job: Job) -> bool:
        """Run `job` on `worker`, and return whether the worker is still alive."""
        remaining_steps = deque(job.tasks)

        def record_step(result: StepResult) -> None:
            step = remaining_steps.popleft()
            if result.flushes_subnormals:
                self.flushes_subnormals.append(f"{job.dtype} {step.mode}")
            self.step_results.append(result)

        try:
            worker.run_chunk(job, self._timeout, record_step)
        except WorkerError as error:
            if remaining_steps and not self._is_stopped:
                self._handle_worker_failure(job._replace(tasks=tuple(remaining_steps)), str(error))
            return False
        return True

    def _handle_worker_failure(self, job: Job, reason: str) -> None:
        """Record the steps of the first case of `job` as crashed, and queue its other steps."""
        name, mode, _ = job.tasks[0]
        subject = self._work.get_subject(job.operation, name)
        orders = [step.order for step in job.tasks if step[:2] == (name, mode)]
        for order in orders:
            cell = create_cell(
                subject, job.dtype, mode, order, ALL_REGIMES, Verdict.CRASHED, reason=reason
            )
            self.step_results.append(StepResult([cell]))
        if other_steps := job.tasks[len(orders) :]:
            with self._lock:
                self._pending_jobs.appendleft(job._replace(tasks=other_steps))
