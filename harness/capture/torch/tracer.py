"""Runs a torch function on real tensors under the recorder, and returns its graph."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from cumulant.harness.capture.errors import (
    UntraceableFunctionError,
    format_operation,
)
from cumulant.harness.capture.recording import (
    Recording,
    depends_on_inputs,
)
from cumulant.harness.capture.torch.memory import (
    TensorMemory,
    convert_to_numpy,
    get_tensor_kind,
)
from cumulant.harness.capture.torch.recorder import OperationRecorder
from cumulant.reference.graph import Graph
from cumulant.reference.graph.nodes import create_constant, create_input

_EXPORTS = {"numpy", "__array__", "tolist", "data_ptr", "__dlpack__", "untyped_storage"}


class _ExportDetector(TorchFunctionMode):  # type: ignore[misc]
    """Detects the tensor methods through which values leave torch without an aten operation."""

    def __init__(self, recorder: OperationRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _EXPORTS and args and isinstance(args[0], torch.Tensor):
            with _disable_current_modes():
                is_tracked = self._recorder.memory.is_tracked(args[0])
                is_traced = is_tracked and depends_on_inputs([self._recorder.read_tensor(args[0])])
            if is_traced and (args[0].is_floating_point() or name == "data_ptr"):
                call = format_operation(self._recorder.inspect_stack(f"{name}()")[0])
                raise UntraceableFunctionError(
                    f"{call} passes a tensor to code outside torch, such as NumPy or Triton"
                )
            if is_traced:
                with _disable_current_modes():
                    node, values = self._recorder.read_tensor(args[0]), convert_to_numpy(args[0])
                self._recorder.recording.add_guard(node, values)
        if name == "__set__" and func.__self__.__name__ == "data":
            with _disable_current_modes():
                self._recorder.keep_gradient(*args)
        self._recorder.torch_function_name = name
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._recorder.torch_function_name = ""


@contextlib.contextmanager
def _disable_fused_kernels() -> Iterator[None]:
    """Make compiled code, and oneDNN's recurrent layers, run as the operations that define them."""
    with contextlib.ExitStack() as stack:
        # The public setter raises after `disable_global_flags`.
        stack.callback(torch._C._set_mkldnn_enabled, torch.backends.mkldnn.enabled)
        torch._C._set_mkldnn_enabled(False)
        # Dynamo would compile the recorder too. Before torch 2.6, it yields to a dispatch mode.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def trace_function(function: Callable[..., Sequence[Any]], tensors: Sequence[Any]) -> Graph:
    """Return the graph of `function(*tensors)`."""
    inputs = [create_input(tensor.shape, get_tensor_kind(tensor)) for tensor in tensors]
    recording = Recording(inputs, cache(lambda: [convert_to_numpy(tensor) for tensor in tensors]))
    recorder = OperationRecorder(recording, TensorMemory(), trace_function.__code__)
    with torch.enable_grad():
        copies = [tensor.clone() for tensor in tensors]
        for copy, node in zip(copies, inputs, strict=True):
            recorder.memory.write_tensor(copy, node)
        with _disable_fused_kernels(), _ExportDetector(recorder), recorder:
            results = function(*copies)
    outputs = [
        recorder.read_tensor(result)
        if isinstance(result, torch.Tensor)
        else create_constant(result)
        for result in results
    ]
    if recorder.float_export and not depends_on_inputs(outputs):
        call = format_operation(recorder.float_export)
        raise UntraceableFunctionError(f"it computes its result in Python, after {call}")
    return recording.create_graph(outputs)
