"""Registers rules with PyTorch's autograd, `torch.func` and `torch.export`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from cumulant.stable.core import beta, categorical, entropy, logistic, normal, rules
from cumulant.stable.core.arrays import ArrayBackend, get_working_dtype
from cumulant.stable.core.rules import Array, Formula, Rule
from cumulant.stable.torch_arrays import TorchArrays, evaluate_in_blocks
from cumulant.stable.torch_kernels import apply_kernel, has_kernel

_BATCHED_KEY = torch._C._dispatch_key_parse("Batched")
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)

# An exported program refers to a rule by its name.
_RULES = {
    repr(rule): rule
    for module in (beta, categorical, entropy, logistic, normal, rules)
    for rule in vars(module).values()
    if isinstance(rule, Rule)
}
# As torch's own functions do, these return float32 under autocast.
_LOSSES = (
    logistic.bce_with_logits,
    categorical.cross_entropy,
    normal.probit_nll,
    entropy.categorical_entropy,
    entropy.categorical_kl,
)
_FLOAT32_ON_CUDA = (
    logistic.softplus,
    categorical.logsumexp,
    categorical.softmax,
    categorical.log_softmax,
)


def _is_batched_seed(seed: Array) -> bool:
    """Return whether `seed` is batched by `is_grads_batched`."""
    return bool(torch._C._dispatch_keys(seed).has(_BATCHED_KEY))


def _is_unrecorded(seed: Array) -> bool:
    """Return whether the backward pass for `seed` will be neither differentiated nor batched."""
    return not (
        torch.is_grad_enabled()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or _is_batched_seed(seed)
    )


def _get_working_dtype(dtype: torch.dtype) -> torch.dtype:
    return getattr(torch, get_working_dtype(str(dtype).removeprefix("torch.")))


def _multiply_jacobian(
    rule: Rule, product: Formula, xp: ArrayBackend, *tensors: Array, has_output: bool
) -> Array:
    """Return `product` for `tensors`: the arguments of `rule`, a seed, and any saved output."""
    count = len(rule.jacobians)
    arguments, seed = tensors[:count], tensors[count]
    if has_output:
        return product(xp, seed, tensors[-1], *arguments)
    return product(xp, seed, rule(xp, *arguments) if rule.reads_output else None, *arguments)


class _TorchRuleFunction(torch.autograd.Function):  # type: ignore[misc]
    """A rule with a result in `dtype`. Its arguments are saved in their own dtypes."""

    @staticmethod
    def forward(rule: Rule, dtype: torch.dtype, *arguments: Array) -> Array:
        if rule.value is rules.get_precomputed_value:
            return arguments[-1].clone()
        if has_kernel(rule, dtype, arguments):
            return apply_kernel(rule, *arguments)
        working_dtype = _get_working_dtype(dtype)
        return evaluate_in_blocks(rule.value, arguments, rule.structure, working_dtype, dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
        ctx.rule, ctx.dtype, *tensors = inputs
        # An output that was rounded to 16 bits is computed again.
        ctx.has_output = ctx.rule.reads_output and ctx.dtype == _get_working_dtype(ctx.dtype)
        if ctx.has_output:
            tensors.append(output)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, seed: Array) -> tuple[Array, ...]:
        cotangents = [None] * len(ctx.needs_input_grad)
        if seed is None:
            return tuple(cotangents)
        rule, working_dtype = ctx.rule, _get_working_dtype(ctx.dtype)
        tensors = list(ctx.saved_tensors)
        tensors.insert(len(rule.jacobians), seed)
        if has_kernel(rule, ctx.dtype, tensors) and _is_unrecorded(seed):
            return None, None, apply_kernel(rule, *tensors)
        structure = "elementwise" if rule.structure == "elementwise" else "vector"
        for index, jacobian in enumerate(rule.jacobians):
            if not (jacobian and ctx.needs_input_grad[index + 2]):
                continue
            dtype = tensors[index].dtype
            formula = functools.partial(
                _multiply_jacobian, rule, jacobian.backward, has_output=ctx.has_output
            )
            if _is_unrecorded(seed):
                cotangent = evaluate_in_blocks(formula, tensors, structure, working_dtype, dtype)
            else:
                cotangent = formula(DIFFERENTIABLE, *(x.to(working_dtype) for x in tensors))
            cotangents[index + 2] = cotangent.to(dtype)
        return tuple(cotangents)

    @staticmethod
    def jvp(ctx: Any, _rule: None, _dtype: None, *seeds: Array) -> Array:
        rule, working_dtype = ctx.rule, _get_working_dtype(ctx.dtype)
        # torch disables forward mode here, which would make the jvp of this jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            # torch.compile leaves the default level unset.
            primals = (forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors)
            tensors = [x.to(working_dtype) for x in primals]
            tensors.insert(len(seeds), [x if x is None else x.to(working_dtype) for x in seeds])
            tangent = _multiply_jacobian(
                rule, rule.compute_tangent, DIFFERENTIABLE, *tensors, has_output=ctx.has_output
            )
            return tangent.to(ctx.dtype)

    @staticmethod
    def vmap(
        info: Any, dims: Any, rule: Rule, dtype: torch.dtype, *arguments: Array
    ) -> tuple[Array, int]:
        batched = (
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(arguments, dims[2:], strict=True)
        )
        return _TorchRuleFunction.apply(rule, dtype, *batched), 0


# torch.export traces through a Function and discards its derivatives, but it keeps an operator.
_LIBRARY = torch.library.Library("cumulant", "DEF")
_LIBRARY.define("apply_rule(str name, ScalarType dtype, Tensor[] arguments) -> Tensor")
_LIBRARY.impl(
    "apply_rule",
    lambda name, dtype, arguments: _TorchRuleFunction.apply(_RULES[name], dtype, *arguments),
    "CompositeImplicitAutograd",
)


class _DifferentiableTorchArrays(TorchArrays):
    def apply(self, rule: Rule, *arguments: Array) -> Array:
        return self.apply_rounded(rule, arguments, str(self.get_dtype(arguments[0])))

    def apply_rounded(self, rule: Rule, arguments: Sequence[Array], dtype: str) -> Array:
        if _is_exporting() and repr(rule) in _RULES:
            return torch.ops.cumulant.apply_rule(repr(rule), getattr(torch, dtype), list(arguments))
        return _TorchRuleFunction.apply(rule, getattr(torch, dtype), *arguments)

    def is_autocast(self, rule: Rule, x: Any) -> bool:
        if rule in _FLOAT32_ON_CUDA:
            return bool(torch.is_autocast_enabled() and getattr(x, "is_cuda", False))
        return rule in _LOSSES and bool(torch._C._is_any_autocast_enabled())

    def multiply_differentiably(self, a: Array, b: Array) -> Array:
        # A Function that receives the seeds of `is_grads_batched` is detached from the graph.
        if _is_batched_seed(a) or _is_batched_seed(b):
            return a * b
        return super().multiply_differentiably(a, b)


DIFFERENTIABLE = _DifferentiableTorchArrays()
