"""Examples from the `everyday` regime that each need a sum, an integral or a fit."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis import strategies as st

from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.counterexamples import draw_examples
from cumulant.harness.property_testing.family_examples import (
    EVERYDAY,
    UpdateExample,
    draw_observations,
    generate_members,
    generate_updates,
)
from cumulant.harness.property_testing.table_cache import load_or_compute
from cumulant.reference import OPERATIONS, UndecidedError, evaluate
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.regimes import Point
from cumulant.reference.families import Family, get_operation_name
from cumulant.reference.identities import bayes, fitting
from cumulant.reference.identities.bayes import ConjugatePosterior
from cumulant.reference.identities.enclosures import Enclosure, create_enclosure, unflatten_like
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    Parameterization,
    get_operation_parameterization,
    get_parameterization,
)
from cumulant.reference.identities.sums import (
    SummedCumulants,
    decode_table,
    integrate_cumulants,
    integrate_moments,
)

T = TypeVar("T")
_SAMPLE_SIZE = 8  # observations per fit
_OVERSAMPLING = 3  # examples drawn per example used, since some are undecided


class SummedMember(NamedTuple):
    """A member of a family, with its cumulants computed by summation or integration."""

    member: FamilyMember
    sums: SummedCumulants

    def __repr__(self) -> str:
        return repr(self.member)


def get_summed_members(case: PropertyCase) -> list[SummedMember]:
    """Return members of the family of `case`, with their sums."""
    return _compute_decided(
        _sum_member, _draw_members(*_get_cache_key(case)), _get_example_count(case)
    )


def get_summed_pairs(case: PropertyCase) -> list[tuple[SummedMember, SummedMember]]:
    """Return pairs of adjacent members for `case` that share their fixed parameters."""

    def create_pair(k: int) -> tuple[SummedMember, SummedMember]:
        return members[k - 1], _sum_member(
            replace(members[k].member, fixed=members[k - 1].member.fixed)
        )

    members = get_summed_members(case)
    return _compute_decided(create_pair, range(len(members)), len(members))


def get_summed_moments(case: PropertyCase) -> list[tuple[FamilyMember, Enclosure]]:
    """Return members for `case`, each with a row of means and a row of variances."""

    def integrate_member(member: FamilyMember) -> tuple[FamilyMember, Enclosure]:
        table = _load_or_compute(member.family, integrate_moments, member)
        return member, decode_table(table).reshape(2, -1)

    return _compute_decided(
        integrate_member, _draw_members(*_get_cache_key(case)), 1 + _get_example_count(case) // 4
    )


def get_fits(case: PropertyCase) -> list[tuple[Point, Enclosure]]:
    """Return maximum-likelihood points for `case`, each with its expected mean statistic."""
    return _compute_fits(*_get_cache_key(case))


def get_posteriors(case: PropertyCase) -> list[tuple[ConjugatePosterior, FamilyMember, Enclosure]]:
    """Return (posterior, member, log-evidence) for families whose prior is that of `case`."""
    families = bayes.group_families_by_prior()[
        get_operation_parameterization(case.operation).family.name
    ]
    example_count = 1 + _get_example_count(case) // len(families)
    return [
        example
        for family in families
        for example in _compute_posteriors(family, case.dtype, example_count)
    ]


def get_gamma_poisson_mixtures(case: PropertyCase) -> list[tuple[Point, Enclosure]]:
    """Return points of the negative binomial `case`, with the mixture's log-probability."""

    def integrate_mixture(seed: int) -> tuple[Point, Enclosure]:
        (count,) = draw_observations(member := members[seed], case.dtype, seed, 1)
        table = _load_or_compute(member.family, bayes.integrate_gamma_poisson, member, count)
        return (*member.point, count), decode_table(table)

    members = _draw_members(*_get_cache_key(case))
    return _compute_decided(integrate_mixture, range(len(members)), _get_example_count(case))


