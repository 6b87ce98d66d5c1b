"""Traverses a graph whose nodes have `operands`."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol, Self, TypeVar


class _HasOperands(Protocol):
    @property
    def operands(self) -> Sequence[Self]: ...


_NodeT = TypeVar("_NodeT", bound=_HasOperands)


def sort_topologically(
    roots: Iterable[_NodeT], stops: Container[_NodeT] = (), excluded: Container[_NodeT] = ()
) -> list[_NodeT]:
    """Return `roots` and every node that they depend on, each after its operands.

    A node in `stops` is listed without its operands, and one in `excluded` is omitted with them.
    The traversal is iterative, because a long sum is a deep graph.
    """
    ordered: dict[_NodeT, None] = {}
    ancestors: list[_NodeT] = []
    iterators = [iter(roots)]
    while iterators:
        for node in iterators[-1]:
            if node not in ordered and node not in excluded:
                if node.operands and node not in stops:
                    ancestors.append(node)
                    iterators.append(iter(node.operands))
                    break
                ordered[node] = None
        else:
            iterators.pop()
            if ancestors:
                ordered[ancestors.pop()] = None
    return list(ordered)
