"""Log-sum-exp, softmax and cross-entropy.

The largest term, or the term of the label, is excluded from each sum, so that it does not absorb
the others. `cumulants` has the derivatives.
"""

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.cumulants import multiply_covariance, subtract_mean, subtract_total
from cumulant.stable.core.rules import (
    Array,
    Jacobian,
    Rule,
    create_reduction_jacobian,
    create_symmetric_jacobian,
    define_rule,
    get_precomputed_value,
)
from cumulant.stable.core.weights import (
    compute_excess_,
    compute_exponentials,
    compute_gaps,
    compute_half_gaps,
    compute_log_sum,
    compute_normalizer,
    compute_weights,
    create_ones,
    exponentiate_,
    unscale,
)


def get_weights(xp: ArrayBackend, z: Array, p: Array = None, log_p: Array = None) -> Array:
    """Return the weights of `z` as a constant. `p` or `log_p`, if known, saves computing them."""
    if xp.flushes_subnormals:
        return compute_weights(xp, xp.stop_gradient(z))
    if log_p is not None:
        return xp.exp_rounded_(xp.stop_gradient(log_p) + 0)
    return softmax(xp, xp.stop_gradient(z)) if p is None else xp.stop_gradient(p)


@define_rule(
    create_symmetric_jacobian(
        lambda xp, seed, p, z: multiply_covariance(xp, z, get_weights(xp, z, p), seed)
    ),
    reads_output=True,
)
def softmax(xp: ArrayBackend, z: Array) -> Array:
    return unscale(xp, compute_weights(xp, z))


@define_rule(
    Jacobian(
        lambda xp, seed, out, z: subtract_mean(xp, z, get_weights(xp, z, log_p=out), seed),
        lambda xp, seed, out, z: subtract_total(xp, z, get_weights(xp, z, log_p=out), seed),
    ),
    reads_output=True,
)
def log_softmax(xp: ArrayBackend, z: Array) -> Array:
    maximum = xp.max(z)
    gaps = compute_gaps(xp, z, maximum)
    gaps -= xp.log1p(compute_excess_(xp, exponentiate_(xp, gaps + 0, maximum), maximum))
    return gaps


@define_rule(create_reduction_jacobian(lambda xp, _, z: softmax(xp, z)))
def logsumexp(xp: ArrayBackend, z: Array) -> Array:
    maximum = xp.max(z)
    return maximum + compute_log_sum(xp, z, maximum)


@define_rule(
    create_reduction_jacobian(lambda xp, _, z, y: subtract_total(xp, z, get_weights(xp, z), -y)),
    create_reduction_jacobian(lambda xp, _, z, y: -log_softmax(xp, z), unbounded=True),
)
def cross_entropy(xp: ArrayBackend, z: Array, y: Array) -> Array:
    """Return −Σ y·log_softmax(z) for a target `y` in each class."""
    maximum = xp.max(z)
    loss = xp.sum(y) * compute_log_sum(xp, z, maximum)
    # A gap may overflow although its product with a target does not.
    products = xp.multiply_(compute_half_gaps(xp, z, maximum), y)
    return loss - 2 * xp.sum(xp.zero_nan_(products))


def _compute_other_exponentials(xp: ArrayBackend, z: Array, label: Array, maximum: Array) -> Array:
    """Return exp(z − `maximum`) on the scale of weights, with 0 at `label`."""
    return xp.put_(compute_exponentials(xp, z, maximum), label, 0.0)


@define_rule(
    create_reduction_jacobian(
        lambda xp, _, *arguments: unscale(xp, _compute_other_exponentials(xp, *arguments))
    ),
    None,
    None,
)
def _sum_other_classes(xp: ArrayBackend, z: Array, label: Array, maximum: Array) -> Array:
    """Return Σ exp(z − `maximum`) over the classes other than `label`."""
    return unscale(xp, xp.sum(_compute_other_exponentials(xp, z, label, maximum)))


@define_rule(
    create_symmetric_jacobian(
        lambda xp, seed, _, z, *constants: multiply_covariance(xp, z, get_weights(xp, z), seed)
    ),
    *[None] * 4,
)
def _subtract_one_hot(
    xp: ArrayBackend, z: Array, label: Array, maximum: Array, total: Array, other_sum: Array
) -> Array:
    """Return softmax(z), minus 1 at `label`. `total` is Σ exp(z − `maximum`)."""
    # These are the terms of `other_sum`, which XLA then computes only once.
    p = xp.multiply_(_compute_other_exponentials(xp, z, label, maximum), unscale(xp, 1 / total))
    return xp.put_(p, label, -other_sum / total)


# Its arguments are those of `_subtract_one_hot`, and then the loss.
_attach_label_gradient = Rule(
    get_precomputed_value,
    (
        create_reduction_jacobian(lambda xp, _, *arguments: _subtract_one_hot(xp, *arguments[:-1])),
        *[None] * 5,
    ),
)


def compute_sparse_cross_entropy(xp: ArrayBackend, z: Array, label: Array, dtype: str) -> Array:
    """Return −log_softmax(z) at the class index `label`, in the working `dtype`.

    The sums are arguments of the rule, so that its backward pass reads `z` only once.
    """
    constant_z = xp.stop_gradient(z)
    maximum = xp.cast(xp.max(constant_z), dtype)
    label_gap = compute_gaps(xp, xp.cast(xp.take(constant_z, label), dtype), maximum)
    other_sum = xp.apply_rounded(_sum_other_classes, (constant_z, label, maximum), dtype)
    label_term = xp.exp(label_gap)
    total = compute_normalizer(xp, other_sum + label_term, maximum)
    # Unless `label_gap` is 0, the loss is at least log 2, and the rounding of exp − 1 is harmless.
    excess = xp.clip(other_sum + (label_term - 1), low=0.0)
    loss = (xp.log1p(excess) - label_gap) * create_ones(xp, maximum)
    arguments = z, label, maximum, total, other_sum, loss
    return xp.apply_rounded(_attach_label_gradient, arguments, dtype)
