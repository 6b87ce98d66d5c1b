"""The Arb screen in front of the mpmath oracles."""

from dataclasses import replace

import numpy as np
import pytest
from flint import arb, ctx

from cumulant.harness import audit
from cumulant.harness.inputs.fixed import select_points
from cumulant.harness.oracle import table as oracle_table
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference import OPERATIONS
from cumulant.reference.special import balls
from cumulant.reference.symbolic import screen
from cumulant.reference.symbolic.catalogue import FORMULAS
from cumulant.reference.symbolic.functions import softplus
from tests.harness.support import get_batches

FAMILY_OPERATIONS = [
    "binomial.kl_logits",
    "dirichlet.log_prob",
    "gamma.log_partition",
    "geometric.entropy",
    "laplace.kl",
    "log_normal.variance",
    "multivariate_normal.log_prob",
]
POINT_COUNT = 30


def compute_expected_values(batch):
    """Return the expected values of `batch` at each order."""
    max_order = 2 if batch.operation.family else 3
    table, points = OracleTable(batch, max_order, use_cache=False), np.arange(len(batch))
    table.get_expected(0, is_forward=False, points=points).sensitivity(points[::10])
    return [
        table.get_expected(order, is_forward=False, points=points) for order in range(max_order + 1)
    ]


@pytest.mark.parametrize("name", [*FORMULAS, *FAMILY_OPERATIONS])
def test_screen_agrees_with_mpmath(name, monkeypatch):
    batch = get_batches(name, "float64", "quick")[0]
    batch = select_points(batch, np.arange(len(batch)) % (1 + len(batch) // POINT_COUNT) == 0)
    screened = compute_expected_values(batch)
    monkeypatch.setattr(oracle_table, "find_screen", lambda *arguments: None)
    for actual, expected in zip(screened, compute_expected_values(batch), strict=True):
        np.testing.assert_allclose(actual.high, expected.high, rtol=1e-15)  # a tie goes either way
        magnitude, rows = np.nan_to_num(np.abs(expected.high)), np.arange(0, len(batch), 10)
        with np.errstate(invalid="ignore"):
            error = (actual.high - expected.high) + (actual.low - expected.low)
        assert not (np.abs(error) > 1e-30 * magnitude + 1e-320).any()
        atol = 1e-25 * magnitude[rows] + 1e-310
        assert np.isclose(actual.sensitivity(rows), expected.sensitivity(rows), 1e-6, atol).all()


def test_screen_decides_cancellation_and_leaves_boundaries_to_mpmath():
    points = np.array([[2.0, 3.0], [1e-300, 1.0], [0.0, 0.0], [1.0, np.inf]])
    xlogy_screen = screen.find_screen(OPERATIONS["xlogy"], (1,), ((), (0,), (1,)))
    assert xlogy_screen.evaluate_points(points, np.zeros((4, 2)), 0)[1].tolist() == [1, 1, 0, 0]

    # The derivative is 1 − p, which cancels by 1,010 bits.
    log_softmax_screen = screen.find_screen(OPERATIONS["log_softmax"], (1, 1), ((0,), (0, 0)))
    doubles, _ = log_softmax_screen.evaluate_points(np.array([[700.0, 0]]), np.zeros((1, 2)), 0)
    assert doubles[0, 1, 0] == pytest.approx(np.exp(-700), rel=1e-15, abs=0)


def test_screen_does_not_replace_another_oracle_of_the_same_name():
    operation = replace(OPERATIONS["softplus"], oracle=OPERATIONS["sigmoid"].oracle)
    assert screen.find_screen(operation, (1,), ((),)) is None


@pytest.mark.parametrize("m", [1, 2, 3])
@pytest.mark.parametrize("x", [1e-30, 0.7, 1.4616321449683622, 9.0, 1e40])
def test_polygamma_ball_contains_the_values_at_both_ends(m, x):
    with ctx.workprec(192):
        ball = balls.log_gamma_derivative(m, arb(x) * arb(1, 2.0**-60))
    with ctx.workprec(400):
        for end in (arb(x) * (1 + arb(offset)) for offset in (-(2.0**-60), 2.0**-60)):
            exact = end.digamma() if m == 1 else arb(m).zeta(end) * (1 if m == 2 else -2)
            assert ball.contains(exact)
    assert ball.rel_one_accuracy_bits() > 45


def test_mpmath_rejects_a_finding_from_a_wrong_formula(monkeypatch, tmp_path):
    monkeypatch.setenv("CUMULANT_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(FORMULAS, "softplus", lambda x: softplus(x) + 1)
    monkeypatch.setattr(oracle_table, "find_screen", screen.find_screen.__wrapped__)
    with pytest.raises(ArithmeticError, match=r"softplus at \(1.0,\) is .* in Arb, but"):
        audit(lambda x: np.logaddexp(0, x), "softplus", framework="numpy", at=[1.0])
