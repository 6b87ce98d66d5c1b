"""Runs independent chunks of work on local processes or on a Dask cluster.

    with ChunkExecutor(work, jobs=2) as executor:
        executor.open_checkpoint(directory, Chunk, Result, restart=False)
        for chunk, result in executor.run_chunks(chunks):
            ...
        executor.discard_checkpoint()

Results are yielded in the order of the chunks, so they do not depend on the number of workers, on
which workers failed, or on where a run was interrupted.
"""

import contextlib
import itertools
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Self, TypeVar

from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.execution.checkpoint import Checkpoint
from cumulant.harness.execution.cluster import DaskCluster
from cumulant.harness.execution.pool import WorkerConfig, WorkerFailure
from cumulant.harness.execution.worker import VerificationChunk, Work, get_core_count
from cumulant.reference.core.names import InputError

ChunkT = TypeVar("ChunkT")

_MAX_DEFAULT_JOBS = 8  # each process holds a framework in memory
_QUEUE_DEPTH = 16  # chunks per worker that may finish while an earlier one runs


class ChunkExecutor:
    """Runs chunks of `work` on `jobs` local processes, or on the Dask cluster at `scheduler`.

    A chunk fails if its worker sends no heartbeat for `timeout` seconds.
    """

    identity: Any  # the result of `work.load_subjects`, which is equal in all workers

    def __init__(
        self,
        work: Work,
        *,
        jobs: int | None = None,
        scheduler: str | None = None,
        timeout: float = 60,
    ) -> None:
        self._jobs = jobs or min(get_core_count(), _MAX_DEFAULT_JOBS)
        self._config = WorkerConfig(uuid.uuid4().hex, work, timeout, Path.cwd())
        self._scheduler = scheduler
        self._cluster: DaskCluster | None = None
        self._checkpoint: Checkpoint | None = None
        self._chunk_type: Any = ()  # of the chunks that are checkpointed
        self._result_type: Any = None
        self.resumed_count = 0  # chunks whose results come from the checkpoint
        self.restart_reason: str | None = None  # why the checkpoint was not used

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._executor: Executor
            if self._scheduler is None:
                self._executor = ThreadPoolExecutor(self._jobs)  # one thread per worker process
                stack.callback(self._executor.shutdown, cancel_futures=True)
                stack.callback(self._config.stop_workers)
            else:
                self._cluster = DaskCluster(self._scheduler, self._config.timeout)
                self._executor = self._cluster.executor
                stack.callback(self._cluster.close_client, self._config.stop_workers)
            identity = self._submit_call(self._config.get_identity)
            while not wait([identity], timeout=1).done:
                self.get_worker_count()  # raises if the cluster is lost
            self.identity = self._get_result(identity)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            if self._checkpoint is not None:
                self._checkpoint.close_database(keep=len(self._checkpoint) > 1)

    def open_checkpoint(
        self, directory: Path, chunk_type: type, result_type: type, *, restart: bool
    ) -> Checkpoint:
        """Store the results of chunks of `chunk_type` in `directory`, and reuse those stored there.

        Stored results are discarded if `restart` is true, if the workers' identity has changed, or
        if `work` does not return True for the VerificationChunk of each. `repr(work)` names the
        run. The caller may store values under string keys in the returned checkpoint.
        """
        self._checkpoint = checkpoint = Checkpoint(directory, repr(self._config.work))
        self._chunk_type, self._result_type = chunk_type, result_type
        identity_key = repr(self.identity)
        if restart or not checkpoint:
            pass
        elif identity_key not in checkpoint:
            self.restart_reason = "the code or a version has changed"
        elif self._verify_checkpoint(checkpoint):
            return checkpoint
        else:
            self.restart_reason = "a function's outputs have changed"
        checkpoint.delete_records()
        checkpoint.write_value(identity_key, None)
        return checkpoint

    def discard_checkpoint(self) -> None:
        """Delete the checkpoint. Call it once the results of the run are saved."""
        if self._checkpoint is not None:
            self._checkpoint.close_database(keep=False)
        self._checkpoint = None

    def get_worker_count(self) -> int:
        """Return how many chunks can run at once."""
        return self._cluster.get_thread_count() if self._cluster else self._jobs

    def run_chunks(self, chunks: Iterable[ChunkT]) -> Generator[tuple[ChunkT, Any], None, None]:
        """Yield each of `chunks`, in order, with its result or a WorkerFailure.

        `chunks` is consumed only a bounded distance ahead. Calls may be nested.
        """
        remaining = iter(chunks)
        queue: deque[tuple[ChunkT, Future[Any] | None]] = deque()
        running: dict[Future[Any], ChunkT] = {}
        try:
            while True:
                worker_count = self.get_worker_count()
                while len(running) < 2 * worker_count and len(queue) < _QUEUE_DEPTH * worker_count:
                    if not (next_chunks := list(itertools.islice(remaining, 1))):
                        break
                    chunk, future = next_chunks[0], None
                    if not ((checkpoint := self._get_checkpoint(chunk)) and chunk in checkpoint):
                        future = self._submit_call(self._config.run_chunk, self.identity, chunk)
                        running[future] = chunk
                    queue.append((chunk, future))
                if not queue:
                    return
                if queue[0][1] in running:
                    for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                        chunk, result = running.pop(future), self._get_result(future)
                        checkpoint = self._get_checkpoint(chunk)
                        if checkpoint and not isinstance(result, WorkerFailure):
                            checkpoint.write_value(chunk, result)
                    continue
                chunk, future = queue.popleft()
                if future:
                    yield chunk, future.result()
                elif checkpoint := self._get_checkpoint(chunk):
                    yield chunk, checkpoint.read_value(chunk, self._result_type)
        finally:
            for future in running:
                future.cancel()

    def _get_checkpoint(self, chunk: Any) -> Checkpoint | None:
        """Return the open checkpoint, if `chunk` has the type that it stores."""
        return self._checkpoint if isinstance(chunk, self._chunk_type) else None

    def _verify_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """Return whether the workers reproduce the recorded outputs of every stored chunk."""
        keys = checkpoint.iterate_keys(self._chunk_type | str)
        chunks = [key for key in keys if not isinstance(key, str)]
        verifications = (
            VerificationChunk(chunk, checkpoint.read_value(chunk, self._result_type))
            for chunk in chunks
        )
        with contextlib.closing(self.run_chunks(verifications)) as results:
            is_current = all(result is True for _, result in results)
        self.resumed_count = len(chunks) if is_current else 0
        return is_current

    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Return the future of `function(*arguments)`, or raise ClusterLostError."""
        try:
            return self._executor.submit(function, *arguments)
        except Exception:
            if self._cluster:
                raise self._cluster.create_lost_error() from None
            raise

    def _get_result(self, future: Future[Any]) -> Any:
        """Return the result of `future`. A cluster's own failure becomes an InputError."""
        if self._cluster and future.cancelled():
            raise self._cluster.create_lost_error()
        error = future.exception()
        if self._cluster and error and not isinstance(error, InputError):
            raise InputError(
                f"the cluster failed with {summarize_exception(error)}. Its scheduler and "
                f"workers each need this release of Cumulant"
            )
        return future.result()
