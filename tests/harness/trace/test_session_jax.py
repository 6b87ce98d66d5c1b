"""Sound JAX models have no observed finding, and what a JAX trace cannot see into is listed."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from cumulant.harness import trace_numerics
from tests.harness.trace.support import EXAMPLES

pytestmark = pytest.mark.framework("jax")

WIDTH = 8


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(WIDTH, WIDTH)(tokens)
        x += nn.MultiHeadDotProductAttention(1)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
        x += nn.gelu(nn.Dropout(0.1, deterministic=False)(nn.Dense(WIDTH)(x)))
        return nn.Dense(WIDTH)(x)


def test_a_flax_step_has_no_observed_finding_and_keeps_its_bits():
    model, optimizer, key = Transformer(), optax.adam(1e-2), jax.random.key(0)
    generator = np.random.RandomState(0)
    tokens = jnp.asarray(generator.randint(WIDTH, size=(2, WIDTH)))
    shapes = jax.eval_shape(model.init, key, tokens)
    parameters = jax.tree.map(lambda x: jnp.asarray(generator.randn(*x.shape) / 3, x.dtype), shapes)

    def compute_loss(parameters):
        logits = model.apply(parameters, tokens, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean()

    @jax.jit
    def train_step(parameters):
        loss, gradients = jax.value_and_grad(compute_loss)(parameters)
        updates, _ = optimizer.update(gradients, optimizer.init(parameters))
        return loss, optax.apply_updates(parameters, updates)

    with trace_numerics() as trace:
        actual = trace.wrap(train_step)(parameters)
    assert jax.tree.all(jax.tree.map(np.array_equal, actual, train_step(parameters)))
    assert not trace.not_checked, str(trace)
    # Flax computes the variance as E[x²] - E[x]² unless use_fast_variance is false.
    (finding,) = trace.findings
    assert not finding.observed, str(trace)
    assert finding.file.endswith("normalization.py")
    assert (finding.user_file, finding.module) == (__file__, "Transformer/LayerNorm_0")


def test_the_example_in_the_manual_runs():
    exec(EXAMPLES[3], namespace := {})
    assert not namespace["trace"].ok


def test_a_step_that_updates_its_module_does_so_once():
    class Counter(nnx.Module):
        def __init__(self):
            self.count = nnx.Variable(jnp.float32(99))

    @nnx.jit
    def advance_counter(counter):
        counter.count[...] += 1
        return jnp.log(1 + jnp.exp(counter.count[...]))

    counter = Counter()
    with trace_numerics() as trace:
        trace.wrap(advance_counter)(counter)
    assert counter.count[...] == 100
    assert [finding.expected for finding in trace.findings] == [100], str(trace)


def test_conditionals_loops_and_donated_arguments_are_traced():
    def update_state(state):
        return jax.lax.cond(state[0] > 50, lambda x: jnp.log(1 + jnp.exp(x)), jnp.abs, state) + 40

    def run_loop(state):
        return jax.lax.while_loop(lambda state: state[0] < 150, update_state, state)

    with trace_numerics() as trace:
        trace.wrap(jax.jit(run_loop, donate_argnums=0))(jnp.array([0.5, 1.5]))
    assert [finding.observed for finding in trace.findings] == [True]


def test_opaque_code_is_listed_and_its_side_effects_happen_once():
    calls = []

    def call_host(x):
        jax.debug.callback(calls.append, x)
        return jnp.tanh(jax.pure_callback(np.sin, x, x))

    with trace_numerics() as trace:
        trace.wrap(call_host)(jnp.ones(2))
        assert trace.wrap(lambda x: float(x.sum()))(jnp.ones(2)) == 2
        jax.grad(trace.wrap(jnp.sin))(1.0)
    jax.effects_barrier()
    assert len(calls) == 1
    descriptions = [region.description[:28] for region in trace.not_checked]
    assert descriptions == [
        "the primitive pure_callback",
        "a call that cannot be traced",
        "a call under jit, grad or vm",
    ]
