"""Derives a family's operations from its definition."""

import functools
import hashlib
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from mpmath import mp

from cumulant.reference.core.operation import Argument, Operation
from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.core.regimes import Point, PointSampler, Regime
from cumulant.reference.evaluation import compute_exact_entries
from cumulant.reference.families.family import Family, Form, ParameterTypes
from cumulant.reference.families.regimes import (
    create_member_regimes,
    generate_observation_regimes,
    generate_pair_regimes,
)
from cumulant.reference.operations import OPERATIONS
from cumulant.reference.symbolic.oracle import create_formula_oracle

F = TypeVar("F", bound=type[Family])

FAMILIES: dict[str, Family] = {}
QUANTITIES = ("log_prob", "mean", "variance", "entropy", "kl")
# Limits on a summed entropy's inputs: libraries enumerate the support, and the oracle sums it.
_MAX_TRIALS, _MAX_MEAN, _MAX_DISPERSION = 2**12, 2**24, 4


def register(definition: F) -> F:
    """Add the operations of the family class `definition` to the catalogue, and return it."""
    family = FAMILIES[definition.name] = definition()
    fingerprint = hashlib.sha256(Path(inspect.getfile(definition)).read_bytes()).hexdigest()
    form_operations = (
        operation for form in family.forms for operation in _generate_form_operations(family, form)
    )
    for operation in (_create_log_partition(family), *form_operations):
        OPERATIONS[operation.name] = replace(operation, family=family.name, fingerprint=fingerprint)
    return definition


def get_operation_name(family: Family, quantity: str, form: Form | None = None) -> str:
    """Return the name of the operation for `quantity` of `family` in `form`."""
    return f"{family.name}.{quantity}" + (f"_{form.suffix}" if form and form.suffix else "")


def create_arguments(varied: ParameterTypes, fixed: ParameterTypes) -> tuple[Argument, ...]:
    """Return differentiable arguments for `varied`, followed by constant ones for `fixed`."""
    return (
        *(kind.create_argument(name, differentiable=True) for name, kind in varied.items()),
        *(kind.create_argument(name, differentiable=False) for name, kind in fixed.items()),
    )


def _create_log_partition(family: Family) -> Operation:
    """Return the operation for the log-partition function A of `family`."""
    # A fixed parameter that A does not depend on, such as a location, is no argument of it.
    used_names = compile(family.log_partition, "<A>", "eval").co_names
    fixed = {name: kind for name, kind in family.fixed.items() if name in used_names}
    arguments, count = create_arguments(family.natural, fixed), len(family.natural)

    def build_formula(*symbols: Any) -> Any:
        fixed_symbols = dict(zip(fixed, symbols[count:], strict=True))
        return family.compute_log_partition(
            symbols[:count], [fixed_symbols.get(name) for name in family.fixed]
        )

    return Operation(
        get_operation_name(family, "log_partition"),
        family.log_partition,
        arguments,
        type(family).log_partition_oracle or create_formula_oracle(build_formula, arguments),
        tuple(create_member_regimes({**family.natural, **fixed})),
    )


def _generate_form_operations(family: Family, form: Form) -> Iterator[Operation]:
    """Yield the operation for each of `QUANTITIES` of `family`, in the parameters of `form`."""
    parameters, fixed, count = form.parameters, family.fixed, len(form.parameters)
    member = {**parameters, **fixed}

    def create_operation(
        quantity: str,
        definition: str,
        arguments: tuple[Argument, ...],
        formula: Callable[..., Any],
        regimes: Iterable[Regime],
        **fields: Any,
    ) -> Operation:
        return Operation(
            get_operation_name(family, quantity, form),
            definition,
            arguments,
            create_formula_oracle(formula, arguments),
            tuple(regimes),
            vector_valued=family.observation.vector and quantity in ("mean", "variance"),
            max_checked_order=1,
            **fields,
        )

    def create_member_operation(quantity: str, definition: str, **fields: Any) -> Operation:
        def build_formula(*symbols: Any) -> Any:
            return getattr(family, quantity)(form.to_natural(*symbols), symbols[count:])

        arguments = create_arguments(parameters, fixed)
        return create_operation(quantity, definition, arguments, build_formula, regimes, **fields)

    def log_prob(*symbols: Any) -> Any:
        return family.log_prob(form.to_natural(*symbols[:-1]), symbols[count:-1], symbols[-1])

    def kl(*symbols: Any) -> Any:
        first, second, rest = symbols[:count], symbols[count : 2 * count], symbols[2 * count :]
        return family.kl(form.to_natural(*first, *rest), form.to_natural(*second, *rest), rest)

    def find_violation(point: Sequence[Any]) -> tuple[str, str] | None:
        violation = family.find_observation_violation(point[-1], *point[count:-1])
        return ("x", violation) if violation else None

    regimes = create_member_regimes(member)
    mean = create_member_operation("mean", "E x")
    variance = create_member_operation("variance", "Var x")
    compute_moments = functools.partial(_compute_moments, mean, variance)

    def sample_typical(draw: PointSampler, point: Point) -> Any:
        point = tuple(draw.dtype.round(value).tolist() for value in point)
        if values := compute_moments(point):
            with np.errstate(over="ignore"):  # such an observation is rejected later
                return family.draw_typical_observation(draw, *values, *point[count:])
        return sample_ordinary(draw, point)

    def sample_ordinary(draw: PointSampler, point: Point) -> Any:
        return family.draw_ordinary_observation(
            draw, *(draw.dtype.round(x).item() for x in point[count:])
        )

    yield create_operation(
        "log_prob",
        "log p(x)",
        create_arguments(parameters, {**fixed, "x": family.observation}),
        log_prob,
        generate_observation_regimes(member, family.observation, sample_typical, sample_ordinary),
        joint_constraint=find_violation,
    )
    yield mean
    yield variance
    is_summable = functools.partial(_is_summable, compute_moments, count=count)
    input_filter = is_summable if family.summed_entropy else None
    yield create_member_operation("entropy", "−E log p(x)", input_filter=input_filter)
    second = {f"{name}2": kind for name, kind in parameters.items()}
    arguments = create_arguments({**parameters, **second}, fixed)
    pair_regimes = generate_pair_regimes(parameters, fixed)
    yield create_operation("kl", "KL(first ‖ second)", arguments, kl, pair_regimes)


def _compute_moments(mean: Operation, variance: Operation, point: Point) -> tuple[Any, Any] | None:
    """Return the mean and standard deviation at `point`, or None unless they are finite floats."""
    try:
        exact = mean.check_point(point, mp.convert)
        length = mean.get_vector_length(exact)
        indices = [(k,) for k in range(length)] if mean.vector_valued else [()]
        means, variances = (
            compute_exact_entries(moment, exact, (1,) * length, indices, 17)
            for moment in (mean, variance)
        )
    except (ValueError, UndecidedError):
        return None
    floats = [float(x) for x in means], [float(mp.sqrt(x)) for x in variances]
    if not all(map(math.isfinite, floats[0] + floats[1])):
        return None
    return floats if mean.vector_valued else (floats[0][0], floats[1][0])


def _is_summable(compute_moments: Callable[[Point], Any], point: Point, count: int) -> bool:
    """Return whether the entropy at `point`, which has `count` parameters, is cheap to sum."""
    if not (values := compute_moments(point)):
        return False
    mean, deviation = map(float, map(np.max, values))
    is_narrow = mean <= _MAX_MEAN and deviation <= math.sqrt(_MAX_DISPERSION * mean)
    return is_narrow and max(point[count:], default=0) <= _MAX_TRIALS
