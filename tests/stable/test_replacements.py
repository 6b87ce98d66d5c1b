"""Each recommended call computes what the library's call does, from the same arguments."""

import numpy as np
import pytest
import scipy.special

from cumulant.harness.backends import BACKENDS, load_backend
from cumulant.harness.bindings import get_subjects
from cumulant.harness.bindings.stable import DROP_IN_NAMES, OPERATION_NAMES
from cumulant.reference import OPERATIONS
from cumulant.reports.analysis.replacements import REPLACEMENTS, ReplacementCall
from tests.harness.support import FRAMEWORKS

X, Y = np.random.default_rng(0).normal(size=(2, 3, 4))
ARRAYS = {
    "x": X,
    "y": Y,
    "a": np.exp(X),
    "b": np.exp(Y),
    "logits": X,
    "other_logits": Y,
    "targets": scipy.special.softmax(Y, -1),
    "signs": np.sign(Y),
    "linear_weight": Y,
}


def get_library_subjects(framework):
    operations = (OPERATIONS[name] for name in OPERATION_NAMES.values())
    subjects = (subject for each in operations for subject in get_subjects(framework, each))
    return {subject.name: subject for subject in subjects if subject.kind == "library"}


@pytest.fixture
def assert_equivalent(framework, stable, create_array, read_array):
    namespace = load_backend(framework).namespace | {"axis": 0, "pos_weight": 3.0}
    namespace |= {name: getattr(stable, name) for name in DROP_IN_NAMES}
    namespace |= {name: create_array(array) for name, array in ARRAYS.items()}
    namespace["labels"] = create_array([2, 0, 1], "int64" if framework == "torch" else "int32")

    def compare_calls(replacement, companion=None):
        exec(BACKENDS[framework].companions.get(companion, ""), namespace)
        expected, actual = (read_array(eval(code, namespace))[0] for code in replacement)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4)

    return compare_calls


@pytest.mark.parametrize(
    ("framework", "name"), [(f, name) for f in FRAMEWORKS for name in get_library_subjects(f)]
)
def test_a_replacement_equals_the_original_call(framework, name, assert_equivalent):
    if replacement := REPLACEMENTS[name]:
        assert_equivalent(replacement, get_library_subjects(framework)[name].companion)
    else:
        assert "cum" in name  # no drop-in computes a cumulative result


def test_every_entry_belongs_to_a_subject():
    assert set(REPLACEMENTS) == {name for f in FRAMEWORKS for name in get_library_subjects(f)}


@pytest.mark.parametrize("framework", ["torch"])
def test_unconverted_labels_are_detected(assert_equivalent):
    original = REPLACEMENTS["torch.nn.functional.soft_margin_loss"].original
    with pytest.raises(AssertionError, match="Not equal"):
        assert_equivalent(ReplacementCall(original, "bce_with_logits(logits, signs).mean()"))
