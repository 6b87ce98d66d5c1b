"""Compares every entry of a family's operation with its closed form, evaluated in Arb."""

import itertools
import math

import numpy as np
from flint import arb, ctx
from mpmath import mp

from cumulant.reference import OPERATIONS
from cumulant.reference.families.registry import QUANTITIES
from tests.reference.certificate import (
    assert_entries_match,
    collect_entries,
    matches_expected,
    to_ball,
)
from tests.reference.closed_forms import TEXTBOOK
from tests.reference.jets import BallTooWideError, Jet, is_infinite

_BITS = (256, 1536, 4608, 13_824, 41_472)
_NEGLIGIBLE = arb(2) ** -1200


def certify_family(name, *point, order=1, digits=30):
    """Assert that every entry up to `order` of operation `name` at `point` has `digits` digits."""
    entries = collect_entries(name, point, range(order + 1), digits)
    expected_values = compute_expected_entries(name, point, {key for key, _ in entries}, digits)
    assert_entries_match(name, point, entries, expected_values, digits, _matches_or_underflows)


def is_negligible(expected):
    return isinstance(expected, arb) and abs(expected) < _NEGLIGIBLE


def _matches_or_underflows(entry, expected, digits):
    """Return whether `entry` matches `expected`. Below 2⁻¹²⁰⁰ it may be 0, or lie in the ball."""
    if is_negligible(expected) and mp.isfinite(entry):
        if not entry:
            return True
        if not _is_narrow(expected, digits):
            return expected.overlaps(to_ball(entry) * arb(1, arb(10) ** -digits))
    return matches_expected(entry, expected, digits)


def _is_narrow(ball, digits):
    return ball.is_finite() and ball.rel_accuracy_bits() >= (digits + 3) * math.log2(10)


def compute_expected_entries(name, point, keys, digits):
    operation, expected_values = OPERATIONS[name], {}
    is_edge = _takes_logarithm_of_zero(operation, point)
    for bits in _BITS:
        if not (pending := [key for key in keys if key not in expected_values]):
            break
        order = 0 if is_edge else max(len(variables) for _, variables in pending)
        with ctx.workprec(bits + 4 * max(digits - 30, 0)):
            try:
                result = _evaluate_closed_form(operation, _create_jets(operation, point, order))
            except BallTooWideError:
                continue
            for output, variables in pending:
                jet = result[output[0]] if output else result
                if is_infinite(jet) or (is_edge and variables):
                    expected_values[output, variables] = math.nan if variables else jet
                elif is_negligible(ball := jet.get_derivative(variables)) or _is_narrow(
                    ball, digits
                ):
                    expected_values[output, variables] = ball
    assert expected_values.keys() == keys, f"Arb cannot resolve {name}{tuple(point)}"
    return expected_values


def _takes_logarithm_of_zero(operation, point):
    """Return whether `point` is on a boundary, where the derivatives of `operation` are NaN."""
    for name, value in zip(operation.argument_names, point, strict=True):
        is_probability = name in ("p", "p2", "q", "q2") or (name, operation.family) == ("x", "beta")
        is_log_argument = is_probability or name in ("rate", "rate2")
        is_log_argument |= name == "x" and operation.family in ("gamma", "dirichlet")
        if (is_log_argument and 0 in np.ravel(value)) or (is_probability and value == 1):
            return True
    return False


def _create_jets(operation, point, order):
    variables = itertools.count()

    def create_jet(x, is_variable):
        linear_term = {(next(variables),): arb(1)} if is_variable and order else {}
        return x if is_infinite(x) else Jet({(): arb(x), **linear_term}, order)

    return [
        [create_jet(x, argument.differentiable) for x in value]
        if argument.vector
        else create_jet(value, argument.differentiable)
        for argument, value in zip(operation.arguments, point, strict=True)
    ]


def _evaluate_closed_form(operation, jets):
    family, log_partition = TEXTBOOK[operation.family]
    if operation.is_log_partition:
        return log_partition(*jets)
    basename = operation.name.split(".")[1]
    quantity = next(prefix for prefix in QUANTITIES if basename.startswith(prefix))
    suffix = basename.removeprefix(quantity)
    member = getattr(family, f"from{suffix}") if suffix else getattr(family, "from_default", family)
    if quantity == "log_prob":
        return member(*jets[:-1]).log_prob(jets[-1])
    if quantity == "kl":
        count = sum(argument.differentiable for argument in operation.arguments) // 2
        first, second, fixed = jets[:count], jets[count : 2 * count], jets[2 * count :]
        return member(*first, *fixed).kl(member(*second, *fixed))
    return getattr(member(*jets), quantity)()
