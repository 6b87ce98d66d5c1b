"""Makes one variant call and compares every entry of its result with the oracle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.harness.accuracy.verdict import PointVerdicts, compute_tolerance, compute_verdicts
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch, Ints, Mask
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import DerivativePath, find_worst_columns
from cumulant.harness.inputs.long_vectors import get_levels
from cumulant.harness.inputs.seeds import SEED_FAULTS
from cumulant.harness.invocation import call_program
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import Floats

_MATCH_FACTOR = 8  # a fault must predict a row this many times better than correct code does
_MATCH_SHARE = 0.75  # of the rows that the fault would change


@dataclass(frozen=True)
class VariantSample:
    """Points of a batch with their expected entries at one order, and the error to excuse.

    An entry passes within `factor` × the verdict rule's allowance + `floor` × the seeds' size.
    Each array has a row for each of `points`.
    """

    batch: Batch
    points: Ints
    order: int
    expected: ExpectedValues
    factor: Floats
    floor: Floats
    ordinary: Floats | None = None  # the results of the ordinary call, if there was one

    def select_rows(self, rows: Ints) -> "VariantSample":
        """Return the sample of the given `rows`, which may repeat."""
        return VariantSample(
            self.batch,
            self.points[rows],
            self.order,
            self.expected.select_rows(rows),
            self.factor[rows],
            self.floor[rows],
            None if self.ordinary is None else self.ordinary[rows],
        )


@dataclass(frozen=True)
class VariantCall:
    """One call, whose rows repeat the points of `sample` cyclically to fill `shape`."""

    regime: str
    band: str
    cause: str  # what a failure means
    sample: VariantSample
    path: DerivativePath
    seeds: tuple[Floats, ...]  # point × entry, for each seeded axis of `path`
    shape: tuple[int, ...]  # of an argument that is not a vector
    layout: Layout = Layout.PLAIN
    length: int | None = None  # of a vector, if its entries are levels
    seed_name: str | None = None  # if a failure is to be matched with `SEED_FAULTS`

    def get_tables(self) -> list[Floats]:
        """Return the arguments and the seeds, each with a row for each point."""
        arguments = [values[self.sample.points] for values in self.sample.batch.arguments]
        pairs = zip(self.seeds, self.path.seeded_axes, strict=True)
        return arguments + [seed if axis.is_vector else seed[:, 0] for seed, axis in pairs]

    def apply_seeds(self, entries: Floats, seeds: Sequence[Floats]) -> Floats:
        """Return the product of `seeds` with the path's block of each row of `entries`."""
        batch = self.sample.batch
        shape = batch.operation.get_result_shape(self.sample.order, batch.length)
        shape = shape if batch.operation.vector_valued else (1, *shape)
        product: Floats = self.path.select_block(entries.reshape(len(entries), *shape))
        for seed in seeds:
            weights = seed.reshape(*seed.shape, *[1] * (product.ndim - 2))
            product = np.where(weights == 0, 0, product * weights).sum(axis=1)
        return product


@dataclass(frozen=True)
class VariantResult:
    """The worst entries of a call's result. Each array is point × entry (or level)."""

    call: VariantCall
    cause: str
    expected: Floats
    actual: Floats
    tolerance: Floats
    rows: Ints  # where each of `actual` lies in the result, with the leading axes flattened
    columns: Ints
    verdicts: PointVerdicts

    @property
    def has_failure(self) -> bool:
        """Whether any point fails."""
        return bool(self.verdicts.severity.any())


def invoke_variant(case: Case, call: VariantCall) -> Any:
    """Return the result of `call` as a row × entry array. The subject's exceptions propagate."""
    levels = get_levels(call.length) if call.length else None
    inputs = []
    for table in call.get_tables():
        values: Any = table.astype(np.float64 if case.dtype.bits == 64 else np.float32)
        if levels is not None and table.ndim > 1:
            values = values.take(levels, axis=1)
        elif len(values) < (row_count := math.prod(call.shape)):
            values = np.concatenate([values] * math.ceil(row_count / len(values)))[:row_count]
        inputs.append(values.reshape(*call.shape, *values.shape[1:]))
    read_axis = call.path.read_axis
    shape = (*call.shape, call.length or read_axis.size) if read_axis.is_vector else call.shape
    program = case.get_program(call.sample.batch, call.layout, call.path.argument_indices)
    return call_program(case, program, inputs, shape).reshape(math.prod(call.shape), -1)


