"""Arrays of Arb balls: arbitrary precision with a rigorous error bound, one entry at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import arb
from numpy.typing import NDArray

from cumulant.reference.graph.intervals import LARGEST, Floats, IntervalArray, Mask, find_any

Balls: TypeAlias = NDArray[np.object_]

UNKNOWN = 1.0
_ZERO = arb(0)
_SMALLEST = 5e-324


def create_balls(balls: Sequence[arb]) -> Balls:
    """Return `balls` as a one-dimensional array."""
    return np.fromiter(balls, dtype=object, count=len(balls))


class BallArray:
    """An array of real balls, some of whose entries are special.

    `special` is 0 where the entry is the finite ball in `balls`. Elsewhere that ball is zero, and
    `special` is an infinity, NaN for undefined, or a positive finite number for unknown. With this
    encoding, the `special` of a sum is the sum of the `special` of its terms.
    """

    __slots__ = ("balls", "special")

    def __init__(self, balls: Any, special: Any) -> None:
        self.balls: Balls = np.asarray(balls, dtype=object)
        self.special: Floats = np.asarray(special)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.special.shape

    @property
    def is_finite(self) -> bool:
        return not self.special.any()

    @classmethod
    def from_intervals(cls, x: IntervalArray, demand: Any = True) -> "BallArray":
        """Return balls that contain `x` at `demand`, and are unknown elsewhere."""
        is_regular = np.isfinite(x.upper - x.lower) & demand
        is_special = x.find_infinite() | x.find_undefined()
        special = np.where(is_regular, 0.0, np.where(is_special, x.lower, UNKNOWN))
        balls = np.full(special.shape, _ZERO, dtype=object)
        lower, upper = x.lower[is_regular].tolist(), x.upper[is_regular].tolist()
        balls[is_regular] = create_balls(
            [arb(a) if a == b else arb(a).union(b) for a, b in zip(lower, upper, strict=True)]
        )
        return cls(balls, special)

    @staticmethod
    def map_parts(function: Callable[..., Any], *arrays: "BallArray") -> "BallArray":
        """Return `function`, which only selects or sums entries, of `arrays`."""
        balls = function(*[array.balls for array in arrays])
        return BallArray(balls, function(*[array.special for array in arrays]))

    def find_infinite(self) -> Mask:
        """Return where the entries are infinite."""
        return np.asarray(np.isinf(self.special))

    def find_undefined(self) -> Mask:
        """Return where the entries are undefined."""
        return np.asarray(np.isnan(self.special))

    def find_unknown(self) -> Mask:
        """Return where the entries are unknown."""
        return np.asarray(np.isfinite(self.special) & (self.special != 0))

    def find_zero(self) -> Mask:
        """Return where the entries are exactly zero."""
        is_zero = np.fromiter(map(arb.is_zero, self.balls.flat), dtype=bool, count=self.balls.size)
        return np.asarray(is_zero.reshape(self.balls.shape) & (self.special == 0))

    def invalidate_entries(self, unknown: Any, undefined: Any = False) -> "BallArray":
        """Return a copy whose entries are unknown at `unknown` and undefined at `undefined`."""
        special = np.where(undefined, np.nan, np.where(unknown, UNKNOWN, self.special))
        return BallArray(np.where(special == 0, self.balls, np.array(_ZERO, dtype=object)), special)

    def split_estimates(self) -> tuple[Floats, Floats, Floats]:
        """Return the nearest doubles, their residuals, and bounds on the error of those sums."""
        is_regular = self.special == 0
        is_unknown = self.find_unknown()
        parts = np.zeros((3, *self.special.shape))
        parts[0] = np.where(is_unknown, 0.0, self.special)
        parts[2] = np.where(is_unknown, np.inf, 0.0)
        regular_parts = [_split_ball(ball) for ball in self.balls[is_regular]]
        parts[:, is_regular] = np.reshape(regular_parts, (-1, 3)).T
        return parts[0, ...], parts[1, ...], parts[2, ...]

    def to_intervals(self) -> IntervalArray:
        """Return float64 bounds of the entries, except that magnitudes saturate.

        A ball beyond the range of float64 keeps its sign and stays finite, which is all that
        matters beside a special entry.
        """
        is_regular = self.special == 0
        bounds = np.stack([self.special, self.special])
        regular_bounds = [_bound_ball(ball) for ball in self.balls[is_regular]]
        bounds[:, is_regular] = np.reshape(regular_bounds, (-1, 2)).T
        return IntervalArray(*bounds).invalidate_entries(self.find_unknown())


def _split_ball(ball: arb) -> tuple[float, float, float]:
    value = float(ball)
    if abs(value) > LARGEST:
        return (value, 0.0, 0.0) if ball.abs_lower() > LARGEST else (0.0, 0.0, np.inf)
    remainder = ball - value
    residual = float(remainder)
    return value, residual, float((remainder - residual).abs_upper())


def _bound_ball(ball: arb) -> tuple[float, float]:
    value = float(ball)
    if ball.is_exact() and ball == value:
        return value, value
    lower = math.nextafter(float(ball.lower()), -math.inf)
    upper = math.nextafter(float(ball.upper()), math.inf)
    if ball > 0:
        return min(max(lower, _SMALLEST), LARGEST / 2), min(upper, LARGEST)
    if ball < 0:
        return max(lower, -LARGEST), max(min(upper, -_SMALLEST), -LARGEST / 2)
    return lower, upper


def broadcast_balls(operands: Sequence[BallArray], shape: tuple[int, ...]) -> list[BallArray]:
    """Return `operands` broadcast to `shape`."""
    return [
        x if x.shape == shape else BallArray.map_parts(lambda a: np.broadcast_to(a, shape), x)
        for x in operands
    ]


def apply_elementwise(
    on_balls: Callable[..., arb],
    on_intervals: Callable[..., IntervalArray],
    operands: Sequence[BallArray],
    demand: Any = True,
) -> BallArray:
    """Return a function of `operands` at `demand`, and unknown entries elsewhere.

    Arb does not distinguish an undefined result from an unknown one, so `on_intervals` classifies
    each entry that has a special operand or for which `on_balls` is not finite.
    """
    shape = np.broadcast_shapes(*[operand.shape for operand in operands])
    operands = broadcast_balls(operands, shape)
    is_regular = np.array(~find_any([operand.special != 0 for operand in operands]) & demand)
    results = list(map(on_balls, *[operand.balls[is_regular] for operand in operands]))
    is_finite = np.fromiter(map(arb.is_finite, results), dtype=bool, count=len(results))
    is_regular[is_regular.copy()] = is_finite
    balls = np.full(shape, _ZERO, dtype=object)
    balls[is_regular] = create_balls(results)[is_finite]
    special = np.where(is_regular, 0.0, UNKNOWN)
    remaining = ~is_regular & demand
    if remaining.any():
        selected = [BallArray.map_parts(lambda array: array[remaining], x) for x in operands]
        bounds = on_intervals(*[operand.to_intervals() for operand in selected])
        is_reliable = find_any(
            [bounds.lower == bounds.upper, *map(BallArray.find_infinite, selected)]
        )
        classified = BallArray.from_intervals(bounds, is_reliable)
        balls[remaining], special[remaining] = classified.balls, classified.special
    return BallArray(balls, special)
