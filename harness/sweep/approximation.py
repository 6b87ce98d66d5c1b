"""Approximates the oracle on a span by piecewise polynomials with a measured error bound.

A span is divided into rows of equal length. An interval of whole rows is interpolated at Chebyshev
nodes, compared with the oracle between the nodes, and bisected until it meets the tolerance. Each
row then gets its own short series, so that one matrix product evaluates any set of rows.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from cumulant.harness.core.batch import Ints, Mask
from cumulant.reference.core.formats import Floats

ROW_WIDTH = 4096
_DEGREE = 16
_INITIAL_DEGREE = 4  # tried on the whole span, as most are constant or nearly linear
_SAFETY_FACTOR = 4  # multiplies the largest observed deviation
_RELATIVE_ROUNDING = 2.0**-46  # relative to the variation over an interval
_MAX_INTERVALS = 64  # of one size: more mean many poles, which bisection cannot isolate


class FitInterval(NamedTuple):
    """The `row_count` rows from row `start`, to be fitted by a polynomial of `degree`."""

    start: int
    row_count: int
    degree: int

    @property
    def nodes(self) -> Ints:
        """Offsets in the span: even ones are interpolated, and odd ones measure the error."""
        fractions = (1 - np.cos(np.linspace(0, np.pi, 2 * self.degree + 1))) / 2
        offsets: Ints = (
            np.rint(fractions * (self.row_count * ROW_WIDTH - 1)).astype(np.intp)
            + self.start * ROW_WIDTH
        )
        return offsets


class NodeValues(NamedTuple):
    """The function's values `high + low` at the nodes, and the `tolerance` of the fit at each."""

    high: Floats
    low: Floats
    tolerance: Floats


@dataclass(frozen=True)
class PiecewisePolynomial:
    """In each row, the function is within `error_bound` of `base` plus a Chebyshev series."""

    base: Floats  # NaN where nothing is defined, and infinite where the dtype overflows
    series: Floats
    error_bound: Floats  # infinite where no polynomial fits

    @property
    def term_count(self) -> int:
        return int(self.series.shape[1])

    @functools.cached_property
    def is_fitted(self) -> Mask:
        return np.isfinite(self.error_bound)

    @functools.cached_property
    def variation(self) -> Floats:
        """A bound on the distance of each row's values from its constant term."""
        variation: Floats = np.abs(self.series[:, 1:]).sum(axis=1)
        return variation

    @functools.cached_property
    def row_magnitudes(self) -> tuple[Floats, Floats]:
        return compute_magnitude_bounds(
            self.base, self.series[:, 0], self.variation + self.error_bound
        )

    def evaluate_offsets(self, offsets: Ints) -> Floats:
        """Return the approximation minus `base` at `offsets` in the span."""
        rows, columns = np.divmod(offsets, ROW_WIDTH)
        basis = get_basis()[: self.term_count]
        excess: Floats = np.einsum("nk,kn->n", self.series[rows], basis[:, columns])
        return excess

    def get_series(self, rows: Ints) -> Floats:
        """Return the series of `rows`, with `base` added to the constant term."""
        series: Floats = self.series[rows]
        series[:, 0] += self.base[rows]
        return series

    def evaluate_rows(self, rows: Ints, out: Floats) -> Floats:
        """Write the approximation on `rows` into `out`, rounded to float64, and return it."""
        return np.dot(self.get_series(rows), get_basis()[: self.term_count], out=out)


def compute_magnitude_bounds(
    base: Floats, excess: Floats, error_bound: Floats
) -> tuple[Floats, Floats]:
    """Return the least and greatest magnitude of `base + excess ± error_bound`."""
    low, high = base + (excess - error_bound), base + (excess + error_bound)
    return np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)


