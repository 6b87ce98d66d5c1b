"""Converts the graph of a concrete `tf.function` to nodes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from cumulant.harness.capture.concretization import Concretizer
from cumulant.harness.capture.errors import (
    CaptureError,
    RandomFunctionError,
    UnknownPrimitiveError,
    UnsupportedOptionError,
    UntraceableFunctionError,
    format_operation,
)
from cumulant.harness.capture.recording import (
    Recording,
    create_source,
    depends_on_inputs,
    get_package_directory,
)
from cumulant.harness.capture.tensorflow import indexing, rules, windows
from cumulant.harness.capture.tensorflow.operation import OperationContext
from cumulant.reference.graph import Graph, Source, arrays
from cumulant.reference.graph.composites import convert_kind, equal
from cumulant.reference.graph.nodes import Node, create_constant, create_input, mark_result

RULES = {**rules.RULES, **indexing.RULES, **windows.RULES}

# Shapes can be dynamic, so an unsupported operation's result is its error rather than a node.
Value: TypeAlias = Node | CaptureError

_TENSORFLOW_DIRECTORY = get_package_directory(tf)
_OPAQUE_CALLS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_RANDOM_MARKERS = ("Random", "Multinomial", "TruncatedNormal", "Rng", "StatelessShuffle")
_PASS_THROUGH = ("Identity", "IdentityN", "Snapshot", "EnsureShape", "CheckNumerics")


def _find_operations(outputs: Sequence[Any]) -> set[Any]:
    """Return the operations on which the values of `outputs` depend, which omits assertions."""
    needed, pending = set(), [tensor.op for tensor in outputs]
    while pending:
        operation = pending.pop()
        if operation not in needed:
            needed.add(operation)
            pending += [tensor.op for tensor in operation.inputs]
    return needed


def _load_constant(tensor: Any, source: Source) -> Value:
    """Return the value of an eager `tensor`, or of the variable whose handle it is."""
    if tensor.dtype == tf.resource:
        dtype = tf.as_dtype(tensor._handle_data.shape_and_type[0].dtype)
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        return UnknownPrimitiveError(source, f"a tensor of {tensor.dtype.name}")
    return create_constant(tensor.numpy())


def _require_nodes(values: Sequence[Value]) -> list[Node]:
    """Return `values`, or raise the first error among them."""
    for value in values:
        if isinstance(value, CaptureError):
            raise value
    return [value for value in values if isinstance(value, Node)]


@dataclass(frozen=True)
class _FunctionConverter:
    """Converts the operations of a function in `root` that `callers` (files and lines) called."""

    recording: Recording
    root: Any
    callers: tuple[tuple[str, int], ...] = ()
    is_in_custom_rule: bool = False

    def convert_graph(self, graph: Any, operands: Sequence[Value]) -> list[Value]:
        """Return the outputs of the function `graph` for `operands`."""
        values = {tensor.ref(): value for tensor, value in zip(graph.inputs, operands, strict=True)}
        needed = _find_operations(graph.outputs) - {tensor.op for tensor in graph.inputs}
        for operation in graph.get_operations():
            if operation in needed:
                inputs = [values[tensor.ref()] for tensor in operation.inputs]
                try:
                    results = self._convert_operation(operation, inputs)
                except CaptureError as error:
                    results = [error] * len(operation.outputs)
                values.update(zip([x.ref() for x in operation.outputs], results, strict=True))
        return [values[tensor.ref()] for tensor in graph.outputs]

    def _call_function(self, operation: Any, name: str, operands: Sequence[Value]) -> list[Value]:
        definition = operation.graph._get_function(name) or self.root._get_function(name)
        graph = getattr(definition, "graph", None)
        if graph is None:
            with self.root.as_default():  # It holds the functions that this one calls.
                graph = function_def_to_graph(definition.cached_definition)
        return self.convert_graph(graph, operands)

    def _convert_operation(self, operation: Any, operands: list[Value]) -> Sequence[Value]:
        name = operation.type
        frames = [(frame.filename, frame.lineno) for frame in reversed(operation.traceback or [])]
        is_in_custom_rule = any(file.endswith("ops/custom_gradient.py") for file, _ in frames)
        inner = _FunctionConverter(
            self.recording,
            self.root,
            (*frames, *self.callers),
            self.is_in_custom_rule or is_in_custom_rule,
        )
        directories = (_TENSORFLOW_DIRECTORY, *_get_keras_directories())
        source = create_source(name, "", inner.callers, directories)
        if any(marker in name for marker in _RANDOM_MARKERS):
            raise RandomFunctionError(source)
        if name in _OPAQUE_CALLS:
            raise UntraceableFunctionError(
                f"{format_operation(source)} runs code outside TensorFlow"
            )
        if name == "IdentityN" and is_in_custom_rule:
            self.recording.has_custom_rule = True
        if name in _PASS_THROUGH or (name == "StopGradient" and inner.is_in_custom_rule):
            return operands
        if name == "Const":
            return [_load_constant(tf.constant(tf.get_static_value(operation.outputs[0])), source)]
        if name == "ReadVariableOp":
            if any("Assign" in user.type for user in operation.inputs[0].consumers()):
                raise UntraceableFunctionError(
                    f"it modifies the variable of {format_operation(source)}"
                )
            return operands
        if name in ("PartitionedCall", "StatefulPartitionedCall"):
            return inner._call_function(operation, operation.get_attr("f").name, operands)
        if self.root._is_function(name):
            return inner._call_function(operation, name, operands)
        if name in ("If", "StatelessIf", "Case", "StatelessCase"):
            return inner._convert_branches(operation, operands)
        if name in ("While", "StatelessWhile"):
            condition, body = operation.get_attr("cond").name, operation.get_attr("body").name
            return self.recording.unroll_loop(
                lambda state: _require_nodes(inner._call_function(operation, condition, state))[0],
                lambda state: inner._call_function(operation, body, state),
                operands,
                source,
            )
        return self._apply_rule(operation, _require_nodes(operands), source)

    def _apply_rule(self, operation: Any, operands: list[Node], source: Source) -> Sequence[Value]:
        if operation.type not in RULES or any(x.dtype.is_complex for x in operation.outputs):
            raise UnknownPrimitiveError(source)
        try:
            results = RULES[operation.type](OperationContext(operation, self.recording), *operands)
        except UnsupportedOptionError as unsupported:
            raise UnknownPrimitiveError(source, str(unsupported)) from None
        marked = []
        listed = results if isinstance(results, list | tuple) else [results]
        for node, tensor in zip(listed, operation.outputs, strict=True):
            if tensor.dtype.is_floating:
                node = mark_result(
                    convert_kind(node, "float"), replace(source, dtype=tensor.dtype.name)
                )
            elif tensor.dtype != tf.variant:
                node = convert_kind(node, "bool" if tensor.dtype.is_bool else "int")
            marked.append(node)
        return marked

    def _convert_branches(self, operation: Any, operands: list[Value]) -> list[Value]:
        (index,) = _require_nodes(operands[:1])
        if operation.type.endswith("If"):
            branches = [
                operation.get_attr("else_branch").name,
                operation.get_attr("then_branch").name,
            ]
            index = convert_kind(index, "bool")
        else:
            branches = [branch.name for branch in operation.get_attr("branches")]
            index = arrays.where((index < 0) | (index >= len(branches)), len(branches) - 1, index)
        outcomes = [self._call_function(operation, branch, operands[1:]) for branch in branches]
        results: list[Value] = []
        for values in zip(*outcomes, strict=True):
            nodes = [value for value in values if isinstance(value, Node)]
            if (
                len(nodes) < len(values)
                or len({node.shape for node in nodes}) > 1
                or not depends_on_inputs([index])
            ):
                results.append(values[int(self.recording.compute_value(index).item())])
                continue
            selected = nodes[0]
            for position, node in enumerate(nodes[1:], 1):
                selected = arrays.where(equal(index, position), node, selected)
            results.append(selected)
        return results


def _get_keras_directories() -> list[str]:
    """Return the directory of Keras's backend if it is loaded: its frames are only wrappers."""
    return [
        get_package_directory(sys.modules[name])
        for name in ("keras.src.backend", "keras.src.ops")
        if name in sys.modules
    ]


