"""Checks an example call: chooses the derivatives, runs the recipes and returns the cells."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Mask
from cumulant.harness.core.derivative import Arrays, Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import Profile
from cumulant.harness.engine.example.cells import (
    ExampleCellBuilder,
    build_advisory_cell,
    create_example_cell,
)
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.full_size import FullSizeComparator
from cumulant.harness.engine.example.mismatch import ExampleSample
from cumulant.harness.engine.example.runner import DerivativeOutcome, RecipeMismatch, RecipeRunner
from cumulant.harness.engine.probes import get_unsupported_reason
from cumulant.harness.inputs.example.constraints import ArrayRole
from cumulant.harness.inputs.example.exploration import draw_recipes
from cumulant.harness.inputs.example.recipes import Recipe, RecipeType, generate_recipes
from cumulant.harness.inputs.example.transforms import Fill, Region
from cumulant.harness.invocation import classify_exception, describe_missing_derivative
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.results import ALL_REGIMES, GENERATED, INSIGNIFICANT, UNEXPECTED, Cell
from cumulant.reports.schema.verdicts import Verdict

_DEFAULT_IGNORE_INDEX = -100


def check_example(
    call: ExampleCall, comparator: Comparator, order: int, modes: Sequence[Mode], profile: Profile
) -> list[Cell]:
    """Return the cells of `call` up to `order`. Empty `modes` selects those that it defines."""
    ignore_index = _get_ignore_index(call)
    recipes = generate_recipes(comparator.example, comparator.constraints, ignore_index)
    if ignore_index is None:
        recipes += _generate_ignored_labels(call, comparator)
    if call.is_only_input:
        recipes = [recipe for recipe in recipes if not recipe.steps]
    builder, cells = ExampleCellBuilder(), list[Cell]()
    measured = list[tuple[Comparator, Case, DerivativeOutcome]]()
    modes = sorted(modes or _select_modes(call, comparator, order), key=lambda m: m.compiler)
    for _, group in itertools.groupby(modes, lambda mode: mode.compiler):
        group_modes = sorted(group, key=lambda mode: mode.is_forward)
        case = replace(comparator.subject.case, mode=group_modes[0])
        current = replace(comparator, subject=replace(comparator.subject, case=case))
        cases, unmeasured = _plan_derivatives(call, current, order, group_modes)
        cells += unmeasured
        runner = RecipeRunner(current)
        for outcome in runner.run_recipes(recipes, list(cases)):
            if profile.exhaustive and not (outcome.failures or call.is_only_input):
                _check_index_limit(current, outcome)
            cells += builder.build_cells(current, cases[outcome.derivative], outcome)
            measured.append((current, cases[outcome.derivative], outcome))
        if profile.exhaustive and not call.is_only_input:
            roles = [constraint.role for constraint in current.constraints.arrays]
            excluded = (ArrayRole.FIXED, ArrayRole.STRUCTURED_MATRIX)
            indices = [index for index, role in enumerate(roles) if role not in excluded]
            for outcome in runner.run_recipes(
                draw_recipes(recipes, indices, profile.example_count), list(cases)
            ):
                cells += builder.build_cells(current, cases[outcome.derivative], outcome, GENERATED)

    subject, example = comparator.subject, comparator.example
    derived = (
        r.derive_values(example, comparator.constraints)
        for r in recipes
        if r.type is RecipeType.LARGE
    )
    if subject.reuses_output(example, next(filter(None, derived), example)):
        reason = "the next call overwrites the returned array: return a new one"
        cells.append(
            create_example_cell(
                comparator, subject.case, 0, "reused-output", Verdict.CRASHED, reason=reason
            )
        )
    # Beside a failure, an advisory is usually the same fault again.
    if not any(cell.evidence for cell in cells):
        pairs = itertools.product((UNEXPECTED, INSIGNIFICANT), measured)
        advisories = (build_advisory_cell(*item, regime) for regime, item in pairs)
        cells += itertools.islice(filter(None, advisories), 1)
    return cells


def _check_index_limit(comparator: Comparator, outcome: DerivativeOutcome) -> None:
    """Add to `outcome` the failures past 2³¹ entries, on a GPU that has the memory for them."""
    if isinstance(comparator, FullSizeComparator) and comparator.subject.backend.device != "cpu":
        recipe = Recipe(RecipeType.EXAMPLE)
        try:
            failures = comparator.compare_past_index_limit(outcome.derivative)
        except Exception as error:
            if re.search("out of memory|RESOURCE_EXHAUSTED", str(error.__cause__ or error)):
                outcome.skipped["past 2^31 entries"] += 1
            else:
                outcome.crash = recipe, error.__cause__ or error
        else:
            outcome.failures += [RecipeMismatch(recipe, mismatch) for mismatch in failures]


def _get_ignore_index(call: ExampleCall) -> int | None:
    """Return the `ignore_index` that the call passes, or else the function's default."""
    value = call.kwargs.get("ignore_index", getattr(call.function, "ignore_index", None))
    with contextlib.suppress(TypeError, ValueError):  # a built-in function has no signature
        arguments = inspect.signature(call.function).bind(*call.args, **call.kwargs)
        arguments.apply_defaults()
        value = arguments.arguments.get("ignore_index", value)
    return value if isinstance(value, int) else None


