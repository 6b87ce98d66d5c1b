"""Simplification of nodes by exact identities, and their schedule for evaluation."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph.functions import SQRT_2
from cumulant.reference.graph.intervals import IntervalArray
from cumulant.reference.graph.nodes import Node, apply_function

_LARGEST_SHARED_CONSTANT = 1024


def _get_argument(node: Node, function_name: str) -> Node | None:
    """Return the operand of `node` if `node` applies the unary function `function_name`."""
    is_match = node.primitive == "function" and node.parameter == function_name
    return node.operands[0] if is_match else None


def _is_scalar(node: Node, value: float) -> bool:
    return node.primitive == "constant" and node.shape == () and bool(node.parameter == value)


def _rewrite_logarithm(x: Node) -> Node | None:
    """Return log(`x`) in a form that neither underflows nor rounds to zero, if there is one."""
    if exponent := _get_argument(x, "exp"):
        return exponent
    if logit := _get_argument(x, "sigmoid"):
        return -apply_function("softplus", -logit)
    if argument := _get_argument(x, "erfc"):
        return apply_function("log_ndtr", -SQRT_2 * argument) + apply_function("log", 2)
    if x.primitive != "function" or x.parameter not in ("add", "multiply", "divide"):
        return None
    for left, right in (x.operands, x.operands[::-1]):
        if x.parameter == "add" and _is_scalar(left, 1.0):
            exponent = _get_argument(right, "exp")
            return (
                apply_function("softplus", exponent) if exponent else apply_function("log1p", right)
            )
        is_positive = any(_get_argument(left, name) for name in ("exp", "sigmoid", "erfc"))
        if x.parameter != "add" and is_positive:
            first, second = (
                _rewrite_node(apply_function("log", operand)) for operand in x.operands
            )
            return first - second if x.parameter == "divide" else first + second
    return None


def _rewrite_increment(x: Node) -> Node | None:
    """Return 1 + `x` in a form that does not cancel, if there is one."""
    subtrahend = _get_argument(x, "negative")
    if argument := _get_argument(subtrahend or x, "erf"):
        return apply_function("erfc", argument if subtrahend else -argument)
    if argument := _get_argument(subtrahend or x, "tanh"):
        return 2 * apply_function("sigmoid", argument * (-2 if subtrahend else 2))
    if subtrahend is None:
        return None
    if argument := _get_argument(subtrahend, "sigmoid"):
        return apply_function("sigmoid", -argument)
    if argument := _get_argument(subtrahend, "exp"):
        return -apply_function("expm1", argument)
    base = _get_argument(subtrahend, "square")
    if argument := base and _get_argument(base, "tanh"):
        return (
            4 * apply_function("sigmoid", 2 * argument) * apply_function("sigmoid", -2 * argument)
        )
    return None


def _rewrite_node(node: Node) -> Node:
    """Return a node equal to `node` in exact arithmetic that needs no more precision."""
    if node.primitive == "result":
        return node.operands[0]
    if node.primitive != "function":
        return node
    if argument := _get_argument(node, "log"):
        return _rewrite_logarithm(argument) or node
    if (argument := _get_argument(node, "negative")) and _get_argument(argument, "negative"):
        return argument.operands[0]
    if node.parameter == "multiply" and node.operands[0] is node.operands[1]:
        return apply_function("square", node.operands[0])
    if node.parameter in ("add", "multiply"):
        for left, right in (node.operands, node.operands[::-1]):
            if _is_scalar(left, 0.0 if node.parameter == "add" else 1.0):
                return right
            if node.parameter == "add" and _is_scalar(left, 1.0):
                return _rewrite_increment(right) or node
    return node


def _get_identity(node: Node) -> Hashable:
    """Return a key that is equal for nodes that compute the same array."""
    if node.primitive == "constant" and node.size <= _LARGEST_SHARED_CONSTANT:
        return node.shape, node.kind, node.parameter.tobytes()
    if node.primitive in ("constant", "input"):
        return node
    return node.primitive, node.operands, node.shape, node.kind, node.parameter


def simplify_nodes(roots: Sequence[Node]) -> list[Node]:
    """Return `roots` without result marks and repeated subexpressions, after exact rewrites."""
    replacements: dict[Node, Node] = {}
    distinct: dict[Hashable, Node] = {}
    for node in sort_topologically(roots):
        operands = tuple(replacements[operand] for operand in node.operands)
        updated = node if operands == node.operands else replace(node, operands=operands)
        updated = _rewrite_node(updated)
        replacements[node] = distinct.setdefault(_get_identity(updated), updated)
    return [replacements[root] for root in roots]


class Schedule:
    """The nodes that compute `outputs` from `inputs`, in order of evaluation.

    `dependencies` maps a node to the positions of the inputs on which it depends. `last_users`
    maps a node to the last node that reads it. `constant_values` caches the intervals of the
    nodes that depend on no input.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.input_positions = {node: position for position, node in enumerate(inputs)}
        self.outputs = tuple(outputs)
        self.nodes = sort_topologically(outputs)
        self.constant_values: dict[Node, IntervalArray] = {}
        self.last_users = {operand: node for node in self.nodes for operand in node.operands}
        for output in outputs:
            self.last_users.pop(output, None)
        self.dependencies: dict[Node, frozenset[int]] = {}
        for node in self.nodes:
            positions = [self.input_positions[node]] if node.primitive == "input" else []
            inherited = [self.dependencies[operand] for operand in node.operands]
            self.dependencies[node] = frozenset(positions).union(*inherited)
