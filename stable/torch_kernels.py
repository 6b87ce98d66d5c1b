"""Faster eager paths for bfloat16 tensors, from torch's own fused kernels.

Those kernels are not accurate enough for a float32 result: their sums absorb small terms, with a
relative error of up to 2⁻⁹ at `_MAX_LENGTH` entries.
"""

from collections.abc import Sequence

import torch

from cumulant.stable.core import categorical, logistic
from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.cumulants import subtract_total
from cumulant.stable.core.rules import Array, Formula, Rule
from cumulant.stable.torch_arrays import evaluate_in_blocks, is_concrete

_MAX_LENGTH = 2**18
_MAX_LOG_PROBABILITY = -0.25  # above it, the error of the sum is large relative to its logarithm


def _compute_softmax(xp: ArrayBackend, z: Array) -> Array:
    p = z.softmax(-1)
    # An infinite maximum makes the whole vector NaN.
    return categorical.softmax.value(xp, z) if p[..., 0].isnan().any() else p


def _compute_log_softmax(xp: ArrayBackend, z: Array) -> Array:
    result = z.log_softmax(-1)
    is_inaccurate = ~(result.amax(-1) < _MAX_LOG_PROBABILITY)
    if is_inaccurate.any():
        result[is_inaccurate] = categorical.log_softmax.value(xp, z[is_inaccurate])
    return result


def _compute_softmax_cotangent(xp: ArrayBackend, z: Array, seed: Array) -> Array:
    p = _compute_softmax(xp, z)
    cotangent = torch.ops.aten._softmax_backward_data(seed, p, -1, p.dtype)
    return xp.subtract_product_(cotangent, p, xp.sum(cotangent))


def _compute_log_softmax_cotangent(xp: ArrayBackend, z: Array, seed: Array) -> Array:
    return subtract_total(xp, z, _compute_softmax(xp, z), seed)


# By rule: the formula of its value, and that of its cotangent.
_VECTOR_FORMULAS: dict[Rule, tuple[Formula, Formula]] = {
    categorical.softmax: (_compute_softmax, _compute_softmax_cotangent),
    categorical.log_softmax: (_compute_log_softmax, _compute_log_softmax_cotangent),
}


def has_kernel(rule: Rule, dtype: torch.dtype, tensors: Sequence[Array]) -> bool:
    """Return whether `apply_kernel` accepts `rule` and `tensors`, for a result in `dtype`."""
    x = tensors[0]
    if not (dtype == x.dtype == torch.bfloat16 and all(map(is_concrete, tensors))):
        return False
    # The vector formulas branch on values, for which another device would have to wait.
    is_vector = rule in _VECTOR_FORMULAS and x.is_cpu and 0 < x.shape[-1] <= _MAX_LENGTH
    return bool(is_vector or rule is logistic.sigmoid)


def apply_kernel(rule: Rule, x: Array, *seeds: Array) -> Array:
    """Return the value of `rule` at `x`, or with one of `seeds` its cotangent for that seed."""
    if rule in _VECTOR_FORMULAS:
        formula = _VECTOR_FORMULAS[rule][len(seeds)]
        return evaluate_in_blocks(formula, (x, *seeds), "vector", torch.float32, x.dtype)
    if not seeds:
        return x.sigmoid()
    # The derivative is even, and 1 − p does not cancel for the smaller probability.
    p = x.abs().neg_().sigmoid_()
    return torch.ops.aten.sigmoid_backward.grad_input(*seeds, p, grad_input=p)
