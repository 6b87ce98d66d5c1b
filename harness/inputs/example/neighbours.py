"""Inputs near a given one, and the distance of an input from the example."""

import math

import numpy as np

from cumulant.harness.core.derivative import Arrays
from cumulant.harness.inputs.example.constraints import ExampleConstraints, find_masked_entries
from cumulant.reference.core.formats import FloatFormat

PERTURBATION_ULPS = 4  # more than one, so that a discontinuity within reach of rounding is seen
PERTURBATION_COUNT = 6
MAX_PERTURBATION_COUNT = 24
_MARGINAL_RATIO = 4
ZERO_STEP = 2.0**-60
_MAX_GROWTH = 256


def perturb_values(
    values: Arrays, constraints: ExampleConstraints, dtype: FloatFormat, seed: int
) -> Arrays:
    """Move each continuous entry by a few ULPs of `dtype`. An odd `seed` reverses the previous."""
    generator, perturbed = np.random.RandomState(seed // 2), []
    for array, constraint in zip(values, constraints.arrays, strict=True):
        if constraint.role.is_continuous:
            signs = generator.choice([-1, 1], array.shape) * (-1 if seed % 2 else 1)
            steps = np.where(array == 0, ZERO_STEP, PERTURBATION_ULPS * dtype.ulp(array))
            is_fixed = (array == constraint.low) | (array == constraint.high)
            moved = np.clip(array + signs * steps, constraint.low, constraint.high)
            array = np.where(is_fixed | find_masked_entries(array), array, moved)
        perturbed.append(array)
    return tuple(perturbed)


def separate_values(values: Arrays, constraints: ExampleConstraints) -> Arrays:
    """Move each continuous entry by a tiny random amount, so that no two are equal."""
    generator = np.random.RandomState(0)
    return tuple(
        array + 2.0**-30 * generator.uniform(size=array.shape) if item.role.is_continuous else array
        for array, item in zip(values, constraints.arrays, strict=True)
    )


def is_sensitivity_settled(ratio: float, perturbation_count: int) -> bool:
    """Return whether more perturbations would not excuse an error of `ratio` tolerances.

    Among many entries, a few perturbations underestimate the sensitivity of some by chance, so a
    marginal error gets more. A NaN is excused only at the edge of the domain, which two show.
    """
    limit = PERTURBATION_COUNT if ratio > _MARGINAL_RATIO else MAX_PERTURBATION_COUNT
    return ratio <= 1 or perturbation_count >= (2 if math.isinf(ratio) else limit)


def create_neighbour(values: Arrays, constraints: ExampleConstraints, seed: int) -> Arrays:
    """Move each continuous entry by up to 8 ULPs of its own dtype, and off its bounds."""
    generator, neighbour = np.random.RandomState(seed), []
    for array, constraint in zip(values, constraints.arrays, strict=True):
        if constraint.role.is_continuous and (dtype := constraint.argument.float_format):
            steps = generator.choice([*range(-8, 0), *range(1, 9)], array.shape)
            zero_steps = ZERO_STEP * (array == 0)
            spacing = np.maximum(dtype.ulp(array), zero_steps)
            steps = steps * spacing
            inward = np.maximum(np.abs(steps), dtype.eps)
            steps = np.where(array == constraint.low, inward, steps)
            steps = np.where(array == constraint.high, -inward, steps)
            moved = array + steps
            moved = dtype.round(moved.clip(constraint.low, constraint.high))
            array = np.where(find_masked_entries(array), array, moved)
        neighbour.append(array)
    return tuple(neighbour)


def compute_growth(values: Arrays, example: Arrays) -> float:
    """Return how many times larger than `example` the arrays `values` are, from 1 up to a limit."""
    growth = 1.0
    for pair in zip(values, example, strict=True):
        if pair[0] is not pair[1] and pair[0].dtype.kind == "f":
            new, old = (np.abs(x).max(initial=0, where=~find_masked_entries(x)) for x in pair)
            growth = max(growth, new / (old or 1))
    return float(min(growth, _MAX_GROWTH))
