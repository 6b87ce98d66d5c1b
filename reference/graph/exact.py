"""Arrays of exact values with error bounds, and the accuracy to which they are computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cumulant.reference.graph.intervals import Floats, Mask


@dataclass(frozen=True)
class Tolerance:
    """An entry is refined until its error is at most `relative` * |value| + `absolute`.

    `absolute` is one number, or one number or array for each result. An entry whose `absolute`
    is infinite gets only the float64 interval pass.
    """

    relative: float = 2.0**-30
    absolute: float | Sequence[ArrayLike] = 2.0**-160

    def get_absolute(self, result_index: int) -> Floats:
        """Return the absolute tolerance of the result at `result_index`."""
        if isinstance(self.absolute, Sequence):
            return np.asarray(self.absolute[result_index], dtype=float)
        return np.asarray(self.absolute, dtype=float)


@dataclass(frozen=True)
class ExactArray:
    """Exact values, each within `error` of `values` + `residual`.

    A value is infinite where its limit is, and beyond the range of float64. An undefined entry
    has a NaN value and no error. An undecided entry has an infinite error.
    """

    values: Floats
    residual: Floats
    error: Floats

    @property
    def undecided(self) -> Mask:
        return np.asarray(np.isinf(self.error))

    @property
    def undefined(self) -> Mask:
        return np.asarray(np.isnan(self.values) & ~self.undecided)

    @property
    def defined(self) -> Mask:
        return np.asarray(~np.isnan(self.values) & ~self.undecided)

    def replace_entries(self, mask: Any, other: "ExactArray") -> "ExactArray":
        """Return a copy with the entries of `other` at `mask`."""
        return ExactArray(
            np.where(mask, other.values, self.values),
            np.where(mask, other.residual, self.residual),
            np.where(mask, other.error, self.error),
        )

    def fill_entries(self, mask: Any, values: Any, error: float = 0.0) -> "ExactArray":
        """Return a copy with `values` and `error` at `mask`."""
        return self.replace_entries(mask, ExactArray(values, np.zeros(()), np.asarray(error)))

    def round_to_zero(self) -> "ExactArray":
        """Return a copy in which the values that are within their error of zero are zero."""
        zeros = np.zeros(())
        widened = ExactArray(zeros, zeros, self.error + np.abs(self.values))
        return self.replace_entries(np.abs(self.values) <= self.error, widened)

    def measure_distance(self, other: "ExactArray") -> Floats:
        """Return the distance between the approximations here and in `other`."""
        difference = np.where(self.values == other.values, 0.0, self.values - other.values)
        return np.asarray(np.abs(difference + (self.residual - other.residual)))


def merge_estimates(
    estimates: Sequence[ExactArray], relative_gap: float, absolute_gap: float
) -> tuple[ExactArray, Mask]:
    """Return the first of `estimates`, widened to contain the rest, and where they disagree.

    They disagree where their errors leave a gap above `relative_gap` * |value| + `absolute_gap`,
    or only some are undefined.
    """
    first, others = estimates[0], estimates[1:]
    distances = [(first.measure_distance(other), other.error) for other in others]
    error = reduce(np.fmax, [distance + error for distance, error in distances], first.error)
    gap = reduce(np.fmax, [distance - error for distance, error in distances]) - first.error
    disagree = gap > relative_gap * np.minimum(np.abs(first.values), 1e300) + absolute_gap
    for other in others:
        disagree = disagree | (first.undefined & other.defined) | (first.defined & other.undefined)
        error = np.where(other.undecided, np.inf, error)
    return ExactArray(first.values, first.residual, error), np.asarray(disagree)
