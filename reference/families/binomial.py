"""Counts of successes in a fixed number of trials."""

from typing import Any, ClassVar

from cumulant.reference.families.family import Conjugate, Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import BIT, COUNT, LOGIT, PROBABILITY
from cumulant.reference.families.registry import register
from cumulant.reference.symbolic.functions import lgamma, logit, sigmoid, softplus


class _BinomialBase(Family):
    """Computes successes and failures separately, because η·x − A(η) is ∞ − ∞ at p = 1."""

    natural: ClassVar[ParameterTypes] = {"eta": LOGIT}
    forms = (
        Form({"p": PROBABILITY}, lambda p, *n: (logit(p),), lambda eta, *n: (sigmoid(eta),)),
        Form({"z": LOGIT}, lambda z, *n: (z,), lambda eta, *n: (eta,), "logits"),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (x,)

    def get_max_count(self, *fixed: Any) -> Any:
        return fixed[0] if fixed else 1

    def log_prob(self, eta: Values, fixed: Values, x: Any) -> Any:
        return self.log_base(x, *fixed) - _compute_surprisal(eta, x, self.get_max_count(*fixed) - x)

    def relative_entropy(self, eta: Values, fixed: Values) -> Any:
        return self._compute_cross_entropy(eta, eta, fixed)

    def kl(self, eta: Values, other: Values, fixed: Values) -> Any:
        return self._compute_cross_entropy(eta, other, fixed) - self._compute_cross_entropy(
            eta, eta, fixed
        )

    def _compute_cross_entropy(self, eta: Values, other: Values, fixed: Values) -> Any:
        return self.get_max_count(*fixed) * _compute_surprisal(
            other, sigmoid(eta[0]), sigmoid(-eta[0])
        )


def _compute_surprisal(eta: Values, successes: Any, failures: Any) -> Any:
    return successes * softplus(-eta[0]) + failures * softplus(eta[0])


@register
class Bernoulli(_BinomialBase):
    name = "bernoulli"
    observation = BIT
    log_partition = "softplus(eta)"
    conjugate = Conjugate("beta", sigmoid, lambda nu, kappa: (nu, kappa - nu))


@register
class Binomial(_BinomialBase):
    name = "binomial"
    observation = COUNT
    fixed: ClassVar[ParameterTypes] = {"n": COUNT}
    log_partition = "n * softplus(eta)"
    conjugate = Conjugate(
        "beta", lambda eta, n: sigmoid(eta), lambda nu, kappa, n: (nu, n * kappa - nu)
    )
    summed_entropy = True

    def log_base(self, x: Any, *fixed: Any) -> Any:
        (n,) = fixed
        return lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1)

    def find_observation_violation(self, x: Any, *fixed: Any) -> str | None:
        return "be at most n" if x > fixed[0] else None
