"""`cumulant search`."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from cumulant.harness.cli.options import (
    add_allow_option,
    add_as_option,
    add_ci_options,
    add_device_option,
    add_domain_option,
    add_framework_option,
    add_mode_option,
    add_output_option,
    create_executor_options,
    parse_domain,
    parse_user_function,
    reject_invalid_options,
)
from cumulant.harness.cli.outputs import create_plain_console
from cumulant.harness.cli.run_loop import INTERRUPTED, RESUME_ADVICE, PlanOutcome, run_plans
from cumulant.harness.cli.saving import ResultsSaver, print_checkpoint_status
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.execution.cluster import ClusterLostError
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.planning.plan import (
    RunPlan,
    create_plans_from_settings,
    create_subject_filter,
)
from cumulant.harness.planning.settings import (
    Settings,
    get_allowed_verdicts,
    load_settings,
    resolve_names,
)
from cumulant.harness.planning.user_code import infer_framework
from cumulant.harness.search.cells import SearchResult
from cumulant.harness.search.plan import SearchChunk, SearchPlan, get_search_cases
from cumulant.harness.search.runner import SearchRunner
from cumulant.harness.search.space import SearchSpace
from cumulant.harness.search.summary import print_search
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.analysis.comparison import BAD_INPUT, NO_VERDICT, compare_without_baseline

_DEFAULT_SECONDS, _MAX_SECONDS = 20, 10**7
_MIN_CALLS, _MAX_CALLS = 100, 10**12


@click.command("search")
@click.argument("names", nargs=-1, metavar="[OPERATION... | MODULE:FUNCTION | FILE.py:FUNCTION]")
@add_as_option
@add_domain_option
@click.option(
    "--seconds", type=float, help=f"For all of a framework's searches. Default: {_DEFAULT_SECONDS}."
)
@click.option(
    "--calls", type=float, metavar="N", help="Oracle calls for each search. Reproducible."
)
@click.option("--seed", type=int, default=0, help="Selects the random inputs.")
@add_framework_option
@click.option("-o", "--operation", multiple=True, help="Default: all but the families'.")
@click.option(
    "--subject",
    multiple=True,
    help="A function's name, or library, stable or textbook. Default: the first two.",
)
@click.option("--dtype", multiple=True, help="Default: float64.")
@add_mode_option
@click.option("--order", type=int, help="The highest order of derivative. Default: 2.")
@add_device_option
@add_allow_option
@click.option(
    "--baseline",
    type=parse_path,
    metavar="DIR",
    help="Start from the witnesses pinned there.",
)
@add_output_option
@add_ci_options
@create_executor_options(timeout=60)
def run_search_command(
    *,
    names: tuple[str, ...],
    operation_name: str | None,
    domain: tuple[str, ...],
    seconds: float | None,
    calls: float | None,
    seed: int,
    subject: tuple[str, ...],
    scheduler: str | None,
    restart: bool,
    junit: Path | None,
    markdown: Path | None,
    **options: Any,
) -> None:
    """Find the input at which a function or a derivative has its largest error.

    There is one search for each function, dtype, mode and order. The libraries' functions exit 0
    whatever is found, and one of your own exits 1 on a finding.
    """
    source = names[0] if names and (operation_name or ":" in names[0]) else None
    reject_invalid_options(
        (source and not operation_name, "a function of your own needs --as OPERATION"),
        (operation_name and len(names) != 1, "--as goes with one MODULE:FUNCTION"),
        (
            operation_name and (options["operation"] or subject),
            "--as goes in place of -o and --subject",
        ),
        (
            source and len(resolve_names("framework", options["framework"])) > 1,
            "a function of your own has one framework",
        ),
        (scheduler is not None and options["jobs"], "give --jobs or --scheduler, not both"),
        (
            seconds is not None and not 0 < seconds <= _MAX_SECONDS,
            f"--seconds must be above 0 and at most {_MAX_SECONDS:,}",
        ),
        (
            calls is not None and not _MIN_CALLS <= calls <= _MAX_CALLS,
            f"--calls must be from {_MIN_CALLS} to {_MAX_CALLS:,}",
        ),
    )
    options["operation"] += () if source else names
    settings = load_settings().apply_overrides(**options, profile="default")
    core_operations = [name for name, operation in OPERATIONS.items() if not operation.family]
    settings = settings.apply_overrides(
        dtype=settings.dtype or ["float64"], operation=settings.operation or core_operations
    )
    target, frameworks = None, settings.framework
    if source and operation_name:
        frameworks = (infer_framework(source, frameworks, "-f"),)
        target = parse_user_function(source, operation_name, (), domain, settings.root)
    framework_plans = create_plans_from_settings(
        settings.apply_overrides(framework=frameworks), target
    )
    is_selected = create_subject_filter(framework_plans, subject, {"library", "stable"})
    bounds = _parse_bounds(framework_plans[0], domain)
    budget = math.ceil(calls) if calls else None, seconds or (None if calls else _DEFAULT_SECONDS)
    plans = [
        SearchPlan(run_plan, get_search_cases(run_plan, is_selected), bounds, seed, *budget)
        for run_plan in framework_plans
    ]
    if not (plans := [plan for plan in plans if plan.cases]):
        searched = ", ".join(run_plan.framework for run_plan in framework_plans)
        raise InputError(f"there is no function to search for this selection in {searched}")
    get_allowed_verdicts(settings.allow)
    run_plans(
        plans,
        lambda plan: _run_plan(plan, settings, scheduler, restart=restart),
        error_status=BAD_INPUT if settings.framework or len(plans) == 1 else NO_VERDICT,
        interrupt_advice=RESUME_ADVICE,
        junit=junit,
        markdown=markdown,
    )


def _parse_bounds(
    run_plan: RunPlan, domain_options: Sequence[str]
) -> dict[str, tuple[float, float]] | None:
    """Return the bounds in `domain_options`, validated for every operation and dtype."""
    if not domain_options:
        return None
    operations = [run_plan.get_operation(name) for name in run_plan.operations]
    bounds = parse_domain(operations[0], domain_options)
    for operation, dtype in itertools.product(operations, run_plan.dtypes):
        SearchSpace(operation, FORMATS[dtype], bounds, "").require_points()
    return bounds


def _run_plan(
    plan: SearchPlan, settings: Settings, scheduler: str | None, *, restart: bool
) -> PlanOutcome:
    """Run or resume `plan`, then save and print its results, even if it is interrupted."""
    run_plan = plan.run_plan
    builder = ResultsBuilder("search", map(run_plan.get_operation, run_plan.operations))
    runner, stop_reason, finished = SearchRunner(plan), "", False
    timeout = settings.timeout or run_plan.profile.timeout
    with ChunkExecutor(plan, jobs=settings.jobs, scheduler=scheduler, timeout=timeout) as executor:
        environment = executor.identity.environment
        saver = ResultsSaver(run_plan, environment, settings, scheduler)
        checkpoint = executor.open_checkpoint(
            settings.out, SearchChunk, SearchResult, restart=restart
        )
        print_checkpoint_status(f"{plan.framework} search", executor)
        try:
            runner.run_searches(executor, checkpoint, settings.out)
            finished = True
        except (KeyboardInterrupt, ClusterLostError) as error:
            stop_reason = str(error) or INTERRUPTED
            click.echo(f"Stopped: {stop_reason}. {RESUME_ADVICE}", err=True)
        finally:
            results = builder.build_results(
                environment,
                runner.cells,
                runner.flushes_subnormals,
                complete=finished,
                source_digest=executor.identity.source_digest,
            )
            if results.cells:
                results_path = saver.save_results(results)
                print_search(create_plain_console(), results, runner.results.values(), results_path)
        if finished:
            executor.discard_checkpoint()
    if finished:
        saver.revalidate_saved_cells(results)
    comparison = compare_without_baseline(
        environment.label, results.cells, get_allowed_verdicts(settings.allow)
    )
    comparison.no_verdict_reason = stop_reason or comparison.no_verdict_reason
    return PlanOutcome.create_from_comparison(comparison, interrupted=not finished)
