"""The regimes of a vector of logits, which the softmax family shares."""

import math

from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    TAIL_END,
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
)


def _sample_scattered(draw: PointSampler, largest: float) -> Point:
    """Return logits that include `largest`, with the others no larger in magnitude."""
    return (draw.sample_vector([largest], lambda: largest * draw.sample_uniform(-1, 1)),)


def _sample_with_outlier(draw: PointSampler, outlier: float) -> Point:
    """Return logits that include `outlier`, with the others from −2 to 2."""
    return (draw.sample_vector([outlier], lambda: draw.sample_uniform(-2, 2)),)


def _sample_tied(draw: PointSampler, maximum: float) -> Point:
    """Return logits of which at least two equal `maximum`."""
    return (
        draw.sample_vector(
            [maximum, maximum],
            lambda: maximum - draw.sample_option((0, draw.sample_uniform(0.25, 4))),
        ),
    )


def _sample_nearly_tied(draw: PointSampler, gap: float) -> Point:
    """Return logits that lie within `gap` of their maximum."""
    maximum = draw.sample_option((0, draw.sample_uniform(-2, 2)))
    return (draw.sample_vector([maximum], lambda: maximum - gap * draw.sample_uniform(0.5, 1)),)


def _sample_with_offset(draw: PointSampler, offset: float) -> Point:
    """Return logits that lie up to 4 below `offset`."""
    return (draw.sample_vector([offset], lambda: offset - draw.sample_uniform(0, 4)),)


def _sample_masked(draw: PointSampler, unmasked: float) -> Point:
    """Return logits that include `unmasked` and −∞."""

    def sample_entry() -> float:
        return draw.sample_option(
            (-math.inf, unmasked - draw.sample_uniform(0, 4), unmasked + draw.sample_uniform(0, 4))
        )

    return (draw.sample_vector([unmasked, -math.inf], sample_entry),)


def _sample_constant(draw: PointSampler, level: float) -> Point:
    """Return logits that all equal `level`."""
    return ([level] * draw.length,)


def _sample_dominant_first(draw: PointSampler, gap: float) -> Point:
    """Return logits whose first is 0, and `gap` above all the others."""
    return ([0.0] + [-gap] * (draw.length - 1),)


_ORDINARY = create_bands(EVERYDAY_LOW, EVERYDAY_HIGH, BOTH_SIGNS, edges=(1, 2, 4))
_TAIL_EDGES = (12, 16, 24, 32, 48, 64, 88, 104, 128, 512, 704, 768)
_FAR_EDGES = (2.0**16, 2.0**24, 2.0**64, 2.0**128, 2.0**512)
_TAIL = (EVERYDAY_HIGH, TAIL_END)
_FAR = (TAIL_END, math.inf)

LOGIT_REGIMES = (
    Regime("everyday", "largest", _ORDINARY, _sample_scattered),
    Regime(
        "tie",
        "top",
        create_point_bands(0.0) + create_bands(EVERYDAY_LOW, 8, BOTH_SIGNS, ()),
        _sample_tied,
    ),
    Regime(
        "near-tie",
        "gap",
        create_bands(0, EVERYDAY_LOW, edges=(2**-64, 2**-24, 2**-8)),
        _sample_nearly_tied,
    ),
    Regime("dominant", "top", create_bands(*_TAIL, edges=_TAIL_EDGES), _sample_with_outlier),
    Regime("negligible", "lowest", create_bands(*_TAIL, (-1,), _TAIL_EDGES), _sample_with_outlier),
    Regime("spread", "largest", create_bands(*_TAIL, BOTH_SIGNS, (32, 128)), _sample_scattered),
    Regime(
        "huge-gap", "outlier", create_bands(*_FAR, BOTH_SIGNS, _FAR_EDGES), _sample_with_outlier
    ),
    Regime(
        "huge-gap", "largest", create_bands(*_FAR, edges=_FAR_EDGES), _sample_scattered, "spread"
    ),
    Regime("offset", "top", create_bands(EVERYDAY_HIGH, 2**16, BOTH_SIGNS), _sample_with_offset),
    Regime("huge-offset", "top", create_bands(2**16, math.inf, BOTH_SIGNS), _sample_with_offset),
    Regime(
        "masked", "kept", create_bands(EVERYDAY_LOW, TAIL_END, BOTH_SIGNS, (8,)), _sample_masked
    ),
    Regime("all-masked", "every logit", create_point_bands(-math.inf), _sample_constant),
    Regime("infinite", "top", create_point_bands(math.inf), _sample_with_outlier),
)

LONG_LOGIT_REGIMES = (
    Regime("long", "every logit", create_point_bands(0.0), _sample_constant),
    Regime("long", "largest", create_bands(1, 4, edges=()), _sample_scattered),
    Regime("long", "lead of the first", create_bands(0.5, 24, edges=(8,)), _sample_dominant_first),
)
