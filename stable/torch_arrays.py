"""The array operations of PyTorch, and their evaluation in blocks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import Array, Formula, Rule

_MAX_STRIDED_LENGTH = 4096
_CPU_BLOCK_SIZE = 2**18  # entries for each thread, so that temporaries stay in the cache
_GPU_BLOCK_SIZE = 2**22  # below it, the time to launch a kernel exceeds its run time
_GPU_BLOCK_COUNT = 8
_EXPM1_SERIES = [1 / math.factorial(k) for k in range(12, 0, -1)]


def is_concrete(x: Array) -> bool:
    """Return whether `x` is an ordinary tensor, not a subclass such as those of a tracer."""
    return type(x) in (torch.Tensor, torch.nn.Parameter) and not torch.jit.is_tracing()


class TorchArrays(ArrayBackend):
    """Operations that overwrite no argument, and so can be differentiated and batched."""

    exp, log, log1p, sqrt = torch.exp, torch.log, torch.log1p, torch.sqrt
    floor, sign, isnan, erfc = torch.floor, torch.sign, torch.isnan, torch.erfc
    maximum, minimum, where = torch.maximum, torch.minimum, torch.where
    stop_gradient, moveaxis = torch.detach, torch.movedim
    sigmoid, log_sigmoid, logaddexp = torch.sigmoid, torch.nn.functional.logsigmoid, torch.logaddexp

    def get_dtype(self, x: Any) -> str | None:
        return str(x.dtype).removeprefix("torch.") if hasattr(x, "dtype") else None

    def get_default_dtype(self) -> str:
        return str(torch.get_default_dtype()).removeprefix("torch.")

    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        return [x.to(getattr(torch, dtype)) for x in self.prepare(arguments, dtype)]

    def prepare(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        if len(arguments) == 1 and torch.is_tensor(arguments[0]):
            return arguments
        # As in torch's own functions, a number or a scalar tensor moves to the others' device.
        highest_rank = max(filter(torch.is_tensor, arguments), key=torch.Tensor.dim, default=None)
        tensors = [
            x if torch.is_tensor(x) and x.dim() else self.convert_beside(x, highest_rank, dtype)
            for x in arguments
        ]
        # The gradient of a tensor that is broadcast is summed in `dtype`.
        return [
            x if x.shape == expanded.shape else x.to(getattr(torch, dtype)).expand_as(expanded)
            for x, expanded in zip(tensors, torch.broadcast_tensors(*tensors), strict=True)
        ]

    def convert_beside(self, x: Any, other: Array, dtype: str) -> Array:
        options = {"device": getattr(other, "device", None), "dtype": getattr(torch, dtype)}
        return x.to(**options) if torch.is_tensor(x) else torch.tensor(x, **options)

    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        return x.clamp(low, high)

    def max(self, x: Array) -> Array:
        return x.amax(-1, keepdim=True)

    def sum(self, x: Array) -> Array:
        # A strided sum has fewer partial sums, and an error of 60 ULPs at 2²⁴ entries.
        is_short = is_concrete(x) and x.shape[-1] <= _MAX_STRIDED_LENGTH
        return (x if is_short else x.contiguous()).sum(-1, keepdim=True)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        return x.expand_as(like)

    def take(self, x: Array, index: Array) -> Array:
        return x.expand(*index.shape[:-1], -1).gather(-1, index.long())

    def put(self, x: Array, index: Array, value: Array) -> Array:
        if is_concrete(x):
            return x.scatter(-1, index.long(), value)
        # A compiler fuses this with its neighbours, which it cannot do for a scatter.
        classes = torch.arange(x.shape[-1], dtype=torch.int32, device=x.device)
        return torch.where(classes == index.int(), value, x)

    def sum_others(self, x: Array) -> Array:
        def sum_preceding(x: Array) -> Array:
            return torch.nn.functional.pad(x[..., :-1].cumsum(-1), (1, 0))

        return sum_preceding(x) + sum_preceding(x.flip(-1)).flip(-1)

    def expm1(self, x: Array) -> Array:
        if is_concrete(x):
            return x.expm1()
        # On the CPU, torch.compile replaces expm1 with exp(x) − 1.
        return torch.where(abs(x) < 0.25, self.evaluate_polynomial(_EXPM1_SERIES, x) * x, x.expm1())

    def exp_rounded_(self, x: Array) -> Array:
        # On the CPU, exp takes twice as long as exp2, and 30 times as long where it underflows.
        if x.is_cpu:
            return self.multiply_(x, math.log2(math.e)).exp2_()
        return self.exp_(x)

    def log1m(self, x: Array) -> Array:
        return x.neg().log1p_()

    def softplus(self, x: Array) -> Array:
        return torch.nn.functional.softplus(x, threshold=40)  # above it, x is the nearest double

    def subtract_product(self, x: Array, a: Array, b: Array) -> Array:
        return torch.addcmul(x, a, b, value=-1)

    # The remaining methods avoid torch.where, which costs 20 multiplications on the CPU.
    def zero_nan_(self, x: Array) -> Array:
        if is_concrete(x):
            return x.nan_to_num(0.0, math.inf, -math.inf)
        return torch.where(x == x, x, 0.0)  # torch.compile does not vectorize isnan

    def select_by_sign(self, x: Array, if_positive: Array, otherwise: Array) -> Array:
        return torch.lerp(otherwise, if_positive, x.sign().clamp_min_(0))

    def propagate_nan_(self, x: Array, finite_or_nan: Array) -> Array:
        return x.add_(finite_or_nan, alpha=0)

    def multiply_no_nan(self, a: Array, b: Array) -> Array:
        return self.propagate_nan_(self.zero_nan_(a * b), a.clamp(-1, 1).mul_(b.clamp(-1, 1)))


class _InPlaceArrays(TorchArrays):
    """The same operations in place, for values and for a backward pass that is not recorded."""

    exp_, sigmoid_, frac_ = torch.exp_, torch.sigmoid_, torch.frac_

    def apply(self, rule: Rule, *arguments: Array) -> Array:
        return rule.value(self, *arguments)

    def put_(self, x: Array, index: Array, value: Array) -> Array:
        return x.scatter_(-1, index.long(), value) if is_concrete(x) else self.put(x, index, value)

    def zero_nan_(self, x: Array) -> Array:
        return x.nan_to_num_(0.0, math.inf, -math.inf) if is_concrete(x) else super().zero_nan_(x)

    def clip_(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        return x.clamp_(low, high)

    def multiply_(self, a: Array, b: Array) -> Array:
        return a.mul_(b)

    def subtract_product_(self, x: Array, a: Array, b: Array) -> Array:
        return x.addcmul_(a, b, value=-1)

    def evaluate_polynomial(self, coefficients: Sequence[float], x: Array) -> Array:
        result = torch.full_like(x, coefficients[0])
        for coefficient in coefficients[1:]:
            result.mul_(x).add_(coefficient)
        return result


_IN_PLACE = _InPlaceArrays()


def evaluate_in_blocks(
    formula: Formula,
    tensors: Sequence[Array],
    structure: str,
    working_dtype: torch.dtype,
    dtype: torch.dtype,
) -> Array:
    """Return `formula` of (xp, *tensors), computed in `working_dtype` and rounded to `dtype`.

    The first tensor has the full shape. `structure` is that of `Jacobian`. A large tensor is
    processed in blocks, so that neither a temporary nor a copy in `working_dtype` has its size.
    """

    def evaluate_block(block: Sequence[Array]) -> Array:
        return formula(_IN_PLACE, *(x.to(working_dtype) for x in block))

    first = tensors[0]
    if not all(map(is_concrete, tensors)):
        return evaluate_block([_materialize_column(x, first) for x in tensors]).to(dtype)
    if first.numel() <= (size := _get_block_size(first)):
        return evaluate_block(tensors).to(dtype)
    result = torch.empty_like(first[..., :1] if structure == "reduction" else first, dtype=dtype)
    axes = range(first.dim() if structure == "elementwise" else first.dim() - 1)
    for *block, result_block in _split_blocks([*tensors, result], axes, size):
        result_block.copy_(evaluate_block(block))
    return result


def _materialize_column(x: Array, first: Array) -> Array:
    """Return `x`. If it has one entry for each vector of `first`, a compiler must store it.

    torch.compile would otherwise compute that entry again for each part of the vector.
    """
    if x is first or not x.dim() or not (isinstance(x.shape[-1], int) and x.shape[-1] == 1):
        return x
    x = x.contiguous()
    return x.as_strided(x.shape, x.stride())


def _get_block_size(x: Array) -> int:
    """Return the maximum number of entries in a block of `x`."""
    if x.is_cpu:
        return _CPU_BLOCK_SIZE * int(torch.get_num_threads())
    return max(_GPU_BLOCK_SIZE, int(x.numel()) // _GPU_BLOCK_COUNT)


def _split_blocks(tensors: Sequence[Array], axes: range, size: int) -> Iterator[Sequence[Array]]:
    """Yield matching views of `tensors`, split along `axes` until they have `size` entries."""
    first = tensors[0]
    if first.numel() <= size or not axes:
        yield tensors
        return
    length = max(1, size * first.shape[axes[0]] // first.numel())
    for block in zip(*(x.split(length, axes[0]) for x in tensors), strict=True):
        yield from _split_blocks(block, axes[1:], size)
