"""Combines the summaries of all spans into the cells of one case."""

import numpy as np

from cumulant.harness.engine.cells import create_cell
from cumulant.harness.engine.unjudged import NO_JUDGED_INPUT
from cumulant.harness.inputs.ordinals import decode_ordinal, decode_ordinals
from cumulant.harness.planning.plan import MeasurementTask
from cumulant.harness.sweep.confirmation import ConfirmationResult, create_failing_point
from cumulant.harness.sweep.plan import SweepPlan
from cumulant.harness.sweep.severity import select_reported_points
from cumulant.harness.sweep.summary import (
    COUNT,
    FIRST,
    LAST,
    SEVERITY,
    VERDICTS,
    ChunkSummary,
    JudgedPoint,
    condense_runs,
    create_run_array,
)
from cumulant.reference.core.formats import Floats
from cumulant.reports.analysis.formatting import format_count
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.sweeps import EnvelopeLevel, FailureRange, MaxErrorPoint, Sweep
from cumulant.reports.schema.verdicts import Verdict

MAX_FAILURE_RANGES = 16
_MAX_RETAINED_RUNS = 1024  # while spans are still being added
_SIMPLE_POINT_COUNT = 8


class SweepAggregator:
    """Accumulates the summaries of `case` in `plan`."""

    def __init__(self, plan: SweepPlan, case: MeasurementTask) -> None:
        self._plan, self._case, self._dtype = plan, case, plan.dtype
        self._total = ChunkSummary(0, 0, [], [], [], {})

    def add_summary(self, summary: ChunkSummary) -> None:
        """Add the `summary` of the next span, in ascending order of input."""
        total = self._total
        total.judged += summary.judged
        total.excused += summary.excused
        total.reasons = summary.reasons | total.reasons
        total.points = select_reported_points(
            self._dtype, total.points + summary.points, _SIMPLE_POINT_COUNT
        )
        total.runs += summary.runs
        if len(total.runs) > 8 * _MAX_RETAINED_RUNS:
            total.runs = condense_runs(create_run_array(total.runs), _MAX_RETAINED_RUNS).tolist()
        for level in summary.levels:
            last = total.levels[-1] if total.levels else None
            if last and last[1] + 1 == level[0] and last[2:] == level[2:]:
                total.levels[-1] = (last[0], *level[1:])
            else:
                total.levels.append(level)

    def get_reported_points(self) -> list[JudgedPoint]:
        """Return every input that the cells will name."""
        endpoints = [
            create_failing_point(ordinal, actual)
            for first, last, _, _, first_output, last_output in self._get_failing_runs().tolist()
            for ordinal, actual in ((first, first_output), (last, last_output))
        ]
        distinct: dict[int, JudgedPoint] = {}
        for point in self._total.points + endpoints:
            distinct.setdefault(point.ordinal, point)
        return list(distinct.values())

    def create_cells(self, confirmation: ConfirmationResult | None) -> list[Cell]:
        """Return the sweep's cell, from `confirmation`, and a cell for each unmeasured verdict."""
        total, runs = self._total, self._get_runs()
        if confirmation and not confirmation.cell:
            return [self._create_gap_cell(Verdict.UNDECIDED, confirmation.failure_reason)]
        gaps = [
            self._create_gap_cell(
                verdict, reason, int(runs[runs[:, SEVERITY] == verdict.severity, COUNT].sum())
            )
            for verdict, reason in total.reasons.items()
        ]
        if not confirmation or not (cell := confirmation.cell):
            return gaps or [self._create_gap_cell(Verdict.UNSUPPORTED, NO_JUDGED_INPUT)]
        cell.generated, cell.exhaustive = True, not gaps
        cell.points = total.judged
        cell.ulps = confirmation.peak.ulps if confirmation.peak else 0.0
        cell.sweep = self._create_sweep(runs, confirmation.peak)
        if evidence := cell.evidence:
            failing = self._get_failing_runs()
            evidence.failing_points = int(failing[:, COUNT].sum())
            endpoints = (
                self._get_input(failing[:, FIRST].min()),
                self._get_input(failing[:, LAST].max()),
            )
            evidence.failing_range = dict.fromkeys(evidence.failing_range, endpoints)
        return [cell, *gaps]

    def _create_gap_cell(self, verdict: Verdict, reason: str, count: int = 0) -> Cell:
        """Return the cell for `count` inputs that have the unmeasured `verdict`."""
        plan, (name, mode, order) = self._plan, self._case
        if count and self._total.judged:
            reason = f"{format_count(count, 'input')} not covered: {reason}"
        key = (
            plan.get_subject(plan.operation.name, name),
            self._dtype.name,
            mode,
            order,
            plan.regime,
        )
        return create_cell(*key, verdict, generated=True, reason=reason)

    def _create_sweep(self, runs: Floats, peak: MaxErrorPoint | None) -> Sweep:
        spans, get_input = self._plan.spans, self._get_input
        first, last = spans[0].first, spans[-1].first + spans[-1].size - 1
        lows = np.append(first, np.maximum.accumulate(runs[:, LAST]) + 1)
        highs = np.append(runs[:, FIRST] - 1, last)
        widest = (highs - lows).argmax()
        levels = self._total.levels
        level_ends = decode_ordinals(self._dtype, [level[:2] for level in levels]).tolist()
        return Sweep(
            low=get_input(first),
            high=get_input(last),
            inputs=self._plan.input_count,
            excused=self._total.excused,
            stretches=[
                FailureRange(
                    get_input(low), get_input(high), VERDICTS[severity], count, high - low + 1
                )
                for low, high, severity, count in runs[:, :4].astype(np.int64).tolist()
            ],
            safe=(get_input(lows[widest]), get_input(highs[widest]))
            if lows[widest] <= highs[widest]
            else None,
            peak=peak,
            envelope=[
                EnvelopeLevel(low, high, ulps, VERDICTS[severity])
                for (low, high), (_, _, ulps, severity) in zip(level_ends, levels, strict=True)
            ],
        )

    def _get_runs(self) -> Floats:
        return condense_runs(create_run_array(self._total.runs), MAX_FAILURE_RANGES)

    def _get_failing_runs(self) -> Floats:
        runs = self._get_runs()
        failing: Floats = runs[runs[:, SEVERITY] <= Verdict.NONFINITE.severity]
        return failing

    def _get_input(self, ordinal: float) -> float:
        return decode_ordinal(self._dtype, int(ordinal))
