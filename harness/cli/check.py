"""`cumulant check`."""

import functools
from pathlib import Path
from typing import Any

import click
import msgspec

from cumulant.harness.cli.example import ExamplePlan, run_example_check
from cumulant.harness.cli.options import (
    add_allow_option,
    add_as_option,
    add_ci_options,
    add_device_option,
    add_domain_option,
    add_framework_option,
    add_mode_option,
    add_output_option,
    create_jobs_option,
    create_timeout_option,
    parse_user_function,
    reject_invalid_options,
)
from cumulant.harness.cli.outputs import create_plain_console, require_writable_directory
from cumulant.harness.cli.run_loop import INTERRUPTED, PlanOutcome, run_plans
from cumulant.harness.cli.running import CheckOutcome, run_check
from cumulant.harness.execution.worker import WorkerError
from cumulant.harness.gate.baseline import Gate
from cumulant.harness.planning.plan import RunPlan, create_plans_from_settings
from cumulant.harness.planning.settings import Settings, get_allowed_verdicts, load_settings
from cumulant.harness.planning.user_code import infer_framework
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.analysis.comparison import (
    BAD_INPUT,
    NO_VERDICT,
    AccuracyComparison,
    compare_without_baseline,
)
from cumulant.reports.schema.baseline import MeasurementKey, group_by_key
from cumulant.reports.terminal.summary import print_comparison

_MAX_CHANGES_SHOWN = 10
_UPDATE_OPTION = "--update-baseline"
_EXAMPLE_OPTIONS = ("reference", "no_worse_than", "rtol", "atol")


@click.command("check")
@click.argument("source", required=False, metavar="[MODULE:FUNCTION | FILE.py:FUNCTION]")
@add_as_option
@click.option("--args", "factory", metavar="FILE.py:FACTORY", help="Returns example arguments.")
@click.option("--reference", metavar="FILE.py:FUNCTION", help="With --args: the exact formula.")
@click.option(
    "--no-worse-than", metavar="FILE.py:FUNCTION", help="With --args: pass errors like its own."
)
@click.option("--rtol", type=float, help="With --args: the relative tolerance.")
@click.option("--atol", type=float, help="With --args: the absolute tolerance.")
@click.option("--at", multiple=True, metavar="X,Y", help="Try only this point. May be repeated.")
@add_domain_option
@add_framework_option
@click.option("-o", "--operation", multiple=True, help="Default: all.")
@click.option("--dtype", multiple=True, help="float64, float32, float16, bfloat16.")
@add_mode_option
@click.option("--order", type=int, help="The highest order of derivative, from 0 to 3.")
@click.option("--profile", help="quick, default or full.")
@add_device_option
@add_allow_option
@click.option("--baseline", type=parse_path, metavar="DIR", help="Fail only what is worse than it.")
@click.option(_UPDATE_OPTION, "updating", is_flag=True, help="Record this run in the baseline.")
@click.option("--prune", is_flag=True, help="With an update: drop entries that match nothing.")
@click.option("--no-baseline", is_flag=True, help="Ignore the one in the settings.")
@add_output_option
@add_ci_options
@create_jobs_option(4)
@create_timeout_option("30, 60 or 300, by profile")
def check_subjects(
    *,
    source: str | None,
    operation_name: str | None,
    factory: str | None,
    at: tuple[str, ...],
    domain: tuple[str, ...],
    updating: bool,
    prune: bool,
    no_baseline: bool,
    junit: Path | None,
    markdown: Path | None,
    **options: Any,
) -> None:
    """Check the installed libraries, or one function of your own.

    Names may be joined by commas, and defaults set in [tool.cumulant]. With no baseline, the
    libraries exit 0 whatever is found, and a function of your own exits 1 on a finding.
    """
    example_options = {name: options.pop(name) for name in _EXAMPLE_OPTIONS}
    settings = load_settings().apply_overrides(**options)
    if no_baseline:
        settings = msgspec.structs.replace(settings, baseline=None)
    reject_invalid_options(
        (
            source and not (operation_name or factory),
            "a function of your own needs --as OPERATION or --args FILE.py:FACTORY",
        ),
        (factory and not source, "--args goes with a MODULE:FUNCTION"),
        (
            not factory and any(value is not None for value in example_options.values()),
            "--reference, --no-worse-than, --rtol and --atol go with --args",
        ),
        (
            factory and (at or prune or options["operation"] or options["jobs"]),
            "--args checks one call: omit --at, -o, --prune and --jobs",
        ),
        (
            source and options["framework"] and len(settings.framework) > 1,
            "a function of your own has one framework",
        ),
        (
            not source and (operation_name or at or domain),
            "--as, --at and --domain go with a MODULE:FUNCTION",
        ),
        (operation_name and options["operation"], "--as goes in place of -o"),
        (no_baseline and options["baseline"], "give --baseline or --no-baseline, not both"),
        (updating and not settings.baseline, f"{_UPDATE_OPTION} needs --baseline DIR"),
        (prune and not updating, f"--prune goes with {_UPDATE_OPTION}"),
    )
    get_allowed_verdicts(settings.allow)  # an invalid value is rejected before any work
    if source and factory:
        require_writable_directory(settings.out)
        example_plan = ExamplePlan(
            source,
            factory,
            operation_name,
            domain=domain,
            framework=settings.framework[0] if options["framework"] else "",
            **example_options,
            **{name: options[name] for name in ("dtype", "order", "device")},
        )
        check_plan = functools.partial(_check_example, settings=settings, updating=updating)
        run_plans([example_plan], check_plan, junit=junit, markdown=markdown)
    target = None
    if source and operation_name:
        target = parse_user_function(source, operation_name, at, domain, settings.root)
        framework = infer_framework(source, settings.framework, "-f")
        settings = settings.apply_overrides(framework=[framework])
    plans = create_plans_from_settings(settings, target)
    gates = _open_gates(plans, settings, updating=updating)
    require_writable_directory(settings.out)
    run_plans(
        [plan for plan in plans if plan.framework in gates or not settings.baseline],
        lambda plan: _check_plan(plan, gates.get(plan.framework), settings, prune=prune),
        error_status=BAD_INPUT if settings.framework else NO_VERDICT,
        junit=junit,
        markdown=markdown,
    )


