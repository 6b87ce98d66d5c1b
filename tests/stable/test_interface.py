"""What every framework's module promises: dtypes, broadcasting, axes, NaN and errors."""

import math

import numpy as np
import pytest
import scipy.special

from cumulant.harness.backends import BACKENDS
from cumulant.harness.bindings.stable import DROP_IN_NAMES
from tests.harness.support import FRAMEWORKS, run_script
from tests.stable.support import count_arguments

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)
LOGITS = np.random.default_rng(0).normal(size=(2, 3, 4))


def test_importing_it_loads_nothing_but_its_framework(framework):
    package = "numpy" if framework == "numpy" else BACKENDS[framework].packages[0]
    script = f"""
import sys, {package}
before = set(sys.modules)
import cumulant.stable.{framework} as stable
stable.softplus([0.5])
known = {{name.partition(".")[0] for name in before}} | set(sys.stdlib_module_names)
new = [name for name in sys.modules.keys() - before if name.partition(".")[0] not in known]
print([name for name in new if not (name == "cumulant" or name.startswith("cumulant.stable"))])
"""
    assert run_script(script).stdout.strip() == "[]"


def test_arguments_broadcast_and_numbers_adapt(stable, create_array, read_array):
    column, row = [[0.5], [2.0]], [1.0, 3.0, 7.0]
    actual, dtype = read_array(stable.log_beta(create_array(column), create_array(row)))
    np.testing.assert_allclose(actual, scipy.special.betaln(column, row), rtol=1e-5)
    actual, dtype = read_array(stable.logaddexp(0.25, create_array(row, "float16")))
    np.testing.assert_allclose(actual, np.logaddexp(0.25, row), rtol=1e-3)
    assert dtype == "float16"


def test_targets_do_not_affect_the_dtype(stable, create_array, read_array):
    for labels in ("int32", "float32"):
        actual, dtype = read_array(
            stable.probit_nll(create_array([0.0, 0.0], "float16"), create_array([0, 1], labels))
        )
        assert (dtype, actual.tolist()) == ("float16", [np.float16(math.log(2))] * 2)


@pytest.mark.parametrize("axis", [0, -2, 2])
def test_any_axis_can_be_the_class_axis(stable, create_array, read_array, axis):
    z = create_array(LOGITS)
    expected = scipy.special.logsumexp(LOGITS, axis, keepdims=True)
    np.testing.assert_allclose(
        read_array(stable.log_softmax(z, axis))[0], LOGITS - expected, atol=1e-6
    )
    with_axis = read_array(stable.logsumexp(z, axis=axis, keepdims=True))[0]
    np.testing.assert_allclose(with_axis, expected, atol=1e-6)
    assert with_axis.shape == expected.shape
    assert read_array(stable.logsumexp(z, axis))[0].shape == expected.squeeze(axis).shape


@pytest.mark.parametrize("name", DROP_IN_NAMES)
def test_a_nan_in_any_argument_propagates_only_within_its_row(
    stable, create_array, read_array, name
):
    count = count_arguments(name)
    values = np.full((count, 3, 3), -0.5 if name == "log1mexp" else 1.0)
    for position in range(count):
        values[position, position, 1] = math.nan
    actual, _ = read_array(getattr(stable, name)(*map(create_array, values)))
    assert np.isnan(actual).reshape(3, -1).any(axis=1).tolist() == [k < count for k in range(3)]


def test_a_row_that_is_all_masked_has_no_nan(stable, create_array, read_array):
    z = create_array([[-math.inf] * 3] * 3)
    assert not read_array(stable.softmax(z))[0].any()
    assert (read_array(stable.log_softmax(z))[0] == -math.inf).all()


def test_invalid_arguments_raise_errors(stable, create_array):
    z = create_array(LOGITS[0, :, :3])
    with pytest.raises(ValueError, match="axis 2 is out of range"):
        stable.softmax(z, 2)
    with pytest.raises(TypeError, match="one integer, not None"):
        stable.logsumexp(z, None)
