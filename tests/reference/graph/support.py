"""Builds graphs from Python functions of nodes."""

import numpy as np

from cumulant.reference.graph import Graph, compute_values, compute_vjp
from cumulant.reference.graph.nodes import create_input


def build_graph(function, inputs):
    nodes = tuple(create_input(np.shape(array)) for array in inputs)
    return Graph(nodes, (function(*nodes),))


def compute_value(function, *inputs, **options):
    return compute_values(build_graph(function, inputs), inputs, **options)[0]


def compute_gradient(function, *inputs, position=0, **options):
    """Return the gradient of the sum of the result, for the input at `position`."""
    graph = build_graph(function, inputs)
    return compute_vjp(graph, inputs, [np.ones(graph.outputs[0].shape)], [position], **options)[0]


def assert_exact(result, expected):
    """Assert that `result` is `expected`, in which NaN stands for undefined."""
    assert not result.undecided.any()
    np.testing.assert_allclose(result.values, expected, rtol=2e-9, atol=0)
