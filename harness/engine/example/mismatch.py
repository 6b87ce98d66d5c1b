"""The records of a comparison between a function and its oracle at one input."""

import math
from typing import NamedTuple

from cumulant.harness.core.derivative import Arrays, Derivative
from cumulant.harness.inputs.example.seeds import MIXED
from cumulant.reports.schema.verdicts import Verdict


class SubjectError(Exception):
    """The function under test raised its `__cause__`."""


class ExampleSample(NamedTuple):
    """The arrays of one input, and the derivative that is measured there."""

    values: Arrays
    derivative: Derivative
    seed_variant: int = MIXED


class Mismatch(NamedTuple):
    """The worst entry of one result at `sample`."""

    sample: ExampleSample
    result_index: int
    entry: tuple[int, ...]
    expected: float
    actual: float
    error: float
    tolerance: float
    ulps: float
    shapes: tuple[tuple[int, ...], ...] = ()  # if the arrays of `sample` are repeated to these
    is_original: bool = False  # whether the input is a whole large example instead

    @property
    def ratio(self) -> float:
        """The error as a multiple of the tolerance."""
        return self.error / self.tolerance

    @property
    def verdict(self) -> Verdict:
        """The verdict of this entry if it fails."""
        return Verdict.WRONG if math.isfinite(self.actual) else Verdict.NONFINITE


class SampleComparison(NamedTuple):
    """The failing results at one sample, and the entry whose error is largest in ULPs."""

    failures: list[Mismatch]
    least_precise: Mismatch | None
    ratio: float  # the largest quotient of error and tolerance
