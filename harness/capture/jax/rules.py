"""Rules for JAX's primitives. Each takes the operands by position and the parameters by name."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.harness.capture.jax import indexing
from cumulant.reference.graph import arrays, linear_algebra
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.common_names import BINARY_FUNCTIONS, UNARY_FUNCTIONS
from cumulant.reference.graph.functions import PI
from cumulant.reference.graph.nodes import Node, apply_discrete, apply_function
from cumulant.reference.graph.sequences import convolve, extract_windows, space_entries

Rule = Callable[..., Any]


def _ignore_parameters(function: Callable[..., Node]) -> Rule:
    return lambda *operands, **_: function(*operands)


def _wrap_reduction(function: Callable[..., Node]) -> Rule:
    return lambda x, *, axes, **_: function(x, axes)


def _wrap_cumulative(function: Callable[[Node, int], Node]) -> Rule:
    def accumulate_axis(x: Node, *, axis: int, reverse: bool, **_: Any) -> Node:
        return (
            arrays.flip(function(arrays.flip(x, axis), axis), axis)
            if reverse
            else function(x, axis)
        )

    return accumulate_axis


def _wrap_pooling(function: Callable[..., Node], fill: float) -> Rule:
    def pool_windows(
        x: Node, *, window_dimensions: Any, window_strides: Any, padding: Any, **rest: Any
    ) -> Node:
        padded = arrays.pad(space_entries(x, rest["base_dilation"], fill), padding, fill)
        windows = extract_windows(
            padded, window_dimensions, window_strides, rest["window_dilation"]
        )
        return function(windows, range(x.ndim, 2 * x.ndim))

    return pool_windows


def _select_case(index: Node, *cases: Node, **_: Any) -> Node:
    result = cases[0]
    for position, case in enumerate(cases[1:], 1):
        result = where(index if index.kind == "bool" else ops.equal(index, position), case, result)
    return result


def _broadcast_in_dim(x: Node, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Node:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = arrays.transpose(x, np.argsort(broadcast_dimensions))
    return arrays.reshape(x, [lengths.get(axis, 1) for axis in range(len(shape))])


def _convert_reshape(x: Node, *, new_sizes: Any, dimensions: Any, **_: Any) -> Node:
    return arrays.reshape(x if dimensions is None else arrays.transpose(x, dimensions), new_sizes)


def _convert_squeeze(x: Node, *, dimensions: Any, **_: Any) -> Node:
    return arrays.reshape(x, arrays.get_reduced_shape(x, dimensions, False))


def _convert_slice(
    x: Node, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any
) -> Node:
    for axis in range(x.ndim):
        step = strides[axis] if strides else 1
        x = arrays.slice_axis(x, axis, start_indices[axis], limit_indices[axis], step)
    return x


def _convert_pad(x: Node, fill: Node, *, padding_config: Any, **_: Any) -> Node:
    x = space_entries(x, [interior + 1 for _, _, interior in padding_config], fill)
    return arrays.pad(x, [widths[:2] for widths in padding_config], fill)


def _convert_sort(
    *operands: Node, dimension: int, is_stable: bool, num_keys: int, **_: Any
) -> list[Node]:
    results = list(operands)
    for key in reversed(range(num_keys)):
        order = arrays.argsort(results[key], dimension, is_stable or key < num_keys - 1)
        results = [arrays.take_along_axis(result, order, dimension) for result in results]
    return results


def _find_top(x: Node, *, k: int, axis: int = -1, is_stable: bool = True, **_: Any) -> list[Node]:
    results = ops.sort_with_indices(x, axis, True, is_stable)
    return [arrays.slice_axis(result, axis, 0, k) for result in results]


def _solve_triangular(matrix: Node, right: Node, **options: Any) -> Node:
    transpose = linear_algebra.transpose_matrices
    is_lower, is_left = options["lower"], options["left_side"]
    if options["transpose_a"] == is_left:
        matrix, is_lower = transpose(matrix), not is_lower
    is_vector = right.ndim < matrix.ndim
    if is_vector:
        right = arrays.expand_dims(right, -1 if is_left else -2)
    columns = right if is_left else transpose(right)
    solution = linear_algebra.solve_triangular(matrix, columns, is_lower, options["unit_diagonal"])
    if is_vector:
        return arrays.reshape(solution, solution.shape[:-1])
    return solution if is_left else transpose(solution)


def _factor_lu(x: Node, **_: Any) -> Sequence[Node]:
    if x.shape[-1] != x.shape[-2]:
        raise UnsupportedOptionError("a matrix that is not square")
    return linear_algebra.factor_lu(x)


def _convert_convolution(x: Node, weight: Node, *, dimension_numbers: Any, **options: Any) -> Node:
    if options["batch_group_count"] != 1:
        raise UnsupportedOptionError("batch-grouped convolution")
    x_axes, weight_axes, result_axes = dimension_numbers
    geometry = options["window_strides"], options["padding"], options["rhs_dilation"]
    x, weight = arrays.transpose(x, x_axes), arrays.transpose(weight, weight_axes)
    x = space_entries(x, [1, 1, *options["lhs_dilation"]])
    result = convolve(x, weight, *geometry, options["feature_group_count"])
    return arrays.transpose(result, np.argsort(result_axes))


def _convert_round(x: Node, *, rounding_method: Any, **_: Any) -> Node:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return ops.round_half_even(x)
    return ops.sign(x) * ops.floor(ops.absolute(x) + 0.5)


def _get_platform_index(*, platforms: Any, **_: Any) -> int:
    """Return the branch for the CPU, or else the default one. All compute the same function."""
    for position, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return position
    return len(platforms)


_UNARY_NAMES = {"logistic": "sigmoid", "erf_inv": "erfinv", "is_finite": "isfinite"}
_UNARY_NAMES |= {"bessel_i0e": "i0e", "bessel_i1e": "i1e"}
_BINARY_NAMES = {"max": "maximum", "min": "minimum", "add_any": "add"}
_BINARY_NAMES |= {"eq_to": "eq", "lt_to": "lt", "le_to": "le"}
_IDENTITIES = "convert_element_type copy copy_p name real reduce_precision sharding_constraint"
_BITWISE: dict[str, Rule] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_BITWISE |= {"shift_left": np.left_shift, "shift_right_arithmetic": np.right_shift}
_ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **UNARY_FUNCTIONS,
    **BINARY_FUNCTIONS,
    **{name: UNARY_FUNCTIONS[common] for name, common in _UNARY_NAMES.items()},
    **{name: BINARY_FUNCTIONS[common] for name, common in _BINARY_NAMES.items()},
    **{name: partial(apply_discrete, function, "int") for name, function in _BITWISE.items()},
    **dict.fromkeys(_IDENTITIES.split(), lambda x: x),
    **dict.fromkeys(["fma", "fmuladd"], lambda x, y, z: x * y + z),
    "div": lambda x, y: x / y if x.kind == "float" else ops.truncate_divide(x, y),
    "rem": ops.fmod,
    "not": lambda x: ~x if x.kind == "bool" else -1 - x,
    "clamp": lambda lower, x, upper: ops.clip(x, lower, upper),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "exp2m1": lambda x: ops.expm1(x * ops.log(2)),
    "log2p1": lambda x: ops.log1p(x) / ops.log(2),
    "sinpi": lambda x: apply_function("sin", PI * x),
    "cospi": lambda x: apply_function("cos", PI * x),
    "tanpi": lambda x: UNARY_FUNCTIONS["tan"](PI * x),
    "asinpi": lambda x: UNARY_FUNCTIONS["asin"](x) / PI,
    "acospi": lambda x: UNARY_FUNCTIONS["acos"](x) / PI,
    "atanpi": lambda x: apply_function("atan", x) / PI,
    "atan2pi": lambda y, x: ops.atan2(y, x) / PI,
    "regularized_incomplete_beta": partial(apply_function, "betainc"),
    "polynomial": lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1]),
}
_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "reduce_sum": arrays.reduce_sum,
    "reduce_prod": ops.reduce_product,
    "reduce_max": arrays.reduce_max,
    "reduce_min": ops.reduce_min,
    "reduce_and": ops.reduce_all,
    "reduce_or": ops.reduce_any,
    "argmax": arrays.argmax,
    "argmin": lambda x, axes: arrays.argmax(-x, axes),
}

RULES: dict[str, Rule] = {
    **{name: _ignore_parameters(function) for name, function in _ELEMENTWISE.items()},
    **{name: _wrap_reduction(function) for name, function in _REDUCTIONS.items()},
    **indexing.RULES,
    **dict.fromkeys(["device_put", "optimization_barrier"], lambda *operands, **_: operands),
    "round": _convert_round,
    "integer_pow": lambda x, *, y, **_: ops.power(x, y),
    "select_n": _select_case,
    "cumsum": _wrap_cumulative(arrays.cumsum),
    "cumprod": _wrap_cumulative(partial(ops.scan_axis, Node.__mul__)),
    "cummax": _wrap_cumulative(partial(ops.scan_axis, ops.maximum)),
    "cummin": _wrap_cumulative(partial(ops.scan_axis, ops.minimum)),
    "cumlogsumexp": _wrap_cumulative(partial(ops.scan_axis, ops.logaddexp)),
    "reduce_window_sum": _wrap_pooling(arrays.reduce_sum, 0),
    "reduce_window_max": _wrap_pooling(arrays.reduce_max, -np.inf),
    "reduce_window_min": _wrap_pooling(ops.reduce_min, np.inf),
    "iota": lambda *, shape, dimension, **_: arrays.create_coordinates(shape, dimension),
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _convert_reshape,
    "squeeze": _convert_squeeze,
    "transpose": lambda x, *, permutation, **_: arrays.transpose(x, permutation),
    "rev": lambda x, *, dimensions, **_: arrays.flip(x, dimensions),
    "tile": lambda x, *, reps, **_: arrays.tile(x, reps),
    "slice": _convert_slice,
    "split": lambda x, *, sizes, axis, **_: arrays.split(x, sizes, axis),
    "unstack": lambda x, *, axis, **_: [
        arrays.select_slice(x, axis, i) for i in range(x.shape[axis])
    ],
    "stack": lambda *parts, axis, **_: arrays.stack(parts, axis),
    "concatenate": lambda *parts, dimension, **_: arrays.concatenate(parts, dimension),
    "pad": _convert_pad,
    "sort": _convert_sort,
    "top_k": _find_top,
    "dot_general": lambda x, y, *, dimension_numbers, **_: ops.contract(x, y, *dimension_numbers),
    "conv_general_dilated": _convert_convolution,
    "cholesky": lambda x, **_: linear_algebra.factor_cholesky(x),
    "triangular_solve": _solve_triangular,
    "lu": _factor_lu,
    "platform_index": _get_platform_index,
}
