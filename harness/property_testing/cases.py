"""A property case is a subject, or the oracle, in one dtype, mode and order."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
import pytest

from cumulant.harness.core.batch import ROW_COUNT, Batch, Ints
from cumulant.harness.core.profiles import Profile
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.harness.oracle.table import ExpectedValues, OracleTable
from cumulant.harness.property_testing.counterexamples import Examples, find_counterexample
from cumulant.harness.property_testing.results import PointResult
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import Point

T = TypeVar("T")


class _ExampleSkipped(Exception):
    """The example is not counted: the subject cannot express it, or the framework flushes it."""


class _PointsPending(Exception):
    """A predicate requested `points` at `order`, which are computed later in one batch."""

    def __init__(self, order: int, points: list[Point]) -> None:
        self.order, self.points = order, points


class PropertyCase:
    """Evaluates `operation` in `dtype` at `order` for predicates, in batches of examples."""

    def __init__(
        self, operation: Operation, dtype: FloatFormat, order: int, profile: Profile
    ) -> None:
        self.operation, self.dtype, self.order, self.profile = operation, dtype, order, profile
        self._results: dict[tuple[int, bytes], PointResult | None] = {}
        self._orders = {order}  # that the predicate has requested
        self._example_points: list[Point] = []
        self._points: list[Point] = []  # of every example that was judged
        self._failing_points: list[Point] = []

    @property
    def shrinks_failures(self) -> bool:
        """Whether a failing example is simplified."""
        return True

    def __call__(self, *point: Any) -> PointResult:
        """Return the result at `point`, at this case's order."""
        return self.get_results([point], self.order)[0]

    def get_results(self, points: Sequence[Point], order: int) -> list[PointResult]:
        """Return the results at `points` for `order`, which is at most this case's order."""
        self._example_points += points
        self._orders.add(order)
        keys = [(order, self._get_point_key(point)) for point in points]
        if missing := [
            point for point, key in zip(points, keys, strict=True) if key not in self._results
        ]:
            raise _PointsPending(order, missing)
        return [self._results[key] or self.skip_example() for key in keys]

    def skip_example(self) -> NoReturn:
        """Stop evaluating the predicate on the current example, which is not counted."""
        raise _ExampleSkipped

    def skip_undecided(self, name: str, reason: str) -> NoReturn:
        """Skip the property `name`, which has no expected value because of `reason`."""
        pytest.skip(f"undecided: {reason}")

    def create_control(self, control: Operation) -> Self:
        """Return a case like this one for `control`, an operation outside the catalogue."""
        raise NotImplementedError

    def assert_rejected(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        """Fail unless accurate results violate `predicate` on one of `examples`."""

        def is_satisfied(example: T) -> bool:
            return bool(np.all(predicate(example))) or not all(
                result.is_accurate
                for result in self.get_results(self._example_points.copy(), self.order)
            )

        if self._find_counterexample(examples, is_satisfied) is None:
            pytest.fail(f"{name} found no counterexample for {self}, which violates it")

    def assert_property(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        """Check that `predicate`, the property `name`, is true for `examples`."""
        raise NotImplementedError

    def take_results(self) -> str | None:
        """Return the measured cells as the JSON of a `Results`, or None, and clear them."""
        return None

    def _evaluate_batch(self, batch: Batch) -> Iterable[tuple[Ints, ExpectedValues, Floats]]:
        """Return groups of judged indices of `batch`, with their expected and actual rows."""
        raise NotImplementedError

    def _get_point_key(self, point: Point) -> bytes:
        """Return the bytes of `point` after rounding to this case's dtype."""
        return self.dtype.round(np.hstack(point)).tobytes()

    def _create_batches(self, points: list[Point], regime: str) -> list[Batch]:
        """Return `points` as batches in `regime`, of one shape so that they share compilations."""
        batches = create_point_batches(
            self.operation, self.dtype, points, self.order, regime, one_band=True
        )
        return [replace(batch, row_count=ROW_COUNT) for batch in batches]

    def _find_counterexample(
        self, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> T | None:
        """Return one of `examples` that violates `predicate`, or None."""
        return find_counterexample(
            examples,
            lambda batch: self._find_failures(batch, predicate),
            self.profile.example_count,
            shrinks=self.shrinks_failures,
        )

    def _find_failures(self, examples: Sequence[T], predicate: Callable[[T], Any]) -> list[bool]:
        """Return whether each of `examples` violates `predicate`.

        The predicate is restarted until all the points that it requests have been computed.
        """
        failures: dict[int, bool] = {}
        while len(failures) < len(examples):
            requested: dict[int, list[Point]] = {}  # by order
            for index in [index for index in range(len(examples)) if index not in failures]:
                self._example_points = []
                try:
                    with np.errstate(all="ignore"):
                        failures[index] = not np.all(predicate(examples[index]))
                except _PointsPending as pending:
                    requested.setdefault(pending.order, []).extend(pending.points)
                except _ExampleSkipped:
                    failures[index] = False
                else:
                    self._points += self._example_points
                    if failures[index]:
                        self._failing_points += self._example_points
            for order, points in requested.items():
                self._create_order_view(order)._compute_results(points)
        return [failures[index] for index in range(len(examples))]

    def _create_order_view(self, order: int) -> Self:
        """Return a view at `order` that shares this case's results and records."""
        view = copy.copy(self)
        view.order = order
        return view

    def _compute_results(self, points: list[Point]) -> None:
        """Evaluate `points` and store their results. A point that is not judged gets None."""
        self._results |= dict.fromkeys((self.order, self._get_point_key(point)) for point in points)
        for batch in self._create_batches(points, "generated"):
            for indices, expected, actual in self._evaluate_batch(batch):
                for row, index in enumerate(indices):
                    result = PointResult(
                        self.dtype, expected.select_row(row), actual[row : row + 1]
                    )
                    self._results[self.order, batch.flat[index].tobytes()] = result


class OracleCase(PropertyCase):
    """The correctly rounded oracle. A property that it violates is a bug in Cumulant."""

    def __str__(self) -> str:
        return f"oracle-{self.operation.name}-{self.dtype.name}-order{self.order}"

    def assert_property(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        if (example := self._find_counterexample(examples, predicate)) is not None:
            pytest.fail(f"the oracle of {self.operation.name} violates {name} at {example}")
        if not self._points:
            pytest.fail(f"{name} judged no example of {self.operation.name}")

    def create_control(self, control: Operation) -> Self:
        return type(self)(control, self.dtype, self.order, self.profile)

    def _evaluate_batch(self, batch: Batch) -> Iterable[tuple[Ints, ExpectedValues, Floats]]:
        table, points = OracleTable(batch, self.order, use_cache=False), np.arange(len(batch))
        for index in points[table.undecided].tolist():
            pytest.fail(
                f"the oracle of {self.operation.name} is undecided at {batch.get_point(index)}"
            )
        expected = table.get_expected(self.order, is_forward=False, points=points)
        return [(points, expected, self.dtype.round(expected.high))]
