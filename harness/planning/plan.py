"""Selects what a run measures, and splits it into jobs that share their inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cumulant.harness.backends import BACKENDS, find_device, is_installed
from cumulant.harness.bindings import get_subjects
from cumulant.harness.core.batch import Batch
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import Profile, find_profile
from cumulant.harness.core.subjects import Subject, create_user_subject
from cumulant.harness.inputs.pinned import create_pinned_batches, load_pins
from cumulant.harness.inputs.selection import InputSelection
from cumulant.harness.planning.settings import Settings, resolve_names
from cumulant.harness.planning.user_code import load_operation
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reference.core.operation import Operation
from cumulant.reference.evaluation import check_order
from cumulant.reports.schema.baseline import MeasurementKey
from cumulant.reports.storage.baseline_files import Pin


class MeasurementTask(NamedTuple):
    """One derivative order of one subject in one mode."""

    subject: str
    mode: Mode
    order: int


class Job(NamedTuple):
    """The measurement tasks that share an operation and a dtype, and so their inputs."""

    operation: str
    dtype: str
    tasks: tuple[MeasurementTask, ...]


@dataclass(frozen=True)
class UserFunction:
    """A user's function, identified by strings so that a worker can import it."""

    source: str  # "package.module:name" or "file.py:name"
    operation_name: str  # a name in the catalogue, or a location in the form of `source`
    name: str  # in results and baselines
    inputs: InputSelection


@dataclass(frozen=True)
class RunPlan:
    """One framework's part of a run. It is picklable, so it can be sent to a worker."""

    framework: str
    operations: tuple[str, ...]
    dtypes: tuple[str, ...]
    order: int
    textbook_order: int
    modes: tuple[Mode, ...]
    profile: Profile
    device: str
    target: UserFunction | None = None
    pins: tuple[Pin, ...] = field(default=(), hash=False)

    def get_operation(self, name: str) -> Operation:
        """Return the operation called `name`, which may be one that the user defined."""
        return load_operation(self.target.operation_name) if self.target else OPERATIONS[name]

    def create_batches(self, operation: Operation, dtype: FloatFormat) -> list[Batch]:
        """Return the selected inputs and the pinned witnesses of `operation` in `dtype`."""
        inputs = self.target.inputs if self.target else InputSelection()
        batches = inputs.create_batches(operation, dtype, self.profile, self.order)
        return batches + create_pinned_batches(operation, dtype, self.pins, inputs)

    def get_subjects(
        self, operation: str, function: Callable[..., Any] | None = None
    ) -> list[Subject]:
        """Return the subjects of `operation`. A worker passes the user's loaded `function`."""
        if self.target:
            return [create_user_subject(function, self.get_operation(operation), self.target.name)]
        installed = (None, *BACKENDS[self.framework].find_installed_companions())
        subjects = get_subjects(self.framework, OPERATIONS[operation])
        return [subject for subject in subjects if subject.companion in installed]

    def get_orders(self, subject: Subject, mode: Mode) -> range:
        """Return the derivative orders at which `subject` is measured in `mode`."""
        if subject.kind == "stable" and self.profile.drop_in_batches == "none":
            return range(0)
        min_order = 1 if mode.is_forward and mode.reverse_mode in self.modes else 0
        max_order = self.get_max_order(subject.operation)
        if subject.kind == "textbook":
            max_order = min(max_order, self.textbook_order)
        return range(min_order, max_order + 1)

    def get_max_order(self, operation: Operation) -> int:
        """Return the highest derivative order at which `operation` is measured."""
        return self.order if self.target else min(self.order, operation.max_checked_order)

    def create_jobs(self) -> list[Job]:
        """Return the jobs, sorted by dtype and shape so that adjacent jobs share compilations."""
        jobs = []
        for operation in sorted(
            self.operations, key=lambda name: self.get_operation(name).on_vectors
        ):
            tasks = tuple(
                MeasurementTask(subject.name, mode, order)
                for subject in self.get_subjects(operation)
                for mode in self.modes
                for order in self.get_orders(subject, mode)
            )
            jobs += [Job(operation, dtype, tasks) for dtype in self.dtypes if tasks]
        return sorted(jobs, key=lambda job: self.dtypes.index(job.dtype))

    def get_gated_keys(self) -> set[MeasurementKey]:
        """Return the keys of the measurements that a baseline should contain."""
        return {
            MeasurementKey.create_normalized(operation, subject.name, dtype, mode, order)
            for operation in self.operations
            for subject in self.get_subjects(operation)
            if subject.kind != "textbook"
            for mode in self.modes
            for order in self.get_orders(subject, mode)
            for dtype in self.dtypes
        }

    def find_stale_keys(self, recorded: Iterable[MeasurementKey]) -> list[MeasurementKey]:
        """Return the `recorded` keys within the selection whose subject no longer exists."""
        if self.target:
            return []  # the other keys belong to other user functions
        with_stable = replace(self, profile=replace(self.profile, drop_in_batches="all"))
        existing = {key[:2] for key in with_stable.get_gated_keys()}
        return [
            key
            for key in recorded
            if key[:2] not in existing
            and (key.operation in self.operations or key.operation not in OPERATIONS)
        ]


