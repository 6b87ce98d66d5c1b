"""Faults that people reported in JAX losses: each is found from an ordinary example."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from cumulant.harness import assert_accurate, audit
from tests.harness.api.support import measure_entry

pytestmark = pytest.mark.framework("jax")


def create_normal(seed, shape=(2, 8), dtype="float32"):
    return jnp.asarray(np.random.RandomState(seed).standard_normal(shape), dtype)


@jax.jit
def faulty_distillation(student_logits, teacher_logits):
    teacher = jax.nn.softmax(teacher_logits)
    cross_entropy = -(teacher * jax.nn.log_softmax(student_logits)).sum(-1)
    return cross_entropy + (teacher * jax.nn.log_softmax(teacher_logits)).sum(-1)


@jax.jit
def sound_distillation(student_logits, teacher_logits):
    student, teacher = (
        jax.nn.log_softmax(x.astype("float32")) for x in (student_logits, teacher_logits)
    )
    return (jnp.exp(teacher) * (teacher - student)).sum(-1)


def faulty_kl_estimate(policy, reference):
    return jnp.exp(reference - policy) - (reference - policy) - 1


def sound_kl_estimate(policy, reference):
    return jnp.expm1(reference - policy) - (reference - policy)


def sound_kl_divergence(log_predictions, targets):
    is_positive = targets > 0
    log_targets = jnp.log(jnp.where(is_positive, targets, 1))
    return (targets * (log_targets - jnp.where(is_positive, log_predictions, 0))).sum(-1)


def sound_cross_entropy(logits, labels):
    return -(labels * jnp.where(labels > 0, jax.nn.log_softmax(logits), 0)).sum(-1)


def test_distillation_in_bfloat16():
    example = create_normal(0, dtype="bfloat16"), create_normal(1, dtype="bfloat16")
    (finding,) = audit(faulty_distillation, args=example).findings
    assert (finding.verdict, finding.cell.advisory) == ("wrong", False)
    assert "float32" in finding.evidence.diagnosis.suggestion
    assert_accurate(sound_distillation, args=example)

    rows = [0.125, 1, 2, 2.875], [0, 1, 2, 3]
    arguments = [jnp.asarray(row * 8000, "bfloat16") for row in rows]
    exact, actual = measure_entry(faulty_distillation, arguments)
    assert exact == pytest.approx(0.0024118971254478194)
    assert actual != pytest.approx(exact, rel=0.5)


def test_kl_estimate_near_zero():
    policy = -jnp.exp(create_normal(0))
    example = policy, policy + 1e-3 * create_normal(1)
    (finding,) = audit(faulty_kl_estimate, args=example).findings
    assert (finding.verdict, finding.cell.advisory) == ("wrong", False)
    assert_accurate(sound_kl_estimate, args=example)

    exact, actual = measure_entry(faulty_kl_estimate, (jnp.float32(-1e-4), jnp.float32(0)))
    assert exact == pytest.approx(5.00016641819954e-9, rel=1e-9, abs=0)
    assert actual == 0


def test_optax_kl_divergence_where_the_target_is_zero():
    function = optax.losses.kl_divergence
    example = jax.nn.log_softmax(create_normal(0)), jax.nn.softmax(create_normal(1))
    (finding,) = audit(function, args=example).findings
    assert finding.verdict == "nonfinite"
    assert "log_predictions set to -inf" in finding.evidence.diagnosis.derivation
    findings = assert_accurate(sound_kl_divergence, args=example).findings
    assert {finding.verdict for finding in findings} <= {"imprecise"}

    arguments = jnp.array([-math.inf, -math.log(2), -math.log(2)]), jnp.array([0, 0.25, 0.75])
    exact, actual = measure_entry(function, arguments)
    assert exact == pytest.approx(0.13081203784579126)
    assert math.isnan(actual)


def test_optax_safe_cross_entropy_in_forward_mode():
    function = optax.losses.safe_softmax_cross_entropy
    example = create_normal(0).at[0, 0].set(-math.inf), jax.nn.one_hot(jnp.array([1, 5]), 8)
    result = audit(function, args=example)
    (finding,) = result.findings
    assert not result.ok
    assert (finding.verdict, finding.order, finding.mode) == ("nonfinite", 1, "forward")
    assert_accurate(sound_cross_entropy, args=example, mode=["reverse", "forward"])

    arguments = jnp.array([-math.inf, 0, 0]), jnp.array([0.0, 1, 0])
    assert measure_entry(function, arguments, 0, 1)[0] == pytest.approx(-0.5)
