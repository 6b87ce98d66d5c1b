"""Softplus and its relatives. The libraries' values are mostly right; 1 − σ(x) is what cancels."""

import math

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import (
    Array,
    create_constant_jacobian,
    create_elementwise_jacobian,
    define_rule,
)


def _compute_variance(xp: ArrayBackend, p: Array, x: Array) -> Array:
    """Return σ(x)·σ(−x), given `p` = σ(x)."""
    return xp.multiply_(_sigmoid_complement(xp, x), p)


@define_rule(create_elementwise_jacobian(_compute_variance), reads_output=True)
def sigmoid(xp: ArrayBackend, x: Array) -> Array:
    return xp.sigmoid(x)


@define_rule(create_elementwise_jacobian(lambda xp, q, x: -q * sigmoid(xp, x)), reads_output=True)
def _sigmoid_complement(xp: ArrayBackend, x: Array) -> Array:
    """Return 1 − σ(x)."""
    return xp.sigmoid_(-x)


@define_rule(create_elementwise_jacobian(lambda xp, _, x: sigmoid(xp, x)))
def softplus(xp: ArrayBackend, x: Array) -> Array:
    return xp.softplus(x)


@define_rule(create_elementwise_jacobian(lambda xp, _, x: _sigmoid_complement(xp, x)))
def log_sigmoid(xp: ArrayBackend, x: Array) -> Array:
    return xp.log_sigmoid(x)


@define_rule(
    # Equal infinities count as a tie.
    create_elementwise_jacobian(lambda xp, _, x, y: sigmoid(xp, xp.zero_nan_(x - y))),
    create_elementwise_jacobian(lambda xp, _, x, y: sigmoid(xp, xp.zero_nan_(y - x))),
)
def logaddexp(xp: ArrayBackend, x: Array, y: Array) -> Array:
    return xp.logaddexp(x, y)


@define_rule(
    create_elementwise_jacobian(
        lambda xp, s, x: xp.multiply_differentiably(s, 1 - s), unbounded=True
    ),
    reads_output=True,
)
def _log1mexp_derivative(xp: ArrayBackend, x: Array) -> Array:
    return -1 / xp.expm1(abs(x))


@define_rule(
    create_elementwise_jacobian(lambda xp, _, x: _log1mexp_derivative(xp, x), unbounded=True)
)
def log1mexp(xp: ArrayBackend, x: Array) -> Array:
    return xp.where(x > -math.log(2), xp.log(-xp.expm1(x)), xp.log1m(xp.exp(x)))


def _subtract_target_(sign: Array, y: Array) -> Array:
    """Return the label that a logit of this `sign` predicts, minus `y`. Overwrites `sign`."""
    sign *= 0.5
    sign += 0.5
    sign -= y
    return sign


@define_rule(
    create_elementwise_jacobian(lambda xp, _, z, y: sigmoid(xp, z) * _sigmoid_complement(xp, z)),
    create_constant_jacobian(-1),
)
def _compute_residual(xp: ArrayBackend, z: Array, y: Array) -> Array:
    """Return σ(z) − y, computed from the smaller of σ(z) and 1 − σ(z)."""
    sign, exponent = xp.sign(z), abs(z)
    exponent *= -1
    min_probability = xp.multiply_(xp.sigmoid_(exponent), sign)
    residual = _subtract_target_(sign, y)
    residual -= min_probability
    return residual


@define_rule(
    create_elementwise_jacobian(lambda xp, _, z, y: _compute_residual(xp, z, y)),
    create_elementwise_jacobian(lambda xp, _, z, y: -z, unbounded=True),
)
def bce_with_logits(xp: ArrayBackend, z: Array, y: Array) -> Array:
    loss = xp.log_sigmoid(abs(z))
    loss -= xp.zero_nan_(xp.multiply_(_subtract_target_(xp.sign(z), y), z))
    loss *= -1
    return xp.propagate_nan_(loss, y)
