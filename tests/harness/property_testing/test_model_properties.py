"""Each property of regression, links and temperature fails on a planted fault."""

import contextlib
import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import scipy.special
import scipy.stats

from cumulant.harness.backends import load_backend
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.core.subjects import Subject, create_user_subject
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.property_testing import counterexamples
from cumulant.harness.property_testing.convergence import NewtonCase
from cumulant.harness.property_testing.regressions import (
    _get_loss_subjects,
    compose_with_weights,
    create_regression_cases,
)
from cumulant.harness.property_testing.sampling import (
    DRAW_COUNT,
    FALSE_ALARM_RATE,
    SamplingCase,
    compute_win_bounds,
    create_sampler,
)
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.properties import test_links as links
from cumulant.properties import test_regression as regression
from cumulant.properties import test_temperature as temperature
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.results import Results
from tests.harness.support import FRAMEWORKS, run_script
from tests.reports.support import get_page_index

GRADIENT = regression.test_the_gradient_is_the_input_times_the_error
SEMIDEFINITE = regression.test_the_hessian_is_positive_semidefinite
NEWTON = regression.test_newtons_method_converges_to_the_fit
FALLING = regression.test_loss_has_no_minimum_when_mean_is_unattainable
RESTORED = regression.test_regularized_fit_converges
BOUND = links.test_the_scaled_sigmoid_is_within_a_hundredth_of_ndtr
GROWTH = links.test_the_logit_loss_grows_linearly_and_the_probit_loss_quadratically
COLD = temperature.test_low_temperature_tends_to_the_argmax
HOT = temperature.test_high_temperature_tends_to_the_uniform
FREQUENCIES = temperature.test_sampled_classes_follow_the_softmax

FINDING = r"(?s)simplest at .*expected.*def f"


@pytest.fixture(autouse=True)
def brief_shrinking(monkeypatch):
    monkeypatch.setattr(counterexamples, "_SHRINK_SECONDS_PER_EXAMPLE", 0.001)


def create_case(kind, subject, framework="numpy", order=0, dtype="float32"):
    (plan,) = create_plans(frameworks=[framework], profile="quick")
    return kind(plan, subject, FORMATS[dtype], Mode.REVERSE, order, True)


def create_model_case(loss, code, order):
    subject = compose_with_weights(Subject("planted", "user", OPERATIONS[loss], code), "torch")
    return create_case(NewtonCase, subject, "torch", order)


def decode_results(case):
    return msgspec.json.decode(case.take_results(), type=Results, strict=False)


SQUARE = "(mu - y) ** 2 / 2"
BCE = "-torch.nn.functional.logsigmoid((2 * y - 1) * z)"
POISSON = "eta.exp() - k * eta"
# Its value and its slope are 0, and its curvature is 1.
BEND = "(eta - eta.detach()) ** 2 / 2"
SMOOTHED = 'torch.nn.functional.cross_entropy(z, y, reduction="none", label_smoothing=0.001)'


@pytest.mark.framework("torch")
@pytest.mark.parametrize(
    ("property_test", "order", "loss", "correct", "faulty"),
    [
        (GRADIENT, 1, "gaussian_nll", SQUARE, "(mu - y) ** 2"),
        (GRADIENT, 1, "bce_with_logits", BCE, BCE.replace("* z", "* z.clamp(-5, 5)")),
        (GRADIENT, 1, "cross_entropy", None, SMOOTHED),
        (GRADIENT, 1, "poisson_nll", POISSON, "eta.exp().detach() - k * eta"),
        (SEMIDEFINITE, 2, "poisson_nll", POISSON, f"{POISSON} - 0.01 * {BEND}"),
        (SEMIDEFINITE, 2, "bce_with_logits", BCE, "(z.sigmoid() - y) ** 2"),
        (NEWTON, 1, "gaussian_nll", SQUARE, "(mu - y - 0.001) ** 2 / 2"),
        (NEWTON, 2, "poisson_nll", POISSON, f"{POISSON} + 4 * eta.exp().detach() * {BEND}"),
        (NEWTON, 2, "poisson_nll", None, "eta.exp().detach() * eta - k * eta"),
        (NEWTON, 2, "poisson_nll", None, "eta.exp() - 1.001 * k * eta"),
        (FALLING, 0, "bce_with_logits", BCE, f"({BCE}).clamp(min=1e-7)"),
        (FALLING, 1, "poisson_nll", POISSON, "eta.clamp(min=-20).exp() - k * eta"),
        (RESTORED, 2, "bce_with_logits", BCE, f"{BCE} + 1e-3 * z"),
    ],
)
def test_a_regression_property_fails_on_a_planted_fault(
    property_test, order, loss, correct, faulty
):
    if correct:
        property_test(case := create_model_case(loss, correct, order))
        (cell,) = decode_results(case).cells
        assert cell.verdict == "accurate"
        assert cell.points >= 10
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        property_test(create_model_case(loss, faulty, order))


def softmax(z):
    return scipy.special.softmax(z, axis=-1)


@pytest.mark.parametrize(
    ("property_test", "operation", "faulty"),
    [
        (BOUND, "sigmoid", lambda x: scipy.special.expit(x * 1.02)),
        (BOUND, "ndtr", lambda x: scipy.special.ndtr(x * 0.98)),
        (GROWTH, "log_sigmoid", lambda x: np.log(scipy.special.expit(x) + 1e-12)),
        (GROWTH, "log_ndtr", lambda x: scipy.special.log_expit(1.7 * x)),
        (GROWTH, "log_ndtr", lambda x: -x * x / 2),
        (COLD, "softmax", lambda z: softmax(z.clip(-50, 50))),
        (HOT, "softmax", lambda z: softmax(z / (z.std(-1, keepdims=True) + 1e-6))),
    ],
)
def test_a_link_or_a_limit_fails_on_a_planted_fault(property_test, operation, faulty):
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        property_test(create_case(SubjectCase, create_user_subject(faulty, OPERATIONS[operation])))


