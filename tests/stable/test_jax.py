"""The drop-ins with JAX's sharding and export."""

import numpy as np
import pytest

from tests.harness.support import run_script
from tests.stable.support import Z, assert_close, compute_expected

pytestmark = pytest.mark.framework("jax")


@pytest.fixture(autouse=True)
def _import_modules():
    global jax, stable
    import jax

    import cumulant.stable.jax as stable


def test_explicit_sharding_of_the_batch_and_of_the_classes():
    """The number of devices is fixed at JAX's first use, so this needs a process."""
    script = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 4)
import cumulant.stable.jax as stable

def compute_loss(z, labels):
    row = np.float32([0.1, 0.2, 0.3, 0.4])
    return (
        stable.cross_entropy(z, labels, weight=row, reduction="mean")
        + stable.cross_entropy(z, labels, label_smoothing=0.1, reduction="sum")
        + (stable.cross_entropy(z, row) + stable.logsumexp(z) + stable.categorical_kl(row, z)).sum()
        + ((stable.logaddexp(0.5, z) + stable.softmax(z) + stable.log_softmax(z)) * row).sum()
    )

differentiate = jax.jit(jax.value_and_grad(compute_loss))
z, labels = np.float32(np.sin(np.arange(16)).reshape(4, 4)), np.int32([0, 3, -100, 1])
expected = differentiate(z, labels)
with jax.set_mesh(jax.make_mesh((2, 2), ("batch", "class"))):
    actual = differentiate(
        jax.device_put(z, jax.P("batch", "class")), jax.device_put(labels, jax.P("batch"))
    )
for pair in zip(actual, expected):
    np.testing.assert_allclose(*pair, rtol=1e-4)
print(*actual[1].sharding.spec)
"""
    run = run_script(script)
    assert run.stdout.strip() == "batch class", run.stderr


def test_export_with_a_symbolic_class_count():
    def compute_loss(z, labels):
        smoothed = stable.cross_entropy(z, labels, label_smoothing=0.5)
        return stable.cross_entropy(z, labels).sum(), smoothed

    shape = jax.export.symbolic_shape("batch, classes")
    types = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct(shape[:1], "int32")
    exported = jax.export.export(jax.jit(jax.grad(compute_loss, has_aux=True)))(*types)
    gradient, smoothed = exported.call(np.float32(Z), np.int32([0, 0]))
    log_p = compute_expected("log_softmax", Z, 0)
    assert_close(gradient, -compute_expected("log_softmax", Z, 1)[:, 0])
    assert_close(smoothed, -(log_p[:, 0] + log_p.mean(-1)) / 2)


def test_a_cotangent_near_the_largest_float_does_not_overflow():
    def compute_entries(z):
        losses = stable.cross_entropy(z, 0), stable.cross_entropy(z, [1.0, 0, 0])
        return stable.softmax(z)[0], stable.log_softmax(z)[0], stable.logsumexp(z), *losses

    @jax.jit
    def differentiate(z, seed):
        return jax.jacrev(lambda z: jax.numpy.stack(compute_entries(z)) * seed)(z)

    z = np.float32(Z[1])
    assert_close(differentiate(z, 2.0**126), differentiate(z, 1.0) * 2.0**126)
