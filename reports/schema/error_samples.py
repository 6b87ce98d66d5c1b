"""Error against input, as the report plots it: a few bytes for each point."""

import math
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.uint8]

# A number of ULPs is stored as a code, in quarters of an octave from 1/16 up.
STEPS_PER_OCTAVE, LOWEST_OCTAVE = 4, -4


class ErrorSamples(Struct, array_like=True, omit_defaults=True):
    """The points of a cell. An operation on vectors has none: the report plots its bands."""

    typical: float  # the median error, in ULPs
    inputs: list[bytes] = []  # for each of the first one or two arguments
    ulps: bytes = b""
    allowed: bytes = b""  # in ULPs. It includes conditioning only where some entry needed that
    verdicts: bytes = b""  # severities

    def __post_init__(self) -> None:
        count = len(self.verdicts)
        sizes = {len(self.ulps), len(self.allowed), count}
        width = {0: 0, 1: 8, 2: 2}.get(len(self.inputs))
        if len(sizes) > 1 or width is None or any(len(x) != width * count for x in self.inputs):
            raise ValueError(f"the fields of a trace must each have {count} points")

    @property
    def coordinates(self) -> list[Floats]:
        """The decoded `inputs`."""
        if len(self.inputs) == 1:
            return [np.frombuffer(self.inputs[0], "<f8")]
        leading = (np.frombuffer(data, "<u2").astype(np.uint64) for data in self.inputs)
        return [(bits << np.uint64(48)).view(np.float64) for bits in leading]


def extract_leading_bits(numbers: Floats) -> NDArray[Any]:
    """Return the sign, exponent and four mantissa bits of `numbers`, enough for a heat map."""
    return (numbers.view(np.uint64) >> np.uint64(48)).astype("<u2")


def encode_ulps(ulps: Floats) -> Codes:
    """Return the one-byte code of each of `ulps`."""
    octaves = np.log2(np.clip(ulps, 2.0**LOWEST_OCTAVE, 2.0**64)) - LOWEST_OCTAVE
    codes: Codes = np.minimum(np.rint(STEPS_PER_OCTAVE * octaves), 255).astype(np.uint8)
    return codes


def decode_ulps(code: int) -> float:
    """Return the number of ULPs that `code` represents."""
    return math.inf if code == 255 else math.exp2(code / STEPS_PER_OCTAVE + LOWEST_OCTAVE)
