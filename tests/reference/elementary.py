"""Balls for functions composed of polynomials, exponentials and one logarithm.

For logits 1e300 apart, a derivative cancels by more bits than any ball has. These functions are
therefore differentiated symbolically, and the rational coefficients of equal exponentials are
collected before Arb evaluates them. That also proves the zeros: by Lindemann–Weierstrass, a sum of
exponentials of distinct rationals vanishes only if every coefficient does.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass, replace

from flint import arb, ctx, fmpq, fmpq_mpoly, fmpq_mpoly_ctx

# A ring's generators are n variables, their n exponentials, and last the logarithm.


@dataclass(frozen=True)
class Quotient:
    """numerator / baseᵖᵒʷᵉʳ, where the numerator is linear in log(base)."""

    numerator: fmpq_mpoly
    base: fmpq_mpoly
    power: int = 1

    def __add__(self, polynomial):
        return replace(self, numerator=self.numerator + polynomial * self.base**self.power)

    def __sub__(self, polynomial):
        return self + -polynomial

    def __mul__(self, polynomial):
        return replace(self, numerator=self.numerator * polynomial)

    def __neg__(self):
        return self * -1

    def divide_by_base(self):
        return replace(self, power=self.power + 1)

    def differentiate(self, variable):
        dividend, base = self.numerator, self.base
        through_base = dividend.derivative(dividend.context().nvars() - 1) - self.power * dividend
        numerator = _differentiate_polynomial(
            dividend, variable
        ) * base + through_base * _differentiate_polynomial(base, variable)
        return Quotient(numerator, base, self.power + 1)


def exp(variable):
    generators = variable.context().gens()
    return generators[generators.index(variable) + len(generators) // 2]


def log(polynomial):
    return Quotient(polynomial.context().gens()[-1], polynomial, 0)


def _differentiate_polynomial(polynomial, variable):
    ring = polynomial.context()
    exponential = variable + ring.nvars() // 2
    through_exponential = ring.gen(exponential) * polynomial.derivative(exponential)
    return polynomial.derivative(variable) + through_exponential


def define_elementary(formula):
    """Return the definition of `formula`, which maps symbols to a Quotient or a list of them."""

    @functools.cache
    def build_quotient(lengths, output, variables):
        if variables:
            return build_quotient(lengths, output, variables[:-1]).differentiate(variables[-1])
        size = sum(length or 1 for length in lengths)
        symbols = iter(fmpq_mpoly_ctx.get(("x", 2 * size + 1), "lex").gens())
        result = formula(
            *([next(symbols) for _ in range(n)] if n else next(symbols) for n in lengths)
        )
        return result[output[0]] if output else result

    def create_partials(*point):
        lengths = tuple(len(value) if isinstance(value, list) else None for value in point)
        substitution = _Substitution(
            [x for v in point for x in (v if isinstance(v, list) else [v])]
        )
        return lambda output, variables: substitution.evaluate_quotient(
            build_quotient(lengths, output, variables)
        )

    return create_partials


class _Substitution:
    """The point `values` at one precision. Exponents are integers, in units of 1 / scale."""

    def __init__(self, values):
        self.values = dict(enumerate(values))
        self.scale = max(int(value.q) for value in values)  # all are powers of two
        self.exponents = [int(value * self.scale) for value in values]
        self.exponential = functools.cache(self._compute_exponential)
        self.base = None

    def evaluate_quotient(self, quotient):
        max_exponent, base, log_base = self.base = self.base or self._normalize_base(quotient.base)
        plain, logarithmic = self._collect_terms(quotient.numerator)
        for exponent, coefficient in logarithmic.items():
            plain[exponent] += coefficient * fmpq(max_exponent, self.scale)
        shift = quotient.power * max_exponent
        numerator = (
            self._sum_exponentials(plain, shift)
            + self._sum_exponentials(logarithmic, shift) * log_base
        )
        return numerator / base**quotient.power

    def _normalize_base(self, polynomial):
        """Return the largest exponent m in `polynomial`, then polynomial / eᵐ and its logarithm."""
        terms, _ = self._collect_terms(polynomial)
        max_exponent = max(exponent for exponent, coefficient in terms.items() if coefficient)
        leading, rest = arb(terms.pop(max_exponent)), self._sum_exponentials(terms, max_exponent)
        return max_exponent, leading + rest, leading.log() + (rest / leading).log1p()

    def _collect_terms(self, polynomial):
        """Return each exponential's coefficient in `polynomial`, without and with the logarithm."""
        parts = defaultdict(fmpq), defaultdict(fmpq)
        for powers, coefficient in polynomial.subs(self.values).terms():
            pairs = zip(powers[len(self.values) : -1], self.exponents, strict=True)
            parts[int(powers[-1])][sum(int(n) * x for n, x in pairs if n)] += coefficient
        return parts

    def _sum_exponentials(self, terms, shift):
        return sum((c * self.exponential(x - shift) for x, c in terms.items() if c), arb(0))

    def _compute_exponential(self, exponent):
        # Arb returns a wide ball if the integer part is much longer than the precision.
        with ctx.workprec(ctx.prec + (abs(exponent) // self.scale).bit_length()):
            return arb(fmpq(exponent, self.scale)).exp()
