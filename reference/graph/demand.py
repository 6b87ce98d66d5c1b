"""The entries of each node on which selected entries of a schedule's results depend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cumulant.reference.graph.intervals import Mask
from cumulant.reference.graph.nodes import Node, Shape


def _reduce_to_shape(mask: Mask, shape: Shape) -> Mask:
    """Return the entries of an array of `shape` that broadcast to an entry of `mask`."""
    padded = (1,) * (mask.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length != mask.shape[axis])
    return np.asarray(mask.any(axes)).reshape(shape) if axes else mask.reshape(shape)


def _mark_indices(indices: Any, shape: Shape) -> Mask:
    mask = np.zeros(shape, dtype=bool)
    mask.put(indices, True, mode="clip")
    return mask


def find_operand_demand(node: Node, position: int, mask: Mask, values: Mapping[Node, Any]) -> Mask:
    """Return the entries of `node.operands[position]` that the entries `mask` of `node` read.

    `values` may hold intervals for conditions and indices, which narrow the result.
    """
    operand = node.operands[position]
    selector = values.get(node.operands[0 if node.primitive == "where" else -1])
    has_indices = selector is not None and node.operands[-1].kind != "float" and selector.is_point
    match node.primitive:
        case "reshape":
            return mask.reshape(operand.shape)
        case "where" if position > 0 and selector is not None:
            return _reduce_to_shape(mask & ~selector.find_equal(position - 1), operand.shape)
        case "rearrange":
            indices = node.parameter(np.arange(operand.size).reshape(operand.shape))
            return _mark_indices(np.asarray(indices)[mask], operand.shape)
        case "concatenate":
            axis = node.parameter
            start = sum(part.shape[axis] for part in node.operands[:position])
            return mask.take(range(start, start + operand.shape[axis]), axis)
        case "sum" | "max" | "argmax":
            return np.broadcast_to(mask, operand.shape)
        case "cumsum" | "argsort":
            axis = node.parameter if node.primitive == "cumsum" else -1
            return np.broadcast_to(mask.any(axis, keepdims=True), operand.shape)
        case "matmul":
            lines = mask.any(-1 - position, keepdims=True)
            batch_shape = (*mask.shape[:-2], *operand.shape[-2:])
            return _reduce_to_shape(np.broadcast_to(lines, batch_shape), operand.shape)
        case "take" if position == 1:
            return mask
        case "take" if selector is not None and has_indices:
            return _mark_indices(selector.lower[mask].astype(np.intp), operand.shape)
        case "sum_at" if selector is not None and has_indices and position == 0:
            return np.asarray(mask.take(selector.lower.astype(np.intp), mode="clip"))
        case "take" | "sum_at" | "indices":
            return np.ones(operand.shape, dtype=bool)
    return _reduce_to_shape(mask, operand.shape)


def find_demand(
    nodes: Sequence[Node], requests: Sequence[tuple[Node, Mask]], values: Mapping[Node, Any]
) -> dict[Node, Mask]:
    """Return the entries of `nodes`, which are sorted topologically, that `requests` need."""
    demand: dict[Node, Mask] = {}

    def add_demand(node: Node, mask: Mask) -> None:
        demand[node] = np.asarray(demand[node] | mask if node in demand else mask)

    for node, mask in requests:
        add_demand(node, mask)
    for node in reversed(nodes):
        if node in demand and demand[node].any():
            for position, operand in enumerate(node.operands):
                add_demand(operand, find_operand_demand(node, position, demand[node], values))
    return demand
