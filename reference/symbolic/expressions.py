"""Expression graphs. Equal subexpressions are one node, shared by a value and its derivatives."""

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mpmath import mp

from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.symbolic import intervals
from cumulant.reference.symbolic.intervals import Interval


@dataclass(frozen=True, eq=False)
class SymbolicFunction:
    """A primitive function: its interval extension, its derivative rule and its Arb version."""

    enclose: Callable[..., Interval | None]  # takes the precision and an interval per operand
    differentiate: Callable[..., Sequence[Any]]  # takes the node and operands; returns the partials
    enclose_ball: Callable[..., Any] | None = None  # takes a ball per operand


class Expr:
    """A graph node. A leaf has no `function`: it is a constant with a `value`, or a variable."""

    __slots__ = ("__weakref__", "function", "operands", "value")

    def __init__(
        self,
        function: SymbolicFunction | None = None,
        operands: tuple["Expr", ...] = (),
        value: Interval | None = None,
    ) -> None:
        self.function, self.operands, self.value = function, operands, value

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Expr | int | float):
            return NotImplemented  # NumPy retries an array entry by entry
        other = to_expression(other)
        if self is _ZERO:
            return other
        return self if other is _ZERO else apply_function(ADD, self, other)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Expr | int | float):
            return NotImplemented
        other = to_expression(other)
        if self is _ONE or other is _ZERO:
            return other
        return self if self is _ZERO or other is _ONE else apply_function(MULTIPLY, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        if self.function is NEGATE:
            return self.operands[0]
        return self if self is _ZERO else apply_function(NEGATE, self)

    def __sub__(self, other: Any) -> Any:
        return _ZERO if other is self else self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        if not isinstance(other, Expr | int | float):
            return NotImplemented
        return self if self is _ZERO else apply_function(DIVIDE, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return to_expression(other) / self

    def __pow__(self, exponent: int) -> Any:
        if exponent % 1:
            raise TypeError(f"exponent must be an integer, not {exponent!r}: use sqrt or exp")
        if exponent < 0:
            return 1 / self**-exponent
        return self * self ** (exponent - 1) if exponent else _ONE


_nodes: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()


def to_expression(number: Any) -> Expr:
    """Return `number` if it is an expression, and otherwise the shared constant node for it."""
    if isinstance(number, Expr):
        return number
    return _nodes.get(number) or _nodes.setdefault(
        number, Expr(value=intervals.create_point(mp.convert(number)))
    )


def apply_function(function: SymbolicFunction, *operands: Any) -> Expr:
    """Return the shared node that applies `function` to `operands`."""
    nodes = tuple(map(to_expression, operands))
    # Keyed by id, because a key that referenced the operands would keep the whole graph alive.
    return _nodes.setdefault((function, *map(id, nodes)), Expr(function, nodes))


_ZERO, _ONE = to_expression(0), to_expression(1)

ADD = SymbolicFunction(intervals.add_intervals, lambda result, x, y: (1, 1), operator.add)
NEGATE = SymbolicFunction(intervals.negate_interval, lambda result, x: (-1,), operator.neg)
MULTIPLY = SymbolicFunction(intervals.multiply_intervals, lambda result, x, y: (y, x), operator.mul)
DIVIDE = SymbolicFunction(
    intervals.divide_intervals, lambda result, x, y: (1 / y, -result / y), operator.truediv
)


def mark(node: Any) -> Expr:
    """Return an unshared node with the value of `node`, usable as a variable of `gradient`."""
    return Expr(_IDENTITY, (to_expression(node),))


_IDENTITY = SymbolicFunction(lambda precision, x: x, lambda result, x: (1,), lambda x: x)


def gradient(output: Any, variables: Sequence[Expr]) -> list[Expr]:
    """Return the derivatives of `output` with respect to `variables`, in reverse mode.

    The backward pass stops at `variables`, even if they are marked nodes.
    """
    output, stops = to_expression(output), set(variables)
    order = sort_topologically([output], stops)
    varying = set(stops)
    for node in order:
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    adjoints = {output: _ONE}
    for node in reversed(order):
        if node.function and node in varying and node not in stops and node in adjoints:
            partials = node.function.differentiate(node, *node.operands)
            for operand, partial in zip(node.operands, partials, strict=True):
                if operand in varying:
                    term = -adjoints[node] if partial == -1 else adjoints[node] * partial
                    adjoints[operand] = adjoints.get(operand, _ZERO) + term
    return [adjoints.get(variable, _ZERO) for variable in variables]
