"""Interval arithmetic on mpmath, with conventions for the boundary of a family's domain.

An exact zero times anything is zero, as in 0·log 0. None represents an undefined result such as ∞ −
∞, and REAL_LINE a result that is unknown at the current precision.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from mpmath import libmp, mp

from cumulant.reference.core.precision import RawMpf, Real

Interval: TypeAlias = tuple[Any, Any]  # the endpoints, as mpmath's raw tuples

ZERO, REAL_LINE = (libmp.fzero, libmp.fzero), (libmp.fninf, libmp.finf)
INFINITIES = ((libmp.fninf, libmp.fninf), (libmp.finf, libmp.finf))
_GUARD_BITS = 32


def create_point(x: Real) -> Interval:
    return x._mpf_, x._mpf_


def get_endpoints(x: Interval) -> tuple[Real, Real]:
    return mp.make_mpf(x[0]), mp.make_mpf(x[1])


def get_width(x: Interval) -> Real:
    return mp.make_mpf(libmp.mpf_sub(x[1], x[0], 53, libmp.round_up))


def add_intervals(precision: int, x: Interval, y: Interval) -> Interval | None:
    if x[0][1] and x[1][1] and y[0][1] and y[1][1]:  # no endpoint is 0 or infinite
        lowest = libmp.mpf_add(x[0], y[0], precision, libmp.round_floor)
        return lowest, libmp.mpf_add(x[1], y[1], precision, libmp.round_ceiling)
    if x in INFINITIES or y in INFINITIES:
        infinite, other = (x, y) if x in INFINITIES else (y, x)
        if libmp.mpf_neg(infinite[0]) not in other:
            return infinite
        return None if other in INFINITIES else REAL_LINE  # `other` may be the opposite infinity
    result: Interval = libmp.mpi_add(x, y, precision)
    return result


def negate_interval(precision: int, x: Interval) -> Interval:
    return libmp.mpf_neg(x[1]), libmp.mpf_neg(x[0])


def multiply_intervals(precision: int, x: Interval, y: Interval) -> Interval:
    (a, b), (c, d) = x, y
    if a[1] and b[1] and c[1] and d[1] and a[0] == b[0] and c[0] == d[0]:  # each has one sign
        a, b = (b, a) if c[0] else x
        c, d = (d, c) if a[0] else y
        lowest = libmp.mpf_mul(a, c, precision, libmp.round_floor)
        return lowest, libmp.mpf_mul(b, d, precision, libmp.round_ceiling)
    return ZERO if ZERO in (x, y) else libmp.mpi_mul(x, y, precision)


def divide_intervals(precision: int, x: Interval, y: Interval) -> Interval | None:
    if y == ZERO or (x in INFINITIES and y in INFINITIES):
        return None
    result: Interval = libmp.mpi_div(x, y, precision)
    return result


def extend_monotone(
    function: Callable[[Real], Real], low: float = -math.inf, high: float = math.inf
) -> Callable[[int, Interval], Interval]:
    """Return the interval extension of `function`, which is monotone between `low` and `high`.

    `function` must be accurate to a few ulps, and may return 0 only where its value is exactly 0.
    """
    raw_low, raw_high = libmp.from_float(low), libmp.from_float(high)

    @functools.lru_cache(maxsize=1024)  # a point's neighbours differ from it in one argument
    def enclose_function(precision: int, x: Interval) -> Interval:
        first, last = x
        if first != last and not (libmp.mpf_lt(raw_low, first) and libmp.mpf_lt(last, raw_high)):
            return REAL_LINE
        saved_precision, mp.prec = mp.prec, precision + _GUARD_BITS
        try:
            lowest = highest = function(mp.make_mpf(first))._mpf_
            if first != last:
                highest = function(mp.make_mpf(last))._mpf_
                if libmp.mpf_lt(highest, lowest):
                    lowest, highest = highest, lowest
        finally:
            mp.prec = saved_precision
        return _widen_endpoint(lowest, precision, 1), _widen_endpoint(highest, precision, 0)

    return enclose_function


def _widen_endpoint(value: RawMpf, precision: int, negative: int) -> Any:
    """Return `value` moved by |value|·2⁻ᵖʳᵉᶜⁱˢⁱᵒⁿ, downwards if `negative` is 1."""
    _, mantissa, exponent, bits = value
    if not mantissa:
        return value
    margin = negative, mantissa, exponent - precision, bits
    return libmp.mpf_add(value, margin, precision + _GUARD_BITS)
