"""Unstable chains that are planted in a JAX model are named by their line."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cumulant.harness import trace_numerics
from tests.harness.trace.support import assert_latent_fault, assert_observed_fault, get_case_id

pytestmark = pytest.mark.framework("jax")

CLASS_COUNT = 8
MIXING = np.triu(np.ones((CLASS_COUNT, CLASS_COUNT), np.float32))


def apply_log_of_softmax(z, y):
    return -jnp.take_along_axis(jnp.log(jax.nn.softmax(z)), y[:, None], 1).mean()  # fault


def apply_log_of_sigmoid_complement(z, y):
    return -jnp.log(1 - jax.nn.sigmoid(z)).mean()  # fault


def apply_unshifted_softmax(z, y):
    weights = jnp.exp(z) / jnp.exp(z).sum(-1, keepdims=True)  # fault
    return (weights @ MIXING).mean()


def apply_tanh_jacobian(z, y):
    return jnp.log(1 - jnp.tanh(z) ** 2).mean()  # fault


def apply_one_pass_variance(z, y):
    mean = z.mean(-1, keepdims=True)
    variance = (z * z).mean(-1, keepdims=True) - mean**2  # fault
    return (((z - mean) * jax.lax.rsqrt(variance + 1e-5)) @ MIXING).mean()


def apply_where_with_sqrt(z, y):
    return jnp.where(z > 0, jnp.sqrt(z), 0.0).mean()  # fault


def apply_logsumexp_minus_logit(z, y):
    z = z.astype(jnp.bfloat16)
    return (jax.nn.logsumexp(z, -1) - jnp.take_along_axis(z, y[:, None], 1)[:, 0]).mean()  # fault


def apply_chain_in_scan(z, y):
    def add_row(total, row):
        return total + jnp.where(row > 0, row, jnp.exp(row) - 1).mean(), None  # fault

    return jax.lax.scan(add_row, 0.0, z)[0]


def apply_checkpointed_chain(z, y):
    return jax.checkpoint(lambda x: jnp.log(1 + jnp.exp(x)))(z).mean()  # fault


@jax.custom_vjp
def compute_softplus(x):
    return jax.nn.softplus(x)


def compute_softplus_gradient(x, gradient):
    return (gradient * jnp.exp(x) / (1 + jnp.exp(x)),)  # fault


compute_softplus.defvjp(lambda x: (compute_softplus(x), x), compute_softplus_gradient)


def apply_custom_rule(z, y):
    return compute_softplus(z).mean()


# The chain, the gain and the offset of logits that make it fail, and a part of its suggestion.
CASES = [
    (apply_log_of_softmax, 100, 0, "jax.nn.log_softmax(z, axis=-1)"),
    (apply_log_of_sigmoid_complement, 20, 0, "jax.nn.log_sigmoid(-x)"),
    (apply_unshifted_softmax, 100, 0, "jax.nn.softmax(z, axis=-1)"),
    (apply_tanh_jacobian, 10, 0, None),
    (apply_one_pass_variance, 1, 300, None),
    (apply_where_with_sqrt, 1, 0, None),
    (apply_logsumexp_minus_logit, 1, 60, "cross_entropy"),
    (apply_chain_in_scan, 100, 0, None),
    (apply_checkpointed_chain, 100, 0, "softplus"),
    (apply_custom_rule, 100, 0, None),
]
CHAINS = [case[0] for case in CASES if case[0] is not apply_where_with_sqrt]


@functools.cache
def create_step(chain):
    return jax.jit(jax.value_and_grad(lambda weights, x, y: chain(x @ weights, y)))


def trace_chain(chain, gain=1, offset=0, device="cpu"):
    generator = np.random.RandomState(0)
    x, weights = generator.randn(2, CLASS_COUNT, CLASS_COUNT).astype(np.float32)
    y = generator.randint(CLASS_COUNT, size=CLASS_COUNT).astype(np.int32)

    x = np.hstack([x, np.ones((CLASS_COUNT, 1), np.float32)])
    weights = np.vstack([weights * gain / 3, np.full((1, CLASS_COUNT), offset, np.float32)])
    with jax.default_device(jax.devices(device)[0]), trace_numerics() as trace:
        trace.wrap(create_step(chain))(*jax.device_put((weights, x, y)))
    return trace


def get_code(chain):
    return compute_softplus_gradient if chain is apply_custom_rule else chain


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("chain", "gain", "offset", "suggestion"), CASES, ids=get_case_id)
def test_observed_fault_is_named_by_its_line(chain, gain, offset, suggestion, device):
    assert_observed_fault(trace_chain(chain, gain, offset, device), get_code(chain), suggestion)


@pytest.mark.parametrize("chain", CHAINS, ids=get_case_id)
def test_fault_that_is_not_yet_wrong_is_latent(chain):
    assert_latent_fault(trace_chain(chain), get_code(chain))
