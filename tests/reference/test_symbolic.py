"""The interval extensions and operators on which every formula oracle depends."""

import pytest
from flint import arb, ctx
from mpmath import libmp, mp

from cumulant.reference.core.operation import Argument
from cumulant.reference.core.precision import refine_precision
from cumulant.reference.symbolic import functions, intervals
from cumulant.reference.symbolic.expressions import Expr, gradient
from cumulant.reference.symbolic.oracle import create_formula_oracle
from tests.reference.certificate import to_ball

_SMALL = (2.0**-1074, 2.0**-193, 2.0**-112, 2.0**-60)
_POSITIVE = (*_SMALL, 0.25, 0.5, 0.75, 1.0, 1.4616321449683622, 2.0, 40.0, 150.0, 1e18, 1e300)
_NEGATIVE = tuple(-x for x in _POSITIVE)


def _digamma(x):
    return gradient(functions.lgamma(x), [x])[0]


def _log1mexp(x):
    return (-x.exp()).log1p() if x < -1 else (-x.expm1()).log()


@pytest.mark.parametrize(
    ("function", "arb_function", "arguments"),
    [
        (functions.exp, arb.exp, _POSITIVE + _NEGATIVE),
        (functions.expm1, arb.expm1, _POSITIVE + _NEGATIVE),
        (functions.log, arb.log, _POSITIVE),
        (functions.log1p, arb.log1p, _POSITIVE + tuple(x for x in _NEGATIVE if x > -1)),
        (functions.sqrt, arb.sqrt, _POSITIVE),
        (functions.softplus, lambda x: x.exp().log1p(), _POSITIVE + _NEGATIVE),
        (functions.sigmoid, lambda x: 1 / (1 + (-x).exp()), _POSITIVE + _NEGATIVE),
        (functions.log1mexp, _log1mexp, _NEGATIVE),
        (functions.lgamma, arb.lgamma, _POSITIVE),
        (_digamma, arb.digamma, _POSITIVE),
    ],
)
@pytest.mark.parametrize("bits", [192, 576])
def test_a_function_encloses_its_value(function, arb_function, arguments, bits):
    """The arguments use all `bits` bits, as the intermediate values of a formula do."""
    enclose = function(Expr()).function.enclose
    for argument in arguments:
        for direction in (-1, 1):
            with mp.workprec(bits):
                x = argument + direction * mp.ldexp(argument, 2 - bits)
            low, high = map(
                to_ball, intervals.get_endpoints(enclose(bits, intervals.create_point(x)))
            )
            with ctx.workprec(2 * bits + 1200):
                assert low <= arb_function(to_ball(x)) <= high, (argument, direction)


def test_log_gamma_is_not_zero_between_its_zeros():
    interval = mp.mpf(1)._mpf_, mp.mpf(2)._mpf_
    low, high = intervals.get_endpoints(functions.lgamma(Expr()).function.enclose(192, interval))
    assert low < mp.loggamma(1.5) < high


def test_adding_possibly_opposite_infinities_is_not_infinite():
    minus, plus = intervals.INFINITIES
    assert intervals.add_intervals(192, plus, intervals.REAL_LINE) == intervals.REAL_LINE
    assert intervals.add_intervals(192, (libmp.fone, libmp.finf), plus) == plus
    assert intervals.add_intervals(192, plus, minus) is None


def evaluate_formula(formula, x):
    return refine_precision(
        lambda: create_formula_oracle(formula, [Argument("x")])(mp.mpf(x))(()), 30
    )


def test_only_integer_powers_are_supported():
    assert [evaluate_formula(lambda x, n=n: x**n, 2) for n in (-2, 0, 3, 2.0)] == [0.25, 1, 8, 4]
    with pytest.raises(TypeError, match="must be an integer"):
        evaluate_formula(lambda x: x**0.5, 2)
