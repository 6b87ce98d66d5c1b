"""Negative log-likelihoods, as functions of the model's output."""

import itertools
import math
from collections.abc import Iterator, Sequence

from mpmath import mp

from cumulant.reference.core.logit_regimes import LOGIT_REGIMES, LONG_LOGIT_REGIMES
from cumulant.reference.core.operation import (
    FINITE_NONNEGATIVE,
    UNIT_INTERVAL,
    Argument,
    Index,
    Operation,
    Partials,
    PerturbationType,
    Support,
    create_scalar_oracle,
)
from cumulant.reference.core.precision import (
    HALF,
    INF,
    NAN,
    ONE,
    ZERO,
    Real,
    add_exactly,
    exp,
    log,
    multiply_exactly,
    subtract_exactly,
    sum_terms,
)
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    COARSE_EDGES,
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
    create_real_line_regimes,
    extend_regimes,
)
from cumulant.reference.operations.logistic import softplus
from cumulant.reference.operations.normal import log_ndtr
from cumulant.reference.operations.softmax import LOGITS
from cumulant.reference.special.gibbs import GibbsDistribution


def bce_with_logits(z: Real, y: Real) -> Iterator[Real]:
    """Yield (1 − y)·softplus(z) + y·softplus(−z), whose terms never cancel, and derivatives."""
    increasing, decreasing = softplus(z), softplus(-z)
    terms = [(subtract_exactly(ONE, y), 1, increasing), (y, -1, decreasing)]
    terms = [term for term in terms if term[0]]
    yield mp.fsum(weight * next(term) for weight, _, term in terms)
    derivatives = [weight * sign * next(term) for weight, sign, term in terms]
    yield mp.tanh(z / 2) / 2 if y == HALF else sum_terms(*derivatives)
    _, sign, term = terms[0]
    yield next(term)
    yield sign * next(term)


_HARD_LABELS = {"y 0": lambda draw, z: 0.0, "y 1": lambda draw, z: 1.0}
_LOSS_EDGES = (*COARSE_EDGES, 6, 12, 20, 40, 88, 104, 512, 704, 768)


def _draw_soft_label(draw: PointSampler, z: float) -> float:
    small = draw.sample_magnitude(2**-12, 0.25)
    return draw.sample_option((small, 1 - small, 0.5, draw.sample_uniform(0.25, 0.75)))


BCE_WITH_LOGITS = Operation(
    "bce_with_logits",
    "softplus(z) − y·z",
    (
        Argument("z", perturbation=PerturbationType.LOGIT),
        Argument("y", UNIT_INTERVAL, PerturbationType.TARGET, differentiable=False),
    ),
    create_scalar_oracle(bce_with_logits),
    extend_regimes(
        create_real_line_regimes("z", edges=_LOSS_EDGES),
        {**_HARD_LABELS, "y soft": _draw_soft_label},
    ),
)


def cross_entropy(z: Sequence[Real], y: Sequence[Real], counts: Sequence[int]) -> Partials:
    gibbs = GibbsDistribution(z, counts)
    masses = list(map(multiply_exactly, y, counts))
    mass = add_exactly(*masses)

    def compute_partial(index: Index) -> Real:
        if not gibbs.is_defined:
            return NAN
        if not index:
            surprisals = (gibbs.log_sum - gap for gap in gibbs.gaps)
            return mp.fdot(pair for pair in zip(masses, surprisals, strict=True) if pair[0])
        if len(index) == 1:
            return gibbs.compute_excess(index[0], mass, y[index[0]])
        return mass * gibbs.compute_cumulant(index)

    return compute_partial


def _draw_one_hot_targets(draw: PointSampler, z: list[float]) -> list[float]:
    single = [k for k, count in enumerate(draw.counts) if count == 1]
    unmasked = [k for k in single if z[k] > -math.inf] or single
    label = draw.sample_option((max(single, key=z.__getitem__), draw.sample_option(unmasked)))
    return [float(k == label) for k in range(draw.length)]


def _draw_soft_targets(draw: PointSampler, z: list[float]) -> list[float]:
    weights = [draw.sample_uniform(0.25, 1) * (logit > -math.inf) for logit in z]
    weight_sum = math.fsum(
        weight * count for weight, count in zip(weights, draw.counts, strict=True)
    )
    return [weight / (weight_sum or 1) for weight in weights]


def _draw_unnormalized_targets(draw: PointSampler, scale: float) -> Point:
    z = draw.sample_vector([], lambda: draw.sample_uniform(-4, 4))
    return z, [scale * draw.sample_uniform(0, 1) for _ in z]


def _draw_masked_target(draw: PointSampler, mask: float) -> Point:
    z = draw.sample_vector([mask], lambda: draw.sample_uniform(-4, 4))
    return z, [float(logit == mask) for logit in z]


_TARGETS = {"y one-hot": _draw_one_hot_targets, "y soft": _draw_soft_targets}

CROSS_ENTROPY = Operation(
    "cross_entropy",
    "−Σ yₖ log_softmax(z)ₖ",
    (
        LOGITS,
        Argument(
            "y", FINITE_NONNEGATIVE, PerturbationType.TARGET, vector=True, differentiable=False
        ),
    ),
    cross_entropy,
    (
        *extend_regimes(LOGIT_REGIMES, _TARGETS),
        Regime(
            "unnormalized",
            "largest y",
            create_bands(0.25, 1, edges=(0.5,)),
            _draw_unnormalized_targets,
        ),
        Regime("masked-target", "its logit", create_point_bands(-math.inf), _draw_masked_target),
    ),
    extend_regimes(LONG_LOGIT_REGIMES, _TARGETS),
)


