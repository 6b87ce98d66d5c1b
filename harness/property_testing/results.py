"""The result at one point, as a predicate sees it."""

from dataclasses import dataclass

import numpy as np

from cumulant.harness.accuracy.verdict import compute_tolerance, compute_verdicts
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import FloatFormat, Floats


@dataclass(frozen=True)
class PointResult:
    """A result at one point, with its entries flattened."""

    dtype: FloatFormat
    expected: ExpectedValues
    row: Floats

    @property
    def actual(self) -> Floats:
        """The entries that the subject computed."""
        entries: Floats = self.row[0]
        return entries

    @property
    def tolerance(self) -> Floats:
        """The verdict rule's tolerance for each entry, from which a property derives its own."""
        return self.compute_tolerance(conditioned=True)

    @property
    def is_accurate(self) -> bool:
        """Whether every entry is within its tolerance."""
        return not compute_verdicts(self.dtype, self.expected, self.row).severity[0]

    def compute_tolerance(self, *, conditioned: bool) -> Floats:
        """Return each entry's tolerance, with the slow conditioning term if `conditioned`."""
        mask = np.full(self.row.shape, conditioned)
        entries: Floats = compute_tolerance(self.dtype, self.expected, mask)[0]
        return entries
