"""The gate's margins, on real functions with planted errors."""

import contextlib

import mpmath
import numpy as np
import pytest

from cumulant.reference import define
from tests.harness.gate.support import record_baseline, run_gate


def scale_softplus(factors):
    """Return a NumPy softplus whose result at each key of `factors` is scaled by its value."""

    def softplus(x):
        scale = np.select([x == point for point in factors], list(factors.values()), 1.0)
        return (np.logaddexp(x.astype(np.float64), 0) * scale).astype(x.dtype)

    return softplus


def expect_gate(*, passes):
    return contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="worse")


EXACT_SOFTPLUS = scale_softplus({0: 1})
LARGEST = float(np.finfo("float32").max)


@pytest.mark.framework("torch")
@pytest.mark.parametrize("at", [[1], [-20], [-3, 0.5, 4]])
@pytest.mark.parametrize("recorded_factor", [1, 1.1])
def test_at_fails_a_20_percent_regression_in_bfloat16(tmp_path, at, recorded_factor):
    import torch

    def create_subject(factor):
        return lambda x: (torch.nn.functional.softplus(x.double()) * factor).to(x.dtype)

    options = {"framework": "torch", "dtype": "bfloat16", "at": at, "order": 0}
    record_baseline(tmp_path, create_subject(recorded_factor), **options)
    run_gate(tmp_path, create_subject(recorded_factor + 2**-8), **options)  # at most one ULP
    with expect_gate(passes=False):
        run_gate(tmp_path, create_subject(recorded_factor * 1.2), **options)


@pytest.mark.parametrize(
    ("factors", "passes"),
    [
        ({2: 1 + 1e-5}, True),
        ({2: 1 + 1e-5, 3: 1 + 1e-5}, False),
        ({2: 1 + 1e-4}, False),
        ({LARGEST: np.inf}, True),
        ({2.0**127: np.inf}, False),
    ],
)
def test_at_passes_only_one_small_outlier_in_float32(tmp_path, factors, passes):
    at = [2, 3, 2.0**127, LARGEST]
    record_baseline(tmp_path, EXACT_SOFTPLUS, at=at)
    with expect_gate(passes=passes):
        run_gate(tmp_path, scale_softplus(factors), at=at)


@pytest.mark.parametrize(("outlier_count", "passes"), [(4, True), (5, False)])
def test_at_passes_one_small_outlier_in_every_16_points(tmp_path, outlier_count, passes):
    at = [2 + index / 64 for index in range(64)]
    record_baseline(tmp_path, EXACT_SOFTPLUS, at=at)
    with expect_gate(passes=passes):
        run_gate(tmp_path, scale_softplus(dict.fromkeys(at[:outlier_count], 1 + 1e-5)), at=at)


def test_a_band_passes_with_one_outlier_and_fails_with_two(tmp_path):
    neighbour = np.nextafter(np.float32(2), np.float32(3))
    record_baseline(tmp_path, EXACT_SOFTPLUS)
    run_gate(tmp_path, scale_softplus({2: 1 + 1e-5}))
    with expect_gate(passes=False):
        run_gate(tmp_path, scale_softplus({2: 1 + 1e-5, neighbour: 1 + 1e-5}))


@pytest.mark.parametrize("name", ["my_loss", "my.loss"])
def test_a_dot_in_the_name_does_not_widen_the_margin(tmp_path, name):
    operation = define(name=name)(lambda x: mpmath.log1p(mpmath.exp(x)))
    options = {"operation": operation, "at": [2, 3]}
    record_baseline(tmp_path, scale_softplus({2: 1.01}), **options)
    with expect_gate(passes=False):  # a family would pass this 50-fold error
        run_gate(tmp_path, scale_softplus({2: 1.5}), **options)
