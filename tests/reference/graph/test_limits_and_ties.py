"""Limits at infinities and zeros, and derivatives at kinks. NaN stands for undefined."""

import numpy as np
import pytest
from numpy import inf, nan

from cumulant.reference.graph import composites as ops
from cumulant.reference.graph import compute_hvp, compute_jvp
from cumulant.reference.graph.arrays import reduce_max, reduce_sum, stop_gradient, where
from tests.reference.graph.support import (
    assert_exact,
    build_graph,
    compute_gradient,
    compute_value,
)

LOG_2 = np.log(2)
SLOPE = 0.19661193324148185  # sigmoid(1) * sigmoid(-1)


def compute_entropy(z):
    weights = ops.exp(z - reduce_max(z))
    p = weights * (1 / reduce_sum(weights))
    return -reduce_sum(p * ops.log(p))


def compute_clipped_objective(x):
    ratio = ops.exp(x)
    return ops.minimum(ratio * 3, ops.clip(ratio, 0.8, 1.2) * 3)


# Each case: the function, its inputs, its value, and the gradient for its first input.
CASES = {
    "entropy at a masked logit": (
        compute_entropy,
        [[1, 0, -inf]],
        0.58220310888821795,
        [-SLOPE, SLOPE, 0],
    ),
    "entropy of a masked row": (compute_entropy, [[-inf] * 3], nan, [nan] * 3),
    "entropy at tied maxima": (compute_entropy, [[1.0] * 3], np.log(3), [0] * 3),
    "KL at a zero target": (
        lambda log_q, p: reduce_sum(p * (ops.log(p) - log_q)),
        [[-inf, -LOG_2, -LOG_2], [0, 0.25, 0.75]],
        0.13081203594113697,
        [0, -0.25, -0.75],
    ),
    "KL of two zeros": (lambda q, p: p * ops.log(p / q), [[0, 0.5], [0, 1]], [0, LOG_2], [0, -2]),
    "cross-entropy at a masked logit": (
        lambda z, y: -reduce_sum(y * ops.log_softmax(z)),
        [[-inf, 0, 0], [0, 1, 0]],
        LOG_2,
        [0, -0.5, 0.5],
    ),
    "cross-entropy of a masked label": (
        lambda z, y: -reduce_sum(y * ops.log_softmax(z)),
        [[-inf, 0, 0], [1, 0, 0]],
        inf,
        [-1, 0.5, 0.5],
    ),
    "comparison with a vanished probability": (
        lambda z: reduce_sum(where(ops.exp(z) > 0, 1.0, 0.0) + z * ops.exp(z)),
        [[-inf, 0]],
        1,
        [0, 1],
    ),
    "difference of infinities": (lambda x, y: x - y, [[-inf], [-inf]], [nan], [nan]),
    "jump at zero": (lambda x: x / ops.absolute(x), [[0.0]], [nan], [nan]),
    "logarithm": (ops.log, [[-1, 0, 2]], [nan, -inf, LOG_2], [nan, nan, 0.5]),
    "masked undefined branch": (
        lambda x: where(x > 0, ops.sqrt(x), 0),
        [[-1, 4]],
        [0, 2],
        [0, 0.25],
    ),
    "relu": (lambda x: ops.maximum(x, 0), [[-1, 0, 1]], [0, 0, 1], [0, nan, 1]),
    "three tied maxima": (reduce_max, [[1, 1, 1, 0]], 1, [nan, nan, nan, 0]),
    "kinks that cancel": (
        lambda x: where(x > 0, x, 0) + ops.log1p(ops.exp(-ops.absolute(x))),
        [[0.0]],
        [LOG_2],
        [0.5],
    ),
    "norm": (
        lambda x: ops.vector_norm(x, 2, -1),
        [[[0, 0], [3, 4]]],
        [0, 5],
        [[nan] * 2, [0.6, 0.8]],
    ),
    "squared norm": (lambda x: ops.square(ops.vector_norm(x, 2)), [[0, 0]], 0, [0, 0]),
    "squared root": (lambda x: ops.square(ops.sqrt(x)), [[0, 4]], [0, 4], [nan, 1]),
    "filled singularity": (
        lambda x: where(ops.equal(x, 0), 1, ops.expm1(x) / x),
        [[0]],
        [1],
        [0.5],
    ),
    "padding by value": (lambda x: where(ops.equal(x, 0), 0, x + 1), [[0, 1]], [0, 2], [nan, 1]),
    "mask of zeros and ones": (lambda x, m: where(m > 0, x, 0), [[2, 3], [0, 1]], [0, 3], [0, 1]),
    "identical branches": (
        compute_clipped_objective,
        [[0.1, 1]],
        [3 * np.exp(0.1), 3.6],
        [3 * np.exp(0.1), 0],
    ),
    "stopped gradient": (lambda x: x * stop_gradient(x), [[3.0]], [9], [3]),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name):
    function, inputs, value, gradient = CASES[name]
    assert_exact(compute_value(function, *inputs), value)
    assert_exact(compute_gradient(function, *inputs), gradient)


def test_forward_mode_at_masked_logit():
    inputs = [[1, 0, -inf]]
    (result,) = compute_jvp(build_graph(compute_entropy, inputs), inputs, [[0, 1, 1]], [0])
    assert_exact(result, SLOPE)


def test_order_two_ignores_masked_undefined_branch():
    inputs = [[-1, 4]]
    graph = build_graph(lambda x: where(x > 0, ops.sqrt(x), 0), inputs)
    assert_exact(compute_hvp(graph, inputs, [[1, 1]], [[1, 1]], [0])[0], [0, -1 / 32])
