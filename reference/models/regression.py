"""Generalized linear models: a loss at η = W·x, as a function of the weights.

Each model is an operation on one observation, so the engine checks its derivatives like any others.
The catalogue omits them, because only the properties use them.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import Argument, Index, Operation, Partials, PerturbationType
from cumulant.reference.core.precision import Real, add_exactly, multiply_exactly
from cumulant.reference.core.regimes import Point
from cumulant.reference.evaluation import DIGITS
from cumulant.reference.models.fitting import Likelihood, ObservationGroup, WeightFit, fit_weights
from cumulant.reference.operations import losses

# The first feature is the constant 1. This is also the class count, so x and y have equal length.
FEATURE_COUNT = 3


class ObservationRow(NamedTuple):
    x: tuple[float, ...]
    y: Any  # a number, or a tuple that is one-hot
    frequency: float = 1.0  # the observation count, which may be fractional for a prior


class Dataset(NamedTuple):
    rows: tuple[ObservationRow, ...]
    penalty: float = 0.0

    def get_points(self, weights: Any) -> list[Point]:
        """Return the arguments of the model's operation at `weights`, for each row."""
        return [(weights, row.x, row.y) for row in self.rows]

    @property
    def frequencies(self) -> Floats:
        return np.array([row.frequency for row in self.rows])


class _WeightMatrix(Argument):
    """A weight matrix with one row for each class, flattened in row-major order."""

    def get_width(self, length: int) -> int:
        return length * length


class _RegressionOperation(Operation):
    def get_vector_length(self, point: Any) -> int:
        return FEATURE_COUNT


@dataclass(frozen=True, eq=False)
class RegressionModel:
    """A generalized linear model: its loss, and the likelihood that the oracle fits."""

    name: str
    loss: Operation  # takes η, the likelihood's fixed parameters and the observation
    likelihood: Likelihood
    labels: tuple[Any, ...]  # observations that together, at one input, have an attainable mean

    @property
    def output_count(self) -> int:
        return FEATURE_COUNT if self.loss.on_vectors else 1

    @property
    def weight_count(self) -> int:
        return self.output_count * FEATURE_COUNT

    @property
    def free_weight_count(self) -> int:
        """The number of fitted weights. The last class's are 0, since only differences matter."""
        return max(self.weight_count - FEATURE_COUNT, FEATURE_COUNT)

    @functools.cached_property
    def operation(self) -> Operation:
        argument_type = _WeightMatrix if self.loss.on_vectors else Argument
        arguments = (
            argument_type("w", perturbation=PerturbationType.LOGIT, vector=True),
            Argument("x", vector=True, differentiable=False),
            self.loss.arguments[-1],
        )
        return _RegressionOperation(
            self.name, f"{self.loss.name} at W·x", arguments, self._create_partials, ()
        )

    def compute_natural_parameters(self, w: Any, x: Any) -> list[Real]:
        """Return η = W·x without rounding, for flattened weights `w` and features `x`."""
        rows = (
            w[start : start + FEATURE_COUNT] for start in range(0, self.weight_count, FEATURE_COUNT)
        )
        return [add_exactly(*map(multiply_exactly, row, x)) for row in rows]

    def compute_canonical_gradient(self, w: Any, x: Any, y: Any) -> list[Real]:
        """Return x·(∇A(η) − y) at weights `w`, computed from the family instead of the loss."""
        eta = self.compute_natural_parameters(w, x)
        # A confident prediction shares its leading digits with the observation.
        digits = DIGITS + int(max(map(abs, eta)))
        with mp.workdps(digits):
            errors = self.likelihood.compute_cumulant(eta, 1, digits) - np.array(y)
            return [error * entry for error in errors for entry in x]

    def create_design_matrix(self, x: Any) -> Floats:
        """Return the matrix that maps the free weights to η for the features `x`."""
        return np.kron(np.eye(self.output_count), x)[:, : self.free_weight_count]

    def fit_dataset(self, data: Dataset) -> WeightFit:
        """Return the penalized maximum-likelihood fit to `data`."""
        rows_by_input: dict[tuple[float, ...], list[ObservationRow]] = {}
        for row in data.rows:
            rows_by_input.setdefault(row.x, []).append(row)
        groups = [
            ObservationGroup(
                self.create_design_matrix(x),
                math.fsum(row.frequency for row in rows),
                sum(row.frequency * np.atleast_1d(row.y) for row in rows),
            )
            for x, rows in rows_by_input.items()
        ]
        return fit_weights(self.likelihood, groups, data.penalty)

    def _create_partials(self, w: list[Real], x: list[Real], y: Any, counts: Any) -> Partials:
        """Return the partials in the weights `w` of the loss at the input `x` and label `y`."""
        eta = self.compute_natural_parameters(w, x)
        if self.loss.on_vectors:
            loss_partials = self.loss.oracle(eta, y, counts)
        else:
            loss_partials = self.loss.oracle(*eta, *map(mp.convert, self.likelihood.fixed), y)
        loss_partials = functools.cache(loss_partials)

        def compute_partial(index: Index) -> Real:
            inputs = (x[k % FEATURE_COUNT] for k in index)
            return math.prod(inputs, start=loss_partials(tuple(k // FEATURE_COUNT for k in index)))

        return compute_partial


_CLASSES = tuple(map(tuple, np.eye(FEATURE_COUNT).tolist()))

LINEAR = RegressionModel(
    "linear_regression",
    losses.GAUSSIAN_NLL,
    Likelihood("normal_known_variance", fixed=(1.0,), self_concordance=0),
    (0.0,),
)
LOGISTIC = RegressionModel(
    "logistic_regression", losses.BCE_WITH_LOGITS, Likelihood("bernoulli"), (0.0, 1.0)
)
SOFTMAX = RegressionModel(
    "softmax_regression",
    losses.CROSS_ENTROPY,
    Likelihood("categorical", self_concordance=2),
    _CLASSES,
)
POISSON = RegressionModel("poisson_regression", losses.POISSON_NLL, Likelihood("poisson"), (1.0,))

MODELS = {model.loss.name: model for model in (LINEAR, LOGISTIC, SOFTMAX, POISSON)}
