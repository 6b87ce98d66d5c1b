"""Maximum likelihood for models whose natural parameters are linear in the weights.

The loss is Σ count·A(η) − η·ΣT + ½·penalty·|w|², with η = design·w in each group of observations.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.precision import Real, UndecidedError
from cumulant.reference.evaluation import DIGITS, evaluate
from cumulant.reference.models.newton import NewtonIteration
from cumulant.reference.operations import OPERATIONS

_MAX_STEPS = 100
_WORKING_DIGITS = 2 * DIGITS


@dataclass(frozen=True)
class Likelihood:
    """A family with one natural parameter, which may be a vector."""

    family: str
    fixed: tuple[float, ...] = ()
    # Along any line, log A″ changes by at most this factor times the largest change in η.
    self_concordance: float = 1

    def compute_cumulant(self, eta: Sequence[Real], order: int, digits: int = DIGITS) -> Any:
        """Return the derivative of A of `order` at `eta` to `digits` digits, one axis per order."""
        operation = OPERATIONS[f"{self.family}.log_partition"]
        natural = eta if operation.on_vectors else eta[0]
        value = evaluate(operation.name, natural, *self.fixed, order=order, digits=digits)
        return np.array(value, dtype=object).reshape((len(eta),) * order)

    def compute_newton_step(self, gradient: Floats, hessian: Floats, designs: Floats) -> Floats:
        """Return the Newton step for `gradient` and `hessian`, damped so that the loss decreases.

        The damping follows from `self_concordance` and the design matrices `designs`, so no line
        search is needed.
        """
        step = -np.linalg.solve(hessian, gradient)
        change = self.self_concordance * float(np.abs(designs @ step).max())
        return step * (math.log1p(change) / change if change else 1.0)


class ObservationGroup(NamedTuple):
    """Observations that share their natural parameters."""

    design: Any  # a row for each natural parameter and a column for each weight
    size: float
    statistic_sum: Any


class WeightFit(NamedTuple):
    """The optimal weights, and the Hessian of the loss at each Newton step from zero."""

    weights: list[Real]
    hessians: list[Floats]


def fit_weights(
    likelihood: Likelihood, groups: Sequence[ObservationGroup], penalty: Real = 0
) -> WeightFit:
    """Return the weights that minimize the loss of `likelihood` on `groups` with an L2 `penalty`.

    They are accurate to 30 digits of max(1, |w|). Only the gradient determines the limit, so the
    Hessian is computed in float64. Raises UndecidedError if the iteration does not converge, as
    when no member of the family attains the observed mean.
    """
    designs = np.array([group.design for group in groups], dtype=np.float64)
    step_rule = functools.partial(likelihood.compute_newton_step, designs=designs)
    newton = NewtonIteration(np.full(designs.shape[-1], mp.zero), step_rule)

    def compute_derivatives(weights: Any) -> tuple[Floats, Floats]:
        gradient, hessian = weights * penalty, float(penalty) * np.eye(len(weights))
        for design, (_, size, statistic_sum) in zip(designs, groups, strict=True):
            eta = design @ weights
            mean = likelihood.compute_cumulant(eta, 1, _WORKING_DIGITS)
            gradient = gradient + (mean * size - statistic_sum) @ design
            hessian += size * design.T @ likelihood.compute_cumulant(eta, 2).astype(float) @ design
        return gradient.astype(float), hessian

    def has_converged(step: Floats) -> bool:
        return bool(np.abs(step).max() <= 10.0**-DIGITS * max(1, *np.abs(newton.iterate)))

    with mp.workdps(_WORKING_DIGITS):
        if newton.find_minimum(compute_derivatives, has_converged, _MAX_STEPS):
            return WeightFit(newton.iterate.tolist(), newton.hessians)
    raise UndecidedError("Newton's method did not converge: the loss may have no unique minimum")
