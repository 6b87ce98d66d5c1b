"""The state that every framework's tracer keeps while it builds a graph."""

import os
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from cumulant.harness.capture.errors import CaptureError, UntraceableFunctionError, format_operation
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import Graph, Source, Tolerance, compute_values
from cumulant.reference.graph.intervals import Floats
from cumulant.reference.graph.nodes import Kind, Node, Shape, create_constant

State = TypeVar("State")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PACKAGE_DIRECTORIES = ("site-packages", "dist-packages")
_HARNESS_DIRECTORY = str(Path(__file__).parents[1])
# Above this number of input entries, Python control flow follows the framework's own values.
_EXACT_BRANCH_LIMIT = 2**22
_ITERATION_LIMIT = 1000


def create_source(
    operation: str,
    dtype: str,
    frames: Iterable[tuple[str, int]],
    framework_directories: tuple[str, ...],
) -> Source:
    """Return the source of `operation`. `frames` holds files and lines, the innermost first."""
    caller = None
    for file, line in frames:
        if file.startswith((*framework_directories, _HARNESS_DIRECTORY, "<frozen")):
            continue
        is_installed = any(directory in file for directory in _PACKAGE_DIRECTORIES)
        if file.startswith(_STANDARD_LIBRARY) and not is_installed:
            continue
        caller = caller or (file, line)
        if not is_installed:
            return Source(operation, dtype, *caller, file, line)
    return Source(operation, dtype, *(caller or ("", 0)))


def create_unsupported(error: CaptureError, shape: Shape, kind: Kind) -> Node:
    """Return a node that raises `error` only if a result turns out to depend on it."""
    return Node("unsupported", (), shape, kind, error)


def depends_on_inputs(nodes: Iterable[Node]) -> bool:
    """Return whether one of `nodes` depends on an input or on an unsupported operation."""
    return any(node.primitive in ("input", "unsupported") for node in sort_topologically(nodes))


def get_package_directory(package: ModuleType) -> str:
    """Return the directory of `package`, with a final separator."""
    return f"{Path(str(package.__file__)).parent}{os.sep}"


class Recording:
    """The inputs and flags of a graph under construction.

    `load_inputs` returns the values of `inputs` as NumPy arrays.
    """

    def __init__(self, inputs: Sequence[Node], load_inputs: Callable[[], Sequence[Any]]) -> None:
        self.inputs = tuple(inputs)
        self._load_inputs = load_inputs
        self._guards: list[tuple[Node, Floats]] = []
        self.has_custom_rule = False
        self.has_custom_jvp = False

    def create_graph(self, outputs: Sequence[Node]) -> Graph:
        """Return the graph of `outputs`, or raise the error of an unsupported operation in it."""
        for node in sort_topologically(outputs):
            if node.primitive == "unsupported":
                raise node.parameter
        flags = tuple(self._guards), self.has_custom_rule, self.has_custom_jvp
        return Graph(self.inputs, tuple(outputs), *flags)

    def compute_value(self, node: Node, fallback: Any = None) -> Floats:
        """Return the exact value of `node`, which decides control flow or a shape.

        `fallback` is the framework's own value, if there is one. It replaces the entries that have
        no exact value; without it they are NaN.
        """
        if node.primitive == "constant":
            return np.asarray(node.parameter)
        graph = self.create_graph([node])
        is_constant = not depends_on_inputs([node])
        if fallback is not None and sum(array.size for array in self.inputs) > _EXACT_BRANCH_LIMIT:
            values = np.asarray(fallback, dtype=float)
        else:
            graph, inputs = (
                (Graph((), (node,)), ()) if is_constant else (graph, self._load_inputs())
            )
            (exact,) = compute_values(graph, inputs, Tolerance(relative=2.0**-53))
            values = np.where(exact.defined, exact.values, np.nan if fallback is None else fallback)
        self.add_guard(node, values)
        return values

    def add_guard(self, node: Node, values: Floats) -> None:
        """Record that the graph is valid only where `node` has `values`."""
        if not depends_on_inputs([node]):
            return
        if any(ancestor.primitive == "unsupported" for ancestor in sort_topologically([node])):
            node = create_constant(np.nan)  # This guard never holds.
        self._guards.append((node, values))

    def unroll_loop(
        self,
        condition: Callable[[State], Node],
        body: Callable[[State], State],
        state: State,
        source: Source,
    ) -> State:
        """Return `state` after the while loop `source` applied `body` while `condition` held."""
        for _ in range(_ITERATION_LIMIT):
            if self.compute_value(condition(state)).max() != 1:
                return state
            state = body(state)
        raise UntraceableFunctionError(
            f"{format_operation(source)} runs more than {_ITERATION_LIMIT} iterations"
        )
