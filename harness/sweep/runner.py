"""Distributes the spans of a sweep to workers, and combines their results into cells."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.execution.pool import WorkerFailure
from cumulant.harness.inputs.ordinals import OrdinalRange
from cumulant.harness.planning.plan import MeasurementTask
from cumulant.harness.sweep.aggregation import SweepAggregator
from cumulant.harness.sweep.confirmation import ConfirmationResult
from cumulant.harness.sweep.plan import SweepPlan
from cumulant.harness.sweep.summary import ChunkSummary, summarize_unjudged_span
from cumulant.harness.sweep.work import ConfirmationChunk, SweepChunk, SweepChunkResult
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict

_MAX_FAILED_SPANS = 3  # per subject and mode: a function that hangs on all 512 would take a day


def run_sweep(
    plan: SweepPlan, executor: ChunkExecutor, show_progress: Callable[[int], None]
) -> tuple[list[Cell], set[str]]:
    """Return the cells of `plan`, and the dtypes and modes that flush subnormal inputs.

    `show_progress` receives the number of finished spans.
    """
    aggregators = {case: SweepAggregator(plan, case) for case in plan.cases}
    flushing: set[str] = set()
    for span_count, summaries in enumerate(_iterate_summaries(plan, executor, flushing), 1):
        for case, summary in summaries.items():
            aggregators[case].add_summary(summary)
        show_progress(span_count)

    chunks = [
        ConfirmationChunk(case, points)
        for case, aggregator in aggregators.items()
        if (points := aggregator.get_reported_points())
    ]
    confirmations = {
        chunk.case: ConfirmationResult(None, failure_reason=result.reason)
        if isinstance(result, WorkerFailure)
        else result
        for chunk, result in executor.run_chunks(chunks)
    }
    cells = [
        cell
        for case in plan.cases
        for cell in aggregators[case].create_cells(confirmations.get(case))
    ]
    return cells, flushing


def _iterate_summaries(
    plan: SweepPlan, executor: ChunkExecutor, flushing: set[str]
) -> Iterator[dict[MeasurementTask, ChunkSummary]]:
    """Yield the summaries of each span in order, and add to `flushing` what the workers report."""
    spans = deque(plan.spans)
    failure_reasons = {case[:2]: list[str]() for case in plan.cases}

    def summarize_abandoned_cases(span: OrdinalRange) -> dict[MeasurementTask, ChunkSummary]:
        return {
            case: summarize_unjudged_span(*span, Verdict.CRASHED, failure_reasons[case[:2]][0])
            for case in plan.cases
            if len(failure_reasons[case[:2]]) >= _MAX_FAILED_SPANS
        }

    while spans:
        abandoned = summarize_abandoned_cases(spans[0])
        if not (cases := tuple(case for case in plan.cases if case not in abandoned)):
            yield summarize_abandoned_cases(spans.popleft())
            continue
        chunks = [SweepChunk(span, cases) for span in spans]
        with contextlib.closing(executor.run_chunks(chunks)) as results:
            for chunk, result in results:
                span = spans.popleft()
                summaries = summarize_abandoned_cases(span)
                for part, part_result in _retry_by_subject(executor, chunk, result):
                    if isinstance(part_result, WorkerFailure):
                        failure_reasons[part.cases[0][:2]].append(part_result.reason)
                        crashed = summarize_unjudged_span(
                            *span, Verdict.CRASHED, part_result.reason
                        )
                        summaries |= dict.fromkeys(part.cases, crashed)
                    else:
                        summaries |= zip(part.cases, part_result.summaries, strict=True)
                        flushing.update(part_result.flushes_subnormals)
                yield summaries
                if len(summarize_abandoned_cases(span)) > len(abandoned):
                    break


def _retry_by_subject(
    executor: ChunkExecutor, chunk: SweepChunk, result: SweepChunkResult | WorkerFailure
) -> list[tuple[SweepChunk, SweepChunkResult | WorkerFailure]]:
    """Return `chunk` and `result`, or after a failure a new result for each subject and mode."""
    keys = dict.fromkeys(case[:2] for case in chunk.cases)
    if not isinstance(result, WorkerFailure) or len(keys) == 1:
        return [(chunk, result)]
    parts = [
        SweepChunk(chunk.span, tuple(case for case in chunk.cases if case[:2] == key))
        for key in keys
    ]
    return list(executor.run_chunks(parts))
