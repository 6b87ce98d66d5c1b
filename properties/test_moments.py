"""What autodiff derives from a log-partition function is its mean, its covariance and so on."""

import pytest

from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.strategies import generate_points


@pytest.mark.cumulant(orders=(0, 1, 2, 3))
def test_moments_match_the_oracle(case: PropertyCase) -> None:
    case.assert_property(
        "moments",
        generate_points(case.operation, case.dtype),
        lambda point: case(*point).is_accurate,
    )
