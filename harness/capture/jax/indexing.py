"""Rules for XLA's gather, scatter and dynamic slices, as flat indices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.nodes import Node, Shape, create_constant


def _locate_windows(
    shape: Shape, indices: Node, result_shape: Shape, numbers: Sequence[Sequence[int]]
) -> tuple[Node, Node]:
    """Return the flat indices in `shape` of a gather's result, and which windows are in bounds.

    `numbers` are the dimension numbers of a gather or a scatter, whose fields correspond.
    """
    window_axes, collapsed_axes, indexed_axes, batch_axes, index_batch_axes = (*numbers, (), ())[:5]
    outer_axes = [axis for axis in range(len(result_shape)) if axis not in window_axes]
    outer_shape = [1 if axis in window_axes else n for axis, n in enumerate(result_shape)]
    remaining_window_axes = iter(window_axes)
    coordinates, is_in_bounds = [], create_constant(True)
    for axis, length in enumerate(shape):
        coordinate, window_length = create_constant(0), 1
        if axis in batch_axes:
            outer_axis = outer_axes[index_batch_axes[list(batch_axes).index(axis)]]
            coordinate = arrays.create_coordinates(result_shape, outer_axis)
        elif axis not in collapsed_axes:
            window_axis = next(remaining_window_axes)
            coordinate = arrays.create_coordinates(result_shape, window_axis)
            window_length = result_shape[window_axis]
        if axis in indexed_axes:
            column = list(indexed_axes).index(axis)
            start = arrays.reshape(arrays.slice_axis(indices, -1, column, column + 1), outer_shape)
            is_in_bounds = is_in_bounds & (start >= 0) & (start <= length - window_length)
            coordinate = coordinate + ops.clip(start, 0, length - window_length)
        coordinates.append(coordinate)
    flat_indices = arrays.ravel_coordinates(coordinates, shape)
    return arrays.broadcast(flat_indices, result_shape), is_in_bounds


def _convert_gather(
    x: Node, indices: Node, *, dimension_numbers: Any, slice_sizes: Shape, mode: Any, **options: Any
) -> Node:
    window_axes, collapsed_axes, _, batch_axes = (*dimension_numbers, ())[:4]
    removed_axes = (*collapsed_axes, *batch_axes)
    windows = iter(n for axis, n in enumerate(slice_sizes) if axis not in removed_axes)
    outer = iter(indices.shape[:-1])
    rank = len(window_axes) + indices.ndim - 1
    shape = tuple(int(next(windows if axis in window_axes else outer)) for axis in range(rank))
    flat_indices, is_in_bounds = _locate_windows(x.shape, indices, shape, dimension_numbers)
    result = arrays.take(x, flat_indices)
    if mode.name != "FILL_OR_DROP":
        return result
    return where(is_in_bounds, result, create_constant(options["fill_value"], x.kind))


def _convert_scatter(
    combine: str, x: Node, indices: Node, updates: Node, *, dimension_numbers: Any, **options: Any
) -> Node:
    if not combine and options["update_jaxpr"] is not None and options["update_jaxpr"].eqns:
        raise UnsupportedOptionError("a scatter that applies a function")
    targets, is_in_bounds = _locate_windows(x.shape, indices, updates.shape, dimension_numbers)
    if options["mode"].name != "CLIP":
        targets = where(is_in_bounds, targets, x.size)
    if not combine:
        return arrays.put(x, targets, updates)
    # The dropped updates go to an extra entry.
    extended = arrays.pad(arrays.reshape(x, (x.size,)), [(0, 1)])
    combined = ops.reduce_at(combine, extended, targets, updates)
    return arrays.reshape(arrays.slice_axis(combined, 0, 0, x.size), x.shape)


def _locate_slice(shape: Shape, starts: Sequence[Node], sizes: Shape) -> Node:
    coordinates = [
        ops.clip(start, 0, shape[axis] - sizes[axis]) + arrays.create_coordinates(sizes, axis)
        for axis, start in enumerate(starts)
    ]
    return arrays.ravel_coordinates(coordinates, shape)


RULES: dict[str, Callable[..., Node]] = {
    "gather": _convert_gather,
    "scatter": partial(_convert_scatter, ""),
    "scatter-add": partial(_convert_scatter, "sum"),
    "scatter-sub": lambda x, at, updates, **options: _convert_scatter(
        "sum", x, at, -updates, **options
    ),
    "scatter-mul": partial(_convert_scatter, "prod"),
    "scatter-max": partial(_convert_scatter, "max"),
    "scatter-min": partial(_convert_scatter, "min"),
    "dynamic_slice": lambda x, *starts, slice_sizes, **_: arrays.take(
        x, _locate_slice(x.shape, starts, slice_sizes)
    ),
    "dynamic_update_slice": lambda x, update, *starts, **_: arrays.put(
        x, _locate_slice(x.shape, starts, update.shape), update
    ),
}
