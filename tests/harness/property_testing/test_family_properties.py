"""The oracles satisfy every family's properties, and each property fails on a planted fault."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import strategies as st

from cumulant.harness.backends import load_backend
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import create_user_subject
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.property_testing import cached_examples, counterexamples, table_cache
from cumulant.harness.property_testing.cases import OracleCase
from cumulant.harness.property_testing.predicates import (
    assert_rejected,
    is_semidefinite,
    matches_moments,
)
from cumulant.harness.property_testing.strategies import generate_points
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.properties import test_family_conjugates as conjugates
from cumulant.properties import test_family_controls as controls
from cumulant.properties import test_family_cumulants as cumulants
from cumulant.properties import test_family_entropy as entropy
from cumulant.properties import test_family_likelihood as likelihood
from cumulant.reference import OPERATIONS, UndecidedError
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.identities.fitting import fit_natural_parameters
from cumulant.reference.identities.parameterizations import FamilyMember, get_parameterization

PROFILE = create_plans(frameworks=["numpy"], profile="quick")[0].profile
PROPERTIES = {
    name.removeprefix("test_"): property_test
    for module in (cumulants, entropy, likelihood, conjugates, controls)
    for name, property_test in vars(module).items()
    if name.startswith("test_")
}


def create_oracle_case(operation, order, examples=4):
    profile = replace(PROFILE, example_count=examples)
    return OracleCase(OPERATIONS[operation], FORMATS["float64"], order, profile)


@pytest.mark.parametrize("name", PROPERTIES)
def test_the_oracles_satisfy_the_property_in_float64(name):
    (marker,) = PROPERTIES[name].pytestmark
    assert marker.args
    for operation in marker.args:
        for order in marker.kwargs.get("orders", (0,)):
            try:
                PROPERTIES[name](
                    create_oracle_case(operation, order, 20 if len(marker.args) == 1 else 6)
                )
            except pytest.skip.Exception as skipped:
                pytest.fail(f"{operation}: {skipped}")


def create_case(framework, function, operation, order=0, dtype="float32"):
    (plan,) = create_plans(frameworks=[framework], profile="quick")
    subject = create_user_subject(function, OPERATIONS[operation])
    return SubjectCase(plan, subject, FORMATS[dtype], Mode.REVERSE, order, True)


def compute_in_float64(function):
    """Return `function` computed in float64, so that the planted fault is its only error."""
    return lambda *arguments: function(*map(np.float64, arguments)).astype(arguments[0].dtype)


def poisson_kl(rate, rate2):
    return rate * np.log(rate / rate2)  # lacks rate2 − rate


def poisson_with_a_bent_statistic(rate, x):
    return x**1.01 * np.log(rate) - rate - scipy.special.gammaln(x + 1)


def entropy_in_base_ten(z):
    return scipy.stats.entropy(scipy.special.softmax(z, axis=-1), axis=-1, base=10)


FAULTY_VALUES = [
    ("the_log_partition_generates_the_cumulants", "laplace.log_partition", lambda e: -np.log(-e)),
    (
        "density_equals_normalized_kernel",
        "normal.log_prob",
        lambda mu, sigma, x: scipy.stats.norm.logpdf(x, mu, sigma) + np.log(2 * np.pi) / 2,
    ),
    (
        "the_probabilities_sum_to_one",
        "binomial.log_prob",
        lambda p, n, x: x * np.log(p) + (n - x) * np.log1p(-p),
    ),
    ("the_mean_and_the_variance_are_those_of_the_density", "exponential.variance", np.reciprocal),
    (
        "the_entropy_is_the_mean_negative_log_density",
        "exponential.entropy",
        lambda rate: 1 + np.log(rate),
    ),
    ("the_divergence_is_the_mean_log_ratio", "poisson.kl", poisson_kl),
    ("the_divergence_is_never_negative", "poisson.kl", poisson_kl),
    (
        "tilted_categorical_maximizes_entropy_for_its_mean",
        "categorical.entropy_logits",
        entropy_in_base_ten,
    ),
    (
        "maximum_entropy_family_depends_on_base_measure",
        "poisson.entropy",
        lambda rate: np.log(2 * np.pi * np.e * rate) / 2,
    ),
    (
        "maximum_entropy_family_depends_on_base_measure",
        "geometric.entropy",
        lambda p: 1 - p,
    ),
    (
        "likelihood_ratio_depends_only_on_summed_statistic",
        "normal.log_prob",
        lambda mu, sigma, x: scipy.stats.t.logpdf(x, 100, mu, sigma),
    ),
    ("an_update_adds_the_sufficient_statistics", "poisson.log_prob", poisson_with_a_bent_statistic),
    (
        "prior_equals_its_conjugate_family_after_change_of_variables",
        "bernoulli.log_partition",
        lambda eta: np.logaddexp(0, -eta),
    ),
    (
        "prior_times_likelihood_normalized_is_the_posterior",
        "gamma.log_prob",
        lambda a, rate, x: scipy.stats.gamma.logpdf(x, a, scale=rate),
    ),
    (
        "a_poisson_with_a_gamma_rate_is_negative_binomial",
        "negative_binomial.log_prob",
        lambda p, r, x: scipy.stats.nbinom.logpmf(x, r, 1 - p),
    ),
]


def softmax_with_a_skewed_gradient(eta):
    torch = load_backend("torch").namespace["torch"]

    class Skewed(torch.autograd.Function):
        @staticmethod
        def forward(context, z):
            context.save_for_backward(z)
            return z.logsumexp(-1)

        @staticmethod
        def backward(context, seed):
            (z,) = context.saved_tensors
            return seed[:, None] * (z.softmax(-1) + (z.roll(1, -1) - z.roll(-1, -1)) / 64)

    return Skewed.apply(eta)


def exp_with_a_cut_graph(eta):
    return eta.detach().exp() + 0 * eta


def exp_with_a_doubled_gradient(eta):
    return 2 * eta.exp() - eta.detach().exp()


def exp_to_second_order(eta):
    step = eta - eta.detach()
    return eta.detach().exp() * (1 + step + step * step / 2)


POISSON = "poisson.log_partition"
FAULTY_DERIVATIVES = [
    ("the_log_partition_generates_the_cumulants", POISSON, 1, exp_with_a_cut_graph),
    ("the_log_partition_generates_the_cumulants", POISSON, 2, exp_with_a_doubled_gradient),
    ("the_log_partition_generates_the_cumulants", POISSON, 3, exp_to_second_order),
    ("the_hessian_is_symmetric_and_semidefinite", POISSON, 2, lambda eta: -eta.exp()),
    (
        "the_hessian_is_symmetric_and_semidefinite",
        "categorical.log_partition",
        2,
        softmax_with_a_skewed_gradient,
    ),
    (
        "overcomplete_hessian_annihilates_ones",
        "categorical.log_partition",
        2,
        lambda eta: eta.logsumexp(-1).exp().log1p(),
    ),
    (
        "a_minimal_form_has_a_definite_hessian",
        "categorical_minimal.log_partition",
        2,
        lambda eta: eta.logsumexp(-1),
    ),
    ("the_entropy_follows_from_the_log_partition", POISSON, 1, lambda eta: eta.exp() + 1),
    ("the_divergence_follows_from_the_log_partition", POISSON, 1, exp_with_a_cut_graph),
    ("bregman_divergence_is_nonnegative", POISSON, 1, exp_with_a_cut_graph),
    ("member_maximizes_entropy_for_its_moments", POISSON, 1, exp_with_a_doubled_gradient),
    ("maximum_likelihood_matches_moments", POISSON, 1, exp_with_a_doubled_gradient),
]
FINDING = r"(?s)simplest at .*expected.*def f"


@pytest.fixture
def no_shrinking(monkeypatch):
    monkeypatch.setattr(counterexamples, "_SHRINK_SECONDS_PER_EXAMPLE", 0)


@pytest.mark.usefixtures("no_shrinking")
@pytest.mark.parametrize(("name", "operation", "faulty"), FAULTY_VALUES)
def test_the_property_fails_on_a_faulty_value(name, operation, faulty):
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        PROPERTIES[name](create_case("numpy", compute_in_float64(faulty), operation))


@pytest.mark.framework("torch")
@pytest.mark.usefixtures("no_shrinking")
@pytest.mark.parametrize(("name", "operation", "order", "faulty"), FAULTY_DERIVATIVES)
def test_the_property_fails_on_a_faulty_derivative(name, operation, order, faulty):
    with pytest.raises(pytest.fail.Exception, match=FINDING):
        PROPERTIES[name](create_case("torch", faulty, operation, order))


def test_every_property_has_a_planted_fault():
    planted = {row[0] for row in FAULTY_VALUES + FAULTY_DERIVATIVES}
    assert PROPERTIES.keys() - planted == {
        name[5:] for name in vars(controls) if name[:5] == "test_"
    }


@pytest.mark.usefixtures("no_shrinking")
def test_sum_error_is_below_the_float64_tolerance():
    property_test, operation = (
        cumulants.test_the_log_partition_generates_the_cumulants,
        "beta.log_partition",
    )
    oracle = OPERATIONS[operation].oracle

    def perturb_oracle(*point):
        partial = oracle(*point)
        return lambda index: partial(index) * (1 + 2.0**-44)

    case = create_oracle_case(operation, 3)
    case.operation = replace(case.operation, oracle=perturb_oracle)
    with pytest.raises(pytest.fail.Exception, match="violates cumulants"):
        property_test(case)


def test_a_singular_covariance_is_not_definite():
    with pytest.raises(pytest.fail.Exception, match="violates definite"):
        PROPERTIES["a_minimal_form_has_a_definite_hessian"](
            create_oracle_case("categorical.log_partition", 2)
        )


def test_control_fails_if_it_satisfies_the_property():
    case = create_oracle_case(POISSON, 2)
    with pytest.raises(pytest.fail.Exception, match="found no counterexample"):
        assert_rejected(
            case, "semidefinite", generate_points(case.operation, case.dtype), is_semidefinite
        )

    case = create_oracle_case(POISSON, 1)
    fits = st.sampled_from(cached_examples.get_fits(case))
    with pytest.raises(pytest.fail.Exception, match="found no counterexample"):
        assert_rejected(case, "matches-moments", fits, matches_moments)


def test_property_without_a_computable_sum_is_undecided(monkeypatch):
    too_wide = FamilyMember(get_parameterization("geometric"), (-(2.0**-20),), ())
    with pytest.raises(UndecidedError, match="more than 1,500 terms"):
        cached_examples.integrate_cumulants(too_wide)
    monkeypatch.setattr(cached_examples, "_draw_members", lambda *_: [too_wide])
    case = create_case("numpy", np.negative, "geometric.log_partition")
    with pytest.raises(pytest.skip.Exception, match="undecided"):
        cumulants.test_the_log_partition_generates_the_cumulants(case)
    assert '"verdict":"undecided"' in case.take_results()


def test_another_process_reads_the_sums_from_the_cache(monkeypatch):
    @functools.wraps(cached_examples.integrate_cumulants)  # the name is part of the cache key
    def raise_if_called(member):
        raise AssertionError("summed again")

    case = create_oracle_case("gamma.log_partition", 0)
    first = cached_examples.get_summed_members(case)
    monkeypatch.setattr(table_cache, "_tables", {})
    monkeypatch.setattr(cached_examples, "integrate_cumulants", raise_if_called)
    again = cached_examples.get_summed_members(case)
    assert (
        [example.sums.entropy for example in again]
        == [example.sums.entropy for example in first]
        != []
    )


@pytest.mark.parametrize("start", [[0.0, 0.0], [0.0, -40.0], [4.0, -4.0]])
def test_unobserved_class_has_no_fit(start):
    member = FamilyMember(get_parameterization("categorical_minimal"), (start,), ())
    with pytest.raises(UndecidedError, match="no maximum"):
        fit_natural_parameters(member, [[1.0, 0.0], [0.0, 0.0]])


def test_a_fit_is_the_known_estimate():
    start = FamilyMember(get_parameterization("normal"), (0.0, -4.0), ())
    assert fit_natural_parameters(start, [1.0, 5.0]).tolist() == [
        3 / 4,
        -1 / 8,
    ]  # μ / σ² and −1 / 2σ²
