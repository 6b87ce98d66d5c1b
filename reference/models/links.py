"""The difference between a scaled sigmoid and the normal distribution function."""

import functools
from typing import NamedTuple

from mpmath import mp

from cumulant.reference.core.precision import Real
from cumulant.reference.evaluation import DIGITS, evaluate

# For a scale near 1.7 the gap has one maximum in each interval, and is symmetric about 0.
_MAXIMUM_BRACKETS = ((0.25, 1), (1.5, 3))


class LinkGapMaximum(NamedTuple):
    gap: Real
    x: Real


def compute_link_gap(scale: Real, x: Real, order: int = 0) -> Real:
    """Return the derivative of `order` in `x` of sigmoid(scale·x) − Φ(x)."""
    logistic = evaluate("sigmoid", scale * x, order=order)
    return scale**order * logistic - evaluate("ndtr", x, order=order)


@functools.cache
def find_gap_maxima(scale: Real) -> tuple[LinkGapMaximum, ...]:
    """Return the local maxima of |sigmoid(scale·x) − Φ(x)| for x > 0, in ascending order of x."""
    with mp.workdps(DIGITS):
        roots = (
            mp.findroot(lambda x: compute_link_gap(scale, x, 1), bracket, solver="anderson")
            for bracket in _MAXIMUM_BRACKETS
        )
        return tuple(LinkGapMaximum(abs(compute_link_gap(scale, x)), x) for x in roots)