def create_faulty_sampler(framework, method, old, new):
    subject = create_sampler(framework, method)
    assert old in subject.code
    return create_case(
        SamplingCase, replace(subject, code=subject.code.replace(old, new)), framework
    )


@pytest.mark.parametrize(
    ("method", "old", "new"),
    [
        ("gumbel_max", "+ temperature", "- temperature"),
        ("gumbel_max", ".gumbel(", ".logistic("),
        ("exponential_race", "z / temperature", "z / (1.05 * temperature)"),
    ],
)
def test_the_wrong_noise_is_detected(method, old, new):
    case = create_faulty_sampler("numpy", method, old, new)
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        FREQUENCIES(case)
    results = decode_results(case)
    assert method in str(get_page_index(results)["operations"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_sampling_finding_has_a_script_that_fails(framework):
    case = create_faulty_sampler(
        framework, "exponential_race", "z / temperature", "z / temperature / 2"
    )
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        FREQUENCIES(case)
    (cell,) = decode_results(case).cells
    if framework == "numpy":  # the others have run it too, but are slow to import anew
        witness = cell.evidence.simplest
        assert f"got {witness.got}" in run_script(cell.evidence.reproducer).stderr


def test_raising_generator_is_crashed_and_16_bit_dtypes_are_unsupported():
    with pytest.raises(pytest.fail.Exception, match="crashed: AttributeError"):
        FREQUENCIES(create_faulty_sampler("numpy", "gumbel_max", ".gumbel(", ".absent("))
    with pytest.raises(pytest.skip.Exception, match="unsupported: 16-bit"):
        FREQUENCIES(
            create_case(SamplingCase, create_sampler("numpy", "gumbel_max"), dtype="float16")
        )


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_the_false_alarm_rate_and_the_power_are_as_stated(profile):
    """A probability that is off by 0.012 is noticed in one contest, 99 times in 100."""

    def compute_alarm_probability(true):
        wins = scipy.stats.binom(DRAW_COUNT, true)
        return wins.cdf(min_wins - 1) + wins.sf(max_wins)

    for p in [1e-7, 1e-3, *np.linspace(0.02, 0.98, 25)]:
        probabilities = np.array([p, *[(1 - p) / 3] * 3])
        min_wins, max_wins = compute_win_bounds(probabilities, profile.example_count)
        assert (
            profile.example_count * math.fsum(compute_alarm_probability(probabilities))
            <= FALSE_ALARM_RATE
        )
        for true in (probabilities + 0.012, probabilities - 0.012):
            possible = (true > 0) & (true < 1)
            assert np.all(compute_alarm_probability(true)[possible] > 0.99)


GLOBAL_DRAWS = {
    "numpy": ("np.random.seed(7)", "np.random.random()"),
    "torch": ("torch.manual_seed(7)", "torch.rand(())"),
    "tensorflow": ("tf.random.set_seed(7)", "tf.random.uniform(())"),
}


@pytest.mark.parametrize("framework", GLOBAL_DRAWS)
def test_sampling_preserves_the_global_generator_state(framework):
    (seed, draw), namespace = GLOBAL_DRAWS[framework], load_backend(framework).namespace
    eval(seed, namespace)
    undisturbed = float(eval(draw, namespace))
    eval(seed, namespace)
    for method in ("gumbel_max", "exponential_race"):
        case = create_case(SamplingCase, create_sampler(framework, method), framework)
        case.profile = replace(case.profile, example_count=2)
        FREQUENCIES(case)
    assert float(eval(draw, namespace)) == undisturbed


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_model_is_tested_in_every_framework(pytestconfig, monkeypatch, framework):
    """JAX has no loss of its own, MXNet no Hessian, and NumPy no derivative."""
    options = {
        "framework": [framework],
        "operation": [],
        "dtype": [],
        "mode": [],
        "profile": "quick",
    }
    for name, value in options.items():
        monkeypatch.setattr(pytestconfig.option, f"cumulant_{name}", value)
    verdicts = {}
    for property_test in (GRADIENT, SEMIDEFINITE, NEWTON, FALLING, RESTORED):
        orders = property_test.pytestmark[0].kwargs["orders"]
        for case in create_regression_cases(
            pytestconfig, "poisson_nll", orders=orders, oracle=False
        ):
            if "keras" in str(case):  # its epsilon makes the gradient wrong at small rates
                continue
            with contextlib.suppress(pytest.skip.Exception):
                property_test(case)
            results = decode_results(case)
            verdicts |= {(cell.order, cell.regime): cell.verdict for cell in results.cells}

    expected = {(0, "keeps-falling"): "accurate"}
    if framework != "numpy":
        first = "keeps-falling input-times-error newton-exact-hessian regularized-exact-hessian"
        expected |= {(1, name): "accurate" for name in first.split()}
        second = "unsupported" if framework == "mxnet" else "accurate"
        expected |= {(2, name): second for name in ("semidefinite", "newton", "regularized")}
    assert verdicts == expected
    assert "poisson_regression" in str(get_page_index(results)["operations"])


@pytest.mark.framework("torch")
def test_a_model_is_not_built_on_an_unbatched_binding():
    (plan,) = create_plans(frameworks=["torch"], operations=["cross_entropy"])
    assert any(subject.is_unbatched for subject in plan.get_subjects("cross_entropy"))
    subjects = _get_loss_subjects(plan, "cross_entropy")
    assert {subject.is_unbatched for subject in subjects} == {False}
