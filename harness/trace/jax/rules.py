"""Builds the nodes of the JAX primitives that continue a chain."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from cumulant.harness.trace.jax.host import find_host_movement
from cumulant.harness.trace.nodes import CallSite, ChainNode, NodeType, create_node

STEP_FUNCTIONS = frozenset(("floor", "ceil", "round", "sign"))
_FUNCTIONS = (
    {
        name: name
        for name in [
            "add",
            "sub",
            "mul",
            "div",
            "neg",
            "abs",
            "max",
            "min",
            "pow",
            "square",
            "sqrt",
            "rsqrt",
            "cbrt",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log1p",
            "logistic",
            "tanh",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "asin",
            "acos",
            "atan",
            "atan2",
            "asinh",
            "acosh",
            "atanh",
            "erf",
            "erfc",
            "erf_inv",
            "lgamma",
            "digamma",
            "polygamma",
            "bessel_i0e",
            "bessel_i1e",
            "select_n",
            "clamp",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
            "is_finite",
            "floor",
            "ceil",
            "sign",
        ]
    }
    | {"add_any": "add"}
    | {name: f"bitwise_{name}" for name in ("and", "or", "not", "xor")}
)
_TEMPLATES = {
    "convert_element_type": "{0}.astype({dtype})",
    "integer_pow": "{0} ** <y>",
    "round": "jax.lax.round({0}, jax.lax.RoundingMethod(<rounding_method>))",
    "one_minus_square": "(1 + {0}) * (1 - {0})",
}
_REDUCTIONS = frozenset(("reduce_sum", "reduce_max", "reduce_min", "reduce_prod"))
_ROWWISE = frozenset(("cumsum", "cumprod", "cumlogsumexp", "cummax", "cummin"))
# By primitive: the slice of the operands that hold data. The others are indices.
_MOVEMENTS = dict.fromkeys(
    [
        "broadcast_in_dim",
        "reshape",
        "transpose",
        "squeeze",
        "slice",
        "rev",
        "pad",
        "concatenate",
        "split",
        "stack",
        "unstack",
        "tile",
    ],
    slice(None),
) | {"gather": slice(1), "dynamic_slice": slice(1), "dynamic_update_slice": slice(2)}
_SCATTERS = {"scatter": jax.lax.scatter, "scatter-add": jax.lax.scatter_add}
BOUNDARY_PATTERN = re.compile(
    r"dot|conv_|_window|select_and|argm|reduce_(and|or|xor)|sort|top_k|scatter|rem|fft|shift_"
    r"|bitcast|nextafter|iota|empty|lu|cholesky|eig|svd|qr|geqrf|householder|solve|attention"
    r"|cumulant_rule"
)


def get_elementwise_template(equation: Any) -> str | None:
    """Return the template of `equation`, or None if it is no elementwise operation of a chain."""
    name = equation.primitive.name
    first, *others = [f"{{{index}}}" for index in range(len(equation.invars))] or [""]
    if name == "polynomial":
        return f"jax.lax.polynomial({first}, [{', '.join(others)}])"
    if name in _FUNCTIONS:
        return f"jax.lax.{_FUNCTIONS[name]}({', '.join([first, *others])})"
    if name in _TEMPLATES:
        return re.sub(r"<(\w+)>", lambda x: str(int(equation.params[x[1]])), _TEMPLATES[name])
    return None


def build_nodes(
    equation: Any, operands: list[ChainNode], site: CallSite, device: Any
) -> list[ChainNode]:
    """Return the node of each result of `equation`, or none if it does not continue a chain."""
    name, parameters = equation.primitive.name, equation.params
    avals = [variable.aval for variable in equation.outvars]

    def create_result(
        node_type: NodeType, nodes: Sequence[ChainNode], index: int = 0, **fields: Any
    ) -> Any:
        shape, dtype = avals[index].shape, avals[index].dtype.name
        return create_node(node_type, nodes, shape, dtype, device, site, **fields)

    if template := get_elementwise_template(equation):
        label = "cast" if name == "convert_element_type" else _FUNCTIONS.get(name, name)
        fields: dict[str, Any]
        fields = {"name": label, "template": template, "is_decision": name in STEP_FUNCTIONS}
        return [create_result(NodeType.ELEMENTWISE, operands, **fields)]
    if name in _REDUCTIONS and operands[0].is_float and operands[0].size:
        axes = tuple(sorted(map(int, parameters["axes"])))
        template = f"jax.lax.{name}({{0}}, {axes})"
        return [
            create_result(NodeType.REDUCTION, operands, name=name, template=template, axes=axes)
        ]
    if name in _ROWWISE and operands[0].is_float:
        axis = int(parameters["axis"])
        template = f"jax.lax.{name}({{0}}, {axis}, {parameters['reverse']})"
        return [
            create_result(NodeType.ROWWISE, operands, name=name, template=template, axes=(axis,))
        ]
    if name in _MOVEMENTS:
        data = operands[_MOVEMENTS[name]]
        indices = tuple(operands[len(data) :])
        moves = [functools.partial(_move_entries, equation, index) for index in range(len(avals))]
        return [
            create_result(NodeType.MOVEMENT, data, index, move=move, indices=indices)
            for index, move in enumerate(moves)
        ]
    if name not in _SCATTERS or not operands[0].is_float:
        return []
    base, index, updates = operands
    options = {key: parameters[key] for key in ("dimension_numbers", "mode")}
    scatter = functools.partial(_SCATTERS[name], **options)
    if name == "scatter":
        move = lambda base, updates, index: scatter(base, index, updates)  # noqa: E731
        return [create_result(NodeType.MOVEMENT, [base, updates], move=move, indices=(index,))]
    scatter_entries = functools.partial(_scatter_into_zeros, scatter, base.shape)
    if (
        np.asarray(scatter_entries(np.ones(updates.shape, np.float32), index.value)).max(initial=0)
        > 1
    ):
        return []  # Two entries have the same index.
    scattered = create_result(NodeType.MOVEMENT, [updates], move=scatter_entries, indices=(index,))
    return [
        create_result(NodeType.ELEMENTWISE, [base, scattered], name="add", template="{0} + {1}")
    ]


def find_data_operands(equation: Any) -> list[bool]:
    """Return whether each operand of `equation` holds data, instead of indices."""
    name, count = equation.primitive.name, len(equation.invars)
    if name in _SCATTERS:
        return [True, False, True]
    data_count = len(range(count)[_MOVEMENTS.get(name, slice(None))])
    return [position < data_count for position in range(count)]


def _move_entries(equation: Any, index: int, *arrays: Any) -> Any:
    if host_function := find_host_movement(equation, arrays):
        return host_function(*map(np.asarray, arrays))
    results = equation.primitive.bind(*arrays, **equation.params)
    return results[index] if equation.primitive.multiple_results else results


def _scatter_into_zeros(
    scatter: Callable[..., Any], shape: tuple[int, ...], updates: Any, index: Any
) -> Any:
    return scatter(np.zeros(shape, updates.dtype), index, updates)
