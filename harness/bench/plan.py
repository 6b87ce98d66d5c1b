"""Converts the options of `cumulant bench` into the workloads to time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from cumulant.harness.backends import BACKENDS
from cumulant.harness.bindings import get_subjects
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import Subject, create_user_subject
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.planning.user_code import get_canonical_name
from cumulant.reference import OPERATIONS
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reports.schema.speed import TASKS, Workload

_MAX_SIZE = 10**8
_MIN_CLASSES = 3


class _BenchmarkProfile(NamedTuple):
    sizes: tuple[tuple[int, ...], ...]  # for each order
    classes: tuple[int, ...]
    seconds: float  # spent on the rounds of one benchmark
    check_profile: str  # the profile of `cumulant check` that resolves the other options
    rounds: int = 5  # the minimum
    compiles_each_size: bool = True  # if not, a compiled mode has only each task's largest size
    textbook_order: int = 2  # the highest at which a textbook formula is timed by default


_PROFILES = {
    "quick": _BenchmarkProfile(((), (10**4,), ()), (100,), 0.01, "quick"),
    "report": _BenchmarkProfile(
        ((10**6,), (10**3, 10**5), ()),
        (100, 50_000),
        0.005,
        "quick",
        rounds=3,
        compiles_each_size=False,
        textbook_order=0,
    ),
    "default": _BenchmarkProfile(((), (1, 10**3, 10**6), (10**5,)), (100,), 0.02, "default"),
    "full": _BenchmarkProfile(
        ((1, 10**2, 10**4, 10**5, 10**6, 10**7),) * 3, (3, 100, 1000, 50_000), 0.2, "full"
    ),
}


class BenchmarkPlan(Struct, frozen=True, kw_only=True):
    """One framework's workloads. It contains only names, so that it can be sent to a worker."""

    framework: str
    workloads: list[Workload]
    seconds: float
    inputs: str  # the profile whose fixed inputs give the verdicts
    rounds: int = 5  # the minimum
    is_gated: bool = False  # whether the rounds alternate with the reference workload
    threads: int = 1
    device: str = "cpu"
    target: str | None = None  # a user's function
    name: str = ""  # the function's name in results

    def get_subjects(self, operation: str, function: Callable[..., Any] | None) -> list[Subject]:
        """Return the subjects of the operation named `operation`, the user's `function` first."""
        definition = OPERATIONS[operation]
        user_subjects = (
            [create_user_subject(function, definition, self.name)] if self.target else []
        )
        installed = (None, *BACKENDS[self.framework].find_installed_companions())
        candidates = get_subjects(self.framework, definition)
        return user_subjects + [
            s for s in candidates if s.companion in installed and not s.is_unbatched
        ]


