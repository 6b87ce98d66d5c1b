"""Reduces a failure that needs a large input to a few repeated rows, and confirms its value."""

import math

import numpy as np

from cumulant.harness.core.derivative import Arrays, Seeds
from cumulant.harness.engine.example.full_size import FullSizeComparator, resize_axes
from cumulant.harness.engine.example.large_example import Shapes
from cumulant.harness.engine.example.mismatch import Mismatch
from cumulant.harness.inputs.example.constraints import ArrayRole, find_masked_entries
from cumulant.reference.graph import Tolerance

_MAX_SHRINK_STEPS = 12
_COLUMN_PERIOD = 17
_MAX_EXACT_SIZE = 1 << 21  # entries of an input that is evaluated whole in exact arithmetic
_EXACT_TOLERANCE = Tolerance(2.0**-20, 2.0**-100)


def shrink_full_size(comparator: FullSizeComparator, mismatch: Mismatch) -> Mismatch:
    """Return `mismatch` at an input that repeats a few simple rows to the fewest that fail."""
    large = comparator.large
    if mismatch.is_original and comparator.can_tile():
        # A wrong offset that is a multiple of the first period shows with the second.
        for example in (large, large.get_prime_reduction()):
            sample = mismatch.sample._replace(
                values=example.extract_rows(comparator.locate_entry(mismatch))
            )
            if failure := comparator.find_failure(mismatch, sample, mismatch.shapes):
                mismatch = failure
                break
    if mismatch.is_original:
        return mismatch
    sample = mismatch.sample._replace(values=_shorten_period(comparator, mismatch.sample.values))
    mismatch = comparator.find_failure(mismatch, sample, mismatch.shapes) or mismatch
    return _remove_rows(comparator, mismatch)


def compute_exact_entry(comparator: FullSizeComparator, mismatch: Mismatch) -> float | None:
    """Return the exact value of the full-size `mismatch`, or None if its input is too large."""
    if sum(map(math.prod, mismatch.shapes)) > _MAX_EXACT_SIZE:
        return None
    blocks = comparator.large.read_arrays() if mismatch.is_original else mismatch.sample.values
    groups = comparator.create_mismatch_seeds(mismatch), comparator.get_seed_shapes(mismatch)
    seeds = Seeds(*(_repeat_arrays(*pair) for pair in zip(*groups, strict=True)))
    values, derivative = _repeat_arrays(blocks, mismatch.shapes), mismatch.sample.derivative
    results = comparator.oracle.compute_results(values, derivative, seeds, _EXACT_TOLERANCE)
    result = results[mismatch.result_index]
    return float(result.values[mismatch.entry]) if result.defined[mismatch.entry] else None


def _repeat_arrays(blocks: Arrays, shapes: Shapes) -> Arrays:
    return tuple(
        block[
            np.ix_(*(np.arange(n) % period for n, period in zip(shape, block.shape, strict=True)))
        ]
        if shape
        else block
        for block, shape in zip(blocks, shapes, strict=False)
    )


def _shorten_period(comparator: FullSizeComparator, values: Arrays) -> Arrays:
    """Return `values` with the first entries of each row repeated, so that they compress well."""
    simplified = []
    for array, constraint in zip(values, comparator.constraints.arrays, strict=True):
        if array.ndim and constraint.role in (ArrayRole.REAL, ArrayRole.PROBABILITY):
            repeated = array[..., np.arange(array.shape[-1]) % _COLUMN_PERIOD]
            array = np.where(
                find_masked_entries(array) | find_masked_entries(repeated), array, repeated
            )
        simplified.append(array)
    return tuple(simplified)


def _remove_rows(comparator: FullSizeComparator, mismatch: Mismatch) -> Mismatch:
    """Return `mismatch` with the shortest first repeated axis at which it was seen to fail."""
    shapes = mismatch.shapes
    largest = max(shapes, key=math.prod)
    block = mismatch.sample.values[shapes.index(largest)]
    axis = next((k for k, n in enumerate(largest) if n != block.shape[k]), None)
    if axis is None:
        return mismatch
    passing, failing = block.shape[axis], largest[axis]
    for _ in range(_MAX_SHRINK_STEPS):
        if (length := (passing + failing) // 2) == passing:
            break
        resized = resize_axes(shapes, largest[axis], length)
        if failure := comparator.find_failure(mismatch, mismatch.sample, resized):
            mismatch, failing = failure, length
        else:
            passing = length
    return mismatch
