"""What the tests of the drop-ins share."""

import numpy as np

from cumulant.harness.bindings.stable import OPERATION_NAMES
from cumulant.reference import OPERATIONS, evaluate

Z = [[30.0, 0.0, -1.0], [0.5, 0.25, 2.0]]
ALPHA = [[1e-25, 2.0, 3.0], [0.5, 0.25, 2.0]]


def count_arguments(name):
    return len(OPERATIONS[OPERATION_NAMES[name]].arguments)


def compute_expected(operation, rows, order):
    entries = np.array([evaluate(operation, row, order=order) for row in rows], dtype=np.float64)
    with np.errstate(over="ignore"):
        return entries.astype(np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
