"""Example calls against the catalogue, which need no tracer."""

import numpy as np
import pytest
import scipy.special

from cumulant.harness import assert_accurate, audit
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.inputs.fixed import get_fixed_batches
from cumulant.harness.oracle.catalogue_graphs import FORMULAS, create_catalogue_graph
from cumulant.reference import OPERATIONS, evaluate
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.graph import compute_values


@pytest.fixture
def logits():
    return np.random.RandomState(0).randn(3, 5).astype("float32")


def test_every_core_operation_has_a_graph():
    assert set(FORMULAS) >= {name for name, item in OPERATIONS.items() if not item.family}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_graph_agrees_with_the_certified_oracle(name):
    operation = OPERATIONS[name]
    batch = get_fixed_batches(operation, FORMATS["float32"], PROFILES["quick"])[0]
    points = np.flatnonzero(batch.regimes == "everyday")[::7][:12]
    values = tuple(array[points] for array in batch.arguments)
    (result,) = compute_values(create_catalogue_graph(operation, values), values)
    expected = np.array([evaluate(operation, *batch.get_point(k)) for k in points], dtype=float)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(result.values, expected, rtol=1e-8, atol=1e-40)


def test_a_numpy_function_without_an_oracle_is_asked_for_a_reference(logits):
    with pytest.raises(ValueError, match="reference="):
        audit(np.tanh, args=(logits,))


def test_an_all_zero_softmax_fails_where_each_probability_is_tiny():
    logits = np.random.RandomState(0).randn(1, 8000).astype("float32")
    assert not audit(np.zeros_like, "softmax", args=(logits,))


def test_derived_inputs_keep_what_the_example_shows():
    generator, calls = np.random.RandomState(0), []

    def record_cross_entropy(z, y):
        calls.append((z, y))
        return -(y * scipy.special.log_softmax(z, -1)).sum(-1)

    z, y = -np.exp(generator.randn(3, 5)), scipy.special.softmax(generator.randn(3, 5), -1)
    audit(record_cross_entropy, "cross_entropy", args=(z, y))
    assert len(calls) > 30
    assert min(z.min() for z, _ in calls) < -1000
    assert min(y.min() for _, y in calls) == 0
    assert all((z <= 0).all() and np.allclose(y.sum(-1), 1) for z, y in calls)


def test_a_large_example_is_screened_on_the_host(monkeypatch):
    monkeypatch.setattr("cumulant.harness.inputs.example.reduction._MAX_WHOLE_SIZE", 1024)
    logits = np.random.RandomState(0).randn(20, 64).astype("float32")

    def faulty_softmax(z):
        result = scipy.special.softmax(z, -1)
        result[17:18, 5] += 1e-3
        return result

    assert_accurate(lambda z: scipy.special.softmax(z, -1), "softmax", args=(logits,))
    (finding,) = audit(faulty_softmax, "softmax", args=(logits,)).findings
    assert finding.index == (17, 5)


def test_no_derived_input_masks_a_whole_row(logits):
    logits[:, -1] = -np.inf
    assert_accurate(lambda z: scipy.special.softmax(z, -1), "softmax", args=(logits,))
