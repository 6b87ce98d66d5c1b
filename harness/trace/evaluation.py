"""Evaluates a chain again: in its own dtypes, or in float64 as its shadow."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.nodes import ChainNode, NodeType
from cumulant.reference.core.traversal import sort_topologically

_CHAIN_RULE_NAMES = re.compile(r"mul|div|.*_backward")


def get_exact_template(library: ArrayLibrary, node: ChainNode) -> str:
    """Return the template of `node`, in which an upstream gradient of 0 has a product of 0.

    A framework multiplies that 0 by the derivative of a branch that `where` discarded, which may be
    NaN or infinite. The derivative of the function does not depend on that branch.
    """
    if node.is_backward and len(node.operands) > 1 and _CHAIN_RULE_NAMES.fullmatch(node.name):
        positions = [index for index, x in enumerate(node.operands) if x.is_cotangent]
        if len(positions) == 1 and (positions == [0] or node.name == "mul"):
            return f"{library.module}.where({{{positions[0]}}} == 0, 0.0, {node.template})"
    return node.template


def compute_actual(
    library: ArrayLibrary,
    roots: Sequence[ChainNode],
    known_values: Mapping[ChainNode, Any] | None = None,
) -> list[Any]:
    """Return the arrays of `roots` as the framework computes them, given `known_values`."""

    def compute_node(node: ChainNode, operands: list[Any]) -> Any:
        return _apply_template(library, node, node.template, operands, node.dtype)

    return _evaluate_nodes(roots, known_values or {}, compute_node)


def compute_shadow(
    library: ArrayLibrary,
    roots: Sequence[ChainNode],
    transform: Callable[[ChainNode, Any], Any] | None = None,
    *,
    has_exact_zeros: bool = True,
) -> list[Any]:
    """Return the arrays of `roots` computed in float64.

    Decisions keep their actual values, so that rounding near a discontinuity causes no difference.
    `transform` maps each floating-point node and its array to the array that is used instead.
    `has_exact_zeros` applies `get_exact_template`, which matters only where a result is NaN.
    """

    def compute_node(node: ChainNode, operands: list[Any]) -> Any:
        if node.is_computed or len(operands) > 1:
            operands = [
                library.cast_array(array, "float64") if operand.is_float else array
                for operand, array in zip(node.operands, operands, strict=True)
            ]
        template = get_exact_template(library, node) if has_exact_zeros else node.template
        return _apply_template(library, node, template, operands, "float64")

    stops = {node for node in sort_topologically(roots) if node.is_decision}
    decisions = [node for node in sort_topologically(roots, stops) if node in stops]
    known_values = dict(zip(decisions, compute_actual(library, decisions), strict=True))
    return _evaluate_nodes(roots, known_values, compute_node, transform)


def generate_shadow_chunks(library: ArrayLibrary, root: ChainNode) -> Iterator[tuple[slice, Any]]:
    """Yield slices of the first axis of `root`, each with its shadow without exact zeros.

    The last operations of a chain often treat that axis entrywise. They then run on a chunk at a
    time, which is faster than on whole arrays and needs less memory.
    """
    length = root.shape[0] if len(root.shape) > 1 else 1
    step = max(1, library.get_chunk_size(root.device) * length // root.size)
    if step >= length:
        yield slice(None), compute_shadow(library, [root], has_exact_zeros=False)[0]
        return

    def has_first_axis(operand: ChainNode, node: ChainNode) -> bool:
        return len(operand.shape) >= len(node.shape) and operand.shape[0] == length

    nodes = sort_topologically([root])
    sliced, whole = {root}, set[ChainNode]()
    for node in reversed(nodes):
        if node in sliced and node.is_computed and not node.is_decision and 0 not in node.axes:
            for operand in node.operands:
                (sliced if has_first_axis(operand, node) else whole).add(operand)
        elif node in sliced:
            whole.add(node)
    sources = [node for node in nodes if node in whole]
    values = dict(
        zip(sources, compute_shadow(library, sources, has_exact_zeros=False), strict=True)
    )
    for start in range(0, length, step):
        chunk = slice(start, start + step)
        copies: dict[ChainNode, ChainNode] = {}
        for node in (node for node in nodes if node in sliced):
            if node in values:
                copies[node] = _create_constant(node, values[node][chunk])
                continue
            operands = [
                copies[x] if has_first_axis(x, node) else _create_constant(x, values[x])
                for x in node.operands
            ]
            copies[node] = replace(node, operands=tuple(operands))
        yield chunk, compute_shadow(library, [copies[root]], has_exact_zeros=False)[0]


def _create_constant(node: ChainNode, value: Any) -> ChainNode:
    return ChainNode(NodeType.LEAF, value.shape, node.dtype, node.device, value=value)


def _apply_template(
    library: ArrayLibrary, node: ChainNode, template: str, operands: list[Any], dtype: str
) -> Any:
    if node.move:
        return node.move(*operands, *(index.value for index in node.indices))
    return library.compile_template(template, len(operands), dtype)(*operands)


def _evaluate_nodes(
    roots: Sequence[ChainNode],
    known_values: Mapping[ChainNode, Any],
    compute_node: Callable[[ChainNode, list[Any]], Any],
    transform: Callable[[ChainNode, Any], Any] | None = None,
) -> list[Any]:
    """Return the arrays of `roots`. Every other array is released after its last use."""
    nodes = sort_topologically(roots, known_values)
    use_counts = Counter(x for node in nodes if node not in known_values for x in node.operands)
    use_counts.update(roots)
    values: dict[ChainNode, Any] = {}
    for node in nodes:
        if node in known_values:
            values[node] = known_values[node]
            continue
        if node.type is NodeType.LEAF:
            values[node] = node.value
        else:
            values[node] = compute_node(node, [values[operand] for operand in node.operands])
        if transform and node.is_float:
            values[node] = transform(node, values[node])
        for operand in node.operands:
            use_counts[operand] -= 1
            if not use_counts[operand]:
                del values[operand]
    return [values[root] for root in roots]