def trace_function(function: Callable[..., Sequence[Any]], values: Sequence[Any]) -> Graph:
    """Return the graph of `function(*values)`."""
    tensors = [tf.convert_to_tensor(value) for value in values]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
    inputs = [
        create_input(
            x.shape, "float" if x.dtype.is_floating else "bool" if x.dtype.is_bool else "int"
        )
        for x in tensors
    ]
    recording = Recording(inputs, cache(lambda: [np.asarray(tensor) for tensor in tensors]))
    concretizer = Concretizer(function)

    def trace_call(call: Callable[..., Sequence[Any]]) -> tuple[list[Node], Callable[[], Any]]:
        concrete = tf.function(
            lambda *arguments: list(map(tf.convert_to_tensor, call(*arguments))), autograph=False
        ).get_concrete_function(*specs)
        source = Source("a captured tensor", "")
        captures = [_load_constant(tensor, source) for tensor in concrete.captured_inputs]
        converter = _FunctionConverter(recording, concrete.graph)
        outputs = converter.convert_graph(concrete.graph, [*inputs, *captures])
        return _require_nodes(outputs), lambda: concrete(*tensors)

    def call_with_values(*arguments: Any) -> list[Any]:
        return concretizer.call_function(arguments, {"__iter__": lambda x: iter(tf.unstack(x))})

    try:
        try:
            outputs, _ = trace_call(function)
        except tf.errors.OperatorNotAllowedInGraphError:
            outputs = concretizer.trace_outputs(recording, partial(trace_call, call_with_values))
    except (TypeError, AttributeError, NotImplementedError) as error:
        if "symbolic" not in str(error).lower():
            raise
        raise UntraceableFunctionError(
            "it needs a tensor's value in Python or NumPy, so it would fail under tf.function"
        ) from error
    return recording.create_graph(outputs)
