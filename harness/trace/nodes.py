"""The framework-neutral record of a chain: its operations, and the arrays from which it starts."""

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from cumulant.reference.core.formats import FORMATS, FloatFormat
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import Source

Shape: TypeAlias = tuple[int, ...]
SourceLine: TypeAlias = tuple[str, int]

# A deeper chain ends at its next sum of two arrays, and at any operation beyond the hard limit.
_SOFT_DEPTH_LIMIT, _HARD_DEPTH_LIMIT = 48, 160
_LINEAR_SIZE_LIMIT = 3


class NodeType(enum.Enum):
    """How the entries of a result depend on those of the operands."""

    LEAF = enum.auto()
    ELEMENTWISE = enum.auto()  # with broadcasting
    REDUCTION = enum.auto()  # over `axes`
    ROWWISE = enum.auto()  # keeps the shape, and couples the entries along `axes`
    MOVEMENT = enum.auto()  # copies entries of the operands, or constants


class LeafRole(enum.Enum):
    """Where the values of a leaf come from."""

    ACTIVATION = enum.auto()  # a parameter, or the result of a boundary in the forward
    COTANGENT = enum.auto()  # an upstream gradient
    INPUT = enum.auto()  # data, a buffer or random numbers
    CONSTANT = enum.auto()
    INTERMEDIATE = enum.auto()  # the result of a chain that reached the depth limit


@dataclass(frozen=True)
class CallSite:
    """The code that called an operation.

    `module` is the path of the running module. `is_library_function` marks an operation inside an
    activation or a loss of the framework, whose small absolute errors its caller cannot avoid.
    `is_derivative` marks one that the framework derived from the operation that `source` names.
    `is_random` marks one that generates random numbers.
    """

    source: Source
    module: str = ""
    is_library_function: bool = False
    is_derivative: bool = False
    is_random: bool = False

    @property
    def line(self) -> SourceLine:
        """The file and the line number."""
        return self.source.file, self.source.line


NO_CALL_SITE = CallSite(Source("", ""))


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class ChainNode:
    """One array of a chain. Nodes compare and hash by identity.

    `template` is the source text that computes the array, with `{0}`, `{1}` for `operands` and
    `{dtype}` for its dtype. A movement may have the function `move` instead, which takes the values
    of `operands` and then of `indices`.
    """

    type: NodeType
    shape: Shape
    dtype: str
    device: Any
    site: CallSite = NO_CALL_SITE
    operands: tuple["ChainNode", ...] = ()
    name: str = ""  # of the operation; "cast" for a conversion
    template: str = ""
    axes: tuple[int, ...] = ()
    move: Callable[..., Any] | None = None
    indices: tuple["ChainNode", ...] = ()
    value: Any = None  # of a leaf
    role: LeafRole = LeafRole.CONSTANT  # of a leaf, or of the leaf that replaces this node
    group: object = None  # equal for leaves that are views of one array
    is_decision: bool = False  # a comparison or a step function: the shadow takes its actual value
    is_checked: bool = False
    depth: int = 0
    linear_size: float = 0  # the number of sums and products so far; inf after any other operation

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FORMATS

    @property
    def is_backward(self) -> bool:
        return self.site.source.is_backward

    @property
    def is_cotangent(self) -> bool:
        return self.role is LeafRole.COTANGENT

    @property
    def is_computed(self) -> bool:
        """Whether this node does more than hold or copy values."""
        return self.type not in (NodeType.LEAF, NodeType.MOVEMENT)

    @property
    def is_sum(self) -> bool:
        """Whether this node adds or subtracts two arrays."""
        return self.name in ("add", "sub") and len(self.operands) == 2


