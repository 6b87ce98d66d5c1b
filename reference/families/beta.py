"""The Beta and Dirichlet families. The natural parameters are the concentrations minus 1."""

from typing import Any, ClassVar

from cumulant.reference.core.regimes import PointSampler
from cumulant.reference.families.family import Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import ABOVE_MINUS_ONE, POSITIVE, PROBABILITY
from cumulant.reference.families.registry import register
from cumulant.reference.families.vector_parameters import (
    ABOVE_MINUS_ONES,
    POSITIVES,
    SIMPLEX_POINT,
    project_onto_simplex,
)
from cumulant.reference.symbolic.functions import log, log1p


@register
class Beta(Family):
    name = "beta"
    observation = PROBABILITY
    natural: ClassVar[ParameterTypes] = {"eta1": ABOVE_MINUS_ONE, "eta2": ABOVE_MINUS_ONE}
    log_partition = "log_beta(eta1 + 1, eta2 + 1)"
    forms = (
        Form(
            {"a": POSITIVE, "b": POSITIVE},
            lambda a, b: (a - 1, b - 1),
            lambda eta1, eta2: (eta1 + 1, eta2 + 1),
        ),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return log(x), log1p(-x)

    def mean(self, eta: Values, fixed: Values) -> Any:
        return (eta[0] + 1) / (eta[0] + eta[1] + 2)

    def variance(self, eta: Values, fixed: Values) -> Any:
        return self.mean(eta, fixed) * self.mean(eta[::-1], fixed) / (eta[0] + eta[1] + 3)


@register
class Dirichlet(Family):
    name = "dirichlet"
    observation = SIMPLEX_POINT
    natural: ClassVar[ParameterTypes] = {"eta": ABOVE_MINUS_ONES}
    log_partition = "log_multibeta(eta + 1)"
    forms = (Form({"alpha": POSITIVES}, lambda alpha: (alpha - 1,), lambda eta: (eta + 1,)),)

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (log(x),)

    def mean(self, eta: Values, fixed: Values) -> Any:
        return (eta[0] + 1) / sum(eta[0] + 1)

    def variance(self, eta: Values, fixed: Values) -> Any:
        mean = self.mean(eta, fixed)
        return mean * (1 - mean) / (sum(eta[0] + 1) + 1)

    def draw_typical_observation(
        self, draw: PointSampler, mean: Any, deviation: Any, *fixed: Any
    ) -> Any:
        return project_onto_simplex(draw, super().draw_typical_observation(draw, mean, deviation))
