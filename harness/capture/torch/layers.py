"""Rules for aten's activations, losses and normalizations.

torch decomposes the rarer ones. These are written out because their decompositions hold
thresholds or approximate constants, do not exist, or take a second to import.
"""

from collections.abc import Sequence
from typing import Any

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.harness.capture.torch.rules import Rule
from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import reduce_sum, where
from cumulant.reference.graph.functions import PI
from cumulant.reference.graph.linear_algebra import get_diagonal_offsets, transpose_matrices
from cumulant.reference.graph.nodes import Node, apply_function, as_float, create_constant
from cumulant.reference.graph.sequences import compute_ctc_loss

_NONE, _MEAN = 0, 1


def _reduce_loss(loss: Node, reduction: int) -> Node:
    if reduction == _NONE:
        return loss
    return ops.reduce_mean(loss) if reduction == _MEAN else reduce_sum(loss)


def _compute_nll(
    log_probs: Node, target: Node, weight: Node | None, reduction: int, ignore_index: int
) -> tuple[Node, Node]:
    axis = min(1, log_probs.ndim - 1)
    target = arrays.reshape(target, log_probs.shape[:axis] + log_probs.shape[axis + 1 :])
    is_counted = ops.not_equal(target, ignore_index)
    labels = arrays.validate_indices(where(is_counted, target, 0), log_probs.shape[axis])
    picked = arrays.take_along_axis(log_probs, arrays.expand_dims(labels, axis), axis)
    losses = -arrays.reshape(picked, target.shape)
    weights = as_float(1) if weight is None else arrays.take(weight, labels)
    losses = where(is_counted, losses * weights, 0)
    total_weight = reduce_sum(where(is_counted, weights, 0))
    if reduction == _MEAN:
        return reduce_sum(losses) / total_weight, total_weight
    return _reduce_loss(losses, reduction), total_weight


def _compute_bce(p: Node, target: Node, weight: Any = 1, reduction: int = _MEAN) -> Node:
    # torch documents that it limits each logarithm to -100.
    log_p, log_complement = ops.maximum(ops.log(p), -100), ops.maximum(ops.log1p(-p), -100)
    return _reduce_loss(((target - 1) * log_complement - target * log_p) * weight, reduction)


def _compute_bce_with_logits(
    z: Node, target: Node, weight: Any = 1, pos_weight: Any = 1, reduction: int = _MEAN
) -> Node:
    losses = target * pos_weight * ops.softplus(-z) + (1 - target) * ops.softplus(z)
    return _reduce_loss(losses * weight, reduction)


def _compute_huber(x: Node, y: Node, delta: float) -> Node:
    distance = ops.absolute(x - y)
    return where(distance < delta, ops.square(x - y) * 0.5, (distance - 0.5 * delta) * delta)


def _compute_smooth_l1(x: Node, y: Node, reduction: int = _MEAN, beta: float = 1) -> Node:
    return _reduce_loss(
        _compute_huber(x, y, beta) / beta if beta else ops.absolute(x - y), reduction
    )


def _compute_multi_margin(
    x: Node, target: Node, p: int = 1, margin: float = 1, weight: Any = None, reduction: int = _MEAN
) -> Node:
    x = arrays.reshape(x, x.shape or (1,))
    labels = arrays.validate_indices(arrays.reshape(target, (*x.shape[:-1], 1)), x.shape[-1])
    hinges = ops.power(ops.maximum(margin - arrays.take_along_axis(x, labels, -1) + x, 0), p)
    if weight is not None:
        hinges = hinges * arrays.take(weight, labels)
    is_label = ops.equal(arrays.create_range(x.shape[-1]), labels)
    return _reduce_loss(ops.reduce_mean(where(is_label, 0, hinges), -1), reduction)


def _compute_multilabel_margin(x: Node, target: Node, reduction: int) -> Node:
    x, target = (arrays.reshape(array, array.shape or (1,)) for array in (x, target))
    # The labels of a row end at its first negative entry.
    is_listed = ops.equal(arrays.cumsum(target < 0, -1), 0)
    labels = arrays.validate_indices(where(is_listed, target, 0), x.shape[-1])
    scores = arrays.expand_dims(arrays.take_along_axis(x, labels, -1), -1)
    is_listed = arrays.expand_dims(is_listed, -1)
    is_match = ops.equal(arrays.expand_dims(labels, -1), arrays.create_range(x.shape[-1]))
    is_counted = is_listed & ~ops.reduce_any(is_match & is_listed, -2, True)
    hinges = where(is_counted, ops.maximum(1 - scores + arrays.expand_dims(x, -2), 0), 0)
    return _reduce_loss(reduce_sum(hinges, (-1, -2)) / x.shape[-1], reduction)


