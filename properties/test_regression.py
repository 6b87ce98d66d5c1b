"""Linear, logistic, softmax and Poisson regression, differentiated through the weights."""

import math
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st

from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.convergence import NewtonCase, get_model
from cumulant.harness.property_testing.model_strategies import (
    generate_observations,
    generate_overlapping_data,
    generate_powers_of_two,
    generate_regularized_data,
    generate_separated_data,
)
from cumulant.harness.property_testing.regressions import create_regression_cases
from cumulant.reference.core.precision import subtract_exactly
from cumulant.reference.core.regimes import Point
from cumulant.reference.models.regression import MODELS, Dataset

BOUNDED_MEANS = ("bce_with_logits", "cross_entropy", "poisson_nll")


@pytest.mark.cumulant(*MODELS, factory=create_regression_cases, orders=(1,))
def test_the_gradient_is_the_input_times_the_error(case: PropertyCase) -> None:
    model = get_model(case)

    def is_satisfied(point: Point) -> Any:
        result = case(*point)
        errors = map(subtract_exactly, result.actual, model.compute_canonical_gradient(*point))
        return np.abs([float(error) for error in errors]) <= result.tolerance

    case.assert_property(
        "input-times-error", generate_observations(model, case.dtype), is_satisfied
    )


@pytest.mark.cumulant(*MODELS, factory=create_regression_cases, orders=(2,))
def test_the_hessian_is_positive_semidefinite(case: PropertyCase) -> None:
    model = get_model(case)

    # One observation's Hessian is singular, so no other observation can mask a fault in it.
    def is_satisfied(point: Point) -> bool:
        result = case(*point)
        hessian, tolerance = (
            entries.reshape(model.weight_count, -1) for entries in (result.actual, result.tolerance)
        )
        if not np.all(abs(hessian - hessian.T) <= tolerance + tolerance.T):
            return False
        # Errors move an eigenvalue by no more than their own spectral norm.
        return bool(np.linalg.eigvalsh(hessian)[0] >= -np.linalg.norm(tolerance, 2))

    case.assert_property("semidefinite", generate_observations(model, case.dtype), is_satisfied)


@pytest.mark.cumulant(*MODELS, factory=create_regression_cases, orders=(1, 2), oracle=False)
def test_newtons_method_converges_to_the_fit(case: NewtonCase) -> None:
    case.assert_convergence("newton", generate_overlapping_data(get_model(case)))


@pytest.mark.cumulant(*BOUNDED_MEANS, factory=create_regression_cases, orders=(0, 1))
def test_loss_has_no_minimum_when_mean_is_unattainable(case: PropertyCase) -> None:
    def is_satisfied(example: tuple[tuple[Dataset, list[float]], float]) -> bool:
        (data, direction), scale = example
        weights = scale * np.array(direction)
        # The change from these weights to twice them, or the slope along them.
        terms = [(weights, weights)] if case.order else [([-1], weights), ([1], 2 * weights)]
        results = [
            (np.array(weighting), case(*point))
            for weighting, w in terms
            for point in data.get_points(w.tolist())
        ]
        change = sum(weighting @ result.actual for weighting, result in results)
        if -math.inf < change < 0:
            return True
        # Only a decrease that is within the tolerance may be missed.
        exact = sum(weighting @ result.expected.high[0] for weighting, result in results)
        tolerance = sum(abs(weighting) @ result.tolerance for weighting, result in results)
        return bool(abs(exact) <= tolerance and abs(change - exact) <= tolerance)

    examples = st.tuples(generate_separated_data(get_model(case)), generate_powers_of_two(-3, 6))
    case.assert_property("keeps-falling", examples, is_satisfied)


@pytest.mark.cumulant(*BOUNDED_MEANS, factory=create_regression_cases, orders=(1, 2), oracle=False)
def test_regularized_fit_converges(case: NewtonCase) -> None:
    case.assert_convergence("regularized", generate_regularized_data(get_model(case)))
