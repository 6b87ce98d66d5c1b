"""The maps between a family's parameters, its domain, and the limits on its input."""

import math

import numpy as np
import pytest
from mpmath import mp

from cumulant.reference import FAMILIES, OPERATIONS, UndecidedError, evaluate
from cumulant.reference.core.precision import refine_precision
from cumulant.reference.families import get_operation_name
from cumulant.reference.families.family import flatten_values
from cumulant.reference.symbolic.oracle import create_formula_oracle
from tests.reference.family_points import FAMILY_OPERATIONS, sample_bands, sample_ordinary_point

every_form = pytest.mark.parametrize(
    ("family", "form"),
    [
        pytest.param(family, form, id=f"{family.name} {form.suffix}".strip())
        for family in FAMILIES.values()
        for form in family.forms
    ],
)


def assert_formula_returns(formula, operation, points, compute_expected):
    """Assert that `formula` equals `compute_expected` of the differentiable entries at `points`."""
    oracle = create_formula_oracle(
        lambda *symbols: np.array(flatten_values(formula(*symbols))), operation.arguments
    )
    count = sum(argument.differentiable for argument in operation.arguments)
    assert points
    for point in points:
        exact = operation.check_point(point, mp.convert)

        def assert_entries(exact=exact):
            partial = oracle(*exact, (1,) * operation.get_vector_length(exact))
            for k, entry in enumerate(compute_expected(flatten_values(exact[:count]))):
                actual = partial((k,))
                assert actual == entry or abs(actual - entry) <= 1e-30 * abs(entry) < mp.inf, exact

        refine_precision(assert_entries, 30)


def takes_class_probabilities(form):
    return "p" in form.parameters and form.parameters["p"].vector


@every_form
def test_from_natural_undoes_to_natural(family, form):
    def round_trip_parameters(*symbols):
        return form.from_natural(*form.to_natural(*symbols), *symbols[len(form.parameters) :])

    def compute_expected(numbers):
        return np.divide(numbers, sum(numbers)) if takes_class_probabilities(form) else numbers

    operation = OPERATIONS[get_operation_name(family, "mean", form)]
    points = sample_bands(operation, operation.regimes)[::3]
    assert_formula_returns(round_trip_parameters, operation, points, compute_expected)


@every_form
def test_to_natural_undoes_from_natural(family, form):
    operation, count = OPERATIONS[get_operation_name(family, "log_partition")], len(family.natural)

    def round_trip_natural(*symbols):
        fixed = symbols[count:] or [0.5] * len(family.fixed)  # A may not depend on it
        return form.to_natural(*form.from_natural(*symbols[:count], *fixed), *fixed)

    def compute_expected(eta):
        shift = mp.log(sum(map(mp.exp, eta))) if takes_class_probabilities(form) else 0
        return [eta_k - shift for eta_k in eta]

    points = [sample_ordinary_point(operation, seed) for seed in range(5)]
    assert_formula_returns(round_trip_natural, operation, points, compute_expected)


# Independent of the definitions under test. NaN is outside every domain.
_NOT_POSITIVE = (0.0, -1.0, math.inf)
INVALID_VALUES = {
    **dict.fromkeys(("a", "b", "r", "alpha", "sigma", "scale", "median"), _NOT_POSITIVE),
    **dict.fromkeys(("mu", "loc"), (math.inf, -math.inf)),
    **dict.fromkeys(("exponential rate", "gamma rate", "log_normal x"), _NOT_POSITIVE),
    **dict.fromkeys(("geometric p", "negative_binomial p"), (0.0, 1.5)),
    **dict.fromkeys(("geometric z", "negative_binomial z"), (-math.inf,)),
    **dict.fromkeys(("bernoulli z", "binomial z", "bernoulli eta", "binomial eta"), ()),
    **dict.fromkeys(("z", "eta", "eta1"), (math.inf,)),
    **dict.fromkeys(("p", "beta x", "dirichlet x"), (-5e-324, 1 + 2**-52)),
    **dict.fromkeys(("n", "poisson x", "geometric x", "negative_binomial x"), (-1, 0.5, math.inf)),
    **dict.fromkeys(("binomial x", "multinomial x"), (-1, 0.5, 100)),
    **dict.fromkeys(("bernoulli x", "categorical x"), (0.5, 2)),
    **dict.fromkeys(("rate", "exponential x", "gamma x"), (-5e-324, math.inf)),
    **dict.fromkeys(("eta2", "geometric eta", "negative_binomial eta"), (0.0, 1.0)),
    **dict.fromkeys(("exponential eta", "laplace eta"), (0.0, 1.0)),
    **dict.fromkeys(("gamma eta1", "beta eta1", "beta eta2", "dirichlet eta"), (-1.0, math.inf)),
    "q": (-0.5, 1.0),
    "cov": (0.0, -1.0, math.inf),
    "x": (math.inf,),
}


