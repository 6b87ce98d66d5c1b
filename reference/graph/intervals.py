"""Vectorized float64 interval arithmetic over the extended reals.

An entry with equal bounds is exact, and may be infinite. NaN bounds mean undefined, and
[-inf, inf] means unknown. Each operation rounds outward, and keeps the exact results that
comparisons and limits depend on: zeros, infinities, and sums and products of short numbers.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

ROUNDING_ERROR = 2.0**-52
LARGEST = float(np.finfo(np.float64).max)
# Covers underflow. It is far from the subnormal range, in which processors are slow.
UNDERFLOW_ERROR = 2.0**-900


class IntervalArray:
    """An array of intervals. `lower is upper` when the whole array is known to be exact."""

    __slots__ = ("_is_finite", "lower", "upper")

    def __init__(self, lower: Any, upper: Any = None) -> None:
        self.lower: Floats = np.asarray(lower)
        self.upper: Floats = self.lower if upper is None or upper is lower else np.asarray(upper)
        self._is_finite: bool | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @property
    def is_point(self) -> bool:
        return self.lower is self.upper

    @property
    def is_finite(self) -> bool:
        if self._is_finite is None:
            self._is_finite = bool(np.isfinite(self.upper - self.lower).all())
        return self._is_finite

    @property
    def midpoint(self) -> Floats:
        return self.lower if self.is_point else np.asarray(self.lower / 2 + self.upper / 2)

    @property
    def magnitude(self) -> Floats:
        return np.asarray(np.maximum(-self.lower, self.upper))

    def find_equal(self, value: float) -> Mask:
        """Return where the entries are exactly `value`."""
        is_equal: Mask = self.lower == value
        return is_equal if self.is_point else is_equal & (self.upper == value)

    def find_zero(self) -> Mask:
        """Return where the entries are exactly zero."""
        return self.find_equal(0)

    def find_infinite(self) -> Mask:
        """Return where the entries are exactly infinite."""
        return np.asarray((self.lower == np.inf) | (self.upper == -np.inf))

    def find_unknown(self) -> Mask:
        """Return where the entries are unknown."""
        return np.asarray((self.lower == -np.inf) & (self.upper == np.inf))

    def find_undefined(self) -> Mask:
        """Return where the entries are undefined."""
        return np.asarray(np.isnan(self.lower))

    @staticmethod
    def map_parts(function: Callable[..., Any], *arrays: "IntervalArray") -> "IntervalArray":
        """Return `function`, which is exact and non-decreasing, of the bounds of `arrays`."""
        lower = function(*[array.lower for array in arrays])
        if all(array.lower is array.upper for array in arrays):
            return IntervalArray(lower)
        return IntervalArray(lower, function(*[array.upper for array in arrays]))

    def invalidate_entries(self, unknown: Any, undefined: Any = False) -> "IntervalArray":
        """Return a copy whose entries are unknown at `unknown` and undefined at `undefined`."""
        lower = np.where(undefined, np.nan, np.where(unknown, -np.inf, self.lower))
        upper = np.where(undefined, np.nan, np.where(unknown, np.inf, self.upper))
        return IntervalArray(lower, upper)


def find_any(masks: Sequence[Any]) -> Mask:
    """Return the union of `masks`, which broadcast."""
    return np.asarray(reduce(np.logical_or, masks))


def round_outward(
    lower: Floats,
    upper: Floats,
    operands: Sequence[IntervalArray],
    exact: Any = None,
    relative_error: float = ROUNDING_ERROR,
    absolute_error: Any = UNDERFLOW_ERROR,
) -> IntervalArray:
    """Return the computed bounds of a function of `operands`, widened except at `exact`.

    A NaN bound makes the entry undefined if the operands are exact or undefined, and else unknown.
    """
    wide_lower, wide_upper = np.minimum(lower, LARGEST), np.maximum(upper, -LARGEST)
    wide_lower = wide_lower - (np.abs(wide_lower) * relative_error + absolute_error)
    wide_upper = wide_upper + (np.abs(wide_upper) * relative_error + absolute_error)
    if exact is not None:
        wide_lower = np.where(exact, lower, wide_lower)
        wide_upper = np.where(exact, upper, wide_upper)
    result = IntervalArray(wide_lower, wide_upper)
    if result.is_finite and all(operand.is_finite for operand in operands):
        return result
    is_limit = find_any([operand.find_infinite() for operand in operands])
    is_limit = is_limit & (lower == upper) & (np.isinf(lower) | (lower == 0))
    result = IntervalArray(
        np.where(is_limit, lower, wide_lower), np.where(is_limit, upper, wide_upper)
    )
    is_nan = np.isnan(lower) | np.isnan(upper)
    is_inexact = find_any([operand.lower < operand.upper for operand in operands])
    undefined = find_any([operand.find_undefined() for operand in operands])
    return result.invalidate_entries(is_nan, undefined | (is_nan & ~is_inexact))


def negate(x: IntervalArray) -> IntervalArray:
    """Return -`x`."""
    return IntervalArray(-x.lower) if x.is_point else IntervalArray(-x.upper, -x.lower)


def add(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    """Return `x` + `y`."""
    lower = x.lower + y.lower
    if not (x.is_point and y.is_point):
        return round_outward(lower, x.upper + y.upper, (x, y), absolute_error=0.0)
    # Subtracting the larger operand from a rounded sum is exact, so this detects any rounding.
    exact = (lower - x.lower == y.lower) & (lower - y.lower == x.lower)
    if exact.all():
        return IntervalArray(lower)
    return round_outward(lower, lower, (x, y), exact, absolute_error=0.0)


def compute_corner_bounds(
    function: Callable[[Floats, Floats], Floats], x: IntervalArray, y: IntervalArray
) -> tuple[Floats, Floats]:
    """Return the least and greatest `function` over the bounds of `x` and `y`."""
    corners = [
        function(left, right)
        for left in ((x.lower,) if x.is_point else (x.lower, x.upper))
        for right in ((y.lower,) if y.is_point else (y.lower, y.upper))
    ]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _find_short(values: Floats) -> Mask:
    """Return where `values` fit float32, so that a product of two is exact in float64."""
    return np.asarray(values.astype(np.float32) == values)


def multiply(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    """Return `x` * `y`."""
    lower, upper = compute_corner_bounds(np.multiply, x, y)
    exact = is_zero = x.find_equal(0) | y.find_equal(0)
    if x.is_point and y.is_point:
        exact = is_zero | (_find_short(x.lower) & _find_short(y.lower))
        if exact.all():
            return IntervalArray(lower)
    if not (x.is_finite and y.is_finite):  # Zero times an overflowed bound is zero.
        is_zero = is_zero & ~(x.find_infinite() | y.find_infinite())
        lower, upper = np.where(is_zero, 0.0, lower), np.where(is_zero, 0.0, upper)
    return round_outward(lower, upper, (x, y), exact if exact.any() else None)


def divide(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    """Return `x` / `y`, which is undefined where `y` is zero."""
    lower, upper = compute_corner_bounds(np.divide, x, y)
    exact = x.find_equal(0)
    if x.is_point and y.is_point:
        exact = exact | (_find_short(lower) & _find_short(y.lower) & (lower * y.lower == x.lower))
    result = round_outward(lower, upper, (x, y), exact if exact.any() else None)
    contains_zero = (y.lower <= 0) & (y.upper >= 0)
    if contains_zero.any():
        return result.invalidate_entries(contains_zero, y.find_equal(0) | x.find_undefined())
    return result


def square(x: IntervalArray) -> IntervalArray:
    """Return `x` squared, with a non-negative lower bound."""
    return IntervalArray.map_parts(lambda bound: np.maximum(bound, 0.0), multiply(x, x))


def power(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    """Return `x` to the power `y`. A negative `x` needs an integer `y`."""
    lower, upper = compute_corner_bounds(np.power, x, y)
    exact = x.find_equal(0) | x.find_equal(1) | y.find_equal(0)
    result = round_outward(lower, upper, (x, y), exact, 8 * ROUNDING_ERROR)
    is_exact_exponent = y.lower == y.upper
    unknown = (x.lower < 0) & ((x.upper >= 0) | ~is_exact_exponent)
    undefined = (x.upper < 0) & is_exact_exponent & (y.lower != np.floor(y.lower))
    undefined = undefined | (x.find_equal(0) & (y.upper < 0)) | result.find_undefined()
    return result.invalidate_entries(unknown, undefined)


def sum_terms(
    function: Callable[[Floats], Floats], x: IntervalArray, term_count: int
) -> IntervalArray:
    """Return `function` of `x`, each of whose entries sums at most `term_count` entries of `x`."""
    lower = function(x.lower)
    total_magnitude = function(np.minimum(x.magnitude, LARGEST))
    if x.is_point and (total_magnitude < 2.0**53).all() and (x.lower == np.rint(x.lower)).all():
        return IntervalArray(lower)
    upper = lower if x.is_point else function(x.upper)
    error = total_magnitude * (term_count * ROUNDING_ERROR)
    result = IntervalArray(lower - error, upper + error)
    if result.is_finite:
        return result
    is_positive, is_negative, undefined = (
        function(mask.astype(float)) > 0
        for mask in (x.find_equal(np.inf), x.find_equal(-np.inf), x.find_undefined())
    )
    is_infinite = (is_positive | is_negative) & (lower == upper)
    result = result.invalidate_entries(~np.isfinite(result.upper - result.lower))
    result = IntervalArray.map_parts(lambda bound: np.where(is_infinite, lower, bound), result)
    return result.invalidate_entries(False, undefined | (is_positive & is_negative))


def multiply_matrices(x: IntervalArray, y: IntervalArray) -> IntervalArray:
    """Return the matrix product of `x` and `y`, whose entries must be finite."""
    x_middle, y_middle = x.midpoint, y.midpoint
    center = x_middle @ y_middle
    relative_error = (x_middle.shape[-1] + 4) * ROUNDING_ERROR
    # The factor 0.51, not 0.5, covers the rounding of `error` itself.
    x_magnitude, y_magnitude = x.magnitude, y.magnitude
    error = (x_magnitude * relative_error + (x.upper - x.lower) * 0.51) @ y_magnitude
    if not y.is_point:
        error = error + x_magnitude @ ((y.upper - y.lower) * 0.51)
    has_terms = x_magnitude.any(-1, keepdims=True) & y_magnitude.any(-2, keepdims=True)
    error = error + has_terms * UNDERFLOW_ERROR
    result = IntervalArray(center - error, center + error)
    return result if result.is_finite else result.invalidate_entries(~np.isfinite(center + error))
