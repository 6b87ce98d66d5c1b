"""Records the chains of the torch operations that run, and checks each where it ends."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type

from cumulant.harness.capture.torch.memory import is_in_custom_forward
from cumulant.harness.core.signature import get_dtype_name
from cumulant.harness.trace.nodes import CallSite, ChainNode, LeafRole, NodeType, find_cut_role
from cumulant.harness.trace.recorder import ChainRecorder, Destination
from cumulant.harness.trace.torch.call_sites import CallSiteFinder, is_creating_seed
from cumulant.harness.trace.torch.hiding import hide_backward, is_mode_sensitive
from cumulant.harness.trace.torch.lifetimes import ChainLifetimes
from cumulant.harness.trace.torch.memory import StorageMap, fills_storage
from cumulant.harness.trace.torch.operators import OperatorInfo, OperatorType, get_operator_info
from cumulant.harness.trace.torch.rules import (
    OperatorCall,
    decompose_nll_loss_backward,
    is_index_argument,
)
from cumulant.reference.core.formats import FORMATS

_CHAIN_TYPES = frozenset(
    OperatorType[name]
    for name in [
        "COPY",
        "ELEMENTWISE",
        "REDUCTION",
        "ROWWISE",
        "MOVEMENT",
        "ACCUMULATION",
        "SELECTION",
    ]
)
_LEAF_ROLES = {
    OperatorType.FACTORY: LeafRole.CONSTANT,
    OperatorType.RANDOM: LeafRole.INPUT,
    OperatorType.DECOMPOSED: LeafRole.CONSTANT,  # the total weight of `nll_loss`
}
_IGNORED_ARGUMENTS = ("out", "grad_input", "memory_format")
_CHAIN_DTYPES = frozenset((*FORMATS, "bool", "uint8", "int8", "int16", "int32", "int64"))


def list_tensors(value: Any) -> list[torch.Tensor]:
    """Return the tensors in `value`, and in its nested lists, that have an ordinary storage."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in list_tensors(item)]
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return []
    is_special = value.is_nested or value.is_meta or value._is_zerotensor()
    return [] if is_special or not torch._C._has_storage(value) else [value]


def _is_recordable(value: Any) -> bool:
    """Return whether every tensor in `value` can be part of a chain."""
    if isinstance(value, list | tuple):
        return all(map(_is_recordable, value))
    if not isinstance(value, torch.Tensor):
        return not isinstance(value, complex)
    return bool(list_tensors(value)) and get_dtype_name(value) in _CHAIN_DTYPES


@dataclass
class _Operation:
    """A running operator. `calls` has its arguments as nodes, if it continues a chain."""

    info: OperatorInfo
    site: CallSite
    operands: list[torch.Tensor]
    written: list[torch.Tensor]
    role: LeafRole | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)
    backgrounds: dict[int, Any] = field(default_factory=dict)  # by the id of a written view


