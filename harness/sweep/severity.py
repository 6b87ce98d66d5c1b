"""Records the severity of each output of one order on one span, and summarizes them."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.harness.core.batch import Ints, Mask
from cumulant.harness.inputs.ordinals import OrdinalRange, decode_ordinal, find_round_inputs
from cumulant.harness.sweep.bounds import compute_base_tolerance
from cumulant.harness.sweep.outputs import OutputBuffer
from cumulant.harness.sweep.summary import (
    COUNT,
    FIRST,
    FIRST_OUTPUT,
    LAST,
    LAST_OUTPUT,
    SEVERITY,
    ChunkSummary,
    JudgedPoint,
    condense_runs,
)
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reports.schema.verdicts import Verdict

EXCUSED = -1  # in place of a severity: a flushed subnormal, or nothing is defined
_MAX_MEASURED_SEVERITY = Verdict.NONFINITE.severity
_MAX_RUNS = 64
_MAX_ROW_CHANGES = 16  # of severity; a row with more becomes a single run


class SeverityMap:
    """The severities of `outputs`. Only a row with several severities is stored per input.

    Each level of the error envelope covers `rows_per_level` rows.
    """

    def __init__(
        self, dtype: FloatFormat, span: OrdinalRange, outputs: OutputBuffer, rows_per_level: int
    ) -> None:
        self.outputs = outputs
        self.row_severity = np.zeros(len(outputs), dtype=np.int8)  # the worst in each
        self.row_ulps = np.zeros(len(outputs))
        self._dtype, self._span, self._width = dtype, span, outputs.width
        self._level_starts = np.arange(0, len(outputs), rows_per_level)
        self._row_levels = np.arange(len(outputs)) // rows_per_level
        self._point_severity = np.empty((len(outputs), outputs.width), dtype=np.int8)
        self._is_mixed = np.zeros(len(outputs), dtype=bool)
        self._negligible_error = (
            float(compute_base_tolerance(dtype, np.zeros(1))[0]) if dtype.name != "float16" else 0.0
        )
        self._points: list[JudgedPoint] = []
        self.reasons: dict[Verdict, str] = {}

    def set_rows(self, rows: Ints, severity: ArrayLike) -> None:
        """Give every input of each of `rows` the row's `severity`."""
        self.row_severity[rows] = severity

    def set_unjudged_rows(self, rows: Ints, verdict: Verdict, reason: str) -> None:
        """Record that `rows` have the unmeasured `verdict` because of `reason`."""
        if len(rows):
            self.set_rows(rows, verdict.severity)
            self.reasons.setdefault(verdict, reason)

    def record_row_errors(self, rows: Ints, errors: Floats, ulps: Floats) -> None:
        """Record the largest error of each of `rows`, given as `errors` and in `ulps`."""
        self.row_ulps[rows] = np.where(errors > self._negligible_error, ulps, 0)

    def can_raise_envelope(self, rows: Ints, errors: Floats, ulps: Floats) -> Mask:
        """Return whether each of `ulps` exceeds the envelope so far at its row in `rows`."""
        highest = np.maximum.reduceat(self.row_ulps, self._level_starts)[self._row_levels[rows]]
        can_raise: Mask = (errors > self._negligible_error) & (ulps > highest)
        return can_raise

    def set_failing(self, rows: Ints, failing: Mask, severity: Ints) -> None:
        """Give the `failing` inputs of each of `rows` the row's `severity`. The others pass."""
        self._point_severity[rows] = failing.view(np.int8) * severity.astype(np.int8)[:, None]
        self._is_mixed[rows] = True
        self.row_severity[rows] = severity * failing.any(axis=1)

    def is_judgeable(self, offsets: Ints) -> Mask:
        """Return whether there is an output to judge at each of `offsets`."""
        rows = offsets // self._width
        severities = np.where(
            self._is_mixed[rows], self._point_severity.ravel()[offsets], self.row_severity[rows]
        )
        is_judgeable: Mask = (severities >= 0) & (severities <= _MAX_MEASURED_SEVERITY)
        return is_judgeable

    def set_severities(self, offsets: Ints, severity: ArrayLike) -> None:
        """Set the `severity` of the inputs at `offsets`, which must be in ascending order."""
        if not len(offsets):
            return
        rows = offsets // self._width
        rows = rows[np.append(True, rows[1:] != rows[:-1])]
        uniform_rows = rows[~self._is_mixed[rows]]
        self._point_severity[uniform_rows], self._is_mixed[uniform_rows] = (
            self.row_severity[uniform_rows, None],
            True,
        )
        self._point_severity.ravel()[offsets] = severity
        self.row_severity[rows] = self._point_severity[rows].max(axis=1)

    def set_unjudged_points(self, offsets: Ints, reason: str) -> None:
        """Record that the inputs at `offsets` are undecided because of `reason`."""
        if len(offsets):
            self.set_severities(offsets, Verdict.UNDECIDED.severity)
            self.reasons.setdefault(Verdict.UNDECIDED, reason)

    def set_points(self, offsets: Ints, severity: Ints, errors: Floats, ulps: Floats) -> None:
        """Record `severity`, `errors` and `ulps` at the ascending `offsets`, and keep witnesses."""
        if not len(offsets):
            return
        self.set_severities(offsets, severity)
        ulps = np.where((errors > self._negligible_error) | (severity > 0), ulps, 0)
        rows = offsets // self._width
        starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
        rows = rows[starts]
        self.row_ulps[rows] = np.maximum(self.row_ulps[rows], np.maximum.reduceat(ulps, starts))

        indices = {int(ulps.argmax())}
        if (worst := severity.max()) > 0:
            worst_indices = np.flatnonzero(severity == worst)
            round_indices = worst_indices[
                np.isin(offsets[worst_indices], find_round_inputs(self._dtype, self._span))
            ]
            indices |= {int(worst_indices[ulps[worst_indices].argmax()]), *round_indices.tolist()}
        first, actual = self._span.first, self.outputs.get_values(offsets)
        self._points += [
            JudgedPoint(first + int(offsets[k]), float(actual[k]), int(severity[k]), float(ulps[k]))
            for k in sorted(indices)
            if severity[k] != EXCUSED
        ]

    def summarize_span(self) -> ChunkSummary:
        """Return the summary of everything recorded."""
        runs, excused, worst = self._find_runs()
        first, size = self._span
        judged = size - excused - int(runs[runs[:, SEVERITY] > _MAX_MEASURED_SEVERITY, COUNT].sum())
        runs = condense_runs(runs, _MAX_RUNS)
        offsets = runs[:, [FIRST, LAST]].astype(np.intp) - first
        runs[:, [FIRST_OUTPUT, LAST_OUTPUT]] = self.outputs.get_values(offsets)
        starts = first + self._level_starts * self._width
        levels = zip(
            starts.tolist(),
            (np.append(starts[1:], first + size) - 1).tolist(),
            map(_round_up_ulps, np.maximum.reduceat(self.row_ulps, self._level_starts).tolist()),
            np.maximum.reduceat(worst, self._level_starts).tolist(),
            strict=True,
        )
        return ChunkSummary(
            judged,
            excused,
            runs.tolist(),
            [level for level in levels if level[3] >= 0],
            select_reported_points(self._dtype, self._points, 1),
            self.reasons,
        )

    def _find_runs(self) -> tuple[Floats, int, Ints]:
        """Return the runs without outputs, the excused count, and each row's worst severity."""
        width, size = self._width, self._span.size
        starts = np.arange(len(self.outputs)) * width
        lengths = np.minimum(width, size - starts)
        severity = self.row_severity.astype(np.intp)
        is_uniform_run = ~self._is_mixed & (severity > 0)
        parts = [np.column_stack([starts, starts + lengths - 1, severity, lengths])[is_uniform_run]]
        excused = int(lengths[~self._is_mixed & (severity == EXCUSED)].sum())
        worst = np.where(severity > _MAX_MEASURED_SEVERITY, EXCUSED, severity)
        row_runs = []
        for row in np.flatnonzero(self._is_mixed).tolist():
            severities, start = self._point_severity[row, : lengths[row]], row * width
            if severity[row] > _MAX_MEASURED_SEVERITY or severities.min() < 0:
                excused += int(np.count_nonzero(severities < 0))
                worst[row] = np.where(
                    severities > _MAX_MEASURED_SEVERITY, EXCUSED, severities
                ).max()
                for gap_severity in np.unique(
                    severities[severities > _MAX_MEASURED_SEVERITY]
                ).tolist():
                    row_runs += _find_row_runs(
                        (severities == gap_severity) * np.int8(gap_severity), start
                    )
                severities = severities * (
                    (severities > 0) & (severities <= _MAX_MEASURED_SEVERITY)
                )
            if severity[row] > 0:
                row_runs += _find_row_runs(severities, start)
        runs = np.concatenate([*parts, np.array(row_runs, dtype=np.intp).reshape(-1, 4)])
        runs[:, :2] += self._span.first
        return np.column_stack([runs, np.zeros((len(runs), 2))]), int(excused), worst


