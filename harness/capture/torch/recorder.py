"""A dispatch mode that records each aten operation as nodes."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from types import CodeType, FrameType
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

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
    create_unsupported,
    depends_on_inputs,
    get_package_directory,
)
from cumulant.harness.capture.torch import indexing, layers, rules, windows
from cumulant.harness.capture.torch.memory import (
    TensorMemory,
    convert_to_numpy,
    get_tensor_kind,
    is_in_custom_forward,
)
from cumulant.harness.capture.torch.scalars import round_scalars
from cumulant.harness.core.signature import get_dtype_name
from cumulant.reference.graph import Source, arrays
from cumulant.reference.graph.composites import convert_kind
from cumulant.reference.graph.nodes import Node, create_constant, mark_result

RULES = {**rules.RULES, **indexing.RULES, **layers.RULES, **windows.RULES}

_TORCH_DIRECTORIES = (get_package_directory(torch),)
_ALLOCATIONS = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
_PARTIAL_WRITES = {"index_put", "_index_put_impl", "scatter", "index_copy", "masked_fill"}
_SHAPES_FROM_VALUES = {"nonzero", "_unique2", "unique_dim", "unique_consecutive", "bincount"}
_VALUE_EXPORTS = {"_local_scalar_dense", "equal", "allclose", *_SHAPES_FROM_VALUES}


@cache
def _get_parameters(rule: Callable[..., Any]) -> tuple[int | None, frozenset[str]]:
    """Return the positional parameter count of `rule` (None for any), and its other names."""
    parameters = inspect.signature(rule).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None, frozenset()
    names = frozenset(item.name for item in parameters if item.default is not item.empty)
    return len(parameters) - len(names), names


def _get_tensors(value: Any) -> list[torch.Tensor | None]:
    values = value if isinstance(value, tuple | list) else [value]
    return [item if isinstance(item, torch.Tensor) else None for item in values]


def _reject_sparse(values: Sequence[Any], source: Source) -> None:
    if any(item is not None and item.layout != torch.strided for item in _get_tensors(values)):
        raise UnknownPrimitiveError(source, "sparse tensors")


def _shares_storage(view: torch.Tensor | None, base: torch.Tensor) -> bool:
    return view is None or view.untyped_storage()._cdata == base.untyped_storage()._cdata


def _get_nodes(value: Any) -> list[Node]:
    if isinstance(value, list):
        return [node for item in value for node in _get_nodes(item)]
    return [value] if isinstance(value, Node) else []


class OperationRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Builds the node of each tensor that an aten operation writes below a call of `entry_code`."""

    def __init__(self, recording: Recording, memory: TensorMemory, entry_code: CodeType) -> None:
        super().__init__()
        self.recording, self.memory, self._entry_code = recording, memory, entry_code
        self.float_export: Source | None = None
        self.torch_function_name = ""
        self._decomposed_name = ""

    @cached_property
    def _forwards_with_jvp(self) -> set[Any]:
        """The code of the forward of each autograd.Function that defines `jvp`."""
        base = torch.autograd.Function
        classes = list(base.__subclasses__())
        for subclass in classes:
            classes += subclass.__subclasses__()
        forwards = [
            inspect.unwrap(subclass.forward) for subclass in classes if subclass.jvp is not base.jvp
        ]
        return {getattr(forward, "__code__", None) for forward in forwards}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports Dynamo, which takes seconds.

    def inspect_stack(self, name: str) -> tuple[Source, bool]:
        """Return the source of the running operation `name`, and whether a custom rule runs it."""
        is_in_custom_rule = is_in_custom_forward()
        self.recording.has_custom_rule |= is_in_custom_rule
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not self._entry_code:
            frames.append((frame.f_code.co_filename, frame.f_lineno))
            if is_in_custom_rule and frame.f_code in self._forwards_with_jvp:
                self.recording.has_custom_jvp = True
            frame = frame.f_back
        return create_source(name, "", frames, _TORCH_DIRECTORIES), is_in_custom_rule

    def read_tensor(self, tensor: torch.Tensor, allows_unwritten: bool = False) -> Node:
        """Return the node of `tensor`, without a gradient if it is detached."""
        node = self.memory.read_tensor(tensor, allows_unwritten)
        return arrays.stop_gradient(node) if self.memory.is_detached(tensor) else node

    def keep_gradient(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """Record that `tensor.data = data` changes the value of `tensor`, but not its gradient."""
        if tensor.shape == data.shape and tensor.is_floating_point():
            node = arrays.attach_gradient(self.read_tensor(data), self.read_tensor(tensor))
            self.memory.track_storage(data)
            self.memory.write_tensor(data, node)
            self.memory.mark_detached(data)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self._record_operation(func, args, kwargs or {})

    def _record_operation(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        full_name = func.overloadpacket.__name__
        is_in_place = full_name.endswith("_") and not full_name.endswith("__")
        name = full_name.removesuffix("_") if is_in_place else full_name
        name = name.removeprefix("special_").removeprefix("linalg_")
        source, is_in_custom_rule = self.inspect_stack(self._decomposed_name or name)
        _reject_sparse(args, source)
        # The forward of a custom rule runs without a gradient, but defines the function.
        has_gradient = is_in_custom_rule or torch.is_grad_enabled()
        if func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags:
            result = func(*args, **kwargs)
            if not all(_shares_storage(view, args[0]) for view in _get_tensors(result)):
                return self._record_copy(func, source, args, kwargs)
            is_detach = name == "detach" and not is_in_custom_rule
            # Autograd detaches a result to save it, and again to attach it in the backward pass.
            is_unpacked = is_detach and has_gradient and torch._C._current_graph_task_id() != -1
            if is_unpacked and self.memory.is_detached(args[0]):
                return result
            if is_detach or not (has_gradient or is_in_place) or self.memory.is_detached(args[0]):
                for view in _get_tensors(result):
                    self.memory.mark_detached(view)
            return result
        if name in _ALLOCATIONS:
            result = func(*args, **kwargs)
            # torch's own composite operations fill their buffers with constants, undispatched.
            if not self.torch_function_name or self.torch_function_name in _ALLOCATIONS:
                cause = f"no torch operation fills the result of {format_operation(source)}"
                self.memory.mark_uninitialized(result, UntraceableFunctionError(cause))
            return result
        # Its other overloads repeat the entries of a tensor, and decompose into this one.
        is_repetition = func is torch.ops.aten.repeat_interleave.Tensor
        if is_repetition or name in _VALUE_EXPORTS:
            return self._export_value(name, source, args[0], func(*args, **kwargs), args)
        rule = RULES.get(name) if func.namespace in ("aten", "prims") else None
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if rule is None and not is_random:
            result = self._run_decomposition(func, source, args, kwargs)
            if result is not NotImplemented:
                return result
        schema = func._schema.arguments
        named = {
            argument.name: argument.default_value
            for argument in schema
            if argument.has_default_value()
        }
        named |= dict(zip([argument.name for argument in schema], args, strict=False)) | kwargs
        named = {argument.name: named.get(argument.name) for argument in schema}
        modified = [
            tensor
            for argument in schema
            if argument.alias_info is not None and argument.alias_info.is_write
            for tensor in _get_tensors(named[argument.name])
            if tensor is not None
        ]
        for tensor in modified:
            self.memory.track_storage(tensor)
        operands = {key: self._convert_argument(value, name) for key, value in named.items()}
        result = func(*args, **kwargs)
        outputs = _get_tensors(result)
        _reject_sparse(outputs, source)
        error: CaptureError = UnknownPrimitiveError(replace(source, operation=str(func)))
        nodes: Sequence[Any] = ()
        if is_random and rule is None:
            error = RandomFunctionError(source)
        elif rule is None and not depends_on_inputs(_get_nodes(list(operands.values()))):
            nodes = [
                output if output is None else create_constant(convert_to_numpy(output))
                for output in outputs
            ]
        elif rule is not None:
            try:
                nodes = self._apply_rule(rule, name, operands, named, outputs[0])
            except UnsupportedOptionError as unsupported:
                error = UnknownPrimitiveError(source, str(unsupported))
        outputs += [tensor for tensor in modified if not any(tensor is other for other in outputs)]
        for position, tensor in enumerate(outputs):
            if tensor is not None:
                node = nodes[position] if position < len(nodes) else error
                is_modified = any(tensor is other for other in modified)
                self._store_result(tensor, node, source, has_gradient, is_modified)
        return result

    def _record_copy(
        self, func: Any, source: Source, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Return the result of `func`, such as `reshape`, where it copies instead of viewing.

        These arrive whole only below autograd: in a decomposition, or in inference mode.
        """
        result = self._run_decomposition(func, source, args, kwargs)
        if result is NotImplemented:
            result = func(*args, **kwargs)
            error = UnknownPrimitiveError(replace(source, operation=str(func)))
            for tensor in _get_tensors(result):
                self._store_result(tensor, error, source, has_gradient=True, is_modified=False)
        return result

    def _run_decomposition(
        self, func: Any, source: Source, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Return the result of torch's decomposition of `func`, or NotImplemented."""
        outer_name, self._decomposed_name = self._decomposed_name, source.operation
        try:
            with self:
                result = func.decompose(*args, **kwargs)
                if result is NotImplemented and func in decomposition_table:
                    result = decomposition_table[func](*args, **kwargs)
                return result
        finally:
            self._decomposed_name = outer_name

    def _convert_argument(self, value: Any, name: str) -> Any:
        if isinstance(value, torch.Tensor):
            return self.read_tensor(value, allows_unwritten=name in _PARTIAL_WRITES)
        if isinstance(value, list | tuple):
            return [self._convert_argument(item, name) for item in value]
        return value

    def _apply_rule(
        self,
        rule: Callable[..., Any],
        name: str,
        operands: dict[str, Any],
        named: dict[str, Any],
        output: torch.Tensor | None,
    ) -> Sequence[Any]:
        """Return the results of `rule`. `operands` holds the arguments `named`, as nodes."""
        if output is None:
            return ()
        dtype = output.dtype
        operands = round_scalars(name, operands, named, dtype)

        def load_mask(key: str, position: int | None = None) -> Any:
            """Return the framework's value of a mask argument, which decides a shape."""
            tensor, node = named[key], operands[key]
            if position is not None:
                tensor, node = tensor[position], node[position]
            values = convert_to_numpy(tensor)
            self.recording.add_guard(node, values)
            return values != 0

        # In `operands`, `load_mask` would form a cycle that keeps large tensors in memory.
        arguments = operands | {"result_shape": tuple(output.shape), "load_mask": load_mask}
        if name == "nan_to_num" and dtype.is_floating_point:
            arguments["largest"] = torch.finfo(dtype).max
        arguments.setdefault("dim", arguments.get("dims"))  # The name in torch's `prims` namespace.
        count, names = _get_parameters(rule)
        positional = list(arguments.values())[: len(named) if count is None else count]
        keywords = {key: arguments[key] for key in names if arguments.get(key) is not None}
        nodes = rule(*positional, **keywords)
        return nodes if isinstance(nodes, tuple) else (nodes,)

    def _store_result(
        self, tensor: torch.Tensor, node: Any, source: Source, has_gradient: bool, is_modified: bool
    ) -> None:
        """Record `node` as the value of `tensor`. An error in place of a node is deferred."""
        shape, kind = tuple(tensor.shape), get_tensor_kind(tensor)
        if isinstance(node, CaptureError):
            node = create_unsupported(node, shape, kind)
        node = convert_kind(node, kind)
        is_same_size = node.size == tensor.numel()
        node = arrays.reshape(node, shape) if is_same_size else arrays.broadcast(node, shape)
        if kind == "float":
            node = mark_result(node, replace(source, dtype=get_dtype_name(tensor)))
            if is_modified and (not has_gradient or self.memory.is_detached(tensor)):
                # Autograd does not see this write, so the gradient passes through unchanged.
                previous = self.memory.read_tensor(tensor, allows_unwritten=True)
                if has_gradient and not depends_on_inputs([previous]):
                    self.memory.mark_attached(tensor)
                elif previous.shape == shape:
                    node = arrays.attach_gradient(node, previous)
            elif not has_gradient:
                node = arrays.stop_gradient(node)
        self.memory.write_tensor(tensor, node)

    def _export_value(
        self, name: str, source: Source, tensor: torch.Tensor, result: Any, args: Sequence[Any]
    ) -> Any:
        """Return `result`, which passes the values of `tensor` to Python or to a shape."""
        if name != "_local_scalar_dense":
            for operand in _get_tensors(args):
                if operand is not None:
                    self.recording.add_guard(self.read_tensor(operand), convert_to_numpy(operand))
            return result
        node = self.read_tensor(tensor)
        if node.kind == "float" and depends_on_inputs([node]):
            self.float_export = replace(source, operation="item()")
        return type(result)(self.recording.compute_value(node, result).item())