def plan_benchmarks(
    *,
    frameworks: Sequence[str] = (),
    operations: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    modes: Sequence[str] = (),
    tasks: Sequence[str] = (),
    sizes: Sequence[str] = (),
    classes: Sequence[str] = (),
    profile: str = "default",
    threads: int = 1,
    device: str = "cpu",
    target: str | None = None,
    root: Path = Path(),
) -> list[BenchmarkPlan]:
    """Return a plan for each framework. An omitted option takes its value from `profile`."""
    profile = resolve_name("profile", profile, _PROFILES)
    defaults = _PROFILES[profile]
    run_plans = create_plans(
        frameworks=frameworks,
        operations=operations,
        dtypes=dtypes,
        modes=modes,
        profile=defaults.check_profile,
        device=device,
    )
    selection = run_plans[0]
    if modes and any(mode.is_forward for mode in selection.modes):
        raise InputError("benchmarks differentiate in reverse mode, with or without a compiler")
    chosen_orders = [
        TASKS.index(resolve_name("task", token, TASKS)) for token in _split_options(tasks)
    ]
    chosen_sizes, lengths = (
        _parse_counts(sizes, "size", 1),
        _parse_counts(classes, "classes", _MIN_CLASSES),
    )
    default_names = [
        name for name, each in OPERATIONS.items() if each.is_log_partition or not each.family
    ]
    names = selection.operations if operations else default_names

    plans = []
    for run_plan in run_plans:
        backend = BACKENDS[run_plan.framework]
        orders = chosen_orders or [order for order in range(3) if defaults.sizes[order]]
        sizes_by_order = {
            order: chosen_sizes or defaults.sizes[order] or defaults.sizes[1] for order in orders
        }
        textbook_sizes = {
            order: each
            for order, each in sizes_by_order.items()
            if chosen_orders or order <= defaults.textbook_order
        }
        if not backend.max_order and not chosen_orders:
            textbook_sizes = sizes_by_order = {0: sizes_by_order.get(0) or sizes_by_order[1]}
        elif not chosen_orders and 0 not in orders:
            # The value is NumPy's only task, so every framework times it, at one size. To keep
            # the run as short, a textbook formula is timed only at each task's largest size.
            textbook_sizes = {order: [max(each)] for order, each in sizes_by_order.items()}
            sizes_by_order = {0: textbook_sizes[1], **sizes_by_order}
        plan_modes = selection.modes if modes else _get_default_modes(run_plan.framework, profile)
        plan = BenchmarkPlan(
            framework=run_plan.framework,
            workloads=[],
            seconds=defaults.seconds,
            inputs="quick" if defaults.check_profile == "quick" else "default",
            rounds=defaults.rounds,
            threads=threads,
            device=run_plan.device,
            target=target,
            name=get_canonical_name(target, root) if target else "",
        )
        plan.workloads.extend(
            Workload(name, dtype, str(mode), order, length, size, subject.name)
            for name in names
            for dtype, mode in itertools.product(
                selection.dtypes if dtypes else ["float32"], plan_modes
            )
            for order, order_sizes in sizes_by_order.items()
            for length, size in _get_shapes(
                name,
                order_sizes
                if defaults.compiles_each_size or chosen_sizes or not mode.compiler
                else [max(order_sizes)],
                lengths or defaults.classes,
            )
            for subject in plan.get_subjects(name, None)
            if subject.kind != "textbook"
            or (length, size) in _get_shapes(name, textbook_sizes.get(order, ()), [length])
        )
        plans.append(plan)
    return plans


def _get_default_modes(framework: str, profile: str) -> list[Mode]:
    """Return the modes that `profile` times in `framework`."""
    if profile == "full":
        return [mode for mode in BACKENDS[framework].modes if not mode.is_forward] or [Mode.REVERSE]
    return [Mode.REVERSE_COMPILED if framework == "jax" else Mode.REVERSE]


def _get_shapes(name: str, sizes: Sequence[int], lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Return (class count, element count) pairs for the operation `name`, in whole rows."""
    operation = OPERATIONS[name]
    if not operation.on_vectors:
        return [(0, size) for size in sizes]
    lengths = lengths if operation.long_regimes else [_MIN_CLASSES]  # the oracle's limit
    return list(dict.fromkeys((n, max(size // n, 1) * n) for n in lengths for size in sizes))


def _split_options(options: Sequence[str]) -> Iterator[str]:
    """Yield the comma- or space-separated tokens of `options`."""
    for option in options:
        yield from option.replace(",", " ").split() or [option]


def _parse_counts(options: Sequence[str], name: str, minimum: int) -> list[int]:
    """Return the distinct integers in `options` of --`name`, each at least `minimum`."""
    counts = []
    for token in _split_options(options):
        try:
            count = float(token)
        except ValueError:
            count = 0.0
        if not (minimum <= count <= _MAX_SIZE and count.is_integer()):
            raise InputError(
                f"--{name} takes whole numbers from {minimum} to 1e8, as 1000,1e6; not {token!r}"
            )
        counts.append(int(count))
    return list(dict.fromkeys(counts))
