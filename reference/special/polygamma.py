"""The derivatives of log |Γ|, to full relative accuracy on the whole real line."""

import functools
import math
from typing import Any

from mpmath import libmp, mp

from cumulant.reference.core.precision import (
    INF,
    NAN,
    NEAREST,
    ONE,
    ZERO,
    RawMpf,
    Real,
    add_exactly,
    get_binary_exponent,
    get_raw_mpf,
    multiply_exactly,
    subtract_exactly,
    sum_terms,
)

# The m-th derivative of log |sin x|, as a function of cot x.
_LOG_SINE_DERIVATIVES = {
    1: lambda c: c,
    2: lambda c: -(1 + c * c),
    3: lambda c: 2 * c * (1 + c * c),
    4: lambda c: -2 * (1 + c * c) * (1 + 3 * c * c),
    5: lambda c: 8 * c * (1 + c * c) * (2 + 3 * c * c),
}
_TAYLOR_BITS = _GUARD_BITS = 24


def log_gamma_derivative(m: int, x: Real) -> Real:
    """Return derivative `m` of log |Γ| at `x`, or NaN where the one-sided limits differ."""
    negative, mantissa, _, _ = get_raw_mpf(x)
    if mantissa and not negative:
        return _evaluate_positive(m, x)
    if mp.isinf(x):
        return NAN if negative else INF if m < 2 else ZERO
    if mp.isint(x):
        return NAN if m % 2 else INF
    reflected = _evaluate_positive(m, subtract_exactly(ONE, x))
    sine, cotangent = _compute_sine_and_cotangent(get_raw_mpf(x), mp.prec)
    if m == 0:
        return sum_terms(mp.log(mp.pi / abs(sine)), -reflected)
    periodic = mp.pi**m * _LOG_SINE_DERIVATIVES[m](cotangent)
    return sum_terms(-periodic, reflected if m % 2 else -reflected)


@functools.lru_cache(maxsize=1)
def _compute_sine_and_cotangent(x: RawMpf, precision: int) -> tuple[Real, Real]:
    """Return sin πx and cot πx to `precision` bits."""
    cosine, sine = map(mp.make_mpf, libmp.mpf_cos_sin_pi(x, precision, NEAREST))
    return sine, cosine / sine


def log_gamma_increment(m: int, a: Real, b: Real) -> Real:
    """Return the change in derivative `m` of log Γ from `a` to a + b, for a > 0 and b ≥ 0."""
    if not b:
        return ZERO
    exponent_gap = get_binary_exponent(a) - get_binary_exponent(b) - 1
    if exponent_gap < _TAYLOR_BITS:
        return sum_terms(_evaluate_positive(m, add_exactly(a, b)), -_evaluate_positive(m, a))
    # The difference would cancel by up to 2,000 bits. Each Taylor term adds exponent_gap bits.
    terms, factor = [], ONE
    for k in range(1, mp.prec // exponent_gap + 3):
        factor = factor * b / k
        terms.append(multiply_exactly(factor, _evaluate_positive(m + k, a)))
    return sum_terms(*terms)


def _evaluate_positive(m: int, x: Real) -> Real:
    _, _, exponent, bits = number = get_raw_mpf(x)
    if m == 1 and exponent + bits == 1:  # from 1 to 2, where digamma has its zero
        return sum_terms(_evaluate_positive(1, add_exactly(x, ONE)), -ONE / x)
    return mp.make_mpf(evaluate_raw(m, number, mp.prec))


@functools.lru_cache(maxsize=256)  # shared by the entries of a point and by its neighbours
def evaluate_raw(m: int, x: RawMpf, precision: int) -> Any:
    """Return derivative `m` of log Γ at `x` > 0. Near its zero, digamma's error is absolute."""
    if m == 0:
        return libmp.mpf_loggamma(x, precision, NEAREST)
    zeta = _hurwitz_zeta(m, x, precision + _GUARD_BITS)
    return libmp.mpf_mul_int(zeta, (-1) ** m * math.factorial(m - 1), precision, NEAREST)


def _hurwitz_zeta(s: int, x: RawMpf, bits: int) -> Any:
    """Return Σₖ (x + k)⁻ˢ to `bits` bits; for s = 1, its finite part, which is −digamma.

    Uses Euler–Maclaurin summation in fixed point: mpmath's polygamma is twenty times slower.
    """
    one = 1 << bits
    start = bits // 7 + s  # For x ≥ start the series reaches the precision before it diverges.
    shifts = max(start - libmp.to_int(x), 0) if x[2] + x[3] <= start.bit_length() else 0
    shifted = libmp.mpf_add(x, libmp.from_int(shifts), bits) if shifts else x

    # The terms from `shifted` onwards, in units of shifted¹⁻ˢ.
    inverse = libmp.to_fixed(libmp.mpf_rdiv_int(1, shifted, bits), bits)
    inverse_square, series = inverse * inverse >> bits, 0
    size = min(shifted[2] + shifted[3] - 1, bits)
    for coefficient in _compute_coefficients(s, bits, max(start, 1 << (size & -4))):
        series = (series + coefficient) * inverse_square >> bits
    series += inverse >> 1
    if s == 1:
        tail = libmp.mpf_sub(libmp.from_man_exp(series, -bits), libmp.mpf_log(shifted, bits), bits)
    else:
        tail = _divide_by_power(series + one // (s - 1), bits, shifted, s - 1)
    if not shifts:
        return tail

    # The terms before `shifted`, in units of x⁻ˢ.
    fixed_x = libmp.to_fixed(x, bits)
    dividend, divisors = fixed_x << bits, range(fixed_x + one, fixed_x + shifts * one, one)
    head = one + (sum([(dividend // divisor) ** s for divisor in divisors]) >> (bits * (s - 1)))
    return libmp.mpf_add(_divide_by_power(head, bits, x, s), tail, bits)


def _divide_by_power(fixed: int, bits: int, x: RawMpf, power: int) -> Any:
    return libmp.mpf_div(libmp.from_man_exp(fixed, -bits), libmp.mpf_pow_int(x, power, bits), bits)


@functools.lru_cache(maxsize=1024)
def _compute_coefficients(s: int, bits: int, min_x: int) -> list[int]:
    """Return B₂ₖ·s(s + 1)…(s + 2k − 2) / (2k)! for descending k, as needed for x ≥ `min_x`.

    The coefficients are in fixed point with `bits` fractional bits.
    """
    coefficients, k = list[int](), 1
    while not coefficients or abs(coefficients[-1]) >= min_x ** (2 * k - 2):
        numerator, denominator = _bernoulli(2 * k)
        factor = numerator * math.comb(s + 2 * k - 2, s - 1)
        coefficients.append((factor << bits) // (denominator * 2 * k))
        k += 1
    return coefficients[::-1]


_bernoulli = functools.cache(mp.bernfrac)
