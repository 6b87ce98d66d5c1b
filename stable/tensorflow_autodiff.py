"""Registers rules with TensorFlow's tapes and with the gradients of its graphs.

This does not use tf.custom_gradient, which loses forward mode inside tf.function, and every
derivative through tf.vectorized_map, both without an error.
"""

import functools
import uuid
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.saved_model import save_context

from cumulant.stable.core.rules import Array, Formula, Rule
from cumulant.stable.tensorflow_arrays import TensorFlowArrays, get_dynamic_shape

_MIN_FUSED_SIZE = 2**18  # from this number of entries, XLA's speed repays its compilation
_VALUES = TensorFlowArrays()


def _register_gradient(function: Formula) -> str:
    """Register `function` of (op, seed) as a gradient, and return its new name."""
    name = f"CumulantRule-{uuid.uuid4().hex}"
    tf.RegisterGradient(name)(function)
    return name


_IDENTITY_GRADIENT = _register_gradient(lambda op, seed, *_: (seed, None))


class _DifferentiableTensorFlowArrays(TensorFlowArrays):
    def apply(self, rule: Rule, *arguments: Array) -> Array:
        with record.stop_recording():
            if tf.executing_eagerly():
                # Tapes distinguish tensors by identity, so the result must be a new one.
                out = tf.identity(rule.value(_VALUES, *arguments))
            elif _is_fused(arguments[0]):
                value = _compile_formula(rule.value)(*arguments)
                out = _redirect_gradient(value, _attach_rule(rule, value, arguments))
            else:
                out = _attach_rule(rule, rule.value(_VALUES, *arguments), arguments)
        record.record_operation(
            "CumulantRule",
            [out],
            list(arguments),
            lambda seed: _compute_cotangents(rule, seed, out, *arguments),
            lambda *seeds: [rule.compute_tangent(self, seeds, out, *arguments)],
        )
        return out


DIFFERENTIABLE = _DifferentiableTensorFlowArrays()


def _is_fused(x: Array) -> bool:
    """Return whether `x` is a large tensor of a graph, with a shape that XLA compiles once."""
    if tf.executing_eagerly() or save_context.in_save_context():
        return False  # a SavedModel cannot restore the gradient of `_redirect_gradient`
    return (x.shape.num_elements() or 0) >= _MIN_FUSED_SIZE


@functools.cache
def _compile_formula(formula: Formula) -> Any:
    """Return `formula` as a function of its arrays that XLA compiles."""
    return tf.function(lambda *x: formula(_VALUES, *x), jit_compile=True, autograph=False)


def _compute_cotangents(rule: Rule, seed: Array, *point: Array) -> list[Array]:
    """Return the cotangent of each argument of `rule`, or None for a constant."""
    seed = tf.convert_to_tensor(seed)  # the cotangent of a gather is an IndexedSlices
    return [
        jacobian and _compute_cotangent(jacobian.backward, seed, *point)
        for jacobian in rule.jacobians
    ]


def _compute_cotangent(backward: Formula, seed: Array, *point: Array) -> Array:
    """Return `backward` for `seed` at `point`, which is a rule's output and its arguments."""
    cotangent = backward(DIFFERENTIABLE, seed, *point)
    if not _is_fused(cotangent):
        return cotangent
    with record.stop_recording():
        fused = _redirect_gradient(_compile_formula(backward)(seed, *point), cotangent)
    record.record_operation("CumulantFused", [fused], [cotangent], lambda x: [x], lambda x: [x])
    return fused


def _redirect_gradient(value: Array, source: Array) -> Array:
    """Return `source`⁰·`value`, whose gradient in a finished graph goes to `source` unchanged.

    Graph optimization folds the power, and so removes the computation of `source`.
    """
    # It needs the shapes, which it cannot infer for the result of a compiled function.
    source, value = (tf.reshape(x, source.shape) for x in (source, tf.stop_gradient(value)))
    zero = tf.zeros((), source.dtype)
    overrides = {"Pow": _IDENTITY_GRADIENT, "Mul": _IDENTITY_GRADIENT}
    with tf.compat.v1.get_default_graph().gradient_override_map(overrides):
        return tf.raw_ops.Mul(x=tf.raw_ops.Pow(x=source, y=zero), y=value)


def _attach_rule(rule: Rule, value: Array, arguments: Sequence[Array]) -> Array:
    """Return `value` from an op with the gradient of `rule` at `arguments`, for a finished graph.

    The op is a negation, because tf.vectorized_map removes the gradient from an identity.
    """
    shape = get_dynamic_shape(arguments[0])
    axis = -len(shape) - 1  # tf.vectorized_map adds leading axes
    negated = -tf.stop_gradient(value)
    packed = tf.stack([tf.broadcast_to(x, shape) for x in (negated, *arguments)], axis)
    part = (..., 0, *[slice(None)] * len(shape))
    if rule.structure == "reduction":
        part = (*part[:-1], slice(1))
    is_narrow = [x.shape[-1:] == [1] for x in arguments]

    def compute_gradient(op: Any, seed: Array) -> Array:
        # Vectorizing a graph replaces the inputs, and saving one passes no op.
        columns = tf.unstack(packed if op is None else op.inputs[0], len(arguments) + 1, axis)[1:]
        point = [x[..., :1] if narrow else x for x, narrow in zip(columns, is_narrow, strict=True)]
        out = DIFFERENTIABLE.apply(rule, *point) if rule.reads_output else None
        cotangents = [None, *_compute_cotangents(rule, seed[part], out, *point)]
        return tf.stack([tf.zeros_like(point[0]) if x is None else x for x in cotangents], axis)

    overrides = {"Neg": _register_gradient(compute_gradient)}
    with tf.compat.v1.get_default_graph().gradient_override_map(overrides):
        return tf.raw_ops.Neg(x=packed)[part]
