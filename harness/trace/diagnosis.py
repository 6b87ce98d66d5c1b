"""Confirms a mismatch with the graph oracle, and finds the operation that causes it."""

import bisect
import math
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from cumulant.harness.accuracy.verdict import compute_error
from cumulant.harness.capture import CaptureError
from cumulant.harness.engine.example.diagnosis import describe_loss, shorten_path
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.codegen import capture_chain, generate_program
from cumulant.harness.trace.evaluation import compute_actual, compute_shadow
from cumulant.harness.trace.nodes import (
    ChainNode,
    NodeType,
    SourceLine,
    list_dependents,
    substitute_values,
)
from cumulant.harness.trace.screening import ChainMismatch, ResultScale, screen_chain
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import Source, Tolerance, compute_values, locate_accuracy_loss

_MASK_NAMES = ("masked_fill", "where", "select_n")  # They pass a value on, or fill one in.


@dataclass(frozen=True)
class ChainFault:
    """The confirmed `mismatch` of the chain that ends at `root`, and the operation `node` to blame.

    `cause` is a type of `AccuracyLoss`, which `description` puts in words. `origin` is the first
    operation with a large error, which is `node` unless that only exposes an underflow.
    """

    root: ChainNode
    mismatch: ChainMismatch
    node: ChainNode
    origin: ChainNode
    cause: str
    description: str

    @property
    def is_unavoidable(self) -> bool:
        """Whether this is the ordinary rounding of one of the framework's activations or losses."""
        return self.node.site.is_library_function and math.isfinite(self.mismatch.actual)


def diagnose_mismatch(
    library: ArrayLibrary, root: ChainNode, mismatch: ChainMismatch
) -> ChainFault | None:
    """Return the fault behind `mismatch` of the restricted chain `root`, or None if it is right.

    A result that is not finite is returned with a ratio of 0 if the exact result is not either.
    """
    program = generate_program(library, root)
    values = [library.read_array(leaf.value) for leaf in program.leaves.values()]
    absolute = np.full(root.shape, np.inf)
    absolute[mismatch.entry] = 2.0**-160
    note = ""
    try:
        graph = capture_chain(library, program)
        exact_program = generate_program(library, root, is_exact=True)
        is_same = exact_program.source == program.source
        exact_graph = graph if is_same else capture_chain(library, exact_program)
        (exact,) = compute_values(exact_graph, values, Tolerance(2.0**-50, [absolute]))
        if exact.undecided[mismatch.entry]:
            note = "; the exact value is from float64, as the oracle did not settle"
        else:
            mismatch = _judge_entry(root, mismatch, float(exact.values[mismatch.entry]))
        loss = locate_accuracy_loss(graph, values, 0, mismatch.entry) if mismatch.ratio else None
    except CaptureError:
        loss, note = None, "; the exact value is from float64, as the oracle lacks an operation"
    if not mismatch.ratio and math.isfinite(mismatch.actual):
        return None

    if loss and (origin := program.nodes.get(loss.source.line)):
        if loss.rounded == 0 and loss.cause == "rounding":
            loss = replace(loss, cause="underflow")
        while origin.type is NodeType.MOVEMENT:  # which only passes an error on
            origin = max(origin.operands, key=lambda node: node.depth)
        source = Source(_get_name(origin), origin.dtype, is_backward=origin.site.is_derivative)
        cause, description = str(loss.cause), describe_loss(replace(loss, source=source))
    else:
        origin = (
            _find_inaccurate_node(library, root, mismatch)
            if math.isfinite(mismatch.actual)
            else _find_nonfinite_node(library, root)
        )
        cause, description = _describe_result(library, origin)
    if origin.site.is_library_function and math.isfinite(mismatch.actual):
        # The function may only pass on, or add to, the error of an operand.
        for operand in (x for x in origin.operands if x.is_float and x.operands):
            earlier = screen_chain(library, operand, ResultScale()).mismatch
            if fault := earlier and earlier.ratio and diagnose_mismatch(library, operand, earlier):
                return replace(fault, root=root, mismatch=mismatch)
    node = _find_exposing_node(library, root, origin) if cause == "underflow" else origin
    description += _describe_narrowing(origin) if math.isfinite(mismatch.actual) else ""
    return ChainFault(root, mismatch, node, origin, cause, description + note)


def _describe_narrowing(origin: ChainNode) -> str:
    """Return a clause that names the line that rounded the operands of `origin` to fewer bits."""
    nodes = [node for node in sort_topologically([origin]) if node.is_computed and node.is_float]
    narrowest = max(nodes, key=lambda node: FORMATS[node.dtype].eps, default=origin)
    if narrowest.dtype == origin.dtype:
        return ""
    file, line = narrowest.site.line
    return f", after {shorten_path(file)}:{line} rounded to {narrowest.dtype}"


