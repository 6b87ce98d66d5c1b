"""Inputs without a verdict are counted, and a formula that fails over a range is undecided."""

import numpy as np
import pytest
from mpmath import mp

from cumulant.harness import audit
from cumulant.reference import define


def audit_formula(function, formula, **options):
    operation = define(name="formula", **options)(formula)
    return audit(function, operation, framework="numpy", profile="quick")


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda x: x / (1 if x >= 0 else 0), "raises ZeroDivisionError"),
        (lambda x: x if x >= 0 else mp.gamma(0), "raises ValueError"),
        (lambda x: x if x >= 0 else mp.nan, "gives NaN"),
    ],
)
def test_formula_that_fails_over_half_its_domain_is_undecided(formula, cause):
    result = audit_formula(np.abs, formula)
    undecided = {cell.regime: cell.reason for cell in result.cells if cell.verdict == "undecided"}
    assert not result.ok
    assert {"everyday", "left-tail"} <= undecided.keys()
    assert "right-tail" not in undecided
    assert f"input(s) were not judged: the formula {cause}" in undecided["everyday"]
    assert undecided["everyday"] in str(result)


def test_formula_that_fails_for_one_label_is_undecided():
    result = audit_formula(lambda x, y: x.copy(), lambda x, y: x / y, domain={"y": {0, 1}})
    assert {cell.verdict for cell in result.unmeasured} == {"undecided"}


def test_isolated_pole_is_counted_and_does_not_fail():
    result = audit_formula(np.reciprocal, lambda x: 1 / x, domain={"x": (-4, 4)})
    assert result.ok
    assert result.cells[0].unjudged == {"zero": 2}
    assert "2 input(s) not judged for the value" in str(result)


def test_line_of_poles_does_not_fail():
    domain = {"x": (1, 2), "y": (1, 2)}
    result = audit_formula(lambda x, y: 1 / (x - y), lambda x, y: 1 / (x - y), domain=domain)
    assert result.ok
    assert result.cells[0].unjudged["close"] > 0
