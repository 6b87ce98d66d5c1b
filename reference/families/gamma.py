"""The exponential, Laplace and Gamma families."""

from typing import Any, ClassVar

from cumulant.reference.families.family import Conjugate, Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import (
    ABOVE_MINUS_ONE,
    NEGATIVE,
    NONNEGATIVE,
    POSITIVE,
    REAL,
)
from cumulant.reference.families.registry import register
from cumulant.reference.symbolic.functions import absolute, log

_GAMMA_RATE_PRIOR = Conjugate(
    "gamma", lambda eta, *fixed: -eta, lambda nu, kappa, *fixed: (kappa + 1, nu)
)


@register
class Exponential(Family):
    name = "exponential"
    observation = NONNEGATIVE
    natural: ClassVar[ParameterTypes] = {"eta": NEGATIVE}
    log_partition = "-log(-eta)"
    forms = (
        Form({"rate": POSITIVE}, lambda rate: (-rate,), lambda eta: (-eta,)),
        Form({"scale": POSITIVE}, lambda scale: (-1 / scale,), lambda eta: (-1 / eta,), "scale"),
    )
    conjugate = _GAMMA_RATE_PRIOR

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (x,)


@register
class Laplace(Family):
    name = "laplace"
    observation = REAL
    natural: ClassVar[ParameterTypes] = {"eta": NEGATIVE}
    fixed: ClassVar[ParameterTypes] = {"loc": REAL}
    log_partition = "log(-2 / eta)"
    forms = (Form({"b": POSITIVE}, lambda b, loc: (-1 / b,), lambda eta, loc: (-1 / eta,)),)
    conjugate = _GAMMA_RATE_PRIOR

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (absolute(x - fixed[0]),)

    def mean(self, eta: Values, fixed: Values) -> Any:
        return fixed[0]

    def variance(self, eta: Values, fixed: Values) -> Any:
        return 2 / eta[0] ** 2


@register
class Gamma(Family):
    name = "gamma"
    observation = NONNEGATIVE
    natural: ClassVar[ParameterTypes] = {"eta1": ABOVE_MINUS_ONE, "eta2": NEGATIVE}
    log_partition = "lgamma(eta1 + 1) - (eta1 + 1) * log(-eta2)"
    forms = (
        Form(
            {"a": POSITIVE, "rate": POSITIVE},
            lambda a, rate: (a - 1, -rate),
            lambda eta1, eta2: (eta1 + 1, -eta2),
        ),
        Form(
            {"a": POSITIVE, "scale": POSITIVE},
            lambda a, scale: (a - 1, -1 / scale),
            lambda eta1, eta2: (eta1 + 1, -1 / eta2),
            "scale",
        ),
    )
    identity = 1

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return log(x), x