def _get_name(node: ChainNode) -> str:
    return node.site.source.operation or node.name


@np.errstate(all="ignore")
def _judge_entry(root: ChainNode, mismatch: ChainMismatch, expected: float) -> ChainMismatch:
    """Return `mismatch` with the exact value `expected` in place of the shadow's."""
    dtype = FORMATS[root.dtype]
    error = float(compute_error(dtype, np.array(mismatch.actual), np.array(expected)))
    is_failure = abs(expected) <= dtype.max_value and error > mismatch.tolerance
    ratio = error / (mismatch.tolerance or dtype.smallest_normal) if is_failure else 0.0
    return mismatch._replace(expected=expected, ratio=ratio)


def _find_inaccurate_node(
    library: ArrayLibrary, root: ChainNode, mismatch: ChainMismatch
) -> ChainNode:
    """Return the first operation whose correct rounding, with all before it, cures `mismatch`."""
    nodes = [node for node in sort_topologically([root]) if node.is_computed and node.is_float]

    def is_cured(count: int) -> bool:
        (array,) = compute_actual(library, [_repair_nodes(library, root, nodes[:count])])
        error = abs(library.read_array(array)[mismatch.entry] - mismatch.expected)
        return bool(error <= max(mismatch.tolerance, abs(mismatch.actual - mismatch.expected) / 4))

    return nodes[bisect.bisect_left(range(1, len(nodes)), True, key=is_cured)]


def _find_nonfinite_node(library: ArrayLibrary, root: ChainNode) -> ChainNode:
    """Return the first operation on the way to `root` whose result is not finite."""
    nodes = [node for node in sort_topologically([root]) if node.is_float and node.operands]
    severities = {}
    for node, array in zip(nodes, compute_actual(library, nodes), strict=True):
        low, high = library.compute_range(array)
        severities[node] = 3 if math.isnan(low) else 2 if high == math.inf else low == -math.inf
    node = blamed = root
    while severities.get(node):
        blamed = node if node.is_computed and node.name not in _MASK_NAMES else blamed
        node = max(node.operands, key=lambda operand: severities.get(operand, 0))
    return blamed


def _describe_result(library: ArrayLibrary, node: ChainNode) -> tuple[str, str]:
    """Return the cause and the description of the wrong result of `node`."""
    name = f"the backward of {_get_name(node)}" if node.site.is_derivative else _get_name(node)
    actual = library.read_array(compute_actual(library, [node])[0])
    if np.isfinite(actual).all():
        return "rounding", f"{name} loses accuracy in {node.dtype}"
    value = actual.flat[index := (2 * np.isnan(actual) + np.isinf(actual)).argmax()]
    shadow = library.read_array(compute_shadow(library, [node], has_exact_zeros=False)[0])
    if np.isinf(value) and np.isfinite(shadow.flat[index]):
        return "overflow", f"{name} overflows in {node.dtype}"
    operands = ""
    if node.type is NodeType.ELEMENTWISE:
        arrays = map(library.read_array, compute_actual(library, node.operands))
        numbers = [f"{np.broadcast_to(x, node.shape).flat[index] * 1.0:.6g}" for x in arrays]
        operands = f" for {' and '.join(numbers)}"
    return "invalid", f"{name} gives {value}{operands}"


def _find_exposing_node(library: ArrayLibrary, root: ChainNode, origin: ChainNode) -> ChainNode:
    """Return the operation that turns the underflow of a library function into an infinity."""
    if not origin.site.is_library_function:
        return origin
    nodes = [x for x in list_dependents(root, origin) if x.is_computed and x.is_float]
    nodes = [node for node in nodes if not node.site.is_library_function]
    ranges = map(library.compute_range, compute_actual(library, nodes))
    pairs = zip(nodes, ranges, strict=True)
    return next((node for node, bounds in pairs if not math.isfinite(sum(bounds))), origin)


def repair_lines(library: ArrayLibrary, root: ChainNode, lines: Container[SourceLine]) -> ChainNode:
    """Return the chain of `root` in which the operations of `lines` are rounded correctly.

    What still fails then is another fault.
    """
    nodes = [
        x
        for x in sort_topologically([root])
        if x.is_computed and x.is_float and x.site.line in lines
    ]
    return _repair_nodes(library, root, nodes) if nodes else root


def _repair_nodes(library: ArrayLibrary, root: ChainNode, nodes: list[ChainNode]) -> ChainNode:
    values = {
        node: library.create_array(library.read_array(shadow), node.dtype, node.device)
        for node, shadow in zip(nodes, compute_shadow(library, nodes), strict=True)
    }
    return substitute_values([root], values)[0]
