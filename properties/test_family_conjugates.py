"""Prior times likelihood is the prior with ν + ΣT and κ + n, which has a name for many families."""

from dataclasses import replace

import pytest

from cumulant.harness.property_testing.cached_examples import (
    get_gamma_poisson_mixtures,
    get_posteriors,
)
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.family_examples import (
    UpdateExample,
    generate_updates,
    round_point,
)
from cumulant.harness.property_testing.predicates import (
    ALL_SUBJECTS,
    IntervalReader,
    assert_property,
    is_equal,
)
from cumulant.reference.core.regimes import Point
from cumulant.reference.identities import bayes
from cumulant.reference.identities.bayes import ConjugatePosterior
from cumulant.reference.identities.enclosures import Enclosure
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    filter_families,
    get_operation_names,
    get_operation_parameterization,
    get_parameterization,
)


@pytest.mark.cumulant(*get_operation_names("log_prob"), subjects=ALL_SUBJECTS)
def test_an_update_adds_the_sufficient_statistics(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, update: UpdateExample) -> bool:
        posterior, members = update
        # Read first: the predicate restarts until its points have been computed.
        log_probs = read.read_points(
            [(*member.point, x) for member in members for x in posterior.data]
        )
        log_constants = [
            posterior.log_prior(member) + row.sum() - posterior.log_posterior(member)
            for member, row in zip(members, log_probs.reshape(len(members), -1), strict=True)
        ]
        return is_equal(*log_constants)  # the evidence, which is the same for every member

    assert_property(
        case,
        "conjugate-update",
        generate_updates(get_operation_parameterization(case.operation), case.dtype),
        is_satisfied,
    )


@pytest.mark.cumulant(
    *get_operation_names(LOG_PARTITION, families=filter_families(lambda family: family.conjugate)),
    subjects=ALL_SUBJECTS,
)
def test_prior_equals_its_conjugate_family_after_change_of_variables(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, update: UpdateExample) -> bool:
        posterior, members = update
        log_partitions = read.read_points([member.point for member in members])
        nu, kappa = posterior.compute_hyperparameters()
        conjugate = posterior.to_member(
            get_parameterization(bayes.get_conjugate(posterior.centre.family).family, "")
        )
        log_constants = [
            nu @ member.eta
            - kappa * a
            - bayes.log_jacobian(member)
            - conjugate.log_prob(bayes.compute_prior_variable(member))
            for member, (a,) in zip(members, log_partitions, strict=True)
        ]
        return is_equal(*log_constants)  # the prior's normalizer

    assert_property(
        case,
        "conjugate-jacobian",
        generate_updates(get_operation_parameterization(case.operation), case.dtype),
        is_satisfied,
    )


@pytest.mark.cumulant(
    *get_operation_names("log_prob", families=bayes.group_families_by_prior()),
    subjects=ALL_SUBJECTS,
)
def test_prior_times_likelihood_normalized_is_the_posterior(case: PropertyCase) -> None:
    def is_satisfied(
        read: IntervalReader, example: tuple[ConjugatePosterior, FamilyMember, Enclosure]
    ) -> bool:
        posterior, member, log_evidence = example
        exact, variable = (
            posterior.to_member(get_operation_parameterization(case.operation)),
            bayes.compute_prior_variable(member),
        )
        *parameters, x = round_point((*exact.parameters, variable), case.dtype)
        actual = read(*parameters, x)
        # Remove the effect of rounding the subject's arguments.
        rounding = exact.log_prob(variable) - replace(exact, parameters=(*parameters,)).log_prob(x)
        return is_equal(
            actual + rounding,
            posterior.log_joint(member) - log_evidence - bayes.log_jacobian(member),
        )

    assert_property(case, "posterior", get_posteriors(case), is_satisfied)


@pytest.mark.cumulant(
    *get_operation_names("log_prob", families=("negative_binomial",)), subjects=ALL_SUBJECTS
)
def test_a_poisson_with_a_gamma_rate_is_negative_binomial(case: PropertyCase) -> None:
    def is_satisfied(read: IntervalReader, example: tuple[Point, Enclosure]) -> bool:
        point, mixture = example
        return is_equal(read(*point), mixture)

    assert_property(case, "gamma-poisson", get_gamma_poisson_mixtures(case), is_satisfied)
