"""Expectations over counts, summed term by term, with a ball that bounds the omitted tail."""

import itertools
import math

from flint import arb, ctx

from tests.reference.jets import BallTooWideError, Jet, create_constant, exp, is_infinite

_MAX_TERMS = 6000


class SumTooLongError(Exception):
    """The sum needs more than _MAX_TERMS terms."""


def sum_expectation(member, f):
    """Return E f(x, log p(x)) under `member`, summed from the endpoint nearer to the mean."""
    if any(map(is_infinite, member.logs)):  # a point mass
        x = create_constant(0 if member.mean().value.is_zero() else member.max_count)
        return f(x, member.log_prob(x))
    is_mirrored = member.max_count < math.inf and 2 * member.mean().value > member.max_count
    oriented = type(member)(member.logs[::-1], member.n) if is_mirrored else member
    if not oriented.mean().value.is_finite():
        raise BallTooWideError
    if (
        oriented.mean().value > _MAX_TERMS
        or oriented.bound_mass_ratio(min(_MAX_TERMS, member.max_count)) > 0.98
    ):
        raise SumTooLongError
    result = 0
    for step in range(_MAX_TERMS):
        x = create_constant(member.max_count - step if is_mirrored else step)
        log_prob = member.log_prob(x)
        if not log_prob.value.rad() < 1:
            raise BallTooWideError
        mass, value = exp(log_prob), f(x, log_prob)
        result += mass * value
        if step == member.max_count:
            return result
        if step > 1 and (ratio := oriented.bound_mass_ratio(step)) < 1:
            # The remaining masses decay geometrically, and the other factors grow polynomially.
            growth = 1000 * ((step + 1) / (1 - ratio)) ** 6 * (1 + abs(value.value))
            if (tail := mass.value * growth) < arb(2) ** -ctx.prec:
                return result + _bound_remainder(tail, [*member.logs, log_prob])
    raise SumTooLongError


def _bound_remainder(tail, jets):
    """Return a jet that bounds the omitted `tail` and its derivatives.

    Each differentiation multiplies the bound by at most the largest coefficient in `jets`.
    """
    coefficients = [(key, term) for jet in jets for key, term in jet.terms.items() if key]
    max_factor = 1 + sum((1 + term.abs_upper()).root(len(key)) for key, term in coefficients)
    variables, order = (
        sorted({k for key, _ in coefficients for k in key}),
        min(j.order for j in jets),
    )
    keys = (itertools.combinations_with_replacement(variables, k) for k in range(order + 1))
    return Jet(
        {key: arb(0, tail * max_factor ** len(key)) for key in itertools.chain(*keys)}, order
    )
