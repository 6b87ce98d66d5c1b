"""Test points for the families: regime samples, and corners of their domains."""

import functools
import math
import random

from mpmath import mp

from cumulant.reference import OPERATIONS
from tests.reference.points import LARGEST, SMALLEST, sample_regimes

FAMILY_OPERATIONS = [operation for operation in OPERATIONS.values() if operation.family]
_MAGNITUDES = (SMALLEST, 1e-40, 0.25, 1 - 2**-53, 1.0, 2.0, 5.0, 745.0, 1e40, LARGEST, math.inf)
_CORNERS = [0.0, *(sign * x for x in _MAGNITUDES for sign in (1, -1))]
_EDGES = [0.0, 1.0, math.inf, -math.inf, -0.5, 0.5, 3.0]


def _get_lengths(operation):
    if any(argument.triangle for argument in operation.arguments):
        return (1, 2, 3)
    return (1, 2, 4) if operation.on_vectors else (1,)


def is_in_domain(operation, point):
    try:
        operation.check_point(point, mp.convert)
    except ValueError:
        return False
    return True


def sample_bands(operation, regimes):
    lengths = _get_lengths(operation)[::-1]
    if {"p", "alpha"} & {argument.name for argument in operation.arguments if argument.vector}:
        lengths = lengths[:-1]  # a one-class simplex has no regimes; sample_corners covers it
    drawn = sample_regimes(operation, regimes, [(1,) * length for length in lengths])
    return [point for point, _ in drawn if is_in_domain(operation, point)]


def sample_corners(operation, count, seed=0):
    """Return `count` points at which every argument is extreme, which no regime generates."""
    return _sample_points(operation, _CORNERS, count, seed)


def sample_edges(operation, count, seed=0):
    """Return `count` points that mix zeros, ones and infinities with ordinary numbers."""
    return _sample_points(operation, _EDGES, count, seed)


@functools.cache
def sample_ordinary_point(operation, seed=0):
    numbers = [-0.3, -0.7, -2.5, 0.1, 0.3, 0.7, 2.5, 4.0]
    integers = [0.0, 1.0, 3.0, 4.0]
    lengths = _get_lengths(operation)[:2][-1:]
    return _sample_points(operation, numbers, 1, seed, lengths, integers)[0]


def _sample_points(operation, numbers, count, seed, lengths=None, integers=None):
    choose, points = random.Random(f"{operation.name} {seed}").choice, {}

    def draw_value(argument, length):
        support = argument.support
        pool = integers if integers and (support.is_integer or support.endpoints_only) else numbers
        pool = [x for x in pool if support.contains_values(x)]
        entries = [choose(pool) for _ in range(argument.get_width(length))]
        return entries if argument.vector else entries[0]

    for _ in range(count * 20 + 500):
        length = choose(lengths or _get_lengths(operation))
        point = tuple(draw_value(argument, length) for argument in operation.arguments)
        if is_in_domain(operation, point):
            points[repr(point)] = point
        if len(points) == count:
            break
    return list(points.values())
