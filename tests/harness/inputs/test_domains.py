"""`domain=` with intervals and with sets of values."""

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.inputs.pinned import create_pinned_batches
from cumulant.harness.inputs.selection import InputSelection
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError
from cumulant.reports.storage.baseline_files import Pin

BCE = OPERATIONS["bce_with_logits"]


def compute_hard_label_loss(z, y):
    return np.logaddexp(0, np.where(y > 0.5, -z, z))


def audit_domain(domain, function=compute_hard_label_loss):
    return audit(function, BCE, framework="numpy", profile="quick", domain=domain)


def test_a_set_is_not_an_interval():
    assert audit_domain({"y": {0, 1}}).ok
    assert not audit_domain({"y": (0, 1)}).ok


@pytest.mark.parametrize("values", [{0, 1}, {1}, frozenset({0, 0.1, 0.9})])
def test_every_value_of_a_set_is_tried_and_no_other(values):
    labels = set()

    def record_labels(z, y):
        labels.update(y.ravel().tolist())
        return compute_hard_label_loss(z, y)

    audit_domain({"z": (-3, 3), "y": values}, record_labels)
    assert labels == {float(np.float32(value)) for value in values}


def test_a_set_has_its_own_baseline_name_and_pins():
    selection = InputSelection(domain={"y": {1, 0}})
    assert selection.format_subject_name("f", BCE) == "f (y={0.0, 1.0})"
    pins = [Pin(BCE.name, "float32", (2.0, y)) for y in (0.5, 1.0)]
    (batch,) = create_pinned_batches(BCE, FORMATS["float32"], pins, selection)
    assert batch.flat.tolist() == [[2, 1]]


@pytest.mark.parametrize("value", [set(), {"a", "b"}, "01", range(2), {0: 1, 1: 2}, [0, 0.5, 1], 1])
def test_an_ambiguous_domain_is_rejected(value):
    with pytest.raises(InputError, match=r"domain of y must be \(low, high\) or a set of numbers"):
        audit_domain({"y": value})


@pytest.mark.parametrize("value", [2, float("nan")])
def test_a_value_outside_the_support_is_rejected(value):
    with pytest.raises(InputError, match="each value in the domain of y must be between 0 and 1"):
        audit_domain({"y": {0, value}})


def test_a_domain_with_few_valid_points_is_rejected():
    with pytest.raises(InputError, match=r"too few valid points, since x of .* must be at most n"):
        audit(max, "binomial.log_prob", framework="numpy", domain={"x": (50, 100)})
