"""The stable functions on the fixed inputs. `cumulant check --profile full` does all the cells."""

import importlib
from dataclasses import replace

import pytest

from cumulant.harness import assert_accurate
from cumulant.harness.bindings.stable import DROP_IN_NAMES, OPERATION_NAMES, create_stable_subjects
from cumulant.harness.engine.engine import Engine
from cumulant.reference import OPERATIONS
from cumulant.stable.core import cumulants
from tests.harness.support import FRAMEWORKS, create_library_case, get_batches, measure_cells

HIGHEST_ORDER = {"numpy": 0, "mxnet": 1}
# The algorithms are shared. JAX compiles for seconds, so it gets those that use its own adapter.
JAX_OPERATIONS = ("log1mexp", "log_ndtr", "softmax", "cross_entropy")


def find_failures(framework, name, dtype, mode, orders, batches=None):
    operation = OPERATION_NAMES[name]
    cases = [
        create_library_case(framework, operation, subject.name, dtype, mode)
        for subject in create_stable_subjects(framework, OPERATIONS[operation])
    ]
    engine = Engine(batches or get_batches(operation, dtype, "quick"), max(orders), use_cache=True)
    outcomes = [engine.observe_case(case, order) for case in cases for order in orders]
    cells = [cell for outcome in outcomes for cell in outcome.create_cells()]
    engine.save_tables()
    assert {cell.order for cell in cells} == set(orders)
    return [
        (cell.order, cell.regime, cell.verdict, cell.reason or cell.evidence.worst)
        for cell in cells
        if cell.verdict != "accurate"
        and not (cell.verdict == "imprecise" and (cell.order == 3 or dtype.endswith("16")))
    ]


@pytest.mark.parametrize(
    ("framework", "operation"),
    [(f, name) for f in FRAMEWORKS for name in (JAX_OPERATIONS if f == "jax" else DROP_IN_NAMES)],
)
def test_float32_in_reverse_mode(framework, operation):
    orders = range(HIGHEST_ORDER.get(framework, 2) + 1)
    assert not find_failures(framework, operation, "float32", "reverse", orders)


@pytest.mark.framework("torch")
@pytest.mark.parametrize(
    "operation", ["sigmoid", "log1mexp", "log_ndtr", "log_beta", "softmax", "categorical_entropy"]
)
def test_float64_to_the_third_order_in_forward_mode(operation):
    assert not find_failures("torch", operation, "float64", "forward", range(4))


@pytest.mark.parametrize(
    ("framework", "operation", "dtype", "mode"),
    [
        ("torch", "log_softmax", "float16", "reverse"),
        ("torch", "categorical_kl", "float64", "forward"),
        ("torch", "categorical_entropy", "bfloat16", "forward"),
        ("torch", "log1mexp", "float32", "reverse-compiled"),  # its expm1
        ("jax", "softplus", "bfloat16", "forward-compiled"),
        ("jax", "probit_nll", "float64", "forward-compiled"),  # XLA's log1p
        ("jax", "logsumexp", "float32", "forward-compiled"),
        ("tensorflow", "cross_entropy", "float32", "forward"),  # zero tangents meet infinities
        ("tensorflow", "bce_with_logits", "float32", "forward-compiled"),
        ("tensorflow", "sigmoid", "float64", "reverse-xla"),
    ],
)
def test_other_modes(framework, operation, dtype, mode):
    orders = [0] if (framework, mode) == ("torch", "reverse-compiled") else range(3)
    assert not find_failures(framework, operation, dtype, mode, orders)


@pytest.mark.framework("tensorflow")
def test_a_hessian_entry_just_above_the_smallest_normal_number():
    z = [-1.8807110786437988, -87.33653259277344, -1.2806313037872314]
    softmax = importlib.import_module("cumulant.stable.tensorflow").softmax
    assert_accurate(softmax, "softmax", framework="tensorflow", at=[z], order=2)


@pytest.mark.framework("mxnet")
def test_logits_at_the_lowest_double_in_mxnet():
    assert not find_failures("mxnet", "log_softmax", "float64", "reverse", range(2))


@pytest.mark.parametrize("framework", ["numpy", "torch", "tensorflow", "mxnet"])
def test_a_long_vector_along_either_axis(framework):
    long = [replace(get_batches("softmax", "float32", "default")[-1], includes_drop_ins=True)]
    orders = range(HIGHEST_ORDER.get(framework, 1) + 1)
    assert not find_failures(framework, "softmax", "float32", "reverse", orders, long)


@pytest.mark.framework("torch")
def test_subtracting_the_mean_only_once_is_caught(monkeypatch):
    monkeypatch.setattr(cumulants, "_balance", lambda xp, p, x: x - p * xp.sum(x))
    failures = find_failures("torch", "log_softmax", "float32", "reverse", [1])
    assert "dominant" in {regime for _, regime, *_ in failures}


@pytest.mark.framework("tensorflow")
def test_a_flushed_term_is_caught_without_scaled_weights(monkeypatch):
    case = create_library_case("tensorflow", "softmax", "cumulant.stable.tensorflow.softmax")
    batches = get_batches("softmax", "float32", "default")[:1]
    assert not any(cell.evidence for cell in measure_cells(case, 1, batches))
    monkeypatch.setattr(
        "cumulant.stable.tensorflow_arrays.TensorFlowArrays.flushes_subnormals", False
    )
    assert any(cell.evidence for cell in measure_cells(case, 1, batches))
