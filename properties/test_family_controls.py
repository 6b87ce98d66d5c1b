"""Models outside the families must violate the same properties. Each runs with a related one."""

import pytest
from hypothesis import strategies as st

from cumulant.harness.bindings.textbook import PLAIN
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.predicates import (
    assert_rejected,
    is_semidefinite,
    matches_moments,
)
from cumulant.harness.property_testing.strategies import generate_numbers, generate_vectors
from cumulant.harness.property_testing.suite import ORACLE
from cumulant.reference.identities.controls import STUDENT_T_LOSS, UNIFORM_MEAN, fit_uniform


@pytest.mark.cumulant("exponential.log_partition", subjects=(PLAIN, ORACLE))
def test_the_uniform_does_not_match_moments(case: PropertyCase) -> None:
    samples = generate_vectors(generate_numbers(case.dtype, 1 / 16, 8))
    assert_rejected(
        case.create_control(UNIFORM_MEAN),
        "matches-moments",
        samples.map(fit_uniform),
        matches_moments,
    )


@pytest.mark.cumulant("normal_known_variance.log_partition", subjects=(PLAIN, ORACLE), orders=(2,))
def test_the_loss_of_students_t_is_not_convex(case: PropertyCase) -> None:
    mu, outlier, nu = (
        generate_numbers(case.dtype, *bounds) for bounds in ((-2, 2), (6, 16), (1, 8))
    )
    assert_rejected(
        case.create_control(STUDENT_T_LOSS),
        "semidefinite",
        st.tuples(mu, outlier, nu),
        is_semidefinite,
    )
