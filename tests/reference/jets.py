"""Jets: truncated Taylor polynomials in several variables, with Arb balls as coefficients.

They differentiate a closed form in forward mode, whereas the oracles use reverse mode. An infinite
logarithm is a plain float, which absorbs any addend.
"""

import math
from collections import Counter

from flint import arb, arb_series


class Jet:
    """`terms` maps each monomial, a tuple of ascending variable indices, to its coefficient."""

    def __init__(self, terms, order):
        self.terms, self.order = terms, order

    @property
    def value(self):
        return self.terms[()]

    def get_derivative(self, variables):
        repeats = math.prod(map(math.factorial, Counter(variables).values()))
        return self.terms.get(variables, arb(0)) * repeats

    def __add__(self, other):
        if is_infinite(other):
            return other
        terms = dict(self.terms)
        for key, term in other.terms.items() if isinstance(other, Jet) else [((), other)]:
            terms[key] = terms[key] + term if key in terms else term
        return Jet(terms, min(self.order, getattr(other, "order", self.order)))

    def __mul__(self, other):
        if is_infinite(other):  # as 0·log 0 = 0
            return self * 0 if self.value.is_zero() else other * _get_sign(self.value)
        if not isinstance(other, Jet):
            return Jet({key: term * other for key, term in self.terms.items()}, self.order)
        terms, order = {}, min(self.order, other.order)
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                if len(left) + len(right) <= order:
                    key = tuple(sorted(left + right))
                    terms[key] = terms[key] + a * b if key in terms else a * b
        return Jet(terms, order)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * (1 / other)

    def __rtruediv__(self, other):
        inverse, powers = 1 / self.value, range(self.order + 1)
        return self.compose_series([inverse * (-inverse) ** k for k in powers]) * other

    def compose_series(self, coefficients):
        """Return f(self), where `coefficients` is the Taylor series of f at `self.value`."""
        offset = Jet({key: term for key, term in self.terms.items() if key}, self.order)
        result = Jet({(): coefficients[-1]}, self.order)
        for coefficient in coefficients[-2::-1]:
            result = result * offset + coefficient
        return result


class BallTooWideError(Exception):
    """A ball is too wide to use, so the precision must increase."""


def _get_sign(ball):
    if not (ball > 0 or ball < 0):
        raise BallTooWideError
    return 1 if ball > 0 else -1


def create_constant(value):
    return Jet({(): arb(value)}, 3)  # the maximum order, so that it truncates no other jet


def is_infinite(x):
    return isinstance(x, float) and not math.isfinite(x)


def exp(x):
    if is_infinite(x):
        return create_constant(0)  # x is always −∞ here
    value = x.value.exp()
    return x.compose_series([value / math.factorial(k) for k in range(x.order + 1)])


def log(x):
    if x.value.is_zero():
        return -math.inf
    return _expand_logarithm(x, x.value.log())


def log1p(x):
    return _expand_logarithm(1 + x, x.value.log1p())


def _expand_logarithm(x, value):
    return x.compose_series([value, *(-((-1 / x.value) ** k) / k for k in range(1, x.order + 1))])


def lgamma(x, derivative=0):
    if len(x.terms) == 1 and not derivative:
        return x.compose_series([x.value.lgamma()])
    series = arb_series([x.value, 1], prec=x.order + 1 + derivative).lgamma()
    series = series.derivative() if derivative else series
    return x.compose_series([series[k] for k in range(x.order + 1)])


def digamma(x):
    return lgamma(x, derivative=1)
