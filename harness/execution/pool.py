"""Reuses worker processes between chunks, in this process or in each worker of a Dask cluster.

A Dask worker also runs chunks in a child process. It therefore survives a crash of the subject,
and does not keep a user's module loaded from one run to the next.
"""

import multiprocessing
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cumulant.harness.execution.worker import MALLOC_VARIABLES, Work, WorkerError, WorkerProcess
from cumulant.reference.core.names import InputError

_IDLE_TIMEOUT = 120  # seconds, after which the client is assumed to have exited
_MAX_ATTEMPTS = 2


@dataclass(frozen=True)
class WorkerFailure:
    """The result of a chunk on which every attempt crashed or timed out."""

    reason: str


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that all chunks of one run share. Its methods run on executor threads."""

    run_id: str
    work: Work
    timeout: float
    working_directory: Path  # the path of a user's file is relative to it

    def get_identity(self) -> Any:
        """Return the result of `work.load_subjects`, starting a worker if none is idle."""
        worker = _acquire_worker(self)
        _release_worker(worker)
        return worker.identity

    def run_chunk(self, identity: Any, chunk: Any) -> Any:
        """Return the result of `chunk` from a worker that has `identity`, or a WorkerFailure."""
        for _ in range(_MAX_ATTEMPTS):
            worker = _acquire_worker(self)
            try:
                if worker.identity != identity:
                    raise InputError(
                        "two workers differ in their versions, CPU or code, so their results "
                        "cannot be combined. Was a file edited during the run?"
                    )
                return worker.run_chunk(chunk, self.timeout)
            except WorkerError as error:
                reason = str(error)
            finally:
                _release_worker(worker)
        return WorkerFailure(reason)

    def stop_workers(self) -> None:
        """Stop this run's workers, busy or idle, and prevent new ones from starting."""
        with _lock:
            _finished_run_ids.add(self.run_id)
            for worker in [worker for worker in _workers if worker.run_id == self.run_id]:
                worker.stop_process()


class _PooledWorker(WorkerProcess):
    def __init__(self, config: WorkerConfig) -> None:
        self.run_id = config.run_id
        self.identity: Any = None
        self.idle_timer: threading.Timer | None = None
        # A Dask worker is a daemon process, and a daemon process may not have children.
        multiprocessing.current_process().daemon = False
        self._directory = tempfile.TemporaryDirectory(prefix="cumulant-")
        super().__init__(
            config.work, self._directory.name, MALLOC_VARIABLES, config.working_directory
        )

    def stop_process(self) -> None:
        """Kill the process, remove it from the pool and delete its temporary directory."""
        with _lock:
            if self in _workers:
                _workers.remove(self)
                if self.idle_timer:
                    self.idle_timer.cancel()
                super().stop_process()
                self._directory.cleanup()


_lock = threading.RLock()
_workers: list[_PooledWorker] = []
_finished_run_ids: set[str] = set()


def _acquire_worker(config: WorkerConfig) -> _PooledWorker:
    """Return an idle worker of the run of `config`, or start one."""
    for _ in range(_MAX_ATTEMPTS):
        with _lock:
            if config.run_id in _finished_run_ids:
                raise InputError("the run has ended")
            for worker in _workers:
                if worker.idle_timer and worker.run_id == config.run_id:
                    worker.idle_timer.cancel()
                    worker.idle_timer = None
                    return worker
            _workers.append(worker := _PooledWorker(config))
        try:
            worker.identity = worker.wait_until_ready()
        except WorkerError as error:
            reason = str(error)
        else:
            return worker
    raise InputError(f"a worker could not start: {reason}")


def _release_worker(worker: _PooledWorker) -> None:
    """Mark `worker` as idle, and stop it if it stays idle for `_IDLE_TIMEOUT`."""

    def stop_if_idle() -> None:
        with _lock:
            if worker.idle_timer is threading.current_thread():
                worker.stop_process()

    with _lock:
        if worker in _workers:
            worker.idle_timer = threading.Timer(_IDLE_TIMEOUT, stop_if_idle)
            worker.idle_timer.daemon = True
            worker.idle_timer.start()