def poisson_nll(eta: Real, k: Real) -> Iterator[Real]:
    rate = exp(eta)
    yield sum_terms(rate, -k * eta) if k and eta != INF else rate
    yield mp.expm1(eta) if k == 1 else sum_terms(rate, -k)
    yield from itertools.repeat(rate)


def _draw_count_near_rate(draw: PointSampler, eta: float) -> Point:
    with mp.workprec(53):  # the C library's exp differs between machines
        rate, deviation = float(mp.exp(eta)), float(mp.exp(eta / 2))
    return eta, max((rate + deviation * draw.sample_uniform(-2, 2)) // 1, 0.0)


def _draw_rate_for_count(draw: PointSampler, k: float) -> Point:
    return draw.sample_uniform(-8, 8), k // 1


POISSON_NLL = Operation(
    "poisson_nll",
    "exp η − k·η",
    (
        Argument("eta", perturbation=PerturbationType.LOGIT),
        Argument("k", FINITE_NONNEGATIVE, PerturbationType.EXACT, differentiable=False),
    ),
    create_scalar_oracle(poisson_nll),
    (
        *extend_regimes(
            create_real_line_regimes("eta", edges=_LOSS_EDGES),
            {
                "k 0": lambda draw, eta: 0.0,
                "k small": lambda draw, eta: draw.sample_magnitude(1, 32) // 1,
            },
        ),
        Regime("near-fit", "eta", create_bands(1, 704), _draw_count_near_rate),
        Regime("large-count", "k", create_bands(32, math.inf), _draw_rate_for_count),
    ),
)


def gaussian_nll(mu: Real, v: Real, y: Real) -> Partials:
    residual = subtract_exactly(mu, y)
    square = multiply_exactly(residual, residual)

    def compute_partial(index: Index) -> Real:
        mu_order, v_order = index.count(0), index.count(1)
        if not index:
            return sum_terms(log(v), square / v) / 2
        if not mp.isfinite(square) or v == INF:
            return NAN
        if mu_order:
            factor = (residual, ONE, ZERO)[mu_order - 1] * math.factorial(v_order)
        else:
            difference = subtract_exactly(multiply_exactly(square, v_order), v)
            factor = difference * math.factorial(v_order - 1) / 2
        return (-1) ** v_order * factor / v ** (v_order + 1)

    return compute_partial


def _draw_point_with_variance(draw: PointSampler, v: float) -> Point:
    return draw.sample_uniform(-4, 4), v, draw.sample_uniform(-4, 4)


def _draw_scaled_residual(draw: PointSampler, v: float) -> Point:
    return math.sqrt(v) * draw.sample_uniform(-3, 3), v, 0.0


def _draw_point_with_residual(draw: PointSampler, residual: float) -> Point:
    y = draw.sample_option((0.0, draw.sample_uniform(-4, 4)))
    return y + residual, draw.sample_magnitude(0.25, 4), y


def _draw_point_with_offset(draw: PointSampler, offset: float) -> Point:
    return offset, draw.sample_magnitude(0.25, 4), offset + draw.sample_uniform(-4, 4)


_SMALL = create_bands(0, EVERYDAY_LOW)
_LARGE = create_bands(EVERYDAY_HIGH, math.inf)

GAUSSIAN_NLL = Operation(
    "gaussian_nll",
    "½ (log v + (y − μ)² / v)",
    (
        Argument("mu"),
        Argument("v", Support("above 0", low=0.0, excluded=(0.0,))),
        Argument("y", differentiable=False),
    ),
    gaussian_nll,
    (
        Regime(
            "everyday", "v", create_bands(EVERYDAY_LOW, EVERYDAY_HIGH), _draw_point_with_variance
        ),
        Regime("small-variance", "v", _SMALL, _draw_point_with_variance),
        Regime("small-variance", "v", _SMALL, _draw_scaled_residual, "residual to scale"),
        Regime("large-variance", "v", _LARGE, _draw_point_with_variance),
        Regime("large-variance", "v", _LARGE, _draw_scaled_residual, "residual to scale"),
        Regime("near-fit", "mu-y", create_point_bands(0.0) + _SMALL, _draw_point_with_residual),
        Regime("outlier", "mu-y", _LARGE, _draw_point_with_residual),
        Regime(
            "offset", "mu", create_bands(EVERYDAY_HIGH, 2**64, BOTH_SIGNS), _draw_point_with_offset
        ),
    ),
)


def probit_nll(m: Real, y: Real) -> Iterator[Real]:
    sign = 1 if y else -1
    for order, derivative in enumerate(log_ndtr(sign * m)):
        yield -(sign**order) * derivative


PROBIT_NLL = Operation(
    "probit_nll",
    "−log Φ((2y − 1)·m)",
    (
        Argument("m"),
        Argument(
            "y",
            Support("0 or 1", 0, 1, endpoints_only=True),
            PerturbationType.EXACT,
            differentiable=False,
        ),
    ),
    create_scalar_oracle(probit_nll),
    extend_regimes(create_real_line_regimes("m", edges=_LOSS_EDGES), _HARD_LABELS),
)
