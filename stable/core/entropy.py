"""The entropy and the Kullback-Leibler divergence of categorical distributions, from logits.

Both are sums of terms that are never negative. With r = log p − log q, the divergence is
Σ p·(r − 1 + exp(−r)), whose terms are computed by a series where |r| < 1.
"""

import math

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.categorical import get_weights
from cumulant.stable.core.cumulants import multiply_covariance
from cumulant.stable.core.rules import (
    Array,
    create_constant_jacobian,
    create_reduction_jacobian,
    create_symmetric_jacobian,
    define_rule,
)
from cumulant.stable.core.weights import (
    MIN_GAP,
    compute_excess_,
    compute_exponentials,
    compute_gaps,
    compute_half_gaps,
    compute_mean,
    create_ones,
    exponentiate_,
    scale_seed,
    unscale,
)

# The series of (r − 1 + exp(−r)) / r², highest power first.
_SERIES = {
    dtype: [(-1) ** k / math.factorial(k + 2) for k in reversed(range(term_count))]
    for dtype, term_count in (("float32", 9), ("float64", 17))
}


# The covariance is invariant to a shift of its seed, so the Jacobians of its seeds omit the shift.
@define_rule(create_constant_jacobian(-1))
def _negate_gaps(xp: ArrayBackend, z: Array) -> Array:
    """Return the negated gaps of `z`, clipped to be finite."""
    return xp.multiply_(xp.clip_(compute_gaps(xp, z, xp.max(z)), low=MIN_GAP), -1)


@define_rule(
    create_reduction_jacobian(
        lambda xp, _, z: multiply_covariance(xp, z, get_weights(xp, z), _negate_gaps(xp, z))
    )
)
def categorical_entropy(xp: ArrayBackend, z: Array) -> Array:
    maximum = xp.max(z)
    gaps = xp.clip_(compute_gaps(xp, z, maximum), low=MIN_GAP)
    exponentials = exponentiate_(xp, gaps + 0, maximum)
    gap_sum = compute_mean(xp, exponentials, gaps)
    excess = compute_excess_(xp, exponentials, maximum)
    return xp.log1p(excess) - gap_sum / (1 + excess)


def _normalize(xp: ArrayBackend, z: Array) -> tuple[Array, Array, Array]:
    """Return the weights of `z`, half of its gaps, and log Σ exp(gaps)."""
    maximum = xp.max(z)
    weights = compute_exponentials(xp, z, maximum)
    excess = compute_excess_(xp, weights + 0, maximum)
    weights /= 1 + excess
    return weights, compute_half_gaps(xp, z, maximum), xp.log1p(excess)


def _compare(xp: ArrayBackend, z_p: Array, z_q: Array) -> tuple[Array, Array, Array, Array]:
    """Return the weights of p and of q, r / 2 clipped to be finite, and the maximum of r / 2."""
    p, half_ratio, log_sum_p = _normalize(xp, z_p)
    q, half_gaps_q, log_sum_q = _normalize(xp, z_q)
    half_ratio -= half_gaps_q
    half_ratio = xp.zero_nan_(half_ratio)  # a class that is masked in both
    half_ratio -= (log_sum_p - log_sum_q) * 0.5
    return p, q, xp.clip(half_ratio, MIN_GAP, xp.get_max_finite(z_p)), xp.max(half_ratio)


def _expand_series(xp: ArrayBackend, p: Array, q: Array, half_ratio: Array) -> tuple[Array, ...]:
    """Return q − p + p·r, r and 0 where |r| < 1, and elsewhere q − p, 0 and r / 2."""
    is_large = xp.floor(xp.clip(abs(half_ratio) * 2, high=1.0))
    large_half_ratio = half_ratio * is_large
    ratio = xp.multiply_(half_ratio - large_half_ratio, 2)
    terms = xp.evaluate_polynomial(_SERIES[str(xp.get_dtype(p))], ratio)
    terms = xp.multiply_(xp.multiply_(xp.multiply_(terms, p), ratio), ratio)
    return xp.subtract_product_(terms, p - q, is_large), ratio, large_half_ratio


