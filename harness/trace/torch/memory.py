"""Maps each storage to the node that last wrote it, so that views need no rules."""

import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from cumulant.harness.capture.torch.memory import TensorLayout, get_layout
from cumulant.harness.core.signature import get_dtype_name
from cumulant.harness.trace.nodes import (
    NO_CALL_SITE,
    CallSite,
    ChainNode,
    LeafRole,
    NodeType,
    create_node,
)


@dataclass(eq=False)
class StorageRecord:
    """The node whose array fills a storage in `layout`, and how it has been used since."""

    node: ChainNode
    layout: TensorLayout
    time: int  # the number of boundaries before the write
    has_gradient: bool  # whether a backward may need the chain
    reference: Any  # a weak one, to the storage
    is_consumed: bool = False
    is_old: bool = False  # whether a backward pass has ended since the write
    views: dict[TensorLayout, ChainNode] = field(default_factory=dict)

    def load_tensor(self) -> torch.Tensor | None:
        """Return the actual array of `node`, or None if its storage has been freed."""
        if (storage := self.reference()) is None or not storage.nbytes():
            return None
        tensor = torch.empty(0, dtype=getattr(torch, self.node.dtype), device=storage.device)
        return tensor.set_(storage, self.layout.offset, self.layout.shape, self.layout.strides)


@dataclass(eq=False)
class StorageState:
    """What is known of one storage. `site` is the operation that produced its leaves."""

    reference: Any
    role: LeafRole | None = None
    site: CallSite = NO_CALL_SITE
    is_unwritten: bool = False
    leaves: weakref.WeakValueDictionary[Any, ChainNode] = field(
        default_factory=weakref.WeakValueDictionary
    )
    group: object = field(default_factory=object)


def fills_storage(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` has each entry of its storage once."""
    expected = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length != 1 and stride != expected:
            return False
        expected *= length
    return bool(expected * tensor.element_size() == tensor.untyped_storage().nbytes())


def _flatten_storage(array: torch.Tensor, layout: TensorLayout) -> torch.Tensor:
    """Return the entries of `array` in the order of a storage that it fills in `layout`."""
    axes = sorted(range(array.ndim), key=layout.strides.__getitem__, reverse=True)
    return array.permute(axes).contiguous().view(-1)


def _take_view(base: TensorLayout, view: TensorLayout, array: torch.Tensor) -> torch.Tensor:
    flat = _flatten_storage(array, base)
    return flat.as_strided(view.shape, view.strides, flat.storage_offset() + view.offset)


def _put_view(
    base: TensorLayout, view: TensorLayout, array: torch.Tensor, values: torch.Tensor
) -> torch.Tensor:
    flat = _flatten_storage(array, base).clone()
    flat.as_strided(*view).copy_(values)
    return flat


class StorageMap:
    """The state of every live storage. It keeps a storage alive only while a chain starts there."""

    def __init__(self) -> None:
        self.records: dict[int, StorageRecord] = {}  # the oldest first
        self.released: list[StorageRecord] = []  # of storages that were freed unconsumed
        self.time = 0
        self._states: dict[int, StorageState] = {}

    def get_state(self, tensor: torch.Tensor) -> StorageState:
        """Return the state of the storage of `tensor`."""
        storage = tensor.untyped_storage()
        if (key := storage._cdata) not in self._states:
            reference = weakref.ref(storage, functools.partial(self._release_storage, key))
            self._states[key] = StorageState(reference)
        return self._states[key]

    def _release_storage(self, key: int, _: Any) -> None:
        self._states.pop(key, None)
        if (record := self.records.pop(key, None)) and not record.is_consumed:
            self.released.append(record)

    def get_record(self, tensor: torch.Tensor) -> StorageRecord | None:
        """Return the record of the storage of `tensor`, if it holds values of the same dtype."""
        record = self.records.get(tensor.untyped_storage()._cdata)
        return record if record and record.node.dtype == get_dtype_name(tensor) else None

    def read_tensor(self, tensor: torch.Tensor) -> ChainNode:
        """Return the node of the current values of `tensor`."""
        if not (record := self.get_record(tensor)):
            return self.read_leaf(tensor)
        if (layout := get_layout(tensor)) == record.layout:
            return record.node
        if layout not in record.views:
            move = functools.partial(_take_view, record.layout, layout)
            record.views[layout] = _create_movement([record.node], layout.shape, move)
        return record.views[layout]

    def read_leaf(self, tensor: torch.Tensor) -> ChainNode:
        """Return a leaf that holds the current values of `tensor`."""
        state, dtype = self.get_state(tensor), get_dtype_name(tensor)
        key = get_layout(tensor), dtype
        if (leaf := state.leaves.get(key)) is None:
            role = state.role or LeafRole.INPUT
            if tensor.requires_grad and tensor.is_leaf:
                role = LeafRole.ACTIVATION
            leaf = ChainNode(NodeType.LEAF, key[0].shape, dtype, tensor.device, state.site)
            leaf.value, leaf.role, leaf.group = tensor.detach(), role, state.group
            state.leaves[key] = leaf
        return leaf

    def read_background(self, tensor: torch.Tensor) -> tuple[ChainNode, TensorLayout]:
        """Return the node and the layout of the whole storage of `tensor`."""
        if record := self.get_record(tensor):
            return record.node, record.layout
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        return self.read_leaf(tensor.as_strided((size,), (1,), 0)), TensorLayout((size,), (1,), 0)

    def preserve_leaves(self, tensor: torch.Tensor) -> None:
        """Copy the values of the leaves in the storage of `tensor`, which is about to change."""
        state = self.get_state(tensor)
        for leaf in list(state.leaves.values()):
            leaf.value = leaf.value.clone()
        state.leaves.clear()
        state.group, state.is_unwritten = object(), False

    def write_node(
        self,
        tensor: torch.Tensor,
        node: ChainNode,
        has_gradient: bool,
        background: tuple[ChainNode, TensorLayout] | None = None,
    ) -> None:
        """Record `node` as the values of `tensor`, and `background` as the rest of its storage."""
        layout, key = get_layout(tensor), tensor.untyped_storage()._cdata
        state, views = self.get_state(tensor), {}
        if background:
            views[layout] = node
            move = functools.partial(_put_view, background[1], layout)
            layout = TensorLayout((background[0].size,), (1,), 0)
            node = _create_movement([background[0], node], layout.shape, move)
        self.records.pop(key, None)
        self.records[key] = StorageRecord(
            node, layout, self.time, has_gradient, state.reference, views=views
        )

    def write_leaf(self, tensor: torch.Tensor, role: LeafRole | None, site: CallSite) -> None:
        """Record that the storage of `tensor` holds exact values in `role`, produced at `site`."""
        state = self.get_state(tensor)
        state.role, state.site = role, site
        self.records.pop(tensor.untyped_storage()._cdata, None)

    def drop_record(self, key: int) -> None:
        """Take the values in the storage `key` as exact from now on."""
        if (record := self.records.pop(key, None)) and (state := self._states.get(key)):
            node = record.node
            is_derived = node.role is LeafRole.ACTIVATION and node.linear_size == math.inf
            state.role, state.site = LeafRole.INTERMEDIATE if is_derived else node.role, node.site

    def forget_storages(self) -> None:
        """Forget every storage."""
        self._states.clear()
        self.records.clear()
        self.released.clear()


def _create_movement(
    operands: list[ChainNode], shape: tuple[int, ...], move: Callable[..., Any]
) -> ChainNode:
    last = operands[-1]
    return create_node(
        NodeType.MOVEMENT, operands, shape, last.dtype, last.device, last.site, move=move
    )
