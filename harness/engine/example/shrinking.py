"""Reduces a failing input to the fewest entries and the simplest numbers that still fail."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cumulant.harness.core.derivative import Arrays
from cumulant.harness.core.hypothesis_search import find_example
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.diagnosis import MismatchExplainer
from cumulant.harness.engine.example.mismatch import ExampleSample, Mismatch, SubjectError
from cumulant.harness.engine.example.ties import is_isolated
from cumulant.harness.inputs.example.constraints import ArrayRole, find_masked_entries
from cumulant.harness.inputs.example.seeds import ONES
from cumulant.harness.oracle.graph import get_result_shapes
from cumulant.reference.core.names import InputError
from cumulant.reference.graph import Source

_SUBSET_SIZES = (2, 4, 16)
_MAX_SINGLE_INDICES = 8
_PERIOD = 16
_MAX_SHRUNK_ENTRIES = 24  # Hypothesis shrinks each entry of an input up to this size
_MAX_DRAWS = 100
_MAX_COMPARISONS = 80
_CLEAR_RATIO = 8  # a failure stays this clear, so that it reproduces on another processor


def shrink_mismatch(
    comparator: Comparator, explainer: MismatchExplainer, mismatch: Mismatch
) -> Mismatch:
    """Return a mismatch with the same result, verdict and cause at the simplest input found."""
    shrinker = _Shrinker(comparator, explainer, mismatch)
    if mismatch.sample.derivative.order:
        shrinker.try_sample(mismatch.sample._replace(seed_variant=ONES))
    shrinker.shrink_axes()
    shrinker.shrink_entries()
    return shrinker.best


class _Shrinker:
    def __init__(
        self, comparator: Comparator, explainer: MismatchExplainer, mismatch: Mismatch
    ) -> None:
        self.comparator, self.explainer, self.best = comparator, explainer, mismatch
        self.cause: tuple[str, Source] | None = None  # kept once the input is small
        self.constraints = comparator.constraints.arrays
        self.min_ratio = min(mismatch.ratio / 2, _CLEAR_RATIO)
        self.is_isolated = is_isolated(comparator, mismatch)
        self.example = comparator.example  # cut to the shapes of `best`
        self.is_example = mismatch.sample.values is comparator.example
        self.class_counts = [self.find_class_count(index) for index in range(len(self.example))]

    @property
    def values(self) -> Arrays:
        return self.best.sample.values

    def find_class_count(self, index: int) -> int:
        """Return the length of the axis that the array at `index` may index, or 0."""
        constraint, labels = self.constraints[index], self.example[index]
        if constraint.role is ArrayRole.DISCRETE and labels.dtype.kind == "i" and labels.max() > 1:
            lengths = [n for array in self.example for n in array.shape if n not in labels.shape]
            return min((n for n in lengths if n > labels.max()), default=0)
        return constraint.class_count

    def find_failure(self, sample: ExampleSample) -> Mismatch | None:
        try:
            comparison = self.comparator.compare_sample(sample)
        except (SubjectError, InputError):
            return None
        failures = comparison.failures if comparison else []
        return next(
            (item for item in failures if item.result_index == self.best.result_index), None
        )

    def try_sample(self, sample: ExampleSample, control: Arrays | None = None) -> bool:
        """Keep `sample` if it fails alike, and the input `control`, if given, passes."""
        failure = self.comparator.constraints.accepts_values(sample.values) and self.find_failure(
            sample
        )
        if not failure or failure.verdict != self.best.verdict or failure.ratio < self.min_ratio:
            return False
        if control and self.find_failure(sample._replace(values=control)):
            return False
        if not self.is_isolated and is_isolated(self.comparator, failure):
            return False
        if self.cause and self.find_cause(failure) != self.cause:
            return False
        self.best = failure
        return True

    def find_cause(self, mismatch: Mismatch) -> tuple[str, Source] | None:
        loss = self.explainer.locate_loss(mismatch)
        return (loss.cause, loss.source) if loss else None

    def try_values(self, values: Arrays, control: Arrays | None = None) -> bool:
        return self.try_sample(self.best.sample._replace(values=values), control)

    def shrink_axes(self) -> None:
        """Axes of equal length are cut together, since they usually correspond."""
        pairs = list(zip(self.values, self.constraints, strict=True))
        fixed = {n for array, item in pairs if item.role is ArrayRole.FIXED for n in array.shape}
        axes = sorted((axis, n) for array, _ in pairs for axis, n in enumerate(array.shape))
        for length in dict.fromkeys(n for _, n in axes if n > 1 and n not in fixed):
            if any(self.try_indices(length, indices) for indices in self.generate_subsets(length)):
                continue
            # A blocked kernel needs long rows. Every second entry keeps their pattern.
            while length > 2 * _SUBSET_SIZES[-1]:
                indices = list(range((length - 1) % 2, length, 2))
                if not self.try_indices(length, indices):
                    break
                length = len(indices)

    def try_indices(self, length: int, indices: Sequence[int]) -> bool:
        example = self.select_indices(self.example, length, indices)
        # A function that assumes its shape fails at any input of another shape.
        control = None if self.is_example else example
        if not self.try_values(self.select_indices(self.values, length, indices), control):
            return False
        self.example = example
        self.class_counts = [len(indices) if n == length else n for n in self.class_counts]
        return True

    def generate_subsets(self, length: int) -> Iterator[list[int]]:
        """Yield growing sets of indices along the axes of `length`, likely causes first."""
        votes = Counter[int]()
        graph = self.comparator.oracle.get_graph(self.values)
        shape = get_result_shapes(graph, self.best.sample.derivative)[self.best.result_index]
        votes.update({k: 8 for k, n in zip(self.best.entry, shape, strict=True) if n == length})
        for array, item, count in zip(
            self.values, self.constraints, self.class_counts, strict=True
        ):
            if count == length:
                votes.update({int(label): 16 for label in array.flat[:4] if 0 <= label < length})
            for axis in (k for k, n in enumerate(array.shape) if n == length):
                rows = np.moveaxis(array, axis, 0).reshape(length, -1)
                if item.role.is_continuous:
                    highest = np.argsort(-rows.max(1), kind="stable")[:8].tolist()
                    lowest = np.argsort(rows.min(1), kind="stable")[:8].tolist()
                    votes.update({highest[0]: 3})
                    votes.update({lowest[0]: 2})
                    votes.update(highest + lowest)
        ranked = list(
            dict.fromkeys([*(k for k, _ in votes.most_common()), *range(min(length, 16))])
        )
        if length not in self.class_counts:
            yield from ([index] for index in ranked[:_MAX_SINGLE_INDICES])
        yield from (sorted(ranked[:size]) for size in _SUBSET_SIZES if size < length)

    def select_indices(self, values: Arrays, length: int, indices: Sequence[int]) -> Arrays:
        selected = []
        for array, item, count in zip(values, self.constraints, self.class_counts, strict=True):
            if count == length:
                positions = np.searchsorted(indices, array).clip(max=len(indices) - 1)
                array = np.where(array < 0, array, positions).astype(array.dtype)
            for axis in (k for k, n in enumerate(array.shape) if n == length):
                array = array.take(indices, axis)
            with np.errstate(all="ignore"):
                selected.append(item.project_values(array) if item.role.is_normalized else array)
        return tuple(selected)

    def shrink_entries(self) -> None:
        roles = (ArrayRole.REAL, ArrayRole.PROBABILITY, ArrayRole.COUNT)
        indices = [index for index, item in enumerate(self.constraints) if item.role in roles]
        for index in (index for index in indices if self.values[index].size > _MAX_SHRUNK_ENTRIES):
            array = self.values[index]
            is_masked = find_masked_entries(array)
            # A short period makes the reproducer's compressed array small.
            for period in (np.zeros(1), array[~is_masked][:_PERIOD]):
                simpler = np.where(is_masked, array, np.resize(period, array.shape))
                if self.try_values((*self.values[:index], simpler, *self.values[index + 1 :])):
                    break
        positions = [
            (index, k)
            for index in indices
            if self.values[index].size <= _MAX_SHRUNK_ENTRIES
            for k in range(self.values[index].size)
        ]
        if 0 < len(positions) <= _MAX_SHRUNK_ENTRIES:
            self.cause = self.find_cause(self.best)
            self.run_hypothesis(positions)

    def run_hypothesis(self, positions: Sequence[tuple[int, int]]) -> None:
        """Shrink the entries at `positions`, each an array's index and a flat index within it."""
        from hypothesis import strategies  # slow to import, and needed only after a failure

        original, initial = self.values, self.best
        ladders = [_list_simpler_numbers(float(original[i].flat[k])) for i, k in positions]
        failures: dict[tuple[float, ...], Mismatch | None] = {
            tuple(ladder[-1] for ladder in ladders): initial
        }

        def is_failing(numbers: tuple[float, ...]) -> bool:
            if numbers not in failures and len(failures) < _MAX_COMPARISONS:
                values = [array.copy() for array in original]
                for (index, k), number in zip(positions, numbers, strict=True):
                    values[index].flat[k] = self.constraints[index].project_values(np.array(number))
                failures[numbers] = self.best if self.try_values(tuple(values)) else None
            return failures.get(numbers) is not None

        def create_strategy(ladder: list[float]) -> strategies.SearchStrategy[float]:
            # Most draws give the original number, so the generation reaches the known failure.
            levels = strategies.sampled_from(range(8 * len(positions) * len(ladder)))
            return levels.map(lambda level: ladder[min(level, len(ladder) - 1)])

        strategy = strategies.tuples(*map(create_strategy, ladders))
        numbers = find_example(strategy, is_failing, _MAX_DRAWS)
        self.best = (failures[numbers] if numbers else None) or initial


def _list_simpler_numbers(number: float) -> list[float]:
    """Return replacements for `number`, from the simplest up to `number` itself."""
    if not number or not math.isfinite(number):
        return [number]
    exponent = math.floor(math.log10(abs(number)))
    if exponent >= 0:
        round_numbers = [m * 10.0**e for e in range(exponent + 1) for m in (1, 2, 5)]
        round_numbers = [value for value in round_numbers if value < abs(number)]
    else:
        round_numbers = [10.0**e for e in range(0, exponent, -1)]
    roundings = [float(f"{number:.{digit_count}g}") for digit_count in (1, 2, 4)]
    signed = [math.copysign(value, number) for value in round_numbers]
    return [x for x in dict.fromkeys([0.0, *signed, *roundings]) if x != number] + [number]
