"""The derivatives of softmax and log-softmax, as rules that are closed under differentiation.

Where one class dominates, its probability rounds to 1 and 1 − p is lost. So each rule subtracts a
mean twice: the second subtraction is zero in exact arithmetic, and restores what the first lost.

Each rule takes the logits z, their weights as a constant, and seeds. All scaling against overflow
and flushing is inside the values, so it is applied again at each order of differentiation.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import Array, Jacobian, Rule, create_symmetric_jacobian, define_rule
from cumulant.stable.core.weights import WEIGHT_SCALE, compute_mean, scale_seed, unscale


def _center(xp: ArrayBackend, weights: Array, x: Array) -> Array:
    """Return x − Σ p·x."""
    centered = x - compute_mean(xp, weights, x)
    centered -= compute_mean(xp, weights, centered)
    return centered


def _balance(xp: ArrayBackend, weights: Array, x: Array) -> Array:
    """Return x − p·Σ x, the transpose of `_center`."""
    # The scale is divided between the two factors, since either may be nearly subnormal.
    root = WEIGHT_SCALE**-0.5
    weights = weights * root if xp.flushes_subnormals else weights

    def compute_total(x: Array) -> Array:
        return xp.sum(x) * root if xp.flushes_subnormals else xp.sum(x)

    balanced = xp.subtract_product(x, weights, compute_total(x))
    return xp.subtract_product_(balanced, weights, compute_total(balanced))


def _weight_wick_product(xp: ArrayBackend, weights: Array, factors: Sequence[Array]) -> Array:
    """Return `weights` times the Wick product of the centered `factors`."""
    # Each product starts with the weights, whose scale keeps it from being flushed to zero.
    result = functools.reduce(operator.mul, factors, weights)
    for count in range(2, len(factors)):
        for subset in itertools.combinations(range(len(factors)), count):
            product = functools.reduce(operator.mul, (factors[k] for k in subset), weights)
            others = [factor for k, factor in enumerate(factors) if k not in subset]
            moment = unscale(xp, xp.sum(product))
            result = result - moment * _weight_wick_product(xp, weights, others)
    return _balance(xp, weights, result)


@functools.cache
def _create_cumulant_rule(seed_count: int) -> Rule:
    """Return the rule for the derivative of softmax along `seed_count` seeds.

    This is a symmetric tensor, the joint cumulant of the class indicators, contracted with the
    seeds. Its Jacobian in z adds a seed, and that in a seed replaces the seed.
    """

    def create_seed_jacobian(index: int) -> Jacobian:
        def replace_seed(xp: ArrayBackend, seed: Array, _: Array, *arguments: Array) -> Array:
            return multiply_covariance(xp, *arguments[:index], seed, *arguments[index + 1 :])

        return create_symmetric_jacobian(replace_seed)

    @define_rule(
        create_symmetric_jacobian(lambda xp, seed, _, *rest: multiply_covariance(xp, *rest, seed)),
        None,
        *map(create_seed_jacobian, range(2, 2 + seed_count)),
    )
    def contract_cumulant(xp: ArrayBackend, z: Array, weights: Array, *seeds: Array) -> Array:
        scaled, factors = zip(*(scale_seed(xp, seed) for seed in seeds), strict=True)
        if len(seeds) > 1:
            scaled = tuple(_center(xp, weights, seed) for seed in scaled)
        result = _weight_wick_product(xp, weights, scaled)
        return result / (math.prod(factors) * WEIGHT_SCALE) if xp.flushes_subnormals else result

    return contract_cumulant


def multiply_covariance(xp: ArrayBackend, z: Array, weights: Array, *seeds: Array) -> Array:
    """Return the derivative of softmax(z) along each of `seeds` in turn."""
    return _create_cumulant_rule(len(seeds))(xp, z, weights, *seeds)


def _apply_subtract_mean(xp: ArrayBackend, seed: Array, _: Array, *arguments: Array) -> Array:
    return subtract_mean(xp, *arguments[:2], seed)


def _apply_subtract_total(xp: ArrayBackend, seed: Array, _: Array, *arguments: Array) -> Array:
    return subtract_total(xp, *arguments[:2], seed)


def _differentiate_total(xp: ArrayBackend, seed: Array, z: Array, w: Array, x: Array) -> Array:
    """Return the derivative of −p·Σ x along the `seed` of z, where `w` is the weights."""
    return multiply_covariance(xp, z, w, seed) * xp.broadcast_like(-xp.sum(x), x)


@define_rule(
    Jacobian(
        lambda xp, seed, _, z, w, x: xp.broadcast_like(
            -xp.sum(multiply_covariance(xp, z, w, seed) * x), x
        ),
        lambda xp, seed, _, z, w, x: _differentiate_total(xp, x, z, w, seed),
    ),
    None,
    Jacobian(_apply_subtract_mean, _apply_subtract_total),
)
def subtract_mean(xp: ArrayBackend, z: Array, weights: Array, x: Array) -> Array:
    """Return x − Σ p·x, the tangent of log_softmax(z) for the tangent `x`."""
    scaled, factor = scale_seed(xp, x)
    centered = _center(xp, weights, scaled)
    return centered / factor if xp.flushes_subnormals else centered


@define_rule(
    create_symmetric_jacobian(lambda xp, seed, _, *rest: _differentiate_total(xp, seed, *rest)),
    None,
    Jacobian(_apply_subtract_total, _apply_subtract_mean),
)
def subtract_total(xp: ArrayBackend, z: Array, weights: Array, x: Array) -> Array:
    """Return x − p·Σ x, the cotangent of z for the cotangent `x` of log_softmax(z)."""
    if not xp.flushes_subnormals:
        return _balance(xp, weights, x)
    scale = scale_seed(xp, x)[1] * WEIGHT_SCALE
    return _balance(xp, weights, x * scale) / scale
