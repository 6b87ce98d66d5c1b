"""What JAX and TensorFlow capture do with custom rules, loops, sources and opaque code."""

import inspect

import numpy as np
import pytest

from cumulant.harness.capture import (
    RandomFunctionError,
    UnknownPrimitiveError,
    UntraceableFunctionError,
    capture_graph,
)
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import (
    compute_values,
    compute_vjp,
    satisfies_guards,
)

X = np.float32(3)


def load_namespace(framework):
    if framework == "jax":
        import jax

        return {"jax": jax, "np": np, "stop": jax.lax.stop_gradient, "nn": jax.nn}
    import tensorflow as tf

    return {"tf": tf, "np": np, "stop": tf.stop_gradient, "nn": tf.nn}


def capture_expression(framework, expression):
    function = eval(f"lambda x: [{expression}]", load_namespace(framework))
    return capture_graph(function, [X], framework)


def compute_value_and_gradient(graph):
    return compute_values(graph, [X])[0].values, compute_vjp(graph, [X], [1.0], [0])[0].values


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_stop_gradient_is_honoured(framework):
    graph = capture_expression(framework, "x * stop(x)")
    assert compute_value_and_gradient(graph) == (9, 3)
    assert not graph.has_custom_rule


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_custom_rule_is_differentiated_from_its_forward(framework):
    namespace = load_namespace(framework)
    stop = namespace["stop"]
    if framework == "jax":
        square = namespace["jax"].custom_jvp(lambda x: x * stop(x))
        square.defjvp(lambda primals, tangents: (square(*primals), *tangents))
    else:
        square = namespace["tf"].custom_gradient(lambda x: (x * stop(x), lambda seed: seed))
    graph = capture_graph(lambda x: [square(x)], [X], framework)
    assert compute_value_and_gradient(graph) == (9, 6)
    assert (graph.has_custom_rule, graph.has_custom_jvp) == (True, framework == "jax")


@pytest.mark.parametrize(
    ("framework", "expression"),
    [
        ("jax", "jax.lax.while_loop(lambda y: y < 50, lambda y: y * x, x)"),
        ("tensorflow", "tf.while_loop(lambda y: y < 50, lambda y: [y * x], [x])[0]"),
    ],
)
def test_while_loop_is_unrolled_and_guarded(framework, expression):
    graph = capture_expression(framework, expression)
    assert compute_value_and_gradient(graph) == pytest.approx((81, 108))
    assert satisfies_guards(graph, [3.1])
    assert not satisfies_guards(graph, [10.0])


@pytest.mark.framework("tensorflow")
def test_python_branch_and_variable():
    variable = load_namespace("tensorflow")["tf"].Variable(5.0)

    def compute_result(x):
        if x > 0:
            return [x * variable]
        return [x]

    graph = capture_graph(compute_result, [X], "tensorflow")
    assert compute_value_and_gradient(graph) == (15, 5)
    assert not satisfies_guards(graph, [-2.0])


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_python_control_flow_is_guarded(framework):
    def compute_result(x):
        y = x
        while y < 20:
            y = y * x
        return [y]

    graph = capture_graph(compute_result, [X], framework)
    assert compute_value_and_gradient(graph) == pytest.approx((27, 27))
    assert [satisfies_guards(graph, [x]) for x in (3.1, 2.5, 10.0)] == [True, False, False]


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_library_function_stays_whole_and_has_callers_line(framework):
    nn = load_namespace(framework)["nn"]

    def compute_result(x):
        return [nn.softplus(x)]

    nodes = sort_topologically(capture_graph(compute_result, [X], framework).outputs)
    (source,) = (node.parameter for node in nodes if node.primitive == "result")
    assert (source.operation.lower(), source.dtype) == ("softplus", "float32")
    assert (source.file, source.line) == (__file__, inspect.getsourcelines(compute_result)[1] + 1)


@pytest.mark.parametrize(
    ("framework", "expression", "error", "message"),
    [
        ("jax", "x + jax.random.normal(jax.random.key(0))", RandomFunctionError, "args="),
        ("jax", "jax.numpy.nonzero(x[None])[0]", UntraceableFunctionError, "jax.jit"),
        ("jax", "np.exp(x)", UntraceableFunctionError, "NumPy.*reference="),
        ("jax", "jax.pure_callback(np.exp, x, x)", UntraceableFunctionError, "pure_callback"),
        ("jax", "jax.lax.nextafter(x, -x)", UnknownPrimitiveError, "nextafter.*reference="),
        ("tensorflow", "x + tf.random.normal([])", RandomFunctionError, "args="),
        ("tensorflow", "x.numpy()", UntraceableFunctionError, "NumPy.*reference="),
        (
            "tensorflow",
            "tf.numpy_function(np.exp, [x], x.dtype)",
            UntraceableFunctionError,
            "PyFunc",
        ),
        ("tensorflow", "tf.math.special.dawsn(x)", UnknownPrimitiveError, "Dawsn.*reference="),
    ],
)
def test_error_names_cause_and_remedy(framework, expression, error, message):
    with pytest.raises(error, match=message):
        capture_expression(framework, expression)
