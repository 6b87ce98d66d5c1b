"""The node that each tensor holds, tracked by storage so that views need no rules."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.multiprocessing.reductions import StorageWeakRef

from cumulant.harness.capture.errors import CaptureError, UntraceableFunctionError
from cumulant.harness.capture.recording import create_unsupported
from cumulant.reference.graph import arrays
from cumulant.reference.graph.nodes import Kind, Node, Shape, create_constant


class TensorLayout(NamedTuple):
    """The position of a tensor's entries in its storage."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if length != 1 and stride != expected:
                return False
            expected *= length
        return True


def get_layout(tensor: torch.Tensor) -> TensorLayout:
    """Return the layout of `tensor`."""
    return TensorLayout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def get_tensor_kind(tensor: torch.Tensor) -> Kind:
    """Return the kind of the dtype of `tensor`."""
    if tensor.dtype == torch.bool:
        return "bool"
    return "float" if tensor.is_floating_point() or tensor.is_complex() else "int"


def convert_to_numpy(tensor: torch.Tensor) -> NDArray[np.float64]:
    """Return the entries of `tensor` as float64 on the host."""
    return np.asarray(tensor.detach().cpu().double().numpy())


def is_in_custom_forward() -> bool:
    """Return whether the forward of an `autograd.Function` is running."""
    # Only such a forward and inference mode disable forward-mode differentiation.
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _select_view(flat: NDArray[Any], layout: TensorLayout) -> NDArray[Any]:
    strides = [stride * flat.strides[0] for stride in layout.strides]
    return np.lib.stride_tricks.as_strided(flat[layout.offset :], layout.shape, strides)


def _create_view(flat: Node, layout: TensorLayout) -> Node:
    """Return the entries of the one-dimensional `flat` that `layout` selects."""
    lengths = zip(layout.shape, layout.strides, strict=True)
    stored = layout._replace(shape=tuple(n if stride else min(n, 1) for n, stride in lengths))
    if stored.is_contiguous and np.prod(stored.shape) == flat.size:
        return arrays.broadcast(arrays.reshape(flat, stored.shape), layout.shape)
    return arrays.rearrange(flat, layout.shape, _select_view, layout)


@dataclass
class _Storage:
    """A storage of `size` entries, all of which `node` holds in the layout `layout`."""

    node: Node
    layout: TensorLayout
    size: int
    dtype: torch.dtype
    # For the result of `empty`: the entries that were never written, and the error to read them.
    unwritten: NDArray[np.bool_] | None = None
    error: CaptureError | None = None

    def get_flat_node(self) -> Node:
        """Return the entries in their order in memory."""
        shape, strides, _ = self.layout
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        return arrays.reshape(arrays.transpose(self.node, order), (self.size,))


class TensorMemory:
    """Maps tensors to nodes. A tensor that was never written is a constant."""

    def __init__(self) -> None:
        # A weak reference keeps the storage's address from being reused, but not its memory.
        self._storages: dict[StorageWeakRef, _Storage] = {}
        self._detached: dict[int, torch.Tensor] = {}

    def is_tracked(self, tensor: torch.Tensor) -> bool:
        """Return whether a traced operation wrote to the storage of `tensor`."""
        return StorageWeakRef(tensor.untyped_storage()) in self._storages

    def is_detached(self, tensor: torch.Tensor) -> bool:
        """Return whether `tensor` is a view through which no gradient flows."""
        return tensor._cdata in self._detached

    def mark_detached(self, tensor: torch.Tensor) -> None:
        """Record that no gradient flows through the view `tensor`."""
        self._detached[tensor._cdata] = tensor

    def mark_attached(self, tensor: torch.Tensor) -> None:
        """Record that gradients flow through `tensor`."""
        self._detached.pop(tensor._cdata, None)

    def read_tensor(self, tensor: torch.Tensor, allows_unwritten: bool = False) -> Node:
        """Return the node for the current entries of `tensor`, ignoring `detach`."""
        layout, kind = get_layout(tensor), get_tensor_kind(tensor)
        storage = self._storages.get(StorageWeakRef(tensor.untyped_storage()))
        if tensor.is_complex() or (storage is not None and storage.dtype != tensor.dtype):
            cause = f"it uses complex numbers, or reinterprets bits as {tensor.dtype}"
            return create_unsupported(UntraceableFunctionError(cause), layout.shape, kind)
        if storage is None or tensor.numel() == 0:
            return create_constant(convert_to_numpy(tensor), kind)
        if storage.error and storage.unwritten is not None:
            if allows_unwritten:
                storage.unwritten = None
            elif _select_view(storage.unwritten, layout).any():
                return create_unsupported(storage.error, layout.shape, kind)
        if layout == storage.layout:
            return storage.node
        return _create_view(storage.get_flat_node(), layout)

    def track_storage(self, tensor: torch.Tensor) -> None:
        """Record the storage of `tensor` as a constant, if it is new, before it is modified."""
        key = StorageWeakRef(tensor.untyped_storage())
        if key not in self._storages:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            whole = tensor.detach().as_strided((size,), (1,), 0)
            self._storages[key] = _Storage(
                self.read_tensor(whole), get_layout(whole), size, whole.dtype
            )

    def mark_uninitialized(self, tensor: torch.Tensor, error: CaptureError) -> None:
        """Record `tensor` as uninitialized. Reading an entry before it is written is `error`."""
        fill = create_constant(np.nan if tensor.is_floating_point() else 0, get_tensor_kind(tensor))
        self.write_tensor(tensor, arrays.broadcast(fill, tensor.shape))
        storage = self._storages[StorageWeakRef(tensor.untyped_storage())]
        storage.unwritten, storage.error = np.ones(storage.size, dtype=bool), error

    def write_tensor(self, tensor: torch.Tensor, node: Node) -> None:
        """Record that `tensor`, and every view that overlaps it, now holds `node`."""
        key, layout = StorageWeakRef(tensor.untyped_storage()), get_layout(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        if node.size == size:
            self._storages[key] = _Storage(node, layout, size, tensor.dtype)
            return
        storage = self._storages.get(key)
        if storage is None or storage.size != size:
            zeros = arrays.broadcast(create_constant(0, node.kind), (size,))
            storage = _Storage(zeros, TensorLayout((size,), (1,), 0), size, tensor.dtype)
        indices = _create_view(arrays.create_range(size), layout)
        storage.node = arrays.put(storage.get_flat_node(), indices, node)
        storage.layout = TensorLayout((size,), (1,), 0)
        if storage.unwritten is not None:
            _select_view(storage.unwritten, layout)[...] = False
        self._storages[key] = storage
