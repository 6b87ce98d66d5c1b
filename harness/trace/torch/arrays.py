"""The array operations of a trace, on torch tensors."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import _disable_current_modes

from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.reference.core.formats import Floats

_CPU_CHUNK_SIZE = 2**17  # fits in the cache
_ACCELERATOR_CHUNK_SIZE = 2**24


class TorchArrayLibrary(ArrayLibrary):
    name = module = "torch"
    index_dtype = "int64"
    namespace: ClassVar = {"torch": torch, "inf": math.inf, "nan": math.nan}

    def get_chunk_size(self, device: Any) -> int:
        return _CPU_CHUNK_SIZE if device.type == "cpu" else _ACCELERATOR_CHUNK_SIZE

    @contextlib.contextmanager
    def isolate_evaluation(self) -> Iterator[None]:
        with _disable_current_modes(), torch._C._DisableAutocast(), torch.inference_mode(False):
            yield

    def cast_array(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def read_array(self, array: Any) -> NDArray[Any]:
        array = array.cpu()
        return np.asarray(
            (array.double() if array.is_floating_point() else array).numpy(force=True)
        )

    def create_array(self, values: NDArray[Any], dtype: str, device: Any) -> Any:
        return torch.as_tensor(
            np.require(values, requirements=["C", "W"]), dtype=getattr(torch, dtype), device=device
        )

    def reshape_to_matrix(self, array: Any, length: int) -> Any:
        return array.reshape(-1, length)

    def read_box(self, array: Any, box: Sequence[NDArray[np.int64]]) -> NDArray[Any]:
        for axis, indices in enumerate(box):
            if len(indices) < array.shape[axis]:
                array = array.index_select(axis, self.create_array(indices, "int64", array.device))
        return np.array(self.read_array(array))

    def compute_range(self, array: Any) -> tuple[float, float]:
        if not array.numel():
            return 0.0, 0.0
        axes = sorted(range(array.ndim), key=array.stride, reverse=True)
        low, high = torch.stack(torch.aminmax(array.permute(axes))).tolist()
        return low, high

    def find_nans(self, array: Any) -> NDArray[np.bool_]:
        return self.read_array(array.isnan())

    def mark_extremes(self, array: Any) -> Any:
        flat = array.reshape(-1).clone()
        flat[torch.stack([flat.argmin(), flat.argmax()])] = math.nan
        return flat.reshape(array.shape)

    def compute_row_maxima(self, actual: Any, shadow: Any) -> tuple[Floats, Floats]:
        count = max(1, self.get_chunk_size(actual.device) // actual.shape[1])
        maxima = []
        for results, exact in zip(actual.split(count), shadow.split(count), strict=True):
            exact = exact.double()
            errors = (exact - results).abs_().amax(1)
            maxima.append(torch.stack([errors, exact.abs().nan_to_num_(0, 0).amax(1)]))
        errors, magnitudes = self.read_array(torch.cat(maxima, 1))
        return errors, magnitudes
