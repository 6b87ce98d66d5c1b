"""Saves the results of a run, and revalidates the saved cells that the run did not replace."""

import contextlib
import functools
import operator
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from cumulant.harness.check.replay import ReplayChunk, ReplayWork
from cumulant.harness.check.revalidation import revalidate_cells
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.execution.pool import WorkerFailure
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.planning.settings import Settings
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell, Environment, Results
from cumulant.reports.storage.files import (
    add_results,
    get_results_path,
    read_results,
    update_results,
)
from cumulant.reports.storage.header import ResultsError
from cumulant.reports.storage.merging import get_cells_with_profile


class ResultsSaver:
    """Saves the results of `plan` in `environment` into the output directory of `settings`.

    Construction reads the saved results, so a damaged file is rejected before any work is done.
    """

    def __init__(
        self,
        plan: RunPlan,
        environment: Environment,
        settings: Settings,
        scheduler: str | None = None,
    ) -> None:
        self._directory = settings.out
        timeout = settings.timeout or plan.profile.timeout
        self._create_executor = functools.partial(
            ChunkExecutor, ReplayWork(plan), jobs=1, scheduler=scheduler, timeout=timeout
        )
        path = get_results_path(self._directory, environment)
        self._saved = {path: read_results(path)} if path.exists() else {}
        # Upgrading Cumulant or Python starts a new file, but the report still shows the old one.
        release = path.name.rpartition("-")[0]
        for other in self._directory.glob(f"{release}-*.json") if plan.target else ():
            with contextlib.suppress(ResultsError):
                if (
                    other != path
                    and (saved := read_results(other)).environment.cpu == environment.cpu
                ):
                    self._saved[other] = saved

    def save_results(self, results: Results) -> Path:
        """Merge `results` into their file, ignoring SIGINT meanwhile, and return its path."""
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return add_results(self._directory, results)
        finally:
            signal.signal(signal.SIGINT, handler)

    def revalidate_saved_cells(self, results: Results) -> None:
        """Update or remove the earlier cells of the functions in `results`, which are saved."""
        with contextlib.ExitStack() as stack:
            get_executor = functools.cache(lambda: stack.enter_context(self._create_executor()))

            def run_chunks(chunks: Sequence[ReplayChunk]) -> list[Any]:
                pairs = get_executor().run_chunks(chunks) if chunks else ()
                return [
                    None if isinstance(result, WorkerFailure) else result for _, result in pairs
                ]

            for path, saved in self._saved.items():
                old_cells, new_cells = revalidate_cells(saved, results, run_chunks)
                if old_cells:
                    update_results(path, functools.partial(_replace_cells, old_cells, new_cells))
                    _print_changes(old_cells, new_cells)


def print_checkpoint_status(title: str, executor: ChunkExecutor) -> None:
    """Print whether the run named `title` resumes from the checkpoint of `executor`."""
    if executor.restart_reason:
        click.echo(f"{title}: starting anew, as {executor.restart_reason}", err=True)
    elif executor.resumed_count:
        click.echo(f"{title}: resuming after {executor.resumed_count} chunks", err=True)


def _replace_cells(
    old_cells: list[Cell], new_cells: list[Cell], results: Results | None
) -> Results | None:
    """Return `results` with `new_cells` in place of `old_cells`, or None if no cell is left."""
    if not results:
        return None
    get_key = operator.attrgetter("measurement", "regime", "profile", "source_digest")
    old_keys = set(map(get_key, old_cells))
    others = [cell for cell in get_cells_with_profile(results) if get_key(cell) not in old_keys]
    return replace(results, cells=new_cells + others) if new_cells or others else None


def _print_changes(old_cells: list[Cell], new_cells: list[Cell]) -> None:
    """Print which of `old_cells` were removed, and how many of `new_cells` fail."""
    new_keys = {(cell.measurement, cell.regime) for cell in new_cells}
    removed = [cell for cell in old_cells if (cell.measurement, cell.regime) not in new_keys]
    for subject, cells in group_by(removed, lambda cell: cell.subject).items():
        commands = {
            cell.regime.replace(",", " ").split()[0] if cell.generated else "check"
            for cell in cells
        }
        click.echo(
            f"Removed out-of-date results of {subject}, from: {', '.join(sorted(commands))}",
            err=True,
        )
    if count := sum(cell.evidence is not None and cell.kind == "user" for cell in new_cells):
        click.echo(
            f"The saved results also have {count} failing cell(s) of earlier runs.", err=True
        )
