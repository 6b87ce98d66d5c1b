"""Adapts a measurement to a user's function, and reports its side effects and declared limits."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch
from cumulant.harness.engine.outcome import Outcome
from cumulant.harness.invocation import (
    classify_failure,
    describe_missing_derivative,
    inspect_function,
    record_side_effects,
)
from cumulant.reports.schema.results import ALL_REGIMES
from cumulant.reports.schema.verdicts import Verdict

OVERWRITTEN_INPUT, REUSED_OUTPUT = "overwritten-input", "reused-output"


def observe_user_function(
    case: Case, order: int, batches: Sequence[Batch], observe: Callable[[Case], Outcome]
) -> Outcome:
    """Return `observe(case)`, repeated with an adapted case where the function needs one.

    A function that writes into its arguments is measured on copies. That write and a reused result
    buffer each add a `crashed` regime. A derivative of `order` that the function declares it lacks
    is `unsupported`. Any subject but a user's function is observed unchanged.
    """
    if case.subject.kind != "user":
        return observe(case)
    backend = case.backend
    with record_side_effects() as side_effects:
        outcome = observe(case)
        if order == 1 and (fallback := backend.get_fallback(case.mode, _join_reasons(outcome))):
            outcome = observe(case := replace(case, backend=fallback))
        overwritten = sorted(side_effects.overwritten)
        if is_overwriting := bool(overwritten or _has_in_place_error(case, outcome)):
            outcome = observe(case := _copy_arguments(case))
            # An error that copies do not cure comes from a write into another array.
            is_overwriting = bool(overwritten) or not _has_in_place_error(case, outcome)

    _mark_missing_derivatives(case, order, batches, outcome)
    if is_overwriting:
        arguments = case.subject.operation.argument_names
        seed = "a tangent" if case.mode.is_forward else "the upstream gradient"
        names = [f"its input {name}" if name in arguments else seed for name in overwritten]
        reason = (
            f"the function overwrites {' and '.join(dict.fromkeys(names)) or 'an input'} in place, "
            "which corrupts the caller's array; copy it before writing"
        )
        outcome.unmeasured[OVERWRITTEN_INPUT] = Verdict.CRASHED, reason
    if side_effects.reuses_output:
        reason = "the function returns a reused buffer, which its next call overwrites"
        outcome.unmeasured[REUSED_OUTPUT] = Verdict.CRASHED, f"{reason}; return a new array"
    return outcome


def _join_reasons(outcome: Outcome) -> str:
    """Return the reasons of the unmeasured regimes of `outcome`, one on each line."""
    return "\n".join(reason for _, reason in outcome.unmeasured.values())


def _has_in_place_error(case: Case, outcome: Outcome) -> bool:
    """Return whether the framework of `case` rejected an in-place operation in `outcome`."""
    return bool(re.search(case.backend.in_place_errors, _join_reasons(outcome)))


def _copy_arguments(case: Case) -> Case:
    """Return `case` with a subject that copies each argument before it calls the function."""
    names = case.subject.operation.argument_names
    copies = [f"{name} = {case.backend.copy_template.format(name)}" for name in names]
    return replace(
        case, subject=replace(case.subject, code="; ".join([*copies, case.subject.code]))
    )


def _mark_missing_derivatives(
    case: Case, order: int, batches: Sequence[Batch], outcome: Outcome
) -> None:
    """Replace the failures in `outcome` that a declared lack of a derivative explains."""
    has_failures = any(observation.verdicts.severity.any() for observation in outcome.observations)
    has_crashed = any(verdict is Verdict.CRASHED for verdict, _ in outcome.unmeasured.values())
    if not order or not (has_crashed or (order > 1 and has_failures)):
        return
    # A function that raises for its value declares nothing about its derivatives.
    with contextlib.suppress(Exception, SystemExit):
        declaration = inspect_function(case, [values[:1] for values in batches[0].arguments])
        if declaration and order > 1:
            reason = describe_missing_derivative(case, order, declaration)
            outcome.observations = []
            outcome.unmeasured = {ALL_REGIMES: (Verdict.UNSUPPORTED, reason)}
        for regime, (verdict, reason) in outcome.unmeasured.items():
            if verdict is Verdict.CRASHED:
                outcome.unmeasured[regime] = classify_failure(case, order, reason)
