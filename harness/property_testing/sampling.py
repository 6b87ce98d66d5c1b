"""Compares categorical sampling on a framework's random generator with softmax(z/T).

A class wins a draw if it has the largest perturbed score. Each class's wins must lie in an exact
binomial interval. The intervals of one cell share `FALSE_ALARM_RATE`, which bounds the probability
that a correct generator fails the cell.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

from cumulant.harness.backends import BACKENDS
from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.codegen.program import format_function
from cumulant.harness.codegen.reproducer import confirm_reproducer, generate_assertion
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.invocation import run_statements
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.counterexamples import find_counterexample
from cumulant.harness.property_testing.model_strategies import SamplingExample
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.harness.property_testing.suite import get_plans
from cumulant.reference import OPERATIONS, evaluate
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reports.schema.results import Band, Cell, Evidence, Witness
from cumulant.reports.schema.verdicts import Verdict

DRAW_COUNT = 2**17
FALSE_ALARM_RATE = 1e-6

# The noise of each method, and the scores of which the largest wins.
_METHODS = {
    "gumbel_max": ("gumbel", "z + temperature * noise"),
    "exponential_race": ("exponential", "-noise / {exp}(z / temperature)"),
}


def create_sampling_cases(config: pytest.Config, operation: str) -> list[PropertyCase]:
    """Return an uncompiled case for each method and dtype, if `config` selects `operation`."""
    return [
        SamplingCase(
            plan,
            create_sampler(plan.framework, method),
            FORMATS[dtype],
            Mode.REVERSE,
            0,
            config.option.cumulant_strict,
        )
        for plan in get_plans(config)
        if operation in plan.operations and Mode.REVERSE in plan.modes
        for method, dtype in itertools.product(_METHODS, plan.dtypes)
    ]


def create_sampler(framework: str, method: str) -> Subject:
    """Return the subject that draws class indices in `framework` by `method`.

    Its code is a function of `z`, `temperature`, `seed` and `shape`.
    """
    backend, (noise, scores) = BACKENDS[framework], _METHODS[method]
    name, draw = backend.generators[noise]
    code = f"{draw}; {backend.vocabulary['argmax']}({scores.format(**backend.vocabulary)}, -1)"
    return Subject(name, "library", replace(OPERATIONS["softmax"], name=method), code)


def compute_win_bounds(probabilities: Floats, example_count: int) -> tuple[Floats, Floats]:
    """Return each class's least and greatest passing win count, in a cell of `example_count`."""
    from scipy.special import bdtr  # slow to import, and needed only when these tests run

    def find_quantile(probability: float) -> int:
        return bisect.bisect_left(
            range(DRAW_COUNT), tail, key=lambda wins: bdtr(wins, DRAW_COUNT, probability)
        )

    tail = FALSE_ALARM_RATE / (2 * example_count * len(probabilities))
    # Both ends are lower quantiles, of wins and of losses, as 1 − tail would be rounded.
    min_wins, min_losses = np.vectorize(find_quantile)([probabilities, 1 - probabilities])
    return min_wins, DRAW_COUNT - min_losses


class SampleStatistics(NamedTuple):
    """The class of one sample whose win count has the largest relative error."""

    ratio: float  # of its error to what is allowed
    witness: Witness


