"""Rules for aten's elementwise operations, reductions and linear algebra.

A rule's parameters without a default take the operation's leading arguments. Those with a default
take the argument of the same name in the operation's schema, unless that is None.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cumulant.reference.graph import arrays, linear_algebra
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import matmul, where
from cumulant.reference.graph.common_names import BINARY_FUNCTIONS, UNARY_FUNCTIONS
from cumulant.reference.graph.linear_algebra import transpose_matrices
from cumulant.reference.graph.nodes import (
    Node,
    Operand,
    Shape,
    apply_discrete,
    as_float,
    as_node,
    create_constant,
)

Rule = Callable[..., Any]


def _wrap_unary(function: Callable[[Node], Node]) -> Rule:
    return lambda x: function(x)


def _wrap_binary(function: Callable[[Node, Node], Node]) -> Rule:
    return lambda x, y: function(as_node(x), as_node(y))


def _wrap_logical(function: np.ufunc) -> Rule:
    return lambda x, y: apply_discrete(
        function, "bool", *(ops.convert_kind(z, "bool") for z in (x, y))
    )


def _wrap_reduction(function: Callable[..., Node]) -> Rule:
    return lambda x, dim=None, keepdim=False: function(x, None if dim == [] else dim, keepdim)


def _wrap_extremum(sign: int) -> Rule:
    """Return the rule for `max` if `sign` is 1, and for `min` if it is -1."""

    def find_extremum(x: Node, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
        signed = x if sign > 0 else -x
        if other is not None:
            return ops.maximum(signed, other * sign) * sign
        return arrays.reduce_max(signed, dim, keepdim) * sign, arrays.argmax(signed, dim, keepdim)

    return find_extremum


def _convert_division(x: Operand, y: Operand, rounding_mode: str = "") -> Node:
    if rounding_mode:
        return ops.floor_divide(x, y) if rounding_mode == "floor" else ops.truncate_divide(x, y)
    return as_node(x) / y


def _replace_special(
    x: Node, nan: float = 0.0, posinf: Any = None, neginf: Any = None, largest: float = math.inf
) -> Node:
    finite = where(ops.equal(x, math.inf), largest if posinf is None else posinf, x)
    finite = where(ops.equal(x, -math.inf), -largest if neginf is None else neginf, finite)
    return where(ops.is_nan(x), nan, finite)


def _compute_variance(
    x: Node, dim: Any = None, correction: Any = None, unbiased: bool = True, keepdim: bool = False
) -> Node:
    degrees = int(unbiased) if correction is None else correction
    return ops.reduce_variance(x, None if dim == [] else dim, keepdim, degrees)


def _compute_deviation(
    x: Node, dim: Any = None, correction: Any = None, unbiased: bool = True, keepdim: bool = False
) -> Node:
    return ops.sqrt(_compute_variance(x, dim, correction, unbiased, keepdim))


def _compute_distances(x: Node, y: Node, p: float = 2) -> Node:
    return ops.vector_norm(arrays.expand_dims(x, -2) - arrays.expand_dims(y, -3), p, -1)


def _compute_pair_distances(x: Node, p: float = 2) -> Node:
    first, second = (
        arrays.take_slices(x, create_constant(rows), 0) for rows in np.triu_indices(x.shape[0], 1)
    )
    return ops.vector_norm(first - second, p, -1)


def _ignore_nan(function: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    return lambda x, y: where(ops.is_nan(x), y, where(ops.is_nan(y), x, function(x, y)))


def _add_product(x: Node, left: Node, right: Node, beta: float = 1, alpha: float = 1) -> Node:
    product = matmul(left, right) * alpha
    return product + x * beta if beta else product


def _factor_cholesky(x: Node, upper: bool = False) -> tuple[Node, int]:
    factor = linear_algebra.factor_cholesky(transpose_matrices(x) if upper else x)
    return transpose_matrices(factor) if upper else factor, 0


def _solve_triangular(
    matrix: Node, right: Node, upper: bool = False, left: bool = True, unitriangular: bool = False
) -> Node:
    if left:
        return linear_algebra.solve_triangular(matrix, right, not upper, unitriangular)
    transposed = transpose_matrices(matrix), transpose_matrices(right)
    return transpose_matrices(linear_algebra.solve_triangular(*transposed, upper, unitriangular))


def _solve_cholesky(right: Node, factor: Node, upper: bool = False) -> Node:
    return linear_algebra.solve_cholesky(transpose_matrices(factor) if upper else factor, right)


def _convert_solve(matrix: Node, right: Node, left: bool = True) -> tuple[Node, int, int, int]:
    if right.ndim == 1 or right.shape == matrix.shape[:-1]:
        right = arrays.expand_dims(right, -1)
    if left:
        return linear_algebra.solve(matrix, right), 0, 0, 0
    solution = linear_algebra.solve(transpose_matrices(matrix), transpose_matrices(right))
    return transpose_matrices(solution), 0, 0, 0


def _create_eye(result_shape: Shape = ()) -> Node:
    return ops.equal(linear_algebra.get_diagonal_offsets(result_shape), 0)


def _create_linspace(start: float, end: float, steps: int) -> Node:
    return start + arrays.create_range(steps) * (as_float(end) - start) / max(1, steps - 1)


_BITWISE: dict[str, Rule] = {
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "__lshift__": np.left_shift,
    "__rshift__": np.right_shift,
}
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "clamp_min": ops.maximum,
    "clamp_max": ops.minimum,
    "fmax": _ignore_nan(ops.maximum),
    "fmin": _ignore_nan(ops.minimum),
    "floor_divide": ops.floor_divide,
    "remainder": ops.remainder,
    "fmod": ops.fmod,
    "hypot": ops.hypot,
    "copysign": lambda x, y: where(y < 0, -ops.absolute(x), ops.absolute(x)),
    "mm": matmul,
    "bmm": matmul,
    "mv": lambda matrix, vector: matmul(matrix, arrays.expand_dims(vector, -1)),
    "dot": lambda x, y: arrays.reduce_sum(x * y),
    **BINARY_FUNCTIONS,
    **{name: partial(apply_discrete, function, "int") for name, function in _BITWISE.items()},
}
_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "sum": arrays.reduce_sum,
    "nansum": lambda x, *rest: arrays.reduce_sum(where(ops.is_nan(x), 0, x), *rest),
    "mean": ops.reduce_mean,
    "prod": ops.reduce_product,
    "amax": arrays.reduce_max,
    "amin": ops.reduce_min,
    "argmax": arrays.argmax,
    "argmin": lambda x, *rest: arrays.argmax(-x, *rest),
    "any": ops.reduce_any,
    "all": ops.reduce_all,
    "_is_any_true": ops.reduce_any,
    "_is_all_true": ops.reduce_all,
    "count_nonzero": lambda x, *rest: arrays.reduce_sum(ops.not_equal(x, 0), *rest),
    "logsumexp": ops.logsumexp,
}

RULES: dict[str, Rule] = {
    **{name: _wrap_unary(function) for name, function in UNARY_FUNCTIONS.items()},
    **{name: _wrap_binary(function) for name, function in _BINARY.items()},
    **{name: _wrap_reduction(function) for name, function in _REDUCTIONS.items()},
    **dict.fromkeys(["clone", "_to_copy", "lift_fresh_copy", "convert_element_type"], lambda x: x),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], lambda: 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda: 1),
    **dict.fromkeys(["full", "full_like", "new_full"], lambda fill_value=0: fill_value),
    **dict.fromkeys(["copy", "fill"], lambda _, value: value),
    "scalar_tensor": lambda value: value,
    "arange": lambda start=0, step=1, result_shape=(): (
        start + arrays.create_range(*result_shape) * step
    ),
    "linspace": _create_linspace,
    "eye": _create_eye,
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else as_node(y) * alpha),
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else as_node(y) * alpha),
    "rsub": lambda x, y, alpha=1: y - (x if alpha == 1 else x * alpha),
    "div": _convert_division,
    "sgn": _wrap_unary(ops.sign),
    "round": lambda x, decimals=0: ops.round_half_even(x * 10**decimals) / 10**decimals,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda x, left, right, value=1: x + left * right * value,
    "addcdiv": lambda x, left, right, value=1: x + left / right * value,
    "logit": lambda x, eps=None: ops.logit(
        x if eps is None else ops.clip(x, eps, 1 - as_node(eps))
    ),
    "clamp": lambda x, min=None, max=None: ops.clip(x, min, max),
    "where": lambda condition, x, y: where(ops.convert_kind(condition, "bool"), x, y),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "nan_to_num": _replace_special,
    "signbit": lambda x: x < 0,
    "isposinf": lambda x: ops.is_infinite(x) & where(ops.is_nan(x), False, x > 0),
    "isneginf": lambda x: ops.is_infinite(x) & where(ops.is_nan(x), False, x < 0),
    "logical_not": lambda x: ~ops.convert_kind(x, "bool"),
    "logical_and": _wrap_logical(np.logical_and),
    "logical_or": _wrap_logical(np.logical_or),
    "logical_xor": _wrap_logical(np.logical_xor),
    "bitwise_not": lambda x: ~x if x.kind == "bool" else -1 - x,
    "max": _wrap_extremum(1),
    "min": _wrap_extremum(-1),
    "var": _compute_variance,
    "std": _compute_deviation,
    "vector_norm": lambda x, ord=2, dim=None, keepdim=False: ops.vector_norm(
        x, ord, None if dim == [] else dim, keepdim
    ),
    "_cdist_forward": _compute_distances,
    "_pdist_forward": _compute_pair_distances,
    "_softmax": lambda x, dim: ops.softmax(x, dim),
    "_log_softmax": lambda x, dim: ops.log_softmax(x, dim),
    "cumsum": lambda x, dim: arrays.cumsum(x, dim),
    "cumprod": lambda x, dim: ops.scan_axis(Node.__mul__, x, dim),
    "cummax": lambda x, dim: ops.scan_axis(ops.maximum, x, dim),
    "cummin": lambda x, dim: ops.scan_axis(ops.minimum, x, dim),
    "logcumsumexp": lambda x, dim: ops.scan_axis(ops.logaddexp, x, dim),
    "addmm": _add_product,
    "baddbmm": _add_product,
    "tril": lambda x, diagonal: where(
        linear_algebra.get_diagonal_offsets(x.shape) > diagonal, 0, x
    ),
    "triu": lambda x, diagonal: where(
        linear_algebra.get_diagonal_offsets(x.shape) < diagonal, 0, x
    ),
    "trace": lambda x: arrays.reduce_sum(where(_create_eye(x.shape), x, 0)),
    "cholesky_ex": _factor_cholesky,
    "cholesky": _factor_cholesky,
    "solve_triangular": _solve_triangular,
    "cholesky_solve": _solve_cholesky,
    "cholesky_inverse": lambda factor, upper=False: _solve_cholesky(
        linear_algebra.create_identity(factor.shape[-1]), factor, upper
    ),
    "_linalg_solve_ex": _convert_solve,
    "inv_ex": lambda x: (linear_algebra.invert(x), 0),
    "_linalg_slogdet": lambda x: linear_algebra.compute_log_determinant(x),
    "_linalg_det": linear_algebra.compute_determinant,
    "_linalg_check_errors": lambda: (),
}
