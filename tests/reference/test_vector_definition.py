"""A user's formula with vector arguments matches the catalogue, and finds planted faults."""

import math

import numpy as np
import pytest
from mpmath import mp

from cumulant.harness import audit
from cumulant.reference import define, evaluate
from cumulant.reference.core.names import InputError
from cumulant.reference.core.precision import refine_precision


@define(vectors=["z"], logits=["z"])
def logsumexp(z):
    return mp.log(sum(map(mp.exp, z)))


@define(vectors="z", logits="z")
def log_softmax(z):
    normalizer = mp.fsum(map(mp.exp, z))
    return [mp.log(mp.exp(x) / normalizer) for x in z]


@define({"w": (0, math.inf)}, vectors=["z", "w"])
def weighted_logsumexp(z, w):
    return mp.log(mp.fdot(w, map(mp.exp, z)))


@define({"scale": (0.5, 2)}, vectors=["x"])
def scaled_norm(scale, x):
    return scale * mp.sqrt(sum(entry**2 for entry in x))


@pytest.mark.parametrize("order", range(3))
@pytest.mark.parametrize("z", [[0.5, -1, 2], [0, -700, -200], [1e30, 1e30, 3], [4]])
@pytest.mark.parametrize("operation", [logsumexp, log_softmax, weighted_logsumexp])
def test_vector_formula_matches_the_certified_oracle(operation, z, order):
    point = [z, [2, 0.25, 1][: len(z)]][: len(operation.arguments)]
    actual = np.array(evaluate(operation, *point, order=order))
    expected = np.array(evaluate(operation.name, *point, order=order))
    assert actual.shape == expected.shape
    assert np.all(abs(actual - expected) <= 1e-28 * abs(expected) + mp.ldexp(1, -1080))


def test_scalars_vectors_and_labels_keep_their_positions():
    assert evaluate(scaled_norm, 1.25, [3, 4], order=1) == pytest.approx([5, 0.75, 1])
    operation = define({"y": {0, 1}}, vectors=["y", "x"], name="dot")(lambda y, x: mp.fdot(x, y))
    assert evaluate(operation, [0, 1], [3, 4], order=1) == pytest.approx([0, 1])


def test_repeated_entries_are_expanded():
    def compute_entries():
        partials = log_softmax.oracle([mp.mpf(1), mp.mpf(2)], (2, 3))
        return [partials((1,)), partials((0, 1))]

    z = [1, 1, 2, 2, 2]
    expected = [evaluate("log_softmax", z)[2], evaluate("log_softmax", z, order=1)[0][2]]
    assert refine_precision(compute_entries, 30) == pytest.approx(expected, rel=1e-15)


def get_failing_regimes(function, operation, **options):
    result = audit(function, operation, **{"framework": "numpy", "profile": "quick", **options})
    assert not result.unmeasured
    assert result.points > 50
    return {cell.regime for cell in result.cells if cell.evidence}


def test_audit_separates_stable_from_unstable_logits():
    assert not get_failing_regimes(lambda z: np.logaddexp.reduce(z, -1), logsumexp)
    assert "dominant" in get_failing_regimes(lambda z: np.log(np.exp(z).sum(-1)), logsumexp)


def test_audit_separates_stable_from_unstable_norms():
    def stable(scale, x):
        return scale * np.hypot.reduce(x.astype(float), -1, initial=0)

    def unstable(scale, x):
        return scale * np.sqrt((x * x).sum(-1))

    assert not get_failing_regimes(stable, scaled_norm)
    assert {"x-far-right", "x-near-zero"} <= get_failing_regimes(unstable, scaled_norm)


@pytest.mark.framework("torch")
def test_audit_finds_a_cut_gradient_of_a_vector_result():
    options = {"framework": "torch", "at": [[0.5, -1, 2], [1, 3]]}
    assert audit(lambda z: z.log_softmax(-1), log_softmax, **options).ok
    result = audit(lambda z: z - z.detach().logsumexp(-1, True), log_softmax, order=1, **options)
    assert {(finding.order, finding.verdict) for finding in result.findings} == {(1, "wrong")}


@pytest.mark.parametrize(
    ("formula", "point", "order", "message"),
    [
        (lambda z: z[:2], [1, 2, 3], 0, "return a list of 3 mpfs"),
        (lambda z: [math.exp(x) for x in z], [1], 0, "with mpmath throughout"),
        (lambda z: z[2], [1, 2], 0, r"raises IndexError.* at z=\[1.0, 2.0\]"),
        (lambda z: mp.fsum(z), 1.0, 0, "must be a vector"),
        (lambda z: mp.fsum(z), [1] * 500, 1, "500 entries is too long"),
    ],
)
def test_invalid_vector_formula_or_point_names_its_cause(formula, point, order, message):
    with pytest.raises(InputError, match=message):
        evaluate(define(vectors=["z"], name="formula")(formula), point, order=order)
