"""A sweep gives the verdicts that the engine would give on every input."""

import math

import numpy as np
import pytest
from scipy.special import expit

from cumulant.harness import audit
from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.inputs.ordinals import create_scalar_batch, decode_ordinals
from cumulant.harness.oracle.table import ExpectedValues, OracleTable
from cumulant.harness.sweep import range_oracle
from cumulant.harness.sweep.aggregation import MAX_FAILURE_RANGES
from cumulant.harness.sweep.summary import VERDICTS
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.sweeps import FailureRange
from cumulant.reports.schema.verdicts import Verdict, get_worst_verdict
from tests.harness.support import FRAMEWORKS, run_script
from tests.harness.sweep import planted
from tests.harness.sweep.local import create_plan, sweep_in_process


def get_inputs(plan):
    ordinals = [first + np.arange(size) for first, size in plan.spans]
    return decode_ordinals(plan.dtype, np.concatenate(ordinals))


def assert_agrees(cell, x, verdicts):
    x, severity = x[verdicts.judged], verdicts.severity[verdicts.judged]
    failing, sweep = severity > 0, cell.sweep
    assert cell.exhaustive
    assert (cell.points, cell.verdict) == (len(x), VERDICTS[severity.max()])
    assert cell.verdict == get_worst_verdict(level.verdict for level in sweep.envelope)
    assert sum(stretch.failing for stretch in sweep.stretches) == failing.sum()
    assert len(sweep.stretches) <= MAX_FAILURE_RANGES
    for stretch in sweep.stretches:
        inside = (x >= stretch.low) & (x <= stretch.high)
        assert failing[inside][[0, -1]].all()
        assert (stretch.failing, stretch.inputs) == (failing[inside].sum(), inside.sum())
        assert stretch.verdict == VERDICTS[severity[inside].max()]
    if sweep.safe:
        assert not failing[(x >= sweep.safe[0]) & (x <= sweep.safe[1])].any()
    assert cell.ulps == pytest.approx(verdicts.ulps.max(), rel=1e-3)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        ("softplus_with_noise", 0.52, 0.56),  # where the value crosses 1
        ("softplus_with_noise", -31, -29.5),
        ("softplus_with_sparse_faults", 1.95, 2.1),
        ("naive_softplus", -17, -15.5),
        ("naive_softplus", -5.1, -4.7),
        ("naive_softplus", 87, 90),
    ],
)
def test_sweep_matches_float64_reference_at_every_input(function, low, high):
    plan = create_plan(f":{function}", "softplus", low, high)
    x = get_inputs(plan)
    sensitivity = (expit(x) * plan.dtype.ulp(np.maximum(np.abs(x), 1)))[:, None]
    expected = ExpectedValues(
        np.logaddexp(0, x)[:, None], 0 * x[:, None], sensitivity.__getitem__, [1]
    )
    with np.errstate(all="ignore"):
        actual = getattr(planted, function)(x.astype(np.float32))
    (cell,) = sweep_in_process(plan)
    assert cell.evidence
    assert_agrees(
        cell, x, compute_verdicts(plan.dtype, expected, actual.astype(np.float64)[:, None])
    )


@pytest.mark.parametrize(
    ("operation", "function", "low", "high"),
    [
        ("lgamma", "gammaln", 1.9994, 2.0012),  # a zero
        ("digamma", "digamma", -3.0008, -2.9995),  # a pole
        ("log_ndtr", "log_ndtr", -2.610e19, -2.608e19),  # where it overflows
    ],
)
def test_sweep_matches_oracle_near_zero_pole_and_overflow(operation, function, low, high):
    import scipy.special

    plan = create_plan(f"scipy.special.{function}", operation, low, high)
    x = get_inputs(plan)
    table = OracleTable(create_scalar_batch(plan.operation, plan.dtype, x), 0, use_cache=False)
    expected = table.get_expected(0, is_forward=False, points=np.arange(len(x)))
    actual = getattr(scipy.special, function)(x.astype(np.float32)).astype(np.float64)
    (cell,) = sweep_in_process(plan)
    assert_agrees(cell, x, compute_verdicts(plan.dtype, expected, actual[:, None]))


def test_one_faulty_input_is_found_that_sampling_misses():
    assert audit(planted.softplus_with_one_fault, "softplus", framework="numpy").ok
    (cell,) = sweep_in_process(create_plan(":softplus_with_one_fault", "softplus", 1, 2))
    assert cell.sweep.stretches == [
        FailureRange(planted.FAULTY_INPUT, planted.FAULTY_INPUT, Verdict.IMPRECISE, 1, 1)
    ]
    assert cell.sweep.safe == (np.nextafter(np.float32(planted.FAULTY_INPUT), np.float32(2)), 2)
    assert cell.evidence.worst.arguments == (cell.sweep.peak.x,) == (planted.FAULTY_INPUT,)
    assert cell.generated


