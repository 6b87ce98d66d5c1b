"""Maximum likelihood matches moments, and the data enter a likelihood only through ΣT."""

import pytest
from hypothesis import strategies as st

from cumulant.harness.property_testing.cached_examples import get_fits
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.family_examples import (
    EVERYDAY,
    SEEDS,
    draw_observations,
    generate_case_members,
    generate_pairs,
)
from cumulant.harness.property_testing.predicates import (
    ALL_SUBJECTS,
    IntervalReader,
    assert_property,
    is_equal,
    matches_moments,
)
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    get_operation_names,
)


@pytest.mark.cumulant(*get_operation_names(LOG_PARTITION), subjects=ALL_SUBJECTS, orders=(1,))
def test_maximum_likelihood_matches_moments(case: PropertyCase) -> None:
    assert_property(case, "matches-moments", get_fits(case), matches_moments)


@pytest.mark.cumulant(*get_operation_names("log_prob"), subjects=ALL_SUBJECTS)
def test_likelihood_ratio_depends_only_on_summed_statistic(case: PropertyCase) -> None:
    """To swap one observation for another moves a log-likelihood ratio by Δη·ΔT.

    So two samples of one size and one ΣT have the same ratios, and the same fit.
    """

    def is_satisfied(
        read: IntervalReader, example: tuple[tuple[FamilyMember, FamilyMember], int]
    ) -> bool:
        (first, second), seed = example
        x, y = draw_observations(first, case.dtype, seed, 2)
        a, b, c, d = read.read_points(
            [(*m.point, observation) for observation in (x, y) for m in (first, second)]
        )
        exponents = (first.eta - second.eta) @ (first.statistic(x) - first.statistic(y))
        return is_equal((a - b) - (c - d), exponents)

    assert_property(
        case,
        "sufficiency",
        st.tuples(generate_pairs(generate_case_members(case, EVERYDAY)), SEEDS),
        is_satisfied,
    )
