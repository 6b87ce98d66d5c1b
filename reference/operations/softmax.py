"""The categorical log-partition function and related functions."""

import bisect
import math
from collections.abc import Sequence

from cumulant.reference.core.logit_regimes import LOGIT_REGIMES, LONG_LOGIT_REGIMES
from cumulant.reference.core.operation import (
    FINITE_NONNEGATIVE,
    Argument,
    Index,
    Operation,
    Partials,
    PerturbationType,
)
from cumulant.reference.core.precision import NAN, Real
from cumulant.reference.core.regimes import (
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
    extend_regimes,
    unpack_vector_regimes,
)
from cumulant.reference.special.gibbs import GibbsDistribution


def logsumexp(z: Sequence[Real], counts: Sequence[int]) -> Partials:
    gibbs = GibbsDistribution(z, counts)

    def compute_partial(index: Index) -> Real:
        if not index:
            return gibbs.logsumexp()
        return gibbs.compute_cumulant(index) if gibbs.is_defined else NAN

    return compute_partial


def logaddexp(x: Real, y: Real) -> Partials:
    return logsumexp([x, y], [1, 1])


def log_softmax(z: Sequence[Real], counts: Sequence[int]) -> Partials:
    gibbs = GibbsDistribution(z, counts)

    def compute_partial(index: Index) -> Real:
        if not gibbs.is_defined:
            return NAN
        output, *variables = index
        if not variables:
            return gibbs.gaps[output] - gibbs.log_sum
        if variables == [output]:
            return -gibbs.compute_excess(output, 1, 1)
        return -gibbs.compute_cumulant(index[1:])

    return compute_partial


def weighted_logsumexp(z: Sequence[Real], w: Sequence[Real], counts: Sequence[int]) -> Partials:
    gibbs = GibbsDistribution(z, counts, w)

    def compute_partial(index: Index) -> Real:
        if not index:
            return gibbs.logsumexp()
        if not gibbs.is_defined:
            return NAN
        boundary = bisect.bisect_left(index, len(z))
        z_index, w_index = index[:boundary], tuple([k - len(z) for k in index[boundary:]])
        if not w_index:
            return gibbs.compute_cumulant(z_index)
        # Written with pₖ / wₖ, which stays finite at a zero weight.
        product = gibbs.per_weight[w_index[0]]
        for k in w_index[1:]:
            product *= gibbs.per_weight[k]
        if len(w_index) == 1:
            for k in set(z_index).difference(w_index):
                product *= gibbs.p[k]
            return product * gibbs.compute_cofactor(z_index + w_index) if z_index else product
        if z_index:
            return product * gibbs.compute_excess(z_index[0], 2, w_index.count(z_index[0]))
        return -product if len(w_index) == 2 else 2 * product

    return compute_partial


def _draw_ordinary_weights(draw: PointSampler, z: list[float]) -> list[float]:
    return [draw.sample_magnitude(0.25, 4) for _ in z]


def _draw_one_extreme_weight(draw: PointSampler, weight: float) -> Point:
    z = draw.sample_vector([], lambda: draw.sample_uniform(-4, 4))
    return z, draw.sample_vector([weight], lambda: draw.sample_magnitude(0.25, 4))


def _draw_scaled_weights(draw: PointSampler, scale: float) -> Point:
    z = draw.sample_vector([], lambda: draw.sample_uniform(-4, 4))
    return z, [scale * draw.sample_uniform(0.25, 1) for _ in z]


def _draw_zero_weight_at_maximum(draw: PointSampler, max_logit: float) -> Point:
    z = draw.sample_vector([max_logit], lambda: draw.sample_uniform(-2, 0))
    return z, [0.0 if logit == max_logit else draw.sample_magnitude(0.25, 4) for logit in z]


_EXTREME_WEIGHTS = create_bands(0, EVERYDAY_LOW) + create_bands(
    EVERYDAY_HIGH, math.inf, edges=(2**16, 2**64)
)
_WEIGHT_REGIMES = (
    Regime("zero-weight", "one weight", create_point_bands(0.0), _draw_one_extreme_weight),
    Regime("zero-weight", "its logit", create_bands(1, 2**16), _draw_zero_weight_at_maximum),
    Regime("all-masked", "every weight", create_point_bands(0.0), _draw_scaled_weights),
    Regime("extreme-weight", "one weight", _EXTREME_WEIGHTS, _draw_one_extreme_weight),
    Regime("extreme-weight", "every weight", _EXTREME_WEIGHTS, _draw_scaled_weights),
)

LOGITS = Argument("z", perturbation=PerturbationType.SOFTMAX_LOGIT, vector=True)

LOGADDEXP = Operation(
    "logaddexp",
    "log(exp x + exp y)",
    (
        Argument("x", perturbation=PerturbationType.SOFTMAX_LOGIT),
        Argument("y", perturbation=PerturbationType.SOFTMAX_LOGIT),
    ),
    logaddexp,
    unpack_vector_regimes(LOGIT_REGIMES),
)
LOGSUMEXP = Operation(
    "logsumexp", "log Σ exp zₖ", (LOGITS,), logsumexp, LOGIT_REGIMES, LONG_LOGIT_REGIMES
)
SOFTMAX = Operation(
    "softmax",
    "exp z / Σ exp zₖ",
    (LOGITS,),
    logsumexp,  # the output's index is one more differentiation
    LOGIT_REGIMES,
    LONG_LOGIT_REGIMES,
    vector_valued=True,
)
LOG_SOFTMAX = Operation(
    "log_softmax",
    "z − log Σ exp zₖ",
    (LOGITS,),
    log_softmax,
    LOGIT_REGIMES,
    LONG_LOGIT_REGIMES,
    vector_valued=True,
)
WEIGHTED_LOGSUMEXP = Operation(
    "weighted_logsumexp",
    "log Σ wₖ exp zₖ",
    (LOGITS, Argument("w", FINITE_NONNEGATIVE, vector=True)),
    weighted_logsumexp,
    extend_regimes(LOGIT_REGIMES, {"": _draw_ordinary_weights}) + _WEIGHT_REGIMES,
    extend_regimes(LONG_LOGIT_REGIMES, {"": _draw_ordinary_weights}),
)