def _compute_gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "none":
        return x * ops.ndtr(x)
    return x * ops.sigmoid(2 * ops.sqrt(2 / PI) * (x + 0.044715 * ops.power(x, 3)))


def _normalize_layer(
    x: Node, shape: Sequence[int], weight: Any = 1, bias: Any = 0, eps: float = 0
) -> tuple[Node, Node, Node]:
    axes = range(x.ndim - len(shape), x.ndim)
    mean = ops.reduce_mean(x, axes, True)
    inverse_deviation = 1 / ops.sqrt(ops.reduce_variance(x, axes, True) + eps)
    return (x - mean) * inverse_deviation * weight + bias, mean, inverse_deviation


def _compute_attention(
    query: Node,
    key: Node,
    value: Node,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Any = 0,
    attn_bias: Any = 0,
    scale: Any = None,
) -> Node:
    if dropout_p:
        raise UnsupportedOptionError("it is random with dropout_p > 0")
    heads = ops.floor_divide(arrays.create_range(query.shape[1]), query.shape[1] // key.shape[1])
    key, value = (arrays.take_slices(tensor, heads, 1) for tensor in (key, value))
    scores = arrays.matmul(query, transpose_matrices(key))
    scores = scores * (1 / ops.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = where(get_diagonal_offsets(scores.shape) > 0, -float("inf"), scores)
    return arrays.matmul(ops.softmax(scores + attn_mask + attn_bias), value)


def _compute_ctc(
    log_probs: Node,
    targets: Node,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
) -> Node:
    input_lengths, target_lengths = (
        lengths if isinstance(lengths, Node) else create_constant(lengths)
        for lengths in (input_lengths, target_lengths)
    )
    if targets.ndim == 1:  # The targets are concatenated.
        starts = arrays.cumsum(target_lengths, 0) - target_lengths
        positions = arrays.create_range(min(targets.size, log_probs.shape[0] + 1))
        targets = arrays.take(targets, arrays.expand_dims(starts, -1) + positions)
    return compute_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank)


RULES: dict[str, Rule] = {
    # The threshold of `softplus` is an approximation, not a part of the function.
    "softplus": lambda x, beta=1: ops.softplus(x if beta == 1 else x * beta) / beta,
    "log_sigmoid_forward": lambda x: ops.log_sigmoid(x),
    "silu": lambda x: x * ops.sigmoid(x),
    "mish": lambda x: x * apply_function("tanh", ops.softplus(x)),
    "gelu": _compute_gelu,
    "elu": lambda x, alpha=1, scale=1, input_scale=1: (
        where(x > 0, x, alpha * ops.expm1(x * input_scale)) * scale
    ),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "hardtanh": lambda x, lower, upper: ops.clip(x, lower, upper),
    "threshold": lambda x, threshold, value: where(x > threshold, x, value),
    "nll_loss_forward": _compute_nll,
    "nll_loss2d_forward": _compute_nll,
    "binary_cross_entropy": _compute_bce,
    "binary_cross_entropy_with_logits": _compute_bce_with_logits,
    "mse_loss": lambda x, y, reduction: _reduce_loss(ops.square(x - y), reduction),
    "huber_loss": lambda x, y, reduction, delta: _reduce_loss(
        _compute_huber(x, y, delta), reduction
    ),
    "smooth_l1_loss": _compute_smooth_l1,
    "soft_margin_loss": lambda x, y, reduction: _reduce_loss(ops.softplus(-x * y), reduction),
    "multi_margin_loss": _compute_multi_margin,
    "multilabel_margin_loss_forward": _compute_multilabel_margin,
    "_ctc_loss": _compute_ctc,
    "native_layer_norm": _normalize_layer,
    "_scaled_dot_product_flash_attention_for_cpu": _compute_attention,
    "_scaled_dot_product_flash_attention": _compute_attention,
    "_scaled_dot_product_efficient_attention": _compute_attention,
    "_scaled_dot_product_cudnn_attention": _compute_attention,
}
