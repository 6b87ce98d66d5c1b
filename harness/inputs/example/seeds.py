"""The upstream gradients and tangents with which an example call is differentiated."""

from collections.abc import Sequence

import numpy as np

from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.inputs.example.constraints import ArrayConstraint, find_masked_entries
from cumulant.reference.core.formats import Floats

MIXED, ONES, NEGATED = range(3)  # the variants
SEED_FACTORS = {MIXED: 1.0, ONES: 1.0, NEGATED: -8.0}
_MANTISSAS = (-1.5, -1.25, -0.75, -0.625, 0.625, 0.75, 1.25, 1.5)  # exact in every dtype
_OUTER_PERIOD, _ROW_PERIOD, _COLUMN_PERIOD = 3, 13, 61


def get_seed_block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of the seed that is repeated to `shape`.

    Its periods are primes, so a kernel that reads the seed of another row or block fails.
    """
    periods = (*[_OUTER_PERIOD] * len(shape), _ROW_PERIOD, _COLUMN_PERIOD)[::-1]
    return tuple(map(min, shape[::-1], periods))[::-1]


def create_seeds(
    values: Arrays,
    constraints: Sequence[ArrayConstraint],
    output_shapes: Sequence[tuple[int, ...]],
    derivative: Derivative,
    variant: int,
) -> Seeds:
    """Return the seeds of `variant` for `derivative` at `values`."""
    generator = np.random.RandomState(0)

    def draw_seed(shape: tuple[int, ...]) -> Floats:
        if variant == ONES:
            return np.ones(shape)
        row_shape = (*shape[:-1], 1) if len(shape) > 1 else shape
        row_factors = 2.0 ** -(np.arange(np.prod(row_shape)).reshape(row_shape) % 3)
        return np.asarray(SEED_FACTORS[variant] * row_factors * generator.choice(_MANTISSAS, shape))

    def draw_tangent(index: int) -> Floats:
        array, constraint = values[index], constraints[index]
        is_at_bound = (array == constraint.low) | (array == constraint.high)
        return np.where(is_at_bound | find_masked_entries(array), 0.0, draw_seed(array.shape))

    has_tangents = derivative.is_forward or derivative.order == 2
    return Seeds(
        () if derivative.has_output_shape else tuple(map(draw_seed, output_shapes)),
        tuple(map(draw_tangent, derivative.variables)) if has_tangents else (),
    )
