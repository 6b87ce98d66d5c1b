"""`cumulant bench`."""

import importlib.util
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from cumulant.harness.bench.baseline import SpeedGate
from cumulant.harness.bench.plan import BenchmarkPlan, plan_benchmarks
from cumulant.harness.bench.runner import BenchmarkRunner
from cumulant.harness.cli.options import (
    add_device_option,
    add_output_option,
    reject_invalid_options,
)
from cumulant.harness.cli.outputs import create_plain_console, require_writable_directory
from cumulant.harness.cli.run_loop import PlanOutcome, run_plans
from cumulant.harness.execution.progress import ProgressBar
from cumulant.harness.planning.settings import load_settings
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.analysis.comparison import (
    BAD_INPUT,
    FAILED,
    NO_VERDICT,
    PASSED,
    combine_exit_statuses,
)
from cumulant.reports.analysis.speed_gate import SpeedComparison
from cumulant.reports.schema.speed import BenchmarkResults
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.speed_files import add_speeds
from cumulant.reports.terminal.speed_summary import print_speeds
from cumulant.reports.terminal.summary import format_saved_path


@click.command("bench")
@click.argument("target", required=False, metavar="[MODULE:FUNCTION]")
@click.option("--as", "operation_name", metavar="OPERATION", help="What your function computes.")
@click.option("-f", "--framework", "frameworks", multiple=True, help="Default: all installed.")
@click.option(
    "-o", "--operation", "operations", multiple=True, help="Default: of families, only A."
)
@click.option("--dtype", "dtypes", multiple=True, help="Default: float32.")
@click.option("--mode", "modes", multiple=True, help="reverse, reverse-compiled or reverse-xla.")
@click.option("--task", "tasks", multiple=True, help="value, gradient or hvp.")
@click.option("--size", "sizes", multiple=True, help="Elements, as 1,1e3,1e6.")
@click.option("--classes", multiple=True, help="The length of a vector.")
@click.option("--profile", default="default", help="quick, default, full or report.")
@add_device_option
@click.option("--threads", type=click.IntRange(min=1), default=1, show_default=True)
@add_output_option
@click.option(
    "--json", type=parse_path, metavar="DIR", help="Save pytest-benchmark's own JSON there."
)
@click.option("--baseline", type=parse_path, metavar="DIR", help="Fail what is slower than it.")
@click.option("--update-baseline", "updating", is_flag=True, help="Record this run in it.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1000),
    default=12,
    show_default=True,
    help="The slowdown that passes, in percent.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=300,
    show_default=True,
    help="Seconds before one benchmark counts as hung.",
)
def run_bench(
    *,
    operation_name: str | None,
    out: Path | None,
    json: Path | None,
    baseline: Path | None,
    updating: bool,
    tolerance: float,
    timeout: float,
    **selection: Any,
) -> None:
    """Time the libraries' functions, the textbook formulas, the drop-ins, and one of your own.

    Each is checked first, and shown with its verdict. Only a baseline makes it fail.
    """
    if not importlib.util.find_spec("pytest_benchmark"):
        raise InputError(
            "cumulant bench needs pytest-benchmark, which is not installed. "
            'Install it with: pip install "pytest-benchmark>=5.1"'
        )
    reject_invalid_options(
        (
            bool(operation_name) != bool(selection["target"])
            or (operation_name and selection["operations"]),
            "a MODULE:FUNCTION goes with --as OPERATION, in place of -o",
        ),
        (updating and not baseline, "--update-baseline needs --baseline DIR"),
    )
    selection["operations"] = [operation_name] if operation_name else selection["operations"]
    settings = load_settings().apply_overrides(
        framework=selection["frameworks"], device=selection["device"], out=out
    )
    selection |= {"frameworks": settings.framework, "device": settings.device}
    plans = plan_benchmarks(**selection, root=settings.root)
    if operation_name and (len(plans) > 1 or len({w.operation for w in plans[0].workloads}) > 1):
        raise InputError("a function of your own needs one framework, with -f, and one operation")
    if not (plans := [plan for plan in plans if plan.workloads]):
        raise InputError("the chosen frameworks have no function for these operations")
    gates = {
        plan.framework: SpeedGate(baseline, plan, updating=updating) for plan in plans if baseline
    }
    for directory in filter(None, (settings.out, json, baseline if updating else None)):
        require_writable_directory(directory)

    console = create_plain_console()

    def run_plan(plan: BenchmarkPlan) -> PlanOutcome:
        gate = gates.get(plan.framework)
        plan = gate.plan if gate else plan
        runner = BenchmarkRunner(plan, timeout, json and json / f"{plan.framework}.json")
        try:
            speeds = _run_benchmarks(runner, plan)
        finally:
            if runner.speeds and runner.speeds.timings:
                print_speeds(console, runner.speeds)
                saved = add_speeds(settings.out, runner.speeds)
                console.print(format_saved_path(saved))
        statuses = {_get_exit_status(speeds)}
        if gate and updating:
            console.print(f"Recorded {gate.update_baseline(speeds, repeat_plan)} in {gate.path}")
        elif gate:
            comparison = gate.compare_with_baseline(speeds, repeat_plan, tolerance / 100)
            _print_comparison(console, gate, speeds, comparison)
            statuses.add(FAILED if comparison.slower or comparison.untimed else PASSED)
        return PlanOutcome(combine_exit_statuses(statuses))

    def repeat_plan(plan: BenchmarkPlan) -> BenchmarkResults:
        return _run_benchmarks(BenchmarkRunner(plan, timeout), plan)

    run_plans(plans, run_plan, error_status=BAD_INPUT if settings.framework else NO_VERDICT)


def _run_benchmarks(runner: BenchmarkRunner, plan: BenchmarkPlan) -> BenchmarkResults:
    """Return the timings of `plan` from `runner`, and show a progress bar meanwhile."""
    with ProgressBar(plan.framework, len(plan.workloads)) as progress:
        return runner.run_benchmarks(progress.show_progress)


def _get_exit_status(speeds: BenchmarkResults) -> int:
    """Return NO_VERDICT if `speeds` has a crash, an untimed user function or no timing at all."""
    untimed = [timing for timing in speeds.timings.values() if not timing.cost]
    has_error = any(
        timing.verdict is Verdict.CRASHED or timing.kind == "user" for timing in untimed
    )
    return NO_VERDICT if has_error or len(untimed) == len(speeds.timings) else PASSED


def _print_comparison(
    console: Console, gate: SpeedGate, speeds: BenchmarkResults, comparison: SpeedComparison
) -> None:
    """Print the `comparison` of `speeds` with the baseline of `gate`."""
    for workload, factor in comparison.slower.items():
        verdict = speeds.timings[workload].verdict
        console.print(f"slower by {factor - 1:.0%}: {workload} ({verdict})", style="red")
    for timing in comparison.untimed:
        console.print(f"no longer timed: {timing.workload}: {timing.reason}", style="red")
    if (
        gate.baseline
        and (cpu := gate.baseline.header.environment.cpu) != speeds.header.environment.cpu
    ):
        console.print(f"The baseline is from another processor, where ratios may differ: {cpu}")
    failure_count = len(comparison.slower) + len(comparison.untimed)
    console.print(
        f"Speed gate: {comparison.compared_count} compared, {failure_count} failed, "
        f"{comparison.new_count} not in {gate.path}"
    )
