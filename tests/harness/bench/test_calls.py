"""Tests of the timed call, its accuracy check and the benchmark plan."""

import numpy as np
import pytest

from cumulant.harness.bench.inputs import BenchmarkInputs
from cumulant.harness.bench.machine import measure_call
from cumulant.harness.bench.plan import plan_benchmarks
from cumulant.harness.bench.timed_case import TimedCase, accepts_fixed_inputs
from cumulant.harness.bench.timer import compute_median_interval
from cumulant.harness.codegen.benchmark import create_timed_call
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.engine.engine import Engine
from cumulant.harness.inputs.fixed import get_fixed_batches
from cumulant.reference import OPERATIONS
from cumulant.reference.core.names import InputError
from cumulant.reports.schema.speed import Workload
from tests.harness.support import FRAMEWORKS, create_library_case

HIGHEST_ORDER = {"numpy": 0, "mxnet": 1}


@pytest.mark.parametrize(("operation", "shape"), [("softmax", (7, 50)), ("logaddexp", (300,))])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_results_match_the_oracle_and_a_perturbed_result_fails(framework, operation, shape):
    mode = "reverse-compiled" if framework == "jax" else "reverse"
    case = create_library_case(
        framework, operation, f"cumulant.stable.{framework}.{operation}", mode=mode
    )
    inputs = BenchmarkInputs(case, shape)
    for order in range(HIGHEST_ORDER.get(framework, 2) + 1):
        with case.enter_context():
            call = create_timed_call(case, order, inputs.create_arrays(order))
            call()
            *results, last = call()
        assert not any(
            verdicts.severity.any() for verdicts in inputs.check_results(order, [*results, last])
        )
        assert any(
            verdicts.severity.any()
            for verdicts in inputs.check_results(order, [*results, last * 1.001])
        )


@pytest.mark.framework("torch")
@pytest.mark.parametrize("family", ["multivariate_normal", "multinomial"])
def test_matrix_and_scalar_arguments_with_a_vector(family):
    case = create_library_case("torch", f"{family}.log_partition", "textbook", "float64")
    inputs = BenchmarkInputs(case, (5, 3))
    verdicts = inputs.check_results(2, create_timed_call(case, 2, inputs.create_arrays(2), 3)())
    assert max(point_verdicts.ulps.max() for point_verdicts in verdicts) < 1e6


@pytest.mark.framework("jax")
def test_timed_function_gives_the_fixed_inputs_the_same_results():
    case = create_library_case("jax", "xlogy", "textbook", mode="reverse-compiled")
    workload = Workload("xlogy", "float32", case.mode, 1, 0, 2500, "textbook")
    batches = get_fixed_batches(case.subject.operation, case.dtype, PROFILES["quick"])
    assert accepts_fixed_inputs(case, workload, batches[0])
    call = create_timed_call(case, 1, [])
    timed_case = TimedCase(
        case.backend,
        case.subject,
        case.dtype,
        case.mode,
        workload=workload,
        timed_function=call.func,
    )
    engine = Engine(batches, 1, use_cache=True)
    for order in (0, 1):
        expected, actual = (
            engine.observe_case(each, order).observations[0].measurement.actual
            for each in (case, timed_case)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_peak_memory_includes_freed_temporaries():
    case = create_library_case("numpy", "softplus", "textbook")
    total, usage = measure_call(case, lambda: np.ones(5_000_000).sum())
    assert total == 5_000_000
    assert usage.peak_bytes == pytest.approx(40e6, rel=0.15)


def test_median_interval_has_99_percent_coverage():
    samples = np.random.default_rng(0).lognormal(size=(2000, 31)).tolist()
    intervals = list(map(compute_median_interval, samples))
    assert np.mean([interval.low <= 1 <= interval.high for interval in intervals]) >= 0.99
    assert (
        np.median([interval.high / interval.low for interval in intervals]) < 5
    )  # of a range of about 60


def test_full_profile_covers_all_sizes_and_class_counts():
    (plan,) = plan_benchmarks(frameworks=["numpy"], profile="full")
    shapes = {workload.shape for workload in plan.workloads}
    assert {(1,), (10**7,), (1, 3), (200, 50_000)} <= shapes
    default_names = {
        name for name in OPERATIONS if "." not in name or name.endswith(".log_partition")
    }
    assert {workload.operation for workload in plan.workloads} == default_names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": ["1e9"]}, "--size takes whole numbers"),
        ({"sizes": ["1,000"]}, "not '000'"),
        ({"sizes": ["nan"]}, "not 'nan'"),
        ({"classes": ["2"]}, "--classes takes whole numbers from 3"),
        ({"tasks": ["grad"]}, "gradient"),
        ({"modes": ["forward"]}, "reverse mode"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        plan_benchmarks(frameworks=["numpy"], **options)