def _generate_ignored_labels(call: ExampleCall, comparator: Comparator) -> Iterator[Recipe]:
    """Yield a recipe for each array of labels in which torch's default `ignore_index` is ignored.

    That label makes the same entries of the function's gradient and of the oracle's zero. It is
    expected only if the oracle is the function's own forward. It would be out of bounds in a kernel
    that does not ignore it, so only traceable code on the CPU gets it.
    """
    subject, example, constraints = comparator.subject, comparator.example, comparator.constraints
    is_consistent = call.is_own_oracle and not comparator.oracle.get_graph(example).has_custom_rule
    if is_consistent or (subject.backend.name, subject.backend.device) != ("torch", "cpu"):
        return
    derivative = Derivative(1, _list_variables(call, comparator)[:1])

    def find_zeros(values: Arrays) -> tuple[Mask, Mask]:
        sample = ExampleSample(values, derivative)
        exact = comparator.compute_judged_entries(sample, comparator.get_criteria(sample)) or []
        return exact[0] == 0, comparator.call_function(subject, sample, exact)[0] == 0

    for index, labels in enumerate(example):
        if labels.dtype.kind == "i" and labels.size > 1 and labels.min() >= 0 and labels.max() > 1:
            step = Fill((index,), _DEFAULT_IGNORE_INDEX, Region.FIRST_HALF)
            recipe = Recipe(RecipeType.LABELS, (step,), is_expected=call.is_own_oracle)
            with contextlib.suppress(Exception):
                subject.capture_graph(example)
                exact, actual = find_zeros(recipe.derive_values(example, constraints) or ())
                if (exact & ~find_zeros(example)[0]).any() and actual[exact].all():
                    yield recipe


def _select_modes(call: ExampleCall, comparator: Comparator, order: int) -> list[Mode]:
    """Return reverse mode, and forward mode too if the function has a custom rule for it."""
    with contextlib.suppress(Exception):  # with another oracle, the function need not be traceable
        capture = (
            comparator.oracle.get_graph if call.is_own_oracle else comparator.subject.capture_graph
        )
        if order and capture(comparator.example).has_custom_jvp:
            return [Mode.REVERSE, Mode.FORWARD]
    return [Mode.REVERSE]


