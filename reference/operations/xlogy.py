"""x·log y and x·log(1 + y), which are 0 where x = 0."""

import math

from mpmath import mp

from cumulant.reference.core.operation import (
    NONNEGATIVE,
    Argument,
    Index,
    Operation,
    Partials,
    Support,
)
from cumulant.reference.core.precision import NAN, ONE, ZERO, Real, add_exactly, log
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    MagnitudeRange,
    PointBuilder,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
)


def xlogy(x: Real, y: Real) -> Partials:
    logarithm = log(y)
    is_singular = mp.isinf(logarithm) or mp.isinf(x)

    def compute_partial(index: Index) -> Real:
        x_order, y_order = index.count(0), index.count(1)
        if not x and not x_order:
            return ZERO
        if is_singular and index:
            return NAN
        factor = (x, ONE, ZERO, ZERO)[x_order]
        if not y_order:
            return factor * logarithm
        return -factor * math.factorial(y_order - 1) * (-1 / y) ** y_order

    return compute_partial


def xlog1py(x: Real, y: Real) -> Partials:
    return xlogy(x, add_exactly(ONE, y))


def _draw_ordinary_x(draw: PointSampler) -> float:
    return draw.sample_option(BOTH_SIGNS) * draw.sample_magnitude(0.25, EVERYDAY_HIGH)


def _create_y_builder(offset: float = 0.0) -> PointBuilder:
    return lambda draw, y: (_draw_ordinary_x(draw), offset + y)


def _draw_ordinary_y(draw: PointSampler, x: float) -> tuple[float, float]:
    return x, draw.sample_magnitude(0.25, EVERYDAY_HIGH)


def _draw_proportional_x(draw: PointSampler, y: float) -> tuple[float, float]:
    return y * draw.sample_uniform(0.25, 1), y


_ORDINARY = create_bands(EVERYDAY_LOW, EVERYDAY_HIGH)
_SMALL = create_bands(0, EVERYDAY_LOW)
_LARGE = create_bands(EVERYDAY_HIGH, math.inf)


def _create_shared_regimes(edge: float, small_y: tuple[MagnitudeRange, ...]) -> tuple[Regime, ...]:
    return (
        Regime("everyday", "y", _ORDINARY, _create_y_builder()),
        Regime(
            "zero-coefficient", "y", _ORDINARY + create_point_bands(edge), lambda _, y: (0.0, y)
        ),
        Regime("edge", "y", create_point_bands(edge), _create_y_builder()),
        Regime("small-y", "y", small_y, _create_y_builder()),
        Regime("small-y", "y", _SMALL, _draw_proportional_x, "x alike"),
        Regime("small-y", "y", _SMALL, lambda _, y: (0.0, y), "x 0"),
        Regime("large-y", "y", _LARGE, _create_y_builder()),
        Regime("large-y", "y", _LARGE, _draw_proportional_x, "x alike"),
        Regime("small-x", "x", _SMALL, _draw_ordinary_y),
        Regime("large-x", "x", _LARGE, _draw_ordinary_y),
    )


XLOGY = Operation(
    "xlogy",
    "x·log y, and 0 where x = 0",
    (Argument("x"), Argument("y", NONNEGATIVE)),
    xlogy,
    (
        *_create_shared_regimes(0.0, _SMALL),
        Regime(
            "near-one",
            "y-1",
            create_point_bands(0.0) + create_bands(2**-53, 2**-4, BOTH_SIGNS),
            _create_y_builder(1.0),
        ),
    ),
)
XLOG1PY = Operation(
    "xlog1py",
    "x·log(1 + y), and 0 where x = 0",
    (Argument("x"), Argument("y", Support("at least −1", low=-1.0))),
    xlog1py,
    (
        *_create_shared_regimes(
            -1.0, create_point_bands(0.0) + create_bands(0, EVERYDAY_LOW, BOTH_SIGNS)
        ),
        Regime(
            "everyday",
            "y",
            create_bands(EVERYDAY_LOW, 15 / 16, (-1,), (0.25, 0.5)),
            _create_y_builder(),
        ),
        Regime("near-edge", "y+1", create_bands(2**-53, EVERYDAY_LOW), _create_y_builder(-1.0)),
    ),
)
