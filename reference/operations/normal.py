"""The normal distribution function and its logarithm."""

import functools
import math
from collections.abc import Iterator

from mpmath import libmp, mp

from cumulant.reference.core.operation import Argument, Operation, create_scalar_oracle
from cumulant.reference.core.precision import (
    HALF,
    INF,
    NEAREST,
    ONE,
    ZERO,
    Real,
    exp,
    get_raw_mpf,
    log,
    log1p,
    multiply_exactly,
    subtract_exactly,
    sum_terms,
)
from cumulant.reference.core.regimes import create_real_line_regimes

_MINUS_HALF = -HALF
_GUARD_BITS = 8


def ndtr(x: Real) -> Iterator[Real]:
    if mp.isinf(x):
        yield from (ONE if x > 0 else ZERO, ZERO, ZERO, ZERO)
        return
    density = _compute_density(x)
    tail = _compute_tail(abs(x), density)
    yield ONE - tail if x > ZERO else tail
    yield density
    yield -x * density
    yield subtract_exactly(multiply_exactly(x, x), ONE) * density


def log_ndtr(x: Real) -> Iterator[Real]:
    is_positive = x > ZERO
    if mp.isinf(x):
        yield from (ZERO, ZERO, ZERO, ZERO) if is_positive else (-INF, INF, -ONE, ZERO)
    elif not is_positive and _is_far_tail(x):
        # The hazard is −x + r₁, and its derivatives follow from the r's with no cancellation.
        r1, r2, r3 = _compute_fraction_tails(-x)
        hazard = r1 - x
        yield _compute_exponent(x) - log(hazard * _get_sqrt_two_pi(mp.prec))
        yield hazard
        yield -hazard * r1
        yield hazard * r1 * r1 * r2 * (r3 - r2)
    else:
        density = _compute_density(x)
        tail = _compute_tail(abs(x), density)
        yield log1p(-tail) if is_positive else log(tail)
        hazard = density / (ONE - tail if is_positive else tail)
        yield hazard
        excess = sum_terms(x, hazard)
        yield -hazard * excess
        yield hazard * sum_terms(excess * (excess + hazard), -ONE)


def _compute_exponent(x: Real) -> Real:
    return multiply_exactly(multiply_exactly(x, x), _MINUS_HALF)


def _compute_density(x: Real) -> Real:
    return exp(_compute_exponent(x)) / _get_sqrt_two_pi(mp.prec)


@functools.lru_cache(maxsize=64)
def _get_sqrt_two_pi(precision: int) -> Real:
    return mp.sqrt(2 * mp.pi)


@functools.lru_cache(maxsize=64)
def _get_sqrt_two(precision: int) -> Real:
    return mp.sqrt(2)


def _compute_tail(t: Real, density: Real) -> Real:
    """Return Φ(−t) for t ≥ 0, where `density` is the normal density at `t`."""
    if _is_far_tail(t):
        return density / (t + _compute_fraction_tails(t)[0])
    return (
        mp.make_mpf(libmp.mpf_erfc(get_raw_mpf(t / _get_sqrt_two(mp.prec)), mp.prec, NEAREST))
        * HALF
    )


def _is_far_tail(x: Real) -> bool:
    """Return whether the continued fraction at `x` converges in fewer than x² steps."""
    return abs(float(x)) > math.sqrt(mp.prec)


def _compute_fraction_tails(t: Real) -> tuple[Real, Real, Real]:
    """Return r₁, r₂ and r₃ of Laplace's continued fraction rₖ = k / (t + rₖ₊₁).

    Mills' ratio at `t` is 1 / (t + r₁).
    """
    precision, bits_of_square = mp.prec, 2 * math.log2(min(float(t), 1e300))
    depth, accurate_bits = 3, 0.0
    while accurate_bits < precision:
        depth += 1
        accurate_bits += bits_of_square - math.log2(depth)
    # In fixed point, as sₖ = t·rₖ = k / (1 + sₖ₊₁ / t²), which lies near k.
    bits = precision + _GUARD_BITS
    one, inverse_square, scaled = 1 << bits, libmp.to_fixed(get_raw_mpf(ONE / (t * t)), bits), 0
    for k in range(depth, 3, -1):
        scaled = (k << 2 * bits) // (one + (scaled * inverse_square >> bits))
    r3 = 3 / (t + mp.ldexp(scaled, -bits) / t)
    r2 = 2 / (t + r3)
    return ONE / (t + r2), r2, r3


NDTR = Operation(
    "ndtr",
    "Φ(x), the normal CDF",
    (Argument("x"),),
    create_scalar_oracle(ndtr),
    create_real_line_regimes(),
)
LOG_NDTR = Operation(
    "log_ndtr",
    "log Φ(x)",
    (Argument("x"),),
    create_scalar_oracle(log_ndtr),
    create_real_line_regimes(),
)
