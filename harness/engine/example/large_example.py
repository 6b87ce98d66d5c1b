"""A large example on its device, and the reduced examples that consist of a few of its rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.harness.backends.base import Backend
from cumulant.harness.core.derivative import Arrays
from cumulant.harness.core.signature import CallSignature, get_dtype_name
from cumulant.harness.inputs.example.reduction import plan_reduction, select_indices
from cumulant.harness.oracle.device import NumPyDevice, TiledArray, load_device
from cumulant.reference.core.formats import FORMATS

Shapes = tuple[tuple[int, ...], ...]
_PRIME_LENGTHS = {1: 3, 2: 7, 3: 7}


@dataclass(frozen=True)
class LargeExample:
    """The user's `arrays` on `device`. `lengths` maps each cut axis length to the new one."""

    device: NumPyDevice
    arrays: tuple[Any, ...]
    lengths: Mapping[int, int]

    @property
    def shapes(self) -> Shapes:
        """The shape of each array."""
        return tuple(tuple(array.shape) for array in self.arrays)

    def get_inputs(self) -> tuple[TiledArray, ...]:
        """Return the example itself as the input of a call."""
        return tuple(TiledArray(self.device, array, tuple(array.shape)) for array in self.arrays)

    def read_arrays(self) -> Arrays:
        """Return the whole example in NumPy."""
        return replace(self, lengths={}).extract_rows()

    def get_prime_reduction(self) -> "LargeExample":
        """Return this example with longer reductions, whose period divides no usual block size."""
        lengths = {old: min(old, _PRIME_LENGTHS.get(new, new)) for old, new in self.lengths.items()}
        return replace(self, lengths=lengths)

    def extract_rows(self, preferred: Iterable[tuple[int, int]] = ()) -> Arrays:
        """Return a reduced example. `preferred` has pairs of an axis length and an index to keep.

        The minimum of each array is kept too, since it shows a mask, an ignored label or a sign.
        """
        candidates = defaultdict[int, list[int]](list)
        for length, index in (*preferred, *self._locate_minima()):
            candidates[length].append(index)
        selections = {
            length: np.array(select_indices(length, count, candidates[length]))
            for length, count in self.lengths.items()
        }
        reduced = []
        for array in self.arrays:
            for axis, length in enumerate(tuple(array.shape)):
                if length in selections:
                    array = self.device.take_entries(array, selections[length], axis)
            values = self.device.to_host(array)
            is_float = get_dtype_name(array) in FORMATS
            reduced.append(values.astype(float) if is_float else self._wrap_labels(values))
        return tuple(reduced)

    def _locate_minima(self) -> Iterable[tuple[int, int]]:
        minima = []
        for array in self.arrays:
            if math.prod(array.shape) and get_dtype_name(array) != "bool":
                index = int(array.argmin())
                position = np.unravel_index(index, tuple(array.shape))
                minima.append((float(array.reshape(-1)[index]), tuple(array.shape), position))
        # Infinite and discrete minima come first.
        minima.sort(key=lambda item: math.isfinite(item[0]) and not item[0].is_integer())
        return [
            (n, int(k))
            for _, shape, position in minima
            for n, k in zip(shape, position, strict=True)
        ]

    def _wrap_labels(self, labels: Any) -> Any:
        """Return `labels` within the classes that are left, if the axis that they index is cut."""
        lengths = {n for shape in self.shapes for n in shape[-2:]}
        row_lengths = {shape[0] for shape in self.shapes if len(shape) == 1}
        largest = labels.max(initial=0)
        counts = [self.lengths.get(n, n) for n in lengths - row_lengths if n > largest]
        if labels.dtype.kind != "i" or not counts or largest < min(counts):
            return labels
        is_cut = max(lengths) in self.lengths
        return np.where(labels < 0, labels, labels % min(counts)) if is_cut else labels


def find_large_example(
    signature: CallSignature, backend: Backend, dtypes: Sequence[str], batch_size: int
) -> LargeExample | None:
    """Return the arrays of `signature` in `dtypes`, or None if they are small.

    A reduction keeps at least `batch_size` entries of the first axis.
    """
    shapes = [tuple(array.shape) for array in signature.arrays]
    pairs = zip(signature.arguments, shapes, strict=True)
    floats = [shape for item, shape in pairs if item.float_format and not item.is_parameter]
    primary = next((shape for shape in floats if len(shape) > 1), ())
    if not (lengths := plan_reduction(shapes, primary, batch_size)):
        return None
    device, arrays = load_device(backend), []
    for array, dtype in zip(signature.arrays, dtypes, strict=True):
        loaded = device.import_array(array)
        if get_dtype_name(array) != dtype:
            loaded = device.import_array(device.export_array(loaded, dtype))
        arrays.append(loaded)
    return LargeExample(device, tuple(arrays), lengths)
