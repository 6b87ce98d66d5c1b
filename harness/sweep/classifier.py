"""Judges the outputs of one order on a span. Each step handles what the previous left unresolved.

1. A row passes if its largest error is within the smallest tolerance in the row.
2. A row gets one verdict if its smallest and largest errors have the same verdict.
3. The inputs of a mixed row are compared with the row's lower and upper tolerance.
4. An input is judged with its own bounds.
5. An input is judged with the oracle.

Steps 1 and 2 read only what the device has reduced from each row. The others copy rows to the host.
"""

import functools
from collections.abc import Iterator

import numpy as np

from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.core.batch import Ints
from cumulant.harness.inputs.ordinals import find_round_inputs
from cumulant.harness.sweep.approximation import ROW_WIDTH, compute_magnitude_bounds
from cumulant.harness.sweep.bounds import (
    UNRESOLVED,
    ValueBound,
    ValueBounds,
    classify_overflow,
    compute_base_tolerance,
    is_overflow,
)
from cumulant.harness.sweep.range_oracle import FIT_TOLERANCE, OracleValues, RangeOracle
from cumulant.harness.sweep.severity import EXCUSED, SeverityMap
from cumulant.reference.core.formats import Floats
from cumulant.reports.schema.verdicts import Verdict

_TILE_ROWS = 8  # a tile stays in the CPU cache
_DOUBLE_ROUNDING = 2.0**-48
_MAX_RELATIVE_BOUND = 2.0**-12  # of the tolerance; a larger error bound cannot resolve ULPs
_MAX_ORACLE_INPUTS = 4096  # per span, of those that the approximation leaves unresolved
_MAX_EDGES = 8  # changes of verdict that are located to the exact input
_NO_FIT_REASON = "no polynomial approximates the operation there, as among many poles"
_NEAR_LIMIT_REASON = "too many errors there are within the approximation error of the tolerance"
_UNDECIDED_REASON = "the oracle did not converge at an input"


