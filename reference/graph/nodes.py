"""The framework-neutral graph: immutable array expressions over a small set of primitives."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Kind: TypeAlias = Literal["bool", "int", "float"]
Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Node | float"

_KINDS: tuple[Kind, ...] = ("bool", "int", "float")
_INTEGER_FUNCTIONS = {
    "add": np.add,
    "multiply": np.multiply,
    "negative": np.negative,
    "square": np.square,
    "maximum": np.maximum,
    "power": np.power,
}


@dataclass(frozen=True)
class Source:
    """A framework operation, its result's dtype, and the code that called it.

    `file` and `line` are the innermost frame outside the framework. `user_file` and `user_line`
    are the innermost frame outside every installed package. A missing frame is `""` and 0.
    """

    operation: str
    dtype: str
    file: str = ""
    line: int = 0
    user_file: str = ""
    user_line: int = 0
    is_backward: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """The application of `primitive` to `operands`. Nodes compare and hash by identity.

    The operators `+ - * / < <= > >= & | ~` build nodes, and broadcast as NumPy's do.
    """

    primitive: str
    operands: tuple["Node", ...]
    shape: Shape
    kind: Kind
    parameter: Any = None

    __array_ufunc__ = None  # A NumPy scalar on the left of an operator defers to this class.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Node({self.primitive}, {self.kind}{list(self.shape)})"

    def __neg__(self) -> "Node":
        return apply_function("negative", self)

    def __add__(self, other: Operand) -> "Node":
        return apply_function("add", self, other)

    def __sub__(self, other: Operand) -> "Node":
        return self + -other

    def __rsub__(self, other: Operand) -> "Node":
        return -self + other

    def __mul__(self, other: Operand) -> "Node":
        return apply_function("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Node":
        return apply_function("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Node":
        return apply_function("divide", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Operand) -> "Node":
        return compare(np.less, self, other)

    def __le__(self, other: Operand) -> "Node":
        return compare(np.less_equal, self, other)

    def __gt__(self, other: Operand) -> "Node":
        return compare(np.greater, self, other)

    def __ge__(self, other: Operand) -> "Node":
        return compare(np.greater_equal, self, other)

    def __and__(self, other: Operand) -> "Node":
        return apply_discrete(np.logical_and, "bool", self, other)

    def __or__(self, other: Operand) -> "Node":
        return apply_discrete(np.logical_or, "bool", self, other)

    def __invert__(self) -> "Node":
        return apply_discrete(np.logical_not, "bool", self)


@dataclass(eq=False)
class Graph:
    """A function from `inputs` to `outputs`.

    `guards` holds the nodes whose values decided Python control flow or a shape, with those
    values: the graph is valid only where they recur. `has_custom_rule` means that it contains the
    forward of a user's differentiation rule, and `has_custom_jvp` that such a rule is for forward
    mode. `schedules` caches what the interpreter derives from the graph.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    guards: tuple[tuple[Node, NDArray[Any]], ...] = ()
    has_custom_rule: bool = False
    has_custom_jvp: bool = False
    schedules: dict[Hashable, Any] = field(default_factory=dict, repr=False)


def create_input(shape: Iterable[int], kind: Kind = "float") -> Node:
    """Return a placeholder for an array of `shape` and `kind`."""
    return Node("input", (), tuple(shape), kind)


def get_kind(dtype: np.dtype[Any]) -> Kind:
    """Return the kind of a NumPy `dtype`; the dtypes of ml_dtypes count as floats."""
    return "bool" if dtype.kind == "b" else "int" if dtype.kind in "iu" else "float"


def create_constant(values: ArrayLike, kind: Kind | None = None) -> Node:
    """Return a node that holds a copy of `values`, by default of their own kind."""
    array = np.asarray(values)
    return Node("constant", (), array.shape, kind or get_kind(array.dtype), array.astype(float))


def as_node(operand: Operand) -> Node:
    """Return `operand`, as a constant if it is a number."""
    return operand if isinstance(operand, Node) else create_constant(operand)


def promote_kinds(nodes: Iterable[Node]) -> Kind:
    """Return the widest kind among `nodes`."""
    return max((node.kind for node in nodes), key=_KINDS.index)


def as_float(operand: Operand) -> Node:
    """Return `operand` as a node of kind float."""
    node = as_node(operand)
    if node.kind == "float":
        return node
    if node.primitive == "constant":
        return create_constant(node.parameter, "float")
    return Node("to_float", (node,), node.shape, "float")


def create_elementwise(
    primitive: str, kind: Kind, operands: Iterable[Node], parameter: Any = None
) -> Node:
    """Return a node whose shape is that of `operands` broadcast together."""
    nodes = tuple(operands)
    shapes = {node.shape for node in nodes}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return Node(primitive, nodes, shape, kind, parameter)


def to_integers(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the integers that `values` hold. The largest int64 rounds up in float64."""
    return np.asarray(np.minimum(values, 2.0**63 - 1024)).astype(np.int64)


def apply_discrete(function: Callable[..., Any], kind: Kind, *operands: Operand) -> Node:
    """Return the elementwise NumPy `function` of integer or Boolean `operands`."""
    nodes = [as_node(operand) for operand in operands]
    if all(node.primitive == "constant" and node.size == 1 for node in nodes):  # Loop counters.
        with np.errstate(all="ignore"):
            return create_constant(function(*[to_integers(node.parameter) for node in nodes]), kind)
    return create_elementwise("discrete", kind, nodes, function)


def apply_function(name: str, *operands: Operand) -> Node:
    """Return the function `name` of `functions.FUNCTIONS`, applied elementwise to `operands`."""
    nodes = [as_node(operand) for operand in operands]
    if name in _INTEGER_FUNCTIONS and promote_kinds(nodes) != "float":
        return apply_discrete(_INTEGER_FUNCTIONS[name], "int", *nodes)
    return create_elementwise("function", "float", map(as_float, nodes), name)


def compute_order(left: Operand, right: Operand) -> Node:
    """Return -1, 0 or 1 where `left` is less than, equal to or greater than `right`."""
    return create_elementwise("order", "int", (as_float(left), as_float(right)))


def compare(relation: np.ufunc, left: Operand, right: Operand) -> Node:
    """Return where `left` and `right` satisfy `relation`, a comparison such as `np.less`."""
    nodes = as_node(left), as_node(right)
    if promote_kinds(nodes) != "float":
        return apply_discrete(relation, "bool", *nodes)
    if left is right and relation in (np.equal, np.not_equal):  # The idiom for a NaN test.
        is_nan = create_elementwise("is_nan", "bool", nodes[:1])
        return ~is_nan if relation is np.equal else is_nan
    return apply_discrete(relation, "bool", compute_order(*nodes), 0)


def mark_result(node: Node, source: Source) -> Node:
    """Return `node`, marked as the result of the framework operation `source`."""
    return Node("result", (node,), node.shape, node.kind, source)
