"""Compares every entry of an oracle with an Arb ball."""

import functools
import math

import numpy as np
from flint import arb, ctx, fmpq
from mpmath import mp

from cumulant.reference import OPERATIONS, evaluate
from tests.reference.conventions import get_conventional_value
from tests.reference.definitions import DEFINITIONS

ORDERS = range(4)
_MAX_BITS = 50_000
# Represents infinity: its product with the smallest float64 still exceeds the largest.
_INFINITY_PROXY = 2**2300


def certify_point(name, *point, digits=30):
    """Assert that every entry of every order of operation `name` at `point` has `digits` digits."""
    certify_entries(name, point, collect_entries(name, point, ORDERS, digits), digits)


def certify_points(name, points, certify=certify_point, **options):
    """Call `certify` with `options` once for each distinct point. `points` must not be empty."""
    distinct = {repr(point): point for point in points}
    assert distinct, f"{name} has no test points"
    for point in distinct.values():
        certify(name, *point, **options)


def collect_entries(name, point, orders, digits):
    """Return the distinct (key, entry) pairs that `evaluate` returns at `point` for `orders`."""
    operation = OPERATIONS[name]
    length = operation.get_vector_length(point)
    entries = {}
    for order in orders:
        result = np.array(evaluate(operation, *point, order=order, digits=digits), dtype=object)
        for index, entry in np.ndenumerate(
            result.reshape(operation.get_result_shape(order, length))
        ):
            entries[split_index(index, operation.vector_valued), entry._mpf_] = entry
    return [(key, entry) for (key, _), entry in entries.items()]


@functools.cache
def split_index(index, is_vector_valued):
    """Return the output part of `index` and its variables of differentiation, sorted."""
    rank = int(is_vector_valued)
    return tuple(index[:rank]), tuple(sorted(index[rank:]))


def certify_entries(name, point, entries, digits=30):
    """Assert that each (key, entry) in `entries` matches Arb's value to `digits` digits."""
    expected_values = _compute_expected_values(name, point, {key for key, _ in entries}, digits)
    assert_entries_match(name, point, entries, expected_values, digits, matches_expected)


def assert_entries_match(name, point, entries, expected_values, digits, predicate):
    assert entries
    for key, entry in entries:
        expected = expected_values[key]
        assert predicate(entry, expected, digits), (
            f"{name}{tuple(point)}, output {key[0]}, differentiated by {key[1]}: the oracle "
            f"returns {mp.nstr(entry, digits + 3)}, expected {_format_ball(expected, digits + 3)}"
        )


def _format_ball(expected, digits):
    return expected.str(digits) if isinstance(expected, arb) else expected


def matches_expected(entry, expected, digits):
    if not isinstance(expected, arb):
        return mp.isnan(entry) if math.isnan(expected) else entry == expected
    if expected.is_zero() or not mp.isfinite(entry):
        return entry == 0
    return _is_close(to_ball(entry), expected, digits)


def to_ball(entry):
    sign, mantissa, exponent, _ = entry._mpf_
    return arb(((-1) ** sign * int(mantissa), int(exponent)))


def _is_close(a, b, digits):
    with ctx.workprec(4 * digits + 64):
        return abs(a / b - 1) * 10**digits < 1  # true only if true of every point in the balls


def _compute_expected_values(name, point, keys, digits):
    expected_values = {key: get_conventional_value(name, point, key[1]) for key in keys}
    keys = [key for key in keys if expected_values[key] is None]
    if not keys:
        return expected_values
    near = _compute_balls(name, point, _INFINITY_PROXY, keys, digits)
    if not any(abs(entry) == math.inf for entry in np.hstack(point)):
        return expected_values | near
    far = _compute_balls(name, point, 4 * _INFINITY_PROXY, keys, digits)
    return expected_values | {key: _estimate_limit(near[key], far[key], digits) for key in keys}


def _estimate_limit(near, far, digits):
    """Return the limit at infinity from the balls `near` and `far` at two large arguments.

    An entry either converges to `digits` digits, or grows or decays at least as a power.
    """
    if far.is_zero() or abs(far) < abs(near) / 2:
        return 0
    if abs(far) > 2 * abs(near):
        return math.inf if far > 0 else -math.inf
    assert _is_close(near, far, digits), f"Arb finds no limit: {near}, then {far}"
    return far


def _compute_balls(name, point, infinity, keys, digits):
    """Return a ball for each of `keys`: an exact zero, or accurate to `digits` + 3 digits."""
    exact = [_to_rational(value, infinity) for value in point]
    required_bits = math.ceil((digits + 3) * math.log2(10))
    balls, bits = {}, required_bits + 64
    while pending := [key for key in keys if key not in balls]:
        assert bits <= _MAX_BITS, f"Arb cannot resolve {name}{tuple(point)} at {pending}"
        with ctx.workprec(bits):
            partial = DEFINITIONS[name](*exact)
            for key in pending:
                ball = partial(*key)
                if ball.is_finite() and (
                    ball.is_zero() or ball.rel_accuracy_bits() >= required_bits
                ):
                    balls[key] = ball
        bits *= 2
    return balls


def _to_rational(value, infinity):
    if isinstance(value, list):
        return [_to_rational(entry, infinity) for entry in value]
    if abs(value) == math.inf:
        return fmpq(infinity if value > 0 else -infinity)
    return fmpq(*value.as_integer_ratio())
