"""Hypothesis strategies for a family's members, observations and priors."""

import functools
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.strategies import generate_regime_points
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.regimes import Point, PointSampler
from cumulant.reference.families import get_operation_name
from cumulant.reference.families.regimes import create_member_regimes
from cumulant.reference.families.registry import create_arguments
from cumulant.reference.identities.bayes import ConjugatePosterior
from cumulant.reference.identities.parameterizations import (
    LOG_PARTITION,
    FamilyMember,
    Parameterization,
    get_operation_parameterization,
    get_parameterization,
)
from cumulant.reference.identities.sums import enumerate_support

# A posterior, and two members at which to evaluate it.
UpdateExample: TypeAlias = tuple[ConjugatePosterior, list[FamilyMember]]

EVERYDAY, SEEDS = ("everyday",), st.integers(0, 2**16)


@functools.cache
def generate_members(
    parameterization: Parameterization, dtype: FloatFormat, regimes: tuple[str, ...] = ()
) -> st.SearchStrategy[FamilyMember]:
    """Return a strategy for members in `parameterization`, from `regimes` or else all."""
    family, count = parameterization.family, len(parameterization.parameter_types)
    operation = replace(
        OPERATIONS[get_operation_name(family, LOG_PARTITION)],
        arguments=create_arguments(parameterization.parameter_types, family.fixed),
        regimes=(*create_member_regimes({**parameterization.parameter_types, **family.fixed}),),
    )
    points = generate_regime_points(operation, dtype, regimes)
    return points.map(lambda point: FamilyMember(parameterization, point[:count], point[count:]))


def generate_case_members(
    case: PropertyCase, regimes: tuple[str, ...] = ()
) -> st.SearchStrategy[FamilyMember]:
    """Return a strategy for members of the family of `case`, from `regimes` or else all."""
    return generate_members(get_operation_parameterization(case.operation), case.dtype, regimes)


@functools.cache
def generate_pairs(
    strategy: st.SearchStrategy[FamilyMember],
) -> st.SearchStrategy[tuple[FamilyMember, FamilyMember]]:
    """Return a strategy for two members from `strategy` with the same fixed parameters."""
    return st.builds(
        lambda first, other: (first, replace(other, fixed=first.fixed)), strategy, strategy
    )


def draw_observations(
    member: FamilyMember, dtype: FloatFormat, seed: int, size: int
) -> tuple[Any, ...]:
    """Return `size` ordinary points of the support of `member`. They are not a sample of it."""
    family, draw = member.family, PointSampler(str(seed), dtype, (1,) * member.length)
    if support := enumerate_support(family, member.fixed, member.length):
        return tuple(draw.sample_option(support) for _ in range(size))
    return round_point(
        tuple(family.draw_ordinary_observation(draw, *member.fixed) for _ in range(size)), dtype
    )


@functools.cache
def generate_updates(
    parameterization: Parameterization, dtype: FloatFormat
) -> st.SearchStrategy[UpdateExample]:
    """Return a strategy for a conjugate update and two members in `parameterization`."""

    def create_update(
        centre: FamilyMember, quarters: int, seed: int, size: int, *members: FamilyMember
    ) -> UpdateExample:
        posterior = ConjugatePosterior(
            centre, quarters / 4, draw_observations(centre, dtype, seed, size)
        )
        return posterior, [replace(member, fixed=centre.fixed) for member in members]

    centres = generate_members(get_parameterization(parameterization.family.name), dtype, EVERYDAY)
    strategy = generate_members(parameterization, dtype, EVERYDAY)
    return st.builds(
        create_update, centres, st.integers(2, 32), SEEDS, st.integers(1, 3), strategy, strategy
    )


def round_point(point: Point, dtype: FloatFormat) -> Point:
    """Return `point` rounded to `dtype`."""
    return tuple(dtype.round(np.array(value, dtype=float)).tolist() for value in point)
