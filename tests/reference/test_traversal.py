"""The topological sort that the expression graphs share."""

from dataclasses import dataclass

from cumulant.reference.core.traversal import sort_topologically


@dataclass(frozen=True, eq=False)
class NamedNode:
    name: str
    operands: tuple = ()


def test_each_node_follows_its_operands_unless_it_is_a_stop_or_excluded():
    a, b = NamedNode("a"), NamedNode("b")
    c = NamedNode("c", (a, b))
    d = NamedNode("d", (b, c, c))

    def get_names(*roots, **options):
        return "".join(node.name for node in sort_topologically(roots, **options))

    assert get_names(d) == get_names(d, c) == "bacd"
    assert get_names(c, d) == "abcd"
    assert get_names(d, stops={c}) == "bcd"
    assert get_names(d, excluded={c}) == "bd"


def test_a_graph_may_be_deeper_than_the_recursion_limit():
    nodes = [NamedNode("")]
    for _ in range(5000):
        nodes.append(NamedNode("", (nodes[-1],)))
    assert sort_topologically(nodes[-1:]) == nodes