def create_node(
    node_type: NodeType,
    operands: Iterable[ChainNode],
    shape: Iterable[int],
    dtype: str,
    device: Any,
    site: CallSite,
    **fields: Any,
) -> ChainNode:
    """Return the node of an operation on `operands`, with the fields that derive from theirs."""
    node = ChainNode(node_type, tuple(shape), dtype, device, site, tuple(operands), **fields)
    node.is_decision |= not node.is_float
    node.depth = max(operand.depth for operand in node.operands) + 1
    roles = {operand.role for operand in node.operands if operand.is_float}
    if not node.is_backward and LeafRole.COTANGENT in roles:
        roles.add(LeafRole.ACTIVATION)
        roles.remove(LeafRole.COTANGENT)
    precedence = LeafRole.COTANGENT, LeafRole.ACTIVATION, LeafRole.INPUT, LeafRole.INTERMEDIATE
    node.role = next((role for role in precedence if role in roles), LeafRole.CONSTANT)
    node.linear_size = sum(operand.linear_size for operand in node.operands)
    if node.is_computed and node.name != "cast":
        node.linear_size += 1 if _is_backward_stable(node) else math.inf
    return node


def _is_backward_stable(node: ChainNode) -> bool:
    """Return whether rounding `node` has the effect of rounding each of its operands once."""
    if len(set(node.operands)) < len(node.operands):
        return False
    if node.name == "div":
        return len(node.operands) == 1 or node.operands[1].role is LeafRole.CONSTANT
    if node.is_sum:
        return not any(x.size == 1 and x.role is LeafRole.CONSTANT for x in node.operands)
    return node.name == "mul"


def find_cut_role(node: ChainNode) -> LeafRole | None:
    """Return the role of the leaf that replaces `node`, or None if its chain continues.

    Scaling an activation or adding two of them, as in a residual connection, rounds it no more than
    the boundary that produced it did. In 16 bits that rounding alone would exceed the tolerance
    after an exponential, so it counts as part of the boundary. So does that of random numbers.
    """
    if not node.is_float or node.type is NodeType.MOVEMENT:
        return None
    if node.role in (LeafRole.ACTIVATION, LeafRole.COTANGENT) and node.linear_size < math.inf:
        is_narrow = FORMATS[node.dtype].bits == 16
        if is_narrow or (node.is_sum and node.linear_size > _LINEAR_SIZE_LIMIT):
            return node.role
    if node.role is LeafRole.INPUT and node.linear_size < math.inf and node.name == "cast":
        leaves = [leaf for leaf in get_leaves(node) if leaf.role is not LeafRole.CONSTANT]
        if FORMATS[node.dtype].bits == 16 and all(leaf.site.is_random for leaf in leaves):
            return node.role
    if node.depth > _SOFT_DEPTH_LIMIT and node.name == "add" and len(node.operands) == 2:
        is_residual = all(x.shape == node.shape and x.role is node.role for x in node.operands)
        if is_residual and node.size > 1:
            return node.role
    return LeafRole.INTERMEDIATE if node.depth > _HARD_DEPTH_LIMIT else None


def list_dependents(root: ChainNode, origin: ChainNode) -> list[ChainNode]:
    """Return `origin` and the nodes between it and `root`, each after its operands."""
    dependents = {origin: None}
    for node in sort_topologically([root]):
        if any(operand in dependents for operand in node.operands):
            dependents[node] = None
    return list(dependents)


def get_leaves(root: ChainNode) -> list[ChainNode]:
    """Return the floating-point leaves of the chain that ends at `root`."""
    return [
        node for node in sort_topologically([root]) if node.type is NodeType.LEAF and node.is_float
    ]


def get_precision(root: ChainNode) -> FloatFormat:
    """Return the narrowest format in the chain that ends at `root`."""
    formats = (FORMATS[node.dtype] for node in sort_topologically([root]) if node.is_float)
    return max(formats, key=lambda item: item.eps)


def substitute_values(roots: Sequence[ChainNode], values: dict[ChainNode, Any]) -> list[ChainNode]:
    """Return copies of the chains of `roots` in which each key of `values` is a leaf."""
    copies: dict[ChainNode, ChainNode] = {}
    for node in sort_topologically(roots, values):
        if node in values:
            copies[node] = replace(node, type=NodeType.LEAF, operands=(), value=values[node])
        elif any(operand in copies for operand in node.operands):
            copies[node] = replace(node, operands=tuple(copies.get(x, x) for x in node.operands))
    return [copies.get(root, root) for root in roots]
