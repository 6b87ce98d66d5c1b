"""NumPy versions of the common JAX primitives, for small arrays.

JAX compiles a primitive for each new shape and dtype, which takes far longer than running it.
"""

import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

MAX_HOST_SIZE = 2**16  # entries
_BLOCK_SIZE = 2**12
_SAME_NAMES = "add abs square sqrt exp expm1 log log1p tanh sin cos"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases),
    "reduce_sum": np.sum,
    "reduce_max": np.max,
}
HOST_NAMESPACE = {"jnp": np, "jax": types.SimpleNamespace(lax=types.SimpleNamespace(**_FUNCTIONS))}


def has_host_function(template: str) -> bool:
    """Return whether `template` can be evaluated in HOST_NAMESPACE."""
    return all(part.partition("(")[0] in _FUNCTIONS for part in template.split("jax.lax.")[1:])


def fits_host(arrays: Sequence[Any], size: int) -> bool:
    """Return whether NumPy can hold `arrays`, and whether they and a result of `size` are small."""
    return size <= MAX_HOST_SIZE and all(
        x.size <= MAX_HOST_SIZE
        and isinstance(x.dtype, np.dtype)
        and (not isinstance(x, jax.Array) or len(x.sharding.device_set) == 1)
        for x in arrays
    )


def apply_in_blocks(function: Callable[..., Any], *arrays: Any) -> Any:
    """Return the elementwise `function` of `arrays`. Small ones share one compiled shape."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not (size := math.prod(shape)) or not fits_host(arrays, size):
        return function(*arrays)
    blocks = [np.zeros((math.ceil(size / _BLOCK_SIZE), _BLOCK_SIZE), x.dtype) for x in arrays]
    for block, array in zip(blocks, arrays, strict=True):
        block.reshape(-1)[:size].reshape(shape)[...] = np.asarray(array)
    results = [np.asarray(function(*rows)) for rows in zip(*blocks, strict=True)]
    return np.concatenate(results)[:size].reshape(shape).copy()


def find_host_movement(equation: Any, arrays: Sequence[Any]) -> Callable[..., Any] | None:
    """Return the NumPy function for `equation`, if it is a simple movement of small `arrays`."""
    name, parameters = equation.primitive.name, equation.params
    if equation.primitive.multiple_results:
        return None
    shape = equation.outvars[0].aval.shape
    if not fits_host(arrays, math.prod(shape)):
        return None
    if name == "concatenate":
        return lambda *parts: np.concatenate(parts, parameters["dimension"])
    if name == "slice":
        strides = parameters["strides"] or [1] * len(shape)
        slices = map(slice, parameters["start_indices"], parameters["limit_indices"], strides)
        return operator.itemgetter((*slices, ...))
    if name == "broadcast_in_dim":
        axes = tuple(set(range(len(shape))) - set(parameters["broadcast_dimensions"]))
        return lambda array: np.broadcast_to(np.expand_dims(array, axes), shape)
    if name == "transpose":
        return functools.partial(np.transpose, axes=parameters["permutation"])
    if name == "squeeze" or (name == "reshape" and parameters["dimensions"] is None):
        return lambda array: np.reshape(array, shape)
    return None
