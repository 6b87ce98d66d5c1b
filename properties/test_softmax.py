"""Only the differences between logits matter."""

import math

import numpy as np
import pytest

from cumulant.harness.bindings.textbook import MAX_SUBTRACTED, PLAIN
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.strategies import (
    generate_overflowing_logits,
    generate_shifted_logits,
)
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.harness.property_testing.suite import LIBRARY, ORACLE

OPERATION_NAMES = ("logsumexp", "softmax", "log_softmax")


@pytest.mark.cumulant(*OPERATION_NAMES, subjects=(LIBRARY, MAX_SUBTRACTED, ORACLE), orders=(0, 1))
def test_logit_shift_changes_only_logsumexp(case: PropertyCase) -> None:
    is_shifted = case.operation.name == "logsumexp" and case.order == 0

    def is_satisfied(example: tuple[list[float], list[float], float]) -> bool:
        logits, shifted, shift = example
        before, after = case(logits), case(shifted)
        change = (after.actual - (shift if is_shifted else 0)) - before.actual
        return bool(np.all(abs(change) <= before.tolerance + after.tolerance))

    case.assert_property("shift-invariance", generate_shifted_logits(case.dtype), is_satisfied)


@pytest.mark.cumulant(*OPERATION_NAMES, subjects=(LIBRARY, MAX_SUBTRACTED, ORACLE), orders=(0, 1))
def test_max_subtraction_stays_finite(case: PropertyCase) -> None:
    logits = generate_overflowing_logits(case.dtype)
    case.assert_property("stays-finite", logits, lambda z: all(map(math.isfinite, case(z).actual)))


@pytest.mark.cumulant(*OPERATION_NAMES, subjects=(PLAIN,))
def test_the_textbook_formula_overflows(case: SubjectCase) -> None:
    logits = generate_overflowing_logits(case.dtype)
    case.assert_violated("stays-finite", logits, lambda z: all(map(math.isfinite, case(z).actual)))
