"""Rules for TensorFlow's convolutions and pools."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.harness.capture.tensorflow.operation import OperationContext, Rule
from cumulant.reference.graph import arrays
from cumulant.reference.graph.nodes import Node, as_float
from cumulant.reference.graph.sequences import convolve, extract_windows


def _get_axis_order(op: OperationContext) -> list[int]:
    """Return the axes of the operand in the order batch, channel, then the spatial ones."""
    names = op["data_format"].decode()
    if "_" in names:
        raise UnsupportedOptionError(f"data_format={names}")
    return [0, names.index("C"), *(axis for axis, name in enumerate(names) if name not in "NC")]


def _get_sizes(op: OperationContext, name: str) -> list[int]:
    """Return the attribute `name`, which has a size for each axis, in the order of the axes."""
    return [op[name][axis] for axis in _get_axis_order(op)]


def _get_padding(op: OperationContext, x: Node, extents: Sequence[int]) -> list[tuple[int, int]]:
    """Return the widths before and after each ordered axis of `x`, for windows of `extents`."""
    if op["padding"] == b"EXPLICIT":
        widths = op["explicit_paddings"]
        return [(widths[2 * axis], widths[2 * axis + 1]) for axis in _get_axis_order(op)]
    axes = zip(x.shape, extents, _get_sizes(op, "strides"), strict=True)
    totals = [
        max(extent - 1 - (length - 1) % stride, 0) if op["padding"] == b"SAME" else 0
        for length, extent, stride in axes
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _order_axes(rule: Callable[..., Node]) -> Rule:
    """Return `rule` with its first operand and its result in the order of `_get_axis_order`."""

    def apply_rule(op: OperationContext, x: Node, *others: Node) -> Node:
        order = _get_axis_order(op)
        return arrays.transpose(rule(op, arrays.transpose(x, order), *others), np.argsort(order))

    return apply_rule


def _convert_convolution(op: OperationContext, x: Node, filters: Node) -> Node:
    rank, dilations = x.ndim - 2, _get_sizes(op, "dilations")[2:]
    weight = arrays.transpose(filters, (rank + 1, rank, *range(rank)))
    extents = [
        (size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilations, strict=True)
    ]
    padding, strides = _get_padding(op, x, [1, 1, *extents])[2:], _get_sizes(op, "strides")[2:]
    return convolve(x, weight, strides, padding, dilations, x.shape[1] // weight.shape[1])


def _convolve_depthwise(op: OperationContext, x: Node, filters: Node) -> Node:
    return _convert_convolution(op, x, arrays.reshape(filters, (*filters.shape[:2], 1, -1)))


def _reduce_windows(
    op: OperationContext, x: Node, function: Callable[..., Node], fill: Any
) -> Node:
    window = _get_sizes(op, "ksize")
    padded = arrays.pad(x, _get_padding(op, x, window), fill)
    windows = extract_windows(padded, window, _get_sizes(op, "strides"), [1] * x.ndim)
    return function(windows, range(x.ndim, 2 * x.ndim))


def _average_windows(op: OperationContext, x: Node) -> Node:
    ones = arrays.broadcast(as_float(1), x.shape)
    totals, counts = (_reduce_windows(op, values, arrays.reduce_sum, 0) for values in (x, ones))
    return totals / counts


def _maximize_windows(op: OperationContext, x: Node) -> Node:
    return _reduce_windows(op, x, arrays.reduce_max, -np.inf)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["Conv2D", "Conv3D"], _order_axes(_convert_convolution)),
    "DepthwiseConv2dNative": _order_axes(_convolve_depthwise),
    **dict.fromkeys(["AvgPool", "AvgPool3D"], _order_axes(_average_windows)),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], _order_axes(_maximize_windows)),
}
