"""Entropy and KL follow from A and ∇A, and a member has the maximum entropy for its moments."""

import functools

import numpy as np
import pytest
from hypothesis import strategies as st

from cumulant.harness.property_testing.cached_examples import (
    SummedMember,
    get_summed_members,
    get_summed_pairs,
)
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.family_examples import generate_case_members, generate_pairs
from cumulant.harness.property_testing.predicates import (
    ALL_SUBJECTS,
    IntervalReader,
    assert_property,
    compute_divergence,
    compute_relative_entropy,
    is_at_least,
    is_equal,
)
from cumulant.harness.property_testing.strategies import generate_points
from cumulant.reference.core.regimes import Point
from cumulant.reference.identities import entropy_comparisons
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    get_operation_names,
)

# A's gradient is used together with A itself.
on_log_partitions = pytest.mark.cumulant(
    *get_operation_names(LOG_PARTITION), subjects=ALL_SUBJECTS, orders=(1,)
)


@functools.cache
def _keep_finite(members: st.SearchStrategy[FamilyMember]) -> st.SearchStrategy[FamilyMember]:
    """Return the strategy `members` without those that have an infinite parameter."""
    return members.filter(lambda member: np.isfinite(np.hstack(member.parameters)).all())


@on_log_partitions
def test_the_entropy_follows_from_the_log_partition(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        member, sums = example
        return is_equal(compute_relative_entropy(read, member) - sums.mean_log_base, sums.entropy)

    assert_property(case, "entropy", get_summed_members(case), is_satisfied)


@pytest.mark.cumulant(*get_operation_names("entropy"), subjects=ALL_SUBJECTS)
def test_the_entropy_is_the_mean_negative_log_density(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        return is_equal(read(*example.member.point), example.sums.entropy)

    assert_property(case, "entropy", get_summed_members(case), is_satisfied)


@on_log_partitions
def test_the_divergence_follows_from_the_log_partition(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, pair: tuple[SummedMember, SummedMember]) -> bool:
        (first, first_sums), (second, second_sums) = pair
        difference = second_sums.cumulants[0] - first_sums.cumulants[0]
        mean_log_ratio = difference - (second.eta - first.eta) @ first_sums.cumulants[1]
        return is_equal(compute_divergence(read, first, second), mean_log_ratio)

    assert_property(case, "kl", get_summed_pairs(case), is_satisfied)


@pytest.mark.cumulant(*get_operation_names("kl"), subjects=ALL_SUBJECTS)
def test_the_divergence_is_the_mean_log_ratio(case: PropertyCase) -> None:
    test_the_divergence_follows_from_the_log_partition(case)


@on_log_partitions
def test_bregman_divergence_is_nonnegative(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, pair: tuple[FamilyMember, FamilyMember]) -> bool:
        return is_at_least(compute_divergence(read, *pair), 0)

    assert_property(
        case,
        "kl-nonnegative",
        generate_pairs(_keep_finite(generate_case_members(case))),
        is_satisfied,
    )


@pytest.mark.cumulant(*get_operation_names("kl"), subjects=ALL_SUBJECTS)
def test_the_divergence_is_never_negative(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, point: Point) -> bool:
        return is_at_least(read(*point), 0)

    assert_property(
        case, "kl-nonnegative", generate_points(case.operation, case.dtype), is_satisfied
    )


@on_log_partitions
def test_member_maximizes_entropy_for_its_moments(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        member, sums = example
        perturbed_entropy = sums.entropy + sums.mean_log_base + sums.perturbed_entropy_gain
        return is_at_least(compute_relative_entropy(read, member), perturbed_entropy)

    assert_property(case, "maximum-entropy", get_summed_members(case), is_satisfied)


@pytest.mark.cumulant("categorical.entropy_logits", subjects=ALL_SUBJECTS)
def test_tilted_categorical_maximizes_entropy_for_its_mean(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: tuple[int, list[int]]) -> bool:
        sixteenths, perturbations = example
        logits = [face * sixteenths / 16 for face in range(1, 7)]
        return is_at_least(
            read(logits), entropy_comparisons.compute_perturbed_entropy(logits, perturbations)
        )

    perturbations = st.lists(st.integers(-16, 16), min_size=4, max_size=4)
    assert_property(
        case, "loaded-die", st.tuples(st.integers(-32, 32), perturbations), is_satisfied
    )


@pytest.mark.cumulant(
    *get_operation_names("entropy", families=("poisson", "geometric")), subjects=ALL_SUBJECTS
)
def test_maximum_entropy_family_depends_on_base_measure(case: PropertyCase) -> None:
    """With h = 1 the geometric has the more entropy at any mean, and with 1/x! the Poisson."""

    def is_satisfied(read: IntervalReader, example: SummedMember) -> bool:
        member, sums = example
        (mean,), (entropy,) = sums.cumulants[1], read(*member.point)
        poisson, geometric = (
            entropy_comparisons.compute_poisson_entropy(mean),
            entropy_comparisons.compute_geometric_entropy(mean),
        )
        if member.family.name == "poisson":
            poisson = poisson._replace(entropy=entropy)
        else:
            geometric = geometric._replace(entropy=entropy)
        is_maximum = is_at_least(geometric.entropy, poisson.entropy)
        return is_maximum and is_at_least(poisson.relative_entropy, geometric.relative_entropy)

    assert_property(case, "base-measure", get_summed_members(case), is_satisfied)
