"""A is the log of the sum that makes a density of h·exp(η·T), and generates T's cumulants."""

import pytest

from cumulant.harness.property_testing.cached_examples import (
    SummedMember,
    get_summed_members,
    get_summed_moments,
)
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.family_examples import draw_observations
from cumulant.harness.property_testing.predicates import (
    ALL_SUBJECTS,
    IntervalReader,
    assert_property,
    find_flattest_direction,
    is_at_least,
    is_equal,
    is_semidefinite,
    reshape_square,
)
from cumulant.harness.property_testing.strategies import generate_points
from cumulant.harness.property_testing.suite import ORACLE
from cumulant.reference.core.regimes import Point
from cumulant.reference.identities.enclosures import Enclosure, get_endpoints, iv
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    filter_families,
    get_operation_names,
    has_finite_support,
    is_minimal,
)
from cumulant.reference.identities.sums import enumerate_support
from cumulant.reference.symbolic.matrices import generate_pivots

LOG_PARTITIONS = get_operation_names(LOG_PARTITION)


@pytest.mark.cumulant(*LOG_PARTITIONS, subjects=ALL_SUBJECTS, orders=(0, 1, 2, 3))
def test_the_log_partition_generates_the_cumulants(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        return is_equal(read(*example.member.point), example.sums.cumulants[case.order])

    assert_property(
        case, "cumulants" if case.order else "normalizes", get_summed_members(case), is_satisfied
    )


@pytest.mark.cumulant(*get_operation_names("log_prob"), subjects=ALL_SUBJECTS)
def test_density_equals_normalized_kernel(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: tuple[int, SummedMember]) -> bool:
        seed, (member, sums) = example
        (x,) = draw_observations(member, case.dtype, seed, 1)
        kernel = member.log_base(x) + member.eta @ member.statistic(x)
        return is_equal(read(*member.point, x), kernel - sums.cumulants[0][0])

    assert_property(case, "normalizes", list(enumerate(get_summed_members(case))), is_satisfied)


@pytest.mark.cumulant(
    *get_operation_names("log_prob", families=filter_families(has_finite_support)),
    subjects=ALL_SUBJECTS,
)
def test_the_probabilities_sum_to_one(case: PropertyCase) -> None:
    def get_support_points(member: FamilyMember) -> list[Point]:
        support = enumerate_support(member.family, member.fixed, member.length) or []
        return [(*member.point, x) for x in support]

    def is_satisfied(read: IntervalReader, member: FamilyMember) -> bool:
        return is_equal(sum(map(iv.exp, read.read_points(get_support_points(member)).flat)), 1)

    small_members = [
        member
        for member, _ in get_summed_members(case)
        if 0 < len(get_support_points(member)) <= 32
    ]
    assert_property(case, "sums-to-one", small_members, is_satisfied)


@pytest.mark.cumulant(*get_operation_names("mean", "variance"), subjects=(ORACLE,))
def test_the_mean_and_the_variance_are_those_of_the_density(case: PropertyCase) -> None:
    """Where T is not x, a family's definition states them, so A does not verify them."""
    row = int(case.operation.name in get_operation_names("variance"))

    def is_satisfied(read: IntervalReader, example: tuple[FamilyMember, Enclosure]) -> bool:
        member, summed = example
        return is_equal(read(*member.point), summed[row])

    assert_property(case, "mean-and-variance", get_summed_moments(case), is_satisfied)


@pytest.mark.cumulant(*LOG_PARTITIONS, subjects=ALL_SUBJECTS, orders=(2,))
def test_the_hessian_is_symmetric_and_semidefinite(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, point: Point) -> bool:
        hessian = reshape_square(read(*point))
        return is_equal(hessian, hessian.T) and is_semidefinite(read, point)

    assert_property(case, "semidefinite", generate_points(case.operation, case.dtype), is_satisfied)


@pytest.mark.cumulant(
    *get_operation_names(LOG_PARTITION, families=filter_families(lambda f: not is_minimal(f))),
    subjects=ALL_SUBJECTS,
    orders=(2,),
)
def test_overcomplete_hessian_annihilates_ones(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, point: Point) -> bool:
        return is_equal(reshape_square(read(*point)).sum(axis=1), 0)

    assert_property(
        case, "annihilates-ones", generate_points(case.operation, case.dtype), is_satisfied
    )


@pytest.mark.cumulant(
    *get_operation_names(LOG_PARTITION, families=filter_families(is_minimal)),
    subjects=ALL_SUBJECTS,
    orders=(2,),
)
def test_a_minimal_form_has_a_definite_hessian(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        hessian, covariance = reshape_square(read(*example.member.point)), example.sums.covariance
        v = find_flattest_direction(hessian)
        is_definite = all(get_endpoints(pivot)[0] > 0 for pivot in generate_pivots(covariance))
        return is_definite and is_at_least(v @ hessian @ v, v @ covariance @ v)

    assert_property(case, "definite", get_summed_members(case), is_satisfied)
