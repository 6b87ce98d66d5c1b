"""Compares a captured graph's values and derivatives with those of its framework in float64."""

import ast

import numpy as np

from cumulant.reference.graph import (
    Tolerance,
    compute_hvp,
    compute_jvp,
    compute_values,
    compute_vjp,
)

# No float64 interval meets this, so it tests the ball arithmetic.
BALL_TOLERANCE = Tolerance(relative=2.0**-70, absolute=2.0**-90)


def create_inputs():
    """Return the arrays that the cases name: real, positive, probability, label and mask arrays."""
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(2, 3, 3))
    return {
        "x": generator.normal(size=(3, 4)),
        "y": generator.normal(size=(3, 4)),
        "a": generator.uniform(0.5, 4, size=(3, 4)),
        "b": generator.uniform(0.5, 4, size=(3, 4)),
        "p": generator.uniform(0.1, 0.9, size=(3, 4)),
        "v": generator.normal(size=4),
        "m": matrix,
        "s": matrix @ matrix.swapaxes(-1, -2) + np.eye(3),
        "labels": np.array([2, 0, 2]),
        "mask": generator.random((3, 4)) < 0.6,
    }


def select_inputs(expression):
    """Return the arrays that the Python `expression` uses, by name."""
    names = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    return {name: array for name, array in create_inputs().items() if name in names}


def assert_close(exact, expected):
    assert exact.defined.all()
    np.testing.assert_allclose(exact.values, expected, rtol=1e-9, atol=1e-11)


def assert_matches_framework(graph, inputs, run_framework):
    """Assert that the one output of `graph` has the framework's value and gradients.

    `run_framework(cotangent)` returns the value, and a gradient for each float input. Forward mode
    is compared with those, and order 2 with central differences of the exact gradient.
    """
    generator = np.random.default_rng(1)
    tolerances = Tolerance(absolute=1e-12), BALL_TOLERANCE
    wrt = [position for position, array in enumerate(inputs) if array.dtype == np.float64]
    cotangent = generator.normal(size=graph.outputs[0].shape)
    tangents = [generator.normal(size=inputs[position].shape) for position in wrt]
    value, gradients = run_framework(cotangent)
    for tolerance in tolerances:
        assert_close(compute_values(graph, inputs, tolerance)[0], value)
        exact_gradients = compute_vjp(graph, inputs, [cotangent], wrt, tolerance)
        for exact, expected in zip(exact_gradients, gradients, strict=True):
            assert_close(exact, expected)
    (derivative,) = compute_jvp(graph, inputs, tangents, wrt, tolerances[0])
    expected = sum(np.vdot(*pair) for pair in zip(gradients, tangents, strict=True))
    np.testing.assert_allclose(np.vdot(derivative.values, cotangent), expected, 1e-8, 1e-10)
    assert_hessian_matches_differences(graph, inputs, wrt, cotangent, tangents)


def assert_hessian_matches_differences(graph, inputs, wrt, cotangent, tangents):
    step = 1e-6
    sides = []
    for offset in (step, -step):
        moved = list(inputs)
        for position, tangent in zip(wrt, tangents, strict=True):
            moved[position] = inputs[position] + offset * tangent
        sides.append(compute_vjp(graph, moved, [cotangent], wrt, Tolerance(absolute=1e-12)))
    products = compute_hvp(graph, inputs, [cotangent], tangents, wrt, Tolerance(absolute=1e-10))
    for product, above, below in zip(products, *sides, strict=True):
        assert product.defined.all()
        expected = (above.values - below.values) / (2 * step)
        np.testing.assert_allclose(product.values, expected, rtol=1e-5, atol=1e-6)
