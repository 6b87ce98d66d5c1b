"""The chunks of a sweep, and how a worker runs each."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import Struct

from cumulant.harness.codegen.program import Case
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.execution.plan_work import WorkerIdentity
from cumulant.harness.execution.worker import VerificationChunk
from cumulant.harness.inputs.ordinals import OrdinalRange
from cumulant.harness.planning.plan import MeasurementTask
from cumulant.harness.sweep.blocks import get_block_processor
from cumulant.harness.sweep.classifier import RangeClassifier
from cumulant.harness.sweep.confirmation import confirm_points
from cumulant.harness.sweep.evaluation import Gaps, adapt_case, compute_output_digest, evaluate_span
from cumulant.harness.sweep.outputs import OutputBuffer
from cumulant.harness.sweep.plan import SweepPlan
from cumulant.harness.sweep.range_oracle import RangeOracle
from cumulant.harness.sweep.severity import SeverityMap
from cumulant.harness.sweep.summary import ChunkSummary, JudgedPoint
from cumulant.reference.operations import is_catalogued
from cumulant.reports.schema.verdicts import Verdict

_MAX_ENVELOPE_LEVELS = 2048  # before equal neighbours are merged


class SweepChunk(Struct, frozen=True, array_like=True):
    """Asks for a SweepChunkResult of `cases` on every input of `span`."""

    span: OrdinalRange
    cases: tuple[MeasurementTask, ...]


class SweepChunkResult(Struct, array_like=True):
    """The summary of each case of a SweepChunk, and what verifies them after an interruption."""

    summaries: list[ChunkSummary]
    output_digests: list[int | None]
    flushes_subnormals: list[str]


class ConfirmationChunk(Struct, frozen=True, array_like=True):
    """Asks the oracle to judge the `points` of `case` that will be reported."""

    case: MeasurementTask
    points: list[JudgedPoint]


@dataclass(frozen=True)
class SweepWork:
    """Runs the chunks of `plan` in a worker."""

    plan: SweepPlan
    # Cached, because a Case holds its compiled functions.
    _cases: dict[MeasurementTask, tuple[Case, Gaps]] = field(
        default_factory=dict, repr=False, compare=False
    )

    @property
    def framework(self) -> str:
        return self.plan.framework

    @property
    def device(self) -> str:
        return self.plan.device

    def load_subjects(self) -> WorkerIdentity:
        """Load the subjects, and return the worker's identity."""
        return self.plan.load_subjects()

    def run_chunk(
        self,
        chunk: SweepChunk | ConfirmationChunk | VerificationChunk,
        send_heartbeat: Callable[..., None],
    ) -> Any:
        """Return a SweepChunkResult, a ConfirmationResult or a bool, by the type of `chunk`."""
        plan = self.plan
        with np.errstate(all="ignore"):
            if isinstance(chunk, SweepChunk):
                return self._sweep_span(chunk, send_heartbeat)
            if isinstance(chunk, VerificationChunk):
                summaries = chunk.result.summaries
                digests = self._compute_digests(chunk.chunk, summaries, {}, send_heartbeat)
                return digests == chunk.result.output_digests
            case, order = self._get_case(chunk.case, send_heartbeat)[0], chunk.case.order
            return confirm_points(
                case, order, chunk.points, plan.regime, plan.confirmation_size, send_heartbeat
            )

    def _sweep_span(
        self, chunk: SweepChunk, send_heartbeat: Callable[[], None]
    ) -> SweepChunkResult:
        plan, span = self.plan, chunk.span
        operation, dtype = plan.operation, plan.dtype
        max_order = max(case.order for case in plan.cases)
        use_cache = is_catalogued(operation)
        oracle = RangeOracle(operation, dtype, span, max_order, send_heartbeat, use_cache=use_cache)
        rows_per_level = (
            1 << (plan.input_count // (_MAX_ENVELOPE_LEVELS * oracle.width)).bit_length()
        )
        summaries, flushing, known_digests = [], [], {}
        # A user's function may need another Case for each order.
        key_length = 3 if plan.run_plan.target else 2
        for _, group in itertools.groupby(chunk.cases, lambda case: case[:key_length]):
            sweep_cases = list(group)
            case, gaps = self._get_case(sweep_cases[0], send_heartbeat)
            processor, shape = get_block_processor(case.backend), (oracle.row_count, oracle.width)
            severity_maps = {
                order: SeverityMap(
                    dtype,
                    span,
                    OutputBuffer(processor, *shape, plan.block_size, order),
                    rows_per_level,
                )
                for _, _, order in sweep_cases
            }
            evaluate_span(case, processor, oracle, plan.block_size, severity_maps, gaps)
            for sweep_case, (order, severity_map) in zip(
                sweep_cases, severity_maps.items(), strict=True
            ):
                RangeClassifier(oracle, order, severity_map).classify_span()
                summaries.append(severity_map.summarize_span())
                known_digests[sweep_case] = severity_map.outputs.digest
            if flushes_subnormals(case.backend, dtype, case.mode):
                flushing.append(f"{dtype.name} {case.mode}")
        for values in oracle.direct_values:
            values.save_cache()
        digests = self._compute_digests(chunk, summaries, known_digests, send_heartbeat)
        return SweepChunkResult(summaries, digests, flushing)

    def _compute_digests(
        self,
        chunk: SweepChunk,
        summaries: list[ChunkSummary],
        known_digests: Mapping[MeasurementTask, int | None],
        send_heartbeat: Callable[[], None],
    ) -> list[int | None]:
        """Return the output digest of each case of `chunk`, or None if it was not called there."""
        digests: list[int | None] = []
        for case, summary in zip(chunk.cases, summaries, strict=True):
            if Verdict.UNSUPPORTED in summary.reasons or not (summary.judged or summary.reasons):
                digest = None
            elif (digest := known_digests.get(case)) is None:
                send_heartbeat()
                callable_case, _ = self._get_case(case, send_heartbeat)
                processor = get_block_processor(callable_case.backend)
                arguments = case.order, chunk.span, self.plan.block_size
                digest = compute_output_digest(callable_case, processor, *arguments)
            digests.append(digest)
        return digests

    def _get_case(
        self, case: MeasurementTask, send_heartbeat: Callable[[], None]
    ) -> tuple[Case, Gaps]:
        """Return the callable form of `case`, and what keeps it from passing at any input."""
        plan = self.plan
        case = case if plan.run_plan.target else case._replace(order=0)
        if case not in self._cases:
            base = plan.create_case(plan.operation.name, case.subject, plan.dtype.name, case.mode)
            self._cases[case] = adapt_case(base, case.order, plan.spans, send_heartbeat)
        return self._cases[case]