def _indicate_support(xp: ArrayBackend, weights: Array) -> Array:
    """Return 1 for each vector of `weights`, or 0 where all its logits are masked."""
    return xp.sign(xp.max(weights))


@define_rule(create_constant_jacobian(0.5), create_constant_jacobian(-0.5))
def _halve_log_ratio(xp: ArrayBackend, z_p: Array, z_q: Array) -> Array:
    """Return r / 2, which cannot overflow, plus a constant for each vector.

    The gaps of `z_q` are relative to a class that p supports. The maximum of `z_q` may be so far
    above all of those that it would absorb their differences.
    """
    limit = xp.get_max_finite(z_p)
    half_ratio = compute_half_gaps(xp, z_p, xp.max(z_p))
    reference = xp.max(xp.where(half_ratio < -0.6 * math.log(limit), -math.inf, z_q))
    half_ratio -= compute_half_gaps(xp, z_q, reference)
    half_ratio = xp.clip_(xp.zero_nan_(half_ratio), MIN_GAP, limit)
    return xp.multiply_(half_ratio, create_ones(xp, xp.max(z_q)))


def _compute_gradient_in_p(xp: ArrayBackend, _: Array, z_p: Array, z_q: Array) -> Array:
    """Return p·(r − Σ p·r)."""
    half_ratio = _halve_log_ratio(xp, z_p, z_q)
    # The factor 2 is applied first, so that no result is flushed, except where it could overflow.
    maximum = xp.max(xp.stop_gradient(half_ratio))
    factor = xp.where(maximum > xp.get_max_finite(z_p) / 4, 2.0, create_ones(xp, maximum))
    seed = half_ratio * (2 / factor)
    return xp.multiply_(multiply_covariance(xp, z_p, get_weights(xp, z_p), seed), factor)


@define_rule(
    create_symmetric_jacobian(
        lambda xp, seed, _, z, z_q: -multiply_covariance(xp, z, get_weights(xp, z), seed)
    ),
    create_symmetric_jacobian(
        lambda xp, seed, _, z_p, z: multiply_covariance(xp, z, get_weights(xp, z), seed)
    ),
)
def _subtract_probabilities(xp: ArrayBackend, z_p: Array, z_q: Array) -> Array:
    """Return q − p."""
    p, q, half_ratio, _ = _compare(xp, z_p, z_q)
    terms, ratio, _ = _expand_series(xp, p, q, half_ratio)
    difference = xp.subtract_product_(terms, p, ratio)
    # The exact sum is 0. The computed one is the rounding error that all entries of r share.
    difference = xp.subtract_product_(difference, p, unscale(xp, xp.sum(difference)))
    return xp.multiply_(difference, unscale(xp, _indicate_support(xp, p)))


@define_rule(
    create_reduction_jacobian(_compute_gradient_in_p),
    create_reduction_jacobian(lambda xp, _, z_p, z_q: _subtract_probabilities(xp, z_p, z_q)),
)
def categorical_kl(xp: ArrayBackend, z_p: Array, z_q: Array) -> Array:
    p, q, half_ratio, max_half_ratio = _compare(xp, z_p, z_q)
    terms, ratio, large_half_ratio = _expand_series(xp, p, q, half_ratio)
    total = unscale(xp, xp.sum(terms))
    # An error that all entries of r share adds half of its square.
    shared_error = total - compute_mean(xp, p, ratio)
    scaled, factor = scale_seed(xp, large_half_ratio)
    total = total + compute_mean(xp, p, scaled) * (2 / factor) - shared_error * shared_error * 0.5
    total = xp.where(max_half_ratio > xp.get_max_finite(z_p), max_half_ratio, total)
    return xp.clip(total, low=0.0) * _indicate_support(xp, p)