@pytest.mark.framework("torch")
def test_a_gradient_that_is_cut_at_one_input_is_found():
    cells = sweep_in_process(
        create_plan(":softplus_with_one_cut_gradient", "softplus", 1.2, 1.3, framework="torch")
    )
    single_failure = [FailureRange(planted.FAULTY_INPUT, planted.FAULTY_INPUT, Verdict.WRONG, 1, 1)]
    assert [cell.sweep.stretches for cell in cells] == [[], single_failure, single_failure]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_framework_is_swept_and_a_reproducer_fails(framework):
    cells = sweep_in_process(create_plan("stable", "softplus", 88, 89, framework=framework))
    assert cells[0].order == 0
    for cell in cells:
        assert (cell.verdict, cell.points, cell.exhaustive) == (Verdict.ACCURATE, 2**17 + 1, True)
    value, *_ = sweep_in_process(create_plan("textbook", "softplus", 88, 89, framework=framework))
    (stretch,) = value.sweep.stretches
    assert (stretch.verdict, stretch.high) == (Verdict.NONFINITE, 89)
    assert stretch.low == pytest.approx(128 * math.log(2), abs=0.5)
    assert "AssertionError" in run_script(value.evidence.reproducer).stderr


@pytest.mark.parametrize(
    ("framework", "flushed"), [("numpy", False), ("torch", False), ("jax", True)]
)
def test_flushed_subnormals_are_excused_but_zero_is_not(framework, flushed):
    cells = sweep_in_process(create_plan("stable", "sigmoid", -1e-41, 1e-41, framework=framework))
    assert cells[0].order == 0
    for cell in cells:
        assert cell.points == (2 if flushed else cell.sweep.inputs)
        assert cell.points + cell.sweep.excused == cell.sweep.inputs > 14000


def test_a_finite_witness_is_simpler_than_minus_infinity():
    batch = create_scalar_batch(
        OPERATIONS["log_ndtr"], FORMATS["float32"], np.array([-math.inf, -5e4])
    )
    assert batch.compute_complexity(np.arange(2)).argmin() == 1


@pytest.mark.framework("jax")
def test_bfloat16_is_swept_in_compiled_forward_mode():
    options = {"framework": "jax", "dtype": "bfloat16", "mode": "forward-compiled"}
    value, gradient, _ = sweep_in_process(
        create_plan("jax.nn.sigmoid", "sigmoid", 2**-4, 32, **options)
    )
    assert (value.verdict, value.points) == (Verdict.ACCURATE, 9 * 128 + 1)
    assert gradient.sweep.stretches[-1].high == 32


def test_biased_approximation_gives_no_verdict(monkeypatch):
    get_node_values = range_oracle.RangeOracle._get_node_values

    def get_biased_values(self, expected):
        samples = get_node_values(self, expected)
        return samples._replace(high=samples.high * (1 + 1e-5))

    monkeypatch.setattr(range_oracle.RangeOracle, "_get_node_values", get_biased_values)
    (cell,) = sweep_in_process(create_plan(":accurate_softplus", "softplus", 1, 1.01))
    assert cell.verdict is Verdict.UNDECIDED
    assert "contradicts the approximation" in cell.reason


def test_uncovered_inputs_are_neither_exhaustive_nor_safe():
    cell, gap = sweep_in_process(create_plan("scipy.special.gammaln", "lgamma", -1100, -1023.9))
    assert (gap.verdict, cell.exhaustive) == (Verdict.UNDECIDED, False)
    (stretch,) = cell.sweep.stretches
    assert cell.points + stretch.failing == cell.sweep.inputs
    assert cell.sweep.safe[0] > stretch.high


def test_exception_or_narrower_dtype_is_recorded_as_crashed():
    cell, gap = sweep_in_process(create_plan(":raise_above_two", "softplus", 1.99, 2.01))
    assert (cell.exhaustive, cell.sweep.safe[1] < 2) == (False, True)
    assert gap.verdict is Verdict.CRASHED
    assert gap.reason.endswith("not covered: ValueError: too large")
    (gap,) = sweep_in_process(create_plan(":return_float16", "softplus", 1, 1.001))
    assert "dtype is float16" in gap.reason


def test_overwritten_input_is_reported_and_the_outputs_are_judged():
    cell, gap = sweep_in_process(create_plan(":overwrite_input", "softplus", 1, 1.001))
    assert (cell.verdict, gap.verdict) == (Verdict.ACCURATE, Verdict.CRASHED)
    assert "overwrites its input x" in gap.reason


@pytest.mark.framework("torch")
def test_declared_lack_of_a_hessian_is_unsupported():
    plan = create_plan(":once_differentiable_softplus", "softplus", 1, 1.001, framework="torch")
    cells = sweep_in_process(plan)
    assert [cell.verdict for cell in cells] == ["accurate", "accurate", "unsupported"]
    assert "order=1" in cells[-1].reason


def test_full_profile_tests_every_16_bit_input():
    def softplus_with_wrong_input(x):
        return np.where(x == 0.30078125, x, planted.accurate_softplus(x))

    options = {"framework": "numpy", "dtype": "float16"}
    assert audit(softplus_with_wrong_input, "softplus", **options).ok
    result = audit(softplus_with_wrong_input, "softplus", profile="full", order=0, **options)
    (cell,) = [cell for cell in result.cells if cell.exhaustive]
    assert (cell.points, cell.evidence.failing_points) == (2**16 - 2046, 1)
    assert [band.name for band in cell.bands if band.ratio > 1] == ["x 0.25..0.5"]
