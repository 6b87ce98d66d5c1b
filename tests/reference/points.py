"""Test points for the oracles: regime samples, critical points and Hypothesis strategies."""

import functools
import itertools
import math
import operator
import random
import sys

import pytest
from hypothesis import strategies as st

from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.regimes import PointSampler, interpolate_magnitude

SMALLEST, LARGEST = math.ulp(0.0), sys.float_info.max
LENGTHS = (1, 2, 3, 4)
NON_FAMILY_OPERATIONS = {
    name: operation for name, operation in OPERATIONS.items() if not operation.family
}


def parametrize_operations(operations):
    return pytest.mark.parametrize("operation", list(operations), ids=operator.attrgetter("name"))


def _add_signs(*magnitudes):
    return [sign * float(magnitude) for magnitude in magnitudes for sign in (1, -1)]


def _add_neighbours(values):
    return [
        y for x in values for y in (math.nextafter(x, -math.inf), x, math.nextafter(x, math.inf))
    ]


# Few enough to use their Cartesian product.
CORNERS = [0.0, *_add_signs(SMALLEST, 1e-40, 0.25, 1, 2, 745, 1e40, LARGEST, math.inf)]

_ROOTS = (
    1.3169578969248166,  # the sigmoid's third derivative
    *(1.4616321449683622, 0.5040830082644554, 1.5734984731623904, 2.6107208684441447),  # digamma
    *(2.4570247382208006, 2.7476826467274127, 3.14358088834998, 3.955294284858598),  # lgamma
    *(4.039361839740537, 4.991544640560048, 9.000002755714823),
    *(math.log(2), math.log(3), 0.5671432904097838, 1.8571838602078354),  # the losses
)
_BRANCHES = (
    *(0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 20.5, 170.5, 2**51 + 0.5, 2**52, 2**53, 1e13, 1e300),
    *(math.sqrt(bits) for bits in (164, 212, 308)),  # where the normal tail changes method
    *range(40, 46),  # where the Hurwitz zeta needs no more shifts
)
CRITICAL_VALUES = [*_add_neighbours(_add_signs(*_ROOTS, *_BRANCHES, sys.float_info.min)), *CORNERS]


def sample_regimes(operation, regimes, count_choices, per_band=1):
    """Yield `per_band` (point, counts) pairs from each band, cycling through `count_choices`."""
    assert regimes, f"{operation.name} has no regimes to sample"
    count_cycle = itertools.cycle(count_choices)
    for regime in regimes:
        for band, repeat in itertools.product(regime.bands, range(per_band)):
            counts = next(count_cycle)
            seed = f"{operation.name} {regime.name} {regime.get_band_name(band)} {repeat}"
            draw = PointSampler(seed, FORMATS["float64"], counts)
            low, high = (band.low, band.high) if band.low == band.high else _clip_band(band)
            point = regime.build_point(
                draw, band.sign * interpolate_magnitude(low, high, draw.sample_fraction())
            )
            yield point, counts


def _clip_band(band):
    return max(band.low, SMALLEST), min(band.high, LARGEST)


def generate_critical_points(operation):
    """Yield points of `operation` with each critical first argument and each pair of corners."""
    choose = random.Random(operation.name).choice
    corners = [[x for x in CORNERS if a.support.contains_values(x)] for a in operation.arguments]
    if operation.on_vectors:
        for length in LENGTHS * 30:
            # Draw from three values, so that ties are common.
            levels = [[choose(values) for _ in range(3)] for values in corners]
            yield tuple([choose(values) for _ in range(length)] for values in levels)
        return
    first_arguments = [
        (x,) for x in CRITICAL_VALUES if operation.arguments[0].support.contains_values(x)
    ]
    for start in dict.fromkeys([*first_arguments, *itertools.product(*corners[:2])]):
        yield (*start, *map(choose, corners[len(start) :]))


@st.composite
def draw_point(draw, operation):
    length = draw(st.sampled_from(LENGTHS))
    point = []
    for argument in operation.arguments:
        numbers = _create_number_strategy(argument.support)
        if argument.vector:
            # Entries that are equal to a shared one, or next to it, make ties and near ties.
            shared = _add_neighbours([draw(numbers)])
            numbers |= st.sampled_from([x for x in shared if argument.support.contains_values(x)])
            numbers = st.lists(numbers, min_size=length, max_size=length)
        point.append(draw(numbers))
    return tuple(point)


@functools.cache
def _create_number_strategy(support):
    if support.endpoints_only:
        return st.sampled_from([float(support.low), float(support.high)])
    # By default, Hypothesis rarely draws floats of ordinary magnitude or mid-range exponent.
    ordinary = st.floats(max(support.low, -50), min(support.high, 50))
    scaled = st.builds(math.ldexp, st.floats(0.5, 1, exclude_max=True), st.integers(-1073, 1024))
    signed = scaled.map(lambda x: x if support.contains_values(x) else -x) | scaled.map(
        lambda x: -x
    )
    numbers = st.floats(support.low, support.high) | ordinary | signed
    return numbers.filter(support.contains_values)
