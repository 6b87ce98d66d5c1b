"""The two arithmetics in which a graph is evaluated: float64 intervals and Arb balls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from flint import arb
from numpy.typing import NDArray

from cumulant.reference.graph import intervals
from cumulant.reference.graph.balls import (
    UNKNOWN,
    BallArray,
    apply_elementwise,
    broadcast_balls,
    create_balls,
)
from cumulant.reference.graph.functions import FUNCTIONS
from cumulant.reference.graph.intervals import Floats, IntervalArray, Mask

Reals = TypeVar("Reals", IntervalArray, BallArray)


class Ordering(NamedTuple):
    """The sign of a difference. It is 0 at ties, and where it is unknown or undefined.

    At a near tie the operands agree to most of the working precision, but are not known to be
    equal. Equal infinities are not ties, since no perturbation separates them.
    """

    sign: Floats
    is_exact_tie: Mask
    is_near_tie: Mask
    unknown: Mask
    undefined: Mask


class Arithmetic(ABC, Generic[Reals]):
    """Arrays of real numbers with error bounds. `demand` masks the entries that are needed."""

    precision: int
    # The relative size of a perturbation that is far above the rounding errors.
    perturbation: float

    @abstractmethod
    def from_intervals(self, x: IntervalArray, demand: Any = True) -> Reals:
        """Return `x` in this arithmetic."""

    @abstractmethod
    def add_offsets(self, x: Reals, offsets: Floats) -> Reals:
        """Return exact numbers near `x` + `offsets`."""

    @abstractmethod
    def to_intervals(self, x: Reals) -> IntervalArray:
        """Return float64 bounds of `x`."""

    @abstractmethod
    def split_estimates(self, x: Reals) -> tuple[Floats, Floats, Floats]:
        """Return doubles, their residuals, and bounds on the errors of their sums."""

    @abstractmethod
    def get_sort_keys(self, x: Reals) -> NDArray[Any]:
        """Return numbers in the order of the midpoints of `x`."""

    @abstractmethod
    def apply_function(self, name: str, operands: Sequence[Reals], demand: Any = True) -> Reals:
        """Return the function `name` of `operands`."""

    @abstractmethod
    def compare_arrays(self, x: Reals, y: Reals) -> Ordering:
        """Return the ordering of `x` and `y`."""

    @abstractmethod
    def sum_terms(self, function: Callable[[Any], Any], x: Reals, term_count: int) -> Reals:
        """Return `function` of `x`, each of whose entries sums at most `term_count` entries."""

    @abstractmethod
    def maximize_rows(self, x: Reals) -> Reals:
        """Return the maxima along the last axis of `x`, which is kept."""

    @abstractmethod
    def multiply_matrices(self, x: Reals, y: Reals, demand: Any = True) -> Reals:
        """Return the matrix product of `x` and `y`."""

    def _sum_products(self, x: Reals, y: Reals, demand: Any) -> Reals:
        """Return the matrix product of `x` and `y`, which may have special entries."""
        rows = x.map_parts(lambda array: array[..., :, None, :], x)
        columns = y.map_parts(lambda array: array.swapaxes(-1, -2)[..., None, :, :], y)
        products = self.apply_function("multiply", (rows, columns), np.asarray(demand)[..., None])
        return self.sum_terms(lambda array: array.sum(-1), products, x.shape[-1])


class IntervalArithmetic(Arithmetic[IntervalArray]):
    """Fast, vectorized and rigorous, but limited to the precision and range of float64."""

    precision = 53
    perturbation = 2.0**-38

    def from_intervals(self, x: IntervalArray, demand: Any = True) -> IntervalArray:
        return x

    def add_offsets(self, x: IntervalArray, offsets: Floats) -> IntervalArray:
        return IntervalArray(x.lower + offsets)

    def to_intervals(self, x: IntervalArray) -> IntervalArray:
        return x

    def split_estimates(self, x: IntervalArray) -> tuple[Floats, Floats, Floats]:
        values = x.midpoint
        errors = np.maximum(x.upper - values, values - x.lower)
        if not x.is_finite:
            is_bounded = np.isfinite(x.upper - x.lower)
            is_unknown = ~is_bounded & (x.lower < x.upper)
            values = np.where(is_unknown, 0.0, values)
            errors = np.where(is_bounded, errors, np.where(is_unknown, np.inf, 0.0))
        return values, np.zeros(values.shape), np.asarray(errors)

    def get_sort_keys(self, x: IntervalArray) -> Floats:
        return x.midpoint

    def apply_function(
        self, name: str, operands: Sequence[IntervalArray], demand: Any = True
    ) -> IntervalArray:
        return FUNCTIONS[name].on_intervals(*operands)

    def compare_arrays(self, x: IntervalArray, y: IntervalArray) -> Ordering:
        is_greater, is_less = x.lower > y.upper, x.upper < y.lower
        sign = np.asarray(is_greater * 1.0 - is_less)
        is_overlap = np.asarray(~(is_greater | is_less))
        if not is_overlap.any():
            return Ordering(sign, is_overlap, is_overlap, is_overlap, is_overlap)
        undefined = x.find_undefined() | y.find_undefined()
        is_equal = (x.lower == y.upper) & (x.upper == y.lower)
        width = (x.upper - x.lower) + (y.upper - y.lower)
        is_narrow = width < 2.0**-36 * np.maximum(x.magnitude, 1.0)
        is_overlap = is_overlap & ~is_equal & ~undefined
        is_exact_tie = is_equal & np.isfinite(x.lower)
        return Ordering(
            sign, is_exact_tie, is_overlap & is_narrow, is_overlap & ~is_narrow, undefined
        )

    def sum_terms(
        self, function: Callable[[Any], Any], x: IntervalArray, term_count: int
    ) -> IntervalArray:
        return intervals.sum_terms(function, x, term_count)

    def maximize_rows(self, x: IntervalArray) -> IntervalArray:
        return x.map_parts(lambda bound: bound.max(-1, keepdims=True, initial=-np.inf), x)

    def multiply_matrices(
        self, x: IntervalArray, y: IntervalArray, demand: Any = True
    ) -> IntervalArray:
        if x.is_finite and y.is_finite:
            return intervals.multiply_matrices(x, y)
        return self._sum_products(x, y, demand)


class BallArithmetic(Arithmetic[BallArray]):
    """Balls of `precision` bits. The caller sets Arb's working precision to the same."""

    def __init__(self, precision: int) -> None:
        self.precision = precision
        self.perturbation = 2.0 ** -min(precision // 2, 600)

    def from_intervals(self, x: IntervalArray, demand: Any = True) -> BallArray:
        return BallArray.from_intervals(x, demand)

    def add_offsets(self, x: BallArray, offsets: Floats) -> BallArray:
        pairs = zip(x.balls.flat, offsets.ravel().tolist(), strict=True)
        balls = create_balls([(ball + offset).mid() for ball, offset in pairs])
        return BallArray(balls.reshape(x.shape), x.special)

    def to_intervals(self, x: BallArray) -> IntervalArray:
        return x.to_intervals()

    def split_estimates(self, x: BallArray) -> tuple[Floats, Floats, Floats]:
        return x.split_estimates()

    def get_sort_keys(self, x: BallArray) -> NDArray[Any]:
        keys = create_balls([ball.mid() for ball in x.balls.flat]).reshape(x.shape)
        keys[x.special == np.inf], keys[x.special == -np.inf] = arb.pos_inf(), arb.neg_inf()
        return keys

    def apply_function(
        self, name: str, operands: Sequence[BallArray], demand: Any = True
    ) -> BallArray:
        function = FUNCTIONS[name]
        if name not in ("maximum", "logaddexp"):
            return apply_elementwise(function.on_balls, function.on_intervals, operands, demand)
        # Their identity is -inf, beside which the other operand keeps its full precision.
        x, y = operands
        is_x_lowest, is_y_lowest = x.special == -np.inf, y.special == -np.inf
        demand = demand & ~is_x_lowest & ~is_y_lowest
        result = apply_elementwise(function.on_balls, function.on_intervals, operands, demand)
        return x.map_parts(
            lambda x, y, other: np.where(is_x_lowest, y, np.where(is_y_lowest, x, other)),
            x,
            y,
            result,
        )

    def compare_arrays(self, x: BallArray, y: BallArray) -> Ordering:
        x, y = broadcast_balls((x, y), np.broadcast_shapes(x.shape, y.shape))
        is_regular = (x.special == 0) & (y.special == 0)
        threshold = arb(2) ** -(self.precision * 7 // 10)
        codes = np.zeros(x.shape)
        pairs = zip(x.balls[is_regular], y.balls[is_regular], strict=True)
        codes[is_regular] = [_compare_balls(left, right, threshold) for left, right in pairs]
        undefined = x.find_undefined() | y.find_undefined()
        unknown = (x.find_unknown() | y.find_unknown() | (codes == _UNKNOWN_ORDER)) & ~undefined
        special_sign = (x.special > y.special) * 1.0 - (x.special < y.special)
        sign = np.where(np.abs(codes) == 1, codes, np.where(unknown, 0.0, special_sign))
        return Ordering(sign, is_regular & (codes == 0), codes == _NEAR_TIE, unknown, undefined)

    def sum_terms(self, function: Callable[[Any], Any], x: BallArray, term_count: int) -> BallArray:
        total = x.map_parts(function, x)
        # Adding a ball converts the integer 0 that NumPy returns for an empty sum.
        return BallArray(total.balls + arb(0), total.special).invalidate_entries(False)

    def maximize_rows(self, x: BallArray) -> BallArray:
        if x.shape[-1] == 0:
            return self.from_intervals(IntervalArray(np.full((*x.shape[:-1], 1), -np.inf)))
        while x.shape[-1] > 1:
            halves = [
                x.map_parts(lambda array: array[..., : (array.shape[-1] + 1) // 2], x),
                x.map_parts(lambda array: array[..., array.shape[-1] // 2 :], x),
            ]
            x = self.apply_function("maximum", halves, ~x.find_unknown().any(-1, keepdims=True))
        return x

    def multiply_matrices(self, x: BallArray, y: BallArray, demand: Any = True) -> BallArray:
        if not (np.isfinite(x.special).all() and np.isfinite(y.special).all()):
            return self._sum_products(x, y, demand)
        is_known = ~(x.special.any(-1, keepdims=True) | y.special.any(-2, keepdims=True)) & demand
        rows = np.broadcast_to(x.balls, (*is_known.shape[:-2], *x.shape[-2:]))
        columns = np.broadcast_to(y.balls, (*is_known.shape[:-2], *y.shape[-2:])).swapaxes(-1, -2)
        balls = np.full(is_known.shape, arb(0), dtype=object)
        for *batch, row, column in np.argwhere(is_known).tolist():
            balls[*batch, row, column] += np.dot(rows[*batch, row], columns[*batch, column])
        return BallArray(balls, np.where(is_known, 0.0, UNKNOWN))


_NEAR_TIE, _UNKNOWN_ORDER = 2, 3


def _compare_balls(x: arb, y: arb, threshold: arb) -> int:
    """Return the sign of `x` - `y`, `_NEAR_TIE` or `_UNKNOWN_ORDER`."""
    if x > y:
        return 1
    if x < y:
        return -1
    if x == y:
        return 0
    return _NEAR_TIE if x.rad() + y.rad() < threshold * (x.abs_upper() + 1) else _UNKNOWN_ORDER
