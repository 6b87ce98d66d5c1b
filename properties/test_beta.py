"""B(a, b) = B(b, a), and B(a + 1, b) = B(a, b)·a / (a + b)."""

import numpy as np
import pytest
from hypothesis import strategies as st
from mpmath import mp

from cumulant.harness.bindings.textbook import PLAIN
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.strategies import (
    generate_concentrations,
    generate_incrementable_concentrations,
)
from cumulant.harness.property_testing.suite import LIBRARY, ORACLE


@pytest.mark.cumulant("log_beta", subjects=(LIBRARY, PLAIN, ORACLE), orders=(0, 1, 2))
def test_log_beta_is_symmetric(case: PropertyCase) -> None:
    def is_satisfied(pair: tuple[float, float]) -> bool:
        original, swapped = case(*pair), case(*pair[::-1])
        # Swapping the arguments reverses the flattened derivative. One that overflows is left out.
        is_close = (
            abs(original.actual - swapped.actual[::-1])
            <= original.tolerance + swapped.tolerance[::-1]
        )
        return bool(np.all(is_close | (abs(original.expected.high[0]) > case.dtype.max_value)))

    case.assert_property(
        "symmetry", st.tuples(*[generate_concentrations(case.dtype)] * 2), is_satisfied
    )


@pytest.mark.cumulant("log_beta", subjects=(LIBRARY, PLAIN, ORACLE))
def test_log_beta_satisfies_its_recurrence(case: PropertyCase) -> None:
    def is_satisfied(pair: tuple[float, float]) -> bool:
        a, b = pair
        before, after = case(a, b), case(a + 1, b)
        with mp.workprec(128):
            change = (
                mp.mpf(float(after.actual[0])) - float(before.actual[0]) + mp.log1p(mp.mpf(b) / a)
            )
            return bool(abs(change) <= float(before.tolerance[0] + after.tolerance[0]))

    pairs = st.tuples(
        generate_incrementable_concentrations(case.dtype), generate_concentrations(case.dtype)
    )
    case.assert_property("recurrence", pairs, is_satisfied)
