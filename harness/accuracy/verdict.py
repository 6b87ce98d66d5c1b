"""The verdict rule: each entry's error is compared with that of a stable algorithm.

    tolerance = B·ulp(exact) + rtol·magnitude + floor·scale + atol
                + min(C·sensitivity, cap·max(1, magnitude))

The rule has two parameter sets. The accuracy rule, for the catalogue, allows what a stable
algorithm needs. The significance rule, for a user's example, also allows errors that are too small
to act on. docs/verdicts.md and docs/own-function.md give the reason for each term.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.harness.core.batch import Ints, Mask
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import FORMATS, FloatFormat, Floats
from cumulant.reports.schema.verdicts import Verdict

MAX_FLOOR_EPSILONS = 1024


@dataclass(frozen=True)
class ToleranceRule:
    """The parameters of the rule. Its methods accept NumPy, torch and JAX arrays alike."""

    ulp_count: float  # B
    step_count: float  # C
    atol: float
    rtol: float = 0.0
    floor: float = 0.0
    cap: float = math.inf

    def compute_base_tolerance(self, spacing: Any, magnitude: Any = 0, scale: Any = 0) -> Any:
        """Return the tolerance without its sensitivity term. `spacing` is ulp(exact)."""
        return self.ulp_count * spacing + (self.rtol * magnitude + self.floor * scale + self.atol)

    def compute_sensitivity_term(self, sensitivity: Any, magnitude: Any) -> Any:
        """Return the tolerance for `sensitivity`, the change per step of the inputs."""
        return (self.step_count * sensitivity).clip(max=self.cap * magnitude.clip(min=1))


@functools.cache
def create_accuracy_rule(dtype: FloatFormat) -> ToleranceRule:
    """Return the parameters for a result in `dtype`. A step is one ULP of `dtype`."""
    ulp_count, step_count = (16, 8) if dtype.bits >= 32 else (4, 1)
    tiny = get_working_format(dtype).smallest_normal
    return ToleranceRule(ulp_count, step_count, atol=tiny, cap=math.sqrt(dtype.eps))


def create_significance_rule(
    dtype: FloatFormat,
    rtol: float | None = None,
    atol: float | None = None,
    epsilon_count: float = MAX_FLOOR_EPSILONS,
) -> ToleranceRule:
    """Return the parameters for a result in `dtype`. A step is one ULP of the working format.

    The floor is `epsilon_count` epsilons of that format. A user's `rtol` replaces the relative
    term, and `atol` replaces the floor.
    """
    working_format = get_working_format(dtype)
    if rtol is None:
        rtol = math.sqrt(dtype.eps) if dtype.bits >= 32 else 4 * dtype.eps
    floor = min(epsilon_count * working_format.eps, rtol) if atol is None else 0.0
    atol = (atol or 0.0) + working_format.smallest_normal
    return ToleranceRule(ulp_count=1, step_count=8, atol=atol, rtol=rtol, floor=floor)


def get_working_format(dtype: FloatFormat) -> FloatFormat:
    """Return the format in which stable code computes a result in `dtype`."""
    return dtype if dtype.bits >= 32 else FORMATS["float32"]


@dataclass(frozen=True)
class PointVerdicts:
    """The verdicts of a batch. Each field has one element for each point."""

    judged: Mask  # whether any exact entry is defined
    severity: Ints  # of the verdict
    ratio: Floats  # the largest quotient of error and tolerance
    ulps: Floats  # the largest error
    entry: Ints  # the index of the entry that determines the verdict
    entry_tolerance: Floats
    entry_ulps: Floats


def compute_tolerance(dtype: FloatFormat, expected: ExpectedValues, conditioned: Mask) -> Floats:
    """Return each entry's tolerance, with the slow sensitivity term only where `conditioned`."""
    rule = create_accuracy_rule(dtype)
    tolerance: Floats = rule.compute_base_tolerance(dtype.ulp(expected.high))
    conditioned = conditioned & (np.abs(expected.high) <= dtype.max_value)
    if (rows := np.flatnonzero(conditioned.any(axis=1))).size:
        magnitude = np.abs(expected.high[rows])
        term = rule.compute_sensitivity_term(expected.sensitivity(rows), magnitude)
        tolerance[rows] += np.where(conditioned[rows], term, 0)
    return tolerance


def compute_verdicts(
    dtype: FloatFormat,
    expected: ExpectedValues,
    actual: Floats,
    *,
    always_conditioned: bool = False,
) -> PointVerdicts:
    """Return the verdict of each row of `actual`.

    The sensitivity term is omitted where an entry passes without it, unless `always_conditioned`.
    """
    with np.errstate(all="ignore"):
        defined = ~np.isnan(expected.high)
        error = np.where(defined, compute_error(dtype, actual, expected.high, expected.low), 0)
        tolerance = compute_tolerance(dtype, expected, np.zeros_like(defined))
        conditioned = (defined if always_conditioned else error > tolerance) & np.isfinite(error)
        if conditioned.any():
            tolerance = compute_tolerance(dtype, expected, conditioned)
        failing = error > tolerance
        ratio = np.where(defined, error / tolerance, 0)
        ulps = np.where(defined, error / dtype.ulp(expected.high), 0)

        nonfinite = failing & ~np.isfinite(actual)
        magnitude = np.minimum(np.abs(expected.high), dtype.max_value)
        # Every failing 16-bit entry has lost about half of its digits.
        gross_threshold = math.sqrt(dtype.eps) * magnitude if dtype.bits >= 32 else 0
        gross_error = np.where(failing & (error > gross_threshold), error, 0)
        wrong = (gross_error * expected.repeats).sum(axis=1) >= 16 * get_working_format(dtype).eps

    severity = np.full(len(actual), Verdict.ACCURATE.severity)
    entry = ratio.argmax(axis=1)
    if (failing_rows := failing.any(axis=1)).any():
        cases = [~failing_rows, nonfinite.any(axis=1), ~wrong]
        verdicts = [Verdict.ACCURATE, Verdict.NONFINITE, Verdict.IMPRECISE]
        severities = [verdict.severity for verdict in verdicts]
        severity = np.select(cases, severities, Verdict.WRONG.severity)
        entries = [entry, nonfinite.argmax(axis=1), entry]
        entry = np.select(cases, entries, gross_error.argmax(axis=1))
    entry_index = np.arange(len(actual)), entry
    return PointVerdicts(
        judged=np.asarray(defined.any(axis=1)),
        severity=severity,
        ratio=ratio.max(axis=1),
        ulps=ulps.max(axis=1),
        entry=entry,
        entry_tolerance=tolerance[entry_index],
        entry_ulps=ulps[entry_index],
    )


def compute_error(
    dtype: FloatFormat, actual: Floats, high: Floats, low: Floats | float = 0
) -> Floats:
    """Return the distance of `actual` from the exact value `high + low`, or inf for a NaN.

    Where the exact value overflows `dtype`, both are clamped to one ULP above its largest value.
    """
    error = np.abs((actual - high) - low)
    overflows = np.abs(high) > dtype.max_value
    if overflows.any():
        limit = (
            dtype.max_value / 2 + dtype.ulp(dtype.max_value) / 2
        )  # halved, to be finite in float64
        clamped = np.clip(actual / 2, -limit, limit) - np.clip(high / 2, -limit, limit)
        error = np.where(overflows, 2 * np.abs(clamped), error)
    return np.where(np.isnan(error), np.inf, error)
