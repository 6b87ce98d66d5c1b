"""Rules for TensorFlow's shape, indexing, scattering and sorting operations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cumulant.harness.capture.tensorflow.operation import OperationContext, Rule
from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.nodes import Node, Shape, create_constant


def _slice_strided(op: OperationContext, x: Node, *bounds: Node) -> Node:
    begins, ends, steps = map(op.compute_integers, bounds)

    def has_flag(mask: str, position: int) -> bool:
        return bool(op[f"{mask}_mask"] >> position & 1)

    axis = 0
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if has_flag("ellipsis", position):
            later = range(position + 1, len(begins))
            axis = x.ndim - sum(not has_flag("new_axis", index) for index in later)
        elif has_flag("new_axis", position):
            x, axis = arrays.expand_dims(x, axis), axis + 1
        elif has_flag("shrink_axis", position):
            x = arrays.select_slice(x, axis, begin)
        else:
            start = None if has_flag("begin", position) else begin
            stop = None if has_flag("end", position) else end
            x, axis = arrays.slice_axis(x, axis, start, stop, step), axis + 1
    return x


def _convert_slice(op: OperationContext, x: Node, begins: Node, sizes: Node) -> Node:
    bounds = zip(op.compute_integers(begins), op.compute_integers(sizes), strict=True)
    for axis, (begin, size) in enumerate(bounds):
        x = arrays.slice_axis(x, axis, begin, None if size < 0 else begin + size)
    return x


def _convert_split(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    missing = x.shape[axis] - sum(sizes) - 1
    return arrays.split(x, [missing if size < 0 else size for size in sizes], axis)


def _split_evenly(op: OperationContext, axis_operand: Node, x: Node) -> list[Node]:
    axis, count = op.compute_integers(axis_operand), op["num_split"]
    return arrays.split(x, [x.shape[axis] // count] * count, axis)


def _convert_squeeze(op: OperationContext, x: Node) -> Node:
    axes = op["squeeze_dims"] or [axis for axis, length in enumerate(x.shape) if length == 1]
    return arrays.reshape(x, arrays.get_reduced_shape(x, axes, False))


def _create_range(op: OperationContext, *bounds: Node) -> Node:
    start, stop, step = (float(op.recording.compute_value(bound)) for bound in bounds)
    return bounds[0] + arrays.create_range(max(0, math.ceil((stop - start) / step))) * bounds[2]


def _encode_one_hot(op: OperationContext, labels: Node, depth: Node, on: Node, off: Node) -> Node:
    classes = arrays.create_range(op.compute_integers(depth))
    encoded = where(ops.equal(arrays.expand_dims(labels, -1), classes), on, off)
    return arrays.move_axis(encoded, -1, op["axis"])


def _convert_gather(x: Node, indices: Node, axis: int, batch_rank: int) -> Node:
    axis, batch_rank = axis % x.ndim, batch_rank + indices.ndim * (batch_rank < 0)
    before, inner, after = x.shape[:axis], indices.shape[batch_rank:], x.shape[axis + 1 :]
    shape = (*before, *inner, *after)
    aligned = (*before[:batch_rank], *[1] * (axis - batch_rank), *inner, *[1] * len(after))
    coordinates = [
        *[arrays.create_coordinates(shape, other) for other in range(axis)],
        arrays.reshape(arrays.validate_indices(indices, x.shape[axis]), aligned),
        *[arrays.create_coordinates(shape, other) for other in range(-len(after), 0)],
    ]
    return arrays.take(x, arrays.ravel_coordinates(coordinates, x.shape))


def _locate_slices(shape: Shape, indices: Node) -> Node:
    """Return the flat indices in `shape` of the slices that the last axis of `indices` selects."""
    depth = indices.shape[-1]
    columns = [arrays.select_slice(indices, -1, column) for column in range(depth)]
    rows = arrays.create_flat_indices((math.prod(shape[:depth]), *shape[depth:]))
    return arrays.take_slices(rows, arrays.ravel_coordinates(columns, shape[:depth]), 0)


def _convert_scatter(
    combine: str, _: OperationContext, x: Node, indices: Node, updates: Node
) -> Node:
    targets = _locate_slices(x.shape, indices)
    return (
        ops.reduce_at(combine, x, targets, updates) if combine else arrays.put(x, targets, updates)
    )


def _scatter_into_zeros(op: OperationContext, indices: Node, updates: Node, shape: Node) -> Node:
    lengths = tuple(op.compute_integers(shape))
    return arrays.sum_at(updates, _locate_slices(lengths, indices), lengths)


def _sum_segments(op: OperationContext, x: Node, segments: Node, count_operand: Node) -> Node:
    count = op.compute_integers(count_operand)
    shape = (count + 1, *x.shape[segments.ndim :])  # The extra segment takes the negative ones.
    indices = arrays.expand_dims(where(segments < 0, count, segments), -1)
    return arrays.slice_axis(arrays.sum_at(x, _locate_slices(shape, indices), shape), 0, 0, count)


def _find_top(op: OperationContext, x: Node, k: Node) -> list[Node]:
    results = ops.sort_with_indices(x, -1, True, True)
    return [arrays.slice_axis(result, -1, 0, op.compute_integers(k)) for result in results]


def _set_list_item(op: OperationContext, items: Node, index: Node, item: Node) -> Node:
    """Return the tensor list `items`, which is a stacked array, with `item` at `index`."""
    position = op.compute_integers(index)
    if items.shape[1:] != item.shape:  # A reserved list does not know the shape of its items.
        items = arrays.broadcast(0, (items.shape[0], *item.shape))
    before, after = (
        arrays.slice_axis(items, 0, 0, position),
        arrays.slice_axis(items, 0, position + 1, None),
    )
    return arrays.concatenate([before, arrays.expand_dims(item, 0), after])


def _convert_pad(op: OperationContext, x: Node, widths: Node, fill: Any = 0) -> Node:
    return arrays.pad(x, op.compute_integers(widths), fill)


def _pad_by_mirroring(op: OperationContext, x: Node, widths: Node) -> Node:
    mode: Any = op["mode"].decode().lower()
    for axis, pair in enumerate(op.compute_integers(widths)):
        x = arrays.take_slices(x, create_constant(np.pad(range(x.shape[axis]), pair, mode)), axis)
    return x


RULES: dict[str, Rule] = {
    "Shape": lambda _, x: create_constant(x.shape, "int"),
    "ShapeN": lambda _, *operands: [create_constant(x.shape, "int") for x in operands],
    "Size": lambda _, x: x.size,
    "Rank": lambda _, x: x.ndim,
    "BroadcastArgs": lambda op, *shapes: create_constant(
        np.broadcast_shapes(*map(op.compute_integers, shapes)), "int"
    ),
    "Reshape": lambda op, x, shape: arrays.reshape(x, np.ravel(op.compute_integers(shape))),
    "ExpandDims": lambda op, x, axis: arrays.expand_dims(x, np.ravel(op.compute_integers(axis))[0]),
    "Squeeze": _convert_squeeze,
    "Transpose": lambda op, x, order: arrays.transpose(x, op.compute_integers(order)),
    "BroadcastTo": lambda op, x, shape: arrays.broadcast(x, op.compute_integers(shape)),
    "Fill": lambda op, shape, x: arrays.broadcast(x, np.ravel(op.compute_integers(shape))),
    "Empty": lambda op, shape: arrays.broadcast(0, op.compute_integers(shape)),
    "ZerosLike": lambda _, x: arrays.broadcast(0, x.shape),
    "OnesLike": lambda _, x: arrays.broadcast(1, x.shape),
    "Range": _create_range,
    "Tile": lambda op, x, counts: arrays.tile(x, op.compute_integers(counts)),
    "ReverseV2": lambda op, x, axes: arrays.flip(x, op.compute_integers(axes)),
    "Roll": lambda op, x, *rest: arrays.roll(x, *[np.ravel(op.compute_integers(n)) for n in rest]),
    "Pack": lambda op, *parts: arrays.stack(parts, op["axis"]),
    "Unpack": lambda op, x: [arrays.select_slice(x, op["axis"], i) for i in range(op["num"])],
    "ConcatV2": lambda op, *parts: arrays.concatenate(parts[:-1], op.compute_integers(parts[-1])),
    "Split": _split_evenly,
    "SplitV": lambda op, x, *rest: _convert_split(x, *map(op.compute_integers, rest)),
    "Slice": _convert_slice,
    "StridedSlice": _slice_strided,
    "Pad": _convert_pad,
    "PadV2": _convert_pad,
    "MirrorPad": _pad_by_mirroring,
    "OneHot": _encode_one_hot,
    "Where": lambda op, x: create_constant(np.argwhere(op.recording.compute_value(x))),
    "GatherV2": lambda op, x, at, axis: _convert_gather(
        x, at, op.compute_integers(axis), op["batch_dims"]
    ),
    "ResourceGather": lambda op, x, at: _convert_gather(x, at, op["batch_dims"], op["batch_dims"]),
    "GatherNd": lambda _, x, indices: arrays.take(x, _locate_slices(x.shape, indices)),
    "ScatterNd": _scatter_into_zeros,
    "TensorScatterUpdate": partial(_convert_scatter, ""),
    "TensorScatterAdd": partial(_convert_scatter, "sum"),
    "TensorScatterMax": partial(_convert_scatter, "max"),
    "TensorScatterMin": partial(_convert_scatter, "min"),
    "UnsortedSegmentSum": _sum_segments,
    "TopKV2": _find_top,
    "TensorListFromTensor": lambda _, x, shape: x,
    "TensorListStack": lambda _, items, shape: items,
    "TensorListReserve": lambda op, shape, count: arrays.broadcast(0, [op.compute_integers(count)]),
    "TensorListGetItem": lambda _, items, index, shape: arrays.take_slices(items, index, 0),
    "TensorListSetItem": _set_list_item,
}
