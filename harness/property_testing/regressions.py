"""Cases of regression models: a framework's loss, differentiated with respect to weights."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import pytest

from cumulant.harness.backends import BACKENDS
from cumulant.harness.core.subjects import Subject
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.property_testing.cases import OracleCase, PropertyCase
from cumulant.harness.property_testing.convergence import NewtonCase
from cumulant.harness.property_testing.suite import get_plans
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.models.regression import FEATURE_COUNT, MODELS


def create_regression_cases(
    config: pytest.Config, *losses: str, orders: Sequence[int], oracle: bool = True
) -> list[PropertyCase]:
    """Return the selected cases at `orders` of the models that are trained with `losses`."""
    plans, cases = get_plans(config), list[PropertyCase]()
    first_plan, strict = plans[0], config.option.cumulant_strict
    selected = [loss for loss in losses if loss in first_plan.operations]
    for loss, name, order in itertools.product(selected, first_plan.dtypes, orders):
        if order > first_plan.order:
            continue
        if oracle:
            cases.append(
                OracleCase(MODELS[loss].operation, FORMATS[name], order, first_plan.profile)
            )
        cases += [
            NewtonCase(plan, subject, FORMATS[name], mode, order, strict)
            for plan in plans
            if order <= BACKENDS[plan.framework].max_order
            for subject in _get_loss_subjects(plan, loss)
            for mode in plan.modes
            # A textbook formula that replaces a library function is tested to its order.
            if order in plan.get_orders(replace(subject, kind="library"), mode)
        ]
    return cases


def compose_with_weights(loss: Subject, framework: str) -> Subject:
    """Return `loss` as a function of a model's weights, input and label, in `framework`."""
    model, names = MODELS[loss.operation.name], BACKENDS[framework].vocabulary
    eta, *fixed, _ = loss.operation.argument_names
    products = "w * x"
    if model.output_count > 1:
        matrices = f"{names['reshape']}(w, (-1, {model.output_count}, {FEATURE_COUNT}))"
        products = f"{matrices} * {names['expand_dims']}(x, 1)"
    lines = [f"{eta} = {names['sum']}({products}, -1)"]
    for name, value in zip(fixed, model.likelihood.fixed, strict=True):
        lines.append(f"{name} = {names['zeros_like']}(y) + {value}")
    code = "; ".join([*lines, loss.code])
    # Labels are hard and the variance is 1, which every binding takes without a shortcut.
    return replace(loss, operation=model.operation, code=code, accepts=None, shortcut=None)


def _get_loss_subjects(plan: RunPlan, loss: str) -> list[Subject]:
    """Return the library's subjects for `loss`, or else the most stable textbook formula."""
    # A model passes a whole dataset in one call, which an unbatched binding cannot take.
    subjects = [subject for subject in plan.get_subjects(loss) if not subject.is_unbatched]
    library = [subject for subject in subjects if subject.kind == "library"]
    return [compose_with_weights(subject, plan.framework) for subject in library or subjects[-1:]]
