"""`refine_precision` restores the bits that `sum_terms` loses, or raises UndecidedError."""

import itertools

import pytest
from flint import arb, ctx
from mpmath import libmp, mp

from cumulant.reference import UndecidedError
from cumulant.reference.core import precision
from cumulant.reference.core.precision import INF, ONE, ZERO, refine_precision, sum_terms
from cumulant.reference.special.polygamma import log_gamma_derivative
from cumulant.reference.symbolic import intervals


@pytest.mark.parametrize("lost_bits", [10, 24, 25, 160, 170, 2100, 6000, 8192])
def test_digits_lost_to_cancellation_are_restored(lost_bits):
    x = mp.ldexp(0.3, -lost_bits)
    result = refine_precision(lambda: sum_terms(mp.exp(x), -ONE), 30)
    with mp.workdps(40):
        assert abs(result / mp.expm1(x) - 1) < 1e-30


def test_nested_sums_are_accurate():
    x = mp.ldexp(0.3, -500)
    result = refine_precision(lambda: sum_terms(sum_terms(mp.exp(x), -ONE), -x), 30)
    with mp.workdps(40):
        assert abs(result / (x * x / 2) - 1) < 1e-30


@pytest.mark.parametrize(
    "terms",
    [
        lambda: (ONE, -ONE),
        lambda: (mp.log(6), -mp.log(2), -mp.log(3)),
        lambda: (mp.exp(mp.ldexp(1, -100_000)), -ONE),
    ],
    ids=["exactly zero", "zero but for rounding", "too small to reach"],
)
def test_cancellation_beyond_the_maximum_precision_is_undecided(terms):
    before = mp.prec
    with pytest.raises(UndecidedError):
        refine_precision(lambda: sum_terms(*terms()), 30)
    assert mp.prec == before


def test_zeros_and_infinities_are_not_cancellation():
    assert refine_precision(lambda: sum_terms(ZERO, ZERO), 30) == 0
    assert refine_precision(lambda: sum_terms(INF, -ONE), 30) == INF


@pytest.mark.parametrize("bits", [53, 164, 700])  # mpmath changes its method at 600
@pytest.mark.parametrize("name", ["exp", "expm1", "log1p"])
def test_raw_functions_keep_their_relative_accuracy(name, bits):
    numbers = [sign * mp.ldexp(0.7, k) for k in range(-bits - 3, 1) for sign in (-1, 1)]
    numbers += map(mp.mpf, [0, 1, 3, 2.5, 1e30, INF])
    if name != "log1p":
        numbers += map(mp.mpf, [-1, -1e30, -INF])
    for x in numbers:
        with mp.workprec(bits):
            actual = getattr(precision, name)(x)
        with mp.workprec(bits + 50):
            exact = getattr(mp, name)(x)
            assert actual == exact or abs(actual / exact - 1) < mp.ldexp(4, -bits)


@pytest.mark.parametrize("digits", [30, 200])
@pytest.mark.parametrize("m", [1, 2, 3, 12, 40])
def test_polygamma_is_accurate_around_each_method_threshold(m, digits):
    numbers = [1e-40, 0.5, 1, 1.4616321449683622, 2, *range(24, 36), 63.5, 64, 255.5, 256, 2**16]
    for x in map(mp.mpf, numbers):
        actual = refine_precision(lambda x=x: log_gamma_derivative(m, x), digits)
        with ctx.workdps(2 * digits + 20):
            ball = arb(float(x)).digamma() if m == 1 else arb(m).zeta(arb(float(x)))
            exact = (ball if m == 1 else ball * (-1) ** m * arb.fac_ui(m - 1)).mid().man_exp()
        with mp.workdps(digits + 20):
            assert abs(actual / mp.ldexp(*map(int, exact)) - 1) < mp.mpf(10) ** -digits


def test_interval_fast_paths_match_mpmath():
    endpoints = [(mp.mpf(k) / 7)._mpf_ for k in (-9, -2, 0, 3, 11)]
    all_intervals = list(itertools.combinations_with_replacement(endpoints, 2))
    for x, y in itertools.product(all_intervals, repeat=2):
        assert intervals.multiply_intervals(20, x, y) == libmp.mpi_mul(x, y, 20)
        assert intervals.add_intervals(20, x, y) == libmp.mpi_add(x, y, 20)
