"""Conversion of a torch, JAX or TensorFlow function to a graph for the graph oracle."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from cumulant.harness.capture.errors import (
    CaptureError,
    RandomFunctionError,
    UnknownPrimitiveError,
    UntraceableFunctionError,
)
from cumulant.reference.graph import Graph

__all__ = [
    "TRACEABLE_FRAMEWORKS",
    "CaptureError",
    "RandomFunctionError",
    "UnknownPrimitiveError",
    "UntraceableFunctionError",
    "capture_graph",
]

TRACEABLE_FRAMEWORKS = ("torch", "jax", "tensorflow")


def capture_graph(
    function: Callable[..., Sequence[Any]], arrays: Sequence[Any], framework: str
) -> Graph:
    """Return the graph of `function(*arrays)`, which returns a flat sequence of arrays.

    `arrays` belong to `framework` and are not modified. Raise CaptureError if the function has no
    graph. An exception that `function` itself raises propagates.
    """
    if framework not in TRACEABLE_FRAMEWORKS:
        raise UntraceableFunctionError(f"it is written in {framework}, which has no tracer")
    tracer = import_module(f"{__name__}.{framework}.tracer")
    graph: Graph = tracer.trace_function(function, arrays)
    return graph
