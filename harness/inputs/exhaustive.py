"""Every input of a 16-bit dtype, as one more batch of fixed inputs."""

import math

import numpy as np

from cumulant.harness.core.batch import BandKey, Batch
from cumulant.harness.core.profiles import Profile
from cumulant.harness.inputs.ordinals import decode_ordinals, get_ordinal_ranges, takes_one_scalar
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import create_bands

EVERY_INPUT = "every-input"
# One band for each binade between 2⁻¹⁶ and 2¹⁶, and one for every eight beyond.
_BAND_EDGES = [2.0**power for power in range(-128, 128) if abs(power) <= 16 or power % 8 == 0]


def create_exhaustive_batches(
    operation: Operation, dtype: FloatFormat, profile: Profile
) -> list[Batch]:
    """Return a batch of every input of `dtype`, if `profile` asks for it and it applies.

    It does not apply to an oracle that is slow somewhere, or to a user's, which is never cached.
    """
    has_fast_oracle = OPERATIONS.get(operation.name) is operation and not operation.input_filter
    is_requested = profile.exhaustive and dtype.bits == 16
    if not (is_requested and takes_one_scalar(operation) and has_fast_oracle):
        return []
    ranges = get_ordinal_ranges(dtype, operation.arguments[0].support, -math.inf, math.inf)
    values = decode_ordinals(
        dtype, np.concatenate([first + np.arange(size) for first, size in ranges])
    )
    bands = create_bands(0, math.inf, (1, -1), _BAND_EDGES)
    band_keys = [BandKey(EVERY_INPUT, f"{operation.argument_names[0]} {band}") for band in bands]
    band_indices = np.searchsorted(_BAND_EDGES, np.abs(values), "right")
    band_indices[np.signbit(values)] += len(bands) // 2
    return [Batch(operation, dtype, (values,), [band_keys[k] for k in band_indices.tolist()], (1,))]
