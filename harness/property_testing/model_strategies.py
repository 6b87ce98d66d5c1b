"""Hypothesis strategies for the properties of models. All values are exact in the dtype."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from cumulant.harness.property_testing.strategies import generate_numbers, generate_vectors
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.regimes import Point
from cumulant.reference.models.regression import (
    LINEAR,
    LOGISTIC,
    POISSON,
    Dataset,
    ObservationRow,
    RegressionModel,
)

_QUADRANTS = ((1, 1), (1, -1), (-1, 1), (-1, -1))


class SamplingExample(NamedTuple):
    """The parameters of one sample from softmax(z / temperature)."""

    z: tuple[float, ...]
    temperature: float
    seed: int


@functools.cache
def generate_observations(model: RegressionModel, dtype: FloatFormat) -> st.SearchStrategy[Point]:
    """Return a strategy for (weights, input, label) of `model`, with exp(η) finite in `dtype`.

    Inputs are small, since they scale the absolute errors that separate `wrong` from `imprecise`.
    """
    limits = 4, math.log(dtype.max_value) / 2.5
    weights = st.one_of(
        [
            generate_vectors(generate_numbers(dtype, -limit, limit), model.weight_count)
            for limit in limits
        ]
    )
    feature = generate_numbers(dtype, -0.5, 0.5)
    return st.tuples(weights, st.tuples(st.just(1.0), feature, feature), _generate_labels(model))


@functools.cache
def generate_overlapping_data(model: RegressionModel) -> st.SearchStrategy[Dataset]:
    """Return a strategy for datasets on which the loss of `model` has a unique minimum."""

    def generate_rows(x: tuple[float, ...]) -> st.SearchStrategy[tuple[ObservationRow, ...]]:
        if len(model.labels) > 1:
            frequencies = st.integers(1, 8).map(float)
            return st.tuples(
                *(
                    st.builds(ObservationRow, st.just(x), st.just(y), frequencies)
                    for y in model.labels
                )
            )
        labels = st.integers(1, 20).map(float) if model is POISSON else _generate_labels(model)
        return labels.map(lambda y: (ObservationRow(x, y),))

    grouped = _generate_inputs().flatmap(lambda inputs: st.tuples(*map(generate_rows, inputs)))
    return grouped.map(lambda groups: Dataset(sum(groups, ())))


@functools.cache
def generate_separated_data(
    model: RegressionModel,
) -> st.SearchStrategy[tuple[Dataset, list[float]]]:
    """Return a strategy for a dataset with no fit, and a direction in which its loss decreases.

    Either hyperplanes separate the classes of `model`, or all labels are equal.
    """

    def create_dataset(
        inputs: Any, integers: list[int], has_one_label: bool
    ) -> tuple[Dataset, list[float]]:
        weights = np.reshape(integers, (model.output_count, -1)).astype(float)
        # Inputs are in eighths, so these thirty-seconds put none on a boundary.
        weights[:, 0] += np.arange(1, model.output_count + 1) / 32
        if model is POISSON:
            weights[0, 0] = -8
        elif has_one_label:
            weights[0, 0] = 16
        rows = (ObservationRow(x, _predict_label(model, weights @ x)) for x in inputs)
        return Dataset(tuple(rows)), weights.ravel().tolist()

    return st.builds(
        create_dataset,
        _generate_inputs(),
        generate_vectors(st.integers(-2, 2), model.weight_count),
        st.booleans(),
    )


@functools.cache
def generate_regularized_data(model: RegressionModel) -> st.SearchStrategy[Dataset]:
    """Return a strategy for separated data of `model` with a ridge penalty or a prior."""

    def regularize_dataset(
        separated: tuple[Dataset, Any], strength: float, is_prior: bool
    ) -> Dataset:
        rows = separated[0].rows
        if not is_prior:
            return Dataset(rows, penalty=strength)
        return Dataset(
            rows + tuple(ObservationRow(row.x, y, strength) for row in rows for y in model.labels)
        )

    return st.builds(
        regularize_dataset,
        generate_separated_data(model),
        generate_powers_of_two(-4, 2),
        st.booleans(),
    )


@functools.cache
def generate_powers_of_two(low: int, high: int) -> st.SearchStrategy[float]:
    """Return a strategy for 2**k, with k from `low` to `high`."""
    return st.integers(low, high).map(lambda exponent: 2.0**exponent)


@functools.cache
def generate_sampling_examples() -> st.SearchStrategy[SamplingExample]:
    """Return a strategy for four logits, a temperature and a seed."""
    logits = st.tuples(*[st.integers(-32, 32).map(lambda sixteenths: sixteenths / 16)] * 4)
    return st.builds(
        SamplingExample, logits, generate_powers_of_two(-2, 2), st.integers(0, 2**31 - 1)
    )


@functools.cache
def generate_cooled_logits(dtype: FloatFormat) -> st.SearchStrategy[list[float]]:
    """Return a strategy for z/T with T ≤ 1, within the range of `dtype`."""
    max_exponent = math.frexp(dtype.max_value)[1] - 6
    return _generate_scaled_logits(
        generate_powers_of_two(0, min(max_exponent, 12)), 0, max_exponent
    )


@functools.cache
def generate_heated_logits(dtype: FloatFormat) -> st.SearchStrategy[list[float]]:
    """Return a strategy for z/T with T ≥ 16, normal in `dtype`."""
    min_exponent = math.frexp(dtype.smallest_normal)[1] + 3
    return _generate_scaled_logits(
        generate_powers_of_two(max(min_exponent, -24), -4), min_exponent, -4
    )


@functools.cache
def generate_margins(dtype: FloatFormat) -> st.SearchStrategy[float]:
    """Return a strategy for misclassification margins m with (2m)² in the range of `dtype`."""
    return generate_numbers(dtype, 1, math.sqrt(dtype.max_value) / 2)


def _generate_scaled_logits(
    moderate: st.SearchStrategy[float], low: int, high: int
) -> st.SearchStrategy[list[float]]:
    """Return a strategy for logits scaled by `moderate`, or by 2**k from `low` to `high`."""
    logits = generate_vectors(st.integers(-128, 128).map(lambda sixteenths: sixteenths / 16))
    scales = moderate | generate_powers_of_two(low, high)
    return st.builds(lambda z, scale: [entry * scale for entry in z], logits, scales)


def _generate_inputs() -> st.SearchStrategy[tuple[tuple[float, ...], ...]]:
    """Return a strategy for one input per quadrant, so that even 16-bit Hessians converge."""

    def create_inputs(eighths: list[int]) -> tuple[tuple[float, ...], ...]:
        features = np.reshape(eighths, (-1, 2)) * _QUADRANTS / 8
        return tuple((1.0, *pair) for pair in features.tolist())

    return generate_vectors(st.integers(4, 12), 2 * len(_QUADRANTS)).map(create_inputs)


def _generate_labels(model: RegressionModel) -> st.SearchStrategy[Any]:
    """Return a strategy for the labels of `model`."""
    if model is LINEAR:
        return st.integers(-128, 128).map(lambda eighths: eighths / 8)
    return st.integers(0, 100).map(float) if model is POISSON else st.sampled_from(model.labels)


def _predict_label(model: RegressionModel, eta: Any) -> Any:
    """Return the most probable label of `model` at the natural parameters `eta`."""
    if model is POISSON:
        return 0.0
    return model.labels[int(eta[0] > 0 if model is LOGISTIC else eta.argmax())]
