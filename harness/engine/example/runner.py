"""Runs the recipes of an example, and sorts the mismatches into failures and advisories."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cumulant.harness.core.derivative import Arrays, Derivative
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.mismatch import ExampleSample, Mismatch, SubjectError
from cumulant.harness.engine.example.ties import is_at_rounded_tie, is_isolated
from cumulant.harness.inputs.example.constraints import ArrayRole, find_masked_entries
from cumulant.harness.inputs.example.recipes import Recipe, RecipeType
from cumulant.harness.inputs.example.transforms import Scale, Shift
from cumulant.reports.schema.verdicts import Verdict

_MAX_FAILURES_PER_BAND = 3
_EXPONENTIAL_GROWTH = 2.0**64  # no polynomial of low degree reaches it
_MAX_INVARIANT_GROWTH = 16
_INVARIANCE_TOLERANCE = 0.01
_MAX_EXPONENT = 20  # the largest plausible magnitude of a logarithm of a scale or a ratio


class RecipeMismatch(NamedTuple):
    """A mismatch at the input of `recipe`. `excuse` says why it is no failure, if it is none."""

    recipe: Recipe
    mismatch: Mismatch
    excuse: str | None = None


@dataclass
class DerivativeOutcome:
    """What the recipes gave for one derivative."""

    derivative: Derivative
    judged: dict[Recipe, float] = field(default_factory=dict)  # with the largest error ratio
    skipped: Counter[str] = field(default_factory=Counter)  # by band
    failures: list[RecipeMismatch] = field(default_factory=list)
    advisories: list[RecipeMismatch] = field(default_factory=list)
    least_precise: RecipeMismatch | None = None
    crash: tuple[Recipe, BaseException] | None = None  # the first

    def needs_recipe(self, recipe: Recipe) -> bool:
        """Return whether `recipe` can add anything. A band stops once its fault is established."""
        if recipe.seed_variant and not self.derivative.order:
            return False
        if not recipe.is_expected:
            return not self.failures and not self.advisories
        verdicts = [
            item.mismatch.verdict for item in self.failures if item.recipe.type is recipe.type
        ]
        return len(verdicts) < _MAX_FAILURES_PER_BAND and Verdict.NONFINITE not in verdicts


class RecipeRunner:
    """Compares the function of `comparator` with its oracle at the inputs of recipes."""

    def __init__(self, comparator: Comparator) -> None:
        self._comparator = comparator
        self._is_exponent = functools.cache(self._detect_exponent)

    def run_recipes(
        self, recipes: Iterable[Recipe], derivatives: Sequence[Derivative]
    ) -> list[DerivativeOutcome]:
        """Return the outcome of each of `derivatives`. One input is held in memory at a time."""
        comparator = self._comparator
        outcomes = [DerivativeOutcome(derivative) for derivative in derivatives]
        for recipe in recipes:
            values = recipe.derive_values(comparator.example, comparator.constraints)
            if values is None or (recipe.steps and _are_equal(values, comparator.example)):
                continue
            for outcome in outcomes:
                if outcome.needs_recipe(recipe):
                    self._run_recipe(recipe, values, outcome)
        return outcomes

    def _run_recipe(self, recipe: Recipe, values: Arrays, outcome: DerivativeOutcome) -> None:
        sample = ExampleSample(values, outcome.derivative, recipe.seed_variant)
        try:
            comparison = self._comparator.compare_all_sizes(sample)
        except SubjectError as error:
            # The inferred number of classes may be too large.
            is_guess = recipe.type is RecipeType.LABELS and isinstance(error.__cause__, IndexError)
            if not outcome.crash and not is_guess and not self._excuse_input(recipe, sample):
                outcome.crash = recipe, error.__cause__ or error
            comparison = None
        if not comparison:
            outcome.skipped[recipe.type.value] += 1
            return
        outcome.judged[recipe] = comparison.ratio
        for mismatch in comparison.failures:
            if is_at_rounded_tie(self._comparator, mismatch):  # either outcome is right
                continue
            excuse = self._excuse_input(recipe, sample) or self._excuse_mismatch(recipe, mismatch)
            mismatches = outcome.advisories if excuse else outcome.failures
            mismatches.append(RecipeMismatch(recipe, mismatch, excuse))
        known, candidate = outcome.least_precise, comparison.least_precise
        # Equal seeds often make a derivative a sum that cancels, which no code keeps precise.
        candidate = None if recipe.seed_variant else candidate
        is_less_precise = candidate and (not known or candidate.ulps > known.mismatch.ulps)
        if candidate and recipe.is_expected and is_less_precise and not comparison.failures:
            outcome.least_precise = RecipeMismatch(recipe, candidate)

    def _excuse_input(self, recipe: Recipe, sample: ExampleSample) -> str | None:
        """Return why the example gives no reason to expect the input of `sample`, or None."""
        comparator = self._comparator
        # An exponent, such as a log-variance, is seldom large, except at a padded position.
        for step in recipe.steps if recipe.type is not RecipeType.MASKED else ():
            is_shift = isinstance(step, Shift) and len(step.indices) <= 2
            if is_shift and not sample.derivative.order:
                continue
            for index in step.indices:
                limit = max(_MAX_EXPONENT, 2 * np.abs(comparator.example[index]).max())
                is_large = np.abs(sample.values[index]).max() > limit and self._is_exponent(index)
                if is_large and not (is_shift and self._is_invariant(sample.values)):
                    name = comparator.subject.signature.names[index]
                    return f"the result grows exponentially in {name}, so it is seldom this large"
        if recipe.is_expected:
            return None
        is_label = recipe.type is RecipeType.LABELS
        return f"the example has no {'ignored label' if is_label else 'masked entry'}"

    def _is_invariant(self, values: Arrays) -> bool:
        """Return whether the exact outputs at `values` are about those at the example."""
        comparator = self._comparator
        expected, actual = map(comparator.compute_outputs, (comparator.example, values))
        pairs = zip(actual or (), expected or (), strict=False)
        return all(np.allclose(*pair, rtol=_INVARIANCE_TOLERANCE, atol=0) for pair in pairs)

    def _detect_exponent(self, index: int) -> bool:
        """Return whether the exact result grows exponentially in the array at `index`."""
        comparator = self._comparator
        constraint = comparator.constraints.arrays[index]
        if constraint.is_declared or constraint.role is not ArrayRole.REAL:
            return False
        for step in (Shift((index,), 100), Shift((index,), -100), Scale((index,), 64)):
            recipe = Recipe(RecipeType.LARGE, (step,))
            values = recipe.derive_values(comparator.example, comparator.constraints)
            for output in (values and comparator.compute_outputs(values)) or ():
                has_mask = find_masked_entries(comparator.example[index]).any()
                if ((output if has_mask else np.abs(output)) > _EXPONENTIAL_GROWTH).any():
                    return True
        return False

    def _excuse_mismatch(self, recipe: Recipe, mismatch: Mismatch) -> str | None:
        """Return why `mismatch` does not count although its input is expected, or None."""
        comparator, (values, derivative, _) = self._comparator, mismatch.sample
        if mismatch.verdict is Verdict.NONFINITE:
            if derivative.has_output_shape:
                return None
            constraint = comparator.constraints.arrays[derivative.variables[mismatch.result_index]]
            return "a target is seldom differentiated" if constraint.is_target else None
        if any(isinstance(step, Shift) and len(step.indices) > 1 for step in recipe.steps):
            criteria = comparator.get_criteria(ExampleSample(comparator.example, Derivative()))
            pairs = zip(comparator.compute_outputs(values) or (), criteria, strict=False)
            if any((np.abs(x) > _MAX_INVARIANT_GROWTH * item.scale).any() for x, item in pairs):
                return "a common offset changes the result, so it is unlikely"
        if recipe.steps and is_isolated(comparator, mismatch):
            return "only an exact tie is affected, and the example has none"
        return None


def _are_equal(first: Arrays, second: Arrays) -> bool:
    return all(a is b or np.array_equal(a, b) for a, b in zip(first, second, strict=True))
