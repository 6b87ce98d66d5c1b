"""Applies the verdict rule to one result of an example call: an output or a gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.harness.accuracy.verdict import ToleranceRule
from cumulant.reference.core.formats import FloatFormat, Floats


@dataclass(frozen=True)
class ResultCriterion:
    """The rule for one result, which is stored in `dtype`.

    `scale` is the result's largest exact magnitude at the example. With `uses_row_magnitude`, the
    relative term of each entry refers to the largest exact magnitude in its row.
    """

    rule: ToleranceRule
    dtype: FloatFormat
    scale: float
    uses_row_magnitude: bool

    @property
    def absolute_tolerance(self) -> float:
        """The tolerance of an entry whose exact value is 0."""
        return self.rule.floor * self.scale + self.rule.atol

    def compute_tolerance(self, exact: Floats, sensitivity: Floats | None = None) -> Floats:
        """Return the tolerance of each entry of `exact`, which is NaN where it is undefined."""
        magnitude = np.where(np.isfinite(exact), np.abs(exact), 0)
        if self.uses_row_magnitude:
            magnitude = compute_row_maximum(magnitude)
        tolerance = self.rule.compute_base_tolerance(self.dtype.ulp(exact), magnitude, self.scale)
        if sensitivity is not None:
            tolerance = tolerance + self.rule.compute_sensitivity_term(sensitivity, magnitude)
        return np.asarray(tolerance)


def compute_row_maximum(values: np.ndarray[Any, Any]) -> Any:
    """Return the maximum of the non-negative `values` along their last axis, broadcastable."""
    return values.max(-1, keepdims=True, initial=0) if values.ndim else values
