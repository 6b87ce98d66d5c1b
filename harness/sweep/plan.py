"""Turns the options of `cumulant sweep` into one plan for each framework, operation and dtype."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cumulant.harness.core.subjects import Subject
from cumulant.harness.execution.plan_work import PlanWork
from cumulant.harness.inputs.ordinals import OrdinalRange, get_ordinal_ranges, takes_one_scalar
from cumulant.harness.planning.plan import MeasurementTask, RunPlan, create_subject_filter
from cumulant.harness.sweep.blocks import GPU_FRAMEWORKS
from cumulant.harness.sweep.range_oracle import get_row_width
from cumulant.reference.core.formats import FORMATS, FloatFormat
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reference.core.operation import Operation

_BLOCK_SIZE = 2**18  # inputs per call: more exceed the CPU cache, and fewer add Python overhead
_EAGER_JAX_BLOCK_SIZE = 2**20  # eager JAX spends milliseconds on each call
_GPU_BLOCK_SIZE = 2**23  # a whole binade
_GPU_CONFIRMATION_SIZE = 2**16  # this call's inputs are built on the host


@dataclass(frozen=True)
class SweepPlan(PlanWork):
    """A sweep of `cases` from `low` to `high`. `run_plan` has one operation and one dtype."""

    cases: tuple[MeasurementTask, ...]
    low: float
    high: float

    @property
    def operation(self) -> Operation:
        return self.run_plan.get_operation(self.run_plan.operations[0])

    @property
    def dtype(self) -> FloatFormat:
        return FORMATS[self.run_plan.dtypes[0]]

    @functools.cached_property
    def spans(self) -> list[OrdinalRange]:
        return get_ordinal_ranges(
            self.dtype, self.operation.arguments[0].support, self.low, self.high
        )

    @property
    def input_count(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def regime(self) -> str:
        support = self.operation.arguments[0].support
        covers_support = self.low <= support.low and self.high >= support.high
        return "sweep" if covers_support else f"sweep {self.low!r}..{self.high!r}"

    @functools.cached_property
    def block_size(self) -> int:
        """The number of inputs in every call. Each new size would cost a compilation."""
        largest_size = max(get_row_width(self.dtype), *(span.size for span in self.spans))
        is_eager = not all(mode.compiler for mode in self.run_plan.modes)
        limit = _EAGER_JAX_BLOCK_SIZE if self.framework == "jax" and is_eager else _BLOCK_SIZE
        return min(
            _GPU_BLOCK_SIZE if self._is_on_gpu else limit, 1 << (largest_size - 1).bit_length()
        )

    @property
    def confirmation_size(self) -> int:
        """The number of inputs in the call that repeats the reported inputs."""
        return min(self.block_size, _GPU_CONFIRMATION_SIZE) if self._is_on_gpu else self.block_size

    @property
    def _is_on_gpu(self) -> bool:
        return self.device != "cpu" and self.framework in GPU_FRAMEWORKS


def create_sweep_plans(
    run_plans: Sequence[RunPlan],
    subject_names: Sequence[str],
    domain: Mapping[str, tuple[float, float]],
) -> list[SweepPlan]:
    """Return a plan for each operation and dtype of `run_plans` that has a selected subject.

    `subject_names` are names or kinds of subjects. `domain` bounds the argument.
    """
    parts = [
        replace(run_plan, operations=(name,), dtypes=(dtype,))
        for run_plan in run_plans
        for name in run_plan.operations
        for dtype in run_plan.dtypes
    ]
    for part in parts:
        _require_sweepable(part.get_operation(part.operations[0]), part.dtypes[0])
    available = [part.get_subjects(part.operations[0]) for part in parts]
    is_selected = create_subject_filter(run_plans, subject_names, {"library"})
    plans = [
        _create_plan(part, selected, domain)
        for part, subjects in zip(parts, available, strict=True)
        if (selected := list(filter(is_selected, subjects)))
    ]
    if not plans:
        frameworks = " or ".join(run_plan.framework for run_plan in run_plans)
        names = dict.fromkeys(subject.name for subjects in available for subject in subjects)
        advice = f"; --subject can name {', '.join(names)}" if names else ""
        raise InputError(
            f"{frameworks} has no such function for {', '.join(run_plans[0].operations)}{advice}"
        )
    return plans


def _require_sweepable(operation: Operation, dtype: str) -> None:
    if not takes_one_scalar(operation):
        raise InputError(
            f"a sweep needs a function of one real number, unlike {operation.signature}. "
            f"Use `cumulant search` for other functions"
        )
    if FORMATS[dtype].bits > 32:
        raise InputError(
            f"{dtype} has too many inputs to test them all. A sweep takes float32, float16 or "
            f"bfloat16. Use `cumulant search` for {dtype}"
        )


def _create_plan(
    run_plan: RunPlan, subjects: Sequence[Subject], domain: Mapping[str, tuple[float, float]]
) -> SweepPlan:
    operation = subjects[0].operation
    low, high = -math.inf, math.inf
    for name, (low, high) in domain.items():
        resolve_name(f"argument of {operation.name}", name, operation.argument_names)
        if not low <= high:
            raise InputError(f"a range runs from low to high, unlike {low!r}..{high!r}")
    cases = tuple(
        MeasurementTask(subject.name, mode, order)
        for subject in subjects
        for mode in run_plan.modes
        for order in run_plan.get_orders(subject, mode)
    )
    plan = SweepPlan(run_plan, cases, low, high)
    if not plan.spans:
        argument = operation.arguments[0]
        raise InputError(
            f"no {plan.dtype.name} input of {operation.signature} lies in {low!r}..{high!r} "
            f"({argument.name} must be {argument.support.text})"
        )
    return plan
