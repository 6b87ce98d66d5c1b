"""Exact values and derivatives for an example call, from the graph of a formula."""

from collections.abc import Callable, Sequence
from typing import Any

from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.reference.graph import (
    ExactArray,
    Graph,
    Tolerance,
    compute_hvp,
    compute_jvp,
    compute_values,
    compute_vjp,
    satisfies_guards,
)


class GraphOracle:
    """Evaluates the graph that `create_graph` returns for the given arrays."""

    def __init__(self, create_graph: Callable[[Sequence[Any]], Graph]) -> None:
        self.create_graph = create_graph
        self._graphs: dict[tuple[tuple[int, ...], ...], tuple[Arrays, Graph]] = {}

    def get_graph(self, values: Arrays) -> Graph:
        """Return the graph that is valid at `values`. The function's exceptions propagate."""
        shapes = tuple(array.shape for array in values)
        known_values, graph = self._graphs.get(shapes, (None, None))
        if graph is None or (known_values is not values and not satisfies_guards(graph, values)):
            graph = self.create_graph(values)
        self._graphs[shapes] = values, graph
        return graph

    def compute_results(
        self,
        values: Arrays,
        derivative: Derivative,
        seeds: Seeds,
        tolerance: Tolerance,
        origin: Arrays | None = None,
    ) -> list[ExactArray]:
        """Return `derivative` at `values`, along the control flow at `origin` if that is given."""
        graph, variables = self.get_graph(origin or values), derivative.variables
        if derivative.order == 0:
            return compute_values(graph, values, tolerance=tolerance)
        if derivative.is_forward:
            return compute_jvp(graph, values, seeds.tangents, variables, tolerance=tolerance)
        if derivative.order == 1:
            return compute_vjp(graph, values, seeds.cotangents, variables, tolerance=tolerance)
        return compute_hvp(graph, values, *seeds, variables, tolerance=tolerance)


def get_result_shapes(graph: Graph, derivative: Derivative) -> list[tuple[int, ...]]:
    """Return the shape of each result of `derivative` of `graph`."""
    if derivative.has_output_shape:
        return [node.shape for node in graph.outputs]
    return [graph.inputs[index].shape for index in derivative.variables]
