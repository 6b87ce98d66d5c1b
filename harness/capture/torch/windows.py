"""Rules for aten's convolutions and average pools. torch decomposes its other pools."""

from collections.abc import Sequence
from functools import partial

from cumulant.harness.capture.torch.rules import Rule
from cumulant.reference.graph import arrays
from cumulant.reference.graph.nodes import Node, Shape, as_float
from cumulant.reference.graph.sequences import convolve, extract_windows, space_entries


def _expand_sizes(sizes: Sequence[int], rank: int) -> list[int]:
    """Return `sizes` for `rank` axes. torch accepts one size for all of them."""
    return [*sizes] * (rank // len(sizes))


def _transpose_filters(weight: Node, group_count: int) -> Node:
    """Return the filters of the convolution that is the transpose of the one with `weight`."""
    grouped = arrays.reshape(weight, (group_count, -1, *weight.shape[1:]))
    swapped = arrays.move_axis(grouped, 1, 2)
    return arrays.flip(arrays.reshape(swapped, (-1, *swapped.shape[2:])), range(2, weight.ndim))


def _convert_convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool = False,
    output_padding: Sequence[int] = (0,),
    groups: int = 1,
) -> Node:
    rank = x.ndim - 2
    stride, padding, dilation, output_padding = (
        _expand_sizes(sizes, rank) for sizes in (stride, padding, dilation, output_padding)
    )
    widths = [(width, width) for width in padding]
    if transposed:
        x, stride = space_entries(x, [1, 1, *stride]), [1] * rank
        axes = zip(weight.shape[2:], dilation, padding, output_padding, strict=True)
        widths = [
            ((size - 1) * step - width, (size - 1) * step - width + extra)
            for size, step, width, extra in axes
        ]
        weight = _transpose_filters(weight, groups)
    result = convolve(x, weight, stride, widths, dilation, groups)
    return result if bias is None else result + arrays.reshape(bias, (-1,) + (1,) * rank)


def _average_windows(
    rank: int,
    x: Node,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    count_include_pad: bool = True,
    divisor_override: int = 0,
    result_shape: Shape = (),
) -> Node:
    window, stride, padding = (
        _expand_sizes(sizes, rank) for sizes in (window, stride or window, padding)
    )
    lengths, batch_widths = x.shape[-rank:], [(0, 0)] * (x.ndim - rank)
    # With ceil_mode, the last window ends beyond the padding, where nothing is counted.
    axes = zip(result_shape[-rank:], stride, window, lengths, padding, strict=True)
    overhangs = [
        (0, (n - 1) * step + size - length - 2 * width) for n, step, size, length, width in axes
    ]

    def sum_windows(values: Node, fill: int) -> Node:
        padded = arrays.pad(values, [*batch_widths, *((width, width) for width in padding)], fill)
        padded = arrays.pad(padded, [*batch_widths, *overhangs])
        windows = extract_windows(padded, window, stride, [1] * rank)
        return arrays.reduce_sum(windows, range(x.ndim, x.ndim + rank))

    ones = arrays.broadcast(as_float(1), (1,) * len(batch_widths) + lengths)
    return sum_windows(x, 0) / (divisor_override or sum_windows(ones, int(count_include_pad)))


RULES: dict[str, Rule] = {
    "convolution": _convert_convolution,
    "avg_pool2d": partial(_average_windows, 2),
    "avg_pool3d": partial(_average_windows, 3),
}
