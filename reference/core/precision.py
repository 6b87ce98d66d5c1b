"""Working precision that adapts to the cancellation in a formula.

Products, quotients and elementary functions keep their relative accuracy, so only a sum can lose
digits. An oracle computes each sum that may cancel with `sum_terms`, which counts the bits lost,
and `refine_precision` reruns the oracle with that many more. No result depends on two precisions
agreeing. A sum that cancels to zero is never accepted: the formula must state exact zeros.
"""

import functools
import math
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from mpmath import libmp, mp

Real: TypeAlias = Any  # mpmath's mpf, which ships without types
RawMpf: TypeAlias = tuple[int, int, int, int]
T = TypeVar("T")

ZERO, ONE, HALF, INF, NAN = mp.mpf(0), mp.mpf(1), mp.mpf(0.5), mp.inf, mp.nan
NEAREST = libmp.round_nearest

_MPF = mp.mpf
_BITS_PER_DIGIT = math.log2(10)
_GUARD_BITS = 16
_INITIAL_TOLERANCE = 24
_MAX_TOLERANCE = 8192  # several times the exponent range of float64, which is 2098 bits

_tolerated_loss: ContextVar[int] = ContextVar("tolerated_loss")
_precision_lock = threading.RLock()  # mpmath's precision is global


class UndecidedError(ArithmeticError):
    """The oracle could not compute a point to the requested number of digits."""


class _CancellationError(Exception):
    def __init__(self, lost_bits: int) -> None:
        self.lost_bits = lost_bits


def refine_precision(compute: Callable[[], T], digits: int) -> T:
    """Return `compute()` at a precision that keeps `digits` correct digits in each `sum_terms`.

    Raises UndecidedError if the cancellation exceeds the maximum precision.
    """
    required_bits = math.ceil(digits * _BITS_PER_DIGIT) + _GUARD_BITS
    tolerance, limit = _INITIAL_TOLERANCE, _MAX_TOLERANCE + 4 * required_bits
    with _precision_lock:
        saved_precision = mp.prec
        while True:
            token = _tolerated_loss.set(tolerance)
            try:
                # Doubled, because the result of one sum may be a term of another.
                mp.prec = required_bits + 2 * tolerance
                return compute()
            except _CancellationError as cancellation:
                if tolerance == limit:
                    raise UndecidedError(f"the formula cancels by more than {limit} bits") from None
                tolerance = min(max(2 * tolerance, cancellation.lost_bits + _GUARD_BITS), limit)
            finally:
                mp.prec = saved_precision
                _tolerated_loss.reset(token)


# The functions below use mpmath's raw tuples, (sign, mantissa, exponent, bits), because its public
# functions spend more time on options and conversions than on the arithmetic.


def get_raw_mpf(x: Real) -> RawMpf:
    """Return the raw tuple of the number `x`, without rounding."""
    number_type = type(x)
    number: RawMpf = (
        x._mpf_
        if number_type is _MPF
        else libmp.from_int(x)
        if number_type is int
        else mp.convert(x)._mpf_
    )
    return number


def get_binary_exponent(x: Real) -> int:
    """Return the m with 2ᵐ⁻¹ ≤ |x| < 2ᵐ. The result is at most 0 if `x` is 0 or infinite."""
    _, _, exponent, bits = get_raw_mpf(x)
    return exponent + bits


def sum_terms(*terms: Real) -> Real:
    """Return the sum of `terms`, which may cancel.

    Call it only within `refine_precision`, and nest calls at most two deep.
    """
    numbers, precision = list(map(get_raw_mpf, terms)), mp.prec
    _, mantissa, exponent, bits = result = libmp.mpf_sum(numbers, precision, NEAREST)
    exponents = [number[2] + number[3] for number in numbers if number[1]]
    if exponents and (mantissa or result == libmp.fzero):
        lost_bits = min(max(exponents) - exponent - bits, precision) if mantissa else precision
        if lost_bits > _tolerated_loss.get():
            raise _CancellationError(lost_bits)
    return mp.make_mpf(result)


def add_exactly(*terms: Real) -> Real:
    """Return the sum of `terms` without rounding. Intended for inputs and their products."""
    return mp.make_mpf(
        functools.reduce(libmp.mpf_add, map(get_raw_mpf, terms)) if terms else libmp.fzero
    )


def subtract_exactly(x: Real, y: Real) -> Real:
    """Return `x` − `y` without rounding."""
    return mp.make_mpf(libmp.mpf_sub(get_raw_mpf(x), get_raw_mpf(y)))


def multiply_exactly(x: Real, y: Real) -> Real:
    """Return `x` · `y` without rounding."""
    return mp.make_mpf(libmp.mpf_mul(get_raw_mpf(x), get_raw_mpf(y)))


def exp(x: Real) -> Real:
    """Return eˣ at the working precision."""
    _, mantissa, exponent, _ = number = get_raw_mpf(x)
    precision = mp.prec
    if mantissa and exponent >= 0 and precision > 600:
        # Here mpmath would compute an integer power of e, with a squaring for each bit of x.
        return mp.exp(subtract_exactly(x, HALF)) * mp.exp(HALF)
    return mp.make_mpf(libmp.mpf_exp(number, precision, NEAREST))


def expm1(x: Real) -> Real:
    """Return eˣ − 1 at the working precision, without cancellation near 0."""
    _, mantissa, exponent, bits = number = get_raw_mpf(x)
    precision = mp.prec
    if mantissa and exponent + bits < -precision:
        return +x
    if exponent + bits > 0 or not mantissa:
        return exp(x) - ONE
    power = libmp.mpf_exp(number, precision - exponent - bits + _GUARD_BITS)
    return mp.make_mpf(libmp.mpf_sub(power, libmp.fone, precision, NEAREST))


def log(x: Real) -> Real:
    """Return the natural logarithm of `x`, for x ≥ 0."""
    return mp.make_mpf(libmp.mpf_log(get_raw_mpf(x), mp.prec, NEAREST))


def log1p(x: Real) -> Real:
    """Return log(1 + x), for x ≥ −1."""
    _, mantissa, exponent, bits = number = x._mpf_
    precision = mp.prec
    if mantissa and exponent + bits < -precision:
        return +x
    one_plus_x = libmp.mpf_add(libmp.fone, number, 2 * precision + _GUARD_BITS)
    return mp.make_mpf(libmp.mpf_log(one_plus_x, precision, NEAREST))
