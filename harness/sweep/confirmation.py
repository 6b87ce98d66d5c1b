"""Judges with the oracle every input that a sweep will report."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import Struct

from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.cells import create_measured_cells, round_figure
from cumulant.harness.engine.derivatives import measure_batch
from cumulant.harness.engine.observation import Observation
from cumulant.harness.inputs.ordinals import create_scalar_batch, decode_ordinals
from cumulant.harness.oracle.table import OracleTable
from cumulant.harness.sweep.summary import JudgedPoint
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.sweeps import MaxErrorPoint

_ANY_FAILURE = 99  # the severity of a run's endpoint, whose exact verdict is unknown


class ConfirmationResult(Struct):
    """The `cell` and `peak` of the confirmed points, or the `failure_reason`."""

    cell: Cell | None  # of the confirmed points only
    peak: MaxErrorPoint | None = None
    failure_reason: str = ""


def create_failing_point(ordinal: float, actual: float) -> JudgedPoint:
    """Return a point at `ordinal` with the output `actual`, known only to fail."""
    return JudgedPoint(int(ordinal), actual, _ANY_FAILURE)


def confirm_points(
    case: Case,
    order: int,
    points: list[JudgedPoint],
    regime: str,
    row_count: int,
    send_heartbeat: Callable[[], None],
) -> ConfirmationResult:
    """Judge `points` of `case` at `order`, of which the first has the largest error.

    The cell gets `regime`. The call has at least `row_count` rows, to run the sweep's kernel.
    """
    dtype = case.dtype
    values = decode_ordinals(dtype, [point.ordinal for point in points])
    batch = create_scalar_batch(case.subject.operation, dtype, values, regime)
    batch = replace(batch, row_count=max(row_count, len(points)))
    indices = np.arange(len(points))
    expected = OracleTable(batch, order, use_cache=False).get_expected(
        order, is_forward=False, points=indices
    )
    try:
        repeated = measure_batch(
            case, batch, indices, Layout.PLAIN, order, expected.high, send_heartbeat
        )
    except (Exception, SystemExit) as error:
        return ConfirmationResult(
            None, failure_reason=f"called again, it raised {summarize_exception(error)}"
        )

    # The sweep's outputs are judged. A failure that does not recur only lacks a reproducer.
    actual = np.array([point.actual for point in points])
    measurement = replace(repeated, values=actual.reshape(repeated.values.shape))
    verdicts = compute_verdicts(dtype, expected, measurement.actual)
    for point, x, severity in zip(points, values.tolist(), verdicts.severity, strict=True):
        if severity != point.severity and not (severity and point.severity == _ANY_FAILURE):
            return ConfirmationResult(
                None, failure_reason=f"the oracle contradicts the approximation at {x!r}"
            )
    observation = Observation(batch, indices, Layout.PLAIN, order, expected, measurement, verdicts)
    (cell,) = create_measured_cells(case, [observation], send_heartbeat, with_error_samples=False)
    ulps = round_figure(verdicts.ulps[0])
    peak = MaxErrorPoint(float(values[0]), float(expected.high[0, 0]), points[0].actual, ulps)
    return ConfirmationResult(cell, peak if points[0].ulps else None)