@pytest.mark.parametrize("operation", FAMILY_OPERATIONS, ids=lambda operation: operation.name)
def test_a_parameter_outside_its_domain_is_named(operation):
    for index, argument in enumerate(operation.arguments):
        name = argument.name if operation.is_log_partition else argument.name.removesuffix("2")
        for number in (
            *INVALID_VALUES.get(f"{operation.family} {name}", INVALID_VALUES[name]),
            math.nan,
        ):
            point = list(sample_ordinary_point(operation))
            point[index] = [number, *point[index][1:]] if argument.vector else number
            with pytest.raises(ValueError, match=rf"^{argument.name} of {operation.name}\(.* must"):
                evaluate(operation.name, *point)


@pytest.mark.parametrize(
    ("name", "point", "message"),
    [
        ("categorical.entropy", ([0, 0],), "^p of .* an entry above 0"),
        ("categorical.kl_logits", ([0, 0], [-math.inf] * 2), "^z2 of .* an entry above −∞"),
        ("categorical.log_prob", ([0.5, 0.5], [1, 1]), "^x of .* a single 1"),
        ("dirichlet.log_prob", ([1, 1], [0.5, 0.25]), "^x of .* sum to 1"),
        ("multivariate_normal.entropy", ([0, 0], [1, 1, 1]), "^cov of .* positive definite"),
        ("multivariate_normal.entropy", ([0, 0], [1, 0, 0, 1]), "cov must have 3 entries"),
    ],
)
def test_violated_vector_constraint_is_named(name, point, message):
    with pytest.raises(ValueError, match=message):
        evaluate(name, *point)


def create_covariance(dimension):
    factor = np.random.default_rng(0).normal(size=(dimension, dimension))
    return factor @ factor.T + np.eye(dimension)


def create_normal_parameters(dimension):
    return np.zeros(dimension), create_covariance(dimension)[np.tril_indices(dimension)]


def test_categorical_supports_1000_classes():
    z = np.random.default_rng(0).normal(size=1000)
    p = np.exp(z) / np.exp(z).sum()
    for quantity, expected in (("entropy", -p @ np.log(p)), ("variance", p * (1 - p))):
        actual = np.array(evaluate(f"categorical.{quantity}_logits", z), dtype=float)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_multivariate_normal_supports_10_dimensions():
    expected = np.linalg.slogdet(2 * math.pi * math.e * create_covariance(10))[1] / 2
    assert float(
        evaluate("multivariate_normal.entropy", *create_normal_parameters(10))
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "point", "options"),
    [
        ("dirichlet.entropy", (np.ones(100_001),), {}),
        ("categorical.entropy_logits", ((0.0 for _ in range(1000)),), {"order": 2}),
        ("dirichlet.entropy", (np.ones(5000),), {"digits": 1000}),
        ("multivariate_normal.entropy", create_normal_parameters(50), {}),
        ("multivariate_normal.entropy", create_normal_parameters(300), {}),
    ],
)
def test_formula_above_the_step_limit_is_rejected(name, point, options):
    with pytest.raises(ValueError, match="the limit is 100,000"):
        evaluate(name, *point, **options)


@pytest.mark.parametrize(
    ("name", "point", "options"),
    [
        ("poisson.entropy_log_rate", (1e300,), {}),
        ("poisson.entropy", (1e300,), {"digits": 1000}),
        ("negative_binomial.entropy", (1e-6, 2.0), {}),
        # Nearly all the mass is at 0, but the second derivative lies in a tail 10¹⁵⁰ counts long.
        ("negative_binomial.entropy", (1e-150, 1e-300), {"order": 2}),
        ("multinomial.entropy", (np.ones(1001), 5), {}),
    ],
)
def test_sum_above_the_term_limit_is_undecided(name, point, options):
    with pytest.raises(UndecidedError, match="sum"):
        evaluate(name, *point, **options)
