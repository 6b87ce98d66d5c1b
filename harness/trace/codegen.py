"""Generates the source text of a chain, for the graph oracle and for a reproducer."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cumulant.harness.capture import capture_graph
from cumulant.harness.codegen.example import generate_array_source
from cumulant.harness.codegen.reproducer import (
    FINITENESS_ASSERTION,
    confirm_reproducer,
    generate_assertion,
)
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.evaluation import get_exact_template
from cumulant.harness.trace.nodes import ChainNode, NodeType, get_precision
from cumulant.harness.trace.screening import ChainMismatch
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import Graph


class ChainProgram(NamedTuple):
    """The function `chain` of `leaves`. `nodes` maps each line number of `source` to its node."""

    source: str
    function: Callable[..., Any]
    leaves: dict[str, ChainNode]  # by parameter name
    nodes: dict[int, ChainNode]


def generate_program(
    library: ArrayLibrary, root: ChainNode, *, is_exact: bool = False
) -> ChainProgram:
    """Return the program for the restricted chain of `root`, or with `is_exact` for its oracle."""
    nodes = sort_topologically([root])
    leaves = [node for node in nodes if node.type is NodeType.LEAF]
    operations = [node for node in nodes if node.type is not NodeType.LEAF]
    names = {leaf: f"x{index}" for index, leaf in enumerate(leaves)}
    lines = [f"def chain({', '.join(names.values())}):"]
    for index, node in enumerate(operations):
        names[node] = f"y{index}"
        template = get_exact_template(library, node) if is_exact else node.template
        text = library.format_template(template, [names[x] for x in node.operands], node.dtype)
        lines.append(f"    {names[node]} = {text}{_generate_comment(node)}")
    source = "\n".join([*lines, f"    return [{names[root]}]"])
    namespace = dict(library.namespace)
    exec(compile(source, "<chain>", "exec"), namespace)
    parameters = {names[leaf]: leaf for leaf in leaves}
    return ChainProgram(source, namespace["chain"], parameters, dict(enumerate(operations, 2)))


def capture_chain(library: ArrayLibrary, program: ChainProgram) -> Graph:
    """Return the graph of `program`, or raise CaptureError."""
    arrays = [leaf.value for leaf in program.leaves.values()]
    return capture_graph(program.function, arrays, library.name)


def _generate_comment(node: ChainNode) -> str:
    file, line = node.site.line
    if not file or not node.is_computed:
        return ""
    name = re.sub(r"[^\w.<>-]", "_", Path(file).name)
    return f"  # {'backward of ' if node.is_backward else ''}{name}:{line}"


def create_reproducer(
    library: ArrayLibrary, root: ChainNode, mismatch: ChainMismatch
) -> str | None:
    """Return a script that shows `mismatch` with only the framework, if it was seen to fail."""
    backend, program = library.load_backend(root.device), generate_program(library, root)
    assignments = [
        f"{name} = {generate_array_source(backend, library.read_array(leaf.value), leaf.dtype)}"
        for name, leaf in program.leaves.items()
    ]
    entry = f"result{list(mismatch.entry)}" if mismatch.entry else "result"
    assertion = FINITENESS_ASSERTION
    if math.isfinite(mismatch.expected) and mismatch.ratio:
        assertion = generate_assertion(mismatch.actual, mismatch.expected, mismatch.tolerance)
    is_wide = any(node.dtype == "float64" for node in sort_topologically([root]))
    dtype = FORMATS["float64"] if is_wide else get_precision(root)
    namespace = library.namespace | {"chain": program.function}
    # A compiler may remove the fault.
    for function in filter(None, [library.compiled_call, "chain"]):
        statements = [
            *assignments,
            f"[result] = {function}({', '.join(program.leaves)})",
            f"actual = {backend.generate_scalar(entry)}",
        ]
        if script := confirm_reproducer(
            backend, dtype, program.source, namespace, statements, assertion
        ):
            return script
    return None
