"""Factorizations and solvers for stacks of matrices, unrolled into the primitives."""

import numpy as np

from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import concatenate, slice_axis, where
from cumulant.reference.graph.nodes import Node, as_float


def transpose_matrices(x: Node) -> Node:
    """Return `x` with its last two axes exchanged."""
    return arrays.move_axis(x, -1, -2)


def _get_row(x: Node, index: int) -> Node:
    return slice_axis(x, -2, index, index + 1)


def _get_column(x: Node, index: int) -> Node:
    return slice_axis(x, -1, index, index + 1)


def get_diagonal_offsets(shape: tuple[int, ...]) -> Node:
    """Return column index - row index for matrices of `shape`."""
    return arrays.create_coordinates(shape, -1) - arrays.create_coordinates(shape, -2)


def create_identity(size: int) -> Node:
    """Return the identity matrix with `size` rows."""
    return as_float(ops.equal(get_diagonal_offsets((size, size)), 0))


def get_diagonal(x: Node) -> Node:
    """Return the main diagonals of the matrices `x`."""
    return arrays.rearrange(x, (*x.shape[:-2], min(x.shape[-2:])), np.diagonal, 0, -2, -1)


def factor_cholesky(x: Node) -> Node:
    """Return the lower Cholesky factors of the matrices whose lower triangles are in `x`.

    The frameworks define the derivative as that of a function of (x + x^T) / 2, so this does too.
    """
    transposed = transpose_matrices(x)
    mirrored = where(get_diagonal_offsets(x.shape) > 0, transposed, x)
    symmetric = (x + transposed) * 0.5
    remainder = arrays.attach_gradient(mirrored, symmetric)
    columns = []
    for index in range(x.shape[-1]):
        column = _get_column(remainder, 0)
        pivot = ops.sqrt(_get_row(column, 0))
        below = slice_axis(column, -2, 1, None) / pivot
        remainder = slice_axis(slice_axis(remainder, -1, 1, None), -2, 1, None)
        remainder = remainder - below * transpose_matrices(below)
        zeros = arrays.broadcast(0.0, (*x.shape[:-2], index, 1))
        columns.append(concatenate([zeros, pivot, below], -2))
    return concatenate(columns, -1)


def solve_triangular(
    matrix: Node, right: Node, is_lower: bool, has_unit_diagonal: bool = False
) -> Node:
    """Return the solution of `matrix` @ solution = `right`, reading one triangle of `matrix`."""
    if not is_lower:
        flipped = arrays.flip(matrix, (-1, -2)), arrays.flip(right, -2)
        return arrays.flip(solve_triangular(*flipped, True, has_unit_diagonal), -2)
    batch = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    right = arrays.broadcast(right, (*batch, *right.shape[-2:]))
    rows = []
    for index in range(matrix.shape[-1]):
        column, row = _get_column(matrix, index), _get_row(right, 0)
        rows.append(row if has_unit_diagonal else row / _get_row(column, index))
        right = slice_axis(right, -2, 1, None) - slice_axis(column, -2, index + 1, None) * rows[-1]
    return concatenate(rows, -2)


def solve_cholesky(factor: Node, right: Node) -> Node:
    """Return the solution of `factor` @ `factor`^T @ solution = `right`, for a lower `factor`."""
    return solve_triangular(
        transpose_matrices(factor), solve_triangular(factor, right, True), False
    )


def permute_rows(x: Node, permutation: Node) -> Node:
    """Return the matrices `x` with their rows in the order `permutation`."""
    shape = np.broadcast_shapes(x.shape, (*permutation.shape, 1))
    indices = arrays.broadcast(arrays.expand_dims(permutation, -1), shape)
    return arrays.take_along_axis(arrays.broadcast(x, shape), indices, -2)


def factor_lu(x: Node) -> tuple[Node, Node, Node]:
    """Return the packed LU factors of the square matrices `x`, their pivots and their row order."""
    size = x.shape[-1]
    positions = arrays.create_range(size)
    row_positions = arrays.expand_dims(positions, -1)
    permutation, pivots = arrays.broadcast(positions, x.shape[:-1]), []
    for index in range(size):
        candidates = ops.square(slice_axis(_get_column(x, index), -2, index, None))
        pivot = arrays.argmax(candidates, -2) + index
        swap = where(ops.equal(positions, pivot), index, positions)
        swap = where(ops.equal(positions, index), pivot, swap)
        x, permutation = permute_rows(x, swap), arrays.take_along_axis(permutation, swap, -1)
        pivots.append(pivot)
        column = _get_column(x, index)
        multipliers = column / _get_row(column, index)
        eliminated = where(positions > index, x - multipliers * _get_row(x, index), x)
        eliminated = where(ops.equal(positions, index), multipliers, eliminated)
        x = where(row_positions > index, eliminated, x)
    return x, concatenate(pivots, -1), permutation


def solve(matrix: Node, right: Node) -> Node:
    """Return the solution of `matrix` @ solution = `right`."""
    factors, _, permutation = factor_lu(matrix)
    forward = solve_triangular(factors, permute_rows(right, permutation), True, True)
    return solve_triangular(factors, forward, False)


def invert(matrix: Node) -> Node:
    """Return the inverse of `matrix`."""
    return solve(matrix, create_identity(matrix.shape[-1]))


def _compute_determinant_factors(matrix: Node) -> Node:
    """Return vectors whose products are the determinants of `matrix`."""
    factors, pivots, _ = factor_lu(matrix)
    diagonal = get_diagonal(factors)
    return where(ops.equal(pivots, arrays.create_range(matrix.shape[-1])), diagonal, -diagonal)


def compute_determinant(matrix: Node) -> Node:
    """Return the determinant of `matrix`."""
    return ops.reduce_product(_compute_determinant_factors(matrix), -1)


def compute_log_determinant(matrix: Node) -> tuple[Node, Node]:
    """Return the sign of the determinant of `matrix` and the logarithm of its magnitude."""
    factors = _compute_determinant_factors(matrix)
    magnitude = arrays.reduce_sum(ops.log(ops.absolute(factors)), -1)
    return ops.reduce_product(ops.sign(factors), -1), magnitude
