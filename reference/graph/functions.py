"""The elementwise real functions: each one's interval form, ball form and partial derivatives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from cumulant.reference.graph import intervals
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.intervals import Floats, IntervalArray
from cumulant.reference.graph.nodes import Node, Operand, as_float, compute_order
from cumulant.reference.graph.nodes import apply_function as call

# Assumed bounds on the relative errors of NumPy's and SciPy's float64 functions.
_NUMPY_ERROR = 2.0**-49
_SCIPY_ERROR = 2.0**-40
_INF = math.inf

PI = 4 * call("atan", 1)
SQRT_2 = call("sqrt", 2)
_SQRT_PI = call("sqrt", PI)


@dataclass(frozen=True)
class RealFunction:
    """A function's two implementations, and its derivatives.

    `differentiate(result, *operands)` returns one partial derivative for each operand.
    """

    on_intervals: Callable[..., IntervalArray]
    on_balls: Callable[..., arb]
    differentiate: Callable[..., Sequence[Operand]]


def _load_special(name: str) -> Callable[..., Floats]:
    """Return `scipy.special.<name>`, which is imported at the first call."""

    def call_special(*arguments: Any) -> Floats:
        from scipy import special

        return np.asarray(getattr(special, name)(*arguments))

    return call_special


def _enclose_monotone(
    function: Callable[[Floats], Floats],
    exact_at: Sequence[float] = (),
    domain: tuple[float, float] = (-_INF, _INF),
    image: tuple[float, float] = (-_INF, _INF),
    error: float = _NUMPY_ERROR,
) -> Callable[[IntervalArray], IntervalArray]:
    """Return the interval form of a `function` that is monotone on `domain`."""

    def compute_bounds(x: IntervalArray) -> IntervalArray:
        lower = upper = function(x.lower)
        if not x.is_point:
            upper = function(x.upper)
            lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        points = [point for point in exact_at if math.isfinite(point) or not x.is_finite]
        exact = intervals.find_any([x.find_equal(point) for point in points]) if points else None
        result = intervals.round_outward(lower, upper, (x,), exact, error)
        if not result.is_finite:
            result = result.invalidate_entries(False, (x.upper < domain[0]) | (x.lower > domain[1]))
        if image == (-_INF, _INF):
            return result
        return IntervalArray(np.maximum(result.lower, image[0]), np.minimum(result.upper, image[1]))

    return compute_bounds


def _enclose_lipschitz(
    function: Callable[[Floats], Floats], error: float
) -> Callable[[IntervalArray], IntervalArray]:
    """Return the interval form of a `function` whose derivative is at most 1 in magnitude."""

    def compute_bounds(x: IntervalArray) -> IntervalArray:
        center = function(x.lower)
        width = np.where(x.lower == x.upper, 0.0, x.upper - x.lower) * 1.01
        return intervals.round_outward(center - width, center + width, (x,), x.find_equal(0), error)

    return compute_bounds


def _enclose_nothing(*operands: IntervalArray) -> IntervalArray:
    """Return unknown entries, which leaves the function to the ball arithmetic."""
    undefined = intervals.find_any([operand.find_undefined() for operand in operands])
    return IntervalArray(np.zeros(undefined.shape)).invalidate_entries(True, undefined)


def _find_gamma_poles(x: IntervalArray) -> intervals.Mask:
    return np.asarray((x.lower == x.upper) & (x.lower <= 0) & (x.lower == np.floor(x.lower)))


def _enclose_lgamma(x: IntervalArray) -> IntervalArray:
    center, digamma = _load_special("gammaln")(x.lower), _load_special("digamma")
    error: Any = 2.0**-48
    if not x.is_point:  # The function is convex for x > 0, so its slope is largest at a bound.
        slope = np.maximum(np.abs(digamma(x.lower)), np.abs(digamma(x.upper))) + 1
        error = error + np.where(x.lower == x.upper, 0.0, slope * (x.upper - x.lower))
    exact = x.find_equal(1) | x.find_equal(2)
    result = intervals.round_outward(center, center, (x,), exact, 2.0**-48, error)
    result = result.invalidate_entries(x.lower <= 0, x.find_undefined() | x.find_equal(-_INF))
    is_pole = _find_gamma_poles(x) & np.isfinite(x.lower)
    return IntervalArray.map_parts(lambda bound: np.where(is_pole, _INF, bound), result)


def _enclose_polygamma(order: IntervalArray, x: IntervalArray) -> IntervalArray:
    polygamma = _load_special("polygamma")
    # SciPy's time grows with the magnitude of a negative argument, whose result is discarded.
    lower, upper = intervals.compute_corner_bounds(lambda n, x: polygamma(n, abs(x)), order, x)
    error = np.where(order.lower == 0, 2.0**-46, intervals.UNDERFLOW_ERROR)  # Digamma has a root.
    result = intervals.round_outward(lower, upper, (x,), None, 2.0**-46, error)
    return result.invalidate_entries(x.lower <= 0, x.find_undefined() | _find_gamma_poles(x))


def _compute_polygamma(order: arb, x: arb) -> arb:
    n = int(float(order))
    if n == 0:
        return x.digamma()
    if x < 0:  # Arb's Hurwitz zeta function is real only for a positive argument.
        return acb(x).polygamma(n).real if x > -1e5 else arb.nan()
    return arb(n + 1).zeta(x) * ((-1) ** (n + 1) * math.factorial(n))


def _compute_lgamma(x: arb) -> arb:
    return x.lgamma() if x > 0 else -abs(x.rgamma()).log()


def _compute_sqrt(x: arb) -> arb:
    # A difference that is zero in exact arithmetic is a ball around zero at every precision.
    if ctx.prec >= 512 and x.contains(0):
        return arb(0).union(x.abs_upper().sqrt())
    return x.sqrt()


def _compute_maximum(x: arb, y: arb) -> arb:
    return x if x >= y else y if y >= x else x.max(y)


def _compute_softplus(x: arb) -> arb:
    return x + (-x).exp().log1p() if x > 0 else x.exp().log1p()


def _enclose_logaddexp(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    bounds = IntervalArray.map_parts(np.logaddexp, x, y)
    # The result is max(x, y) plus a logarithm, which cancel only if the maximum is in (-1, 0).
    cancelled = np.minimum(np.abs(np.maximum(x.lower, y.lower)), 1.0)
    error = cancelled * _NUMPY_ERROR + intervals.UNDERFLOW_ERROR
    return intervals.round_outward(bounds.lower, bounds.upper, (x, y), None, _NUMPY_ERROR, error)


def _compute_logaddexp(x: arb, y: arb) -> arb:
    return x + (y - x).exp().log1p() if x > y else y + (x - y).exp().log1p()


def _compute_log_ndtr(x: arb) -> arb:
    scaled = x / arb(2).sqrt()
    return (-scaled.erfc() / 2).log1p() if x > 0 else ((-scaled).erfc() / 2).log()


def _differentiate_maximum(_: Node, x: Node, y: Node) -> Sequence[Operand]:
    weight = as_float(compute_order(x, y) + 1) * 0.5
    return weight, 1 - weight


def _differentiate_i1e(result: Node, x: Node) -> Sequence[Operand]:
    sign = compute_order(x, 0)
    return [where((x < 0) | (x > 0), call("i0e", x) - result * (sign + 1 / x), 0.5)]


def _differentiate_gammainc(_: Node, a: Node, x: Node) -> Sequence[Operand]:
    density = call("exp", call("product", a - 1, call("log", x)) - x - call("lgamma", a))
    return call("unknown", a), density


def _differentiate_betainc(_: Node, a: Node, b: Node, x: Node) -> Sequence[Operand]:
    log_beta = call("lgamma", a) + call("lgamma", b) - call("lgamma", a + b)
    log_kernel = call("product", a - 1, call("log", x)) + call("product", b - 1, call("log1p", -x))
    return call("unknown", a), call("unknown", b), call("exp", log_kernel - log_beta)


def _compute_gaussian(x: Node) -> Node:
    return 2 / _SQRT_PI * call("exp", -call("square", x))


_LIMITS = (-_INF, 0.0, _INF)
_NON_NEGATIVE = (0.0, _INF)
_UNIT = (-1.0, 1.0)

# `product` is a multiplication in which a zero first operand absorbs an infinite or undefined
# second operand. `chain` is the same for the chain rule; the interpreter implements both.
FUNCTIONS: dict[str, RealFunction] = {
    "negative": RealFunction(intervals.negate, arb.__neg__, lambda r, x: [-1]),
    "add": RealFunction(intervals.add, arb.__add__, lambda r, x, y: [1, 1]),
    "multiply": RealFunction(intervals.multiply, arb.__mul__, lambda r, x, y: [y, x]),
    "product": RealFunction(intervals.multiply, arb.__mul__, lambda r, x, y: [y, x]),
    "chain": RealFunction(intervals.multiply, arb.__mul__, lambda r, x, y: [y, x]),
    "divide": RealFunction(intervals.divide, arb.__truediv__, lambda r, x, y: [1 / y, -r / y]),
    "square": RealFunction(intervals.square, lambda x: x * x, lambda r, x: [2 * x]),
    "maximum": RealFunction(
        lambda x, y: IntervalArray.map_parts(np.maximum, x, y),
        _compute_maximum,
        _differentiate_maximum,
    ),
    "logaddexp": RealFunction(
        _enclose_logaddexp,
        _compute_logaddexp,
        lambda r, x, y: [call("sigmoid", x - y), call("sigmoid", y - x)],
    ),
    # Any exact finite number near the operand, for a formula that does not depend on the choice.
    "center": RealFunction(
        lambda x: IntervalArray(np.nan_to_num(x.midpoint, posinf=0.0, neginf=0.0)),
        arb.mid,
        lambda r, x: [0],
    ),
    "power": RealFunction(
        intervals.power,
        arb.__pow__,
        lambda r, x, y: [
            call("product", y, call("power", x, y - 1)),
            call("product", r, call("log", x)),
        ],
    ),
    "floor": RealFunction(
        lambda x: IntervalArray.map_parts(np.floor, x), arb.floor, lambda r, x: [0]
    ),
    "unknown": RealFunction(_enclose_nothing, lambda x: arb.nan(), lambda r, x: [r]),
    "sqrt": RealFunction(
        _enclose_monotone(np.sqrt, (0.0, 1.0), _NON_NEGATIVE),
        _compute_sqrt,
        lambda r, x: [0.5 / r],
    ),
    "exp": RealFunction(
        _enclose_monotone(np.exp, (0.0,), image=_NON_NEGATIVE), arb.exp, lambda r, x: [r]
    ),
    "expm1": RealFunction(
        _enclose_monotone(np.expm1, _LIMITS), arb.expm1, lambda r, x: [call("exp", x)]
    ),
    "log": RealFunction(
        _enclose_monotone(np.log, (0.0, 1.0), _NON_NEGATIVE), arb.log, lambda r, x: [1 / x]
    ),
    "log1p": RealFunction(
        _enclose_monotone(np.log1p, (-1.0, 0.0), (-1.0, _INF)),
        arb.log1p,
        lambda r, x: [1 / (1 + x)],
    ),
    "sigmoid": RealFunction(
        _enclose_monotone(lambda x: 1 / (1 + np.exp(-x)), _LIMITS, image=(0.0, 1.0)),
        lambda x: 1 / (1 + (-x).exp()),
        lambda r, x: [r * call("sigmoid", -x)],
    ),
    "softplus": RealFunction(
        _enclose_monotone(lambda x: np.logaddexp(x, 0.0), image=_NON_NEGATIVE),
        _compute_softplus,
        lambda r, x: [call("sigmoid", x)],
    ),
    "tanh": RealFunction(
        _enclose_monotone(np.tanh, _LIMITS, image=_UNIT),
        arb.tanh,
        lambda r, x: [4 * call("sigmoid", 2 * x) * call("sigmoid", -2 * x)],
    ),
    "asinh": RealFunction(
        _enclose_monotone(np.arcsinh, (0.0,)),
        arb.asinh,
        lambda r, x: [1 / call("sqrt", call("square", x) + 1)],
    ),
    "acosh": RealFunction(
        _enclose_monotone(np.arccosh, (1.0,), (1.0, _INF)),
        arb.acosh,
        lambda r, x: [1 / call("sqrt", (x - 1) * (x + 1))],
    ),
    "sin": RealFunction(
        _enclose_lipschitz(np.sin, _NUMPY_ERROR), arb.sin, lambda r, x: [call("cos", x)]
    ),
    "cos": RealFunction(
        _enclose_lipschitz(np.cos, _NUMPY_ERROR), arb.cos, lambda r, x: [-call("sin", x)]
    ),
    "asin": RealFunction(
        _enclose_monotone(np.arcsin, (0.0,), _UNIT),
        arb.asin,
        lambda r, x: [1 / call("sqrt", (1 - x) * (1 + x))],
    ),
    "acos": RealFunction(
        _enclose_monotone(np.arccos, (1.0,), _UNIT),
        arb.acos,
        lambda r, x: [-1 / call("sqrt", (1 - x) * (1 + x))],
    ),
    "atan": RealFunction(
        _enclose_monotone(np.arctan, (0.0,)), arb.atan, lambda r, x: [1 / (call("square", x) + 1)]
    ),
    "erf": RealFunction(
        _enclose_monotone(_load_special("erf"), _LIMITS, image=_UNIT, error=2.0**-46),
        arb.erf,
        lambda r, x: [_compute_gaussian(x)],
    ),
    "erfc": RealFunction(
        _enclose_monotone(_load_special("erfc"), _LIMITS, image=(0.0, 2.0), error=_SCIPY_ERROR),
        arb.erfc,
        lambda r, x: [-_compute_gaussian(x)],
    ),
    "erfcx": RealFunction(
        _enclose_monotone(_load_special("erfcx"), image=_NON_NEGATIVE, error=_SCIPY_ERROR),
        lambda x: x.erfc() * (x * x).exp(),
        lambda r, x: [2 * x * r - 2 / _SQRT_PI],
    ),
    "erfinv": RealFunction(
        _enclose_monotone(_load_special("erfinv"), (-1.0, 0.0, 1.0), _UNIT, error=_SCIPY_ERROR),
        arb.erfinv,
        lambda r, x: [1 / _compute_gaussian(r)],
    ),
    "erfcinv": RealFunction(
        _enclose_monotone(
            _load_special("erfcinv"), (0.0, 1.0, 2.0), (0.0, 2.0), error=_SCIPY_ERROR
        ),
        arb.erfcinv,
        lambda r, x: [-1 / _compute_gaussian(r)],
    ),
    "log_ndtr": RealFunction(
        _enclose_monotone(_load_special("log_ndtr"), image=(-_INF, 0.0), error=_SCIPY_ERROR),
        _compute_log_ndtr,
        lambda r, x: [SQRT_2 / _SQRT_PI / call("erfcx", -x / SQRT_2)],
    ),
    "lgamma": RealFunction(
        _enclose_lgamma, _compute_lgamma, lambda r, x: [call("polygamma", 0, x)]
    ),
    "polygamma": RealFunction(
        _enclose_polygamma, _compute_polygamma, lambda r, n, x: [0, call("polygamma", n + 1, x)]
    ),
    "i0e": RealFunction(
        _enclose_lipschitz(_load_special("i0e"), _SCIPY_ERROR),
        lambda x: abs(x).bessel_i(0, scaled=True),
        lambda r, x: [call("i1e", x) - compute_order(x, 0) * r],
    ),
    "i1e": RealFunction(
        _enclose_lipschitz(_load_special("i1e"), _SCIPY_ERROR),
        lambda x: abs(x).bessel_i(1, scaled=True) * x.sgn(),
        _differentiate_i1e,
    ),
    "zeta": RealFunction(
        _enclose_nothing,
        lambda s, a: s.zeta(a),
        lambda r, s, a: [call("unknown", s), -s * call("zeta", s + 1, a)],
    ),
    "gammainc": RealFunction(
        _enclose_nothing, lambda a, x: x.gamma_lower(a, regularized=1), _differentiate_gammainc
    ),
    "betainc": RealFunction(
        _enclose_nothing,
        lambda a, b, x: x.beta_lower(a, b, regularized=1),
        _differentiate_betainc,
    ),
}
