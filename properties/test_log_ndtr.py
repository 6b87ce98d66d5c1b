"""In the left tail, with t = −x, Mills' ratio Φ(x)/φ(x) lies between t/(1 + t²) and 1/t."""

import math

import pytest
from mpmath import mp

from cumulant.harness.bindings.textbook import PLAIN
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.strategies import generate_left_tail
from cumulant.harness.property_testing.subject_cases import SubjectCase


@pytest.mark.cumulant("log_ndtr", orders=(0, 1, 2))
def test_log_ndtr_satisfies_mills_ratio_bounds(case: PropertyCase) -> None:
    def is_satisfied(x: float) -> bool:
        result = case(x)
        with mp.workprec(128):
            t = -mp.mpf(x)
            log_density = -t * t / 2 - mp.log(2 * mp.pi) / 2
            low, high = (
                (log_density - mp.log(t + 1 / t), log_density - mp.log(t)),
                (t, t + 1 / t),  # the slope is the ratio's inverse
                (-1, -t * t / (t * t + 2)),  # slope·(t − slope), with slope − t > t/(t² + 2)
            )[case.order]
            actual, tolerance = float(result.actual[0]), float(result.tolerance[0])
            return bool(low - tolerance <= actual <= high + tolerance)

    case.assert_property("mills-bounds", generate_left_tail(case.dtype), is_satisfied)


@pytest.mark.cumulant("log_ndtr")
def test_log_ndtr_stays_finite(case: PropertyCase) -> None:
    case.assert_property(
        "stays-finite", generate_left_tail(case.dtype), lambda x: math.isfinite(case(x).actual[0])
    )


@pytest.mark.cumulant("log_ndtr", subjects=(PLAIN,))
def test_the_log_of_ndtr_underflows(case: SubjectCase) -> None:
    case.assert_violated(
        "stays-finite", generate_left_tail(case.dtype), lambda x: math.isfinite(case(x).actual[0])
    )
