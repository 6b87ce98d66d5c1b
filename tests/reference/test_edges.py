"""Literal expected values at infinities, poles, masks and exact zeros."""

from math import inf, nan

import numpy as np
import pytest

from cumulant.reference import evaluate
from tests.reference.certificate import certify_point

UNDEFINED = [nan, nan, nan]


@pytest.mark.parametrize(
    ("name", "point", "expected_by_order"),
    [
        ("softplus", (inf,), [inf, 1, 0, 0]),
        ("softplus", (-inf,), [0, 0, 0, 0]),
        ("log_sigmoid", (-inf,), [-inf, 1, 0, 0]),
        ("sigmoid", (inf,), [1, 0, 0, 0]),
        ("log1mexp", (-inf,), [0, 0, 0, 0]),
        ("ndtr", (inf,), [1, 0, 0, 0]),
        ("log_ndtr", (-inf,), [-inf, inf, -1, 0]),
        ("lgamma", (inf,), [inf, inf, 0, 0]),
        ("digamma", (inf,), [inf, 0, 0, 0]),
        ("bce_with_logits", (inf, 1), [0, 0, 0, 0]),
        ("bce_with_logits", (-inf, 0.25), [inf, -0.25, 0, 0]),
        ("poisson_nll", (inf, 3), [inf, inf, inf, inf]),
        ("poisson_nll", (-inf, 3), [inf, -3, 0, 0]),
        ("poisson_nll", (-inf, 0), [0, 0, 0, 0]),
        ("probit_nll", (inf, 0), [inf, inf, 1, 0]),
        ("logit", (0,), [-inf, *UNDEFINED]),
        ("logit", (1,), [inf, *UNDEFINED]),
        ("log1mexp", (0,), [-inf, *UNDEFINED]),
        ("lgamma", (-3,), [inf, *UNDEFINED]),
        ("lgamma", (-inf,), [nan, *UNDEFINED]),
        ("digamma", (-0.0,), [nan, *UNDEFINED]),
        ("trigamma", (-1e300,), [inf, *UNDEFINED]),
        ("log_beta", (0, 2), [inf, *UNDEFINED]),
        ("logsumexp", ([-inf, -inf],), [-inf, *UNDEFINED]),
        ("logsumexp", ([inf, inf],), [inf, *UNDEFINED]),
        ("softmax", ([-inf, -inf],), [nan, *UNDEFINED]),
        ("log_softmax", ([-inf],), [nan, *UNDEFINED]),
        ("cross_entropy", ([-inf, -inf], [1, 0]), [nan, *UNDEFINED]),
        ("weighted_logsumexp", ([1, 2], [0, 0]), [-inf, *UNDEFINED]),
        ("logsumexp", ([3, -inf],), [3, [1, 0], 0, 0]),
        ("logsumexp", ([3, inf],), [inf, [0, 1], 0, 0]),
        ("softmax", ([-inf, 3],), [[0, 1], 0, 0, 0]),
        ("log_softmax", ([-inf, 3],), [[-inf, 0], [[1, -1], [0, 0]], 0, 0]),
        ("cross_entropy", ([-inf, 3], [0, 1]), [0, 0, 0, 0]),
        ("cross_entropy", ([-inf, 3], [1, 0]), [inf, [-1, 1], 0, 0]),
        ("xlogy", (0, 0), [0, [nan, 0]]),
        ("xlogy", (2, 0), [-inf, *UNDEFINED]),
        ("xlog1py", (-2, -1), [inf, *UNDEFINED]),
    ],
)
def test_limits_and_undefined_entries(name, point, expected_by_order):
    for order, expected in enumerate(expected_by_order):
        actual = np.array(evaluate(name, *point, order=order), dtype=float)
        np.testing.assert_array_equal(actual, expected, err_msg=f"order {order}")
    certify_point(name, *point)


@pytest.mark.parametrize(
    ("name", "point", "order", "index"),
    [
        ("softplus", (0,), 3, ()),
        ("log_sigmoid", (0,), 3, ()),
        ("sigmoid", (0,), 2, ()),
        ("logit", (0.5,), 0, ()),
        ("logit", (0.5,), 2, ()),
        ("ndtr", (0,), 2, ()),
        ("ndtr", (-1,), 3, ()),
        ("lgamma", (1,), 0, ()),
        ("lgamma", (2,), 0, ()),
        ("log_beta", (1, 1), 0, ()),
        ("log_multibeta", ([2.5],), 2, (0, 0)),
        ("xlogy", (3, 1), 0, ()),
        ("xlog1py", (3, 0), 1, (0,)),
        ("logaddexp", (1e300, 1e300), 3, (0, 0, 1)),
        ("logsumexp", ([5, 5, -inf],), 3, (0, 0, 0)),
        ("softmax", ([0.1, 0.1, 0.1],), 3, (0, 0, 1, 2)),
        ("log_softmax", ([0.1],), 1, (0, 0)),
        ("weighted_logsumexp", ([0, 0], [0.25, 0.75]), 0, ()),
        ("weighted_logsumexp", ([2, 2, 2], [3, 1, 2]), 3, (0, 0, 3)),
        ("weighted_logsumexp", ([2], [3]), 2, (0, 1)),
        ("bce_with_logits", (0, 0.5), 1, ()),
        ("cross_entropy", ([4, 4, 4], [1 / 3] * 3), 1, (0,)),
        ("cross_entropy", ([4, 4, 4], [0.5, 0.25, 0.75]), 1, (0,)),
        ("poisson_nll", (0, 1), 1, ()),
        ("gaussian_nll", (3, 1, 3), 0, ()),
        ("gaussian_nll", (3, 4, 1), 1, (1,)),
        ("gaussian_nll", (3, 8, 1), 2, (1, 1)),
        ("gaussian_nll", (3, 12, 1), 3, (1, 1, 1)),
    ],
)
def test_exact_zeros_are_decided(name, point, order, index):
    assert np.array(evaluate(name, *point, order=order))[index] == 0
    certify_point(name, *point)
