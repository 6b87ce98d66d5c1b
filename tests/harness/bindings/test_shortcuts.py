"""A finding that a library documents carries a note, and other findings do not."""

from unittest import mock

import pytest

from cumulant.harness.bindings import get_subjects
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from tests.harness.support import create_library_case, measure_cells


@pytest.mark.parametrize(
    ("framework", "operation", "dtype", "point", "note"),
    [
        ("torch", "bernoulli.log_prob", "float32", (1e-10, 1), "clamp_probs"),
        ("torch", "categorical.log_prob", "float32", ([1e-10, 1], [1, 0]), "clamp_probs"),
        ("torch", "negative_binomial.mean_complement", "float64", (1e-20, 2), "clamp_probs"),
        ("jax", "poisson.entropy", "float64", (200,), "asymptotic"),
        ("jax", "poisson.entropy", "float64", (9,), "truncates"),
    ],
)
def test_finding_of_a_distribution_method_has_the_note(framework, operation, dtype, point, note):
    case = create_library_case(
        framework, operation, get_subjects(framework, OPERATIONS[operation])[0].name, dtype
    )
    (cell,) = measure_cells(
        case, 0, create_point_batches(OPERATIONS[operation], FORMATS[dtype], [point], 0)
    )
    assert note in cell.evidence.documented


@pytest.mark.parametrize(
    ("library", "operation", "dtype", "point"),
    [
        ("torch", "bernoulli.log_prob", "float64", (1e-10, 1)),
        ("torch", "bernoulli.log_prob_logits", "float32", (-30, 1)),
        ("torch", "categorical.log_prob", "float32", ([1e-10, 0.5, 0.5], [0, 1, 0])),
        ("torch", "categorical.entropy", "float32", ([1e-10, 1e-10],)),
        ("jax", "poisson.entropy", "float64", (50,)),
        ("jax", "poisson.entropy", "float64", (1e-30,)),
        ("jax", "poisson.entropy", "float32", (1e6,)),
    ],
)
def test_no_note_where_the_shortcut_has_no_effect(library, operation, dtype, point):
    subject = get_subjects(library, OPERATIONS[operation])[0]
    assert subject.get_documented_note(FORMATS[dtype], point) is None


@pytest.mark.framework("torch")
def test_note_is_on_exactly_the_methods_that_call_clamp_probs():
    import torch
    from torch.distributions import utils

    def create_argument(argument):
        if argument.name == "x":
            return torch.tensor([[1.0, 0.0]] if argument.vector else [1.0])
        value = 1.0 if argument.name in ("n", "r") else 0.5
        return torch.full((1, 2) if argument.vector else (1,), value)

    clamping, noted = set(), set()
    for name, operation in OPERATIONS.items():
        if not operation.family or operation.is_log_partition or "normal" in name:
            continue
        arguments = {argument.name: create_argument(argument) for argument in operation.arguments}
        for subject in get_subjects("torch", operation):
            if subject.kind != "library":
                continue
            with mock.patch.object(utils, "clamp_probs", wraps=utils.clamp_probs) as spy:
                eval(subject.code, {"torch": torch, **arguments})
            if spy.called:
                clamping.add(name)
            if subject.shortcut:
                noted.add(name)
    assert clamping
    assert noted == clamping
