"""Counts with no upper limit."""

from typing import Any, ClassVar

from cumulant.reference.families.family import Conjugate, Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import (
    COUNT,
    LOGIT_ABOVE_MINUS_INFINITY,
    LOGIT_BELOW_INFINITY,
    NEGATIVE,
    NONNEGATIVE,
    NONZERO_PROBABILITY,
    POSITIVE,
    PROBABILITY_BELOW_ONE,
)
from cumulant.reference.families.registry import register
from cumulant.reference.symbolic.functions import exp, expm1, lgamma, log, log1mexp, log1p, softplus


class _CountFamily(Family):
    observation = COUNT

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (x,)


@register
class Poisson(_CountFamily):
    name = "poisson"
    natural: ClassVar[ParameterTypes] = {"eta": LOGIT_BELOW_INFINITY}
    log_partition = "exp(eta)"
    forms = (
        Form({"rate": NONNEGATIVE}, lambda rate: (log(rate),), lambda eta: (exp(eta),)),
        Form({"z": LOGIT_BELOW_INFINITY}, lambda z: (z,), lambda eta: (eta,), "log_rate"),
    )
    conjugate = Conjugate("gamma", exp, lambda nu, kappa: (nu, kappa))
    summed_entropy = True

    def log_base(self, x: Any, *fixed: Any) -> Any:
        return -lgamma(x + 1)


# x counts failures, and p is the probability of a success.
_SUCCESS_FORMS = (
    Form({"p": NONZERO_PROBABILITY}, lambda p, *r: (log1p(-p),), lambda eta, *r: (-expm1(eta),)),
    Form(
        {"z": LOGIT_ABOVE_MINUS_INFINITY},
        lambda z, *r: (-softplus(z),),
        lambda eta, *r: (log1mexp(eta) - eta,),
        "logits",
    ),
)


@register
class Geometric(_CountFamily):
    """Failures before the first success."""

    name = "geometric"
    natural: ClassVar[ParameterTypes] = {"eta": NEGATIVE}
    log_partition = "-log1mexp(eta)"
    forms = _SUCCESS_FORMS
    conjugate = Conjugate("beta", exp, lambda nu, kappa: (nu, kappa + 1))


@register
class NegativeBinomial(_CountFamily):
    """Failures before the r-th success, for any real r above 0."""

    name = "negative_binomial"
    natural: ClassVar[ParameterTypes] = {"eta": NEGATIVE}
    fixed: ClassVar[ParameterTypes] = {"r": POSITIVE}
    log_partition = "-r * log1mexp(eta)"
    forms = (
        *_SUCCESS_FORMS,
        # Some libraries take q = 1 − p, which no binding could compute without rounding.
        Form(
            {"q": PROBABILITY_BELOW_ONE},
            lambda q, r: (log(q),),
            lambda eta, r: (exp(eta),),
            "complement",
        ),
    )
    conjugate = Conjugate("beta", lambda eta, r: exp(eta), lambda nu, kappa, r: (nu, r * kappa + 1))
    summed_entropy = True

    def log_base(self, x: Any, *fixed: Any) -> Any:
        (r,) = fixed
        return lgamma(x + r) - lgamma(r) - lgamma(x + 1)
