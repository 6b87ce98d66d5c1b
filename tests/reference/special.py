"""Balls for the special functions, from Arb's own truncated Taylor series."""

import functools
import itertools
import math

from flint import arb, arb_series, ctx

_TERMS = 6  # trigamma's third derivative is the fifth of log Γ


def define_by_series(formula):
    """Return the definition of `formula`, which takes a series and then rational constants."""

    def create_partials(x, *constants):
        derivatives = _get_derivatives(formula(_create_series(x), *constants))
        return lambda output, variables: derivatives[len(variables)]

    return create_partials


def log_gamma(x):
    if x[0] > 0:
        return x.lgamma()
    reciprocal = x.rgamma()
    return -(reciprocal if reciprocal[0] > 0 else -reciprocal).log()


def log_multibeta(alpha):
    terms = [(1, {k}) for k in range(len(alpha))] + [(-1, set(range(len(alpha))))]
    if len(alpha) == 1:
        terms = []  # its two terms are the same
    derivatives = functools.cache(lambda x: _get_derivatives(log_gamma(_create_series(x))))

    def compute_partial(output, variables):
        parts = (
            sign * derivatives(sum(alpha[k] for k in indices))[len(variables)]
            for sign, indices in terms
            if indices.issuperset(variables)
        )
        return sum(parts, arb(0))

    return compute_partial


def ndtr(x):
    if x[0] > 0:
        return 1 - ndtr(-x)
    # With the constant factored out of the exponential, the Hermite zeros are exact.
    exponent = -x * x / 2
    shape = arb_series([0, *exponent.coeffs()[1:]], prec=_TERMS).exp()
    density = exponent[0].exp() / (2 * arb.pi()).sqrt()
    return (shape * x.derivative()).integral() * density + _compute_lower_tail(-x[0], density)


def log_ndtr(x):
    series = ndtr(x).log()
    if x[0] > 0:
        return arb_series([(-ndtr(-x)[0]).log1p(), *series.coeffs()[1:]], prec=_TERMS)
    return series


def _compute_lower_tail(t, density):
    """Return Φ(−t). For large `t` it uses the asymptotic series, bounded by its next term."""
    if not t * t > 4 * ctx.prec:
        return (t / arb(2).sqrt()).erfc() / 2
    result, term, negligible = arb(0), arb(1), arb(2) ** -ctx.prec
    odd_numbers = itertools.count(1, 2)
    while not abs(term) < negligible:
        result += term
        term *= -next(odd_numbers) / (t * t)
    return (result + arb(0, negligible)) * density / t


def _create_series(x):
    return arb_series([arb(x), 1], prec=_TERMS)


def _get_derivatives(series):
    assert series.prec >= 4, "a coefficient past the end of a series would read as an exact zero"
    return [series[k] * math.factorial(k) for k in range(4)]
