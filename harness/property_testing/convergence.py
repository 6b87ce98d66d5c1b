"""Compares Newton's method on a framework's derivatives with the oracle's fit.

Steps are computed in float64 and the weights are then rounded to the dtype, so only the derivatives
are under test. The oracle evaluates the iterates only if a fit fails.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from cumulant.harness.accuracy.verdict import compute_tolerance
from cumulant.harness.core.batch import BandKey, Batch, round_points
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import measure_batch
from cumulant.harness.engine.engine import Engine
from cumulant.harness.oracle.table import OracleTable
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.counterexamples import find_counterexample
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.harness.property_testing.table_cache import load_or_compute
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.regimes import Point
from cumulant.reference.models.newton import NewtonIteration
from cumulant.reference.models.regression import FEATURE_COUNT, MODELS, Dataset, RegressionModel
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict


class _ExactFit(NamedTuple):
    """The oracle's fit of a dataset. The exact weights are `weights + remainders`."""

    weights: Floats
    remainders: Floats
    hessians: Floats  # at each Newton step from zero


def get_model(case: PropertyCase) -> RegressionModel:
    """Return the regression model whose operation `case` evaluates."""
    return next(model for model in MODELS.values() if model.operation is case.operation)


class _Descent:
    """Newton's method on `data` from zero, for as many steps as the oracle took for 30 digits."""

    def __init__(self, model: RegressionModel, dtype: FloatFormat, data: Dataset) -> None:
        self._model, self._dtype, self.data = model, dtype, data
        self._exact_fit = _get_exact_fit(model, data)
        designs = np.array([model.create_design_matrix(x) for x in {row.x for row in data.rows}])
        step_rule = functools.partial(model.likelihood.compute_newton_step, designs=designs)
        self._newton = NewtonIteration(np.zeros(model.free_weight_count), step_rule, dtype.round)

    @property
    def is_running(self) -> bool:
        newton = self._newton
        return not newton.has_failed and len(newton.hessians) < len(self._exact_fit.hessians)

    @property
    def has_converged(self) -> bool:
        error = np.abs(self._newton.iterate - self._exact_fit.weights - self._exact_fit.remainders)
        tolerance = _compute_tolerance(self._model, self._dtype, self.data)
        return not self._newton.has_failed and all(error <= tolerance)

    @property
    def current_points(self) -> list[Point]:
        return _create_points(self._model, self.data, self._newton.iterate)

    @property
    def evaluated_points(self) -> list[Point]:
        iterates = self._newton.iterates if self._newton.has_failed else self._newton.iterates[:-1]
        return [
            point
            for weights in iterates
            for point in _create_points(self._model, self.data, weights)
        ]

    def take_step(self, gradients: Floats, hessians: Floats | None = None) -> None:
        """Advance from each row's `gradients` and `hessians`, or else the oracle's Hessian."""
        model, data, newton = self._model, self.data, self._newton
        free = model.free_weight_count
        gradient = data.frequencies @ gradients[:, :free] + data.penalty * newton.iterate
        hessian = self._exact_fit.hessians[len(newton.hessians)]
        if hessians is not None:
            summed = (data.frequencies @ hessians).reshape(model.weight_count, model.weight_count)
            hessian = summed[:free, :free] + data.penalty * np.eye(free)
        newton.take_step(gradient, hessian)