def _get_example_count(case: PropertyCase) -> int:
    """Return how many of these expensive examples `case` uses."""
    return case.profile.example_count // 2


def _get_cache_key(case: PropertyCase) -> tuple[Parameterization, FloatFormat, int]:
    """Return the parameterization, dtype and example count of `case`."""
    return get_operation_parameterization(case.operation), case.dtype, _get_example_count(case)


def _draw_interleaved(examples: st.SearchStrategy[T], example_count: int) -> list[T]:
    """Return over `example_count` of `examples`, interleaved since adjacent draws are similar."""
    drawn = draw_examples(examples, _OVERSAMPLING * example_count)
    return [example for start in range(_OVERSAMPLING) for example in drawn[start::_OVERSAMPLING]]


@functools.cache
def _draw_members(
    parameterization: Parameterization, dtype: FloatFormat, example_count: int
) -> list[FamilyMember]:
    """Return candidates for `example_count` everyday members in `parameterization`."""
    return _draw_interleaved(generate_members(parameterization, dtype, EVERYDAY), example_count)


def _compute_decided(
    compute: Callable[[Any], T], items: Sequence[Any], example_count: int
) -> list[T]:
    """Return the first `example_count` results of `compute` on `items` that are decided."""
    results: list[T] = []
    for item in items:
        if len(results) < example_count:
            with contextlib.suppress(UndecidedError):
                results.append(compute(item))
    return results


def _sum_member(member: FamilyMember) -> SummedMember:
    """Return `member` with its sums."""
    return SummedMember(
        member,
        SummedCumulants.from_table(
            member, _load_or_compute(member.family, integrate_cumulants, member)
        ),
    )


@functools.cache
def _compute_fits(
    parameterization: Parameterization, dtype: FloatFormat, example_count: int
) -> list[tuple[Point, Enclosure]]:
    """Return `example_count` fits to observations of members in `parameterization`."""
    name, members = (
        get_operation_name(parameterization.family, LOG_PARTITION),
        _draw_members(parameterization, dtype, example_count),
    )

    def fit_observations(seed: int) -> tuple[Point, Enclosure]:
        data = draw_observations(start := members[seed], dtype, seed, _SAMPLE_SIZE)
        eta = dtype.round(
            _load_or_compute(start.family, fitting.fit_natural_parameters, start, data)
        )
        point = replace(start, parameters=unflatten_like(start.parameters, eta.tolist())).point
        if violation := OPERATIONS[name].find_domain_violation(point):
            raise UndecidedError(f"after rounding, {violation}")
        hessian = np.array(evaluate(name, *point, order=2), dtype=float).reshape(len(eta), -1)
        rounding_error = abs(hessian) @ (dtype.ulp(eta) + 2 * fitting.FIT_TOLERANCE)
        return point, create_enclosure(sum(map(start.statistic, data)) / len(data), rounding_error)

    return _compute_decided(fit_observations, range(len(members)), example_count)


@functools.cache
def _compute_posteriors(
    family: Family, dtype: FloatFormat, example_count: int
) -> list[tuple[ConjugatePosterior, FamilyMember, Enclosure]]:
    """Return `example_count` posteriors of `family`, each with a member and the log-evidence."""

    def integrate_evidence(
        update: UpdateExample,
    ) -> tuple[ConjugatePosterior, FamilyMember, Enclosure]:
        posterior, (member, _) = update
        return (
            posterior,
            member,
            decode_table(_load_or_compute(family, bayes.integrate_log_evidence, posterior))[0],
        )

    return _compute_decided(
        integrate_evidence,
        _draw_interleaved(
            generate_updates(get_parameterization(family.name), dtype), example_count
        ),
        example_count,
    )


def _load_or_compute(family: Family, compute: Callable[..., Floats], *arguments: Any) -> Floats:
    """Return `compute(*arguments)` for `family`, cached."""
    fingerprint = OPERATIONS[get_operation_name(family, LOG_PARTITION)].fingerprint
    return load_or_compute(fingerprint, compute, *arguments)
