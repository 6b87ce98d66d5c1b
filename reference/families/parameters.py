"""Scalar parameter types of families: their domains and their input ranges."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cumulant.reference.core.operation import (
    FINITE_NONNEGATIVE,
    UNIT_INTERVAL,
    Argument,
    PerturbationType,
    Support,
)
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    MagnitudeRange,
    PointSampler,
    create_bands,
    create_point_bands,
)

INF = math.inf


@dataclass(frozen=True)
class ParameterRange:
    """Bands of a coordinate, and the map from a coordinate to a parameter value."""

    bands: tuple[MagnitudeRange, ...]
    draw_value: Callable[[PointSampler, float], Any] = lambda draw, x: x
    coordinate: str = "{}"  # formatted with the parameter's name


@dataclass(frozen=True)
class ParameterType:
    """The domain of a parameter or an observation, and the ranges from which it is drawn."""

    support: Support
    draw_ordinary: Callable[[PointSampler], Any]
    everyday: ParameterRange
    extremes: Mapping[str, ParameterRange] = field(default_factory=dict)  # by regime template
    perturbation: PerturbationType = PerturbationType.REAL
    vector: bool = False
    triangle: bool = False
    # Returns a value at a relative distance from x, for a pair of nearly equal members.
    draw_nearby: Callable[[PointSampler, Any, float], Any] = lambda draw, x, distance: (
        x * (1 - distance)
    )

    def create_argument(self, name: str, *, differentiable: bool) -> Argument:
        return Argument(
            name, self.support, self.perturbation, self.vector, differentiable, self.triangle
        )


def _shift_value(draw: PointSampler, x: float, distance: float) -> float:
    return x if math.isinf(x) else x - distance * max(abs(x), 1)


def _floor_value(draw: PointSampler, x: float) -> float:
    return x // 1


_SMALL = create_bands(0, 1 / 16, edges=(2.0**-126, 2.0**-24))
_LARGE = create_bands(8, INF, edges=(2.0**7, 2.0**12, 2.0**24, 2.0**64))
_MIDDLE = create_bands(1 / 16, 8, edges=(0.5, 1, 2))
_SIGNED_MIDDLE = create_bands(1 / 16, 8, BOTH_SIGNS, (2,)) + create_point_bands(0.0)
_SIGNED_LARGE = create_bands(8, INF, BOTH_SIGNS, (2.0**12, 2.0**64))


def _negate_range(value_range: ParameterRange) -> ParameterRange:
    return ParameterRange(
        tuple(MagnitudeRange(band.low, band.high, -1.0) for band in value_range.bands)
    )


REAL = ParameterType(
    Support("finite", excluded=(-INF, INF)),
    lambda draw: draw.sample_uniform(-4, 4),
    ParameterRange(_SIGNED_MIDDLE),
    {"large-{}": ParameterRange(_SIGNED_LARGE)},
    draw_nearby=_shift_value,
)
POSITIVE = ParameterType(
    Support("finite and above 0", low=0.0, excluded=(0.0, INF)),
    lambda draw: draw.sample_magnitude(0.25, 8),
    ParameterRange(_MIDDLE + create_point_bands(1.0)),
    {"small-{}": ParameterRange(_SMALL), "large-{}": ParameterRange(_LARGE)},
)
NONNEGATIVE = ParameterType(
    FINITE_NONNEGATIVE,
    POSITIVE.draw_ordinary,
    POSITIVE.everyday,
    {**POSITIVE.extremes, "edge": ParameterRange(create_point_bands(0.0))},
)
NEGATIVE = ParameterType(
    Support("finite and below 0", high=0.0, excluded=(0.0, -INF)),
    lambda draw: -draw.sample_magnitude(0.25, 8),
    _negate_range(POSITIVE.everyday),
    {name: _negate_range(value_range) for name, value_range in POSITIVE.extremes.items()},
)
ABOVE_MINUS_ONE = ParameterType(
    Support("finite and above −1", low=-1.0, excluded=(-1.0, INF)),
    lambda draw: draw.sample_magnitude(0.25, 8) - 1,
    ParameterRange(POSITIVE.everyday.bands, lambda draw, x: x - 1, "{}+1"),
    {
        "near-edge": ParameterRange(
            create_bands(2**-53, 1 / 16, edges=(2**-24,)), lambda _, x: x - 1, "{}+1"
        ),
        "large-{}": ParameterRange(_LARGE),
    },
)

_TAIL_EDGES = (16, 40, 104)


def _create_logit_type(support: Support, *infinities: float) -> ParameterType:
    """Return a logit type on `support`. At `infinities` the distribution is a point mass."""
    extremes = {
        "left-tail": ParameterRange(create_bands(8, 1024, (-1,), _TAIL_EDGES)),
        "right-tail": ParameterRange(create_bands(8, 1024, (1,), _TAIL_EDGES)),
        "far-tail": ParameterRange(create_bands(1024, INF, BOTH_SIGNS, ())),
        "infinite": ParameterRange(create_point_bands(*infinities)),
    }
    return ParameterType(
        support,
        REAL.draw_ordinary,
        REAL.everyday,
        extremes,
        PerturbationType.LOGIT,
        draw_nearby=_shift_value,
    )


LOGIT = _create_logit_type(Support("any number but NaN"), -INF, INF)
LOGIT_ABOVE_MINUS_INFINITY = _create_logit_type(Support("above −∞", excluded=(-INF,)), INF)
LOGIT_BELOW_INFINITY = _create_logit_type(Support("below ∞", excluded=(INF,)), -INF)


def _create_probability_type(support: Support) -> ParameterType:
    near_one = create_bands(2**-53, 1 / 16, edges=(2**-24, 2**-12))
    return ParameterType(
        support,
        _draw_probability,
        ParameterRange(create_bands(1 / 16, 15 / 16, edges=(0.25, 0.5, 0.75))),
        {
            "small-{}": ParameterRange(_SMALL),
            "{}-near-one": ParameterRange(near_one, lambda draw, gap: 1 - gap, "1-{}"),
            "edge": ParameterRange(
                create_point_bands(*filter(support.contains_values, (0.0, 1.0)))
            ),
        },
        draw_nearby=lambda draw, p, distance: p + distance * (min(p, 1 - p) if p < 0.5 else p - 1),
    )


def _draw_probability(draw: PointSampler) -> float:
    sixteenths = draw.sample_uniform(1, 15)
    return round(sixteenths * 4) / 64 if draw.uses_round_numbers else sixteenths / 16


PROBABILITY = _create_probability_type(UNIT_INTERVAL)
NONZERO_PROBABILITY = _create_probability_type(Support("above 0 and at most 1", 0.0, 1.0, (0.0,)))
PROBABILITY_BELOW_ONE = _create_probability_type(
    Support("at least 0 and below 1", 0.0, 1.0, (1.0,))
)

COUNT = ParameterType(
    Support("a whole number from 0 up", low=0.0, excluded=(INF,), is_integer=True),
    lambda draw: draw.sample_magnitude(1, 16) // 1,
    ParameterRange(create_bands(1, 16, edges=(4,)), _floor_value),
    {
        "edge": ParameterRange(create_point_bands(0.0)),
        "large-{}": ParameterRange(
            create_bands(16, INF, edges=(2.0**7, 2.0**12, 2.0**24, 2.0**64)), _floor_value
        ),
    },
    PerturbationType.EXACT,
)
BIT = ParameterType(
    Support("0 or 1", 0.0, 1.0, endpoints_only=True),
    lambda draw: draw.sample_option((0.0, 1.0)),
    ParameterRange(create_point_bands(0.0, 1.0)),
    perturbation=PerturbationType.EXACT,
)
