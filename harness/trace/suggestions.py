"""Recognizes a catalogued operation in a chain by its values, and verifies a replacement for it."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cumulant.harness.bindings import get_subjects
from cumulant.harness.core.derivative import Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.core.subjects import AXIS_PATTERN, Subject
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.mismatch import ExampleSample, SubjectError
from cumulant.harness.engine.example.suggestions import find_known_fix
from cumulant.harness.oracle.catalogue_graphs import create_catalogue_graph
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.diagnosis import ChainFault
from cumulant.harness.trace.evaluation import compute_actual, compute_shadow
from cumulant.harness.trace.nodes import (
    ChainNode,
    LeafRole,
    NodeType,
    Shape,
    list_dependents,
    substitute_values,
)
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import Tolerance, compute_values

# In the order of preference.
_OPERATION_NAMES = (
    "log_softmax",
    "bce_with_logits",
    "softplus",
    "log_sigmoid",
    "log_ndtr",
    "logaddexp",
    "cross_entropy",
    "logsumexp",
    "softmax",
    "log1mexp",
    "sigmoid",
    "ndtr",
    "logit",
    "xlog1py",
    "xlogy",
)
_MIRRORED_NAMES = ("log_sigmoid", "sigmoid", "log_ndtr", "ndtr", "log1mexp")  # tried at -x too
_NEGATED_NAMES = ("log_sigmoid", "bce_with_logits", "cross_entropy")  # tried with either sign
# The nodes that are tried: the first and the last few before the blamed one, and those after it.
_MAX_ARGUMENT_COUNT, _MAX_RESULT_COUNT = 6, 12


class _Match(NamedTuple):
    """`result` equals `result_sign` times `operation` of `sign` times the first of `arguments`."""

    operation: str
    arguments: tuple[ChainNode, ...]
    sign: int
    result_sign: int
    axis: int
    result: ChainNode
    labels: Any = None  # of a cross-entropy


class Suggestion(NamedTuple):
    """A line of `code`, and the `usage` that says which operations it replaces."""

    code: str
    usage: str


def find_advice(fault: ChainFault) -> str | None:
    """Return the usual remedy for the operations around the origin of `fault`, in words."""
    dependents = list_dependents(fault.root, fault.origin)
    operands = [y for x in fault.origin.operands for y in sort_topologically([x]) if y.is_computed]
    producers = [node.name for node in operands if node.depth >= fault.origin.depth - 4]
    consumers = [node.site.source.operation for node in (fault.node, *dependents[1:])]
    advice = find_known_fix(fault.cause, fault.origin.name, consumers, producers)
    return advice or ("compute in float32" if fault.origin.dtype.endswith("float16") else None)


def suggest_replacement(
    library: ArrayLibrary, fault: ChainFault, forward_roots: Sequence[ChainNode]
) -> Suggestion | None:
    """Return a line of code that replaces the faulty operations and passes on the same inputs.

    A backward does not contain its whole forward, so the chains `forward_roots` are searched too.
    """
    site = fault.node.site
    for root in (fault.root, *forward_roots):
        nodes = [
            x for x in sort_topologically([root]) if x.is_computed and x.site.line == site.line
        ]
        if root.is_backward or not (nodes := [node for node in nodes if node.is_float]):
            continue
        # The blamed operation, or else the forward of a blamed derivative.
        namesakes = [x for x in nodes if x.site.source.operation == site.source.operation]
        if fault.origin is not fault.node and fault.node.is_backward:
            namesakes = [x for x in nodes if x.name.startswith("log")] or namesakes
        blamed = fault.node if fault.node in nodes else (namesakes or nodes[::-1])[0]
        for match in _generate_matches(library, root, blamed):
            twins = [_find_twin(fault.root, argument) for argument in match.arguments]
            if code := all(twins) and _find_passing_code(library, match, twins):
                return Suggestion(code, _describe_usage(match))
    return None


def _describe_usage(match: _Match) -> str:
    """Return the names of the operations between the arguments and the result of `match`."""
    nodes = list_dependents(match.result, match.arguments[0])[1:]
    names = (x.site.source.operation for x in nodes if x.is_computed and x.name != "cast")
    return f"use the fix in place of {', '.join(dict.fromkeys(names))}"


def _find_twin(root: ChainNode, node: ChainNode) -> ChainNode | None:
    """Return the node in the chain of `root` that the same code computed as `node`."""
    nodes = sort_topologically([root])
    twins = (x for x in nodes if (x.site, x.name, x.role) == (node.site, node.name, node.role))
    return node if node in nodes else max(twins, key=lambda x: x.size, default=None)


def _generate_matches(
    library: ArrayLibrary, root: ChainNode, blamed: ChainNode
) -> Iterator[_Match]:
    """Yield the catalogued operations that a part of the chain around `blamed` computes."""
    results = [x for x in list_dependents(root, blamed) if x.is_float][:_MAX_RESULT_COUNT]
    # A library function is no replacement for itself.
    results = [x for x in results if x.is_computed and not x.site.is_library_function]
    inner = [
        x
        for x in sort_topologically([blamed])[:-1]
        if x.is_float and x.role is not LeafRole.CONSTANT
    ]
    firsts = [node for node in inner if node.size > 1]
    del firsts[_MAX_ARGUMENT_COUNT:-_MAX_ARGUMENT_COUNT]
    # A target is often computed, from a comparison or by smoothing.
    seconds = [x for x in sort_topologically(results) if x.is_float and x not in results]
    targets = [x for x in seconds if x.is_computed and x not in inner][:_MAX_ARGUMENT_COUNT]
    seconds = [x for x in seconds if not x.is_computed] + targets
    # The operations of a decomposed loss share a site, and cannot be replaced separately.
    entrywise = [x for x in results if x.type is NodeType.ELEMENTWISE and x.name != "cast"]
    parts = {x for node in entrywise for x in node.operands if x.site is node.site}
    results = [x for x in results if x not in parts]

    @functools.cache
    def compute_results(arguments: tuple[ChainNode, ...]) -> list[Floats]:
        probes = zip(arguments, _create_probes(arguments[0].shape), strict=False)
        arrays = {node: library.create_array(x, node.dtype, node.device) for node, x in probes}
        shadows = compute_shadow(library, substitute_values(results, arrays))
        return list(map(library.read_array, shadows))

    for name, first in itertools.product(_OPERATION_NAMES, firsts):
        operation, shape = OPERATIONS[name], first.shape
        pairs = [(first, x) for x in seconds if x is not first and x.shape == shape]
        is_binary = len(operation.arguments) == 2 and name != "cross_entropy"
        axes = {len(shape) - 1}
        if operation.on_vectors:
            nodes = [x for x in sort_topologically(results) if len(x.axes) == 1]
            axes = {x.axes[0] for x in nodes if x.operands[0].shape == shape}
        for arguments, sign, result_sign, axis in itertools.product(
            pairs if is_binary else [(first,)],
            (1, -1) if name in _MIRRORED_NAMES else (1,),
            (1, -1) if name in _NEGATED_NAMES else (1,),
            axes,
        ):
            expected = result_sign * _compute_probe_result(name, shape, sign, axis)
            for result, actual in zip(results, compute_results(arguments), strict=True):
                is_match, labels = _compare_results(name, actual, expected)
                if is_match:
                    yield _Match(
                        name, arguments, sign, result_sign, axis - len(shape), result, labels
                    )
                    break


def _create_probes(shape: Shape) -> tuple[Floats, Floats]:
    """Return a first argument in (-2, 2) and a second in (0, 1), which are exact in any dtype."""
    generator = np.random.RandomState(0)
    return generator.randint(-127, 128, shape) / 64, generator.randint(8, 56, shape) / 64


@functools.lru_cache(maxsize=64)
def _compute_probe_result(name: str, shape: Shape, sign: int, axis: int) -> Floats:
    """Return the operation `name` of the probes. For a cross-entropy, that of each class."""
    first, second = (np.moveaxis(probe, axis, -1) for probe in _create_probes(shape))
    operation = OPERATIONS["log_softmax" if name == "cross_entropy" else name]
    values = (sign * first, second)[: len(operation.arguments)]
    graph = create_catalogue_graph(operation, values)
    result = compute_values(graph, values, Tolerance(absolute=math.inf))[0].values
    if name == "cross_entropy":
        return -result
    return np.moveaxis(result, -1, axis) if result.shape == first.shape else result


def _compare_results(name: str, actual: Floats, expected: Floats) -> tuple[bool, Any]:
    """Return whether `actual` equals `expected` where that is defined, and any class labels."""
    shape = (*expected.shape[:-1], 1) if name == "cross_entropy" else expected.shape
    if actual.size != math.prod(shape):
        return False, None
    # The constants of the code are rounded to float32.
    is_equal = np.isclose(actual.reshape(shape), expected, rtol=1e-5, atol=1e-6)
    if name == "cross_entropy":
        return bool(is_equal.any(-1).all()), is_equal.argmax(-1)
    return bool(is_equal.any() and is_equal[np.isfinite(expected)].all()), None


def _find_passing_code(library: ArrayLibrary, match: _Match, nodes: Sequence[Any]) -> str | None:
    """Return the library's code for `match`, or else the drop-in's, if it passes at `nodes`."""
    operation, device = OPERATIONS[match.operation], nodes[0].device
    values = [library.read_array(array) for array in compute_actual(library, nodes)]
    values[0] = match.sign * values[0]
    if len({array.shape for array in values}) > 1:
        return None
    if operation.on_vectors:
        values = [np.moveaxis(values[0], match.axis, -1)]
    values = [x.reshape(-1, x.shape[-1]) if operation.on_vectors else x.ravel() for x in values]
    arrays = [library.create_array(x, nodes[0].dtype, device) for x in values]
    if match.labels is not None:
        is_same = match.labels.size == len(values[0])
        labels = match.labels.ravel() if is_same else values[0].argmax(-1)
        arrays.append(library.create_array(labels, library.index_dtype, device))
    subjects = get_subjects(library.name, operation)
    for kind in ("library", "stable"):
        subject = next((candidate for candidate in subjects if candidate.kind == kind), None)
        if subject and _is_passing(library, subject, arrays):
            return _format_code(subject, match)
    return None


def _is_passing(library: ArrayLibrary, subject: Subject, arrays: list[Any]) -> bool:
    """Return whether the value and the gradient of `subject` are accurate at `arrays`."""
    *statements, expression = subject.code.split("; ")
    namespace = dict(library.namespace) | {"axis": -1}
    exec("\n".join(statements), namespace)
    function = eval(
        f"lambda {', '.join(subject.operation.argument_names)}: {expression}", namespace
    )
    try:
        comparator = create_comparator(ExampleCall(function, arrays, operation=subject.operation))
        samples = [
            ExampleSample(comparator.example, x) for x in (Derivative(), Derivative(1, (0,)))
        ]
        return all(
            result and not result.failures for result in map(comparator.compare_sample, samples)
        )
    except (InputError, SubjectError):
        return False


def _format_code(subject: Subject, match: _Match) -> str:
    *statements, expression = re.sub(AXIS_PATTERN, str(match.axis), subject.code).split("; ")
    if match.sign < 0:
        expression = re.sub(r"(?<=\()(-?)x\b", lambda x: "x" if x[1] else "-x", expression, count=1)
    return "; ".join([*statements, f"-{expression}" if match.result_sign < 0 else expression])