def fit_polynomials(
    evaluate_nodes: Callable[[FitInterval], NodeValues], span_rows: int, overflow_limit: float
) -> PiecewisePolynomial:
    """Return an approximation on `span_rows` rows of the function that `evaluate_nodes` samples.

    Values beyond `overflow_limit` are treated as infinite.
    """
    base, error_bound = np.zeros(span_rows), np.full(span_rows, np.inf)
    series, term_count = np.zeros((span_rows, _DEGREE + 1)), 2
    intervals = [FitInterval(0, span_rows, _INITIAL_DEGREE)] if span_rows else []
    while 0 < len(intervals) <= _MAX_INTERVALS:
        halves = []
        for interval in intervals:
            start, row_count, degree = interval
            if fitted := _fit_interval(interval, evaluate_nodes(interval), overflow_limit):
                row_slice = slice(start, start + row_count)
                base[row_slice], row_series, error_bound[row_slice] = fitted
                series[row_slice, : row_series.shape[1]] = row_series
                term_count = max(term_count, row_series.shape[1])
            elif degree < _DEGREE:
                halves.append(FitInterval(start, row_count, _DEGREE))
            elif half := row_count // 2:
                halves += [
                    FitInterval(start, half, degree),
                    FitInterval(start + half, row_count - half, degree),
                ]
        intervals = halves
    return PiecewisePolynomial(base, series[:, :term_count].copy(), error_bound)


def _fit_interval(
    interval: FitInterval, node_values: NodeValues, overflow_limit: float
) -> tuple[float, Floats, float] | None:
    """Return the base, row series and error bound on `interval`, or None if the fit fails."""
    row_count = interval.row_count
    high, low, tolerance = node_values
    if np.isnan(high).all() or (high > overflow_limit).all() or (high < -overflow_limit).all():
        return high[0] * np.inf, np.zeros((row_count, 1)), 0.0
    if not np.isfinite(high).all():
        return None
    base = high[np.abs(high).argmin()]
    excess = (high - base) + low
    basis = chebyshev.chebvander(
        2 * (interval.nodes - interval.start * ROW_WIDTH) / (row_count * ROW_WIDTH - 1) - 1,
        interval.degree,
    )
    series = np.linalg.solve(basis[::2], excess[::2])
    rounding = _RELATIVE_ROUNDING * np.abs(excess).max()
    error_bound = _SAFETY_FACTOR * np.abs(basis @ series - excess).max() + rounding
    # Near a zero, no row meets the tolerance of its smallest value. The oracle judges those inputs.
    if not error_bound <= (tolerance.min() if row_count > 1 else tolerance.max()):
        return None
    series, truncation_error = _truncate_series(series[None], error_bound)
    row_series, row_truncation_error = _truncate_series(
        _split_series_by_row(series[0], row_count), error_bound
    )
    return base, row_series, error_bound + truncation_error + row_truncation_error


def _truncate_series(series: Floats, max_error: float) -> tuple[Floats, float]:
    """Return `series` without trailing terms that sum to at most `max_error`, and that sum."""
    tails = np.append(np.cumsum(np.abs(series).max(axis=0)[::-1])[::-1], 0)
    term_count = max(int((tails > max_error).sum()), 1)
    return series[:, :term_count], float(tails[term_count])


def _split_series_by_row(series: Floats, row_count: int) -> Floats:
    """Return the polynomial `series` as one series for each of `row_count` rows."""
    points = chebyshev.chebpts1(len(series))
    offsets = ROW_WIDTH * np.arange(row_count)[:, None] + (points + 1) * ((ROW_WIDTH - 1) / 2)
    values = chebyshev.chebval(2 * offsets / (row_count * ROW_WIDTH - 1) - 1, series)
    row_series: Floats = values @ np.linalg.inv(chebyshev.chebvander(points, len(series) - 1)).T
    return row_series


@functools.cache
def get_basis() -> Floats:
    """Return each Chebyshev polynomial at each input of a row."""
    return np.ascontiguousarray(chebyshev.chebvander(np.linspace(-1, 1, ROW_WIDTH), _DEGREE).T)
