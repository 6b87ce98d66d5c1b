"""Constructors for shape changes, selection, reductions and indexing, with NumPy's conventions."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.reference.graph.nodes import (
    Kind,
    Node,
    Operand,
    Shape,
    as_float,
    as_node,
    create_constant,
    create_elementwise,
    promote_kinds,
)

Axes: TypeAlias = int | Iterable[int] | None


@dataclass(frozen=True)
class Rearrangement:
    """A hashable call `function(array, *arguments)` that only selects and reorders entries."""

    function: Callable[..., NDArray[Any]]
    arguments: tuple[Any, ...]

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        return self.function(array, *self.arguments)


def rearrange(x: Node, shape: Shape, function: Callable[..., Any], *arguments: Any) -> Node:
    """Return `function(x, *arguments)`, a selection of the entries of `x` that has `shape`."""
    return Node("rearrange", (x,), shape, x.kind, Rearrangement(function, arguments))


def reshape(x: Node, shape: Iterable[int]) -> Node:
    """Return `x` with `shape`, in which one length may be -1."""
    lengths = tuple(map(int, shape))
    if -1 in lengths:
        missing = x.size // max(1, -math.prod(lengths))
        lengths = tuple(missing if length == -1 else length for length in lengths)
    if lengths == x.shape:
        return x
    if x.primitive == "reshape":
        return reshape(x.operands[0], lengths)
    return Node("reshape", (x,), lengths, x.kind)


def broadcast(x: Operand, shape: Iterable[int]) -> Node:
    """Return `x` broadcast to `shape`."""
    node, lengths = as_node(x), tuple(map(int, shape))
    return node if lengths == node.shape else Node("broadcast", (node,), lengths, node.kind)


def expand_dims(x: Node, axis: int) -> Node:
    """Return `x` with a new axis of length 1 at `axis`."""
    axis = int(axis) % (x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Node, permutation: Iterable[int]) -> Node:
    """Return `x` with its axes in the order `permutation`."""
    order = tuple(int(axis) % x.ndim for axis in permutation)
    if order == tuple(range(x.ndim)):
        return x
    return rearrange(x, tuple(x.shape[axis] for axis in order), np.transpose, order)


def move_axis(x: Node, source: int, destination: int) -> Node:
    """Return `x` with the axis `source` moved to `destination`."""
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source)
    return transpose(x, order)


def _slice_array(array: NDArray[Any], axis: int, *bounds: int | None) -> NDArray[Any]:
    return np.asarray(array[(slice(None),) * axis + (slice(*bounds),)])


def slice_axis(
    x: Node, axis: int, start: int | None, stop: int | None, step: int | None = None
) -> Node:
    """Return the entries `start:stop:step` of `x` along `axis`."""
    axis %= x.ndim
    selected = range(x.shape[axis])[start:stop:step]
    if selected == range(x.shape[axis]):
        return x
    shape = (*x.shape[:axis], len(selected), *x.shape[axis + 1 :])
    return rearrange(x, shape, _slice_array, axis, start, stop, step)


def select_slice(x: Node, axis: int, index: int) -> Node:
    """Return the slice of `x` at `index` along `axis`, without that axis."""
    index %= x.shape[axis]
    return reshape(slice_axis(x, axis, index, index + 1), get_reduced_shape(x, axis, False))


def split(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    """Return the consecutive parts of `x` that have `sizes` along `axis`."""
    return [slice_axis(x, axis, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def flip(x: Node, axes: Axes) -> Node:
    """Return `x` reversed along `axes`."""
    return rearrange(x, x.shape, np.flip, normalize_axes(x, axes)) if x.ndim else x


def tile(x: Node, repetitions: Iterable[int]) -> Node:
    """Return `x` repeated along each axis; `repetitions` may be longer than its shape."""
    counts = tuple(map(int, repetitions))
    lengths = (1,) * (len(counts) - x.ndim) + x.shape
    shape = tuple(length * count for length, count in zip(lengths, counts, strict=True))
    return rearrange(x, shape, np.tile, counts)


def roll(x: Node, shifts: Iterable[int], axes: Iterable[int]) -> Node:
    """Return `x` rotated by `shifts` along `axes`, or as a flat array if there are none."""
    return rearrange(x, x.shape, np.roll, tuple(shifts), tuple(axes) or None)


def _unify_kinds(operands: Iterable[Operand]) -> tuple[Kind, tuple[Node, ...]]:
    nodes = tuple(map(as_node, operands))
    kind = promote_kinds(nodes)
    return kind, tuple(map(as_float, nodes)) if kind == "float" else nodes


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    """Return `parts` joined along `axis`."""
    kind, nodes = _unify_kinds(parts)
    shape = list(nodes[0].shape)
    shape[axis] = sum(node.shape[axis] for node in nodes)
    return Node("concatenate", nodes, tuple(shape), kind, axis % len(shape))


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    """Return `parts` joined along a new `axis`."""
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def pad(x: Node, widths: Sequence[Sequence[int]], fill: Operand = 0) -> Node:
    """Return `x` with `widths[axis]` = (before, after) entries of `fill`; negative widths crop."""
    for axis, (before, after) in enumerate(widths):
        x = slice_axis(x, axis, max(0, -before), x.shape[axis] + min(0, after))
        if before > 0 or after > 0:
            head, tail = (
                broadcast(fill, (*x.shape[:axis], max(0, width), *x.shape[axis + 1 :]))
                for width in (before, after)
            )
            x = concatenate([head, x, tail], axis)
    return x


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """Return `if_true` where `condition` is true, and `if_false` elsewhere."""
    kind, branches = _unify_kinds((if_true, if_false))
    return create_elementwise("where", kind, (condition, *branches))


def stop_gradient(x: Node) -> Node:
    """Return `x`, to be treated as a constant in differentiation."""
    return Node("stop_gradient", (x,), x.shape, x.kind) if x.kind == "float" else x


def attach_gradient(x: Node, carrier: Node) -> Node:
    """Return the value of `x` with the derivative of `carrier`, which has the same shape."""
    return Node("attach_gradient", (stop_gradient(x), carrier), x.shape, "float")


def create_range(length: int) -> Node:
    """Return the integers from 0 to `length` - 1."""
    return Node("range", (), (int(length),), "int")


def create_coordinates(shape: Shape, axis: int) -> Node:
    """Return each entry's index along `axis`, in a shape that broadcasts to `shape`."""
    axis %= len(shape)
    return reshape(create_range(shape[axis]), (shape[axis],) + (1,) * (len(shape) - axis - 1))


