"""Generates the source text that calls a function with an example's structure."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend
from cumulant.harness.codegen.program import format_function
from cumulant.harness.core.derivative import Derivative

_MAX_LITERAL_SIZE = 256

# `call` returns a list of arrays. `copying_call` is the same call on copies of the variables.
_REVERSE_TEMPLATES = {
    "torch": """\
variables = [x.requires_grad_() for x in [{variables}]]
total = sum((y * seed).sum() for y, seed in zip({copying_call}, {seeds}) if y is not None)
if not getattr(total, "requires_grad", False):
    return [None for _ in variables]
return torch.autograd.grad(total, variables, create_graph={is_inner}, allow_unused=True)""",
    "jax": """\
_, pullback = jax.vjp(lambda {variables}: {call}, {variables})
return list(pullback({seeds}))""",
    "tensorflow": """\
with tf.GradientTape() as tape:
    tape.watch([{variables}])
    result = {call}
result = tape.gradient(result, [{variables}], {seeds}, unconnected_gradients="zero")
return [tf.convert_to_tensor(x) for x in result]""",
    "mxnet": """\
variables = [{variables}]
[x.attach_grad() for x in variables if x.grad is None]
with mx.autograd.record():
    return mx.autograd.grad({call}, variables, {seeds}, create_graph={is_inner})""",
}
_FORWARD_TEMPLATES = {
    "torch": """\
dual = torch.autograd.forward_ad
with dual.dual_level():
    [{variables}] = map(dual.make_dual, [{variables}], {seeds})
    return [dual.unpack_dual(y).tangent for y in {call}]""",
    "jax": "return jax.jvp(lambda {variables}: {call}, [{variables}], {seeds})[1]",
    "tensorflow": """\
with tf.autodiff.ForwardAccumulator([{variables}], {seeds}) as accumulator:
    result = {call}
return accumulator.jvp(result, unconnected_gradients="zero")""",
}


def generate_value_source(names: Sequence[str], call: str, outputs: Sequence[str]) -> str:
    """Return the function `f` of `names`, which evaluates `call` and returns `outputs`."""
    return format_function("f", names, f"result = {call}\nreturn [{', '.join(outputs)}]")


def generate_derivative_source(
    backend: Backend, names: Sequence[str], derivative: Derivative
) -> list[str]:
    """Return the functions `d1` up to the order of `derivative`, which differentiate `f`.

    Each takes the arrays `names`, then a list of seeds for each order.
    """
    templates = _FORWARD_TEMPLATES if derivative.is_forward else _REVERSE_TEMPLATES
    variables = [names[index] for index in derivative.variables]
    blocks, callee, parameters = [], "f", list(names)
    for order in range(1, derivative.order + 1):
        # A function may write into its arguments, which torch forbids for the variables.
        copies = [
            backend.copy_template.format(name) if name in variables else name for name in parameters
        ]
        body = templates[backend.name].format(
            variables=", ".join(variables),
            call=f"{callee}({', '.join(parameters)})",
            copying_call=f"{callee}({', '.join(copies)})",
            seeds=f"seeds{order}",
            is_inner=order < derivative.order,
        )
        callee, parameters = f"d{order}", [*parameters, f"seeds{order}"]
        blocks.append(format_function(callee, parameters, body))
    return blocks


def generate_array_source(backend: Backend, values: NDArray[Any], dtype: str) -> str:
    """Return an expression for `values` as an array of `backend`. It may use the name `inf`."""
    if values.size <= _MAX_LITERAL_SIZE:
        return backend.generate_array(repr(values.tolist()), dtype)
    if values.dtype.kind == "f" and dtype != "float64":
        values = values.astype(np.float32)
    payload = base64.b64encode(zlib.compress(values.tobytes())).decode()
    buffer = f'zlib.decompress(base64.b64decode("{payload}"))'
    data = f'np.frombuffer({buffer}, "{values.dtype.str}").reshape({values.shape})'
    return backend.generate_array(data, dtype)


def generate_tiled_source(
    backend: Backend, block: NDArray[Any], dtype: str, shape: tuple[int, ...]
) -> str:
    """Return an expression for the array of `backend` that repeats `block` to `shape`."""
    text = generate_array_source(backend, block, dtype)
    if block.shape == shape:
        return text
    counts = tuple(-(-length // period) for length, period in zip(shape, block.shape, strict=True))
    slices = ", ".join(f":{length}" for length in shape)
    return f"{backend.vocabulary['tile']}({text}, {counts})[{slices}]"