class NewtonCase(SubjectCase):
    """A case of a regression loss, whose derivatives are used to fit datasets."""

    def assert_convergence(self, name: str, datasets: st.SearchStrategy[Dataset]) -> None:
        """Check the property `name`: Newton's method converges on each of `datasets`.

        At order 1 the Hessians are the oracle's, so a framework without them is tested too.
        """
        self._property_name = f"{name}-exact-hessian" if self.order == 1 else name
        self._record_cells(self._find_unmeasured_cells() or self._fit_datasets(datasets))
        self._report_outcome()

    def _find_unmeasured_cells(self) -> list[Cell]:
        """Return the cells that say why the subject has no derivative of this order, if any."""
        model = get_model(self)
        start = [0.0] * model.weight_count, (1.0,) * FEATURE_COUNT, model.labels[0]
        outcome = self._create_engine([start]).observe_case(self._case, self.order)
        return outcome.create_cells() if outcome.unmeasured else []

    def _fit_datasets(self, datasets: st.SearchStrategy[Dataset]) -> list[Cell]:
        """Return an accurate cell if all `datasets` converge, or else cells with a finding."""
        descents: dict[Dataset, _Descent] = {}

        def find_failures(examples: Sequence[Dataset]) -> list[bool]:
            with np.errstate(all="ignore"):
                descents.update(zip(examples, self._run_descents(examples), strict=True))
            return [not descents[data].has_converged for data in examples]

        data = find_counterexample(datasets, find_failures, self.profile.example_count)
        if data is None:
            return [self._create_cell(self.order, Verdict.ACCURATE, points=len(descents))]
        # The tolerance covers accurate derivatives, so one of them must be inaccurate.
        engine = self._create_engine(descents[data].evaluated_points)
        for order in range(self.order, 0, -1):
            cells = engine.observe_case(self._case, order).create_cells()
            if any(cell.evidence for cell in cells):
                return cells
        pytest.fail(f"{self._property_name} is false at {data}, although each result is accurate")

    def _run_descents(self, datasets: Sequence[Dataset]) -> list[_Descent]:
        """Return the finished descents of `datasets`. Each step of all of them is one batch."""
        model = get_model(self)
        descents = [_Descent(model, self.dtype, data) for data in datasets]
        while running := [descent for descent in descents if descent.is_running]:
            batch = _create_batch(
                model,
                self.dtype,
                [point for descent in running for point in descent.current_points],
            )
            offsets = np.cumsum([len(descent.data.rows) for descent in running])[:-1]
            orders = [
                np.split(self._compute_derivatives(batch, k + 1), offsets)
                for k in range(self.order)
            ]
            for descent, *derivatives in zip(running, *orders, strict=True):
                descent.take_step(*derivatives)
        return descents

    def _compute_derivatives(self, batch: Batch, order: int) -> Floats:
        """Return the subject's derivatives of `order` at each point of `batch`."""
        indices = np.arange(len(batch))
        return measure_batch(
            self._case, batch, indices, Layout.PLAIN, order, batch.flat, lambda: None
        ).actual

    def _create_engine(self, points: list[Point]) -> Engine:
        """Return an engine whose only inputs are `points`."""
        batch = _create_batch(get_model(self), self.dtype, points, self._property_name)
        return Engine([batch], self.order, use_cache=False)


def _get_exact_fit(model: RegressionModel, data: Dataset) -> _ExactFit:
    """Return the oracle's fit of `model` to `data`, cached."""

    def fit_dataset(data: Dataset) -> Floats:
        fit = model.fit_dataset(data)
        weights = np.array(fit.weights, dtype=np.float64)
        remainders = [
            float(exact - high) for exact, high in zip(fit.weights, weights.tolist(), strict=True)
        ]
        return np.vstack([weights, remainders, *fit.hessians])

    table, size = load_or_compute(model.name, fit_dataset, data), model.free_weight_count
    return _ExactFit(table[0], table[1], table[2:].reshape(-1, size, size))


@functools.lru_cache(maxsize=4096)
def _compute_tolerance(model: RegressionModel, dtype: FloatFormat, data: Dataset) -> Floats:
    """Return how far the fit of `data` moves if each gradient is off by its whole tolerance."""
    exact = _get_exact_fit(model, data)
    weights = dtype.round(exact.weights)
    batch = _create_batch(model, dtype, _create_points(model, data, weights))
    table = OracleTable(batch, 1, use_cache=hypothesis.settings().derandomize)
    expected = table.get_expected(1, is_forward=False, points=np.arange(len(batch)))
    allowed = compute_tolerance(dtype, expected, np.ones(expected.high.shape, dtype=bool))
    table.save_to_cache()
    shift = (
        np.abs(np.linalg.inv(exact.hessians[-1]))
        @ (data.frequencies @ allowed)[: model.free_weight_count]
    )
    tolerance: Floats = shift + dtype.ulp(weights)
    return tolerance


def _create_points(model: RegressionModel, data: Dataset, free_weights: Floats) -> list[Point]:
    """Return a point for each row of `data`, with `free_weights` padded by zeros."""
    return data.get_points(
        free_weights.tolist() + [0.0] * (model.weight_count - model.free_weight_count)
    )


def _create_batch(
    model: RegressionModel, dtype: FloatFormat, points: list[Point], regime: str = ""
) -> Batch:
    """Return `points` of `model`, rounded to `dtype`, as one band of `regime`."""
    arguments = round_points(model.operation, dtype, points)
    band_keys = [BandKey(regime, f"n={FEATURE_COUNT}")] * len(points)
    return Batch(model.operation, dtype, arguments, band_keys, (1,) * FEATURE_COUNT)
