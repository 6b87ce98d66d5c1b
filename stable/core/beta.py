"""The logarithm of the beta function, of two arguments or of a vector.

log Γ(x) = (x + ½)·log(x + 1) − (x + 1) − log x + ½·log 2π + δ(x + 1), where Stirling's remainder
δ is small for every x ≥ 0. The large terms of the several log Γ are combined analytically, as
logarithms of ratios to the largest argument, so that they never cancel in floating point.
"""

import math

from cumulant.stable.core import polygamma
from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.fits import STIRLING_REMAINDER
from cumulant.stable.core.rules import (
    Array,
    create_elementwise_jacobian,
    create_reduction_jacobian,
    create_symmetric_jacobian,
    define_rule,
)

_MIN_RATIO = 2.0**-60  # negligible relative to 1
_OVERFLOW_SCALE = 2.0**-32  # after which no sum overflows


def _compute_minor_term(xp: ArrayBackend, x: Array, maximum: Array) -> Array:
    """Return the term of an argument `x` other than the `maximum`."""
    ratio = xp.where(x == maximum, 1.0, (maximum + 1) / (x + 1))  # both may be infinite
    remainder = STIRLING_REMAINDER(xp, x) + (math.log(math.tau) / 2 - 1)
    bounded = xp.clip(x, high=xp.get_max_finite(x))
    return remainder - xp.log(bounded / xp.sqrt(bounded + 1)) - bounded * xp.log(ratio)


def _compute_major_term(xp: ArrayBackend, other_sum: Array, maximum: Array) -> Array:
    """Return the terms of the `maximum` and of the total, `maximum` + `other_sum`."""
    other_sum = xp.clip(other_sum, high=xp.get_max_finite(other_sum))
    ratio = xp.clip(other_sum / (maximum + 1), low=_MIN_RATIO)  # or it could be flushed to zero
    log_ratio = xp.log1p(ratio)
    remainder = STIRLING_REMAINDER(xp, maximum) - STIRLING_REMAINDER(xp, maximum + other_sum)
    remainder = remainder + xp.log1p(xp.zero_nan_(other_sum / maximum))
    return remainder - other_sum * (log_ratio + (1 - 0.5 / (maximum + 1)) * (log_ratio / ratio))


@define_rule(
    create_elementwise_jacobian(
        lambda xp, _, a, b: polygamma.create_difference_rule(1)(xp, a, b), unbounded=True
    ),
    create_elementwise_jacobian(
        lambda xp, _, a, b: polygamma.create_difference_rule(1)(xp, b, a), unbounded=True
    ),
)
def log_beta(xp: ArrayBackend, a: Array, b: Array) -> Array:
    minor, maximum = xp.minimum(a, b), xp.maximum(a, b)
    return _compute_minor_term(xp, minor, maximum) + _compute_major_term(xp, minor, maximum)


def _sum_except_maximum(
    xp: ArrayBackend, terms: Array, alpha: Array, maximum: Array, maximum_term: Array
) -> Array:
    """Return the sum of `terms` without that of one entry of `alpha` that equals `maximum`."""
    tie_count = xp.sum(xp.where(alpha == maximum, xp.sign(alpha + 1), 0.0)) - 1
    return xp.sum(xp.where(alpha == maximum, 0.0, terms)) + xp.where(
        tie_count > 0, tie_count * maximum_term, 0.0
    )


@define_rule(create_symmetric_jacobian(lambda xp, seed, *_: xp.sum_others(seed)))
def _sum_others(xp: ArrayBackend, alpha: Array) -> Array:
    """Return for each entry of `alpha` the sum of the others, clipped to the finite range."""
    maximum = xp.max(alpha)
    other_sum = _sum_except_maximum(xp, alpha, alpha, maximum, maximum)
    # A small maximum − α could be flushed to zero, and a large total could overflow.
    is_small = xp.where(alpha == maximum, 1.0, xp.broadcast_like(maximum, alpha)) < 1
    other_sums = xp.where(is_small, (other_sum + maximum) - alpha, other_sum + (maximum - alpha))
    return xp.clip(other_sums, high=xp.get_max_finite(alpha))


def _compute_gradient(xp: ArrayBackend, _: Array, alpha: Array) -> Array:
    """Return ψ(α) − ψ(Σ α)."""
    # Restore the part that `_sum_others` clipped. Its derivatives underflow.
    scaled, limit = (
        xp.stop_gradient(alpha) * _OVERFLOW_SCALE,
        xp.get_max_finite(alpha) * _OVERFLOW_SCALE,
    )
    overflow_term = xp.log(xp.clip(xp.sum(scaled) / (scaled + limit), low=1.0))
    return polygamma.create_difference_rule(1)(xp, alpha, _sum_others(xp, alpha)) - overflow_term


@define_rule(create_reduction_jacobian(_compute_gradient, unbounded=True))
def log_multibeta(xp: ArrayBackend, alpha: Array) -> Array:
    maximum = xp.max(alpha)
    minor = _sum_except_maximum(
        xp,
        _compute_minor_term(xp, alpha, maximum),
        alpha,
        maximum,
        _compute_minor_term(xp, maximum, maximum),
    )
    other_sum = _sum_except_maximum(xp, alpha, alpha, maximum, maximum)
    return minor + xp.where(other_sum == 0, 0.0, _compute_major_term(xp, other_sum, maximum))
