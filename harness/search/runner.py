"""Runs the chunks of a search plan on workers, and combines their results."""

from pathlib import Path

from cumulant.harness.engine.cells import create_cell
from cumulant.harness.execution.checkpoint import Checkpoint
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.execution.pool import WorkerFailure
from cumulant.harness.execution.progress import ProgressBar
from cumulant.harness.search.cells import SearchResult
from cumulant.harness.search.plan import SearchCase, SearchPlan
from cumulant.harness.search.witnesses import find_known_witnesses
from cumulant.reports.schema.results import Arguments, Cell
from cumulant.reports.schema.verdicts import Verdict

_CHUNK_SETTINGS_KEY = "chunk settings"


class SearchRunner:
    """Runs `plan`. `results` holds everything found so far, however `run_searches` ends."""

    def __init__(self, plan: SearchPlan) -> None:
        self._plan = plan
        self.results: dict[SearchCase, SearchResult] = {}

    @property
    def cells(self) -> list[Cell]:
        return [
            cell
            for case, result in self.results.items()
            for cell in result.create_cells(self._plan.get_regime(case))
        ]

    @property
    def flushes_subnormals(self) -> list[str]:
        cases = [case for case, result in self.results.items() if result.flushes_subnormals]
        return [f"{case.dtype} {case.mode}" for case in cases]

    def run_searches(
        self, executor: ChunkExecutor, checkpoint: Checkpoint, directory: Path
    ) -> None:
        """Run every chunk on `executor`, starting from the witnesses saved in `directory`."""
        plan = self._plan
        # A resumed run must create the same chunks, even if the workers or the witnesses differ.
        if _CHUNK_SETTINGS_KEY not in checkpoint:
            settings = executor.get_worker_count(), find_known_witnesses(plan, directory)
            checkpoint.write_value(_CHUNK_SETTINGS_KEY, settings)
        worker_count, witnesses = checkpoint.read_value(
            _CHUNK_SETTINGS_KEY, tuple[int, list[list[Arguments]]]
        )
        chunk_count = len(plan.cases) * plan.count_chunks_per_case(worker_count)
        with ProgressBar(f"{plan.framework} search", chunk_count) as progress:
            results = executor.run_chunks(plan.iterate_chunks(worker_count, witnesses))
            for finished_count, (chunk, result) in enumerate(results, 1):
                self._add_result(chunk.case, result)
                progress.show_progress(finished_count)

    def _add_result(self, case: SearchCase, result: SearchResult | WorkerFailure) -> None:
        """Merge `result` into the results of `case`. A WorkerFailure becomes a crashed cell."""
        if isinstance(result, WorkerFailure):
            subject = self._plan.get_subject(case.operation, case.subject)
            cell = create_cell(
                subject,
                case.dtype,
                case.mode,
                case.order,
                "",
                Verdict.CRASHED,
                reason=result.reason,
            )
            result = SearchResult(gaps=[cell])
        self.results[case] = self.results.get(case, SearchResult()) + result
