"""Creates a sweep's blocks of inputs and reduces its blocks of outputs, on the subject's device.

A reduction is written once, as a function of an array module `xp` and of arrays with a leading axis
of rows. Its result has a few numbers for each row, and only that is copied to the host.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend
from cumulant.harness.codegen.program import Case
from cumulant.harness.inputs.ordinals import OrdinalRange, decode_ordinals
from cumulant.harness.invocation import create_array, read_result
from cumulant.harness.oracle.device import JaxDevice, NumPyDevice, TorchDevice
from cumulant.reference.core.formats import FORMATS, FloatFormat

Reduction: TypeAlias = Callable[..., Any]  # (xp, *arrays) -> an array with a column for each row

GPU_FRAMEWORKS = ("torch", "jax")  # whose outputs stay on a GPU


class BlockProcessor:
    """Computes with NumPy on the results of `backend`. Subclasses compute with the framework."""

    _device_type = NumPyDevice
    has_static_shapes = False  # if true, each shape of a reduction's arguments is compiled
    _tile_rows: int | None = 8  # a float64 tile stays in the CPU cache; None means all rows

    def __init__(self, backend: Backend) -> None:
        self._backend, self.device = backend, self._device_type(backend)
        self.xp = self.device.xp
        self._get_offsets = functools.cache(
            lambda length: self.device.from_host(np.arange(length, dtype=np.int32))
        )

    def enter_context(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which `xp` computes in float64."""
        return contextlib.nullcontext()

    def create_inputs(
        self, dtype: FloatFormat, span: OrdinalRange, offsets: range, *, wraps: bool = False
    ) -> Any:
        """Return the framework's array of the inputs at `offsets` in `span`.

        An offset past the end selects the last input, or with `wraps` counts from the start again.
        """
        if dtype.bits == 16:
            ordinals = span.first + np.minimum(offsets, span.size - 1)
            return create_array(self._backend, decode_ordinals(dtype, ordinals), dtype.name)
        start, steps = offsets.start, self._get_offsets(len(offsets))
        if wraps:
            start, steps = 0, (start + steps * offsets.step) % span.size
        elif offsets.stop > span.size:
            steps = steps.clip(max=span.size - 1 - start)
        first = span.first + start
        bits = first + steps if first >= 0 else (~first - 2**31) - steps
        return self._convert_inputs(bits.view(self.xp.float32))

    def convert_result(self, case: Case, result: Any, length: int) -> Any:
        """Return the `result` of `case` as `length` float32 numbers, which no later call changes.

        Raise InvalidResultError as `read_result` does.
        """
        values = read_result(case, result, (length,))
        needs_copy = case.subject.kind == "user" or self.xp is not np
        return self.device.from_host(values.astype(np.float32, copy=needs_copy))

    def reduce_rows(self, reduction: Reduction, *arrays: Any) -> NDArray[Any]:
        """Return the result of `reduction` on `arrays`, on the host."""
        return self.device.to_host(reduction(self.xp, *arrays))

    def reduce_tiles(
        self, reduction: Reduction, row_arrays: Sequence[Any], *constants: Any
    ) -> NDArray[Any]:
        """As `reduce_rows`, on a few rows of `row_arrays` at a time where that is faster."""
        if not (size := self._tile_rows):
            return self.reduce_rows(reduction, *row_arrays, *constants)
        tiles = (
            [array[start : start + size] for array in row_arrays]
            for start in range(0, len(row_arrays[0]), size)
        )
        return np.hstack([self.reduce_rows(reduction, *tile, *constants) for tile in tiles])

    def _convert_inputs(self, inputs: Any) -> Any:
        return create_array(self._backend, inputs, "float32") if self.xp is np else inputs


class TorchBlockProcessor(BlockProcessor):
    """Computes with PyTorch, on the CPU or a GPU."""

    _device_type = TorchDevice

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._tile_rows = 16 if backend.device == "cpu" else None

    def convert_result(self, case: Case, result: Any, length: int) -> Any:
        torch, dtype = self.xp, getattr(self.xp, case.dtype.name)
        if type(result) is not torch.Tensor or (result.shape, result.dtype) != ((length,), dtype):
            return super().convert_result(case, result, length)
        may_be_reused = case.subject.kind == "user"
        return result.detach().to(self._backend.device, torch.float32, copy=may_be_reused)


class JaxBlockProcessor(BlockProcessor):
    """Computes with JAX, which compiles each reduction."""

    _device_type = JaxDevice
    has_static_shapes = True
    _tile_rows = None

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._jax = backend.namespace["jax"]
        self._compile_reduction = functools.cache(
            lambda reduction: self._jax.jit(functools.partial(reduction, self.xp))
        )

    def enter_context(self) -> contextlib.AbstractContextManager[Any]:
        return self._backend.apply_settings(FORMATS["float64"])

    def convert_result(self, case: Case, result: Any, length: int) -> Any:
        is_array = isinstance(result, self._jax.Array)
        if not is_array or (result.shape, result.dtype.name) != ((length,), case.dtype.name):
            return super().convert_result(case, result, length)
        # A user's function may donate its last result to the next call.
        return self.xp.array(result, self.xp.float32, copy=case.subject.kind == "user")

    def reduce_rows(self, reduction: Reduction, *arrays: Any) -> NDArray[Any]:
        return np.asarray(self._compile_reduction(reduction)(*arrays))


@functools.cache
def get_block_processor(backend: Backend) -> BlockProcessor:
    """Return the processor for the sweeps of `backend`.

    On the CPU, NumPy reads JAX's arrays without a copy, and reduces them six times faster than XLA.
    """
    if backend.name == "torch":
        return TorchBlockProcessor(backend)
    is_jax_on_gpu = backend.name == "jax" and backend.device != "cpu"
    return JaxBlockProcessor(backend) if is_jax_on_gpu else BlockProcessor(backend)
