"""Computes the error tolerance of a function of one scalar, which the report plots.

A run computes the conditioning term only where an error needs it, so this calls the oracle.
"""

import numpy as np

from cumulant.harness.accuracy.verdict import compute_tolerance
from cumulant.harness.inputs.ordinals import create_scalar_batch
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS, Floats


def compute_allowed_ulps(
    operation_name: str, dtype_name: str, max_order: int, inputs: Floats
) -> Floats | None:
    """Return the tolerance in ULPs at `inputs`, with a row for each order up to `max_order`.

    Return None unless `operation_name` is a catalogued function of one scalar in `dtype_name`.
    """
    operation, dtype = OPERATIONS.get(operation_name), FORMATS.get(dtype_name)
    if not operation or not dtype or operation.on_vectors or len(operation.arguments) > 1:
        return None
    with np.errstate(all="ignore"):
        if not operation.arguments[0].support.contains_values(inputs).all():
            return None
        batch = create_scalar_batch(operation, dtype, inputs)
        table, rows = OracleTable(batch, max_order, use_cache=True), []
        for order in range(max_order + 1):
            expected = table.get_expected(order, is_forward=False, points=np.arange(len(inputs)))
            tolerance = compute_tolerance(dtype, expected, ~np.isnan(expected.high))
            rows.append(tolerance[:, 0] / dtype.ulp(expected.high[:, 0]))
    table.save_to_cache()
    return np.array(rows)
