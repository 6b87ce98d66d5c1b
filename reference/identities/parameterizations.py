"""Parameterizations of a family, and its members in each."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.reference.core.operation import Operation, PerturbationType
from cumulant.reference.core.regimes import Point
from cumulant.reference.families import FAMILIES, Family, Form, get_operation_name
from cumulant.reference.families.family import ParameterTypes, Values
from cumulant.reference.families.registry import QUANTITIES, create_arguments
from cumulant.reference.identities.enclosures import (
    Enclosure,
    enclose_formula,
    evaluate_formula,
    unflatten_like,
)
from cumulant.reference.operations import OPERATIONS

LOG_PARTITION = "log_partition"


@dataclass(frozen=True, eq=False, repr=False)
class Parameterization:
    """The parameters of `family` in `form`, or its natural parameters if `form` is None."""

    family: Family
    form: Form | None

    def __repr__(self) -> str:
        return f"{self.family.name}({', '.join(self.parameter_types)})"

    @property
    def parameter_types(self) -> ParameterTypes:
        return self.form.parameters if self.form else self.family.natural

    def to_natural(self, parameters: Values, fixed: Values) -> Values:
        """Return the natural parameters for `parameters` and `fixed`."""
        return self.form.to_natural(*parameters, *fixed) if self.form else parameters

    def log_prob(self, parameters: Values, fixed: Values, x: Any) -> Values:
        return [self.family.log_prob(self.to_natural(parameters, fixed), fixed, x)]


@dataclass(frozen=True)
class FamilyMember:
    """One distribution of a family."""

    parameterization: Parameterization
    parameters: Point
    fixed: Point

    @property
    def family(self) -> Family:
        return self.parameterization.family

    @property
    def length(self) -> int:
        return next((len(value) for value in self.parameters if isinstance(value, list)), 1)

    @property
    def point(self) -> Point:
        """The arguments of this parameterization's operations. A omits unused fixed parameters."""
        if self.parameterization.form:
            return *self.parameters, *self.fixed
        used = OPERATIONS[get_operation_name(self.family, LOG_PARTITION)].argument_names
        pairs = zip(self.family.fixed, self.fixed, strict=True)
        return *self.parameters, *(value for name, value in pairs if name in used)

    @functools.cached_property
    def eta(self) -> Enclosure:
        """Enclosures of the flattened natural parameters."""
        return enclose_formula(
            Parameterization.to_natural, self.parameterization, self.parameters, self.fixed
        )

    @functools.cached_property
    def natural(self) -> "FamilyMember":
        """The same distribution in natural parameters, which are mpfs."""
        arguments = create_arguments(self.family.natural, {})
        template = tuple([0] * arg.get_width(self.length) if arg.vector else 0 for arg in arguments)
        numbers = evaluate_formula(
            Parameterization.to_natural, self.parameterization, self.parameters, self.fixed
        )
        return FamilyMember(
            get_parameterization(self.family.name), unflatten_like(template, numbers), self.fixed
        )

    def enclose_formula(self, build: Callable[..., Values], *values: Any) -> Enclosure:
        """Return enclosures of `build(family, parameters, fixed, *values)`, flattened."""
        return enclose_formula(build, self.family, self.parameters, self.fixed, *values)

    def statistic(self, x: Any) -> Enclosure:
        """Return enclosures of the flattened T(x)."""
        return enclose_formula(compute_statistic_and_log_base, self.family, x, self.fixed)[:-1]

    def log_base(self, x: Any) -> Enclosure:
        return enclose_formula(compute_statistic_and_log_base, self.family, x, self.fixed)[-1]

    def log_prob(self, x: Any) -> Enclosure:
        return enclose_formula(
            Parameterization.log_prob, self.parameterization, self.parameters, self.fixed, x
        )[0]


def compute_statistic_and_log_base(family: Family, x: Any, fixed: Values) -> Values:
    """Return T(x) of `family` for `fixed`, followed by log h(x)."""
    return [*family.statistic(x, *fixed), family.log_base(x, *fixed)]


def get_parameterization(family: str, suffix: str | None = None) -> Parameterization:
    """Return the parameterization of `family` with `suffix`; the natural one for None."""
    return _create_parameterization(FAMILIES[family], suffix)


@functools.cache
def _create_parameterization(family: Family, suffix: str | None) -> Parameterization:
    """Return the one instance for `family` and `suffix`, since formulas are cached by identity."""
    return Parameterization(
        family, next((form for form in family.forms if form.suffix == suffix), None)
    )


def get_operation_parameterization(operation: Operation) -> Parameterization:
    """Return the parameterization of the family's `operation`."""
    family = FAMILIES[operation.family or ""]
    suffixes = {
        get_operation_name(family, q, form): form.suffix
        for form in family.forms
        for q in QUANTITIES
    }
    return get_parameterization(family.name, suffixes.get(operation.name))


def get_operation_names(*quantities: str, families: Iterable[str] = FAMILIES) -> list[str]:
    """Return the operation names of `quantities` for every form of `families`."""
    return [
        get_operation_name(family, quantity, form)
        for family in map(FAMILIES.__getitem__, families)
        for quantity in quantities
        for form in ([None] if quantity == LOG_PARTITION else family.forms)
    ]


def filter_families(condition: Callable[[Family], Any]) -> list[str]:
    """Return the names of the families that satisfy `condition`."""
    return [name for name, family in FAMILIES.items() if condition(family)]


def is_minimal(family: Family) -> bool:
    """Return False if only the differences between the logits of `family` are identifiable."""
    return all(
        parameter.perturbation is not PerturbationType.SOFTMAX_LOGIT
        for parameter in family.natural.values()
    )


def get_max_entry(family: Family, fixed: Values) -> float:
    """Return the maximum entry of a discrete observation of `family`.

    For a vector of counts it is the number of trials in `fixed`.
    """
    limit = min(family.observation.support.high, family.get_max_count(*fixed))
    return float(
        max(fixed, default=limit) if family.observation.vector and math.isinf(limit) else limit
    )


def has_finite_support(family: Family) -> bool:
    """Return whether an observation of `family` has finitely many values."""
    is_discrete = family.observation.perturbation is PerturbationType.EXACT
    return is_discrete and math.isfinite(get_max_entry(family, [1] * len(family.fixed)))


def flatten_point(point: Point) -> Any:
    """Return the numbers of `point` as one object array."""
    return np.hstack([np.array(value, dtype=object) for value in point])