def select_reported_points(
    dtype: FloatFormat, points: list[JudgedPoint], simple_count: int
) -> list[JudgedPoint]:
    """Return, of `points`, the largest error, the worst failure and the simplest failures.

    At most `simple_count` of the simplest are returned.
    """
    if not points:
        return []
    worst = max(points, key=lambda point: (point.severity, point.ulps))
    failing = [point for point in points if point.severity == worst.severity > 0]
    simplest = sorted(failing, key=lambda point: _compute_complexity(dtype, point.ordinal))
    peak = max(points, key=lambda point: point.ulps)
    return list(dict.fromkeys([peak, worst, *simplest[:simple_count]]))


@functools.lru_cache(maxsize=1024)
def _compute_complexity(dtype: FloatFormat, ordinal: int) -> float:
    """Return a score that is low if the input at `ordinal` is near ±1 and has few digits."""
    size = abs(decode_ordinal(dtype, ordinal))
    if not 0 < size < math.inf:
        return 0 if size == 0 else 100
    return abs(math.log10(size)) + len(repr(size)) / 8


def _find_row_runs(severities: NDArray[np.int8], start: int) -> list[list[int]]:
    """Return the runs in one row of `severities`, which begins at the offset `start`."""
    changes = severities[1:] != severities[:-1]
    if np.count_nonzero(changes) > _MAX_ROW_CHANGES:
        is_marked = severities != 0
        first, last = is_marked.argmax(), len(severities) - 1 - is_marked[::-1].argmax()
        count = int(np.count_nonzero(is_marked))
        return [[start + int(first), start + int(last), int(severities.max()), count]]
    boundaries = [0, *(np.flatnonzero(changes) + 1).tolist(), len(severities)]
    return [
        [start + first, start + stop - 1, int(severities[first]), stop - first]
        for first, stop in itertools.pairwise(boundaries)
        if severities[first]
    ]


def _round_up_ulps(ulps: float) -> float:
    """Return `ulps` rounded up to two significant digits."""
    if not 0 < ulps < math.inf:
        return ulps
    unit = 10.0 ** max(math.floor(math.log10(ulps)) - 1, -1)
    return float(f"{math.ceil(ulps / unit - 1e-3) * unit:.2g}")
