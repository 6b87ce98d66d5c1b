"""Finds the range in which a function of one number had no failure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cumulant.reports.analysis.series import EVERYDAY, Series
from cumulant.reports.schema.error_samples import Codes, Floats
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.sweeps import Sweep
from cumulant.reports.schema.verdicts import Verdict


class SamplePoints(NamedTuple):
    """The error samples of several cells, in ascending order of the first input."""

    inputs: list[Floats]
    ulps: Codes
    allowed: Codes
    verdicts: Codes
    everyday: Codes


class SafeRange(NamedTuple):
    """A range of inputs in which no tested input failed."""

    low: float
    high: float
    exhaustive: bool  # if false, a fault may lie between the tested inputs


def get_sample_points(cells: Sequence[Cell], argument_count: int) -> SamplePoints | None:
    """Return the samples of those `cells` that record `argument_count` inputs, or None."""
    traced = [
        (cell, cell.trace)
        for cell in cells
        if cell.trace and len(cell.trace.inputs) == argument_count
    ]
    if not traced:
        return None
    coordinates = zip(*(trace.coordinates for _, trace in traced), strict=True)
    inputs = [np.concatenate(parts) for parts in coordinates]
    columns = [
        (
            trace.ulps,
            trace.allowed,
            trace.verdicts,
            bytes([cell.regime == EVERYDAY]) * len(trace.ulps),
        )
        for cell, trace in traced
    ]
    order = np.argsort(inputs[0], kind="stable")
    codes = (
        np.frombuffer(b"".join(parts), np.uint8)[order] for parts in zip(*columns, strict=True)
    )
    return SamplePoints([values[order] for values in inputs], *codes)


def find_safe_range(series: Series, tolerated: Verdict = Verdict.ACCURATE) -> SafeRange | None:
    """Return a range in which `series` has no verdict worse than `tolerated`, or None.

    It is the safe range of a sweep if no other cell fails there, and otherwise the passing run with
    the most everyday inputs.
    """
    sweeps = [(cell, cell.sweep) for cell in series.cells if cell.sweep]
    points = get_sample_points(series.reported_cells, 1)
    for cell, sweep in sweeps if tolerated is Verdict.ACCURATE else ():
        if cell.regime == "sweep" or not series.fixed_cells:
            if not sweep.safe:
                return None
            if not _has_failure_within(*sweep.safe, points, [sweep for _, sweep in sweeps]):
                return SafeRange(*sweep.safe, exhaustive=True)
    if not series.fixed_cells or not points:
        return None

    (x,), unsafe = points.inputs, points.verdicts > tolerated.severity
    unsafe |= np.isin(x, x[unsafe])
    is_run_boundary = unsafe.copy()
    for stretch in (stretch for _, sweep in sweeps for stretch in sweep.stretches):
        if stretch.verdict.severity > tolerated.severity:
            unsafe |= (x >= stretch.low) & (x <= stretch.high)
            is_run_boundary[np.searchsorted(x, stretch.low) :][:1] = True
    runs = np.cumsum(is_run_boundary | unsafe)
    weights = np.bincount(runs, ~unsafe * (1 + len(x) * points.everyday.astype(float)))
    inside = x[~unsafe & (runs == weights.argmax())]
    # The samples of an exhaustive cell are thinned, and only they represent their neighbours.
    if exhaustive_points := get_sample_points(
        [cell for cell in series.fixed_cells if cell.exhaustive], 1
    ):
        inside = np.intersect1d(inside, exhaustive_points.inputs[0])
    if not inside.size or inside[0] == inside[-1]:
        return None
    return SafeRange(float(inside[0]), float(inside[-1]), exhaustive=exhaustive_points is not None)


def _has_failure_within(
    low: float, high: float, points: SamplePoints | None, sweeps: list[Sweep]
) -> bool:
    """Return whether one of `points` or `sweeps` fails between `low` and `high`."""
    failing = points.inputs[0][points.verdicts > 0].tolist() if points else []
    intervals = [(x, x) for x in failing]
    intervals += [(item.low, item.high) for sweep in sweeps for item in sweep.stretches]
    return any(start <= high and end >= low for start, end in intervals)
