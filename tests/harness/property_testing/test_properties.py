"""Each property fails on a planted fault, and the suite runs as users run it."""

import numpy as np
import pytest
import scipy.special

from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import create_user_subject
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.property_testing.cases import OracleCase
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.properties import test_accuracy as accuracy
from cumulant.properties import test_beta as beta
from cumulant.properties import test_log_ndtr as log_ndtr
from cumulant.properties import test_moments as moments
from cumulant.properties import test_softmax as softmax
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import FRAMEWORKS, run_script

PLAN = create_plans(frameworks=["numpy"])[0]


def create_case(function, operation, strict=True):
    subject = create_user_subject(function, OPERATIONS[operation])
    return SubjectCase(PLAN, subject, FORMATS["float32"], Mode.REVERSE, 0, strict)


def naive_softplus(x):
    return np.log1p(np.exp(x))


def correct_softmax(z):
    return scipy.special.softmax(z, axis=-1)


def correct_beta(a, b):
    return scipy.special.betaln(np.float64(a), np.float64(b)).astype(a.dtype)


@pytest.mark.parametrize(
    ("property_test", "operation", "faulty"),
    [
        (accuracy.test_accurate_on_fixed_inputs, "softplus", naive_softplus),
        (moments.test_moments_match_the_oracle, "softplus", naive_softplus),
        (
            softmax.test_logit_shift_changes_only_logsumexp,
            "log_softmax",
            lambda z: z - scipy.special.logsumexp(z, axis=-1, keepdims=True),
        ),
        (
            softmax.test_max_subtraction_stays_finite,
            "logsumexp",
            lambda z: np.log(np.exp(z).sum(-1)),
        ),
        (log_ndtr.test_log_ndtr_satisfies_mills_ratio_bounds, "log_ndtr", lambda x: -x * x / 2),
        (log_ndtr.test_log_ndtr_stays_finite, "log_ndtr", lambda x: np.log(scipy.special.ndtr(x))),
        (beta.test_log_beta_is_symmetric, "log_beta", lambda a, b: correct_beta(a + 1, b)),
        (
            beta.test_log_beta_satisfies_its_recurrence,
            "log_beta",
            lambda a, b: -correct_beta(a, b),
        ),
    ],
)
def test_the_property_fails_on_a_planted_fault(property_test, operation, faulty):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)simplest at .*expected.*def f"):
        property_test(create_case(faulty, operation))


@pytest.mark.parametrize(
    ("control", "operation", "correct"),
    [
        (softmax.test_the_textbook_formula_overflows, "softmax", correct_softmax),
        (log_ndtr.test_the_log_of_ndtr_underflows, "log_ndtr", scipy.special.log_ndtr),
    ],
)
def test_a_control_fails_if_nothing_is_violated(control, operation, correct):
    with pytest.raises(pytest.fail.Exception, match="found no counterexample"):
        control(create_case(correct, operation))


def test_a_failure_is_shrunk_and_is_an_xfail_unless_strict():
    with pytest.raises(pytest.xfail.Exception, match=r"at x=(89|9\d|1\d\d)\.0: "):
        moments.test_moments_match_the_oracle(create_case(naive_softplus, "softplus", strict=False))


def test_a_crash_fails_even_when_not_strict():
    with pytest.raises(pytest.fail.Exception, match="crashed: ZeroDivisionError"):
        moments.test_moments_match_the_oracle(
            create_case(lambda x: 1 / 0, "softplus", strict=False)
        )


def test_a_property_that_the_oracle_violates_always_fails():
    case = OracleCase(OPERATIONS["softplus"], FORMATS["float32"], 0, PLAN.profile)
    points = moments.generate_points(case.operation, case.dtype)
    with pytest.raises(pytest.fail.Exception, match="the oracle of softplus violates"):
        case.assert_property("untrue", points, lambda at: case(*at).actual[0] < 5)


def run_suite(pytester, *options):
    return pytester.runpytest_subprocess("--pyargs", "cumulant.properties", "-q", *options)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_suite_runs_outside_the_checkout_and_saves_its_cells(pytester, framework):
    options = ["--cumulant-framework", framework, "--cumulant-profile", "quick"]
    options += ["--cumulant-operation", "log_ndtr,log_beta,softmax"]
    expected_names = {"shift-invariance", "stays-finite"}
    if framework == "numpy":
        options += ["-n", "2", "-k", "not oracle-"]
        expected_names |= {"moments", "symmetry", "recurrence"}
    else:  # one function of a number and one of a vector: each new shape costs a compilation
        options += ["-k", "not oracle- and (log_ndtr and not order2 or test_logit_shift)"]
    run = run_suite(pytester, *options)
    assert run.ret == 0
    assert run.parseoutcomes()["xfailed"] > 0
    (results,) = read_results_files([pytester.path / "cumulant-results"])
    names = {cell.regime for cell in results.cells if cell.generated}
    assert expected_names <= names
    assert {cell.dtype for cell in results.cells} == {"float32"}
    assert any(cell.evidence for cell in results.cells if not cell.generated)


def test_the_oracles_satisfy_every_property(pytester):
    options = ["--cumulant-profile", "quick", "--cumulant-dtype", "float64,bfloat16"]
    run = run_suite(pytester, *options, "--cumulant-framework", "numpy", "-k", "oracle-")
    assert set(run.parseoutcomes()) == {"passed", "deselected"}


def test_strict_turns_findings_into_failures(pytester):
    options = ["--cumulant-framework", "numpy", "--cumulant-operation", "log_softmax"]
    options += ["--cumulant-profile", "quick"]
    run = run_suite(pytester, *options, "-k", "fixed", "--cumulant-strict")
    assert run.ret == 1
    assert "value of log_softmax is imprecise" in run.stdout.str()


def test_a_misspelt_option_is_a_usage_error(pytester):
    run = run_suite(pytester, "--cumulant-operation", "sofmax")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean 'softmax'?" in run.stderr.str()


def test_plugin_defers_slow_imports():
    check = "import sys, cumulant.harness.plugin; print({'numpy', 'mpmath'} & set(sys.modules))"
    assert run_script(check).stdout.strip() == "set()"
