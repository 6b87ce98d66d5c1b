"""Applies the verdict rule where the expected value is known only within bounds.

A verdict never improves as the error grows, and never worsens as the value or its sensitivity
grows. The rule is therefore evaluated at both bounds, and its result is used where they agree.
"""

from typing import NamedTuple

import numpy as np

from cumulant.harness.accuracy.verdict import compute_tolerance, compute_verdicts
from cumulant.harness.core.batch import Ints, Mask
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import FloatFormat, Floats

UNRESOLVED = -2  # in place of a severity, where the bounds disagree


class ValueBound(NamedTuple):
    """One bound on the `magnitude` of expected values and on their `sensitivity` to the input."""

    magnitude: Floats
    sensitivity: Floats

    def compute_tolerance(self, dtype: FloatFormat) -> Floats:
        """Return the error that the rule allows in `dtype`, including the conditioning term."""
        expected = self._create_expected(np.zeros_like(self.magnitude))
        return compute_tolerance(dtype, expected, np.ones_like(expected.high, dtype=bool))[:, 0]

    def compute_severity(self, dtype: FloatFormat, error: Floats) -> Ints:
        """Return the severity of each `error`. An infinite error means a non-finite output."""
        is_finite = np.isfinite(error)
        actual = np.where(is_finite, self.magnitude, np.inf)[:, None]
        return compute_verdicts(
            dtype, self._create_expected(np.where(is_finite, error, 0)), actual
        ).severity

    def _create_expected(self, low: Floats) -> ExpectedValues:
        sensitivity = self.sensitivity[:, None]
        return ExpectedValues(
            self.magnitude[:, None], low[:, None], lambda rows: sensitivity[rows], np.ones(1)
        )


class ValueBounds(NamedTuple):
    """The `lower` bound, where the rule is strictest, and the `upper` bound."""

    lower: ValueBound
    upper: ValueBound

    def compute_severity(self, dtype: FloatFormat, min_error: Floats, max_error: Floats) -> Ints:
        """Return the severity of all errors from `min_error` to `max_error`, or UNRESOLVED."""
        worst = self.lower.compute_severity(dtype, max_error)
        bounds_agree = worst == self.upper.compute_severity(dtype, np.maximum(min_error, 0))
        return np.where(bounds_agree & (self.upper.magnitude <= dtype.max_value), worst, UNRESOLVED)


def compute_base_tolerance(dtype: FloatFormat, values: Floats) -> Floats:
    """Return the error allowed at `values` in `dtype`, without the conditioning term."""
    expected = ValueBound(values, values)._create_expected(values)
    return compute_tolerance(dtype, expected, np.zeros_like(expected.high, dtype=bool))[:, 0]


def is_overflow(dtype: FloatFormat, magnitude: Floats) -> Mask:
    """Return whether the rule treats each `magnitude` as infinite in `dtype`."""
    return magnitude > dtype.max_value * (1 + dtype.eps)


def classify_overflow(dtype: FloatFormat, signs: Floats, actual: Floats) -> tuple[Ints, Floats]:
    """Return the severities and ULP errors of `actual`, if infinities of `signs` are expected."""
    infinite = np.copysign(np.inf, signs)
    expected = ValueBound(infinite, infinite)._create_expected(np.zeros_like(actual))
    verdicts = compute_verdicts(dtype, expected, actual[:, None])
    return verdicts.severity, verdicts.ulps
