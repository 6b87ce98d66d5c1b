"""Rules for TensorFlow's elementwise operations, reductions, losses and linear algebra."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cumulant.harness.capture.errors import UnsupportedOptionError
from cumulant.harness.capture.tensorflow.operation import OperationContext, Rule
from cumulant.reference.graph import arrays, linear_algebra
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.common_names import BINARY_FUNCTIONS, UNARY_FUNCTIONS
from cumulant.reference.graph.linear_algebra import transpose_matrices
from cumulant.reference.graph.nodes import Node, apply_discrete, apply_function

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _ignore_context(function: Callable[..., Node]) -> Rule:
    return lambda _, *operands: function(*operands)


def _wrap_reduction(function: Callable[..., Node]) -> Rule:
    return lambda op, x, axes: function(x, op.compute_integers(axes), op["keep_dims"])


def _wrap_cumulative(function: Callable[[Node, int], Node], identity: float) -> Rule:
    def accumulate_axis(op: OperationContext, x: Node, axis_operand: Node) -> Node:
        axis = op.compute_integers(axis_operand) % x.ndim
        total = function(arrays.flip(x, axis) if op["reverse"] else x, axis)
        if op["exclusive"]:
            total = arrays.pad(total, [(0, 0)] * axis + [(1, -1)], identity)
        return arrays.flip(total, axis) if op["reverse"] else total

    return accumulate_axis


def _wrap_matmul(*attributes: str) -> Rule:
    def multiply_matrices(op: OperationContext, *factors: Node) -> Node:
        pairs = zip(factors, attributes, strict=True)
        return arrays.matmul(*[transpose_matrices(x) if op[name] else x for x, name in pairs])

    return multiply_matrices


def _compute_einsum(op: OperationContext, *operands: Node) -> Node:
    inputs, output = op["equation"].decode().split("->")
    subscripts = inputs.split(",")
    ranks = [
        x.ndim - len(subscript) + 3
        for x, subscript in zip(operands, subscripts, strict=True)
        if "." in subscript
    ]
    broadcast_labels = "0123456789"[: max(ranks, default=0)]
    output = output.replace("...", broadcast_labels)
    labels = list(
        dict.fromkeys(output + broadcast_labels + inputs.replace(",", "").replace(".", ""))
    )
    aligned = []
    for x, subscript in zip(operands, subscripts, strict=True):
        operand_labels = broadcast_labels[len(broadcast_labels) - (x.ndim - len(subscript) + 3) :]
        subscript = subscript.replace("...", operand_labels)
        if len(set(subscript)) < len(subscript):
            raise UnsupportedOptionError("a repeated subscript")
        lengths = dict(zip(subscript, x.shape, strict=True))
        x = arrays.transpose(x, np.argsort([labels.index(label) for label in subscript]))
        aligned.append(arrays.reshape(x, [lengths.get(label, 1) for label in labels]))
    product = aligned[0] if len(aligned) == 1 else aligned[0] * aligned[1]
    return arrays.reduce_sum(product, range(len(output), len(labels)))


def _compute_cross_entropy(_: OperationContext, logits: Node, labels: Node) -> list[Node]:
    losses = -arrays.reduce_sum(labels * ops.log_softmax(logits), -1)
    return [losses, ops.softmax(logits) - labels]


def _compute_sparse_cross_entropy(_: OperationContext, logits: Node, labels: Node) -> list[Node]:
    columns = arrays.expand_dims(arrays.validate_indices(labels, logits.shape[-1]), -1)
    losses = -arrays.take_along_axis(ops.log_softmax(logits), columns, -1)
    is_label = ops.equal(arrays.create_range(logits.shape[-1]), columns)
    return [arrays.reshape(losses, labels.shape), ops.softmax(logits) - is_label]


def _add_bias(op: OperationContext, x: Node, bias: Node) -> Node:
    trailing = x.ndim - 2 if op["data_format"] == b"NCHW" else 0
    return x + arrays.reshape(bias, bias.shape + (1,) * trailing)


def _solve_triangular(op: OperationContext, matrix: Node, right: Node) -> Node:
    matrix = transpose_matrices(matrix) if op["adjoint"] else matrix
    return linear_algebra.solve_triangular(matrix, right, op["lower"] != op["adjoint"])


def _keep_band(_: OperationContext, x: Node, lower: Node, upper: Node) -> Node:
    offsets = linear_algebra.get_diagonal_offsets(x.shape)
    return where(((lower < 0) | (offsets >= -lower)) & ((upper < 0) | (offsets <= upper)), x, 0)


def _wrap_diagonal(function: Callable[..., Node], matrix_count: int) -> Rule:
    """Return the rule for a function of the main diagonal, whose offset follows its operands."""

    def apply_rule(op: OperationContext, *operands: Node) -> Node:
        if np.any(op.compute_integers(operands[matrix_count])):
            raise UnsupportedOptionError("a diagonal other than the main one")
        return function(*operands[:matrix_count])

    return apply_rule


def _set_diagonal(x: Any, diagonal: Node) -> Node:
    shape = x.shape if isinstance(x, Node) else diagonal.shape[-1:] * 2
    if shape[-1] != shape[-2]:
        raise UnsupportedOptionError("a matrix that is not square")
    is_diagonal = ops.equal(linear_algebra.get_diagonal_offsets(shape), 0)
    return where(is_diagonal, arrays.expand_dims(diagonal, -1), x)


def _select_rows(condition: Node, x: Node, y: Node) -> Node:
    return where(
        arrays.reshape(condition, condition.shape + (1,) * (x.ndim - condition.ndim)), x, y
    )


_UNARY_NAMES = {name.title().replace("1P", "1p"): name for name in UNARY_FUNCTIONS}
_UNARY_NAMES |= {"IsNan": "isnan", "IsInf": "isinf", "IsFinite": "isfinite", "Inv": "reciprocal"}
_UNARY_NAMES |= {"Rint": "round", "BesselI0": "i0", "BesselI1": "i1"}
_UNARY_NAMES |= {"BesselI0e": "i0e", "BesselI1e": "i1e"}
_BINARY_NAMES = {name.title(): name for name in BINARY_FUNCTIONS}
_BINARY_NAMES |= {"AddV2": "add", "Xlog1py": "xlog1py", "Equal": "eq", "NotEqual": "ne"}
_BINARY_NAMES |= {"Less": "lt", "LessEqual": "le", "Greater": "gt", "GreaterEqual": "ge"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: UNARY_FUNCTIONS[common] for name, common in _UNARY_NAMES.items()},
    **{name: BINARY_FUNCTIONS[common] for name, common in _BINARY_NAMES.items()},
    **dict.fromkeys(["Cast", "PreventGradient"], lambda x: x),
    "StopGradient": arrays.stop_gradient,
    "AddN": lambda *terms: sum(terms[1:], terms[0]),
    "RealDiv": Node.__truediv__,
    "Div": lambda x, y: x / y if x.kind == "float" else ops.truncate_divide(x, y),
    "FloorDiv": ops.floor_divide,
    "TruncateDiv": ops.truncate_divide,
    "FloorMod": ops.remainder,
    "TruncateMod": ops.fmod,
    "DivNoNan": lambda x, y: where(ops.equal(y, 0), 0, x / y),
    "MulNoNan": lambda x, y: apply_function("product", y, x),
    "Xdivy": lambda x, y: apply_function("product", x, 1 / y),
    "SquaredDifference": lambda x, y: ops.square(x - y),
    "Betainc": partial(apply_function, "betainc"),
    "ClipByValue": ops.clip,
    "LogicalAnd": Node.__and__,
    "LogicalOr": Node.__or__,
    "LogicalNot": Node.__invert__,
    "BitwiseAnd": partial(apply_discrete, np.bitwise_and, "int"),
    "BitwiseOr": partial(apply_discrete, np.bitwise_or, "int"),
    "Select": _select_rows,
    "SelectV2": where,
    "Relu6": lambda x: ops.clip(x, 0, 6),
    "Elu": ops.elu,
    "Selu": lambda x: _SELU_SCALE * ops.elu(x, _SELU_ALPHA),
    "Softsign": lambda x: x / (1 + ops.absolute(x)),
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "L2Loss": lambda x: arrays.reduce_sum(ops.square(x)) * 0.5,
    "Cholesky": linear_algebra.factor_cholesky,
    "LogMatrixDeterminant": linear_algebra.compute_log_determinant,
    "MatrixDeterminant": linear_algebra.compute_determinant,
}
_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "Sum": arrays.reduce_sum,
    "Mean": ops.reduce_mean,
    "Prod": ops.reduce_product,
    "Max": arrays.reduce_max,
    "Min": ops.reduce_min,
    "Any": ops.reduce_any,
    "All": ops.reduce_all,
    "EuclideanNorm": lambda x, *rest: ops.vector_norm(x, 2, *rest),
}

RULES: dict[str, Rule] = {
    **{name: _ignore_context(function) for name, function in _FUNCTIONS.items()},
    **{name: _wrap_reduction(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": lambda op, x, axis: arrays.argmax(x, op.compute_integers(axis)),
    "ArgMin": lambda op, x, axis: arrays.argmax(-x, op.compute_integers(axis)),
    "Cumsum": _wrap_cumulative(arrays.cumsum, 0),
    "Cumprod": _wrap_cumulative(partial(ops.scan_axis, Node.__mul__), 1),
    "CumulativeLogsumexp": _wrap_cumulative(partial(ops.scan_axis, ops.logaddexp), -np.inf),
    "LeakyRelu": lambda op, x: where(x > 0, x, x * op["alpha"]),
    "BiasAdd": _add_bias,
    "SoftmaxCrossEntropyWithLogits": _compute_cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _compute_sparse_cross_entropy,
    "MatMul": _wrap_matmul("transpose_a", "transpose_b"),
    **dict.fromkeys(["BatchMatMulV2", "BatchMatMulV3"], _wrap_matmul("adj_x", "adj_y")),
    "Einsum": _compute_einsum,
    "MatrixTriangularSolve": _solve_triangular,
    "MatrixSolve": lambda op, matrix, right: linear_algebra.solve(
        transpose_matrices(matrix) if op["adjoint"] else matrix, right
    ),
    "MatrixInverse": lambda op, matrix: linear_algebra.invert(
        transpose_matrices(matrix) if op["adjoint"] else matrix
    ),
    "MatrixBandPart": _keep_band,
    "MatrixDiagPartV3": _wrap_diagonal(linear_algebra.get_diagonal, 1),
    "MatrixDiagV3": _wrap_diagonal(partial(_set_diagonal, 0), 1),
    "MatrixSetDiagV3": _wrap_diagonal(_set_diagonal, 2),
}
