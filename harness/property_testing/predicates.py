"""Predicates in interval arithmetic, whose only tolerance is the verdict rule's.

A result is read as the interval actual ± tolerance. A predicate computes with these intervals, and
is violated only if no numbers in them satisfy it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cumulant.harness.bindings.textbook import PLAIN
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.counterexamples import Examples
from cumulant.harness.property_testing.results import PointResult
from cumulant.harness.property_testing.suite import LIBRARY, ORACLE
from cumulant.reference.core.regimes import Point
from cumulant.reference.identities.enclosures import Enclosure, create_enclosure, get_endpoints, iv
from cumulant.reference.identities.parameterizations import FamilyMember

T = TypeVar("T")
IntervalPredicate: TypeAlias = Callable[["IntervalReader", T], bool]

ALL_SUBJECTS = (LIBRARY, PLAIN, ORACLE)


class _NonFiniteResult(Exception):
    """A result is NaN or infinite where the exact one is in range."""


class IntervalReader:
    """Reads results of `case` as intervals, with the conditioning term if `conditioned`."""

    def __init__(self, case: PropertyCase, *, conditioned: bool) -> None:
        self.case, self._conditioned = case, conditioned

    def __call__(self, *point: Any, order: int | None = None) -> Enclosure:
        """Return the flattened entries at `point` for `order`, by default the case's."""
        return self.read_points([point], order)[0]

    def read_points(self, points: Sequence[Point], order: int | None = None) -> Enclosure:
        """Return a row of flattened entries for each of `points`."""
        results = self.case.get_results(points, self.case.order if order is None else order)
        return np.array([self._enclose_result(result) for result in results])

    def _enclose_result(self, result: PointResult) -> Enclosure:
        """Return an interval for each entry of `result`."""
        if not np.all(abs(result.expected.high) <= result.dtype.max_value):
            self.case.skip_example()  # the exact result is undefined, or overflows
        if not np.isfinite(result.actual).all():
            raise _NonFiniteResult
        tolerance = result.compute_tolerance(conditioned=self._conditioned)
        return list(map(create_enclosure, result.actual.tolist(), tolerance.tolist()))


def assert_property(
    case: PropertyCase, name: str, examples: Examples[T], predicate: IntervalPredicate[T]
) -> None:
    """Check that `predicate`, the property `name`, is true for `examples` in `case`."""
    if isinstance(examples, Sequence) and not examples:
        case.skip_undecided(name, "no example has a computable sum, integral or fit")
    case.assert_property(name, examples, _bind_predicate(case, predicate))


def assert_rejected(
    case: PropertyCase, name: str, examples: Examples[T], predicate: IntervalPredicate[T]
) -> None:
    """Fail unless `case`, a control, violates `predicate` on one of `examples`."""
    case.assert_rejected(name, examples, _bind_predicate(case, predicate))


def _bind_predicate(case: PropertyCase, predicate: IntervalPredicate[T]) -> Callable[[T], bool]:
    """Return `predicate` as a function of one example. It tries the cheaper tolerance first."""

    def is_satisfied(example: T) -> bool:
        try:
            return any(
                predicate(IntervalReader(case, conditioned=conditioned), example)
                for conditioned in (False, True)
            )
        except _NonFiniteResult:
            return False

    return is_satisfied


def is_equal(left: Enclosure, right: Enclosure) -> bool:
    """Return whether the intervals `left` and `right` overlap in every entry."""
    return is_at_least(left, right) and is_at_least(right, left)


def is_at_least(left: Enclosure, right: Enclosure) -> bool:
    """Return whether `left` can be at least `right` in every entry."""
    differences = np.array(left, dtype=object) - np.array(right, dtype=object)
    return all(get_endpoints(iv.convert(entry))[1] >= 0 for entry in np.ravel(differences))


def reshape_square(entries: Enclosure) -> Enclosure:
    """Return the flattened `entries` as a square matrix."""
    return entries.reshape(math.isqrt(len(entries)), -1)


def find_flattest_direction(hessian: Enclosure) -> Enclosure:
    """Return the direction of least curvature of `hessian`, after diagonal scaling."""
    midpoints = np.array([[float(entry.mid) for entry in row] for row in hessian])
    scales = np.sqrt(np.maximum(abs(np.diag(midpoints)), np.finfo(float).tiny))
    # Beyond 1 it is indefinite anyway.
    scaled = np.clip(midpoints / scales / scales[:, None], -2, 2)
    vector = np.linalg.eigh(scaled + scaled.T)[1][:, 0] / scales
    return np.array([iv.mpf(entry) for entry in vector.tolist()])


def is_semidefinite(read: IntervalReader, point: Point) -> bool:
    """Return whether the Hessian that `read` computes at `point` is positive semidefinite."""
    hessian = reshape_square(read(*point))
    direction = find_flattest_direction(hessian)
    return is_at_least(direction @ hessian @ direction, 0) and is_at_least(np.diag(hessian), 0)


def matches_moments(read: IntervalReader, fit: tuple[Point, Enclosure]) -> bool:
    """Return whether ∇A at the point of `fit` equals its average sufficient statistic."""
    point, average = fit
    return is_equal(read(*point), average)


def compute_relative_entropy(read: IntervalReader, member: FamilyMember) -> Enclosure:
    """Return −E log(p / h) = A − η·∇A at `member`, where `read` computes A."""
    return read(*member.point, order=0)[0] - member.eta @ read(*member.point, order=1)


def compute_divergence(
    read: IntervalReader, first: FamilyMember, second: FamilyMember
) -> Enclosure:
    """Return KL(`first` ‖ `second`), where `read` computes either that or A."""
    if first.parameterization.form:
        return read(*first.parameters, *second.point)[0]
    (first_value,), (second_value,) = read.read_points([first.point, second.point], order=0)
    return second_value - first_value - (second.eta - first.eta) @ read(*first.point, order=1)
