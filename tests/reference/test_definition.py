"""A user's formula gives the catalogue's values, or no verdict, however it cancels."""

import math

import pytest
from mpmath import mp

from cumulant.reference import UndecidedError, define, evaluate
from cumulant.reference.core.names import InputError

POSITIVE = (0, math.inf)


@define()
def softplus(x):
    return mp.log(1 + mp.exp(x))


@define({"a": POSITIVE, "b": POSITIVE})
def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@define()
def log_ndtr(x):
    return mp.log((1 + mp.erf(x / mp.sqrt(2))) / 2)


@define({"y": {0, 1}})
def bce_with_logits(z, y):
    p = 1 / (1 + mp.exp(-z))
    return -y * mp.log(p) - (1 - y) * mp.log(1 - p)


def define_formula(formula, **options):
    return define(name="formula", **options)(formula)


def flatten(value):
    return [x for entry in value for x in flatten(entry)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize(
    ("operation", "point"),
    [
        *((softplus, [x]) for x in (-200, 5.5e136, -80, 0, 1e-300, 37.5, -700, -1e30)),
        *((log_beta, pair) for pair in ([1e300, 0.5], [2, 2], [1e-30, 3])),
        *((log_ndtr, [x]) for x in (-16, 1.5, 12)),
        *((bce_with_logits, pair) for pair in ([300, 0], [300, 1], [-2, 1])),
    ],
)
def test_formula_that_cancels_matches_the_certified_oracle(operation, point, order):
    actual, expected = (
        flatten(evaluate(key, *point, order=order)) for key in (operation, operation.name)
    )
    for actual_entry, expected_entry in zip(actual, expected, strict=True):
        assert abs(actual_entry - expected_entry) <= 1e-28 * abs(expected_entry) + mp.ldexp(
            1, -1080
        )


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        (lambda x: mp.log(1 - mp.ncdf(x)), 1000),
        (lambda x: mp.exp(x) * (1 - mp.tanh(x / 2)), 1e5),
        (lambda x: mp.exp(x) - (mp.exp(x) - 1), 1e5),
        (lambda x: mp.exp(x * x / 2) * (mp.ncdf(x + 1) - mp.ncdf(x)), 200),
        (lambda x: mp.exp(-mp.exp(x)), 1e9),
        # Unless these are refused, GMP aborts the process when it runs out of memory.
        (lambda x: mp.gamma(mp.exp(x)), 1e13),
        (lambda x: mp.beta(mp.exp(x), 2), 1e13),
        (lambda x: mp.erfc(mp.exp(x)), 1e13),
        (lambda x: mp.besseli(0, mp.exp(x)), 1e13),
        (lambda x: mp.fmod(2.5, mp.exp(-x)), 1e13),
    ],
)
def test_formula_that_converges_at_no_precision_is_undecided(formula, x):
    with pytest.raises(UndecidedError):
        evaluate(define_formula(formula), x)


def test_huge_operand_is_accepted_by_asymptotic_functions():
    formula = define_formula(lambda x: mp.log(mp.loggamma(mp.exp(x)) ** 1.5) * mp.erf(mp.exp(x)))
    assert float(evaluate(formula, 1e13)) == pytest.approx(1.5 * (1e13 + math.log(1e13 - 1)), 1e-15)


def test_zero_is_returned_only_for_an_exact_zero():
    ratio = define_formula(lambda x: mp.log(mp.ncdf(x + 1) / mp.ncdf(x)))
    assert float(evaluate(ratio, 30)) == pytest.approx(4.906713927148e-198, rel=1e-12, abs=0)
    assert evaluate(define_formula(lambda x: x**3), 0, order=2) == 0


def test_entries_are_undefined_at_a_kink_or_a_pole():
    huber = define_formula(lambda x: x * x / 2 if abs(x) <= 1 else abs(x) - 0.5)
    assert [str(float(evaluate(huber, 1, order=k))) for k in range(3)] == ["0.5", "1.0", "nan"]
    # In float32, this x is not above 0.1: either slope is valid.
    assert mp.isnan(evaluate(define_formula(lambda x: max(x, 0.1)), 0.10000000149011612, order=1))
    assert evaluate(define_formula(lambda x: max(x, 0.1)), 0.1001, order=1) == 1
    relu = define_formula(lambda x: max(x, 0))
    assert [str(float(evaluate(relu, 0, order=k))) for k in range(3)] == ["0.0", "nan", "nan"]
    assert mp.isnan(evaluate(define_formula(lambda x: 1 / x), 0))


def test_mpmath_state_is_restored():
    with pytest.raises(InputError):
        evaluate(define_formula(lambda x: x.absent), 1)
    third = mp.mpf(1) / 3
    assert (mp.prec, third, third - third) == (53, 1 / 3, 0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: define(lambda x: x), "write @define()"),
        (lambda: define()(lambda x: x), "name="),
        (
            lambda: define_formula(lambda x: x, domain={"y": (0, 1)}),
            "unknown argument of formula 'y'",
        ),
        (lambda: define_formula(lambda x: x, domain={"x": (1, 0)}), r"is \(low, high\) or a set"),
        (lambda: define_formula(lambda x: x, constants=["x"]), "neither a constant nor a set"),
        (lambda: define_formula(lambda *x: x), "by position"),
        (lambda: evaluate(define_formula(lambda x: math.exp(x)), 1), "with mpmath throughout"),
        (lambda: evaluate(define_formula(lambda x: mp.log(x)), -2), "not real at x=-2.0"),
    ],
)
def test_invalid_definition_names_its_cause(action, message):
    with pytest.raises(InputError, match=message):
        action()
