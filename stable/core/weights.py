"""From logits to gaps, exponentials and weights.

A gap is a logit minus the maximum of its vector. A weight is a probability times `WEIGHT_SCALE` in
a framework that flushes subnormal numbers to zero, and the probability itself in any other. The
scale keeps terms that are subnormal although their sum is not.
"""

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import Array

WEIGHT_SCALE = 2.0**24
MIN_GAP = -2000.0  # below it, every weight is 0 in every dtype
_LARGE_SEED = 2.0**20


def unscale(xp: ArrayBackend, x: Array) -> Array:
    """Return `x` converted from the scale of weights to that of probabilities."""
    return x * (1 / WEIGHT_SCALE) if xp.flushes_subnormals else x


def scale_seed(xp: ArrayBackend, seed: Array) -> tuple[Array, Array]:
    """Return `seed` times a factor for each vector, and that factor.

    The factor is 1, or 1 / `WEIGHT_SCALE` where a product with weights could overflow.
    """
    if not xp.flushes_subnormals:
        return seed, 1.0
    magnitude = xp.max(abs(seed))
    factor = xp.where(magnitude > _LARGE_SEED, 1 / WEIGHT_SCALE, create_ones(xp, magnitude))
    return seed * factor, factor


def create_ones(xp: ArrayBackend, x: Array) -> Array:
    """Return an array like `x` that is 1, or NaN where `x` is NaN."""
    return xp.clip(x, 1.0, 1.0)


def compute_mean(xp: ArrayBackend, weights: Array, x: Array) -> Array:
    """Return Σ p·x for the probabilities p of `weights`. `x` is bounded, or from `scale_seed`."""
    return unscale(xp, xp.sum(weights * x))


def compute_gaps(xp: ArrayBackend, z: Array, maximum: Array) -> Array:
    """Return z − `maximum`, which is 0 for a logit of +∞, and −∞ for a logit of −∞."""
    return xp.zero_nan_(z - xp.clip(maximum, low=-xp.get_max_finite(z)))


def compute_half_gaps(xp: ArrayBackend, z: Array, maximum: Array) -> Array:
    """Return half of each gap, which cannot overflow."""
    half_gaps = z * 0.5
    half_gaps -= xp.clip(maximum, low=-xp.get_max_finite(z)) * 0.5
    return xp.zero_nan_(half_gaps)


def exponentiate_(xp: ArrayBackend, gaps: Array, maximum: Array) -> Array:
    """Return exp(`gaps`) on the scale of weights."""
    if not xp.flushes_subnormals:
        return xp.exp_rounded_(gaps)
    # With a constant scale, a compiler could multiply the roots first, and flush their product.
    root = xp.exp(gaps * 0.5)
    return root * (create_ones(xp, maximum) * WEIGHT_SCALE) * root


def compute_exponentials(xp: ArrayBackend, z: Array, maximum: Array) -> Array:
    """Return exp(z − `maximum`) on the scale of weights."""
    # Unlike `compute_gaps` this needs no mask, which torch.compile would store for backward.
    limit = xp.get_max_finite(z)
    gaps = xp.clip_(z - xp.clip(maximum, -limit, limit), high=0.0)
    return exponentiate_(xp, gaps, maximum)


def compute_normalizer(xp: ArrayBackend, total: Array, maximum: Array) -> Array:
    """Return `total`, but 1 for a vector that is all masked, and NaN where `maximum` is NaN."""
    return xp.clip(total, low=1.0) * create_ones(xp, maximum)


def compute_weights(xp: ArrayBackend, z: Array) -> Array:
    """Return the weights of the logits `z`."""
    maximum = xp.max(z)
    weights = compute_exponentials(xp, z, maximum)
    weights /= compute_normalizer(xp, unscale(xp, xp.sum(weights)), maximum)
    return weights


def compute_excess_(xp: ArrayBackend, exponentials: Array, maximum: Array) -> Array:
    """Return Σ exp(gaps) − 1. Terms equal to 1 are counted separately, and so absorb nothing."""
    total = unscale(xp, xp.sum(exponentials))
    if xp.flushes_subnormals:
        fractions = xp.where(exponentials < WEIGHT_SCALE, exponentials, 0.0)
    else:
        fractions = xp.frac_(exponentials)
    fraction_sum = unscale(xp, xp.sum(fractions))
    tie_count = xp.clip(xp.floor(total - fraction_sum - 0.5), low=0.0)
    return (fraction_sum + tie_count) * create_ones(xp, maximum)


def compute_log_sum(xp: ArrayBackend, z: Array, maximum: Array) -> Array:
    """Return log Σ exp(z − `maximum`), with a small relative error also near 0."""
    return xp.log1p(compute_excess_(xp, compute_exponentials(xp, z, maximum), maximum))
