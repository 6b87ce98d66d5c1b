"""Negative controls: two distributions that are not exponential families, and not catalogued."""

from collections.abc import Callable, Sequence
from typing import Any

from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import Point
from cumulant.reference.families.family import WORDS, ParameterTypes
from cumulant.reference.families.parameters import POSITIVE, REAL
from cumulant.reference.families.regimes import create_member_regimes
from cumulant.reference.families.registry import create_arguments
from cumulant.reference.identities.enclosures import Enclosure, iv
from cumulant.reference.symbolic.oracle import create_formula_oracle


def _create_control(
    name: str, definition: str, varied: ParameterTypes, fixed: ParameterTypes
) -> Operation:
    """Return the operation `name`, whose `definition` is a formula that every framework can run."""
    parameter_types, arguments = {**varied, **fixed}, create_arguments(varied, fixed)
    formula: Callable[..., Any] = eval(
        f"lambda {', '.join(parameter_types)}: {definition}", dict(WORDS)
    )
    oracle = create_formula_oracle(formula, arguments)
    return Operation(
        name, definition, arguments, oracle, (*create_member_regimes(parameter_types),)
    )


UNIFORM_MEAN = _create_control("uniform.mean", "theta / 2", {"theta": POSITIVE}, {})
# Up to a constant. In an exponential family this would be A(η) − η·T(x), with the Hessian of A.
STUDENT_T_LOSS = _create_control(
    "student_t.loss",
    "(nu + 1) / 2 * log(1 + (x - mu) * (x - mu) / nu)",
    {"mu": REAL},
    {"x": REAL, "nu": POSITIVE},
)


def fit_uniform(data: Sequence[float]) -> tuple[Point, Enclosure]:
    """Return the maximum-likelihood θ of U(0, θ) for `data`, and the mean of `data`."""
    return (max(data),), sum(map(iv.mpf, data)) / len(data)