class TorchTracer(TorchDispatchMode):  # type: ignore[misc]
    """Runs each operation unchanged, and reports the chains to `recorder`."""

    supports_higher_order_operators = True

    def __init__(self, recorder: ChainRecorder) -> None:
        super().__init__()
        self.recorder, self.storages, self.call_sites = recorder, StorageMap(), CallSiteFinder()
        self.lifetimes = ChainLifetimes(recorder, self.storages)
        self._outer_site: CallSite | None = None  # of the operator that is being decomposed
        self._lock = threading.RLock()  # the backward has a thread for each device

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise a compiled function would run eagerly, with other results.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # Its operations on the inner tensors return here.
        if not isinstance(func, torch._ops.OpOverload):
            self.end_chains_at(f"the operator {func.name()}", list_tensors(args))
            return func(*args, **kwargs)
        info = get_operator_info(func)
        if info.type is OperatorType.COMPOSITE:
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        with self._lock, torch._C.DisableTorchFunction():
            if not self._outer_site:
                self._label_autograd_nodes()
                self.lifetimes.start_operation()
            if type(torch._C._current_autograd_node()).__name__ == "AccumulateGrad":
                self._check_results(list_tensors(args[:2]), Destination.GRADIENT)
            if info.type is OperatorType.VIEW:
                return func(*args, **kwargs)
            return self._record_operation(func, info, args, kwargs)

    def end_chains_at(self, description: str, tensors: list[torch.Tensor]) -> None:
        """Treat the opaque code `description`, which may overwrite `tensors`, as a boundary."""
        assert self.recorder.library
        with self._lock, self.recorder.library.isolate_evaluation():
            self._label_autograd_nodes()
            site = self.call_sites.find_call_site("")
            if site.is_derivative or not site.source.is_backward:  # else its forward is listed
                self.recorder.add_unchecked(description, site)
            for tensor in tensors:
                self.lifetimes.check_tensor(tensor, f"input of {description}")
                self.storages.drop_record(tensor.untyped_storage()._cdata)
                self.storages.get_state(tensor).is_unwritten = False

    def _label_autograd_nodes(self) -> None:
        for node, site in self.call_sites.label_autograd_nodes():
            if is_mode_sensitive(node, site.source.operation):
                description = f"the backward of {site.source.operation}"
                hide_backward(node, functools.partial(self.end_chains_at, description))

    def _check_results(self, tensors: list[torch.Tensor], destination: Destination) -> None:
        for tensor in tensors:
            self.lifetimes.check_tensor(tensor, destination)
            if tensor.is_floating_point():
                self.recorder.check_result(tensor)

    def _record_operation(
        self, func: Any, info: OperatorInfo, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        site = self._outer_site or self.call_sites.find_call_site(info.name)
        if info.type is OperatorType.RANDOM:
            site = replace(site, is_random=True)
        keys = (argument.name for argument in func._schema.arguments)
        named = dict(zip(keys, args, strict=False)) | kwargs
        operands = list_tensors([value for key, value in named.items() if key != "out"])
        written = list_tensors([named.get(key) for key in info.written_names])
        operation = _Operation(info, site, operands, written)
        with self.recorder.catch_errors(site):
            self._read_operands(operation, named)
        for tensor in written:
            self.storages.preserve_leaves(tensor)
        result = func(*args, **kwargs)
        results = list_tensors(result) or written
        recorded: list[tuple[torch.Tensor, ChainNode]] = []
        with self.recorder.catch_errors(site):
            if info.type is OperatorType.DECOMPOSED and _is_recordable(list(args)):
                recorded = self._record_decomposition(func, operation, args, results)
            elif results and _is_recordable(results):
                recorded = self._build_nodes(operation, set(kwargs), results)
        with self.recorder.catch_errors(site):
            self._write_results(operation, results, recorded)
        return result

    def _read_operands(self, operation: _Operation, named: dict[str, Any]) -> None:
        """Set the calls of `operation` if it continues a chain, or else check its operands."""
        info, operands = operation.info, operation.operands
        if self._has_gradient([]) or torch.is_grad_enabled():
            self.lifetimes.end_parameter_chains(operands)
        if info.name == "ones_like" and is_creating_seed():
            operation.role = LeafRole.COTANGENT
            self._check_results(operands, Destination.LOSS)
        if info.type in (OperatorType.FACTORY, OperatorType.ALLOCATION):
            operation.operands = []
        self._report_unwritten(operation)
        is_chain = info.type in _CHAIN_TYPES and _is_recordable(list(named.values()))
        if is_chain and self._has_chain_operand(info, named, operands):
            partial = [x for x in operation.written if x.numel() and not fills_storage(x)]
            operation.backgrounds = {id(x): self.storages.read_background(x) for x in partial}
            operation.calls = [self._read_arguments(info, x) for x in _split_foreach(info, named)]
        elif info.type is not OperatorType.DECOMPOSED:
            self._end_chains(operation)

    def _build_nodes(
        self, operation: _Operation, keywords: set[str], results: list[torch.Tensor]
    ) -> list[tuple[torch.Tensor, ChainNode]]:
        """Return each of `results` that continues a chain, with its node."""
        info, recorded = operation.info, list[tuple[torch.Tensor, ChainNode]]()
        for index, named in enumerate(operation.calls):
            tensors = results[index : index + 1] if info.is_foreach else results
            count = sum(key in keywords or (key == "value" and info.is_foreach) for key in named)
            call = OperatorCall(
                info, named, count, tensors, operation.site, self.storages.read_leaf
            )
            recorded += zip(tensors, call.build_nodes(), strict=False)
        if operation.calls and not recorded and not operation.written:
            self._end_chains(operation)
        return recorded

    def _write_results(
        self,
        operation: _Operation,
        results: list[torch.Tensor],
        recorded: list[tuple[torch.Tensor, ChainNode]],
    ) -> None:
        info, site, operands = operation.info, operation.site, operation.operands
        has_gradient = self._has_gradient(operands)
        if any(not node.is_decision or node.is_float for _, node in recorded):
            for record in filter(None, map(self.storages.get_record, operands)):
                record.is_consumed |= record.node.is_backward == site.source.is_backward
        role, recorded_ids = self._get_role(operation), {id(tensor) for tensor, _ in recorded}
        for tensor in (*results, *operation.written):
            if has_gradient and not self._outer_site:
                self.call_sites.add_result(tensor, site)
            if id(tensor) not in recorded_ids:
                self.storages.write_leaf(tensor, role, site)
        for tensor, node in recorded:
            self._store_node(tensor, node, has_gradient, operation.backgrounds.get(id(tensor)))
        if not results or not results[0].numel() or get_dtype_name(results[0]) not in FORMATS:
            return
        if info.type is OperatorType.ALLOCATION:
            self.storages.get_state(results[0]).is_unwritten = not info.written_names
        elif info.type in (OperatorType.BOUNDARY, OperatorType.OPAQUE):
            floats = [x for x in operands if get_dtype_name(x) in FORMATS]
            self.recorder.check_boundary(site, get_dtype_name(results[0]), results[0], floats)

    def _has_gradient(self, operands: list[torch.Tensor]) -> bool:
        """Return whether a backward may read the result of an operation on `operands`."""
        if torch.is_grad_enabled():
            records = filter(None, map(self.storages.get_record, operands))
            return any(x.requires_grad for x in operands) or any(x.has_gradient for x in records)
        return is_in_custom_forward()

    def _has_chain_operand(
        self, info: OperatorInfo, named: dict[str, Any], operands: list[torch.Tensor]
    ) -> bool:
        """Return whether the result depends on a floating-point tensor."""
        if info.name == "fill" and not isinstance(named["value"], torch.Tensor):
            return False
        return any(x.is_floating_point() or self.storages.get_record(x) for x in operands)

    def _read_arguments(self, info: OperatorInfo, named: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments `named` with nodes in place of tensors."""

        def read_value(value: Any, is_index: bool) -> Any:
            if isinstance(value, list | tuple):
                return [read_value(item, is_index) for item in value]
            if not isinstance(value, torch.Tensor):
                return value
            return (self.storages.read_leaf if is_index else self.storages.read_tensor)(value)

        is_overwritten = info.name in ("copy", "fill")
        return {
            key: read_value(value, is_index_argument(key, info))
            for key, value in named.items()
            if key not in _IGNORED_ARGUMENTS and not (is_overwritten and key == "self")
        }

    def _report_unwritten(self, operation: _Operation) -> None:
        """List the code that filled a new tensor without an operator, which `operation` reads."""
        for tensor in operation.operands:
            state = self.storages.get_state(tensor)
            if state.is_unwritten and not any(tensor is other for other in operation.written):
                state.is_unwritten = False
                self.recorder.add_unchecked("a kernel outside torch", state.site)

    def _end_chains(self, operation: _Operation) -> None:
        """Check the chains of the operands of a boundary, and of storages that it changes."""
        info, operands = operation.info, operation.operands
        destination = f"input of {info.name}"
        if info.name == "local_scalar_dense":
            destination = Destination.RESULT
        for tensor in operands if info.name != "fill" else ():
            self.lifetimes.check_tensor(tensor, destination)
        for tensor in operation.written:
            if not fills_storage(tensor):
                self.lifetimes.check_storage(tensor)
        if info.type is OperatorType.BOUNDARY and len(operands) > 1:
            self.lifetimes.advance_time()
        if info.type is OperatorType.OPAQUE and any(x.is_floating_point() for x in operands):
            self.recorder.add_unchecked(f"the operator {info.name}", operation.site)
        self.recorder.has_loss_scaling |= info.name.startswith("amp_")

    def _get_role(self, operation: _Operation) -> LeafRole:
        """Return the role of the results that are no part of a chain."""
        info, is_backward = operation.info, operation.site.source.is_backward
        if operation.role or info.type in _LEAF_ROLES:
            return operation.role or _LEAF_ROLES[info.type]
        if info.type in _CHAIN_TYPES and not operation.calls:
            roles = {self.storages.get_state(x).role for x in operation.operands}
            is_constant = info.name == "fill" or roles == {LeafRole.CONSTANT}
            return LeafRole.CONSTANT if is_constant else LeafRole.INPUT
        if info.type is OperatorType.COPY and operation.operands and not is_backward:  # to a device
            return self.storages.get_state(operation.operands[-1]).role or LeafRole.INPUT
        return LeafRole.COTANGENT if is_backward else LeafRole.ACTIVATION

    def _record_decomposition(
        self, func: Any, operation: _Operation, args: Sequence[Any], results: list[torch.Tensor]
    ) -> list[tuple[torch.Tensor, ChainNode]]:
        """Return the first of `results` with its node, from the decomposition of `func`."""
        decompose = decomposition_table[func.overloadpacket.default]
        if operation.info.name in ("nll_loss_backward", "nll_loss2d_backward"):
            decompose = decompose_nll_loss_backward
        outer_site, self._outer_site = self._outer_site, operation.site
        try:
            with self:
                tensors = list_tensors(decompose(*args))
        finally:
            self._outer_site = outer_site
        for record in filter(None, map(self.storages.get_record, tensors)):
            record.is_consumed = True
        return [(results[0], self.storages.read_tensor(tensors[0]))]

    def _store_node(
        self, tensor: torch.Tensor, node: ChainNode, has_gradient: bool, background: Any
    ) -> None:
        """Record `node` as the values of `tensor`, or end its chain there."""
        role = node.role if node.type is NodeType.LEAF else find_cut_role(node)
        if node.is_sum and node.size == 1 and not (has_gradient or node.is_backward):
            role = role or LeafRole.INTERMEDIATE  # A running total would keep every step alive.
        if not tensor.numel() or not (background or fills_storage(tensor)):
            role = node.role
        if role and (not background or background[0].type is NodeType.LEAF):
            self.recorder.check_chain(node, tensor, Destination.RESULT)
            if node.dtype == "float16" and node.type is not NodeType.LEAF:
                leaves = [x.value for x in node.operands if x.type is NodeType.LEAF]
                self.recorder.check_boundary(node.site, node.dtype, tensor, leaves)
            self.storages.write_leaf(tensor, role, node.site)
        else:
            self.storages.write_node(tensor, node, has_gradient, background)


def _split_foreach(info: OperatorInfo, named: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the arguments of each call on single tensors that `named` stands for."""
    if not info.is_foreach:
        return [named]
    count = max(len(value) for value in named.values() if isinstance(value, list | tuple))
    if info.name in ("addcmul", "addcdiv"):
        named = {"value" if key == "scalars" else key: value for key, value in named.items()}
    return [
        {key: x[index] if isinstance(x, list | tuple) else x for key, x in named.items()}
        for index in range(count)
    ]
