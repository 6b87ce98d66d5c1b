"""The interface of `evaluate`: result shapes, argument types, thread safety and errors."""

import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from mpmath import mp

from cumulant.reference import OPERATIONS, evaluate
from tests.reference.certificate import ORDERS, certify_point
from tests.reference.family_points import sample_ordinary_point


@pytest.mark.parametrize(
    ("name", "point", "output", "axis"),
    [
        ("softplus", (1.0,), (), ()),
        ("bce_with_logits", (1.0, 0.5), (), ()),
        ("log_beta", (1.0, 2.0), (), (2,)),
        ("gaussian_nll", (1.0, 2.0, 3.0), (), (2,)),
        ("logsumexp", ([1.0],), (), (1,)),
        ("logsumexp", ([1.0, 2.0, 3.0],), (), (3,)),
        ("softmax", ([1.0, 2.0, 3.0],), (3,), (3,)),
        ("cross_entropy", ([1.0, 2.0, 3.0], [0.0, 1.0, 0.0]), (), (3,)),
        ("weighted_logsumexp", ([1.0, 2.0, 3.0], [1.0, 1.0, 2.0]), (), (6,)),
    ],
)
def test_each_order_adds_an_axis(name, point, output, axis):
    for order in ORDERS:
        result = evaluate(name, *point, order=order)
        shape = output + axis * order
        assert np.shape(result) == shape
        assert isinstance(result, list if shape else mp.mpf)
        assert all(isinstance(entry, mp.mpf) for entry in np.ravel(result))


def test_value_is_correct_where_fixed_precisions_cancel_to_zero():
    with mp.workdps(40):
        assert abs(evaluate("softplus", -200.0) / mp.exp(-200) - 1) < 1e-30
        assert abs(evaluate("log_beta", 1e300, 0.5) / (mp.log(mp.pi / 1e300) / 2) - 1) < 1e-30
        assert abs(evaluate("softplus", 5.5e136, order=1) - 1) < 1e-30
    certify_point("softplus", -200.0)
    certify_point("log_beta", 1e300, 0.5)
    certify_point("softplus", 5.5e136)


@pytest.mark.parametrize("name", OPERATIONS)
def test_global_precision_is_neither_used_nor_changed(name):
    point = sample_ordinary_point(OPERATIONS[name])
    orders = ORDERS[: OPERATIONS[name].max_checked_order + 1]
    expected = [evaluate(name, *point, order=order) for order in orders]
    for bits in (5, 700):
        with mp.workprec(bits):
            assert [evaluate(name, *point, order=order) for order in orders] == expected
            assert mp.prec == bits


def test_evaluate_is_thread_safe():
    def evaluate_trigamma(digits):
        return evaluate("trigamma", -2.3, order=2, digits=digits)

    before, requests = mp.prec, [5, 200, 30, 100] * 25
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(evaluate_trigamma, requests))
    assert mp.prec == before
    assert results == list(map(evaluate_trigamma, requests))


@pytest.mark.parametrize(
    "convert", [int, np.float16, np.float32, np.int64, np.array, mp.mpf, Fraction]
)
def test_numeric_types_are_accepted(convert):
    assert evaluate("softplus", convert(3)) == evaluate("softplus", 3.0)


@pytest.mark.parametrize("convert", [tuple, np.array, iter])
def test_iterable_types_are_accepted(convert):
    assert evaluate("softmax", convert([1.0, 2.0])) == evaluate("softmax", [1.0, 2.0])


def test_arguments_longer_than_a_double_are_not_rounded():
    certify_point("logsumexp", [2**400 + 1, 2**400])
    certify_point("softplus", 2**400 + 1)
    certify_point("poisson_nll", 1, 10**60 + 1)
    with mp.workprec(500):
        near_one = 1 + mp.ldexp(1, -400)
    assert abs(mp.ldexp(evaluate("xlogy", 1, near_one), 400) - 1) < 1e-30


def test_long_doubles_and_binary_fractions_are_not_rounded():
    certify_point("lgamma", 1 + Fraction(1, 2**200))
    certify_point("lgamma", np.nextafter(np.longdouble(1), np.longdouble(2)))


@pytest.mark.parametrize("number", [Fraction(1, 3), Decimal("0.1")])
def test_a_number_with_no_binary_form_is_refused_rather_than_rounded(number):
    with pytest.raises(ValueError, match="no exact binary form"):
        evaluate("softplus", number)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("softpluss", 1.0), {}, "Did you mean 'softplus'"),
        (("softplus",), {}, "takes 1 argument"),
        (("log_beta", 1.0, 2.0, 3.0), {}, "takes 2 argument"),
        (("softplus", math.nan), {}, "any number but NaN"),
        (("softplus", [1.0, 2.0]), {}, "must be one number"),
        (("softplus", "one"), {}, "must be one number"),
        (("softplus", None), {}, "must be one number"),
        (("softplus", 1j), {}, "must be one number"),
        (("softplus", np.complex128(1j)), {}, "must be one number"),
        (("logsumexp", 1.0), {}, "must be a vector"),
        (("logsumexp", []), {}, "must be a vector"),
        (("logsumexp", "12"), {}, "must be a vector"),
        (("logsumexp", [[1.0, 2.0]]), {}, "must be a vector"),
        (("logsumexp", [0.0, math.nan]), {}, "any number but NaN"),
        (("cross_entropy", [1.0, 2.0], [1.0]), {}, "differ in length"),
        (("logit", 1.5), {}, "between 0 and 1"),
        (("log1mexp", 5e-324), {}, "at most 0"),
        (("log_beta", 1.0, -1.0), {}, "b of log_beta.* at least 0"),
        (("weighted_logsumexp", [0.0], [math.inf]), {}, "finite and at least 0"),
        (("gaussian_nll", 0.0, 0.0, 0.0), {}, "above 0"),
        (("probit_nll", 0.0, 0.5), {}, "0 or 1"),
        *((("softplus", 1.0), {"order": order}, "order must be") for order in (-1, 4, 1.5, "2")),
        *((("softplus", 1.0), {"digits": n}, "digits must be") for n in (0, 1001, 30.5, None)),
        (("softmax", [0.0] * 100), {"order": 3}, "100,000,000 entries"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*arguments, **options)