def create_plans(
    *,
    frameworks: Sequence[str] = (),
    operations: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    modes: Sequence[str] = (),
    order: int | None = None,
    profile: str = "default",
    device: str = "cpu",
    target: UserFunction | None = None,
) -> list[RunPlan]:
    """Return a plan for each of `frameworks`, from unresolved option values.

    The default of `frameworks` is every installed one, and `profile` has the other defaults.
    """
    defaults, device = find_profile(profile), find_device(device)
    operation_names = (
        (load_operation(target.operation_name).name,)
        if target
        else resolve_names("operation", operations)
    ) or tuple(
        name
        for name, operation in OPERATIONS.items()
        if defaults.includes_families or not operation.family
    )
    dtype_names = resolve_names("dtype", dtypes) or defaults.dtypes
    selected_modes = tuple(map(Mode, resolve_names("mode", modes)))
    if order is not None:
        check_order(order)

    plans = []
    for framework in _select_frameworks(frameworks, device):
        backend = BACKENDS[framework]
        # Unsupported orders and modes are recorded for a library, but not for a user's function.
        default_order = min(defaults.order, backend.max_order) if target else defaults.order
        available = (Mode.REVERSE, *backend.modes) if target else backend.get_reported_modes()
        plans.append(
            RunPlan(
                framework=framework,
                operations=operation_names,
                dtypes=dtype_names,
                order=default_order if order is None else order,
                textbook_order=defaults.textbook_order if order is None else order,
                modes=selected_modes or tuple(mode for mode in defaults.modes if mode in available),
                profile=defaults,
                device=device,
                target=target,
            )
        )
    return plans


def _select_frameworks(names: Sequence[str], device: str) -> Sequence[str]:
    """Return the frameworks in `names`, or else every installed one that can use `device`."""
    selected = resolve_names("framework", names)
    for framework in selected:
        if not is_installed(framework):
            raise BACKENDS[framework].create_unavailable_error(None)
    usable = (name for name in BACKENDS if name != "numpy" or device == "cpu")
    if not (frameworks := selected or tuple(filter(is_installed, usable))):
        raise InputError(f"no framework that can use {device} is installed")
    return frameworks


def create_plans_from_settings(
    settings: Settings, target: UserFunction | None = None
) -> list[RunPlan]:
    """Return the plans for `settings`, with the witnesses pinned in its baseline directory."""
    plans = create_plans(
        frameworks=settings.framework,
        operations=settings.operation,
        dtypes=settings.dtype,
        modes=settings.mode,
        order=settings.order,
        profile=settings.profile,
        device=settings.device,
        target=target,
    )
    if not (directory := settings.baseline):
        return plans
    return [
        replace(
            plan, pins=load_pins(directory, plan.framework, is_user_function=target is not None)
        )
        for plan in plans
    ]


def create_subject_filter(
    plans: Sequence[RunPlan], options: Sequence[str], default_kinds: set[str]
) -> Callable[[Subject], bool]:
    """Return a predicate for the subjects of `plans` that `options` select by name or kind.

    A name may contain a comma, so an option is split only if it is not a known name.
    """
    names = (
        subject.name
        for plan in plans
        for operation in plan.operations
        for subject in plan.get_subjects(operation)
    )
    known = {name.lower(): name for name in ("library", "stable", "textbook", *names)}
    items = [
        item for option in options for item in ([option] if option in known else option.split(","))
    ]
    selected = {known[resolve_name("subject", item, known)] for item in items} or {
        *default_kinds,
        "user",
    }
    return lambda subject: bool(selected & {subject.kind, subject.name})
