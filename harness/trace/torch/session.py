"""Installs the torch tracer with its hooks, counts the steps, and removes everything at the end."""

import contextlib
import importlib
import importlib.util
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._python_dispatch import _disable_current_modes

from cumulant.harness.trace.recorder import ChainRecorder
from cumulant.harness.trace.torch.arrays import TorchArrayLibrary
from cumulant.harness.trace.torch.hiding import hide_forwards
from cumulant.harness.trace.torch.tracer import TorchTracer, list_tensors

# The methods that run kernels past the dispatcher: their module, class, name and description.
_KERNEL_LAUNCHERS = (
    ("torch._inductor.output_code", "CompiledFxGraph", "__call__", "a compiled region"),
    ("triton.runtime.jit", "JITFunction", "run", "a Triton kernel"),
    ("triton.runtime.interpreter", "InterpretedFunction", "run", "a Triton kernel"),
)


class _StepCounter:
    """Counts the steps of an optimizer, or the backward passes of a program that has none."""

    def __init__(self, tracer: TorchTracer, on_step: Callable[[int], None] | None) -> None:
        self._tracer, self.on_step = tracer, on_step
        self._step_counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._has_optimizer = False

    def detect_optimizer(self, method_name: str) -> Any:
        """Return a context in which a call of `Optimizer`'s `method_name` reveals an optimizer."""
        method = getattr(torch.optim.Optimizer, method_name)

        def record_call(*args: Any, **kwargs: Any) -> None:
            self._has_optimizer = True
            method(*args, **kwargs)

        return mock.patch.object(torch.optim.Optimizer, method_name, record_call)

    def end_backward(self) -> None:
        # The first step of an optimizer that is older than the trace corrects the count.
        if not self._has_optimizer:
            self._set_step_count(self._tracer.recorder.step_count + 1)

    def start_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._drop_chains()
        self._tracer.lifetimes.is_in_optimizer = True

    def end_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._drop_chains()
        self._tracer.lifetimes.is_in_optimizer = False
        self._has_optimizer = True
        self._step_counts[optimizer] = self._step_counts.get(optimizer, 0) + 1
        self._set_step_count(max(self._step_counts.values()))

    def _drop_chains(self) -> None:
        library, lifetimes = self._tracer.recorder.library, self._tracer.lifetimes
        assert library
        with library.isolate_evaluation():
            lifetimes.start_operation()
            lifetimes.drop_records(lambda record: not record.has_gradient)

    def _set_step_count(self, step_count: int) -> None:
        self._tracer.recorder.step_count = step_count
        if self.on_step:
            self.on_step(step_count)


def _patch_launcher(tracer: TorchTracer, launcher: tuple[str, str, str, str]) -> Any:
    """Return a context in which `tracer` treats each call of `launcher` as a boundary."""
    module, class_name, method_name, description = launcher
    owner = getattr(importlib.import_module(module), class_name)
    method = getattr(owner, method_name)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def launch_kernel(self: Any, *args: Any, **kwargs: Any) -> Any:
        tracer.end_chains_at(description, list_tensors([*args, *kwargs.values()]))
        with _disable_current_modes():
            return method(self, *args, **kwargs)

    return mock.patch.object(owner, method_name, launch_kernel)


@contextlib.contextmanager
def trace_torch(recorder: ChainRecorder, on_step: Callable[[int], None] | None) -> Iterator[None]:
    """Report the chains that this thread runs to `recorder`, and each step count to `on_step`."""
    recorder.library = library = TorchArrayLibrary()
    tracer = TorchTracer(recorder)
    counter = _StepCounter(tracer, on_step)
    tracer.lifetimes.on_backward_end = counter.end_backward
    try:
        with contextlib.ExitStack() as stack:
            for launcher in _KERNEL_LAUNCHERS:
                if importlib.util.find_spec(launcher[0].partition(".")[0]):
                    stack.enter_context(_patch_launcher(tracer, launcher))
            for method_name in ("__init__", "__setstate__"):
                stack.enter_context(counter.detect_optimizer(method_name))
            stack.callback(register_optimizer_step_pre_hook(counter.start_step).remove)
            stack.callback(register_optimizer_step_post_hook(counter.end_step).remove)
            stack.enter_context(hide_forwards(tracer))
            stack.enter_context(tracer)
            yield
    finally:
        counter.on_step = None
        try:
            with library.isolate_evaluation():
                tracer.lifetimes.start_operation()
                tracer.lifetimes.drop_records(lambda record: True)
        finally:
            tracer.storages.forget_storages()
