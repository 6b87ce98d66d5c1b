"""The verdict rule, term by term, and that correct rounding is always accurate."""

from math import inf, log, nan

import ml_dtypes
import numpy as np
import pytest

from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS
from tests.harness.support import get_batches


def compute_expected(operation, dtype, point, order):
    (batch,) = create_point_batches(OPERATIONS[operation], FORMATS[dtype], [point], order)
    table = OracleTable(batch, order, use_cache=False)
    return table.get_expected(order, is_forward=False, points=np.array([0]))


def compute_verdict(operation, point, actual, dtype="float32", order=0):
    expected = compute_expected(operation, dtype, point, order)
    actual = actual(expected.high[0]) if callable(actual) else actual
    return MEASURED_VERDICTS[
        compute_verdicts(FORMATS[dtype], expected, np.array(actual, float).reshape(1, -1)).severity[
            0
        ]
    ]


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        (name, dtype)
        for name, operation in OPERATIONS.items()
        for dtype in FORMATS
        # The rule does not depend on the operation, so the families' A's stand for all of theirs.
        if not operation.family or (operation.is_log_partition and dtype == "float16")
    ],
)
def test_correct_rounding_is_accurate(operation, dtype):
    float_format, judged = FORMATS[dtype], 0
    long_batches = [batch for batch in get_batches(operation, dtype, "full") if batch.is_long]
    for batch in get_batches(operation, dtype, "quick") + long_batches:
        table = OracleTable(batch, 3, use_cache=False)
        assert not table.undecided.any()
        for order in range(batch.max_order + 1):
            for forward in (False, True):
                expected = table.get_expected(
                    order, is_forward=forward, points=np.arange(len(batch))
                )
                point_verdicts = compute_verdicts(
                    float_format, expected, float_format.round(expected.high)
                )
                assert not point_verdicts.severity.any()
                judged += point_verdicts.judged.sum()
    assert judged > 100


@pytest.mark.parametrize(
    ("dtype", "ulps"), [("float64", 16), ("float32", 16), ("float16", 4), ("bfloat16", 4)]
)
def test_base_tolerance_in_ulps(dtype, ulps):
    step = FORMATS[dtype].eps  # sigmoid(inf) is 1, and an infinity has no step
    assert compute_verdict("sigmoid", (inf,), 1 + ulps * step, dtype) == "accurate"
    assert compute_verdict("sigmoid", (inf,), 1 + (ulps + 1) * step, dtype) != "accurate"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_error_is_imprecise_only_below_the_float32_floor(dtype):
    assert compute_verdict("sigmoid", (-7.0,), 0.0, dtype) == "wrong"  # 0 for 9e-4
    assert compute_verdict("sigmoid", (-14.0,), 0.0, dtype) == "imprecise"  # 0 for 8e-7


def test_sensitivity_allows_eight_steps_at_a_zero_of_the_function():
    slope_times_step = 0.5772156649 * 2.0**-23
    assert compute_verdict("lgamma", (1.0,), 7.9 * slope_times_step) == "accurate"
    assert compute_verdict("lgamma", (1.0,), 8.1 * slope_times_step) == "imprecise"


def test_the_cap_bounds_the_sensitivity_term_near_a_pole():
    near_pole = (-3 + 2.0**-22,)
    assert compute_verdict("digamma", near_pole, lambda exact: exact * (1 + 3e-4)) == "accurate"
    assert compute_verdict("digamma", near_pole, lambda exact: exact * (1 + 4e-4)) == "wrong"


def test_an_offset_adds_no_tolerance_in_the_softmax_family():
    point = ([1e8, 1e8], [1.0, 0.0])
    assert compute_verdict("cross_entropy", point, log(2)) == "accurate"
    assert compute_verdict("cross_entropy", point, log(2) + 1e-5) == "imprecise"
    assert compute_verdict("cross_entropy", point, 0.0) == "wrong"


def test_only_a_soft_target_is_perturbed():
    assert compute_verdict("bce_with_logits", (30.0, 1.0), 1e-7) == "imprecise"
    assert (
        compute_verdict("bce_with_logits", (30.0, 1 - 2.0**-24), lambda exact: exact + 1e-6)
        == "accurate"
    )


def test_an_underflowed_tail_is_imprecise_and_a_flushed_output_is_no_finding():
    assert compute_verdict("softplus", (-30.0,), 0.0) == "imprecise"
    assert compute_verdict("softplus", (-90.0,), 0.0) == "accurate"
    assert compute_verdict("softplus", (-10.0,), 0.0) == "wrong"


@pytest.mark.parametrize(("dtype", "eta"), [("float32", 100.0), ("float64", 1000.0)])
def test_an_overflow_is_clamped_on_both_sides(dtype, eta):
    def compute_poisson_verdict(actual):
        return compute_verdict("poisson_nll", (eta, 0.0), actual, dtype)

    largest = FORMATS[dtype].max_value
    assert [
        compute_poisson_verdict(inf),
        compute_poisson_verdict(largest),
        compute_poisson_verdict(largest / 2),
    ] == ["accurate", "accurate", "wrong"]
    assert [compute_poisson_verdict(-inf), compute_poisson_verdict(nan)] == [
        "nonfinite",
        "nonfinite",
    ]


def test_an_undefined_entry_is_not_judged():
    expected = compute_expected("logsumexp", "float32", ([-inf, -inf],), 1)
    assert not compute_verdicts(FORMATS["float32"], expected, np.array([[nan, 7.0]])).judged[0]


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_format_agrees_with_the_hardware_type(dtype):
    float_format, info = FORMATS[dtype], ml_dtypes.finfo(np.dtype(dtype))
    limits = float(info.eps), float(info.smallest_normal), float(info.max)
    assert (float_format.eps, float_format.smallest_normal, float_format.max_value) == limits
    values = np.random.default_rng(0).integers(0, 0x7F800000, 10_000, np.uint32).view(np.float32)
    with np.errstate(over="ignore"):
        assert np.array_equal(
            float_format.round(values.astype(float)), values.astype(dtype).astype(float)
        )
