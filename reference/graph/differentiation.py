"""Forward- and reverse-mode differentiation, as transformations from nodes to nodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import arrays
from cumulant.reference.graph.functions import FUNCTIONS
from cumulant.reference.graph.linear_algebra import transpose_matrices
from cumulant.reference.graph.nodes import (
    Node,
    Shape,
    Source,
    apply_function,
    as_float,
    compare,
    mark_result,
)


def create_zeros(shape: Shape) -> Node:
    """Return float zeros of `shape`."""
    return arrays.broadcast(0.0, shape)


def _find_active(ordered: Sequence[Node], variables: Sequence[Node]) -> set[Node]:
    """Return the nodes among `ordered` whose derivative with respect to `variables` may exist."""
    active = set(variables)
    for node in ordered:
        is_differentiable = node.kind == "float" and node.primitive != "stop_gradient"
        if is_differentiable and not active.isdisjoint(node.operands):
            active.add(node)
    return active


def _multiply_by_partial(node: Node, position: int, factor: Node) -> Node | None:
    """Return `factor` times the elementwise partial of `node` for its operand at `position`."""
    if node.primitive == "where":
        branches = (factor, 0.0) if position == 1 else (0.0, factor)
        return arrays.where(node.operands[0], *branches)
    if node.primitive == "max":
        (rows,) = node.operands
        first = arrays.argmax(rows, -1, keepdims=True)
        is_first = compare(np.equal, arrays.create_coordinates(rows.shape, -1), first)
        return arrays.where(is_first, factor, 0.0)
    partial = FUNCTIONS[node.parameter].differentiate(node, *node.operands)[position]
    if isinstance(partial, Node):
        return apply_function("chain", factor, partial)
    return {1: factor, -1: -factor, 0: None}[int(partial)]


def _sum_to_shape(x: Node, shape: Shape) -> Node:
    """Return the sum of `x` over the axes along which `shape` was broadcast."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != x.shape[axis]]
    return arrays.reshape(arrays.reduce_sum(x, axes) if axes else x, shape)


def _pull_back(node: Node, position: int, cotangent: Node) -> Node | None:
    """Return the part of the cotangent of `node.operands[position]` that `node` contributes."""
    operand = node.operands[position]
    match node.primitive:
        case "function" | "where" | "max":
            product = _multiply_by_partial(node, position, cotangent)
            return None if product is None else _sum_to_shape(product, operand.shape)
        case "result" | "reshape" | "attach_gradient":
            return arrays.reshape(cotangent, operand.shape)
        case "broadcast":
            return _sum_to_shape(cotangent, operand.shape)
        case "sum":
            return arrays.broadcast(cotangent, operand.shape)
        case "cumsum":
            axis = node.parameter
            return arrays.flip(arrays.cumsum(arrays.flip(cotangent, axis), axis), axis)
        case "rearrange" if node.parameter.function is np.transpose:
            return arrays.transpose(cotangent, np.argsort(node.parameter.arguments[0]))
        case "rearrange":
            indices = arrays.create_flat_indices(operand.shape)
            selected = replace(node, operands=(indices,), kind="int")
            return arrays.sum_at(cotangent, selected, operand.shape)
        case "concatenate":
            axis = node.parameter
            start = sum(part.shape[axis] for part in node.operands[:position])
            return arrays.slice_axis(cotangent, axis, start, start + operand.shape[axis])
        case "take":
            return arrays.sum_at(cotangent, node.operands[1], operand.shape)
        case "sum_at":
            return arrays.take(cotangent, node.operands[1])
        case "matmul":
            left, right = map(transpose_matrices, node.operands)
            factors = (left, cotangent) if position else (cotangent, right)
            return _sum_to_shape(arrays.matmul(*factors), operand.shape)
    raise AssertionError(f"the primitive {node.primitive} has no derivative rule")


def build_vjp(
    outputs: Sequence[Node], cotangents: Sequence[Node | None], variables: Sequence[Node]
) -> list[Node]:
    """Return the gradient of sum(`cotangents` * `outputs`) for each of `variables`.

    What leaves the backward of a marked framework operation is marked as its result.
    """
    ordered = sort_topologically(outputs)
    active = _find_active(ordered, variables)
    totals: dict[Node, Node] = {}
    sources: dict[Node, Source] = {}

    def add_cotangent(node: Node, term: Node) -> None:
        totals[node] = totals[node] + term if node in totals else term

    for output, cotangent in zip(outputs, cotangents, strict=True):
        if cotangent is not None and output in active:
            add_cotangent(output, as_float(cotangent))
    for node in reversed(ordered):
        if node not in totals:
            continue
        source = node.parameter if node.primitive == "result" else sources.get(node)
        for position, operand in enumerate(node.operands):
            term = _pull_back(node, position, totals[node]) if operand in active else None
            if term is None:
                continue
            if source is not None and operand.primitive in ("result", "input"):
                term = mark_result(term, replace(source, is_backward=True))
            elif source is not None:
                sources[operand] = source
            add_cotangent(operand, term)
    return [totals.get(variable) or create_zeros(variable.shape) for variable in variables]


def _push_forward(node: Node, tangents: Sequence[Node | None]) -> Node | None:
    """Return the tangent of `node`, given the `tangents` of its operands."""
    active_tangents = [(position, tangent) for position, tangent in enumerate(tangents) if tangent]
    terms: list[Node | None]
    match node.primitive:
        case "function" if node.parameter in ("chain", "product"):
            # The first operand must stay first, where its zeros absorb undefined tangents.
            left, right = node.operands
            terms = [
                apply_function("chain", *((left, tangent) if position else (tangent, right)))
                for position, tangent in active_tangents
            ]
        case "function" | "where":
            terms = [_multiply_by_partial(node, *item) for item in active_tangents]
        case "max":
            product = _multiply_by_partial(node, *active_tangents[0])
            terms = [product and arrays.reduce_sum(product, -1, keepdims=True)]
        case "attach_gradient":
            return tangents[1]
        case "matmul":
            left, right = node.operands
            terms = [
                arrays.matmul(left, tangent) if position else arrays.matmul(tangent, right)
                for position, tangent in active_tangents
            ]
        case _:  # Every other primitive is linear in its float operands.
            operands = [
                (tangent or create_zeros(operand.shape)) if operand.kind == "float" else operand
                for operand, tangent in zip(node.operands, tangents, strict=True)
            ]
            return replace(node, operands=tuple(operands))
    nonzero = [term for term in terms if term]
    return arrays.broadcast(sum(nonzero[1:], nonzero[0]), node.shape) if nonzero else None


def build_jvp(
    outputs: Sequence[Node], variables: Sequence[Node], tangents: Sequence[Node]
) -> list[Node]:
    """Return the derivative of each of `outputs` when `variables` move along `tangents`."""
    ordered = sort_topologically(outputs)
    active = _find_active(ordered, variables)
    known: dict[Node, Node | None] = dict(zip(variables, tangents, strict=True))
    for node in ordered:
        operand_tangents = [known.get(operand) for operand in node.operands]
        if node in active and any(operand_tangents):
            known[node] = _push_forward(node, operand_tangents)
    return [known.get(output) or create_zeros(output.shape) for output in outputs]