class SamplingCase(SubjectCase):
    """A case of a sampling method, tested by the frequencies of its draws."""

    def assert_softmax_frequencies(
        self, name: str, examples: st.SearchStrategy[SamplingExample]
    ) -> None:
        """Check the property `name`: the draws for each of `examples` follow the softmax."""
        self._property_name = name
        if self.dtype.bits == 16:
            reason = "16-bit scores tie so often that a correct generator would fail"
            self._record_cells([self._create_cell(0, Verdict.UNSUPPORTED, reason=reason)])
        else:
            self._record_cells([self._test_examples(examples)])
        self._report_outcome()

    def _test_examples(self, examples: st.SearchStrategy[SamplingExample]) -> Cell:
        """Return the cell for `examples`, with evidence if one fails."""
        statistics: dict[SamplingExample, SampleStatistics] = {}

        def find_failures(batch: Sequence[SamplingExample]) -> list[bool]:
            statistics.update((example, self._draw_sample(example)) for example in batch)
            return [statistics[example].ratio > 1 for example in batch]

        try:
            example = find_counterexample(examples, find_failures, self.profile.example_count)
        except _GeneratorError as error:
            return self._create_cell(0, Verdict.CRASHED, reason=str(error))
        worst = max(statistics.values(), key=lambda sample: sample.ratio)
        verdict = Verdict.ACCURATE if example is None else Verdict.WRONG
        band = Band(f"{DRAW_COUNT} draws", verdict, round(worst.ratio, 3))
        cell = self._create_cell(0, verdict, points=len(statistics), bands=[band])
        if example is not None:
            failing = [item for item, sample in statistics.items() if sample.ratio > 1]
            columns = zip(SamplingExample._fields, zip(*failing, strict=True), strict=True)
            cell.ulps = worst.witness.ulps
            cell.evidence = Evidence(
                simplest=statistics[example].witness,
                worst=worst.witness,
                failing_points=len(failing),
                failing_range={name: (float(np.min(x)), float(np.max(x))) for name, x in columns},
                reproducer=self._create_reproducer(example, statistics[example].witness),
            )
        return cell

    def _draw_sample(self, example: SamplingExample) -> SampleStatistics:
        """Draw the sample for `example`, and return its worst class."""
        case, backend = self._case, self._case.backend
        try:
            namespace = run_statements(case, self._generate_script(example), {**backend.namespace})
            winners, _ = backend.read_array(namespace["winners"])
        except Exception as error:
            raise _GeneratorError(summarize_exception(error)) from error
        wins = np.equal.outer(np.arange(len(example.z)), winners).sum(axis=1)
        exact = evaluate("softmax", np.divide(example.z, example.temperature))
        probabilities = np.array(exact, dtype=np.float64)
        min_wins, max_wins = compute_win_bounds(probabilities, self.profile.example_count)
        errors = wins / DRAW_COUNT - probabilities
        # Half a win past the last acceptable count, so that no rounding decides.
        edges = np.where(errors > 0, max_wins + 0.5, min_wins - 0.5)
        allowed = np.abs(edges / DRAW_COUNT - probabilities)
        k = int((ratios := np.abs(errors) / allowed).argmax())
        witness = Witness(
            arguments=(list(example.z), example.temperature, float(example.seed)),
            index=(k,),
            expected=float(probabilities[k]),
            got=float(wins[k] / DRAW_COUNT),
            allowed=float(allowed[k]),
            ulps=round(float(abs(errors[k]) / self.dtype.ulp(probabilities[k])), 0),
            rows=DRAW_COUNT,
            position=0,
            layout="plain",
        )
        return SampleStatistics(float(ratios[k]), witness)

    def _generate_script(self, example: SamplingExample) -> str:
        """Return source code that assigns the draws for `example` to `winners`."""
        *lines, result = self._subject.code.split("; ")
        body = "\n".join([*lines, f"return {result}"])
        function = format_function("f", ("z", "temperature", "seed", "shape"), body)
        z = self._case.backend.generate_array(repr([list(example.z)]), self.dtype.name)
        return (
            f"{function}\n\n"
            f"z = {z}\n"
            f"winners = f(z, {example.temperature}, {example.seed}, {DRAW_COUNT, len(example.z)})\n"
        )

    def _create_reproducer(self, example: SamplingExample, witness: Witness) -> str | None:
        """Return a script for `witness` at `example`, or None if the failure does not repeat."""
        backend, (k,) = self._case.backend, witness.index
        win_count = f"{backend.vocabulary['count']}(winners == {k})"
        source, call = self._generate_script(example).split("\n\n")
        actual = f"actual = {backend.generate_scalar(win_count)} / {DRAW_COUNT}"
        statements = [*call.splitlines(), actual]
        assertion = generate_assertion(witness.got, witness.expected, witness.allowed)
        namespace = run_statements(self._case, source, {**backend.namespace})
        with self._case.enter_context():
            return confirm_reproducer(backend, self.dtype, source, namespace, statements, assertion)


class _GeneratorError(BaseException):
    """Stops a search. Hypothesis would treat an Exception as a failure and shrink it."""
