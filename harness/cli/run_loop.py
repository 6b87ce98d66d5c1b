"""The loop over plans and the exit status, shared by `check`, `sweep`, `search` and `bench`."""

import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn, Protocol, Self, TypeVar

import click

from cumulant.harness.cli.outputs import write_ci_reports
from cumulant.harness.execution.cluster import ClusterLostError
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.comparison import (
    BAD_INPUT,
    NO_VERDICT,
    AccuracyComparison,
    combine_exit_statuses,
)

INTERRUPTED = "the run was interrupted"
RESUME_ADVICE = "The same command goes on from here."


class FrameworkPlan(Protocol):
    """The work of one command in one framework."""

    @property
    def framework(self) -> str: ...


PlanT = TypeVar("PlanT", bound=FrameworkPlan)


class PlanOutcome(NamedTuple):
    """The result of running one plan."""

    status: int | None  # None does not count towards the exit status
    comparison: AccuracyComparison | None = None  # for --junit and --markdown
    interrupted: bool = False  # the remaining plans are skipped

    @classmethod
    def create_from_comparison(
        cls, comparison: AccuracyComparison, *, interrupted: bool = False
    ) -> Self:
        """Return the outcome that has the status of `comparison`."""
        return cls(comparison.exit_status, comparison, interrupted)


def run_plans(
    plans: Iterable[PlanT],
    run_plan: Callable[[PlanT], PlanOutcome],
    *,
    error_status: int = BAD_INPUT,
    interrupt_advice: str = "What was measured is kept.",
    junit: Path | None = None,
    markdown: Path | None = None,
) -> NoReturn:
    """Call `run_plan` on each of `plans`, write `junit` and `markdown`, and exit.

    An InputError gives its plan `error_status`, and the next plan runs. SIGINT, SIGTERM or the loss
    of the cluster prints `interrupt_advice` and skips the remaining plans.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job saves too
    outcomes = []
    for plan in plans:
        try:
            outcome = run_plan(plan)
        except (KeyboardInterrupt, ClusterLostError) as error:
            reason = str(error) or INTERRUPTED
            click.echo(f"Stopped: {reason}. {interrupt_advice}", err=True)
            outcome = PlanOutcome(
                NO_VERDICT, AccuracyComparison(plan.framework, {}, no_verdict_reason=reason), True
            )
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            outcome = PlanOutcome(
                error_status, AccuracyComparison(plan.framework, {}, no_verdict_reason=str(error))
            )
        outcomes.append(outcome)
        if outcome.interrupted:
            break
    write_ci_reports(
        [outcome.comparison for outcome in outcomes if outcome.comparison], junit, markdown
    )
    statuses = {outcome.status for outcome in outcomes if outcome.status is not None}
    sys.exit(combine_exit_statuses(statuses) if statuses else NO_VERDICT)
