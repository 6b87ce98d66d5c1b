"""A member's mass and cumulants, by summing or integrating h(x)·exp(η·T(x)) over the support."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import MAX_ORDER, PerturbationType
from cumulant.reference.core.precision import Real, UndecidedError
from cumulant.reference.core.regimes import Point
from cumulant.reference.families import Family
from cumulant.reference.identities import quadrature
from cumulant.reference.identities.enclosures import (
    PRECISION,
    Enclosure,
    create_enclosure,
    evaluate_formula,
    iv,
)
from cumulant.reference.identities.parameterizations import (
    FamilyMember,
    compute_statistic_and_log_base,
    flatten_point,
    get_max_entry,
)
from cumulant.reference.identities.quadrature import QUADRATURE_ERROR, Integrand, WeightedNode

_ROUNDING = 2.0**-96  # bounds the rounding at the working precision and to two float64s
_MAX_VECTORS = 10_000


@dataclass(frozen=True)
class SummedCumulants:
    """The cumulants and the entropy of a member, computed by summation or quadrature."""

    cumulants: Sequence[Enclosure]  # of T, flattened and indexed by order; order 0 is the log-mass
    mean_log_base: Enclosure
    entropy: Enclosure
    # The change in entropy relative to h under a perturbation that preserves E T.
    perturbed_entropy_gain: Enclosure

    @classmethod
    def from_table(cls, member: FamilyMember, table: Floats) -> "SummedCumulants":
        """Decode `table`, the result of `integrate_cumulants(member)`."""
        size, numbers = len(member.eta), decode_table(table)
        starts = itertools.accumulate(size**order for order in range(MAX_ORDER + 1))
        *cumulants, (mean_log_base, entropy_gain) = np.split(numbers, list(starts))
        entropy = cumulants[0][0] - member.eta @ cumulants[1] - mean_log_base
        return cls(cumulants, mean_log_base, entropy, entropy_gain)

    @property
    def covariance(self) -> Enclosure:
        return self.cumulants[2].reshape(len(self.cumulants[1]), -1)


def integrate_cumulants(member: FamilyMember) -> Floats:
    """Return the table of the cumulants of `member`, for `SummedCumulants.from_table`."""
    with mp.workprec(PRECISION):
        parts = _discretize_support(member, _create_kernel(member))
        values, errors = np.sum([_compute_cumulants(nodes) for nodes in parts], axis=0)
        gain = _compute_entropy_gain(parts[0], flatten_point(member.natural.parameters))
        return encode_table([*values, gain], [*errors, 0])


def integrate_moments(member: FamilyMember) -> Floats:
    """Return a table of the mean of each entry of x under `member`, then of each variance."""
    kernel, observation, length = _create_kernel(member), member.family.observation, member.length
    with mp.workprec(PRECISION):
        if observation.perturbation is PerturbationType.EXACT or observation.support.low < 0:
            (nodes,) = _discretize_support(
                member, lambda x: (kernel(x)[0], [*flatten_point((x,)), 0])
            )
            diagonal = range(1 + length, 1 + length + length**2, length + 1)
            return encode_table(*_compute_cumulants(nodes)[:, [*range(1, 1 + length), *diagonal]])

        # Each power has its own rule, because its mode may be far in the tail of the density.
        def compute_moment(entry: int, power: int) -> Real:
            def evaluate_tilted(x: Any) -> WeightedNode:
                return kernel(x)[0] + power * mp.log(flatten_point((x,))[entry]), []

            return mp.exp(compute_log_mass(_discretize_support(member, evaluate_tilted)))

        powers = [[compute_moment(entry, power) for entry in range(length)] for power in (1, 2)]
        mean, square = np.array(powers) / compute_moment(0, 0)
        errors = [*(4 * QUADRATURE_ERROR * mean), *(12 * QUADRATURE_ERROR * square)]
        return encode_table([*mean, *(square - mean**2)], errors)


def compute_log_mass(parts: Sequence[Sequence[WeightedNode]]) -> Real:
    """Return the logarithm of the product of the total weights of the independent `parts`."""
    return mp.fsum(mp.log(mp.fsum(mp.exp(node[0]) for node in nodes)) for nodes in parts)


def encode_table(values: Sequence[Real], errors: Sequence[float]) -> Floats:
    """Return a storable array with a row for each of `values`: two float64 parts and its error."""
    rows = zip(values, errors, strict=True)
    return np.array([(x, x - float(x), e + _ROUNDING * (1 + abs(x))) for x, e in rows], dtype=float)


def decode_table(table: Floats) -> Enclosure:
    """Return an enclosure for each row of `table`, which `encode_table` created."""
    return np.array(
        [create_enclosure(iv.mpf(high) + low, error) for high, low, error in table.tolist()]
    )


@functools.lru_cache(maxsize=64)
def enumerate_support(family: Family, fixed: Point, length: int) -> list[Any] | None:
    """Return all observations of `family` for `fixed` and `length`, or None if too many."""
    observation, max_entry = family.observation, get_max_entry(family, fixed)
    if (
        observation.perturbation is not PerturbationType.EXACT
        or (max_entry + 1) ** length > _MAX_VECTORS
    ):
        return None
    counts = [float(count) for count in range(int(max_entry) + 1)]
    return list(_generate_vectors(family, counts, fixed, length)) if observation.vector else counts


def _generate_vectors(
    family: Family, counts: list[float], fixed: Point, length: int
) -> Iterator[Any]:
    """Yield the valid observations of `family` that have `length` entries from `counts`."""
    rule = family.observation.support.vector_constraint
    for x in map(list, itertools.product(counts, repeat=length)):
        if (not rule or rule[1](x)) and not family.find_observation_violation(x, *fixed):
            yield x


def _create_kernel(member: FamilyMember) -> Integrand:
    """Return the integrand log h + η·T of `member`, whose columns are T and log h."""
    eta = flatten_point(member.natural.parameters)

    def evaluate_kernel(x: Any) -> WeightedNode:
        key = tuple(x) if isinstance(x, list) else x
        columns = _compute_columns(member.family, key, member.fixed)
        return mp.fdot(eta, columns[:-1]) + columns[-1], columns

    return evaluate_kernel


@functools.lru_cache(maxsize=8192)  # members of a family of counts share their points
def _compute_columns(family: Family, x: Any, fixed: Point) -> list[Real]:
    """Return T(x) and log h(x) of `family` for `fixed`. A vector `x` is a tuple."""
    x = list(x) if isinstance(x, tuple) else x
    return evaluate_formula(compute_statistic_and_log_base, family, x, fixed)


def _discretize_support(member: FamilyMember, integrand: Integrand) -> list[list[WeightedNode]]:
    """Return the nodes of `integrand` for each independent part of an observation of `member`."""
    family, observation = member.family, member.family.observation
    if support := enumerate_support(family, member.fixed, member.length):
        return [list(map(integrand, support))]
    if observation.perturbation is PerturbationType.EXACT:
        if observation.vector:
            raise UndecidedError("there are too many vectors of counts to sum over")
        return [quadrature.discretize_counts(integrand, family.get_max_count(*member.fixed))]
    if not observation.vector:
        # T may have a kink at a fixed location, as Laplace's has.
        pairs = zip(family.fixed.values(), member.fixed, strict=True)
        breakpoints = [value for parameter, value in pairs if parameter is observation]
        return [quadrature.discretize_interval(integrand, observation.support, breakpoints)]
    if observation.support.vector_constraint and observation.support.high == 1:
        return quadrature.discretize_simplex(integrand, member.length)
    if math.isinf(observation.support.low) and math.isinf(observation.support.high):
        return [quadrature.discretize_space(integrand, member.length)]
    raise UndecidedError(f"there is no rule for vectors that are {observation.support.text}")


def _compute_cumulants(nodes: list[WeightedNode]) -> Any:
    """Return a row of the cumulants of T and E log h under `nodes`, and a row of error bounds.

    The sums use fixed-point integers, which NumPy multiplies faster than mpfs.
    """
    log_peak, unit = max(node[0] for node in nodes), 2**PRECISION
    weights = np.array([int(mp.exp(node[0] - log_peak) * unit) for node in nodes], dtype=object)
    columns = np.array([[int(x * unit) for x in node[1]] for node in nodes], dtype=object)
    mass = weights.sum()
    means = weights @ columns // mass
    offsets = columns - means
    deviations = ((weights @ offsets**4) / (mass * unit**4)).astype(float) ** 0.25

    statistic, deviation = offsets[:, :-1], deviations[:-1]
    second = (statistic.T * weights) @ statistic
    third = np.array([(statistic.T * (weights * column)) @ statistic for column in statistic.T])
    values = [
        log_peak + mp.log(mp.mpf(mass) / unit),
        *(mp.mpf(moment) / unit for moment in means[:-1]),
        *(mp.mpf(moment) / (mass * unit**2) for moment in second.flat),
        *(mp.mpf(moment) / (mass * unit**3) for moment in third.flat),
        mp.mpf(means[-1]) / unit,
    ]
    square = np.outer(deviation, deviation).ravel()
    scales = np.hstack([1, deviation, square, np.outer(deviation, square).ravel(), deviations[-1]])
    return np.array([values, QUADRATURE_ERROR * scales], dtype=object)


def _compute_entropy_gain(nodes: list[WeightedNode], eta: Any) -> Real:
    """Return the change in relative entropy at `eta` when mass moves between significant `nodes`.

    The perturbation preserves E T. If no such perturbation exists, as for a Bernoulli distribution,
    the result is 0.
    """
    log_mass = compute_log_mass([nodes])
    significant = [node for node in nodes if node[0] - log_mass > -10]
    p = np.array([math.exp(node[0] - log_mass) for node in significant])
    statistic = np.array([node[1][:-1] for node in significant], dtype=float)
    statistic -= p @ statistic
    basis = np.column_stack([np.ones(len(p)), statistic]) * np.sqrt(p)[:, None]
    direction = np.sqrt(p) * np.cos(np.arange(len(p)) ** 2)
    change = (direction - basis @ np.linalg.lstsq(basis, direction, rcond=1e-12)[0]) / np.sqrt(p)
    if (largest := abs(change).max()) < 2**-10:
        return mp.zero
    q = p * (1 + change / (2 * largest))
    return mp.mpf(-q @ np.log(q / p) - (q - p) @ statistic @ eta.astype(float))
