"""Compares a function with its oracle at one input, for one derivative."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cumulant.harness.accuracy.significance import ResultCriterion, compute_row_maximum
from cumulant.harness.accuracy.verdict import (
    compute_error,
    create_accuracy_rule,
    get_working_format,
)
from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.engine.example.criteria import (
    NO_WORSE_FACTOR,
    ORACLE_MARGIN,
    compute_errors,
    create_criteria,
    create_oracle_tolerance,
    find_masked_results,
    raise_scale,
)
from cumulant.harness.engine.example.function import FlatFunction
from cumulant.harness.engine.example.mismatch import (
    ExampleSample,
    Mismatch,
    SampleComparison,
    SubjectError,
)
from cumulant.harness.inputs.example.constraints import ExampleConstraints
from cumulant.harness.inputs.example.neighbours import (
    PERTURBATION_COUNT,
    PERTURBATION_ULPS,
    compute_growth,
    create_neighbour,
    is_sensitivity_settled,
    perturb_values,
)
from cumulant.harness.inputs.example.seeds import SEED_FACTORS, create_seeds
from cumulant.harness.invocation import InvalidResultError
from cumulant.harness.oracle.graph import GraphOracle, get_result_shapes
from cumulant.reference.core.formats import FORMATS, FloatFormat, Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.graph import Tolerance

_MAX_REFINED_SIZE = 4096
_SCALE_TOLERANCE = Tolerance(2**-10, 2**-100)
_NEIGHBOUR_COUNT = 4


@dataclass
class Comparator:
    """Compares `subject` with `oracle`. `example` sets the scale of each result.

    `rtol` and `atol` are the user's. An error is excused where `no_worse_than` has a similar one.
    """

    subject: FlatFunction
    oracle: GraphOracle
    example: Arrays
    constraints: ExampleConstraints
    rtol: float | None = None
    atol: float | None = None
    no_worse_than: FlatFunction | None = None
    _criteria: dict[Derivative, list[ResultCriterion]] = field(default_factory=dict, init=False)
    _last_outputs: tuple[Arrays, list[Floats] | None] | None = field(default=None, init=False)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of the user's arrays."""
        return tuple(array.shape for array in self.example)

    def compare_all_sizes(self, sample: ExampleSample) -> SampleComparison | None:
        """As `compare_sample`, and at the full size too if `example` is a reduction."""
        return self.compare_sample(sample)

    def evaluate_example(self, derivative: Derivative) -> list[Floats | None]:
        """Return the subject's results for `derivative` at the example, or raise its error."""
        seeds = self.create_seeds(ExampleSample(self.example, derivative))
        return self.subject.compute_results(self.example, derivative, seeds)

    def compare_sample(self, sample: ExampleSample) -> SampleComparison | None:
        """Return the comparison at `sample`, or None if the exact result rules the input out.

        Raises SubjectError if the subject raises.
        """
        criteria = self.get_criteria(sample)
        with np.errstate(all="ignore"):
            if (exact := self.compute_judged_entries(sample, criteria)) is None:
                return None
            if sample.derivative.order:  # it may be far larger than at the example, as 1/x is
                criteria = list(map(raise_scale, criteria, exact))
            actual = self.call_function(self.subject, sample, exact)
            errors = compute_errors(criteria, actual, exact)
            if not sample.derivative.has_output_shape:  # a pole turns its whole row into NaN
                pairs = zip(errors, exact, strict=True)
                errors = [
                    np.where(np.isinf(e) & compute_row_maximum(np.isnan(x)), 0, e) for e, x in pairs
                ]
            significant = self._excuse_shared_errors(sample, criteria, exact, errors)
            for count, tolerances in enumerate(self._generate_tolerances(sample, criteria, exact)):
                ratios = [
                    e / tolerance for e, tolerance in zip(significant, tolerances, strict=True)
                ]
                ratio = max(float(np.fmax.reduce(array, None, initial=0)) for array in ratios)
                if is_sensitivity_settled(ratio, count):
                    break

            def select_entry(index: int, scores: Floats) -> Mismatch:
                entry = np.unravel_index(
                    np.where(np.isnan(scores), 0, scores).argmax(), scores.shape
                )
                expected, value, error, tolerance = (
                    float(x[index][entry]) for x in (exact, actual, errors, tolerances)
                )
                ulps = float(errors[index][entry] / criteria[index].dtype.ulp(expected))
                position = tuple(map(int, entry))
                return Mismatch(sample, index, position, expected, value, error, tolerance, ulps)

            indices = [index for index, array in enumerate(exact) if array.size]
            failures = [select_entry(i, ratios[i]) for i in indices if (ratios[i] > 1).any()]
            # An entry that underflows has no precision to lose.
            spacings = {i: criteria[i].dtype.ulp(exact[i]) + 2.0**-126 for i in indices}
            candidates = [select_entry(i, errors[i] / spacings[i]) for i in indices]
        return SampleComparison(failures, max(candidates, key=lambda item: item.ulps), ratio)

    def refine_mismatch(self, mismatch: Mismatch) -> Mismatch:
        """Return `mismatch` with its exact value refined for printing."""
        if mismatch.shapes:
            return mismatch
        sample = mismatch.sample
        # Float64 intervals usually give nine digits, and more cost seconds in a long row.
        is_long = sum(array.size for array in sample.values) > _MAX_REFINED_SIZE
        tiny = get_working_format(self.subject.precision).smallest_normal * 2.0**-30
        tolerance = self._create_entry_tolerance(mismatch, 2.0 ** (-32 if is_long else -55), tiny)
        exact = self.compute_exact_results(sample, tolerance)
        expected = float(exact[mismatch.result_index][mismatch.entry])
        if math.isnan(expected):  # undecided at the higher precision
            return mismatch
        dtype = self.get_criteria(sample)[mismatch.result_index].dtype
        with np.errstate(all="ignore"):
            error = float(compute_error(dtype, np.array(mismatch.actual), np.array(expected)))
        return mismatch._replace(
            expected=expected, error=error, ulps=error / float(dtype.ulp(expected))
        )

    def apply_accuracy_rule(self, mismatch: Mismatch) -> Mismatch:
        """Return `mismatch` with the tolerance that a catalogued operation would have."""
        dtype = self.subject.precision
        oracle_tolerance = self._create_entry_tolerance(
            mismatch, 0, mismatch.error / ORACLE_MARGIN**2
        )
        exact = self.compute_exact_results(mismatch.sample, oracle_tolerance)[mismatch.result_index]
        expected = float(exact[mismatch.entry])
        mismatch = mismatch._replace(expected=expected, error=abs(mismatch.actual - expected))
        perturbed = self._compute_perturbed_results(mismatch.sample, dtype, oracle_tolerance)
        changes = [
            abs(results[mismatch.result_index][mismatch.entry] - mismatch.expected)
            for results in itertools.islice(perturbed, PERTURBATION_COUNT)
        ]
        sensitivity = np.array(np.max(changes) / PERTURBATION_ULPS)
        criterion = ResultCriterion(create_accuracy_rule(dtype), dtype, 0, False)
        with np.errstate(all="ignore"):
            tolerance = criterion.compute_tolerance(np.array(mismatch.expected), sensitivity)
        return mismatch._replace(tolerance=float(tolerance))

    def compute_outputs(self, values: Arrays) -> list[Floats] | None:
        """Return the exact outputs, NaN where undefined, or None if the code rejects `values`."""
        if not self._last_outputs or self._last_outputs[0] is not values:
            sample = ExampleSample(values, Derivative())
            tolerance = create_oracle_tolerance(self.get_criteria(sample))
            try:
                self.oracle.get_graph(values)
            except InputError:
                raise
            except Exception:  # a validation of the arguments, which fails on exact values too
                self._last_outputs = values, None
            else:
                self._last_outputs = values, self.compute_exact_results(sample, tolerance)
        return self._last_outputs[1]

    def get_criteria(self, sample: ExampleSample) -> list[ResultCriterion]:
        """Return the criterion of each result of `sample`."""
        derivative = sample.derivative
        if derivative not in self._criteria:
            seeds = self.create_seeds(ExampleSample(self.example, derivative))
            results = self.oracle.compute_results(self.example, derivative, seeds, _SCALE_TOLERANCE)
            self._criteria[derivative] = create_criteria(
                self.subject, derivative, self.example, results, self.shapes, self.rtol, self.atol
            )
        factor = abs(SEED_FACTORS[sample.seed_variant]) if derivative.order else 1
        # The intermediates of stable code grow with its inputs, and so do their rounding errors.
        growth = compute_growth(sample.values, self.example)
        factor *= max(1, growth / 8)
        step_count = self._criteria[derivative][0].rule.step_count * max(1, growth / 64)
        return [
            replace(item, rule=replace(item.rule, step_count=step_count), scale=factor * item.scale)
            for item in self._criteria[derivative]
        ]

    def create_seeds(self, sample: ExampleSample) -> Seeds:
        """Return the seeds of `sample`."""
        shapes = [node.shape for node in self.oracle.get_graph(sample.values).outputs]
        values, derivative, variant = sample
        return create_seeds(values, self.constraints.arrays, shapes, derivative, variant)

    def create_mismatch_seeds(self, mismatch: Mismatch) -> Seeds:
        """Return the seeds with which `mismatch` was found."""
        return self.create_seeds(mismatch.sample)

    def call_function(
        self, function: FlatFunction, sample: ExampleSample, exact: Sequence[Floats]
    ) -> list[Floats]:
        """Return the results of `function` at `sample`, in the shapes of `exact`."""
        seeds = self.create_seeds(sample)
        try:
            results = function.compute_results(sample.values, sample.derivative, seeds)
            return [
                np.zeros(array.shape) if result is None else reshape_result(result, array.shape)
                for result, array in zip(results, exact, strict=True)
            ]
        except (Exception, SystemExit) as error:
            raise SubjectError from error

    def compute_exact_results(
        self, sample: ExampleSample, tolerance: Tolerance, values: Arrays | None = None
    ) -> list[Floats]:
        """Return the exact results of `sample`, or at `values` near it. NaN means undefined."""
        seeds, derivative = self.create_seeds(sample), sample.derivative
        results = self.oracle.compute_results(
            values or sample.values, derivative, seeds, tolerance, origin=sample.values
        )
        return [np.where(result.defined, result.values, np.nan) for result in results]

    def compute_judged_entries(
        self, sample: ExampleSample, criteria: Sequence[ResultCriterion]
    ) -> list[Floats] | None:
        """Return the exact results with NaN at each entry that has no verdict, or None for all."""
        values, derivative, _ = sample
        if (exact := self.compute_outputs(values)) is None:
            return None
        outputs = [np.where(find_masked_results(values, array), 0, array) for array in exact]
        is_example = values is self.example
        output_criteria = self.get_criteria(ExampleSample(values, Derivative()))
        if not is_example and _is_out_of_range(outputs, output_criteria):
            return None
        if derivative.order:
            if not all(np.isfinite(array).all() for array in outputs):
                return None
            exact = self.compute_exact_results(sample, create_oracle_tolerance(criteria))
            exact = [np.where(np.isinf(array), np.nan, array) for array in exact]  # a pole
            if not is_example and _is_out_of_range(exact, criteria):
                return None
        return None if all(np.isnan(array).all() for array in exact) else exact

    def _generate_tolerances(
        self, sample: ExampleSample, criteria: Sequence[ResultCriterion], exact: Sequence[Floats]
    ) -> Iterator[list[Floats]]:
        """Yield growing tolerances: without the sensitivity, then after each perturbation."""
        yield [item.compute_tolerance(array) for item, array in zip(criteria, exact, strict=True)]
        dtype = get_working_format(self.subject.precision)
        changes = [np.zeros(array.shape) for array in exact]
        for results in self._compute_perturbed_results(
            sample, dtype, create_oracle_tolerance(criteria)
        ):
            for change, result, array in zip(changes, results, exact, strict=True):
                # Where a perturbation leaves the domain, rounding can do so too.
                distance = np.where(np.isnan(result), np.inf, np.abs(result - array))
                np.fmax(change, distance / PERTURBATION_ULPS, out=change)
            triples = zip(criteria, exact, changes, strict=True)
            yield [item.compute_tolerance(array, change) for item, array, change in triples]

    def _compute_perturbed_results(
        self, sample: ExampleSample, dtype: FloatFormat, tolerance: Tolerance
    ) -> Iterator[list[Floats]]:
        for seed in itertools.count():
            yield self.compute_exact_results(
                sample, tolerance, perturb_values(sample.values, self.constraints, dtype, seed)
            )

    def _excuse_shared_errors(
        self,
        sample: ExampleSample,
        criteria: Sequence[ResultCriterion],
        exact: Sequence[Floats],
        errors: list[Floats],
    ) -> list[Floats]:
        """Return `errors`, with 0 in each row where `no_worse_than` has at least half as much."""
        for seed in range(-1, _NEIGHBOUR_COUNT) if self.no_worse_than else ():
            assert self.no_worse_than
            triples = zip(errors, criteria, exact, strict=True)
            if not any((error > item.compute_tolerance(x)).any() for error, item, x in triples):
                break
            # Its error at one input may be small by luck, so its neighbours count too.
            neighbour, expected = sample, exact
            if seed >= 0:
                neighbour = sample._replace(
                    values=create_neighbour(sample.values, self.constraints, seed)
                )
                expected = self.compute_exact_results(
                    sample, create_oracle_tolerance(criteria), neighbour.values
                )
            try:
                actual = self.call_function(self.no_worse_than, neighbour, expected)
            except SubjectError:
                continue
            for index, error in enumerate(compute_errors(criteria, actual, expected)):
                error = np.where(np.isinf(error) & (seed >= 0), 0, error)
                limit = NO_WORSE_FACTOR * compute_row_maximum(error)
                excused = np.where(compute_row_maximum(errors[index]) <= limit, 0, errors[index])
                errors = [*errors[:index], excused, *errors[index + 1 :]]
        return errors

    def _create_entry_tolerance(
        self, mismatch: Mismatch, relative: float, absolute: float
    ) -> Tolerance:
        """Return the oracle's tolerance that refines only the entry of `mismatch`."""
        values, derivative, _ = mismatch.sample
        shapes = get_result_shapes(self.oracle.get_graph(values), derivative)
        limits = [np.full(shape, np.inf) for shape in shapes]
        limits[mismatch.result_index][mismatch.entry] = absolute
        return Tolerance(relative, limits)


def _is_out_of_range(results: Sequence[Floats], criteria: Sequence[ResultCriterion]) -> bool:
    """Return whether an exact result is so large that stable code may overflow on the way to it."""
    return any(
        (np.abs(array) > max(get_range_limit(item.dtype), 16 * item.scale)).any()
        for array, item in zip(results, criteria, strict=True)
    )


def get_range_limit(dtype: FloatFormat) -> float:
    """Return the largest exact result that stable code must be able to compute in `dtype`."""
    return max(math.sqrt(dtype.max_value), FORMATS["float16"].max_value / 16)


def reshape_result(result: Any, shape: tuple[int, ...]) -> Any:
    """Return the array `result` in `shape`, which may differ from its own only for one entry."""
    if (actual := tuple(result.shape)) != shape and not math.prod(actual) == math.prod(shape) == 1:
        raise InvalidResultError(f"result shape is {actual}, expected {shape}")
    return result.reshape(shape)
