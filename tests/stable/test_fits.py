"""The coefficients in stable/core/fits.py are what their definition gives. Run this to see them."""

import pytest
from mpmath import mp

from cumulant.stable.core.fits import FRACTION_TAIL, STIRLING_REMAINDER


def compute_fraction_tail(t):
    return 1 / (mp.npdf(t) / mp.ncdf(-t) - t) - t


def compute_stirling_remainder(x):
    return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x + 1) + (x + 1) - mp.log(2 * mp.pi) / 2


def compute_coefficients(function, center, count):
    def compute_scaled(u):
        x = center * (1 + u) / (1 - u)
        return (x + center) * function(x)

    with mp.workdps(60):
        nodes = [mp.cospi((k + mp.mpf(0.5)) / count) for k in range(count)]
        powers = mp.matrix([[u**k for k in reversed(range(count))] for u in nodes])
        return tuple(map(float, mp.lu_solve(powers, [compute_scaled(u) for u in nodes])))


@pytest.mark.parametrize(
    ("fit", "function"),
    [(FRACTION_TAIL, compute_fraction_tail), (STIRLING_REMAINDER, compute_stirling_remainder)],
)
def test_a_fit_interpolates_its_function_at_the_chebyshev_nodes(fit, function):
    for stored in (fit.float32, fit.float64):
        assert stored == compute_coefficients(function, fit.center, len(stored))