def create_flat_indices(shape: Shape) -> Node:
    """Return each entry's index in the flattened array of `shape`."""
    return reshape(create_range(math.prod(shape)), shape)


def normalize_axes(x: Node, axes: Axes) -> tuple[int, ...]:
    """Return `axes` of `x` as sorted non-negative integers; None stands for all of them."""
    if axes is None or x.ndim == 0:
        return tuple(range(x.ndim))
    listed = axes if isinstance(axes, Iterable) else (axes,)
    return tuple(sorted({int(axis) % x.ndim for axis in listed}))


def get_reduced_shape(x: Node, axes: Axes, keepdims: bool) -> Shape:
    """Return the shape of a reduction of `x` over `axes`."""
    reduced = normalize_axes(x, axes)
    if keepdims:
        return tuple(1 if axis in reduced else length for axis, length in enumerate(x.shape))
    return tuple(length for axis, length in enumerate(x.shape) if axis not in reduced)


def reduce_sum(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the sum of `x` over `axes`."""
    kind: Kind = "float" if x.kind == "float" else "int"
    total = Node("sum", (x,), get_reduced_shape(x, axes, True), kind, normalize_axes(x, axes))
    return reshape(total, get_reduced_shape(x, axes, keepdims))


def reduce_rows(function: Callable[[Node], Node], x: Node, axes: Axes, keepdims: bool) -> Node:
    """Return the reduction of `x` over `axes` by `function`, which reduces a last axis."""
    reduced = normalize_axes(x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    row_length = math.prod(x.shape[axis] for axis in reduced)
    rows = reshape(transpose(x, (*kept, *reduced)), (*(x.shape[axis] for axis in kept), row_length))
    return reshape(function(rows), get_reduced_shape(x, axes, keepdims))


def reduce_max(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the maximum of `x` over `axes`."""

    def maximize_rows(rows: Node) -> Node:
        return Node("max", (rows,), (*rows.shape[:-1], 1), rows.kind)

    return reduce_rows(maximize_rows, x, axes, keepdims)


def argmax(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the index of the first maximum of `x` over `axes`."""

    def search_rows(rows: Node) -> Node:
        return Node("argmax", (as_float(rows),), (*rows.shape[:-1], 1), "int")

    return reduce_rows(search_rows, x, axes, keepdims)


def argsort(x: Node, axis: int = -1, is_stable: bool = True) -> Node:
    """Return the indices that sort `x` along `axis`. Unless `is_stable`, ties have no set order."""
    rows = as_float(move_axis(x, axis, -1))
    return move_axis(Node("argsort", (rows,), rows.shape, "int", is_stable), -1, axis)


def cumsum(x: Node, axis: int) -> Node:
    """Return the cumulative sum of `x` along `axis`."""
    if x.ndim == 0:
        return x
    return Node("cumsum", (x,), x.shape, "float" if x.kind == "float" else "int", axis % x.ndim)


def matmul(left: Node, right: Node) -> Node:
    """Return the product of two matrices, or of two stacks of matrices that broadcast."""
    if promote_kinds((left, right)) != "float":
        return reduce_sum(expand_dims(left, -1) * expand_dims(right, -3), -2)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    return Node("matmul", (as_float(left), as_float(right)), shape, "float")


def take(x: Node, indices: Node) -> Node:
    """Return the entries of the flattened `x` at `indices`, which are clipped to its size."""
    return Node("take", (reshape(x, (x.size,)), indices), indices.shape, x.kind)


def sum_at(updates: Node, indices: Node, shape: Shape) -> Node:
    """Return zeros of `shape` plus `updates` at the flat `indices`: the transpose of `take`."""
    operands = broadcast(updates, indices.shape), indices
    kind: Kind = "float" if updates.kind == "float" else "int"
    return reshape(Node("sum_at", operands, (math.prod(shape),), kind), shape)


def compute_indices(function: Callable[..., Any], shape: Shape, *operands: Node) -> Node:
    """Return the integers of `shape` that `function` computes from whole integer arrays."""
    return Node("indices", operands, shape, "int", function)


def put(x: Node, indices: Node, updates: Operand) -> Node:
    """Return `x` with `updates` at the flat `indices`. An index out of range is ignored."""

    def find_sources(targets: NDArray[np.int64]) -> NDArray[np.int64]:
        sources, targets = np.arange(x.size), targets.ravel()
        is_valid = (targets >= 0) & (targets < x.size)
        sources[targets[is_valid]] = x.size + np.flatnonzero(is_valid)
        return sources.reshape(x.shape)

    flat_updates = reshape(broadcast(updates, indices.shape), (indices.size,))
    candidates = concatenate([reshape(x, (x.size,)), flat_updates])
    return take(candidates, compute_indices(find_sources, x.shape, indices))


def ravel_coordinates(coordinates: Sequence[Operand], shape: Shape) -> Node:
    """Return the flat indices in `shape` of `coordinates`, which hold one array for each axis."""
    indices = create_constant(0)
    for coordinate, length in zip(coordinates, shape, strict=True):
        indices = indices * length + coordinate
    return indices


def get_indices_along_axis(shape: Shape, indices: Node, axis: int) -> Node:
    """Return the flat indices in `shape` of the entries that `indices` select along `axis`."""
    if not shape:
        return indices
    coordinates = [create_coordinates(indices.shape, other) for other in range(len(shape))]
    coordinates[axis] = indices
    return ravel_coordinates(coordinates, shape)


def take_along_axis(x: Node, indices: Node, axis: int) -> Node:
    """Return the entries of `x` that `indices`, of the same rank, select along `axis`."""
    return take(x, get_indices_along_axis(x.shape, indices, axis))


def take_slices(x: Node, indices: Node, axis: int) -> Node:
    """Return the slices of `x` at `indices` along `axis`, as `np.take` does."""
    axis %= x.ndim
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    lengths = math.prod(before), x.shape[axis], math.prod(after)
    coordinates = [create_coordinates(lengths, 0), reshape(indices, (indices.size, 1))]
    flat_indices = ravel_coordinates([*coordinates, create_coordinates(lengths, 2)], lengths)
    return reshape(take(x, flat_indices), (*before, *indices.shape, *after))


def validate_indices(indices: Node, length: int) -> Node:
    """Return `indices`, undefined where they are outside [0, `length`)."""
    undefined = Node("to_integer", (create_constant(np.nan),), (), "int")
    return where((indices >= 0) & (indices < length), indices, undefined)


def wrap_negative_indices(indices: Node, length: int) -> Node:
    """Return `indices` with the negative ones counted from `length`, and validated."""
    return validate_indices(where(indices < 0, indices + length, indices), length)
