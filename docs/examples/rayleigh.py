"""The Rayleigh family: p(x) = x / σ² · exp(−x² / 2σ²), for x above 0."""

from typing import ClassVar

from cumulant.reference.families import Conjugate, Family, Form, register
from cumulant.reference.families.parameters import NEGATIVE, POSITIVE
from cumulant.reference.symbolic.expressions import gradient, mark
from cumulant.reference.symbolic.functions import PI, lgamma, log, sqrt


@register
class Rayleigh(Family):
    name = "rayleigh"
    observation = POSITIVE
    natural: ClassVar = {"eta": NEGATIVE}
    log_partition = "-log(-2 * eta)"
    forms = (Form({"sigma": POSITIVE}, lambda s: (-0.5 / s**2,), lambda eta: (sqrt(-0.5 / eta),)),)
    conjugate = Conjugate("gamma", lambda eta: -eta, lambda nu, kappa: (kappa + 1, nu))

    def statistic(self, x):
        return (x * x,)

    def log_base(self, x):
        return log(x)

    # T is not x and h is not constant, so these three methods cannot be derived from A.

    def mean(self, eta, fixed):
        return sqrt(-PI / eta[0]) / 2

    def variance(self, eta, fixed):
        return (PI / 4 - 1) / eta[0]

    def mean_log_base(self, eta, fixed):
        one = mark(1)
        (digamma_of_one,) = gradient(lgamma(one), [one])
        return (digamma_of_one - log(-eta[0])) / 2