class RangeClassifier:
    """Fills `severity_map` by comparing its outputs with the values of `order` in `oracle`."""

    def __init__(self, oracle: RangeOracle, order: int, severity_map: SeverityMap) -> None:
        self._oracle, self._order, self._severity_map = oracle, order, severity_map
        self._dtype, self._approximation = oracle.dtype, oracle.approximations[order]
        self._outputs, self._oracle_call_count = severity_map.outputs, 0

    def classify_span(self) -> None:
        """Judge every input of the span that has an output."""
        oracle, severity_map = self._oracle, self._severity_map
        is_judgeable = severity_map.row_severity == 0  # the others were not called, or raised
        severity_map.set_unjudged_rows(
            oracle.uncovered_rows[is_judgeable[oracle.uncovered_rows]],
            Verdict.UNDECIDED,
            _NO_FIT_REASON,
        )
        for values in oracle.direct_values:
            self._classify_with_oracle(values)
        rows = np.flatnonzero(oracle.is_approximated & is_judgeable[: len(oracle.is_approximated)])
        is_undefined = np.isnan(self._approximation.base[rows])
        severity_map.set_rows(rows[is_undefined], EXCUSED)
        if (rows := rows[~is_undefined]).size:
            self._classify_rows(rows)

    def _classify_rows(self, rows: Ints) -> None:
        dtype, severity_map = self._dtype, self._severity_map
        low, high = (bound[rows] for bound in self._approximation.row_magnitudes)
        min_error, max_error, error_bound = self._compute_row_errors(rows)
        in_range = high <= dtype.max_value
        severity_map.record_row_errors(
            rows[in_range], max_error[in_range], (max_error / dtype.ulp(high))[in_range]
        )
        # Where a row's values cross a power of two, its largest error need not be the most ULPs.
        unresolved_rows = [
            rows[
                in_range
                & severity_map.can_raise_envelope(rows, max_error, max_error / dtype.ulp(low))
            ]
        ]
        unresolved_rows.append(self._classify_overflowing_rows(rows[~in_range], low[~in_range]))

        may_fail = in_range & ~(max_error + error_bound <= compute_base_tolerance(dtype, low))
        if may_fail.any():
            errors = min_error[may_fail], max_error[may_fail], error_bound[may_fail]
            unresolved_rows.append(self._classify_with_bounds(rows[may_fail], *errors))
        self._classify_row_inputs(np.unique(np.concatenate(unresolved_rows)))
        self._find_witnesses(rows)

    def _compute_row_errors(self, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the smallest and largest error in each of `rows`, and their uncertainty."""
        approximation, (low, high) = self._approximation, self._approximation.row_magnitudes
        extremes = (
            self._outputs.extremes[:, rows] - approximation.base[rows]
        ) - approximation.series[rows, 0]
        # The extremes alone determine the errors where the function is constant, or is linear and
        # all outputs are equal.
        slope = np.where(extremes[0] == extremes[1], np.abs(approximation.series[rows, 1]), 0)
        extremes += [-slope, slope]
        curvature, error_bound = (
            approximation.variation[rows] - slope,
            approximation.error_bound[rows] + _DOUBLE_ROUNDING * slope,
        )
        is_linear = curvature <= FIT_TOLERANCE * compute_base_tolerance(self._dtype, low[rows])
        extremes[:, ~is_linear] = self._outputs.compute_residual_extremes(
            rows[~is_linear], approximation
        )
        min_error = np.maximum(np.maximum(extremes[0], -extremes[1]), 0)
        max_error = np.maximum(extremes[1], -extremes[0])
        # One NaN makes both NaN, whatever the row's other outputs are.
        has_nan = np.isnan(max_error)
        some_finite = np.isfinite(self._outputs.compute_min_magnitudes(rows[has_nan]))
        min_error[has_nan], max_error[has_nan] = np.where(some_finite, 0, np.inf), np.inf
        return (
            min_error,
            max_error,
            error_bound + np.where(is_linear, curvature, _DOUBLE_ROUNDING * high[rows]),
        )

    def _compute_residuals(self, rows: Ints) -> Floats:
        """Return actual minus expected on `rows`, in a buffer that the next call overwrites."""
        expected, actual = _get_work_buffer()[:, : len(rows)]
        actual[:] = self._outputs.get_rows(rows)
        actual -= self._approximation.evaluate_rows(rows, expected)
        residuals: Floats = actual
        return residuals

    def _classify_overflowing_rows(self, rows: Ints, low: Floats) -> Ints:
        """Judge those `rows` that overflow and have a constant output, and return the others.

        `low` is the least expected magnitude in each row.
        """
        if not rows.size:
            return rows
        actual, largest = self._outputs.extremes[:, rows].astype(np.float64)
        is_constant, has_nan = actual == largest, np.isnan(actual)
        is_constant[has_nan] = np.isnan(self._outputs.compute_min_magnitudes(rows[has_nan]))
        if (is_constant := is_constant & is_overflow(self._dtype, low)).any():
            middle = self._approximation.base[rows] + self._approximation.series[rows, 0]
            severity, ulps = classify_overflow(
                self._dtype, middle[is_constant], actual[is_constant]
            )
            self._severity_map.set_rows(rows[is_constant], severity)
            self._severity_map.record_row_errors(rows[is_constant], ulps, ulps)
        others: Ints = rows[~is_constant]
        return others

    def _classify_with_bounds(
        self, rows: Ints, min_error: Floats, max_error: Floats, error_bound: Floats
    ) -> Ints:
        """Apply steps 2 and 3 to `rows`, and return those that need step 4."""
        dtype, severity_map = self._dtype, self._severity_map
        bounds = (
            self._approximation.row_magnitudes,
            self._oracle.get_sensitivity(self._order).row_magnitudes,
        )
        value_bounds = _create_bounds(*((low[rows], high[rows]) for low, high in bounds))
        row_severity = value_bounds.compute_severity(
            dtype, min_error - error_bound, max_error + error_bound
        )
        severity_map.set_rows(
            rows[row_severity != UNRESOLVED], row_severity[row_severity != UNRESOLVED]
        )
        if not (row_severity == UNRESOLVED).any():
            return rows[:0]

        worst = value_bounds.lower.compute_severity(dtype, max_error + error_bound)
        # If the worst verdict is the mildest failure, every failing input has it.
        is_severity_known = worst == Verdict.IMPRECISE.severity
        is_severity_known |= worst == value_bounds.upper.compute_severity(
            dtype, np.maximum(max_error - error_bound, 0)
        )
        error_bound = error_bound + _DOUBLE_ROUNDING * value_bounds.upper.magnitude
        passes, fails = (
            value_bounds.lower.compute_tolerance(dtype) - error_bound,
            value_bounds.upper.compute_tolerance(dtype) + error_bound,
        )
        borderline_offsets, count = [], 0
        for indices in _iterate_tiles(
            np.flatnonzero((row_severity == UNRESOLVED) & is_severity_known)
        ):
            errors = self._compute_residuals(rows[indices])
            np.abs(errors, out=errors)
            within = errors <= fails[indices, None]
            severity_map.set_failing(rows[indices], ~within, worst[indices])
            row, column = np.divmod(
                np.flatnonzero(within & (errors > passes[indices, None])), ROW_WIDTH
            )
            borderline_offsets.append(rows[indices][row] * ROW_WIDTH + column)
            if (count := count + len(row)) > 4 * ROW_WIDTH:
                self._classify_points(np.concatenate(borderline_offsets))
                borderline_offsets, count = [], 0
        if count:
            self._classify_points(np.concatenate(borderline_offsets))

        edges = np.flatnonzero(np.diff(worst))[:_MAX_EDGES]
        is_beside_edge = np.isin(np.arange(len(rows)), [edges, edges + 1])
        unresolved_rows: Ints = rows[
            (row_severity == UNRESOLVED) & (~is_severity_known | is_beside_edge)
        ]
        return unresolved_rows

    def _find_witnesses(self, rows: Ints) -> None:
        """Judge individually the inputs of `rows` that may be reported."""
        severity_map = self._severity_map
        ulps, severity = severity_map.row_ulps[rows], severity_map.row_severity[rows]
        if ulps.any():
            peak = rows[[ulps.argmax()]]
            self._classify_points(peak * ROW_WIDTH + np.abs(self._compute_residuals(peak)).argmax())
        if severity.any():
            is_measured = severity <= Verdict.NONFINITE.severity
            self._classify_row_inputs(rows[np.lexsort((ulps, severity, is_measured))[-1:]])
            round_offsets = find_round_inputs(self._dtype, self._oracle.span)
            if (round_offsets := round_offsets[np.isin(round_offsets // ROW_WIDTH, rows)]).size:
                self._classify_points(round_offsets)

    def _classify_row_inputs(self, rows: Ints) -> None:
        for subset in _iterate_tiles(rows, 2):
            self._oracle.send_heartbeat()
            self._classify_points((subset[:, None] * ROW_WIDTH + np.arange(ROW_WIDTH)).ravel())

    def _classify_points(self, offsets: Ints) -> None:
        """Apply steps 4 and 5 to the inputs at `offsets`."""
        dtype, approximation, rows = self._dtype, self._approximation, offsets // ROW_WIDTH
        actual = self._outputs.get_values(offsets)
        base, excess, error_bound = (
            approximation.base[rows],
            approximation.evaluate_offsets(offsets),
            approximation.error_bound[rows],
        )
        error = np.abs((actual - base) - excess)
        error[np.isnan(error)] = np.inf
        low, high = compute_magnitude_bounds(base, excess, error_bound)
        severity, ulps = np.zeros(len(actual), dtype=np.intp), error / dtype.ulp(base + excess)

        if (overflows := is_overflow(dtype, low)).any():
            severity[overflows], ulps[overflows] = classify_overflow(
                dtype, (base + excess)[overflows], actual[overflows]
            )
            error[overflows] = ulps[overflows]
        allowed = compute_base_tolerance(dtype, low)
        passes = (error + error_bound <= allowed) & (high <= dtype.max_value)
        if (subset := np.flatnonzero(~passes & ~overflows)).size:
            sensitivity, subset_rows = self._oracle.get_sensitivity(self._order), rows[subset]
            value_bounds = _create_bounds(
                (low[subset], high[subset]),
                compute_magnitude_bounds(
                    sensitivity.base[subset_rows],
                    sensitivity.evaluate_offsets(offsets[subset]),
                    sensitivity.error_bound[subset_rows],
                ),
            )
            severity[subset] = value_bounds.compute_severity(
                dtype, (error - error_bound)[subset], (error + error_bound)[subset]
            )
        is_resolved = (severity != UNRESOLVED) & (
            overflows | (error_bound <= _MAX_RELATIVE_BOUND * allowed)
        )
        self._severity_map.set_points(
            offsets[is_resolved], severity[is_resolved], error[is_resolved], ulps[is_resolved]
        )

        selected, remaining = np.split(
            offsets[~is_resolved], [_MAX_ORACLE_INPUTS - self._oracle_call_count]
        )
        self._oracle_call_count += len(selected)
        self._severity_map.set_unjudged_points(remaining, _NEAR_LIMIT_REASON)
        if selected.size:
            self._classify_with_oracle(OracleValues(self._oracle, selected))

    def _classify_with_oracle(self, values: OracleValues) -> None:
        severity_map = self._severity_map
        if expected := values.get_expected(self._order):
            self._oracle.send_heartbeat()
            is_judgeable = severity_map.is_judgeable(values.offsets)
            actual = self._outputs.get_values(values.offsets)
            actual = np.where(is_judgeable, actual, expected.high[:, 0])  # avoids a sensitivity
            verdicts = compute_verdicts(self._dtype, expected, actual[:, None])
            severity = np.where(verdicts.judged, verdicts.severity, EXCUSED)
            error = verdicts.ulps * self._dtype.ulp(expected.high[:, 0])
            offsets, ulps = values.offsets[is_judgeable], verdicts.ulps[is_judgeable]
            severity_map.set_points(offsets, severity[is_judgeable], error[is_judgeable], ulps)
        severity_map.set_unjudged_points(
            values.undecided_offsets[severity_map.is_judgeable(values.undecided_offsets)],
            _UNDECIDED_REASON,
        )


def _create_bounds(
    values: tuple[Floats, Floats], sensitivity: tuple[Floats, Floats]
) -> ValueBounds:
    """Return the bounds for the (lower, upper) pairs `values` and `sensitivity`."""
    return ValueBounds(ValueBound(values[0], sensitivity[0]), ValueBound(values[1], sensitivity[1]))


def _iterate_tiles(items: Ints, size: int = _TILE_ROWS) -> Iterator[Ints]:
    return (items[start : start + size] for start in range(0, len(items), size))


@functools.cache
def _get_work_buffer() -> Floats:
    return np.empty((2, _TILE_ROWS, ROW_WIDTH))
