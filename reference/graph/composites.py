"""Mathematical functions that are defined in terms of the primitives, and need no rules."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cumulant.reference.graph import arrays
from cumulant.reference.graph.arrays import Axes, reduce_sum, slice_axis, where
from cumulant.reference.graph.functions import PI, SQRT_2
from cumulant.reference.graph.nodes import (
    Kind,
    Node,
    Operand,
    apply_discrete,
    apply_function,
    as_float,
    as_node,
    compare,
    compute_order,
    create_elementwise,
    promote_kinds,
)

exp = partial(apply_function, "exp")
expm1 = partial(apply_function, "expm1")
log = partial(apply_function, "log")
log1p = partial(apply_function, "log1p")
sqrt = partial(apply_function, "sqrt")
square = partial(apply_function, "square")
sigmoid = partial(apply_function, "sigmoid")
softplus = partial(apply_function, "softplus")
lgamma = partial(apply_function, "lgamma")
logaddexp = partial(apply_function, "logaddexp")
maximum = partial(apply_function, "maximum")
equal = partial(compare, np.equal)
not_equal = partial(compare, np.not_equal)

_LARGEST_UNROLLED_EXPONENT = 16


def convert_kind(x: Operand, kind: Kind) -> Node:
    """Return `x` cast to `kind`. A float is truncated toward zero."""
    node = as_node(x)
    if kind == node.kind:
        return node
    if kind == "float":
        return as_float(node)
    if kind == "bool":
        return not_equal(node, 0)
    if node.kind == "bool":
        return node + 0
    return create_elementwise("to_integer", "int", [trunc(node)])


def minimum(x: Operand, y: Operand) -> Node:
    """Return the smaller of `x` and `y`."""
    return -maximum(-as_node(x), -as_node(y))


def absolute(x: Node) -> Node:
    """Return |`x`|."""
    return maximum(x, -x)


def sign(x: Node) -> Node:
    """Return -1, 0 or 1, of the kind of `x`."""
    return convert_kind(compute_order(x, 0), x.kind)


def clip(x: Node, lower: "Operand | None", upper: "Operand | None") -> Node:
    """Return `x` limited to [`lower`, `upper`]; None is no limit."""
    x = x if lower is None else maximum(x, lower)
    return x if upper is None else minimum(x, upper)


def is_nan(x: Node) -> Node:
    """Return where `x` is undefined in the extended reals."""
    return not_equal(x, x)


def is_infinite(x: Node) -> Node:
    """Return where `x` is infinite."""
    return where(is_nan(x), False, equal(x, math.inf) | equal(x, -math.inf))


def is_finite(x: Node) -> Node:
    """Return where `x` is defined and finite."""
    return ~(is_nan(x) | is_infinite(x))


def floor(x: Node) -> Node:
    """Return the largest integer that is at most `x`."""
    return apply_function("floor", x) if x.kind == "float" else x


def ceil(x: Node) -> Node:
    """Return the smallest integer that is at least `x`."""
    return -floor(-x)


def trunc(x: Node) -> Node:
    """Return `x` rounded toward zero."""
    return where(x < 0, ceil(x), floor(x))


def round_half_even(x: Node) -> Node:
    """Return the integer nearest to `x`, and the even one at a tie."""
    up, down = floor(x + 0.5), ceil(x - 0.5)
    return where(equal(up, 2 * floor(up * 0.5)), up, down) if x.kind == "float" else x


def floor_divide(x: Operand, y: Operand) -> Node:
    """Return `x` / `y`, rounded down."""
    if promote_kinds(map(as_node, (x, y))) != "float":
        return apply_discrete(np.floor_divide, "int", x, y)
    return floor(as_node(x) / y)


def truncate_divide(x: Operand, y: Operand) -> Node:
    """Return `x` / `y`, rounded toward zero."""
    if promote_kinds(map(as_node, (x, y))) != "float":
        return floor_divide(x - apply_discrete(np.fmod, "int", x, y), y)
    return trunc(as_node(x) / y)


def power(x: Operand, y: Operand) -> Node:
    """Return `x` to the power `y`."""
    base, exponent = as_node(x), as_node(y)
    if exponent.primitive == "constant" and exponent.shape == () and base.kind == "float":
        value = float(exponent.parameter)
        if value == 0.5:
            return sqrt(base)
        if value.is_integer() and 1 <= value <= _LARGEST_UNROLLED_EXPONENT:
            if value == 1:
                return base
            return power(base, value - 1) * base if value % 2 else square(power(base, value // 2))
    return apply_function("power", base, exponent)


def xlogy(x: Operand, y: Operand) -> Node:
    """Return `x` * log(`y`), which is 0 where `x` is."""
    return apply_function("product", x, log(y))


def xlog1py(x: Operand, y: Operand) -> Node:
    """Return `x` * log(1 + `y`), which is 0 where `x` is."""
    return apply_function("product", x, log1p(y))


def compute_relative_entropy(p: Node, q: Node) -> Node:
    """Return `p` * log(`p` / `q`), which is 0 where `p` is and infinite outside the domain."""
    return where((p < 0) | (q < 0), math.inf, xlogy(p, p) - xlogy(p, q))


def logit(p: Node) -> Node:
    """Return log(`p` / (1 - `p`))."""
    return log(p) - log1p(-p)


def log_sigmoid(x: Node) -> Node:
    """Return log(sigmoid(`x`))."""
    return -softplus(-x)


def ndtr(x: Node) -> Node:
    """Return the standard normal distribution function at `x`."""
    return apply_function("erfc", -x / SQRT_2) * 0.5


def ndtri(p: Node) -> Node:
    """Return the standard normal quantile of `p`."""
    return -SQRT_2 * apply_function("erfcinv", 2 * p)


def betaln(a: Node, b: Node) -> Node:
    """Return the logarithm of the beta function."""
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def hypot(x: Node, y: Node) -> Node:
    """Return the length of the vector (`x`, `y`)."""
    return sqrt(square(x) + square(y))


def atan2(y: Node, x: Node) -> Node:
    """Return the angle of the point (`x`, `y`)."""
    radius = hypot(x, y)
    reflected = where(y < 0, -PI, PI) - 2 * apply_function("atan", y / (radius - x))
    return where(x < 0, reflected, 2 * apply_function("atan", y / (radius + x)))


def elu(x: Node, alpha: Operand = 1.0) -> Node:
    """Return `x` where it is positive, and `alpha` * (exp(`x`) - 1) elsewhere."""
    return where(x > 0, x, alpha * expm1(x))


def compute_shift(x: Node, axes: Axes) -> Node:
    """Return constants whose subtraction from `x` keeps its exponentials within float64."""
    return apply_function("center", arrays.stop_gradient(arrays.reduce_max(x, axes, True)))


def logsumexp(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return log(sum(exp(`x`))) over `axes`."""
    shift = compute_shift(x, axes)
    total = shift + log(reduce_sum(exp(x - shift), axes, True))
    return arrays.reshape(total, arrays.get_reduced_shape(x, axes, keepdims))


