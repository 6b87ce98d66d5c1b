"""Supervises a child process that runs a framework, so that a crash or a hang loses one chunk."""

import contextlib
import enum
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cumulant.harness.backends import BACKENDS
from cumulant.reference.core.names import InputError

START_TIMEOUT = 300  # seconds: importing TensorFlow from a cold disk is slow
# Otherwise glibc unmaps each large array, and the page faults double the time of a call.
MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}
_POLL_INTERVAL = 0.5
# The thread count changes the order of a long sum, and with it the result.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_spawn_lock = threading.Lock()  # guards os.environ, which a child inherits


class Work(Protocol):
    """The code that a worker runs. It is pickled, so it holds names and not framework objects."""

    @property
    def framework(self) -> str: ...

    @property
    def device(self) -> str: ...

    def load_subjects(self) -> Any:
        """Load what the chunks need, and return all else that could change a result."""

    def run_chunk(self, chunk: Any, send_heartbeat: Callable[..., None]) -> Any:
        """Return the result of `chunk`.

        `send_heartbeat()` restarts the timeout. `send_heartbeat(item)` also sends a partial result.
        """


class VerificationChunk(NamedTuple):
    """Asks a worker whether the subjects still return what they did when `chunk` gave `result`."""

    chunk: Any
    result: Any


class WorkerError(Exception):
    """A worker process exited or timed out. The message gives the cause."""


class _MessageType(enum.Enum):
    HEARTBEAT = enum.auto()
    RESULT = enum.auto()
    INPUT_ERROR = enum.auto()


def get_core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class WorkerProcess:
    """A child process that runs chunks of `work`, one at a time. Any thread may stop it.

    Its output is logged in `temporary_directory`, which workers may share. `variables` override
    its environment variables. It runs in `working_directory`, if that exists.
    """

    def __init__(
        self,
        work: Work,
        temporary_directory: str,
        variables: Mapping[str, str] | None = None,
        working_directory: Path = Path(),
    ) -> None:
        self._log_path = Path(temporary_directory) / f"{uuid.uuid4().hex}.log"
        self._log_path.touch()
        self._lock = threading.Lock()
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_serve_chunks, args=(work, child_connection, self._log_path, working_directory)
        )
        # The child must inherit these, because NumPy reads them when it is imported.
        backend_variables = BACKENDS[work.framework].get_worker_environment(work.device)
        overrides = {**_ONE_THREAD, **backend_variables, **(variables or {})}
        with _spawn_lock, child_connection:
            original = {name: os.environ[name] for name in overrides if name in os.environ}
            for name, value in overrides.items():
                os.environ[name] = value.replace("{scratch}", temporary_directory)
            try:
                self._process.start()
            finally:
                for name in overrides:
                    del os.environ[name]
                os.environ.update(original)

    def wait_until_ready(self) -> Any:
        """Return the result of `work.load_subjects`, or raise WorkerError or InputError."""
        return self._receive_result(START_TIMEOUT, None)

    def run_chunk(
        self, chunk: Any, timeout: float, on_partial_result: Callable[[Any], None] | None = None
    ) -> Any:
        """Return the result of `chunk`, passing each partial result to `on_partial_result`.

        Stop the process and raise WorkerError if it exits or is silent for `timeout` seconds.
        """
        with contextlib.suppress(ConnectionError):  # receiving reports the cause
            self._connection.send(chunk)
        return self._receive_result(timeout, on_partial_result)

    def stop_process(self) -> None:
        """Kill the process and wait until it has exited."""
        with self._lock:
            self._process.kill()
            self._process.join()

    def _receive_result(
        self, timeout: float, on_partial_result: Callable[[Any], None] | None
    ) -> Any:
        """Return the next result, passing earlier partial results to `on_partial_result`."""
        while True:
            message_type, content = self._receive_message(timeout)
            if message_type is _MessageType.RESULT:
                return content
            if message_type is _MessageType.INPUT_ERROR:
                raise InputError(content)
            if on_partial_result and content is not None:
                on_partial_result(content)

    def _receive_message(self, timeout: float) -> Any:
        """Return the next message. Raise WorkerError after an exit or `timeout` seconds."""
        deadline = time.monotonic() + timeout
        with contextlib.suppress(EOFError, OSError):
            while not self._connection.poll(min(timeout, _POLL_INTERVAL)):
                if time.monotonic() >= deadline:
                    self.stop_process()
                    raise WorkerError(f"no answer within {timeout:g} s")
                with self._lock:  # a forked grandchild can keep the pipe open
                    if not self._process.is_alive() and not self._connection.poll():
                        raise EOFError
            return self._connection.recv()
        reason = self._get_exit_reason()
        self.stop_process()
        raise WorkerError(reason)

    def _get_exit_reason(self) -> str:
        """Return the exit status of the process and its last line of output, as text."""
        with self._lock:
            self._process.join(5)
            code = self._process.exitcode or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        with contextlib.suppress(OSError):  # the log is deleted when the run ends
            if lines := self._log_path.read_bytes()[-1000:].strip().splitlines():
                cause += f"; its last output was: {lines[-1].decode(errors='replace')[:300]}"
        return f"the process {cause}"


def _serve_chunks(
    work: Work, connection: Connection, log_path: Path, working_directory: Path
) -> None:
    """Start `work`, then answer each chunk received on `connection`. Runs in the child."""

    def send_heartbeat(partial_result: Any = None) -> None:
        connection.send((_MessageType.HEARTBEAT, partial_result))

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent saves, and then kills this process
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with log_path.open("ab") as log:
        for descriptor in (1, 2):  # frameworks write their notices directly to these
            os.dup2(log.fileno(), descriptor)
    with contextlib.suppress(OSError):  # a cluster's machine need not have the directory
        os.chdir(working_directory)
    try:
        connection.send((_MessageType.RESULT, work.load_subjects()))
        gc.freeze()  # later collections skip the framework's modules
        while True:
            result = work.run_chunk(connection.recv(), send_heartbeat)
            connection.send((_MessageType.RESULT, result))
    except InputError as error:
        connection.send((_MessageType.INPUT_ERROR, str(error)))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # without waiting for a framework's threads


def _exit_with_parent() -> None:
    """Exit this process as soon as its parent has exited."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
