"""Positive definite matrices of expressions or of exact fractions, stored as lower triangles."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np


def get_triangle_indices(dimension: int) -> list[list[int]]:
    """Return each entry's index in the row-major lower triangle of a matrix of size `dimension`."""
    return [
        [max(i, j) * (max(i, j) + 1) // 2 + min(i, j) for j in range(dimension)]
        for i in range(dimension)
    ]


def expand_triangle(triangle: Any) -> Any:
    """Return the symmetric matrix whose row-major lower triangle is `triangle`."""
    dimension = math.isqrt(2 * len(triangle))
    return np.array(triangle, dtype=object)[np.array(get_triangle_indices(dimension))]


def get_lower_triangle(matrix: Any) -> Any:
    return matrix[np.tril_indices(len(matrix))]


def generate_pivots(matrix: Any) -> Iterator[Any]:
    """Yield the Gaussian elimination pivots of `matrix`, all positive if it is definite."""
    while len(matrix):
        yield matrix[0, 0]
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0] / matrix[0, 0], matrix[0, 1:])


def invert_matrix(matrix: Any) -> Any:
    """Return the inverse of the symmetric `matrix`, by the sweep operator."""
    for k in range(len(matrix)):
        column, pivot = matrix[k], matrix[k, k]
        scaled = column / pivot
        matrix = expand_triangle(get_lower_triangle(matrix - np.outer(scaled, column)))
        matrix[k, :] = matrix[:, k] = scaled
        matrix[k, k] = -1 / pivot
    return -matrix
