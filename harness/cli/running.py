"""Runs `cumulant check` for one framework: shows progress, saves the results and prints them."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from cumulant.harness.check.runner import CheckRunner
from cumulant.harness.cli.saving import ResultsSaver
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.execution.progress import ProgressBar
from cumulant.harness.execution.worker import get_core_count
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.planning.settings import Settings
from cumulant.reports.schema.results import Cell, Environment, Results
from cumulant.reports.terminal.summary import print_summary

_MAX_DEFAULT_JOBS = 4  # each process holds a framework in memory
_SAVE_INTERVAL = 60  # seconds: the most work that SIGKILL can lose


class CheckOutcome(NamedTuple):
    """What a check measured. `finished` is false if it was interrupted."""

    cells: list[Cell]
    environment: Environment | None
    finished: bool


def run_check(plan: RunPlan, settings: Settings, console: Console, *, gated: bool) -> CheckOutcome:
    """Measure `plan`, then save and summarize the results, even if the run is interrupted.

    If `gated` is true, the summary omits the findings.
    """
    runner = CheckRunner(
        plan,
        process_count=settings.jobs or min(get_core_count(), _MAX_DEFAULT_JOBS),
        timeout=settings.timeout or plan.profile.timeout,
    )
    builder = ResultsBuilder(
        plan.profile.name, map(plan.get_operation, plan.operations), settings.allow
    )
    saver: ResultsSaver | None = None

    def save_results(*, complete: bool) -> tuple[Results, Path] | None:
        nonlocal saver
        if not (identity := runner.identity) or not (cells := runner.cells):
            return None
        saver = saver or ResultsSaver(plan, identity.environment, settings)
        results = builder.build_results(
            identity.environment,
            cells,
            list(runner.flushes_subnormals),
            complete=complete,
            source_digest=identity.source_digest,
        )
        return results, saver.save_results(results)

    finished, last_save_time = False, time.monotonic()
    try:
        progress = ProgressBar(plan.framework, runner.step_count)
        with progress, contextlib.closing(runner.run_jobs()) as updates:
            for _ in updates:
                progress.show_progress(len(runner.step_results))
                if runner.identity and not saver:
                    saver = ResultsSaver(plan, runner.identity.environment, settings)
                if time.monotonic() - last_save_time > _SAVE_INTERVAL:
                    save_results(complete=False)
                    last_save_time = time.monotonic()
        finished = True
    except KeyboardInterrupt:
        console.print("Interrupted. What was measured is kept.")
    finally:
        saved = save_results(complete=finished)
    if saved and saver:
        print_summary(console, *saved, with_findings=not gated)
        if finished:
            saver.revalidate_saved_cells(saved[0])
    elif finished:
        console.print(f"{plan.framework} has no function for {', '.join(plan.operations)}.")
    environment = runner.identity.environment if runner.identity else None
    return CheckOutcome(runner.cells, environment, finished)
