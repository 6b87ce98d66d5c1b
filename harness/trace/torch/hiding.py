"""Hides the tracer from the formulas of torch that would compute other bits under it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

# Under any dispatch mode, their derivatives use a formula that has no branch on the values.
_BACKWARD_NAMES = frozenset(("prod", "cumprod", "linalg_det", "linalg_slogdet"))
# Under any dispatch mode, they compute the vectors too, with another algorithm.
FORWARD_NAMES = ("linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals")


def is_mode_sensitive(node: Any, name: str) -> bool:
    """Return whether the autograd `node` of the operator `name` detects dispatch modes."""
    if type(node).__name__ == "MaskedFillBackward1":  # in the gradient of its value
        return node.next_functions[1][0] is not None
    return name in _BACKWARD_NAMES


@contextlib.contextmanager
def hide_forwards(tracer: Any) -> Iterator[None]:
    """Return a context in which `tracer` receives each of `FORWARD_NAMES` as one operator."""

    def call_operator(operator: Any, matrix: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_differentiated = torch.is_grad_enabled() and matrix.requires_grad
        is_differentiated |= torch.autograd.forward_ad._current_level >= 0
        if is_differentiated or _get_current_dispatch_mode() is not tracer:
            key = torch._C.DispatchKey.CompositeImplicitAutograd
            return operator._op_dk(key, matrix, *args, **kwargs)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(matrix, *args, **kwargs)

    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in FORWARD_NAMES:
            kernel = functools.partial(call_operator, getattr(torch.ops.aten, name).default)
            for key in ("AutogradCPU", "AutogradCUDA"):
                library.impl(name, kernel, key)
        yield


def hide_backward(node: Any, on_start: Callable[[list[torch.Tensor]], None]) -> None:
    """Run the autograd `node` without dispatch modes, after `on_start` of its gradients."""
    guards = []

    def start_backward(gradients: Any) -> None:
        if torch._C._len_torch_dispatch_stack():
            on_start([gradient for gradient in gradients if gradient is not None])
            guards.append(torch._C._DisableTorchDispatch())
            guards[-1].__enter__()

    def end_backward(*_: Any) -> None:
        while guards:
            guards.pop().__exit__(None, None, None)

    node.register_prehook(start_backward)
    node.register_hook(end_backward)
