"""`audit` and `assert_accurate`, which run the engine in the caller's process."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import msgspec
import numpy as np

from cumulant.harness.api.result import AuditResult
from cumulant.harness.backends import find_device, find_framework, load_backend
from cumulant.harness.codegen.program import Case
from cumulant.harness.core import pytest_state
from cumulant.harness.core.batch import Batch, Mask
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.core.modes import find_mode
from cumulant.harness.core.profiles import find_profile
from cumulant.harness.core.subjects import create_user_subject
from cumulant.harness.engine.drop_ins import attach_drop_ins
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.environment import get_environment
from cumulant.harness.engine.outcome import Outcome
from cumulant.harness.gate.baseline import Gate, format_failures, format_notes
from cumulant.harness.inputs.pinned import create_pinned_batches, load_pins
from cumulant.harness.inputs.selection import InputSelection, parse_given_point
from cumulant.harness.planning.settings import Settings, get_allowed_verdicts, load_settings
from cumulant.harness.planning.user_code import (
    get_importable_name,
    infer_framework,
    load_operation,
)
from cumulant.reference.core.formats import find_format
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import Point
from cumulant.reference.core.subnormals import preserve_subnormals
from cumulant.reference.evaluation import MAX_ENTRIES, check_order
from cumulant.reference.operations import is_catalogued
from cumulant.reports.schema.baseline import group_by_key
from cumulant.reports.schema.results import Cell

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _wrap_entry_point(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Return `function` with subnormals preserved, and no internal frames in an InputError."""

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        __tracebackhide__ = True
        try:
            with preserve_subnormals():
                return function(*args, **kwargs)
        except InputError as error:
            raise error.with_traceback(None) from error.__cause__

    return call_function


@_wrap_entry_point
def audit(
    function: Callable[..., Any],
    operation: str | Operation | None = None,
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    no_worse_than: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    framework: str | None = None,
    dtype: Any = None,
    order: int | None = None,
    mode: str | Sequence[str] | None = None,
    at: Iterable[Any] | None = None,
    domain: Mapping[str, Any] | None = None,
    allow: str | None = None,
    profile: str | None = None,
    device: str | None = None,
    pinned: str | Path | None = None,
) -> AuditResult:
    """Compare `function` and its derivatives up to `order` with exact results.

    With `args` and `kwargs`, an example call, the inputs derive from the example, and the default
    order is 1. The oracle is the formula of `function` itself, or of `reference`, or `operation`.
    Only a significant error fails: `rtol` and `atol` replace the default threshold, and an error
    passes where the function `no_worse_than` has at least half of it.

    Without `args`, the oracle and the inputs are those of `operation`. `function` takes one
    positional array for each argument, batched on the leading axis, with a vector on the last. The
    defaults are float32 and order 2. `at` lists the only argument tuples to test, `pinned` is a
    baseline directory whose witnesses are also tested, and `allow="imprecise"` passes that verdict.

    `dtype` and `mode` may be lists. `domain` maps an argument's name to inclusive bounds
    `(low, high)` or to a set of values. An omitted option comes from `[tool.cumulant]`.
    """
    if not callable(function):
        raise InputError(f"the first argument must be the function to audit, not {function!r}")
    settings = _load_current_settings().apply_overrides(
        dtype=dtype, mode=mode or None, order=order, allow=allow, profile=profile, device=device
    )
    allowed, run_profile = get_allowed_verdicts(settings.allow), find_profile(settings.profile)
    options: dict[str, Any] = {"args": args, "kwargs": kwargs, "domain": domain, "at": at}
    options |= {"reference": reference, "no_worse_than": no_worse_than, "framework": framework}
    options |= {"rtol": rtol, "atol": atol}
    if call := _create_example_call(function, operation, options):
        from cumulant.harness.check.example import run_example_call  # imports SciPy and flint

        cells, environment, point_count, definitions = run_example_call(
            call, settings, dtype=dtype, order=order, device=device
        )
        return AuditResult(point_count, cells, allowed, environment, [], definitions)

    assert operation is not None
    operation = load_operation(operation)
    at = list(at) if isinstance(at, Iterator) else at
    selection = InputSelection(at, domain)
    if settings.order is not None:
        check_order(settings.order)
    framework = framework or infer_framework(function, settings.framework, "framework=")
    backend = load_backend(find_framework(framework), find_device(settings.device))
    max_order = min(2, backend.max_order) if settings.order is None else settings.order
    pins = load_pins(Path(pinned), backend.name, is_user_function=True) if pinned else ()

    outcomes, cells = list[Outcome](), list[Cell]()
    tasks, dtypes = list[Callable[[], None]](), settings.dtype or ("float32",)
    short_points, long_points = _split_long_points(operation, at, max_order)
    if long_points:
        from cumulant.harness.check.example import run_long_points

        cells += run_long_points(function, operation, long_points, backend, settings, max_order)
        selection, dtypes = InputSelection(short_points), dtypes if short_points else ()
    for float_format in map(find_format, dtypes):
        batches = selection.create_batches(operation, float_format, run_profile, max_order)
        batches = [*batches, *create_pinned_batches(operation, float_format, pins, selection)]
        engine = Engine(batches, max_order, use_cache=at is None and is_catalogued(operation))
        for case_mode in map(find_mode, settings.mode or ["reverse"]):
            case = Case(backend, create_user_subject(function, operation), float_format, case_mode)
            for order in range(max_order + 1):
                outcomes.append(engine.observe_case(case, order))
                cells += (new_cells := outcomes[-1].create_cells(with_error_samples=False))
                if any(cell.evidence for cell in new_cells):
                    tasks.append(functools.partial(attach_drop_ins, engine, case, order, new_cells))
        engine.save_tables()
    point_count = _count_distinct_points(outcomes) + len(long_points)
    return AuditResult(point_count, cells, allowed, get_environment(backend), tasks)


