"""The normalizers of the Beta and Dirichlet distributions."""

import math
from collections.abc import Sequence

from mpmath import mp

from cumulant.reference.core.operation import NONNEGATIVE, Argument, Index, Operation, Partials
from cumulant.reference.core.precision import (
    INF,
    NAN,
    ZERO,
    Real,
    add_exactly,
    multiply_exactly,
    subtract_exactly,
    sum_terms,
)
from cumulant.reference.core.regimes import (
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
    unpack_vector_regimes,
)
from cumulant.reference.special.polygamma import log_gamma_derivative, log_gamma_increment


def log_multibeta(alpha: Sequence[Real], counts: Sequence[int]) -> Partials:
    if not all(alpha) or any(map(mp.isinf, alpha)):
        limit = _get_boundary_value(alpha, counts)
        return lambda index: NAN if index else limit
    concentration = add_exactly(*map(multiply_exactly, alpha, counts))
    complements = [subtract_exactly(concentration, entry) for entry in alpha]

    def compute_increment(order: int, k: int) -> Real:
        return log_gamma_increment(order, alpha[k], complements[k])

    def compute_partial(index: Index) -> Real:
        if len(set(index)) > 1:
            return -log_gamma_derivative(len(index), concentration)
        if index:
            return -compute_increment(len(index), index[0])
        # The largest entry is paired with the sum, because their log Γ terms may nearly cancel.
        argmax = alpha.index(max(alpha))
        others = (
            multiply_exactly(count - (k == argmax), log_gamma_derivative(0, entry))
            for k, (entry, count) in enumerate(zip(alpha, counts, strict=True))
        )
        return sum_terms(*others, -compute_increment(0, argmax))

    return compute_partial


def _get_boundary_value(alpha: Sequence[Real], counts: Sequence[int]) -> Real:
    if sum(counts) == 1:
        return ZERO
    if ZERO in alpha:
        return NAN if INF in alpha else INF
    return -INF


def log_beta(a: Real, b: Real) -> Partials:
    return log_multibeta([a, b], [1, 1])


def _draw_among_ordinary(draw: PointSampler, a: float) -> Point:
    return (draw.sample_vector([a], lambda: draw.sample_magnitude(0.25, EVERYDAY_HIGH)),)


def _draw_similar_entries(draw: PointSampler, a: float) -> Point:
    return (draw.sample_vector([a], lambda: a * draw.sample_uniform(0.5, 1)),)


def _repeat_entry(draw: PointSampler, a: float) -> Point:
    return ([a] * draw.length,)


def _draw_reciprocal_entries(draw: PointSampler, a: float) -> Point:
    return (draw.sample_vector([a], lambda: draw.sample_uniform(1, 4) / a),)


def _draw_large_unequal_entries(draw: PointSampler, a: float) -> Point:
    return (draw.sample_vector([a], lambda: draw.sample_magnitude(EVERYDAY_HIGH, a)),)


_ORDINARY = create_bands(EVERYDAY_LOW, EVERYDAY_HIGH, edges=(0.25, 0.5, 1, 1.5, 2, 3, 4, 6))
_SMALL = create_bands(0, EVERYDAY_LOW)
_LARGE = create_bands(EVERYDAY_HIGH, math.inf)

_REGIMES = (
    Regime("everyday", "one entry", _ORDINARY, _draw_among_ordinary),
    Regime("tie", "every entry", create_bands(EVERYDAY_LOW, 128), _repeat_entry),
    Regime("one-small", "smallest", _SMALL, _draw_among_ordinary),
    Regime("all-small", "largest", _SMALL, _draw_similar_entries),
    Regime("one-large", "largest", _LARGE, _draw_among_ordinary),
    Regime("all-large", "largest", _LARGE, _draw_similar_entries),
    Regime("all-large", "largest", _LARGE, _draw_large_unequal_entries, "unequal"),
    Regime("huge-ratio", "largest", _LARGE, _draw_reciprocal_entries),
    Regime("edge", "smallest", create_point_bands(0.0), _draw_among_ordinary),
)

LOG_BETA = Operation(
    "log_beta",
    "log Γ(a) + log Γ(b) − log Γ(a + b)",
    (Argument("a", NONNEGATIVE), Argument("b", NONNEGATIVE)),
    log_beta,
    unpack_vector_regimes(_REGIMES),
)
LOG_MULTIBETA = Operation(
    "log_multibeta",
    "Σ log Γ(αₖ) − log Γ(Σ αₖ)",
    (Argument("alpha", NONNEGATIVE, vector=True),),
    log_multibeta,
    _REGIMES,
    long_regimes=(
        Regime("long", "every entry", create_point_bands(1.0, 0.5), _repeat_entry),
        Regime(
            "long", "one entry", create_bands(EVERYDAY_LOW, 8, edges=(1,)), _draw_among_ordinary
        ),
    ),
)
