"""Floats as integers: adjacent floats have adjacent ordinals, and −0 is −1."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.harness.core.batch import BandKey, Batch, Ints
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Operation, Support

Float32Array = NDArray[np.float32]


class OrdinalRange(NamedTuple):
    """Consecutive ordinals. In float32 they lie within one binade, so are evenly spaced."""

    first: int
    size: int


def takes_one_scalar(operation: Operation) -> bool:
    """Return whether `operation` has a single argument, which is a real scalar."""
    argument, *others = operation.arguments
    return not (
        others or argument.vector or argument.support.is_integer or argument.support.endpoints_only
    )


def decode_ordinals(dtype: FloatFormat, ordinals: ArrayLike) -> Floats:
    """Return the numbers of `dtype` that have `ordinals`."""
    ordinals = np.asarray(ordinals, dtype=np.int64)
    bits = np.where(ordinals < 0, ~ordinals, ordinals)
    if dtype.name == "float16":
        magnitudes: Any = bits.astype(np.uint16).view(np.float16)
    else:
        magnitudes = (bits << (32 - dtype.bits)).astype(np.uint32).view(np.float32)
    # Converted explicitly, since a framework may have set the CPU to read a subnormal as zero.
    subnormals = bits * (dtype.smallest_normal * dtype.eps)
    widened = np.where(bits < 1 / dtype.eps, subnormals, magnitudes.astype(np.float64))
    return np.where(ordinals < 0, -widened, widened)


def decode_ordinal(dtype: FloatFormat, ordinal: int) -> float:
    """Return the number of `dtype` that has `ordinal`."""
    return float(decode_ordinals(dtype, ordinal))


def encode_ordinals(dtype: FloatFormat, values: ArrayLike) -> Ints:
    """Return the ordinals of `values`, which must be exact in `dtype`."""
    values = np.asarray(values)
    if dtype.name == "float16":
        bits = np.abs(values).astype(np.float16).view(np.uint16).astype(np.intp)
    else:
        bits = np.abs(values).astype(np.float32).view(np.uint32).astype(np.intp)
        bits = bits >> (32 - dtype.bits)
    ordinals: Ints = np.where(np.signbit(values), ~bits, bits)
    return ordinals


def get_ordinal_ranges(
    dtype: FloatFormat, support: Support, low: float, high: float
) -> list[OrdinalRange]:
    """Return the inputs of `support` from `low` to `high`, ascending. Zero includes ±0."""
    low, high = max(low, support.low), min(high, support.high)
    first, last = (int(encode_ordinals(dtype, dtype.round(x))) for x in (low or -0.0, high or 0.0))
    first += decode_ordinal(dtype, first) < low
    last -= decode_ordinal(dtype, last) > high
    stride = round(1 / dtype.eps) if dtype.bits == 32 else 2**12
    boundaries = {first, last + 1, *range(first - first % stride, last + 1, stride)}
    for value in support.excluded:
        for ordinal in (-1, 0) if value == 0 else [int(encode_ordinals(dtype, dtype.round(value)))]:
            boundaries |= {ordinal, ordinal + 1}
    ends = sorted(boundary for boundary in boundaries if first <= boundary <= last + 1)
    ranges = [OrdinalRange(start, stop - start) for start, stop in itertools.pairwise(ends)]
    return [span for span in ranges if support.contains_values(decode_ordinal(dtype, span.first))]


@functools.lru_cache(maxsize=1)
def find_round_inputs(dtype: FloatFormat, span: OrdinalRange) -> Ints:
    """Return the offsets in `span` of the numbers with at most two significant digits."""
    ends = np.abs(decode_ordinals(dtype, [span.first, span.first + span.size - 1]))
    low, high = np.clip(np.sort(ends), dtype.smallest_normal, dtype.max_value)
    powers = range(math.floor(math.log10(low)) - 1, math.floor(math.log10(high)))
    numbers = [float(f"{digits}e{power}") for power in powers for digits in range(10, 100)]
    offsets = encode_ordinals(dtype, np.copysign(dtype.round(numbers), span.first)) - span.first
    return np.unique(offsets[(offsets >= 0) & (offsets < span.size)])


def create_scalar_batch(
    operation: Operation, dtype: FloatFormat, values: Floats, regime: str = ""
) -> Batch:
    """Return a batch of the scalar `values` for `operation`, in one band named `regime`."""
    return Batch(operation, dtype, (values,), [BandKey(regime, regime)] * len(values), (1,))
