"""The normal distribution function and its logarithm.

For t ≥ 0, Laplace's continued fraction gives Φ(−t) = φ(t) / (t + r₁), with rₖ = k / (t + rₖ₊₁).
Given r₂, which is smooth and is fitted by a polynomial, nothing in the left tail cancels.
"""

import functools
import math

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.fits import FRACTION_TAIL
from cumulant.stable.core.rules import Array, Rule, create_elementwise_jacobian, define_rule

_SQRT_TAU = math.sqrt(math.tau)
_UNDERFLOW_THRESHOLD = 60.0  # above it, φ and its derivatives are 0 in every dtype
_MAX_HAZARD = 1e30  # above it, the logarithm is negligible relative to x²


@functools.cache
def _create_density_rule(order: int) -> Rule:
    """Return the rule for the derivative of φ of this `order`."""

    @define_rule(
        create_elementwise_jacobian(lambda xp, _, x: _create_density_rule(order + 1)(xp, x))
    )
    def compute_density(xp: ArrayBackend, x: Array) -> Array:
        if not order:
            return xp.multiply_(xp.exp_(xp.multiply_(x * -0.5, x)), 1 / _SQRT_TAU)
        x = xp.clip(x, -_UNDERFLOW_THRESHOLD, _UNDERFLOW_THRESHOLD)
        previous, hermite = 1.0, -x
        for k in range(1, order):
            previous, hermite = hermite, -x * hermite - k * previous
        # In two factors, since φ is flushed to zero before its derivatives are.
        root = xp.exp(x * x * -0.25)
        return hermite * (1 / _SQRT_TAU) * root * root

    return compute_density


def _compute_fraction_tails(xp: ArrayBackend, t: Array) -> tuple[Array, Array]:
    """Return r₁ and r₂ at `t` ≥ 0."""
    second = FRACTION_TAIL(xp, t)
    return 1 / (t + second), second


def _compute_tail(xp: ArrayBackend, x: Array) -> tuple[Array, Array, Array]:
    """Return Φ(−|x|), φ(x) and r₁ at |x|."""
    density, (first, _) = _create_density_rule(0).value(xp, x), _compute_fraction_tails(xp, abs(x))
    return density / (abs(x) + first), density, first


@define_rule(create_elementwise_jacobian(lambda xp, _, x: _create_density_rule(0)(xp, x)))
def ndtr(xp: ArrayBackend, x: Array) -> Array:
    if xp.erfc:
        return xp.erfc(x * -math.sqrt(0.5)) * 0.5
    tail, _, _ = _compute_tail(xp, x)
    return xp.select_by_sign(x, 1 - tail, tail)


def _compute_hazard_derivative(xp: ArrayBackend, _: Array, x: Array) -> Array:
    """Return −h·(x + h). Each branch receives 0 for the other's inputs, so it stays finite."""
    right, left = xp.where(x > 0, x, 0.0), xp.where(x > 0, 0.0, -x)
    mass = ndtr(xp, right)
    hazard = _create_density_rule(0)(xp, right) / mass
    first, second = _compute_fraction_tails(xp, left)
    return xp.where(
        x > 0,
        _create_density_rule(1)(xp, right) / mass - hazard * hazard,
        first * (second - first) - 1,
    )


@define_rule(create_elementwise_jacobian(_compute_hazard_derivative))
def _compute_hazard(xp: ArrayBackend, x: Array) -> Array:
    """Return h = φ(x) / Φ(x)."""
    tail, density, first = _compute_tail(xp, x)
    return xp.select_by_sign(x, density / (1 - tail), first) - xp.clip(x, high=0.0)


@define_rule(create_elementwise_jacobian(lambda xp, _, x: _compute_hazard(xp, x), unbounded=True))
def log_ndtr(xp: ArrayBackend, x: Array) -> Array:
    tail, _, first = _compute_tail(xp, x)
    left = xp.clip(x, high=0.0)
    hazard = xp.clip(first - left, 0.5, _MAX_HAZARD)
    return xp.select_by_sign(x, xp.log1m(tail), -xp.log(hazard * _SQRT_TAU)) - left * 0.5 * left


def _compute_probit_derivative(xp: ArrayBackend, m: Array, y: Array, factor: Array) -> Array:
    """Return the derivative of `probit_nll` in an argument that scales (2y − 1)·m by `factor`."""
    hazard = _compute_hazard(xp, xp.multiply_differentiably(2 * y - 1, m))
    return xp.multiply_differentiably(hazard, -factor)


@define_rule(
    create_elementwise_jacobian(
        lambda xp, _, m, y: _compute_probit_derivative(xp, m, y, 2 * y - 1), unbounded=True
    ),
    create_elementwise_jacobian(
        lambda xp, _, m, y: _compute_probit_derivative(xp, m, y, m) * 2, unbounded=True
    ),
)
def probit_nll(xp: ArrayBackend, m: Array, y: Array) -> Array:
    return -log_ndtr.value(xp, xp.multiply_no_nan(2 * y - 1, m))
