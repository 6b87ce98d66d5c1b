"""Reduces a large example to a few of its rows, on which exact arithmetic is affordable."""

import math
from collections.abc import Mapping, Sequence

_MAX_WHOLE_SIZE = 1 << 17  # entries of an example that is not reduced
_MAX_REDUCED_SIZE = 1 << 20
_TARGET_SIZE = 1 << 16  # where an axis of features or classes must be cut too
_MIN_CUT_LENGTH = 32


def plan_reduction(
    shapes: Sequence[tuple[int, ...]], primary: tuple[int, ...], batch_size: int = 1
) -> dict[int, int]:
    """Return the new length for each axis length to cut, or nothing for a small example.

    Axes of equal length are cut together. The rows of the array of shape `primary` are cut first,
    and its first axis keeps at least `batch_size` entries.
    """

    def count_entries(lengths: Mapping[int, int]) -> int:
        return sum(math.prod(lengths.get(n, n) for n in shape) for shape in shapes)

    if count_entries({}) <= _MAX_WHOLE_SIZE:
        return {}
    lengths = dict.fromkeys(primary[:-2], 1)
    if len(primary) > 1 and primary[-2] != primary[-1]:
        lengths[primary[-2]] = min(primary[-2], 3 if primary[-1] <= _TARGET_SIZE else 2)
    if len(primary) > 1 and primary[0] in lengths:
        lengths[primary[0]] = max(lengths[primary[0]], min(primary[0], batch_size))
    if count_entries(lengths) > (batch_size * _MAX_REDUCED_SIZE if lengths else _MAX_WHOLE_SIZE):
        for length in sorted({n for shape in shapes for n in shape} - lengths.keys(), reverse=True):
            lengths[length] = length
            while count_entries(lengths) > _TARGET_SIZE and lengths[length] > _MIN_CUT_LENGTH:
                lengths[length] //= 2
    return {old: new for old, new in lengths.items() if new < old}


def select_indices(length: int, count: int, preferred: Sequence[int]) -> list[int]:
    """Return `count` rising indices below `length`: `preferred` ones, then the last and others."""
    spread = [k * length // count for k in range(count)]
    return sorted(list(dict.fromkeys([*preferred, length - 1, *spread]))[:count])
