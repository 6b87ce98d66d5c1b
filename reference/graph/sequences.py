"""Convolution and the connectionist temporal classification (CTC) loss, from the primitives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.nodes import Node, Operand, Shape, as_float


def _select_windows(
    array: NDArray[Any], extents: Shape, strides: Shape, dilations: Shape
) -> NDArray[Any]:
    axes = tuple(range(array.ndim - len(extents), array.ndim))
    windows = np.lib.stride_tricks.sliding_window_view(array, extents, axes)
    key: Any = ..., *[slice(None, None, step) for step in (*strides, *dilations)]
    return np.asarray(windows[key])


def extract_windows(
    x: Node, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Node:
    """Return the sliding windows over the last axes of `x`, with the window's axes appended."""
    extents = tuple((size - 1) * step + 1 for size, step in zip(window, dilations, strict=True))
    arguments = extents, tuple(strides), tuple(dilations)
    shape = _select_windows(np.broadcast_to(0, x.shape), *arguments).shape
    return arrays.rearrange(x, shape, _select_windows, *arguments)


def space_entries(x: Node, steps: Sequence[int], fill: Operand = 0) -> Node:
    """Return `x` with `steps[axis]` − 1 entries of `fill` between neighbours on each axis."""
    for axis, step in enumerate(steps):
        if step > 1 and x.shape[axis]:
            widths = [(0, (step - 1) * (other == axis + 1)) for other in range(x.ndim + 1)]
            spaced = arrays.pad(arrays.expand_dims(x, axis + 1), widths, fill)
            spaced = arrays.reshape(spaced, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
            x = arrays.slice_axis(spaced, axis, 0, 1 - step)
    return x


def convolve(
    x: Node,
    weight: Node,
    strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilations: Sequence[int],
    group_count: int,
) -> Node:
    """Return the cross-correlation of `x` (batch, channels, ...) with `weight` (out, in, ...)."""
    rank = x.ndim - 2
    padded = arrays.pad(x, [(0, 0), (0, 0), *padding])
    grouped = arrays.reshape(padded, (x.shape[0], group_count, -1, *padded.shape[2:]))
    windows = extract_windows(grouped, weight.shape[2:], strides, dilations)
    filters = arrays.reshape(weight, (group_count, -1, *weight.shape[1:]))
    summed = range(2, rank + 3), (2, *range(rank + 3, 2 * rank + 3))
    product = arrays.move_axis(ops.contract(filters, windows, summed, ((0,), (1,))), 2, 0)
    return arrays.reshape(product, (x.shape[0], weight.shape[0], *product.shape[3:]))


def compute_ctc_loss(
    log_probs: Node, targets: Node, input_lengths: Node, target_lengths: Node, blank: int
) -> Node:
    """Return the CTC losses for `log_probs` (time, batch, class) and padded `targets`."""
    step_count, batch_size, _ = log_probs.shape
    # The states alternate between the blank and the target's labels.
    states = arrays.create_range(2 * targets.shape[1] + 1)
    label_positions = ops.floor_divide(states, 2)
    state_counts = arrays.expand_dims(2 * target_lengths + 1, -1)
    is_label = (states > 2 * label_positions) & (states < state_counts)
    labels = where(is_label, arrays.take_slices(targets, label_positions, 1), blank)

    def shift_states(x: Node, distance: int) -> Node:
        return arrays.pad(x, [(0, 0), (distance, -distance)], 0)

    can_skip = is_label & ops.not_equal(labels, shift_states(labels, 2))
    all_labels = arrays.broadcast(labels, (step_count, *labels.shape))
    emissions = arrays.take_along_axis(log_probs, all_labels, -1)
    # Each step is scaled by its largest emission, which keeps the recursion within float64.
    shifts = ops.compute_shift(emissions, -1)
    is_active = arrays.create_coordinates(shifts.shape, 0) < arrays.reshape(input_lengths, (-1, 1))
    weights = ops.exp(emissions - shifts)
    forward = as_float(arrays.broadcast(ops.equal(states, 0), labels.shape))
    for step in range(step_count):
        total = forward + shift_states(forward, 1) + where(can_skip, shift_states(forward, 2), 0)
        step_weights = arrays.select_slice(weights, 0, step)
        forward = where(arrays.expand_dims(input_lengths, -1) > step, total * step_weights, forward)
    is_final = (states < state_counts) & (states >= state_counts - 2)
    log_scale = arrays.reshape(arrays.reduce_sum(where(is_active, shifts, 0), 0), (batch_size,))
    return -ops.log(arrays.reduce_sum(where(is_final, forward, 0), -1)) - log_scale
