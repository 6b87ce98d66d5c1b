"""The Newton iteration applies its step rule and its rounding, and reports failure."""

import numpy as np
import pytest

from cumulant.reference.models.newton import NewtonIteration


def solve_step(gradient, hessian):
    return -np.linalg.solve(hessian, gradient)


def differentiate_loss(x):
    """Return the gradient and the Hessian of exp(x) − 3x, whose minimum is at log 3."""
    return np.exp(x) - 3, np.diag(np.exp(x))


@pytest.mark.parametrize(("max_steps", "expected"), [(2, False), (20, True)])
def test_find_minimum_reports_convergence(max_steps, expected):
    newton = NewtonIteration(np.zeros(1), solve_step)
    assert (
        newton.find_minimum(differentiate_loss, lambda step: abs(step) < 1e-9, max_steps)
        is expected
    )
    assert np.allclose(newton.iterate, np.log(3)) is expected
    assert len(newton.hessians) == len(newton.iterates) - 1


def test_each_iterate_is_rounded():
    newton = NewtonIteration(np.zeros(1), solve_step, np.round)
    for _ in range(3):
        newton.take_step(*differentiate_loss(newton.iterate))
    assert np.ravel(newton.iterates).tolist() == [0, 2, 1, 1]


@pytest.mark.parametrize(("gradient", "hessian"), [(1.0, 0.0), (np.inf, 1.0), (np.nan, 1.0)])
def test_failed_step_keeps_the_last_iterate(gradient, hessian):
    newton = NewtonIteration(np.zeros(1), solve_step)
    assert newton.take_step(np.array([gradient]), np.array([[hessian]])) is None
    assert newton.has_failed
    assert np.ravel(newton.iterates).tolist() == [0]
