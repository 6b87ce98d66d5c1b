"""Rules for aten's indexing, scattering, joining and sorting operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.harness.capture.torch.rules import Rule
from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.nodes import Node, Shape, as_node, create_constant

_COMBINATIONS = {"add": "sum", "sum": "sum", "mean": "sum", "multiply": "prod", "prod": "prod"}
_COMBINATIONS |= {"amax": "max", "amin": "min"}


def _validate_index(x: Node, dim: int, index: Node) -> Node:
    return arrays.validate_indices(index, x.shape[dim] if x.ndim else 1)


def _resolve_indices(shape: Shape, indices: Sequence[Node | None], load_mask: Any) -> Node:
    """Return the flat indices that advanced indexing with `indices` selects from `shape`."""
    expanded: list[Node | None] = []
    for position, index in enumerate(indices):
        if index is not None and index.kind == "bool":
            expanded += map(create_constant, np.nonzero(load_mask("indices", position)))
        else:
            expanded.append(index)
    expanded += [None] * (len(shape) - len(expanded))
    axes = [axis for axis, index in enumerate(expanded) if index is not None]
    index_shape = np.broadcast_shapes(*[index.shape for index in expanded if index is not None])
    # The index axes replace adjacent indexed axes, and else come first.
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    sliced = [axis for axis in range(len(shape)) if axis not in axes]
    lengths = [shape[axis] for axis in sliced]
    result_shape = (*lengths[:start], *index_shape, *lengths[start:])
    coordinates = []
    for axis, index in enumerate(expanded):
        if index is None:
            position = sliced.index(axis)
            position += len(index_shape) if position >= start else 0
            coordinates.append(arrays.create_coordinates(result_shape, position))
        else:
            index = arrays.wrap_negative_indices(index, shape[axis])
            coordinates.append(arrays.reshape(index, index.shape + (1,) * len(lengths[start:])))
    return arrays.broadcast(arrays.ravel_coordinates(coordinates, shape), result_shape)


def _put_at_indices(
    x: Node, indices: Sequence[Any], values: Node, accumulate: bool = False, load_mask: Any = None
) -> Node:
    mask = indices[0]
    if len(indices) == 1 and mask.kind == "bool" and values.size == 1 and not accumulate:
        mask = arrays.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        return where(mask, arrays.reshape(values, ()), x)
    targets = _resolve_indices(x.shape, indices, load_mask)
    values = arrays.reshape(values, values.shape[max(0, values.ndim - targets.ndim) :])
    return (
        ops.reduce_at("sum", x, targets, values) if accumulate else arrays.put(x, targets, values)
    )


def _combine_at(x: Node, targets: Node, updates: Node, reduce: str, include_self: bool) -> Node:
    if not reduce:
        return arrays.put(x, targets, updates)
    combine = _COMBINATIONS[reduce]
    counts = arrays.sum_at(create_constant(1), targets, x.shape)
    if not include_self:
        x = where(counts > 0, {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf}[combine], x)
    total = ops.reduce_at(combine, x, targets, updates)
    return total / ops.maximum(counts + int(include_self), 1) if reduce == "mean" else total


def _convert_scatter(
    x: Node, dim: int, index: Node, source: Any, reduce: str = "", include_self: bool = True
) -> Node:
    updates = as_node(source)
    for axis in range(updates.ndim):
        updates = arrays.slice_axis(updates, axis, 0, index.shape[axis])
    targets = arrays.get_indices_along_axis(x.shape, _validate_index(x, dim, index), dim)
    return _combine_at(x, targets, updates, reduce, include_self)


def _get_slice_indices(x: Node, dim: int, index: Node) -> Node:
    shape = x.shape or (1,)
    index = arrays.wrap_negative_indices(index, shape[dim])
    return arrays.take_slices(arrays.create_flat_indices(shape), arrays.reshape(index, (-1,)), dim)


def _select_masked(x: Node, mask: Node, load_mask: Any = None) -> Node:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    selected = np.flatnonzero(np.broadcast_to(load_mask("mask"), shape))
    return arrays.take(arrays.broadcast(x, shape), create_constant(selected))


def _scatter_masked(x: Node, mask: Node, source: Node) -> Node:
    mask = arrays.broadcast(mask, np.broadcast_shapes(x.shape, mask.shape))
    positions = arrays.cumsum(arrays.reshape(mask, (-1,)), 0) - 1
    return where(mask, arrays.take(source, arrays.reshape(positions, mask.shape)), x)


def _look_up(weight: Node, indices: Node, padding_idx: int = -1) -> Node:
    rows = arrays.take_slices(weight, _validate_index(weight, 0, indices), 0)
    is_padding = arrays.expand_dims(ops.equal(indices, padding_idx), -1)
    return where(is_padding, arrays.stop_gradient(rows), rows) if padding_idx >= 0 else rows


def _convert_sort(x: Node, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return ops.sort_with_indices(x, dim, descending, stable) if x.ndim else (x, 0)


def _select_ranks(x: Node, dim: int, start: int, stop: int, descending: bool = False) -> Any:
    results = ops.sort_with_indices(arrays.reshape(x, x.shape or (1,)), dim, descending, False)
    return tuple(arrays.slice_axis(result, dim, start, stop) for result in results)


def _find_top(x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not sorted:
        raise UnsupportedOptionError("the order of its results is unspecified with sorted=False")
    return _select_ranks(x, dim, 0, k, largest)


def _find_median(x: Node, dim: Any = None) -> Any:
    if dim is None or not x.ndim:
        x, dim = arrays.reshape(x, (-1,)), 0
    rank = (x.shape[dim] - 1) // 2
    return _select_ranks(x, dim, rank, rank + 1)


def _search_sorted(boundaries: Node, x: Any, right: bool = False, side: str = "") -> Node:
    values = arrays.expand_dims(as_node(x), -1)
    rows = arrays.expand_dims(boundaries, -2)
    return arrays.reduce_sum(rows <= values if right or side == "right" else rows < values, -1)


def _convert_concatenate(tensors: Sequence[Node], dim: int = 0) -> Node:
    # torch accepts an empty vector beside tensors of any rank.
    return arrays.concatenate([part for part in tensors if part.shape != (0,)] or tensors, dim)


def _convert_pad(x: Node, widths: Sequence[int], value: float = 0) -> Node:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    return arrays.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, value)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["index_put", "_index_put_impl", "_unsafe_index_put"], _put_at_indices),
    **dict.fromkeys(
        ["index", "_unsafe_index"],
        lambda x, indices, load_mask=None: arrays.take(
            x, _resolve_indices(x.shape, indices, load_mask)
        ),
    ),
    "gather": lambda x, dim, index: arrays.take_along_axis(x, _validate_index(x, dim, index), dim),
    "take": lambda x, index: arrays.take(x, arrays.wrap_negative_indices(index, x.size)),
    "index_select": lambda x, dim, index: (
        arrays.take_slices(x, _validate_index(x, dim, index), dim) if x.ndim else x
    ),
    "embedding": _look_up,
    "scatter": _convert_scatter,
    "scatter_reduce": _convert_scatter,
    "scatter_add": lambda x, dim, index, source: _convert_scatter(x, dim, index, source, "sum"),
    "index_add": lambda x, dim, index, source, alpha=1: ops.reduce_at(
        "sum", x, _get_slice_indices(x, dim, index), source * alpha
    ),
    **dict.fromkeys(
        ["index_copy", "index_fill"],
        lambda x, dim, index, source: arrays.put(x, _get_slice_indices(x, dim, index), source),
    ),
    "index_reduce": lambda x, dim, index, source, reduce, include_self=True: _combine_at(
        x, _get_slice_indices(x, dim, index), source, reduce, include_self
    ),
    "masked_select": _select_masked,
    "masked_scatter": _scatter_masked,
    "sort": _convert_sort,
    "topk": _find_top,
    "kthvalue": lambda x, k, dim=-1: _select_ranks(x, dim, k - 1, k),
    "median": _find_median,
    "searchsorted": _search_sorted,
    "bucketize": lambda x, boundaries, right=False: _search_sorted(boundaries, x, right),
    "cat": _convert_concatenate,
    "stack": lambda tensors, dim=0: arrays.stack(tensors, dim),
    "constant_pad_nd": _convert_pad,
    "flip": lambda x, dims: arrays.flip(x, dims),
    "repeat": arrays.tile,
    "roll": arrays.roll,
}
