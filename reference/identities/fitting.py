"""Maximum likelihood in a family's natural parameters, by Newton's method on the oracle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.evaluation import evaluate
from cumulant.reference.families import get_operation_name
from cumulant.reference.identities.enclosures import PRECISION, evaluate_formula, unflatten_like
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    compute_statistic_and_log_base,
    flatten_point,
    is_minimal,
)
from cumulant.reference.models.newton import NewtonIteration

FIT_TOLERANCE = 2.0**-64  # the largest distance of a fit from the maximum
_MIN_SEARCHED_STEP = 2.0**-20  # a shorter step barely changes the likelihood: no line search
_MAX_STEPS = 20


def fit_natural_parameters(start: FamilyMember, data: Sequence[Any]) -> Floats:
    """Return the flattened η that maximizes the likelihood of `data`, iterating from `start`.

    Raises UndecidedError if the iteration does not converge.
    """
    name = get_operation_name(start.family, LOG_PARTITION)

    def compute_cumulant(eta: Any, order: int) -> Any:
        point = FamilyMember(
            start.parameterization, unflatten_like(start.parameters, eta), start.fixed
        ).point
        return np.array(evaluate(name, *point, order=order), dtype=object).ravel()

    def compute_loss(eta: Any) -> Any:
        try:
            return compute_cumulant(eta, 0)[0] - eta @ average
        except InputError:  # outside the natural domain
            return mp.inf

    def compute_derivatives(eta: Any) -> tuple[Floats, Floats]:
        hessian = compute_cumulant(eta, 2).astype(float).reshape(len(eta), -1)
        return (compute_cumulant(eta, 1) - average).astype(float), hessian

    def search_line(gradient: Floats, hessian: Floats) -> Floats:
        """Return the Newton step, halved until the loss does not increase."""
        step, _, rank, _ = np.linalg.lstsq(hessian, -gradient, rcond=1e-14)
        if rank < len(step) - (0 if is_minimal(start.family) else 1):
            raise np.linalg.LinAlgError  # the loss is flat, as when a class is never observed
        loss = compute_loss(eta := newton.iterate)
        while abs(step).max() > _MIN_SEARCHED_STEP and compute_loss(eta + step) > loss:
            step /= 2
        return np.asarray(step, dtype=float)

    with mp.workprec(PRECISION):
        rows = [
            evaluate_formula(compute_statistic_and_log_base, start.family, x, start.fixed)
            for x in data
        ]
        average = np.array(rows)[:, :-1].sum(axis=0) / len(data)
        newton = NewtonIteration(flatten_point(start.parameters) * mp.one, search_line)
        if newton.find_minimum(
            compute_derivatives, lambda step: abs(step).max() < FIT_TOLERANCE, _MAX_STEPS
        ):
            return np.array(newton.iterates[-2], dtype=float)  # the last step only confirms it
    raise UndecidedError(
        f"Newton's method found no maximum of the likelihood in {_MAX_STEPS} steps"
    )
