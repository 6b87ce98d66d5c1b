"""Inputs of any size whose exact results are known: a few everyday points, repeated.

A long vector has four levels, of which the first occurs once. Seeds are 1 there and 0 elsewhere,
so every number in a result is a single entry of the oracle's value, gradient or Hessian.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cumulant.harness.accuracy.verdict import PointVerdicts, compute_verdicts
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.inputs.fixed import SEED, sample_batch
from cumulant.harness.invocation import create_array, read_result
from cumulant.harness.oracle.table import ExpectedValues, OracleTable
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Operation

_CHECKED_ROW_COUNT = 200  # evenly spread, with the last among them


class _SingleEntryTable(OracleTable):
    """An oracle table for seeds that select one entry of a level, not all of its entries."""

    def get_level_factors(self, order: int, forward: bool) -> tuple[Floats, Floats]:
        ones = np.ones(math.prod(self.batch.operation.get_result_shape(order, self.batch.length)))
        return ones, ones


@functools.lru_cache(maxsize=4)
def _create_everyday_table(
    operation: Operation, dtype: FloatFormat, classes: int
) -> tuple[Batch, OracleTable]:
    """Return everyday points of `operation` with `classes` classes, and their oracle table."""
    levels = min(classes - 1, 3) if classes else 1
    counts = (1, *(len(range(k, max(classes, 2) - 1, levels)) for k in range(levels)))
    regimes = [regime for regime in operation.regimes if regime.name == "everyday"]
    batch = sample_batch(operation, dtype, regimes, counts, 1)
    return batch, _SingleEntryTable(batch, 2, use_cache=False)


@functools.lru_cache(maxsize=2)
def _shuffle_indices(
    points: tuple[int, ...], row_count: int, counts: tuple[int, ...]
) -> tuple[Ints, Ints]:
    """Return `row_count` of `points`, and the level of each entry of a vector with `counts`.

    Both are in random order, so that branch prediction cannot learn the sequence.
    """
    generator = np.random.default_rng(SEED)
    rows = generator.choice(np.array(points, dtype=np.intp), row_count)
    return rows, generator.permutation(np.arange(len(counts)).repeat(counts))


class BenchmarkInputs:
    """The inputs of `case` at `shape`, and the check of the timed call's results."""

    def __init__(self, case: Case, shape: tuple[int, ...]) -> None:
        self._case, operation = case, case.subject.operation
        self._batch, self._table = _create_everyday_table(operation, case.dtype, sum(shape[1:]))
        accepts: Callable[..., Any] = case.subject.accepts or (lambda *_: True)
        usable = np.flatnonzero(~self._table.undecided & accepts(*self._batch.arguments))
        self._points, self._levels = _shuffle_indices(
            tuple(usable.tolist()), shape[0], self._batch.counts
        )
        self._variables = [
            table
            for argument, table in zip(operation.arguments, self._batch.arguments, strict=True)
            if argument.differentiable
        ]
        self._output = np.zeros(
            (len(self._batch), self._batch.length)[: 1 + operation.vector_valued]
        )

    def create_arrays(self, order: int) -> list[Any]:
        """Return the arguments, the seed and the direction for a benchmark of `order`."""
        case = self._case
        seeds = [np.zeros_like(table) for table in (self._output, self._variables[0])[:order]]
        for seed in seeds:
            seed.reshape(len(seed), -1)[:, 0] = 1
        arrays = []
        for table in (*self._batch.arguments, *seeds):
            data = table.astype(np.float64 if case.dtype.bits == 64 else np.float32)
            data = data if data.ndim == 1 else data.take(self._get_columns(table), 1)
            arrays.append(create_array(case.backend, data.take(self._points, 0), case.dtype.name))
        return arrays + [None] * (2 - order)

    def check_results(self, order: int, results: Sequence[Any]) -> list[PointVerdicts]:
        """Return the verdicts on a sample of rows of the `results` of a benchmark of `order`."""
        rows = np.unique(np.linspace(0, len(self._points) - 1, _CHECKED_ROW_COUNT).astype(np.intp))
        tables = [self._output] * (order < 2) + self._variables * (order > 0)
        actual = [self._read_rows(*pair, rows) for pair in zip(results, tables, strict=True)]
        verdicts = [self._compare_rows(0, rows, actual.pop(0))] if order < 2 else []
        return verdicts + ([self._compare_rows(order, rows, np.hstack(actual))] if actual else [])

    def _get_columns(self, table: Floats) -> Ints:
        """Return the column in `table` of each entry of a full-length vector."""
        return self._levels if self._batch.is_long else np.arange(table.shape[1])

    def _read_rows(self, result: Any, template: Floats, rows: Ints) -> Floats:
        """Return `rows` of `result`, with one column for each column of `template`."""
        columns = self._get_columns(template) if template.ndim > 1 else np.zeros(1, np.intp)
        shape = (len(self._points), len(columns))[: template.ndim]
        values = read_result(self._case, result, shape)
        _, first_columns = np.unique(columns, return_index=True)
        return values.reshape(shape[0], -1)[np.ix_(rows, first_columns)].astype(np.float64)

    def _compare_rows(self, order: int, rows: Ints, actual: Floats) -> PointVerdicts:
        """Return the verdicts on `actual`, the derivative of `order` in `rows`."""
        all_entries = self._table.get_expected(order, is_forward=False, points=self._points[rows])
        seeded = slice(actual.shape[1])  # every index but the last is 0
        expected = ExpectedValues(
            all_entries.high[:, seeded],
            all_entries.low[:, seeded],
            lambda subset: all_entries.sensitivity(subset)[:, seeded],
            all_entries.repeats[seeded],
        )
        return compute_verdicts(self._case.dtype, expected, actual)
