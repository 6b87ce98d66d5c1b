"""`audit` with `args`, on JAX functions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cumulant.harness import assert_accurate, audit
from cumulant.harness.core.derivative import Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.mismatch import ExampleSample
from cumulant.harness.oracle.device import JaxDevice, NumPyDevice

pytestmark = pytest.mark.framework("jax")
X = np.array([0.7, -1.3])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array

    def __call__(self, x):
        return jnp.log1p(jnp.exp(self.weight * x))


def test_numpy_arguments_take_the_framework_and_the_dtype_of_the_result():
    result = assert_accurate(jax.nn.softplus, args=(X,))
    assert result.environment.framework == "jax"
    assert {(cell.dtype, cell.order) for cell in result.cells} == {("float32", 0), ("float32", 1)}


def test_a_pytree_is_an_argument_or_the_function():
    layer, x = Layer(jnp.array([0.5, 2.0])), jnp.asarray(X)
    assert "weight=[" in str(audit(layer, args=(x,), order=0))
    result = audit(lambda params, x: {"y": params["layer"](x)}, args=({"layer": layer}, x), order=0)
    assert "result['y'] is not finite" in str(result)
    assert "params_layer_weight=[" in str(result)


def test_a_custom_forward_rule_is_checked_in_forward_mode():
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvps(lambda tangent, _, x: 2.01 * x * tangent)
    result = audit(square, args=(jnp.asarray(X),))
    assert {cell.mode for cell in result.cells if cell.verdict == "wrong"} == {"reverse", "forward"}
    assert len(result.findings) == 1


def test_a_compiled_mode_and_the_second_order_in_float64():
    options = {"dtype": "float64", "mode": "reverse-compiled", "order": 2}
    result = assert_accurate(jnp.tanh, args=(jnp.asarray(X),), **options)
    assert {cell.order for cell in result.cells} == {0, 1, 2}


def test_a_large_example_is_screened_at_its_full_size(monkeypatch):
    monkeypatch.setattr("cumulant.harness.inputs.example.reduction._MAX_WHOLE_SIZE", 1024)
    logits = jnp.asarray(np.random.RandomState(0).randn(20, 64), "float32")
    labels = jnp.arange(20)

    def loss(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def faulty_loss(logits, labels):
        error = 1e-3 * logits[17:18, 5].sum()
        return loss(logits, labels) + error - jax.lax.stop_gradient(error)

    for device_type in (NumPyDevice, JaxDevice):  # the second is the one for a GPU
        monkeypatch.setattr(
            "cumulant.harness.engine.example.large_example.load_device", device_type
        )
        call = ExampleCall(jax.jit(faulty_loss), (logits, labels), reference=jax.jit(loss))
        comparator = create_comparator(call)
        sample = ExampleSample(comparator.example, Derivative(1, (0,)))
        gradient = comparator.compare_all_sizes(sample)
        assert [failure.entry for failure in gradient.failures] == [(17, 5)]


def test_python_control_flow_and_boolean_indexing_follow_the_values():
    def compute_logsumexp(x):
        positive = x[x > 0]
        return positive.max() if positive.sum() > 1000 else jnp.log(jnp.exp(x).sum())

    options = {"args": (jnp.asarray(X),), "order": 0}
    assert "is not finite" in str(audit(compute_logsumexp, **options))


def test_an_eager_loop_is_traced_once_for_each_derivative():
    call_count = 0

    def compute_total(x):
        nonlocal call_count
        call_count += 1
        return jax.lax.scan(lambda total, entry: (total + jnp.tanh(entry), None), 0.0, x)[0]

    result = assert_accurate(compute_total, args=(jnp.asarray(X),))
    assert call_count < 8 < result.points
