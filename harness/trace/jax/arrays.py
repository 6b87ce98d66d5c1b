"""The array operations of a trace, on JAX arrays."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.jax.host import (
    HOST_NAMESPACE,
    MAX_HOST_SIZE,
    apply_in_blocks,
    fits_host,
    has_host_function,
)
from cumulant.reference.core.formats import Floats

_CHUNK_SIZE = 2**26  # large, as each new shape compiles
_MOVEMENT_PATTERN = re.compile(r"reshape|broadcast_to")
_AXIS_PATTERN = re.compile(r"lax\.(reduce_|cum)")


@functools.lru_cache(maxsize=4096)
def _compile_source(source: str) -> Callable[..., Any]:
    """Return the lambda expression `source` under `jax.jit`. All traces share its compilations."""
    function: Callable[..., Any] = jax.jit(eval(source, dict(JaxArrayLibrary.namespace)))
    return function


class JaxArrayLibrary(ArrayLibrary):
    name, module = "jax", "jnp"
    index_dtype = "int32"
    compiled_call = "jax.jit(chain)"
    namespace: ClassVar = {"jax": jax, "jnp": jnp}

    def get_chunk_size(self, device: Any) -> int:
        return _CHUNK_SIZE

    def isolate_evaluation(self) -> contextlib.AbstractContextManager[Any]:
        stack = contextlib.ExitStack()
        stack.enter_context(
            (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)
        )
        stack.enter_context(jax.debug_nans(False))
        stack.enter_context(jax.debug_infs(False))
        return stack

    def _compile_template(self, template: str, count: int, dtype: str) -> Callable[..., Any]:
        source = self.generate_lambda(template, count, dtype)
        function = _compile_source(source)
        is_movement = bool(_MOVEMENT_PATTERN.search(template))
        if not is_movement and not _AXIS_PATTERN.search(template):
            function = functools.partial(apply_in_blocks, function)
        if not is_movement and not (dtype == "float64" and has_host_function(template)):
            return function
        host_function = eval(source, dict(HOST_NAMESPACE))

        @np.errstate(all="ignore")
        def compute_on_host(*arrays: Any) -> Any:
            if not fits_host(arrays, 0):
                return function(*arrays)
            return np.asarray(host_function(*map(np.asarray, arrays)))

        return compute_on_host

    def cast_array(self, array: Any, dtype: str) -> Any:
        if array.dtype == dtype or array.size > MAX_HOST_SIZE:
            return array if array.dtype == dtype else array.astype(dtype)
        with np.errstate(all="ignore"):
            return np.asarray(array).astype(dtype)

    def read_array(self, array: Any) -> NDArray[Any]:
        values = np.asarray(array)
        return values.astype(float) if jnp.issubdtype(values.dtype, jnp.floating) else values

    def create_array(self, values: NDArray[Any], dtype: str, device: Any) -> Any:
        with np.errstate(all="ignore"):
            return jax.device_put(np.asarray(values).astype(dtype))

    def reshape_to_matrix(self, array: Any, length: int) -> Any:
        return np.asarray(array).reshape(-1, length)

    def read_box(self, array: Any, box: Sequence[NDArray[np.int64]]) -> NDArray[Any]:
        return self.read_array(np.asarray(array)[np.ix_(*box)])

    def compute_range(self, array: Any) -> tuple[float, float]:
        values = np.asarray(array)
        values = values.astype(np.float32) if values.itemsize < 4 else values
        return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)

    def find_nans(self, array: Any) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(np.asarray(array)))

    def mark_extremes(self, array: Any) -> Any:
        values = self.read_array(array)
        values.flat[[values.argmin(), values.argmax()]] = np.nan
        return self.create_array(values, array.dtype.name, None)

    @np.errstate(all="ignore")
    def compute_row_maxima(self, actual: Any, shadow: Any) -> tuple[Floats, Floats]:
        exact = shadow.astype(float, copy=False)
        magnitudes = np.abs(exact).max(1, where=np.isfinite(exact), initial=0)
        return np.abs(exact - actual.astype(float)).max(1), magnitudes