def _plan_derivatives(
    call: ExampleCall, comparator: Comparator, max_order: int, modes: Sequence[Mode]
) -> tuple[dict[Derivative, Case], list[Cell]]:
    """Return the case of each derivative that the function has, and cells for the others."""
    subject = comparator.subject
    cases, cells = dict[Derivative, Case](), list[Cell]()
    variables = _list_variables(call, comparator)
    for mode, order in itertools.product(modes, range(max_order + 1)):
        if mode is not modes[0] and order != 1:
            continue  # the value and the Hessian do not depend on the direction
        case, failure = replace(subject.case, mode=mode), None
        derivative = Derivative(order, variables if order else (), mode.is_forward and order == 1)
        if reason := _find_refusal(comparator, case, derivative):
            failure = Verdict.UNSUPPORTED, reason
        elif order:
            try:
                derivative = _drop_constant_arguments(comparator, derivative)
            except Exception as error:
                failure = classify_exception(case, order, error)
        if failure:
            cells.append(
                create_example_cell(
                    comparator, case, order, ALL_REGIMES, failure[0], reason=failure[1]
                )
            )
        else:
            cases[derivative] = case
    return cases, cells


def _list_variables(call: ExampleCall, comparator: Comparator) -> tuple[int, ...]:
    """Return the continuous arrays. If the example marks some by `requires_grad`, only those."""
    constraints = comparator.constraints.arrays
    indices = [index for index, item in enumerate(constraints) if item.role.is_continuous]
    if call.operation:
        indices = [index for index in indices if call.operation.arguments[index].differentiable]
    marked = [index for index in indices if constraints[index].argument.requires_grad]
    if any(not constraints[index].argument.is_parameter for index in marked):
        return tuple(marked)
    is_frozen = comparator.subject.backend.name == "torch"
    return tuple(
        index
        for index in indices
        if index in marked or not (is_frozen and constraints[index].argument.is_parameter)
    )


def _find_refusal(comparator: Comparator, case: Case, derivative: Derivative) -> str | None:
    order, function = derivative.order, comparator.subject
    if order and not derivative.variables:
        return "no argument is differentiable: pass order=0"
    needs_probe = case.mode is not Mode.REVERSE or order > case.backend.max_order
    if needs_probe and (
        reason := get_unsupported_reason(case.backend, FORMATS["float32"], case.mode, order)
    ):
        return reason
    if order < 2:
        return None
    is_variable = [index in derivative.variables for index in range(len(comparator.example))]
    cause = function.find_first_order_node(comparator.example, is_variable)
    return describe_missing_derivative(case, order, cause) if cause else None


def _drop_constant_arguments(comparator: Comparator, derivative: Derivative) -> Derivative:
    """Return `derivative` without the secondary arguments that the function treats as constants.

    Such an argument is a target for which it raises, or whose gradient is absent.
    """
    constraints = comparator.constraints.arrays
    subject, variables = comparator.subject, derivative.variables
    required = [i for i in variables if constraints[i].argument.requires_grad]
    required = required or [min(variables, key=lambda index: constraints[index].is_target)]

    def find_constants(indices: Sequence[int], order: int = 1) -> list[int]:
        probe = derivative._replace(order=order, variables=tuple(indices))
        gradients = comparator.evaluate_example(probe)
        if probe.is_forward:
            return []
        # Only torch tells an absent gradient from zeros.
        return [
            index
            for index, gradient in zip(indices, gradients, strict=True)
            if gradient is None
            or (
                subject.backend.name != "torch"
                and constraints[index].is_target
                and not gradient.any()
            )
        ]

    if derivative.is_forward or derivative.order == 2:  # there, one NaN would reach every result
        variables = tuple(i for i in variables if i in required or not constraints[i].is_target)
    try:
        constants = find_constants(variables)
    except Exception:
        find_constants(required)
        constants = []
        for index in (index for index in variables if index not in required):
            try:
                constants += find_constants([*required, index])
            except Exception:
                constants.append(index)
    variables = tuple(index for index in variables if index in required or index not in constants)
    if derivative.order == 2:
        find_constants(variables, 2)
    return derivative._replace(variables=variables)
