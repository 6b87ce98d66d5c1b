"""Configures a process for timing, and measures its memory. Most of it needs Linux and glibc."""

import contextlib
import ctypes
import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from cumulant.harness.codegen.program import Case

T = TypeVar("T")
_PeakReader: TypeAlias = Callable[[], int | None]

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_THREAD_VARIABLE_PREFIXES = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "TF_NUM_INTRAOP")


def get_thread_variables(thread_count: int) -> dict[str, str]:
    """Return the environment variables that limit the libraries to `thread_count` threads."""
    variables = {f"{prefix}_THREADS": str(thread_count) for prefix in _THREAD_VARIABLE_PREFIXES}
    return variables | {"TF_NUM_INTEROP_THREADS": "1"}


def configure_process(thread_count: int) -> None:
    """Pin this process to `thread_count` cores. Call it before a framework is imported."""
    os.environ.update(get_thread_variables(thread_count))
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # a debugging aid that slows compilation
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would reserve most of a GPU
    if _LIBC:
        # XLA has no setting for its threads, but counts the cores that it may use.
        current_core = _LIBC.sched_getcpu()
        cores = sorted(os.sched_getaffinity(0), key=lambda core: core != current_core)[
            :thread_count
        ]
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)
        # Keep freed memory in the process: page faults can double a timing at random.
        for option, value in ((_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            _LIBC.mallopt(option, value)


class CallUsage(NamedTuple):
    """The time of one call, and the memory that it added on its device, if that is known."""

    seconds: float
    peak_bytes: int | None


def measure_call(case: Case, call: Callable[[], T]) -> tuple[T, CallUsage]:
    """Make `call` of `case` once, and return its result and its usage."""
    read_peak_bytes = _reset_peak_memory(case, call)
    start_time = time.perf_counter()
    result = call()
    return result, CallUsage(time.perf_counter() - start_time, read_peak_bytes())


def _reset_peak_memory(case: Case, call: Callable[[], object]) -> _PeakReader:
    """Return a function that reads the memory that the next `call` of `case` adds."""
    backend = case.backend
    if backend.device == "cpu":
        if backend.name == "jax":  # its threads release a call's arrays only after it returns
            time.sleep(0.002)
        return _reset_resident_peak()
    if backend.name == "torch":
        cuda = backend.namespace["torch"].cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        return lambda: int(cuda.max_memory_allocated() - before)
    if backend.name == "jax" and case.mode.compiler:  # its allocator's peak cannot be reset
        return lambda: compute_xla_buffer_bytes(backend.namespace["jax"], call)
    return lambda: None


def compute_xla_buffer_bytes(jax: Any, call: Any) -> int:
    """Return the bytes that XLA assigns to the results and temporaries of the partial `call`."""
    analysis = jax.jit(call.func).lower(*call.args).compile().memory_analysis()
    return int(analysis.output_size_in_bytes + analysis.temp_size_in_bytes)


def _reset_resident_peak() -> _PeakReader:
    """Return a function that reads how far the resident memory has risen since this call."""
    if not _LIBC:
        return lambda: None
    _LIBC.malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        return lambda: None
    before = _read_memory_field("VmRSS")
    return lambda: max(_read_memory_field("VmHWM") - before, 0)


def _read_memory_field(field: str) -> int:
    """Return `field` of /proc/self/status in bytes."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
