"""The n-th derivative of log Γ at a, minus that at a + b.

Up to a factor that derivative is Hurwitz's ζ(n, x) = Σ (x + k)⁻ⁿ. A few terms of the sum are
taken one by one, and the rest from Euler and Maclaurin's series. Each is a difference of powers of
1/x and 1/(x + b), which has the factor b / (x + b). With that taken out nothing cancels.
"""

import functools
import math

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import Array, Rule, create_elementwise_jacobian, define_rule

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_TERM_COUNTS = {"float32": (5, 4), "float64": (10, 9)}  # of the sum, and of the series
_LINEAR_RATIO, _SCALE = 2.0**90, 2.0**20


@functools.cache
def create_difference_rule(n: int) -> Rule:
    """Return the rule for the `n`-th derivative of log Γ at a, minus that at a + b."""

    @define_rule(
        create_elementwise_jacobian(
            lambda xp, _, a, b: create_difference_rule(n + 1)(xp, a, b), unbounded=True
        ),
        create_elementwise_jacobian(
            lambda xp, _, a, b: -_create_polygamma_rule(n + 1)(xp, a + b), unbounded=True
        ),
    )
    def compute_value(xp: ArrayBackend, a: Array, b: Array) -> Array:
        direct_count, series_count = _TERM_COUNTS[str(xp.get_dtype(a))]
        # Far below a the result is linear in b, and its terms could be flushed to zero.
        scale = xp.where(
            b * _LINEAR_RATIO < xp.where(a > 1 / _SCALE, a, 0.0), xp.sign(a) * _SCALE, 1.0
        )
        b, x = b * scale, a + direct_count
        u, fraction = 1 / x, 1 / (1 + x / b)
        v = u * (1 - fraction)
        # Horner's rule, for the series at u and for its divided difference between u and v.
        series: Array = 0.0
        difference: Array = 0.0
        for coefficient in _compute_series_coefficients(n, series_count):
            difference *= v
            difference += series
            series *= u
            if coefficient:
                series += coefficient
        total = difference * fraction * u
        if n == 1:
            total = total + xp.log1p(b / x)
        for k in reversed(range(direct_count)):
            x = a + k
            divisor = x / b
            divisor += 1
            term = 1 / divisor
            if n > 1:
                term *= xp.evaluate_polynomial([1.0] * n, 1 - term)
            total += _divide_by_power(term, x, n)
        return total / scale * _compute_zeta_factor(n)

    return compute_value


@functools.cache
def _create_polygamma_rule(n: int) -> Rule:
    """Return the rule for the `n`-th derivative of log Γ, for `n` ≥ 2."""

    @define_rule(
        create_elementwise_jacobian(
            lambda xp, _, x: _create_polygamma_rule(n + 1)(xp, x), unbounded=True
        )
    )
    def compute_value(xp: ArrayBackend, x: Array) -> Array:
        direct_count, series_count = _TERM_COUNTS[str(xp.get_dtype(x))]
        total = xp.evaluate_polynomial(
            _compute_series_coefficients(n, series_count), 1 / (x + direct_count)
        )
        for k in reversed(range(direct_count)):
            total = total + _divide_by_power(1.0, x + k, n)
        return total * _compute_zeta_factor(n)

    return compute_value


def _compute_zeta_factor(n: int) -> int:
    """Return the ratio of the `n`-th derivative of log Γ to ζ(n, x)."""
    return math.factorial(n - 1) * (-1 if n % 2 else 1)


def _divide_by_power(numerator: Array, x: Array, n: int) -> Array:
    """Return `numerator` / xⁿ, one factor at a time, since xⁿ may overflow."""
    if n == 1:
        return numerator / x
    reciprocal = 1 / x  # XLA would turn repeated divisions into one by the power
    for _ in range(n):
        numerator = numerator * reciprocal
    return numerator


def _compute_series_coefficients(n: int, term_count: int) -> list[float]:
    """Return the coefficients of ζ(n, x) in 1/x, highest power first, without −log x for n = 1."""
    coefficients = [0.0] * (n - 1) + [1 / (n - 1) if n > 1 else 0.0, 0.5]
    for k, bernoulli in enumerate(_BERNOULLI[:term_count], 1):
        rising = math.perm(n + 2 * k - 2, 2 * k - 1)
        coefficients += [bernoulli * rising / math.factorial(2 * k), 0.0]
    return coefficients[-2::-1]