def _open_gates(plans: list[RunPlan], settings: Settings, *, updating: bool) -> dict[str, Gate]:
    """Return a gate by framework for each of `plans` that measures a gated subject."""
    if not settings.baseline:
        return {}
    gates = {}
    for plan in plans:
        if keys := plan.get_gated_keys():
            gate = gates[plan.framework] = Gate(
                settings,
                plan.framework,
                is_user_function=plan.target is not None,
                updating=updating,
                update_option=_UPDATE_OPTION,
            )
            gate.require_entries(keys)
    if not gates:
        raise InputError("the selection has no library function to compare with a baseline")
    if updating:
        require_writable_directory(settings.baseline)
    return gates


def _check_plan(
    plan: RunPlan, gate: Gate | None, settings: Settings, *, prune: bool
) -> PlanOutcome:
    """Run `plan`, and compare it with `gate` or update that. `prune` drops stale entries."""
    outcome = run_check(plan, settings, create_plain_console(), gated=gate is not None)
    stale_keys = plan.find_stale_keys(gate.baseline.entries) if gate else []
    return _compare_outcome(plan.framework, outcome, gate, settings, stale_keys, prune=prune)


def _check_example(plan: ExamplePlan, settings: Settings, *, updating: bool) -> PlanOutcome:
    """Run `plan`, and compare it with the baseline of the example's framework or update that."""
    try:
        outcome, gate = run_example_check(plan, settings, create_plain_console()), None
    except WorkerError as error:
        reason = f"the check of {plan.source} did not finish: {error}"
        click.echo(f"Error: {reason}", err=True)
        return PlanOutcome(
            NO_VERDICT, AccuracyComparison(plan.source, {}, no_verdict_reason=reason)
        )
    assert outcome.environment
    framework, device = outcome.environment.framework, outcome.environment.device
    if settings.baseline:
        settings = settings.apply_overrides(device=device.partition(":")[0])
        gate = Gate(
            settings,
            framework,
            is_user_function=True,
            updating=updating,
            update_option=_UPDATE_OPTION,
        )
        gate.require_entries(group_by_key(outcome.cells))
    return _compare_outcome(framework, outcome, gate, settings, [], prune=False)


def _compare_outcome(
    framework: str,
    outcome: CheckOutcome,
    gate: Gate | None,
    settings: Settings,
    stale_keys: list[MeasurementKey],
    *,
    prune: bool,
) -> PlanOutcome:
    console, allowed = create_plain_console(), get_allowed_verdicts(settings.allow)
    cells, environment, finished = outcome
    if gate and environment:
        comparison = gate.compare_cells(cells, environment, allowed, stale_keys)
    else:
        title = environment.label if environment else framework
        comparison = compare_without_baseline(title, cells, allowed)
    if not finished:
        comparison.no_verdict_reason = INTERRUPTED
    if gate:
        if gate.updating:
            comparison = gate.accept_changes(comparison)
        print_comparison(console, comparison, _MAX_CHANGES_SHOWN)
        if gate.updating and environment and not comparison.no_verdict_reason:
            console.print(gate.update_baseline(cells, environment, stale_keys if prune else ()))
    return PlanOutcome.create_from_comparison(comparison, interrupted=not finished)
