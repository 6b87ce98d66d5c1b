"""`cumulant sweep`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cumulant.harness.backends import BACKENDS
from cumulant.harness.cli.options import (
    add_allow_option,
    add_as_option,
    add_ci_options,
    add_device_option,
    add_framework_option,
    add_mode_option,
    add_output_option,
    create_executor_options,
    parse_domain,
    parse_user_function,
    reject_invalid_options,
)
from cumulant.harness.cli.outputs import create_plain_console
from cumulant.harness.cli.run_loop import RESUME_ADVICE, PlanOutcome, run_plans
from cumulant.harness.cli.saving import ResultsSaver, print_checkpoint_status
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.execution.progress import ProgressBar
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.planning.settings import (
    Settings,
    get_allowed_verdicts,
    load_settings,
    resolve_names,
)
from cumulant.harness.planning.user_code import infer_framework
from cumulant.harness.sweep.plan import SweepPlan, create_sweep_plans
from cumulant.harness.sweep.runner import run_sweep
from cumulant.harness.sweep.work import SweepChunk, SweepChunkResult, SweepWork
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.comparison import compare_without_baseline
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.terminal.sweep_summary import print_sweep

_DEFAULT_TIMEOUT = 120


@click.command("sweep")
@click.argument("names", nargs=-1, metavar="OPERATION... | MODULE:FUNCTION | FILE.py:FUNCTION")
@add_as_option
@click.option("-o", "--operation", multiple=True, hidden=True)
@click.option(
    "--range",
    "--domain",
    "bounds",
    multiple=True,
    metavar="LOW..HIGH",
    help="Test only this range.",
)
@add_framework_option
@click.option(
    "--subject", multiple=True, help="library (the default), stable, textbook, or a name."
)
@click.option("--dtype", multiple=True, help="float32 (the default), float16, bfloat16.")
@add_mode_option
@click.option("--order", type=int, help="The highest order of derivative. Default: 2.")
@add_device_option
@add_allow_option
@add_output_option
@add_ci_options
@create_executor_options(timeout=_DEFAULT_TIMEOUT)
def run_sweep_command(
    *,
    names: tuple[str, ...],
    operation_name: str | None,
    operation: tuple[str, ...],
    bounds: tuple[str, ...],
    subject: tuple[str, ...],
    scheduler: str | None,
    restart: bool,
    junit: Path | None,
    markdown: Path | None,
    **options: Any,
) -> None:
    """Test every input of a function of one number, with its derivatives.

    An interrupted sweep resumes when the command is run again. A library's function exits 0
    whatever is found, and a function of your own exits 1 on a finding.
    """
    defaults = load_settings()
    # A project's float64 is meant for `check`.
    default_dtypes = [dtype for dtype in defaults.dtype if dtype != "float64"] or ["float32"]
    settings = defaults.apply_overrides(dtype=default_dtypes).apply_overrides(**options)
    names += operation
    is_user_function = any(":" in name for name in names)
    reject_invalid_options(
        (
            scheduler is not None and options["jobs"],
            "--jobs is for local processes; a cluster has workers of its own",
        ),
        (not names, "name an operation, as in `cumulant sweep softplus`, or a MODULE:FUNCTION"),
        (
            is_user_function and len(names) > 1,
            "name one function of your own, and its operation with --as",
        ),
        (is_user_function and not operation_name, "a function of your own needs --as OPERATION"),
        (operation_name and not is_user_function, "--as goes with a MODULE:FUNCTION"),
        (
            is_user_function and subject,
            "--subject chooses among the libraries' functions, not your own",
        ),
        (len(bounds) > 1, "give --range once"),
        (
            is_user_function and options["framework"] and len(settings.framework) > 1,
            "a function of your own has one framework",
        ),
    )
    get_allowed_verdicts(settings.allow)
    run_plans(
        _create_plans(names, operation_name, bounds, subject, settings),
        lambda plan: _run_plan(plan, settings, scheduler, restart=restart),
        interrupt_advice=RESUME_ADVICE,
        junit=junit,
        markdown=markdown,
    )


def _create_plans(
    names: tuple[str, ...],
    operation_name: str | None,
    bounds: tuple[str, ...],
    subjects: tuple[str, ...],
    settings: Settings,
) -> list[SweepPlan]:
    """Return the plans for the operations `names`, or for the user's function that they name."""
    target, frameworks = None, settings.framework
    if operation_name:
        target = parse_user_function(names[0], operation_name, (), (), settings.root)
        frameworks = (infer_framework(names[0], frameworks, "-f"),)
    framework_plans = create_plans(
        frameworks=frameworks,
        operations=() if target else resolve_names("operation", names),
        dtypes=settings.dtype,
        modes=settings.mode,
        order=settings.order,
        device=settings.device,
        target=target,
    )
    if settings.order is None:
        framework_plans = [
            replace(run_plan, order=min(run_plan.order, BACKENDS[run_plan.framework].max_order))
            for run_plan in framework_plans
        ]
    first_operation = framework_plans[0].get_operation(framework_plans[0].operations[0])
    try:
        domain = (
            parse_domain(first_operation, bounds) if len(first_operation.arguments) == 1 else {}
        )
    except InputError as error:
        raise InputError(str(error).replace("--domain", "--range")) from None
    return create_sweep_plans(framework_plans, subjects, domain)


def _run_plan(
    plan: SweepPlan, settings: Settings, scheduler: str | None, *, restart: bool
) -> PlanOutcome:
    """Run or resume `plan`, then save and print its results."""
    builder = ResultsBuilder("sweep", [plan.operation])
    title = f"{plan.framework} {plan.operation.name} {plan.dtype.name}"
    with ChunkExecutor(
        SweepWork(plan),
        jobs=settings.jobs,
        scheduler=scheduler,
        timeout=settings.timeout or _DEFAULT_TIMEOUT,
    ) as executor:
        environment = executor.identity.environment
        saver = ResultsSaver(plan.run_plan, environment, settings, scheduler)
        executor.open_checkpoint(settings.out, SweepChunk, SweepChunkResult, restart=restart)
        print_checkpoint_status(title, executor)
        with ProgressBar(title, len(plan.spans)) as progress:
            cells, flushing = run_sweep(plan, executor, progress.show_progress)
        results = builder.build_results(
            environment, cells, flushing, source_digest=executor.identity.source_digest
        )
        results_path = saver.save_results(results)
        executor.discard_checkpoint()
    print_sweep(create_plain_console(), results, results_path)
    saver.revalidate_saved_cells(results)
    comparison = compare_without_baseline(
        environment.label, cells, get_allowed_verdicts(settings.allow)
    )
    if any(cell.verdict is Verdict.UNDECIDED for cell in cells):
        comparison.no_verdict_reason = "some inputs are not covered"
    # It is normal for one of several libraries to lack a dtype or a mode.
    is_unsupported = all(cell.verdict is Verdict.UNSUPPORTED for cell in cells)
    return PlanOutcome(None if is_unsupported else comparison.exit_status, comparison)