@np.errstate(all="ignore")
def judge_variant(call: VariantCall, result: Any) -> VariantResult:
    """Return the verdicts of `result`, which `invoke_variant` returned for `call`."""
    sample, dtype = call.sample, call.sample.batch.dtype
    expected = _get_expected(call)
    rows, columns = _find_worst_entries(call, result, expected.high)
    actual = result[rows, columns].astype(np.float64)

    seed_sizes = math.prod(np.abs(seed).sum(axis=1) for seed in call.seeds)
    floor, cause = sample.floor * seed_sizes, call.cause
    if call.seed_name and (match := _match_seed_fault(call, actual)):
        cause = f"the derivative {match[0].format(call.seed_name)}"
        floor = np.where(match[1], 0, floor)  # the error there is not rounding

    def compute_variant_tolerance(is_conditioned: Mask) -> Floats:
        return floor[:, None] + sample.factor[:, None] * compute_tolerance(
            dtype, expected, is_conditioned
        )

    error = np.abs(actual - expected.high)
    tolerance = compute_variant_tolerance(np.zeros(error.shape, dtype=bool))
    if (is_suspect := (error > tolerance) & np.isfinite(error)).any():
        tolerance = compute_variant_tolerance(is_suspect)
    verdicts = compute_verdicts(
        dtype, expected, np.where(error <= tolerance, expected.high, actual)
    )
    return VariantResult(call, cause, expected.high, actual, tolerance, rows, columns, verdicts)


def _get_expected(call: VariantCall) -> ExpectedValues:
    """Return the expected result at each point, with NaN where it is undefined or overflows."""
    sample, batch = call.sample, call.sample.batch
    values = call.apply_seeds(sample.expected.high, call.seeds)
    values = np.where(np.abs(values) < batch.dtype.max_value / 4, values, np.nan)

    def get_sensitivity(rows: Ints) -> Floats:
        seeds = [np.abs(seed[rows]) for seed in call.seeds]
        return call.apply_seeds(sample.expected.sensitivity(rows), seeds)

    has_levels = call.length and call.path.read_axis.is_vector
    repeats = np.array(batch.counts, dtype=np.float64) if has_levels else np.ones(values.shape[1])
    return ExpectedValues(values, np.zeros_like(values), get_sensitivity, repeats)


def _find_worst_entries(call: VariantCall, result: Any, expected: Floats) -> tuple[Ints, Ints]:
    """Return the row and column of `result` that is furthest from each entry of `expected`."""
    rows, columns = np.divmod(np.arange(expected.size).reshape(expected.shape), expected.shape[1])
    if call.length and call.path.read_axis.is_vector:
        by_level = np.argsort(get_levels(call.length).astype(np.int8), kind="stable")
        grouped = result.take(by_level, axis=1)
        return rows, by_level[find_worst_columns(grouped, call.sample.batch.counts, expected)]
    if len(result) > len(expected):
        cycle_count = math.ceil(len(result) / len(expected))
        cycles = np.tile(expected, (cycle_count, 1))
        cycles[: len(result)] = result
        errors = np.abs(cycles.reshape(cycle_count, *expected.shape) - expected)
        rows = rows + len(expected) * errors.argmax(axis=0)  # argmax returns the first NaN
    return rows, columns


def _match_seed_fault(call: VariantCall, actual: Floats) -> tuple[str, Mask] | None:
    """Return the key of `SEED_FAULTS` that explains `actual`, and the rows that show the fault."""
    ordinary, seeds = call.sample.ordinary, call.seeds
    assert ordinary is not None
    correct = call.apply_seeds(ordinary, seeds)
    noise = 8 * call.sample.batch.dtype.eps * np.abs(correct).max(axis=1)
    if not (np.abs(actual - correct).max(axis=1) > noise).any():
        return None
    for fault, corrupt_seed in SEED_FAULTS.items():
        for index, seed in enumerate(seeds):
            corrupted = corrupt_seed(np.resize(seed, (call.shape[0], seed.shape[1])))[: len(seed)]
            predicted = call.apply_seeds(ordinary, (*seeds[:index], corrupted, *seeds[index + 1 :]))
            change = np.abs(predicted - correct).max(axis=1)
            limit = np.minimum(change, np.abs(predicted).max(axis=1)) / _MATCH_FACTOR
            is_changed = change > noise
            is_match = is_changed & (np.abs(actual - predicted).max(axis=1) < limit)
            if is_match.sum() > max(_MATCH_SHARE * is_changed.sum(), 1):
                return fault, is_match
    return None
