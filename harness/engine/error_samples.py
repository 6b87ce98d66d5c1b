"""Builds what the report shows beside the verdicts: each cell's points, and the formulas."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cumulant.harness.core.batch import Ints
from cumulant.harness.engine.observation import Observation
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import Operation
from cumulant.reports.schema.error_samples import ErrorSamples, encode_ulps, extract_leading_bits
from cumulant.reports.schema.results import Definition

_MAX_POINT_COUNT, _THINNED_POINT_COUNT = 2048, 256  # only a search or every-input has more


def create_definitions(operations: Iterable[Operation]) -> dict[str, Definition]:
    """Return the definition of each of `operations`, by name."""
    return {
        operation.name: Definition(
            signature=operation.signature,
            formula=operation.definition,
            arguments={
                argument.name: f"a vector, each entry {argument.support.text}"
                if argument.vector
                else argument.support.text
                for argument in operation.arguments
            },
        )
        for operation in operations
    }


def create_error_samples(parts: Sequence[tuple[Observation, Ints]]) -> ErrorSamples:
    """Return the samples of the rows in `parts`. A repeated input has its worst error."""
    errors = np.concatenate([observation.verdicts.ulps[rows] for observation, rows in parts])
    middle = len(errors) // 2
    typical = float(f"{np.partition(errors, middle)[middle]:.3g}")
    if parts[0][0].batch.operation.on_vectors:
        return ErrorSamples(typical)

    ulps, allowed, severity, *inputs = np.hstack([_get_columns(*part) for part in parts])
    inputs = [extract_leading_bits(values) for values in inputs] if len(inputs) > 1 else inputs
    indices = _select_worst_points(inputs, ulps, severity)
    return ErrorSamples(
        typical,
        [values[indices].tobytes() for values in inputs],
        encode_ulps(ulps[indices]).tobytes(),
        encode_ulps(allowed[indices]).tobytes(),
        severity[indices].astype(np.uint8).tobytes(),
    )


def merge_error_samples(first: ErrorSamples, second: ErrorSamples) -> ErrorSamples:
    """Return the samples of `first` and `second` together, with the typical error of `first`."""
    if not first.inputs:
        return first
    dtype = "<f8" if len(first.inputs) == 1 else "<u2"
    inputs = [np.frombuffer(a + b, dtype) for a, b in zip(first.inputs, second.inputs, strict=True)]
    ulps, allowed, severity = (
        np.frombuffer(getattr(first, name) + getattr(second, name), np.uint8)
        for name in ("ulps", "allowed", "verdicts")
    )
    indices = _select_worst_points(inputs, ulps, severity)
    codes = (column[indices].tobytes() for column in (ulps, allowed, severity))
    return ErrorSamples(first.typical, [values[indices].tobytes() for values in inputs], *codes)


def _select_worst_points(inputs: Sequence[Any], ulps: Any, severity: Any) -> Ints:
    """Return the index of the worst point at each distinct value of `inputs`, ascending."""
    ascending = np.lexsort(inputs)
    ordered = np.array(inputs)[:, ascending]
    group = np.concatenate([[0], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0).cumsum()])
    if group[-1] >= _MAX_POINT_COUNT:  # adjacent inputs then share a group, so no failure is lost
        group = group * _THINNED_POINT_COUNT // (group[-1] + 1)
    ranking = np.lexsort((ulps[ascending], severity[ascending], group))
    indices: Ints = ascending[ranking[np.append(group[1:] != group[:-1], True)]]
    return indices


def _get_columns(observation: Observation, rows: Ints) -> Floats:
    """Return the error, tolerance, severity and first two inputs of `rows`, as rows of an array."""
    verdicts = observation.verdicts
    exact = observation.expected.high[rows, verdicts.entry[rows]]
    with np.errstate(all="ignore"):
        allowed = np.fmax(verdicts.entry_tolerance[rows] / observation.batch.dtype.ulp(exact), 0)
    inputs = observation.batch.flat[observation.points[rows], :2].T
    return np.array([verdicts.entry_ulps[rows], allowed, verdicts.severity[rows], *inputs])
