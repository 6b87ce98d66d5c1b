"""Detects what a framework supports, by running trivial functions in each dtype and mode."""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cumulant.harness.backends.base import Backend, summarize_exception
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch
from cumulant.harness.core.modes import Layout, Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.derivatives import measure_batch
from cumulant.harness.inputs.ordinals import create_scalar_batch
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FloatFormat

_MIN_SLOWDOWN_SECONDS = 0.01
_UNBOUNDED_RUNTIME_REASON = (
    "its time grows with the input, measurably at {}, so larger ones would hang"
)


def get_unsupported_reason(
    backend: Backend, dtype: FloatFormat, mode: Mode, order: int
) -> str | None:
    """Return why `backend` can run no function in `dtype` and `mode` at `order`, or None."""
    if order > backend.max_order:
        return f"{backend.name} has no autodiff"
    if mode is not Mode.REVERSE and mode not in backend.modes:
        return f"{backend.name} has no {mode} mode"
    if mode.compiler and (setting := backend.find_compiler_override()):
        return f"compilation is disabled by {setting}, so the {mode} mode would run eagerly"
    return _find_probe_error(backend, dtype, mode, min(order, 1))


@functools.cache
def _find_probe_error(backend: Backend, dtype: FloatFormat, mode: Mode, order: int) -> str | None:
    """Return the error of log's derivative of `order` in `backend`, `dtype` and `mode`, or None."""
    try:
        _run_probe(backend, dtype, mode, f"{backend.vocabulary['log']}(x)", 2.0, order)
    except Exception as error:
        return summarize_exception(error)
    return None


def flushes_subnormals(backend: Backend, dtype: FloatFormat, mode: Mode) -> bool:
    """Return whether `backend` reads subnormal inputs of `dtype` as zero in `mode`."""
    return not get_unsupported_reason(backend, dtype, mode, 0) and _probe_flushing(
        backend, dtype, mode
    )


@functools.cache
def _probe_flushing(backend: Backend, dtype: FloatFormat, mode: Mode) -> bool:
    """Return whether `backend` doubles a subnormal of `dtype` to zero in `mode`."""
    # The sum is a normal number, so only a flushed input makes it zero.
    return _run_probe(backend, dtype, mode, "x + x", dtype.smallest_normal * 0.75, 0) == 0


def detect_unbounded_runtime(
    case: Case, batch: Batch, order: int, send_heartbeat: Callable[[], None]
) -> str | None:
    """Return why `batch` must be skipped, if the time of `case` grows with its input, or None."""

    def measure_seconds(x: float) -> float:
        single = replace(
            batch, arguments=(np.array([x]),), band_keys=batch.band_keys[:1], row_count=1
        )
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        measure_batch(case, single, np.array([0]), Layout.PLAIN, order, single.flat, send_heartbeat)
        # Load inflates wall time and other threads inflate CPU time; a slow call raises both.
        return min(time.perf_counter() - wall_start, time.process_time() - cpu_start)

    inputs = [x for x in batch.timing_inputs if batch.dtype.round(x) == x]
    if len(inputs) < 2:
        return None
    with contextlib.suppress(Exception):  # the measurement raises the same error, and records it
        base_seconds = min(measure_seconds(inputs[0]) for _ in range(3))  # the first call compiles
        limit = 1.5 * base_seconds + _MIN_SLOWDOWN_SECONDS
        for x in inputs[1:]:
            # Three consecutive slow calls distinguish a slow function from a loaded machine.
            if all(measure_seconds(x) > limit for _ in range(3)):
                return _UNBOUNDED_RUNTIME_REASON.format(x)
    return None


def _run_probe(
    backend: Backend, dtype: FloatFormat, mode: Mode, code: str, x: float, order: int
) -> float:
    """Return the derivative of `order` of the expression `code` at `x`."""
    operation = OPERATIONS["softplus"]  # any function of one scalar: only its shape is used
    case = Case(backend, Subject("probe", "library", operation, code), dtype, mode)
    batch = create_scalar_batch(operation, dtype, np.array([x]))
    measurement = measure_batch(
        case, batch, np.array([0]), Layout.PLAIN, order, batch.flat, lambda: None
    )
    return float(measurement.actual[0, 0])
