"""Divides the searches of a run into chunks that any worker can run, in any order."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import Struct

from cumulant.harness.backends import BACKENDS, load_backend
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Layout, Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.derivatives import measure_batch
from cumulant.harness.execution.plan_work import PlanWork
from cumulant.harness.execution.worker import VerificationChunk
from cumulant.harness.inputs.selection import InputSelection
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.search.cells import SearchResult, create_search_result
from cumulant.harness.search.optimizer import SearchBudget, maximize_error
from cumulant.harness.search.scores import PointScorer
from cumulant.harness.search.space import SearchSpace
from cumulant.reports.schema.results import Arguments

# The size of a chunk bounds a worker's memory and the work that an interruption loses.
_CALLS_PER_CHUNK, _SECONDS_PER_CHUNK = 20_000, 10


class SearchCase(Struct, frozen=True, array_like=True):
    """What one search maximizes the error of."""

    operation: str
    subject: str
    dtype: str
    mode: Mode
    order: int


class SearchChunk(Struct, array_like=True):
    """One independent run of the optimizer on `case`, limited by `calls` or `seconds`."""

    case: SearchCase
    index: int
    calls: float | None
    seconds: float | None
    known_witnesses: list[Arguments]


@dataclass(frozen=True)
class SearchPlan(PlanWork):
    """The searches of one framework."""

    cases: tuple[SearchCase, ...]
    domain: Mapping[str, Any] | None
    seed: int
    calls: int | None  # oracle calls for each search
    seconds: float | None  # for all searches together
    _cache: dict[tuple[str, ...], Case] = field(default_factory=dict, repr=False, compare=False)

    def get_regime(self, case: SearchCase) -> str:
        """Return the regime of the cells of `case`, which names a bounded domain."""
        # The subject name of a user's function already includes the domain.
        selection = InputSelection(domain=None if self.run_plan.target else self.domain)
        return selection.format_subject_name("search", self.run_plan.get_operation(case.operation))

    def count_chunks_per_case(self, worker_count: int) -> int:
        """Return the number of chunks of each search when `worker_count` workers run."""
        if self.calls:
            return math.ceil(self.calls / _CALLS_PER_CHUNK)
        assert self.seconds
        chunk_count = math.ceil(self.seconds / _SECONDS_PER_CHUNK) * worker_count
        return max(chunk_count // len(self.cases), 1)

    def iterate_chunks(
        self, worker_count: int, known_witnesses: Sequence[list[Arguments]]
    ) -> Iterator[SearchChunk]:
        """Yield the chunks of every case.

        Only the first chunk of a case starts from its `known_witnesses`, so that the others can
        find other maxima.
        """
        count = self.count_chunks_per_case(worker_count)
        chunks_per_worker = math.ceil(count * len(self.cases) / worker_count)
        calls = self.calls and self.calls / count
        seconds = self.seconds and self.seconds / chunks_per_worker
        for case, witnesses in zip(self.cases, known_witnesses, strict=True):
            for index in range(count):
                yield SearchChunk(case, index, calls, seconds, [] if index else witnesses)

    def run_chunk(
        self, chunk: SearchChunk | VerificationChunk, send_heartbeat: Callable[..., None]
    ) -> SearchResult | bool:
        """Return the result of a SearchChunk, or whether a stored result is still current."""
        if isinstance(chunk, VerificationChunk):
            digest = self._compute_output_digest(chunk.chunk, chunk.result, send_heartbeat)
            return digest is not None and digest == chunk.result.output_digest
        case, space = self._get_case(chunk.case), self._create_space(chunk)
        scorer = PointScorer(case, chunk.case.order, space, send_heartbeat)
        maximize_error(
            scorer, SearchBudget(scorer, chunk.calls, chunk.seconds), chunk.known_witnesses
        )
        result = create_search_result(scorer)
        result.sample_points = scorer.select_sample_points().tolist()
        result.output_digest = self._compute_output_digest(chunk, result, send_heartbeat)
        return result

    def _compute_output_digest(
        self, chunk: SearchChunk, result: SearchResult, send_heartbeat: Callable[[], None]
    ) -> int | None:
        """Return a checksum of the subject's outputs at `result.sample_points`.

        The result is 0 if there are no such points, and None if the subject raises.
        """
        if not result.sample_points:
            return 0
        batch = self._create_space(chunk).create_batch(np.array(result.sample_points))
        case, order, points = self._get_case(chunk.case), chunk.case.order, np.arange(len(batch))
        try:
            outputs = measure_batch(
                case, batch, points, Layout.PLAIN, order, batch.flat, send_heartbeat
            )
        except (Exception, SystemExit):
            return None
        return zlib.crc32(outputs.actual.tobytes())

    def _create_space(self, chunk: SearchChunk) -> SearchSpace:
        """Return the search space of `chunk`, with a seed of its own."""
        case = self._get_case(chunk.case)
        # The seed omits the subject, so two functions of one operation get the same points.
        seed = f"{self.seed} {chunk.case.operation} {chunk.case.order} {chunk.index}"
        return SearchSpace(case.subject.operation, case.dtype, self.domain, seed)

    def _get_case(self, case: SearchCase) -> Case:
        """Return the callable form of `case`. The last one is cached with its compilations."""
        key = case.operation, case.subject, case.dtype, case.mode
        if key not in self._cache:
            self._cache.clear()
            load_backend(self.framework, self.device).clear_caches()
            self._cache[key] = self.create_case(*key)
        return self._cache[key]


def get_search_cases(
    plan: RunPlan, is_selected: Callable[[Subject], bool]
) -> tuple[SearchCase, ...]:
    """Return the cases of the selected subjects of `plan`, up to the framework's highest order."""
    max_order = plan.order if plan.target else BACKENDS[plan.framework].max_order
    return tuple(
        SearchCase(operation, subject.name, dtype, mode, order)
        for dtype in plan.dtypes
        for operation in plan.operations
        for subject in filter(is_selected, plan.get_subjects(operation))
        for mode in plan.modes
        for order in plan.get_orders(subject, mode)
        if order <= max_order
    )
