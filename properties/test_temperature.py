"""softmax(z/T) is the distribution of a noisy argmax, and has limits as T → 0 and T → ∞."""

from typing import Any

import numpy as np
import pytest

from cumulant.harness.bindings.textbook import MAX_SUBTRACTED
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.model_strategies import (
    generate_cooled_logits,
    generate_heated_logits,
    generate_sampling_examples,
)
from cumulant.harness.property_testing.sampling import SamplingCase, create_sampling_cases
from cumulant.harness.property_testing.suite import LIBRARY, ORACLE


@pytest.mark.cumulant("softmax", factory=create_sampling_cases)
def test_sampled_classes_follow_the_softmax(case: SamplingCase) -> None:
    case.assert_softmax_frequencies("frequencies", generate_sampling_examples())


@pytest.mark.cumulant("softmax", subjects=(LIBRARY, MAX_SUBTRACTED, ORACLE))
def test_low_temperature_tends_to_the_argmax(case: PropertyCase) -> None:
    def is_satisfied(z: list[float]) -> Any:
        result, gaps = case(z), np.subtract(z, max(z))
        limit = (gaps == 0) / np.sum(gaps == 0)
        return abs(result.actual - limit) <= np.exp(gaps[gaps < 0]).sum() + result.tolerance

    case.assert_property("cold-limit", generate_cooled_logits(case.dtype), is_satisfied)


@pytest.mark.cumulant("softmax", subjects=(LIBRARY, MAX_SUBTRACTED, ORACLE))
def test_high_temperature_tends_to_the_uniform(case: PropertyCase) -> None:
    def is_satisfied(z: list[float]) -> Any:
        result = case(z)
        return (
            abs(result.actual - 1 / len(z)) <= np.expm1(max(z) - min(z)) / len(z) + result.tolerance
        )

    case.assert_property("hot-limit", generate_heated_logits(case.dtype), is_satisfied)
