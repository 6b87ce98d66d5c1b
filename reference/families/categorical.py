"""Draws from a finite set of classes. An observation is a vector of counts."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cumulant.reference.core.operation import Partials
from cumulant.reference.core.precision import ZERO, Real, UndecidedError, add_exactly
from cumulant.reference.core.regimes import PointSampler
from cumulant.reference.families.binomial import Binomial
from cumulant.reference.families.family import Conjugate, Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import COUNT
from cumulant.reference.families.registry import register
from cumulant.reference.families.vector_parameters import (
    AT_MOST_ONE_HOT,
    COUNTS,
    FREE_LOGITS,
    LOGITS,
    ONE_HOT,
    PROBABILITIES,
)
from cumulant.reference.operations import softmax
from cumulant.reference.symbolic.functions import exp, lgamma, log, logsumexp


def _softmax(eta: Any, *fixed: Any) -> Any:
    return exp(eta - logsumexp(eta))


def _sum_other_entries(p: Any) -> Any:
    """Return, for each entry of `p`, the sum of the others, in linear time without subtraction."""
    before, after = (np.cumsum(np.append(0, entries[:-1])) for entries in (p, p[::-1]))
    return before + after[::-1]


class _CategoricalBase(Family):
    """Has a logit for every class, so adding a constant to all logits has no effect."""

    natural: ClassVar[ParameterTypes] = {"eta": LOGITS}
    forms: ClassVar[Sequence[Form]] = (
        Form({"p": PROBABILITIES}, lambda p, *n: (log(p),), lambda eta, *n: (_softmax(eta),)),
        Form({"z": LOGITS}, lambda z, *n: (z,), lambda eta, *n: (eta,), "logits"),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (x,)

    def variance(self, eta: Values, fixed: Values) -> Any:
        """Return the variances at `eta` directly; differentiating A takes quadratic time."""
        (z,) = eta
        p = _softmax(self._get_all_logits(z))
        return (p * _sum_other_entries(p) * (fixed[0] if fixed else 1))[: len(z)]

    def _get_all_logits(self, z: Any) -> Any:
        return z


@register
class Categorical(_CategoricalBase):
    name = "categorical"
    observation = ONE_HOT
    log_partition = "logsumexp(eta)"
    log_partition_oracle = softmax.logsumexp
    # A density on the differences between logits, where Σν = κ.
    conjugate = Conjugate("dirichlet", _softmax, lambda nu, kappa: (nu,))

    def draw_typical_observation(
        self, draw: PointSampler, mean: Any, deviation: Any, *fixed: Any
    ) -> Any:
        mode = [float(k == mean.index(max(mean))) for k in range(len(mean))]
        return draw.sample_option((mode, ONE_HOT.draw_ordinary(draw)))


def _logsumexp_with_zero(eta: Sequence[Real], counts: Sequence[int]) -> Partials:
    return softmax.logsumexp([*eta, ZERO], [*counts, 1])


@register
class MinimalCategorical(Categorical):
    """The last class's logit is 0, and an observation leaves out that class's entry."""

    name = "categorical_minimal"
    natural: ClassVar[ParameterTypes] = {"eta": FREE_LOGITS}
    observation = AT_MOST_ONE_HOT
    log_partition = "softplus(logsumexp(eta))"
    log_partition_oracle = _logsumexp_with_zero
    forms = ()  # no library uses this parameterization
    conjugate = Conjugate(
        "dirichlet",
        lambda eta: _softmax(np.append(eta, 0)),
        lambda nu, kappa: (np.append(nu, kappa - sum(nu)),),
    )

    def _get_all_logits(self, z: Any) -> Any:
        return np.append(z, 0)


_BINOMIAL = Binomial()
_MAX_SUMMED_CLASSES = 1000


def log_factorial(x: Any, n: Any) -> Any:
    return lgamma(x + 1)


@register
class Multinomial(_CategoricalBase):
    name = "multinomial"
    observation = COUNTS
    fixed: ClassVar[ParameterTypes] = {"n": COUNT}
    log_partition = "n * logsumexp(eta)"
    conjugate = Conjugate("dirichlet", _softmax, lambda nu, kappa, n: (nu,))
    summed_entropy = True

    def log_base(self, x: Any, *fixed: Any) -> Any:
        return lgamma(fixed[0] + 1) - sum(lgamma(x + 1))

    def entropy(self, eta: Values, fixed: Values) -> Any:
        if len(eta[0]) > _MAX_SUMMED_CLASSES:
            raise UndecidedError(
                f"the entropy is summed for at most {_MAX_SUMMED_CLASSES:,} classes"
            )
        return super().entropy(eta, fixed)

    def mean_log_base(self, eta: Values, fixed: Values) -> Any:
        """Return E log h(x) at `eta`, using the binomial marginal of each class."""
        (z,) = eta
        if len(z) == 1:
            return 0
        logits = z - logsumexp(z) - log(_sum_other_entries(_softmax(z)))
        sums = (_BINOMIAL.compute_expectation(log_factorial, (logit,), fixed) for logit in logits)
        return lgamma(fixed[0] + 1) - sum(sums)

    def find_observation_violation(self, x: Any, *fixed: Any) -> str | None:
        return None if add_exactly(*x) == fixed[0] else "sum to n"

    def draw_ordinary_observation(self, draw: PointSampler, *fixed: Any) -> Any:
        uniform_mean = [fixed[0] / draw.length] * draw.length
        return self.draw_typical_observation(draw, uniform_mean, [1.0] * draw.length, *fixed)

    def draw_typical_observation(
        self, draw: PointSampler, mean: Any, deviation: Any, *fixed: Any
    ) -> Any:
        (n,) = fixed
        # Multiples of ulp(n), so that their sum is exactly n.
        spacing = max(float(draw.dtype.ulp(n)), 1)
        x = [
            count // spacing * spacing
            for count in super().draw_typical_observation(draw, mean, deviation, n)
        ]
        argmax = mean.index(max(mean))
        x[argmax] = n - math.fsum(x[:argmax] + x[argmax + 1 :])
        return x
