"""The interpreter against the catalogue's certified oracles, and its precision control."""

import numpy as np
import pytest
from mpmath import mp

from cumulant.reference import evaluate
from cumulant.reference.core.names import InputError
from cumulant.reference.graph import Tolerance, compute_hvp, compute_values, compute_vjp
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import reduce_sum, validate_indices
from cumulant.reference.graph.functions import SQRT_2
from cumulant.reference.graph.nodes import apply_function as call
from tests.reference.graph.support import assert_exact, build_graph, compute_value

REALS = [-800.0, -40.0, -1e-9, 0.3, 25.0, 800.0]
POSITIVES = [1e-30, 1e-3, 1.4616321449683622, 2.5, 1e12]
LOGITS = [[0.5, -1.0, 2.0], [1000.0, 999.0, 0.0], [-300.0, 0.0, 300.0]]
# The textbook formulas, which fail in floating point at most of these points.
TEXTBOOK_CASES = {
    "softplus": (lambda x: ops.log(1 + ops.exp(x)), REALS),
    "sigmoid": (lambda x: 1 / (1 + ops.exp(-x)), REALS),
    "log_sigmoid": (lambda x: ops.log(1 / (1 + ops.exp(-x))), REALS),
    "logit": (lambda x: ops.log(x / (1 - x)), [1e-100, 0.3, 0.5 + 2.0**-40, 1 - 2.0**-50]),
    "log1mexp": (lambda x: ops.log(1 - ops.exp(x)), [-500.0, -1.0, -1e-30]),
    "ndtr": (lambda x: (1 + call("erf", x / SQRT_2)) / 2, [-30.0, -1.0, 9.0]),
    "log_ndtr": (lambda x: ops.log((1 + call("erf", x / SQRT_2)) / 2), [-100.0, -1.0, 20.0]),
    "lgamma": (ops.lgamma, POSITIVES),
    "digamma": (lambda x: call("polygamma", 0, x), POSITIVES),
    "trigamma": (lambda x: call("polygamma", 1, x), POSITIVES),
    "logsumexp": (lambda z: ops.log(reduce_sum(ops.exp(z))), LOGITS),
    "log_multibeta": (
        lambda a: reduce_sum(ops.lgamma(a)) - ops.lgamma(reduce_sum(a)),
        [[0.5, 2.0, 3.0], [1e-8, 1e10, 1.0]],
    ),
}


@pytest.mark.parametrize("relative", [2.0**-30, 2.0**-80])
@pytest.mark.parametrize("name", TEXTBOOK_CASES)
def test_textbook_formula_matches_catalogue_within_error_bound(name, relative):
    formula, points = TEXTBOOK_CASES[name]
    tolerance = Tolerance(relative, 2.0**-800)
    for point in points:
        graph, direction = build_graph(formula, [point]), np.eye(np.size(point))[0]
        tangent = direction.reshape(np.shape(point))
        results = [
            *compute_values(graph, [point], tolerance),
            *compute_vjp(graph, [point], [1.0], [0], tolerance),
            *compute_hvp(graph, [point], [1.0], [tangent], [0], tolerance),
        ]
        for order, result in enumerate(results):
            expected = evaluate(name, point, order=order, digits=40)
            expected = np.ravel(expected)[: result.values.size]  # The Hessian's first row.
            assert result.defined.all()
            columns = (result.values, result.residual, result.error)
            with mp.workdps(60):
                for exact, value, residual, error in zip(
                    expected, *map(np.ravel, columns), strict=True
                ):
                    assert (
                        abs(mp.mpf(value) + residual - exact) <= error + abs(exact) * 1e-38 + 1e-320
                    )
                    assert error <= relative * abs(value) + 2.0**-799


def test_precision_rises_past_two_that_agree():
    # The result is 0 at both 128 and 256 bits. The 2 hides it from the rewrite to softplus.
    result = compute_value(
        lambda x: ops.log(2 + ops.exp(x)) - ops.log(2), -200.0, tolerance=Tolerance(absolute=0.0)
    )
    assert_exact(result, np.exp(-200) / 2)


def test_entry_beyond_every_precision_is_undecided():
    result = compute_value(lambda x: ops.log(2 + ops.exp(x) - 2), [-1e6, -1e3, -1.0])
    assert result.undecided.tolist() == [True, False, False]
    np.testing.assert_allclose(result.values, [np.nan, -1e3, -1.0])


def test_infinite_absolute_tolerance_leaves_entry_unrefined():
    tolerance = Tolerance(absolute=[np.array([0.0, np.inf])])
    result = compute_value(
        lambda x: ops.log(2 + ops.exp(x) - 2), [-99.0, -99.0], tolerance=tolerance
    )
    assert result.defined.tolist() == [True, False]


def test_comparison_is_decided_on_exact_values():
    assert_exact(compute_value(lambda x: ops.sigmoid(x) < 1, [50.0, 700.0, np.inf]), [1, 1, 0])


def test_entries_outside_domain_are_undefined():
    result = compute_value(ops.log, [-1.0, 0.0, 1.0])
    assert result.undefined.tolist() == [True, False, False]
    assert_exact(result, [np.nan, -np.inf, 0])


def test_index_out_of_range_is_undefined():
    result = compute_value(lambda x: validate_indices(ops.convert_kind(x, "int"), 3), [-1, 2, 3])
    assert_exact(result, [np.nan, 2, np.nan])


def test_input_of_another_shape_is_rejected():
    with pytest.raises(InputError, match=r"shapes of inputs are \[\(3,\)\], expected \[\(2,\)\]"):
        compute_values(build_graph(ops.exp, [[1.0, 2.0]]), [np.ones(3)])