def log_softmax(x: Node, axes: Axes = -1) -> Node:
    """Return `x` - logsumexp(`x`) over `axes`."""
    shifted = x - compute_shift(x, axes)
    return shifted - log(reduce_sum(exp(shifted), axes, True))


def softmax(x: Node, axes: Axes = -1) -> Node:
    """Return exp(`x`), normalized over `axes`."""
    return exp(log_softmax(x, axes))


def reduce_mean(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the mean of `x` over `axes`."""
    count = math.prod(x.shape[axis] for axis in arrays.normalize_axes(x, axes))
    return reduce_sum(x, axes, keepdims) / count


def reduce_variance(x: Node, axes: Axes, keepdims: bool, correction: float = 0) -> Node:
    """Return the sum of squared deviations over `axes`, divided by their count - `correction`."""
    count = math.prod(x.shape[axis] for axis in arrays.normalize_axes(x, axes))
    deviations = x - reduce_mean(x, axes, True)
    return reduce_sum(square(deviations), axes, keepdims) / max(0, count - correction)


def reduce_min(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the minimum of `x` over `axes`."""
    return -arrays.reduce_max(-x, axes, keepdims)


def reduce_any(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return whether `x` has a nonzero entry over `axes`."""
    return reduce_sum(convert_kind(x, "bool"), axes, keepdims) > 0


def reduce_all(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return whether `x` has only nonzero entries over `axes`."""
    return ~reduce_any(~convert_kind(x, "bool"), axes, keepdims)


def reduce_product(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the product of `x` over `axes`."""

    def multiply_rows(rows: Node) -> Node:
        while rows.shape[-1] != 1:
            half = max(1, (rows.shape[-1] + 1) // 2)
            widths = [(0, 0)] * (rows.ndim - 1) + [(0, 2 * half - rows.shape[-1])]
            rows = arrays.pad(rows, widths, 1)
            rows = slice_axis(rows, -1, 0, half) * slice_axis(rows, -1, half, None)
        return rows

    return arrays.reduce_rows(multiply_rows, x, axes, keepdims)


def vector_norm(x: Node, order: float, axes: Axes = None, keepdims: bool = False) -> Node:
    """Return the `order`-norm of `x` over `axes`."""
    if order == 0:
        return as_float(reduce_sum(not_equal(x, 0), axes, keepdims))
    if math.isinf(order):
        return (arrays.reduce_max if order > 0 else reduce_min)(absolute(x), axes, keepdims)
    total = reduce_sum(power(x if order % 2 == 0 else absolute(x), order), axes, keepdims)
    return power(total, 1 / order if order in (1, 2) else 1 / as_float(order))


def scan_axis(combine: Callable[[Node, Node], Node], x: Node, axis: int) -> Node:
    """Return the cumulative results of the associative `combine` along `axis` of `x`."""
    distance = 1
    while x.ndim and distance < x.shape[axis]:
        tail = combine(slice_axis(x, axis, 0, -distance), slice_axis(x, axis, distance, None))
        x = arrays.concatenate([slice_axis(x, axis, 0, distance), tail], axis)
        distance *= 2
    return x


def contract(
    x: Node, y: Node, contracted: Sequence[Sequence[int]], batch: Sequence[Sequence[int]]
) -> Node:
    """Return the sum of `x` * `y` over the `contracted` axes of each.

    The result's axes are the `batch` axes, then the other axes of `x`, then those of `y`.
    """
    matrices, free_shapes = [], []
    batch_shape = [x.shape[axis] for axis in batch[0]]
    for operand, summed, shared in zip((x, y), contracted, batch, strict=True):
        free = [axis for axis in range(operand.ndim) if axis not in (*summed, *shared)]
        free_shapes.append([operand.shape[axis] for axis in free])
        lengths = math.prod(free_shapes[-1]), math.prod(operand.shape[axis] for axis in summed)
        ordered = arrays.transpose(operand, (*shared, *free, *summed))
        matrices.append(arrays.reshape(ordered, (*batch_shape, *lengths)))
    product = arrays.matmul(matrices[0], arrays.move_axis(matrices[1], -1, -2))
    return arrays.reshape(product, (*batch_shape, *free_shapes[0], *free_shapes[1]))


def reduce_at(combine: str, x: Node, indices: Node, updates: Node) -> Node:
    """Return `x` combined with `updates` at the flat `indices` by "sum", "prod", "max" or "min"."""
    if combine == "sum":
        return x + arrays.sum_at(updates, indices, x.shape)
    targets = arrays.reshape(arrays.create_range(x.size), (x.size, 1))
    is_target = equal(targets, arrays.reshape(indices, (-1,)))
    flat_updates = arrays.reshape(arrays.broadcast(updates, indices.shape), (-1,))
    originals = arrays.reshape(x, (x.size, 1))
    terms = where(is_target, flat_updates, 1 if combine == "prod" else originals)
    reduction = {"prod": reduce_product, "max": arrays.reduce_max, "min": reduce_min}[combine]
    return arrays.reshape(reduction(arrays.concatenate([originals, terms], 1), 1), x.shape)


def remainder(x: Operand, y: Operand) -> Node:
    """Return the remainder of `x` / `y` that has the sign of `y`."""
    return x - floor_divide(x, y) * y


def fmod(x: Operand, y: Operand) -> Node:
    """Return the remainder of `x` / `y` that has the sign of `x`."""
    return x - truncate_divide(x, y) * y


def sort_with_indices(x: Node, axis: int, descending: bool, is_stable: bool) -> tuple[Node, Node]:
    """Return `x` sorted along `axis`, and the indices that sort it."""
    order = arrays.argsort(-x if descending else x, axis, is_stable)
    return arrays.take_along_axis(x, order, axis), order
