"""The fixed inputs, as `cumulant check` measures them."""

import pytest

from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.harness.property_testing.suite import ALL_IMPLEMENTATIONS


@pytest.mark.cumulant(subjects=ALL_IMPLEMENTATIONS, orders=(0, 1, 2, 3))
def test_accurate_on_fixed_inputs(case: SubjectCase) -> None:
    case.assert_accurate_on_fixed_inputs()
