"""Each float64 interval function contains the result of the ball arithmetic."""

import inspect

import numpy as np
import pytest
from flint import arb, ctx

from cumulant.reference.graph import intervals
from cumulant.reference.graph.functions import FUNCTIONS
from cumulant.reference.graph.intervals import IntervalArray

WITHOUT_INTERVAL_FORM = {"center", "unknown", "zeta", "gammainc", "betainc"}


def draw_intervals(generator, is_point):
    """Return intervals of both signs, from tiny to huge, and near the ends of the domains."""
    magnitudes = np.concatenate(
        [
            10 ** generator.uniform(-300, 300, 40),
            10 ** generator.uniform(-3, 3, 120),
            generator.choice([1, 2], 40) - 10 ** generator.uniform(-15, 0, 40),
            generator.integers(0, 4, 20),
        ]
    )
    lower = generator.permutation(magnitudes * generator.choice([-1, 1], magnitudes.size))
    widths = np.abs(lower) * 10 ** generator.uniform(-16, 0, lower.size)
    return IntervalArray(lower, None if is_point else lower + widths)


def assert_contains(lower, upper, exact):
    assert not exact < lower
    assert not exact > upper


@pytest.mark.parametrize("is_point", [True, False])
@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - WITHOUT_INTERVAL_FORM))
def test_interval_contains_exact_result(name, is_point):
    function, generator = FUNCTIONS[name], np.random.default_rng(0)
    operand_count = len(inspect.signature(function.differentiate).parameters) - 1
    operands = [draw_intervals(generator, is_point) for _ in range(operand_count)]
    if name == "polygamma":
        operands[0] = IntervalArray(np.arange(operands[0].lower.size) % 4.0)
    with np.errstate(all="ignore"):
        result = function.on_intervals(*operands)
    is_checked = np.isfinite(result.lower) | np.isfinite(result.upper)
    assert is_checked.sum() > 40
    with ctx.workprec(200):
        for index in np.flatnonzero(is_checked):
            points = [generator.uniform(x.lower[index], x.upper[index]) for x in operands]
            exact = function.on_balls(*map(arb, points))
            assert_contains(result.lower[index], result.upper[index], exact)


def test_sum_and_matrix_product_contain_exact_result():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(2, 20, 20)) * 10 ** generator.uniform(-8, 8, (2, 20, 20))
    balls = [np.frompyfunc(arb, 1, 1)(matrix) for matrix in (x, y)]
    total = intervals.sum_terms(lambda array: array.sum(0), IntervalArray(x), 20)
    product = intervals.multiply_matrices(IntervalArray(x), IntervalArray(y))
    with ctx.workprec(400):
        for result, exact in ((total, balls[0].sum(0)), (product, balls[0] @ balls[1])):
            for bounds in zip(result.lower.flat, result.upper.flat, exact.flat, strict=True):
                assert_contains(*bounds)