@_wrap_entry_point
def assert_accurate(
    function: Callable[..., Any],
    operation: str | Operation | None = None,
    *,
    baseline: str | Path | None = None,
    name: str | None = None,
    **options: Any,
) -> AuditResult:
    """Call `audit` with `options`, and raise AssertionError with the findings unless it is `ok`.

    With a baseline directory, from `baseline`, pytest or the settings, only a result that is worse
    than the recorded one fails. `name` identifies the function in the baseline.
    """
    __tracebackhide__ = True
    if isinstance(options.get("at"), Iterator):
        options["at"] = list(options["at"])
    settings = _load_current_settings()
    settings = settings.apply_overrides(
        profile=options.get("profile"),
        device=options.get("device"),
        baseline=settings.root / baseline if baseline else None,
    )
    result = audit(function, operation, **{"pinned": settings.baseline, **options})
    test = pytest_state.current_test
    if settings.baseline:
        name = name or _get_baseline_name(function)
        if call := _create_example_call(function, operation, options):
            name += call.label
            settings = settings.apply_overrides(device=result.environment.device.partition(":")[0])
        elif operation is not None:
            selection = InputSelection(options.get("at"), options.get("domain"))
            name = selection.format_subject_name(name, load_operation(operation))
        if message := _compare_with_baseline(settings, name, result):
            raise AssertionError(message)
    elif test and test.is_updating:
        raise InputError(f"{pytest_state.UPDATE_OPTION} needs --cumulant-baseline DIR")
    elif not result.ok:
        raise AssertionError(str(result))
    if test and result.definitions:
        test.notes += [f"{test.name}: {line}" for line in result.describe_advisories()]
    return result


def _create_example_call(
    function: Callable[..., Any], operation: str | Operation | None, options: Mapping[str, Any]
) -> ExampleCall | None:
    """Return the example call that the `options` of `audit` describe, or None if there is none."""
    given = {name: value for name, value in options.items() if value is not None}
    if "args" in given or "kwargs" in given:
        if "at" in given:
            raise InputError("give `args` or `at`, not both")
        fields = {name: given[name] for name in ExampleCall.__annotations__ if name in given}
        oracle = None if operation is None else load_operation(operation)
        return ExampleCall(function, operation=oracle, **fields)
    for name in given.keys() & {"reference", "no_worse_than", "rtol", "atol"}:
        raise InputError(f"`{name}` needs an example call: pass args=(...)")
    if operation is None:
        raise InputError(
            "pass an example call with args=(...), or name an operation such as 'softplus'"
        )
    return None


def _split_long_points(
    operation: Operation, at: Any, order: int
) -> tuple[list[Point], list[Point]]:
    """Return the points of `at` whose derivatives to `order` are affordable, and the others."""
    is_core = is_catalogued(operation) and not operation.family and operation.on_vectors
    if not is_core or isinstance(at, str) or not isinstance(at, Iterable):
        return [], []
    groups: tuple[list[Point], list[Point]] = [], []
    for point in (parse_given_point(operation, value) for value in at):
        length = operation.get_vector_length(point)
        size = math.prod(operation.get_result_shape(min(order, 2), length))
        groups[max(size, length**2) > MAX_ENTRIES].append(point)
    return groups


def _load_current_settings() -> Settings:
    """Return the project's settings, overridden by the options of the running pytest session."""
    test = pytest_state.current_test
    return load_settings(test.root).apply_overrides(**test.options) if test else load_settings()


def _get_baseline_name(function: Callable[..., Any]) -> str:
    """Return `module:name` for an importable `function`, and otherwise the running test's name."""
    if name := get_importable_name(function):
        return name
    if not (test := pytest_state.current_test):
        raise InputError(f"{function!r} has no name to be recorded by: give it one with name=")
    if not any(other is function for other in test.unnamed_functions):
        test.unnamed_functions.append(function)
    index = [other is function for other in test.unnamed_functions].index(True)
    return f"{test.name} #{index + 1}" if index else test.name


def _compare_with_baseline(settings: Settings, name: str, result: AuditResult) -> str:
    """Return the failure message of the gate for `result`, or "" if it passes."""
    test, environment = pytest_state.current_test, result.environment
    cells = [msgspec.structs.replace(cell, subject=name) for cell in result.cells]
    if not any(cell.verdict.is_measured for cell in cells):
        return str(result)
    gate = Gate(
        settings,
        environment.framework,
        is_user_function=True,
        updating=bool(test and test.is_updating),
        update_option=f"pytest {pytest_state.UPDATE_OPTION}",
    )
    gate.require_entries(group_by_key(cells))
    comparison = gate.compare_cells(cells, environment, result.allowed)
    notes = (
        [f"{name}: {gate.update_baseline(cells, environment)}"]
        if gate.updating
        else format_notes(comparison)
    )
    if test:
        test.is_gated, test.notes = True, test.notes + notes
    return format_failures(gate.accept_changes(comparison) if gate.updating else comparison)


def _count_distinct_points(outcomes: Sequence[Outcome]) -> int:
    """Return the number of distinct inputs that have a verdict in any of `outcomes`."""
    masks = dict[Batch, Mask]()
    for observation in (item for outcome in outcomes for item in outcome.observations):
        mask = masks.setdefault(observation.batch, np.zeros(len(observation.batch), dtype=bool))
        mask[observation.points[observation.verdicts.judged]] = True
    keys = defaultdict[tuple[int, ...], set[bytes]](set)
    for batch, mask in masks.items():
        keys[batch.counts].update(itertools.compress(batch.keys, mask.tolist()))
    return sum(map(len, keys.values()))
