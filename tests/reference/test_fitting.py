"""The oracle's fits, and the regression models' derivatives."""

import numpy as np
import pytest
from mpmath import mp

from cumulant.reference import UndecidedError
from cumulant.reference.evaluation import compute_exact_entries
from cumulant.reference.models.regression import (
    LINEAR,
    LOGISTIC,
    MODELS,
    POISSON,
    SOFTMAX,
    Dataset,
    ObservationRow,
)

INPUTS = (1.0, 1.0, 0.5), (1.0, 0.75, -1.0), (1.0, -1.5, 1.0), (1.0, -0.5, -0.5)
WEIGHTS = [0.5, -1.25, 0.75, 0.25, 1.0, -0.5, -0.75, 0.125, 2.0]


def compute_entries(model, w, x, y, indices):
    point = model.operation.check_point((w, x, y), mp.convert)
    return compute_exact_entries(model.operation, point, (1, 1, 1), indices, digits=60)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_derivatives_match_finite_differences(model):
    last, step = model.weight_count - 1, mp.ldexp(1, -100)
    with mp.workdps(80):
        w = list(map(mp.convert, WEIGHTS[: model.weight_count]))
        initial, shifted = (
            compute_entries(model, [*w[:last], end], INPUTS[2], model.labels[-1], indices)
            for end, indices in [
                (w[last], [(), (1,), (last,), (1, last)]),
                (w[last] + step, [(), (1,)]),
            ]
        )
        for before, after, derivative in zip(initial[:2], shifted, initial[2:], strict=True):
            assert abs((after - before) / step / derivative - 1) < 1e-25


@pytest.mark.parametrize("penalty", [0, 0.25])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_gradient_of_the_loss_vanishes_at_the_fit(model, penalty):
    """The fit uses the family's A and this test uses the loss. The optimum is far from zero."""
    if model in (LINEAR, POISSON):
        rows = [ObservationRow(x, y) for x, y in zip(INPUTS, (3.0, 900.0, 1.0, 40.0), strict=True)]
    else:
        pairs = enumerate((x, y) for x in INPUTS for y in model.labels)
        rows = [ObservationRow(x, y, 1.0 + k**3 % 11) for k, (x, y) in pairs]
    weights = model.fit_dataset(Dataset(tuple(rows), penalty)).weights
    w, indices = (
        weights + [0] * (model.weight_count - model.free_weight_count),
        [(k,) for k in range(model.free_weight_count)],
    )
    with mp.workdps(60):
        terms = (
            np.array(compute_entries(model, w, x, y, indices)) * frequency
            for x, y, frequency in rows
        )
        assert max(abs(sum(terms) + np.array(weights) * penalty)) < 1e-28
    assert min(map(abs, weights)) > 1e-3


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (LOGISTIC, [1.0] * 4),
        (LOGISTIC, [1.0, 1.0, 0.0, 0.0]),
        (SOFTMAX, [SOFTMAX.labels[k] for k in (0, 1, 2, 2)]),
        (POISSON, [0.0] * 4),
    ],
)
def test_an_unattainable_mean_has_no_fit(model, labels):
    with pytest.raises(UndecidedError, match="did not converge"):
        model.fit_dataset(Dataset(tuple(map(ObservationRow, INPUTS, labels))))
