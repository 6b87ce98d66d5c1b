"""Vector and matrix parameter types of families."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from mpmath import libmp, mp

from cumulant.reference.core.logit_regimes import LOGIT_REGIMES
from cumulant.reference.core.operation import PerturbationType, Support
from cumulant.reference.core.regimes import PointSampler, Regime, create_bands, create_point_bands
from cumulant.reference.families.parameters import (
    ABOVE_MINUS_ONE,
    BIT,
    COUNT,
    LOGIT_BELOW_INFINITY,
    POSITIVE,
    PROBABILITY,
    REAL,
    ParameterRange,
    ParameterType,
)
from cumulant.reference.symbolic.matrices import expand_triangle, generate_pivots


def _create_vector_type(scalar_type: ParameterType) -> ParameterType:
    """Return the type of vectors of `scalar_type`.

    Each extreme range is applied to one entry among ordinary ones, and to all entries at once.
    """

    def apply_to_one_entry(value_range: ParameterRange) -> ParameterRange:
        def draw_vector(draw: PointSampler, x: float) -> list[float]:
            return draw.sample_vector(
                [value_range.draw_value(draw, x)], lambda: scalar_type.draw_ordinary(draw)
            )

        return ParameterRange(value_range.bands, draw_vector, f"one {value_range.coordinate}")

    def apply_to_all_entries(value_range: ParameterRange) -> ParameterRange:
        def draw_vector(draw: PointSampler, x: float) -> list[float]:
            return draw.sample_vector(
                [], lambda: value_range.draw_value(draw, x * draw.sample_uniform(0.5, 1))
            )

        return ParameterRange(value_range.bands, draw_vector, f"every {value_range.coordinate}")

    return replace(
        scalar_type,
        draw_ordinary=lambda draw: draw.sample_vector([], lambda: scalar_type.draw_ordinary(draw)),
        everyday=apply_to_one_entry(scalar_type.everyday),
        extremes={
            f"{prefix}-{name}": lift_range(value_range)
            for name, value_range in scalar_type.extremes.items()
            for prefix, lift_range in (("one", apply_to_one_entry), ("all", apply_to_all_entries))
        },
        vector=True,
        draw_nearby=lambda draw, v, d: [
            scalar_type.draw_nearby(draw, x, d * draw.sample_uniform(-1, 1)) for x in v
        ],
    )


def _add_constraint(support: Support, text: str, rule: Any) -> Support:
    return replace(support, vector_constraint=(text, rule))


REALS, POSITIVES, ABOVE_MINUS_ONES = map(_create_vector_type, (REAL, POSITIVE, ABOVE_MINUS_ONE))


def _create_logit_range(regime: Regime) -> ParameterRange:
    bands = regime.bands[:: 1 + len(regime.bands) // 6]
    return ParameterRange(
        bands, lambda draw, x: regime.build_point(draw, x)[0], f"{regime.coordinate} of {{}}"
    )


_LOGIT_RANGES = {
    regime.name: _create_logit_range(regime)
    for regime in reversed(LOGIT_REGIMES)
    if regime.name not in ("all-masked", "infinite", "near-tie", "spread")
}
FREE_LOGITS = _create_vector_type(LOGIT_BELOW_INFINITY)
LOGITS = replace(
    FREE_LOGITS,
    support=_add_constraint(
        FREE_LOGITS.support, "have an entry above −∞", lambda z: max(z) > -math.inf
    ),
    everyday=_LOGIT_RANGES.pop("everyday"),
    extremes=dict(reversed(_LOGIT_RANGES.items())),
    perturbation=PerturbationType.SOFTMAX_LOGIT,
)


def project_onto_simplex(draw: PointSampler, weights: Sequence[float]) -> list[float]:
    """Return probabilities proportional to `weights`, rounded to the dtype of `draw`.

    Their sum is exactly 1, apart from entries below the machine epsilon.
    """
    weight_sum, spacing = (
        math.fsum(weights),
        1 / 64 if draw.uses_round_numbers else draw.dtype.eps / 2,
    )
    p = [weight / weight_sum for weight in weights]
    p = [round(p_k / spacing) * spacing or float(draw.dtype.round(p_k)) for p_k in p]
    argmax = p.index(max(p))
    p[argmax] = 1 - math.fsum(p[:argmax] + p[argmax + 1 :])
    return p


def _draw_probabilities(draw: PointSampler, weight: float) -> list[float]:
    return project_onto_simplex(
        draw, draw.sample_vector([weight], lambda: draw.sample_uniform(1, 4) / 4)
    )


def _draw_dominant_probability(draw: PointSampler, remainder: float) -> list[float]:
    ulp_counts = [
        max(round(remainder * draw.sample_uniform(0.25, 1) / draw.dtype.eps), 1)
        for _ in draw.counts
    ]
    return project_onto_simplex(
        draw, draw.sample_vector([1.0], lambda: ulp_counts.pop() * draw.dtype.eps)
    )


# Probabilities are divided by their sum, so that their gradient is uniquely defined.
PROBABILITIES = ParameterType(
    _add_constraint(PROBABILITY.support, "have an entry above 0", any),
    lambda draw: _draw_probabilities(draw, 0.5),
    ParameterRange(
        create_bands(1 / 16, 2, edges=(0.25, 1)), _draw_probabilities, "one weight of {}"
    ),
    {
        "tie": ParameterRange(
            create_point_bands(1.0), lambda draw, x: [x / draw.length] * draw.length, "sum of {}"
        ),
        "small-{}": ParameterRange(
            PROBABILITY.extremes["small-{}"].bands, _draw_probabilities, "one {}"
        ),
        "{}-near-one": ParameterRange(
            create_bands(2**-53, 2**-6, edges=(2**-24,)), _draw_dominant_probability, "1-max {}"
        ),
        "edge": ParameterRange(create_point_bands(0.0), _draw_probabilities, "one {}"),
    },
    vector=True,
    draw_nearby=lambda draw, p, d: project_onto_simplex(
        draw, [x * (1 + d * draw.sample_uniform(-1, 1)) for x in p]
    ),
)


def _has_unit_sum(x: Sequence[Any]) -> bool:
    return abs(math.fsum(x) - 1) < 0.02  # allows bfloat16 rounding; x is not renormalized


SIMPLEX_POINT = replace(
    PROBABILITIES, support=_add_constraint(PROBABILITY.support, "sum to 1", _has_unit_sum)
)
ONE_HOT = ParameterType(
    _add_constraint(BIT.support, "hold a single 1", lambda y: sum(y) == 1),
    lambda draw: draw.sample_vector([1.0], lambda: 0.0),
    ParameterRange(()),
    perturbation=PerturbationType.EXACT,
    vector=True,
)
AT_MOST_ONE_HOT = replace(
    ONE_HOT, support=_add_constraint(BIT.support, "hold at most one 1", lambda y: sum(y) <= 1)
)
COUNTS = replace(_create_vector_type(COUNT), extremes={})


def _is_definite(triangle: Sequence[Any], sign: int) -> bool:
    exact = [sign * Fraction(*libmp.to_rational(mp.convert(x)._mpf_)) for x in triangle]
    return all(pivot > 0 for pivot in generate_pivots(expand_triangle(exact)))


def _draw_covariance(
    draw: PointSampler, correlation_gap: float, scales: Sequence[float]
) -> list[float]:
    """Return the lower triangle of a covariance matrix with standard deviations `scales`.

    Correlations are near ±(1 − correlation_gap), so the condition number is near its reciprocal.
    """
    loadings = [draw.sample_option((-1, 1)) * scale for scale in scales]
    return [
        a * b * (1 - correlation_gap * (i != j) * draw.sample_uniform(0.75, 1))
        for i, a in enumerate(loadings)
        for j, b in enumerate(loadings[: i + 1])
    ]


def _draw_scales(draw: PointSampler, variance: float = 1.0) -> list[float]:
    return draw.sample_vector([], lambda: math.sqrt(variance) * draw.sample_uniform(0.5, 1))


def _draw_correlated_covariance(draw: PointSampler, correlation_gap: float) -> list[float]:
    # The lower limit keeps a Cholesky factorization in this dtype from failing.
    return _draw_covariance(draw, max(correlation_gap, 32 * draw.dtype.eps), _draw_scales(draw))


def _draw_scaled_covariance(draw: PointSampler, variance: float) -> list[float]:
    return _draw_covariance(draw, 0.5, _draw_scales(draw, variance))


def _draw_graded_covariance(draw: PointSampler, variance: float) -> list[float]:
    return _draw_covariance(
        draw, 0.5, draw.sample_vector([math.sqrt(variance)], lambda: draw.sample_uniform(0.5, 1))
    )


_EXTREME_VARIANCES = create_bands(2**-100, 2**-4, edges=(2**-24,)) + create_bands(
    16, 2**100, edges=(2**24,)
)
COVARIANCE = ParameterType(
    _add_constraint(REAL.support, "be positive definite", lambda s: _is_definite(s, 1)),
    lambda draw: _draw_scaled_covariance(draw, 1.0),
    ParameterRange(create_bands(1 / 4, 8, edges=(1,)), _draw_scaled_covariance, "scale of {}"),
    {
        "ill-conditioned": ParameterRange(
            create_bands(2**-46, 2**-4, edges=(2**-30, 2**-18, 2**-10)),
            _draw_correlated_covariance,
            "1-correlation of {}",
        ),
        "graded": ParameterRange(_EXTREME_VARIANCES, _draw_graded_covariance, "one variance of {}"),
        "extreme-scale": ParameterRange(_EXTREME_VARIANCES, _draw_scaled_covariance, "scale of {}"),
    },
    vector=True,
    triangle=True,
    draw_nearby=lambda draw, triangle, distance: [entry * (1 + distance) for entry in triangle],
)


def _negate_range(value_range: ParameterRange) -> ParameterRange:
    return replace(
        value_range,
        draw_value=lambda draw, x: [-entry for entry in value_range.draw_value(draw, x)],
    )


NEGATIVE_DEFINITE = replace(
    COVARIANCE,
    support=_add_constraint(REAL.support, "be negative definite", lambda s: _is_definite(s, -1)),
    draw_ordinary=lambda draw: [-entry for entry in COVARIANCE.draw_ordinary(draw)],
    everyday=_negate_range(COVARIANCE.everyday),
    extremes={
        name: _negate_range(value_range) for name, value_range in COVARIANCE.extremes.items()
    },
)
