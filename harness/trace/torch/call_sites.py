"""Finds the source line and the module of a torch operation, in the forward and the backward."""

import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from cumulant import stable
from cumulant.harness.capture.recording import create_source, get_package_directory
from cumulant.harness.trace.nodes import CallSite

_DROP_IN_DIRECTORY = get_package_directory(stable)
_TORCH_DIRECTORIES = (
    get_package_directory(torch),
    f"{Path(torch.__file__).parents[1] / 'triton'}{os.sep}",
    _DROP_IN_DIRECTORY,
    "<eval_with_key>",
)
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_METADATA_KEY = "cumulant.call_site"
_LIBRARY_FUNCTIONS = frozenset(
    [
        "softmax",
        "safe_softmax",
        "log_softmax",
        "sigmoid",
        "tanh",
        "log_sigmoid_forward",
        "softplus",
        "gelu",
        "silu",
        "mish",
        "elu",
        "glu",
        "binary_cross_entropy_with_logits",
    ]
)


class CallSiteFinder:
    """Reads call sites from the stack, and stores that of a forward in its autograd node."""

    def __init__(self) -> None:
        self._paths: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()
        self._pending: list[tuple[weakref.ref[torch.Tensor], CallSite]] = []

    def find_call_site(self, name: str) -> CallSite:
        """Return the call site of the running operation `name`."""
        node = torch._C._current_autograd_node()
        frames = list(_generate_frames(stops_at_backward=node is not None))
        lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        source = create_source(name, "", lines, _TORCH_DIRECTORIES)
        module = self._find_module_path(frames)
        is_library_function = name in _LIBRARY_FUNCTIONS or any(
            frame.f_code.co_filename.startswith(_DROP_IN_DIRECTORY) for frame in frames
        )
        if node is None:
            return CallSite(source, module, is_library_function)
        forward: CallSite | None = node.metadata.get(_METADATA_KEY)
        if forward and not source.file:
            source = replace(forward.source, is_backward=True)
            return replace(forward, source=source, is_derivative=True)
        if not source.file:  # The best line left is the call of the backward.
            lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in _generate_frames())
            source = create_source(name, "", lines, _TORCH_DIRECTORIES)
        # Gradient checkpointing runs the forward again during the backward.
        is_forward = torch.is_grad_enabled() and any(
            frame.f_code.co_filename.endswith("checkpoint.py") for frame in frames
        )
        source = replace(source, is_backward=not is_forward)
        return CallSite(source, module, is_forward and is_library_function)

    def add_result(self, tensor: torch.Tensor, site: CallSite) -> None:
        """Remember `site` for the autograd node that `tensor` gets when its operation returns."""
        self._pending.append((weakref.ref(tensor), site))

    def label_autograd_nodes(self) -> list[tuple[Any, CallSite]]:
        """Store the call sites of the last operation in its autograd nodes, and return both."""
        pending, self._pending, labelled = self._pending, [], []
        for reference, site in pending:
            if (tensor := reference()) is not None:
                node = (tensor._base if tensor._is_view() else tensor).grad_fn
                if node is not None and _METADATA_KEY not in node.metadata:
                    node.metadata[_METADATA_KEY] = site
                    labelled.append((node, site))
        return labelled

    def _find_module_path(self, frames: list[FrameType]) -> str:
        calls = [frame for frame in frames if frame.f_code is _MODULE_CALL]
        if not calls:
            return ""
        root = calls[-1].f_locals["self"]
        if root not in self._paths:
            self._paths[root] = {id(module): path for path, module in root.named_modules()}
        paths = (self._paths[root].get(id(frame.f_locals["self"])) for frame in calls)
        return next(filter(None, paths), type(root).__name__)


def is_creating_seed() -> bool:
    """Return whether the running operation creates the upstream gradient of a loss."""
    return any(frame.f_code.co_name == "_make_grads" for frame in _generate_frames())


def _generate_frames(*, stops_at_backward: bool = False) -> Iterator[FrameType]:
    """Yield the frames of the stack outside the caller's, the innermost first."""
    # A caller that stored its own frame would keep the whole stack alive in a reference cycle.
    frame: FrameType | None = sys._getframe(2)
    while frame and not (stops_at_backward and frame.f_code.co_name == "_engine_run_backward"):
        yield frame
        frame = frame.f_back
