"""Follows the axes of a call's operands to its result.

Under `vmap`, a function's operands have their batch axes anywhere, and its result may have another
order of axes than they do. Only its jaxpr records that.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from cumulant.harness.capture.jax.equations import CALL_PRIMITIVES, get_called_jaxpr
from cumulant.reference.graph import arrays
from cumulant.reference.graph.nodes import Node

# By the index of an operand and one of its axes: the axis of an array that runs along it.
AxisMap: TypeAlias = dict[tuple[int, int], int]


def find_result_axes(jaxpr: Any) -> AxisMap:
    """Return the axis map of the only result of `jaxpr`."""
    operand_maps = [
        {(index, axis): axis for axis in range(variable.aval.ndim)}
        for index, variable in enumerate(jaxpr.invars)
    ]
    return _propagate_axes(jaxpr, operand_maps)[0]


def align_operand(x: Node, index: int, result_axes: AxisMap, rank: int) -> Node | None:
    """Return `x`, which has the axes of operand `index`, with the `rank` axes of the result.

    Return None if `result_axes` lacks an axis of `x` whose length is not 1.
    """
    positions = [result_axes.get((index, axis), -1) for axis in range(x.ndim)]
    pairs = [(position, n) for position, n in zip(positions, x.shape, strict=True) if n != 1]
    if -1 in (lengths := dict(pairs)) or len(lengths) < len(pairs):
        return None
    ordered = arrays.transpose(x, sorted(range(x.ndim), key=positions.__getitem__))
    return arrays.reshape(ordered, [lengths.get(position, 1) for position in range(rank)])


def _propagate_axes(jaxpr: Any, operand_maps: Sequence[AxisMap]) -> list[AxisMap]:
    """Return the axis map of each result of `jaxpr`, from those of its operands."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    # By identity, as a literal cannot be hashed.
    maps = dict(zip(map(id, jaxpr.invars), operand_maps, strict=True))
    for equation in jaxpr.eqns:
        inputs = [maps.get(id(atom), {}) for atom in equation.invars]
        if equation.primitive.name in CALL_PRIMITIVES:
            results = _propagate_axes(get_called_jaxpr(equation), inputs)
        else:
            results = [_merge_axes(equation, inputs, result) for result in equation.outvars]
        maps.update(zip(map(id, equation.outvars), results, strict=True))
    return [maps.get(id(atom), {}) for atom in jaxpr.outvars]


def _merge_axes(equation: Any, operand_maps: Sequence[AxisMap], result: Any) -> AxisMap:
    """Return the axis map of `result`, an output of the primitive `equation`."""
    merged: AxisMap = {}
    for atom, axis_map in zip(equation.invars, operand_maps, strict=True):
        if axis_map:
            moves = _get_axis_moves(equation, atom.aval.ndim, result.aval.ndim)
            merged |= {key: moves[axis] for key, axis in axis_map.items() if axis in moves}
    return merged


def _get_axis_moves(equation: Any, rank: int, result_rank: int) -> dict[int, int]:
    """Return the result's axis for each of the `rank` axes of an operand that `equation` keeps."""
    name, parameters = equation.primitive.name, equation.params
    if name == "broadcast_in_dim":
        return dict(enumerate(parameters["broadcast_dimensions"]))
    if name == "transpose":
        kept = list(parameters["permutation"])
    else:
        removed = parameters["dimensions"] if name == "squeeze" else parameters.get("axes", ())
        kept = [axis for axis in range(rank) if axis not in removed]
    is_known = len(kept) == result_rank and name != "reshape"
    return {axis: position for position, axis in enumerate(kept)} if is_known else {}
