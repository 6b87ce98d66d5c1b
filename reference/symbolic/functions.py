"""The functions that a formula may use. Each takes expressions or arrays of expressions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from flint import arb
from mpmath import libmp, mp

from cumulant.reference.core import precision as precise
from cumulant.reference.core.precision import (
    Real,
    UndecidedError,
    get_binary_exponent,
    refine_precision,
)
from cumulant.reference.operations import logistic, normal
from cumulant.reference.special import balls
from cumulant.reference.special.polygamma import log_gamma_derivative
from cumulant.reference.symbolic import intervals
from cumulant.reference.symbolic.expressions import Expr, SymbolicFunction, apply_function
from cumulant.reference.symbolic.intervals import Interval, extend_monotone

_MAX_EXPONENT_BITS = 4096  # exp's cost grows with the bits of its argument
_BELOW_MINIMUM, _ABOVE_MINIMUM = mp.mpf(1.46), mp.mpf(1.47)  # of log Γ


def _define_unary(
    enclose: Any, enclose_ball: Callable[[arb], arb], derivative: Callable[[Any, Any], Any]
) -> Callable[[Any], Any]:
    """Return the elementwise function with `enclose`, `enclose_ball` and `derivative(y, x)`."""
    function = SymbolicFunction(enclose, lambda y, x: (derivative(y, x),), enclose_ball)
    return np.frompyfunc(functools.partial(apply_function, function), 1, 1)


def _limit_exponent(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    def call_checked(x: Real) -> Real:
        if get_binary_exponent(x) > _MAX_EXPONENT_BITS:
            raise UndecidedError("the argument of exp is too large to evaluate")
        return function(x)

    return call_checked


exp = _define_unary(extend_monotone(_limit_exponent(precise.exp)), arb.exp, lambda y, x: y)
expm1 = _define_unary(
    extend_monotone(_limit_exponent(precise.expm1)), arb.expm1, lambda y, x: exp(x)
)
log = _define_unary(extend_monotone(precise.log, low=0), arb.log, lambda y, x: 1 / x)
log1p = _define_unary(extend_monotone(precise.log1p, low=-1), arb.log1p, lambda y, x: 1 / (1 + x))
sqrt = _define_unary(extend_monotone(mp.sqrt, low=0), arb.sqrt, lambda y, x: 0.5 / y)
sigmoid: Callable[[Any], Any] = _define_unary(
    extend_monotone(lambda x: next(logistic.sigmoid(x))),
    balls.sigmoid,
    lambda y, x: y * sigmoid(-x),
)
softplus = _define_unary(
    extend_monotone(lambda x: next(logistic.softplus(x))), balls.softplus, lambda y, x: sigmoid(x)
)
log1mexp = _define_unary(
    extend_monotone(lambda x: next(logistic.log1mexp(x)), high=0),
    balls.log1mexp,
    lambda y, x: exp(x) / expm1(x),
)
# Only for values that are never differentiated, such as observations.
absolute = _define_unary(lambda precision, x: libmp.mpi_abs(x), abs, lambda y, x: x / y)


def _enclose_pi(precision: int) -> Interval:
    return libmp.mpf_pi(precision, libmp.round_floor), libmp.mpf_pi(precision, libmp.round_ceiling)


PI = apply_function(SymbolicFunction(_enclose_pi, lambda y: (), arb.pi))
LOG_ROOT_TWO_PI = log(2 * PI) / 2


def _log_density(x: Any) -> Any:
    return -0.5 * x * x - LOG_ROOT_TWO_PI


ndtr = _define_unary(
    extend_monotone(lambda x: next(normal.ndtr(x))), balls.ndtr, lambda y, x: exp(_log_density(x))
)
log_ndtr = _define_unary(
    extend_monotone(lambda x: next(normal.log_ndtr(x))),
    balls.log_ndtr,
    lambda y, x: exp(_log_density(x) - y),
)


@functools.cache
def _define_log_gamma_derivative(m: int) -> Callable[[Any], Any]:
    def evaluate_derivative(x: Real) -> Real:
        if m == 1:
            return refine_precision(lambda: log_gamma_derivative(m, x), mp.dps + 1)
        return log_gamma_derivative(m, x)

    enclose = extend_monotone(evaluate_derivative, low=0)

    def enclose_log_gamma(precision: int, x: Interval) -> Interval:
        """Enclose log Γ on `x`, which may contain its minimum.

        The endpoint values then have an error of width², which `precision` must not resolve.
        """
        first, last = intervals.get_endpoints(x)
        contains_minimum = x[0] != x[1] and first < _ABOVE_MINIMUM and last > _BELOW_MINIMUM
        if contains_minimum and mp.mag(intervals.get_width(x)) > -precision // 2 - 2:
            return intervals.REAL_LINE
        return enclose(precision, x)

    return _define_unary(
        enclose if m else enclose_log_gamma,
        functools.partial(balls.log_gamma_derivative, m),
        lambda y, x: _define_log_gamma_derivative(m + 1)(x),
    )


lgamma = _define_log_gamma_derivative(0)


def logit(p: Any) -> Any:
    return log(p) - log1p(-p)


def _enclose_maximum(precision: int, *entries: Interval) -> Interval:
    maximum = max(intervals.get_endpoints(entry)[0] for entry in entries)
    return intervals.create_point(maximum) if mp.isfinite(maximum) else intervals.ZERO


# Any shift near the maximum is valid, because it cancels from every derivative.
_APPROXIMATE_MAXIMUM = SymbolicFunction(
    _enclose_maximum,
    lambda y, *entries: [0] * len(entries),
    lambda *entries: max(map(arb.mid, entries)),
)


def logsumexp(z: Any, weights: Any = 1) -> Any:
    shift: Expr = apply_function(_APPROXIMATE_MAXIMUM, *z)
    return shift + log(sum(weights * exp(z - shift)))
