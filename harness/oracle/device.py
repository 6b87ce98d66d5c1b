"""Array operations on the device under test: one interface over torch, JAX and NumPy."""

import functools
import importlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend
from cumulant.harness.core.signature import find_array_framework, get_dtype_name
from cumulant.harness.invocation import create_array
from cumulant.reference.core.formats import FORMATS

_CPU_CHUNK_SIZE = 1 << 18  # entries: a few float64 chunks fit in the cache
_GPU_CHUNK_COUNT = 32


class NumPyDevice:
    """Computes on the host for `backend`. `xp` and `special` are the modules of functions."""

    module_names = "numpy", "scipy.special"

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.xp: Any = importlib.import_module(self.module_names[0])
        self.special: Any = importlib.import_module(self.module_names[1])

    def get_chunk_size(self, total_size: int) -> int:
        """Return the number of entries to compute at once, for arrays of `total_size` entries."""
        is_cpu = self.backend.device == "cpu" or type(self) is NumPyDevice
        return _CPU_CHUNK_SIZE if is_cpu else max(_CPU_CHUNK_SIZE, total_size // _GPU_CHUNK_COUNT)

    def import_array(self, array: Any) -> Any:
        """Return the backend's `array` as an array of this device. It may share its memory."""
        return self.backend.read_array(array)[0]

    def export_array(self, array: Any, dtype: str) -> Any:
        """Return a copy of this device's `array` as an array of the backend in `dtype`."""
        return create_array(self.backend, array, dtype)

    def from_host(self, values: NDArray[Any]) -> Any:
        """Return the NumPy array `values` on this device."""
        return self.xp.asarray(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        """Return `array` as a NumPy array."""
        return np.asarray(array)

    def widen_array(self, array: Any) -> Any:
        """Return `array` in float64."""
        return array.astype(np.float64, copy=False)

    def take_entries(self, array: Any, indices: NDArray[Any] | range, axis: int = 0) -> Any:
        """Return the slices of `array` at `indices` along `axis`."""
        if isinstance(indices, range):
            return array[(*[slice(None)] * axis, slice(indices.start, indices.stop))]
        return self.xp.take(array, self.from_host(indices), axis)

    def permute_axes(self, array: Any, axes: tuple[int, ...]) -> Any:
        """Return `array` with its axes in the order `axes`."""
        return self.xp.transpose(array, axes)

    def join_rows(self, chunks: Iterable[Any], shape: tuple[int, int]) -> Any:
        """Return the float64 array of `shape` whose rows are those of `chunks`.

        It is allocated first. Small arrays that outlive the large temporaries between them would
        fragment the heap, which then grows with every chunk.
        """
        result, start = self.create_zeros(shape), 0
        for chunk in chunks:
            result[start : (start := start + len(chunk))] = chunk
        return result

    def create_zeros(self, shape: tuple[int, ...]) -> Any:
        """Return float64 zeros of `shape` on this device."""
        return self.xp.zeros(shape)

    def scatter_values(self, size: int, indices: NDArray[Any], values: NDArray[Any]) -> Any:
        """Return `size` zeros plus the host's `values` at the flat `indices`."""
        return np.bincount(indices, values, size).astype(np.float64, copy=False)


class JaxDevice(NumPyDevice):
    """Computes with JAX. Its methods need the context of float64."""

    module_names = "jax.numpy", "jax.scipy.special"

    def import_array(self, array: Any) -> Any:
        return self.xp.asarray(array)

    def export_array(self, array: Any, dtype: str) -> Any:
        return self.xp.array(array, dtype=dtype)

    def join_rows(self, chunks: Iterable[Any], shape: tuple[int, int]) -> Any:
        return self.xp.concatenate(list(chunks), 0)

    def scatter_values(self, size: int, indices: NDArray[Any], values: NDArray[Any]) -> Any:
        padding = 0, (1 << len(indices).bit_length()) - len(indices)  # each length is compiled
        return self.xp.zeros(size).at[np.pad(indices, padding)].add(np.pad(values, padding))


class TorchDevice(NumPyDevice):
    """Computes with torch."""

    module_names = "torch", "torch.special"

    def import_array(self, array: Any) -> Any:
        is_tensor = find_array_framework(array) == "torch"
        return array.detach().to(self.backend.device) if is_tensor else self.from_host(array)

    def export_array(self, array: Any, dtype: str) -> Any:
        layout = self.xp.contiguous_format
        return array.to(getattr(self.xp, dtype), copy=True, memory_format=layout)

    def from_host(self, values: NDArray[Any]) -> Any:
        return self.xp.from_numpy(np.array(values)).to(self.backend.device)

    def to_host(self, array: Any) -> NDArray[Any]:
        return self.backend.read_array(array)[0]

    def widen_array(self, array: Any) -> Any:
        return array.double()

    def take_entries(self, array: Any, indices: NDArray[Any] | range, axis: int = 0) -> Any:
        if isinstance(indices, range):
            return super().take_entries(array, indices, axis)
        return array.index_select(axis, self.from_host(indices))

    def permute_axes(self, array: Any, axes: tuple[int, ...]) -> Any:
        return array.permute(axes)

    def scatter_values(self, size: int, indices: NDArray[Any], values: NDArray[Any]) -> Any:
        zeros = self.create_zeros((size,))
        return zeros.index_add_(0, self.from_host(indices), self.from_host(values))

    def create_zeros(self, shape: tuple[int, ...]) -> Any:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.backend.device)


@functools.cache
def load_device(backend: Backend) -> NumPyDevice:
    """Return the device of `backend`. TensorFlow's and MXNet's arrays are computed on the host."""
    if backend.name == "torch":
        return TorchDevice(backend)
    # On the CPU, NumPy reads JAX's arrays without a copy, and compiles nothing.
    is_jax_gpu = backend.name == "jax" and backend.device != "cpu"
    return JaxDevice(backend) if is_jax_gpu else NumPyDevice(backend)


@dataclass(frozen=True, eq=False)
class TiledArray:
    """The array of `shape` that repeats `block`, an array of `device`, along each axis."""

    device: NumPyDevice
    block: Any
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype in which the oracle holds such values."""
        name = get_dtype_name(self.block)
        return np.dtype("float64" if name in FORMATS else name)

    def create_array(self, backend: Backend, dtype: str) -> Any:
        """Return a new array of `backend` with these values in `dtype`."""
        array = self.block
        for axis in reversed(range(len(self.shape))):
            if array.shape[axis] != self.shape[axis]:
                indices = np.arange(self.shape[axis]) % array.shape[axis]
                array = self.device.take_entries(array, indices, axis)
        if backend is not self.device.backend:
            return create_array(backend, self.device.to_host(array), dtype)
        is_new = array is not self.block and type(self.device) is not NumPyDevice
        is_ready = is_new and get_dtype_name(array) == dtype
        return array if is_ready else self.device.export_array(array, dtype)

    def read_rows(self, rows: NDArray[Any] | range) -> Any:
        """Return in float64 the rows at `rows`, which count along all axes but the last."""
        block, device = self.block, self.device
        leading_shape, width = tuple(block.shape[:-1]), block.shape[-1] if self.shape else 1
        if leading_shape != self.shape[:-1]:
            coordinates = np.unravel_index(np.asarray(rows), self.shape[:-1])
            rows = np.asarray(np.ravel_multi_index(coordinates, leading_shape, mode="wrap"))
        result = device.take_entries(block.reshape(math.prod(leading_shape), width), rows)
        if self.shape and width != self.shape[-1]:
            result = device.take_entries(result, np.arange(self.shape[-1]) % width, 1)
        return device.widen_array(result)
