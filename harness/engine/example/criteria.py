"""Derives the criterion of each result from the exact results at the example."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cumulant.harness.accuracy.significance import ResultCriterion
from cumulant.harness.accuracy.verdict import (
    MAX_FLOOR_EPSILONS,
    compute_error,
    create_significance_rule,
)
from cumulant.harness.core.batch import Mask
from cumulant.harness.core.derivative import Arrays, Derivative
from cumulant.harness.engine.example.function import FlatFunction
from cumulant.harness.inputs.example.constraints import find_masked_entries
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reference.graph import ExactArray, Tolerance

ORACLE_MARGIN = 64  # the oracle's error is this many times smaller than the tolerance
NO_WORSE_FACTOR = 2  # an error passes up to this multiple of the error of `no_worse_than`
_MIN_FLOOR_EPSILONS = 64
_NEGLIGIBLE_SCALE = 2.0**-90


def create_criteria(
    subject: FlatFunction,
    derivative: Derivative,
    example: Arrays,
    results: Sequence[ExactArray],
    shapes: Iterable[tuple[int, ...]],
    rtol: float | None,
    atol: float | None,
) -> list[ResultCriterion]:
    """Return the criterion of each of `results`, the exact values of `derivative` at `example`.

    Their error bounds are those of the formula in float64. So they show how many epsilons it loses
    at an ordinary input, as a small difference of large terms does, and that sets the floor. So
    does the longest axis in `shapes`: each term of a sum can lose half an epsilon of the largest.
    """
    scales, bounds = [], []
    for result in results:
        is_ordinary = result.defined & np.isfinite(result.values)
        is_ordinary &= ~find_masked_results(example, result.values)
        scales.append(np.abs(result.values[is_ordinary]).max(initial=0))
        bounds.append(np.max(result.error, initial=0, where=is_ordinary))
    # A result that is 0 at the example, by chance or by symmetry, has no scale of its own.
    largest = max(scales) if max(scales) > _NEGLIGIBLE_SCALE else 1.0
    minimum = _NEGLIGIBLE_SCALE if derivative.has_output_shape else 2**-20 * largest
    dtypes = [output.dtype for output in subject.outputs]
    if not derivative.has_output_shape:
        dtypes = [subject.dtypes[index] for index in derivative.variables]

    min_count = max([_MIN_FLOOR_EPSILONS, *(n / 2 for shape in shapes for n in shape)])
    criteria = []
    for dtype, scale, bound in zip(dtypes, scales, bounds, strict=True):
        epsilon_count = bound / (2 * FORMATS["float64"].eps * scale) if scale > minimum else np.inf
        epsilon_count = np.minimum(max(epsilon_count, min_count), MAX_FLOOR_EPSILONS)
        rule = create_significance_rule(subject.precision, rtol, atol, float(epsilon_count))
        result_scale = scale if scale > minimum else largest
        criteria.append(ResultCriterion(rule, FORMATS[dtype], result_scale, derivative.order > 0))
    return criteria


def raise_scale(criterion: ResultCriterion, exact: Floats) -> ResultCriterion:
    """Return `criterion` with a scale of at least the largest finite magnitude in `exact`."""
    largest = np.max(np.abs(exact), initial=0, where=np.isfinite(exact))
    return replace(criterion, scale=max(criterion.scale, float(largest)))


def find_masked_results(values: Arrays, result: Floats) -> Mask:
    """Return the entries of `result` that are infinite or huge because `values` are masked."""
    is_masked = find_masked_entries(result)
    has_mask = any(find_masked_entries(array).any() for array in values)
    return np.asarray(is_masked & (has_mask and not is_masked.all()))


def create_oracle_tolerance(criteria: Sequence[ResultCriterion]) -> Tolerance:
    """Return the accuracy that the exact results need for a verdict by `criteria`."""
    relative = max(criteria[0].rule.rtol, min(item.dtype.eps for item in criteria))
    absolute = [item.absolute_tolerance / ORACLE_MARGIN for item in criteria]
    return Tolerance(relative / ORACLE_MARGIN, absolute)


def compute_errors(
    criteria: Sequence[ResultCriterion], actual: Sequence[Floats], exact: Sequence[Floats]
) -> list[Floats]:
    """Return the error of each entry of `actual`, which is 0 where `exact` is NaN."""
    return [
        np.where(np.isnan(expected), 0, compute_error(criterion.dtype, result, expected))
        for criterion, result, expected in zip(criteria, actual, exact, strict=True)
    ]
