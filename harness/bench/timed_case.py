"""Evaluates the fixed inputs with the compiled function that is timed.

A program of their own would cost a compilation for the value and for each gradient, which takes
longer than the benchmark.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.core.batch import ROW_COUNT, Batch
from cumulant.harness.core.modes import Layout
from cumulant.harness.invocation import create_array
from cumulant.reports.schema.speed import Workload

_MAX_ROW_COUNT = 10**6  # beyond this, the calls take longer than a compilation


def accepts_fixed_inputs(case: Case, workload: Workload, batch: Batch) -> bool:
    """Return whether the timed function of `case` and `workload` is to evaluate `batch`."""
    return (
        case.backend.name == "jax"
        and bool(case.mode.compiler)
        and case.subject.kind != "user"  # whose side effects are found by other calls
        and workload.order <= 1
        and ROW_COUNT <= workload.shape[0] <= _MAX_ROW_COUNT
        and workload.classes in (0, batch.length)
        and not batch.timing_inputs
    )


@dataclass(frozen=True, kw_only=True)
class TimedCase(Case):
    """A case whose programs call `timed_function`, which is compiled for `workload`."""

    workload: Workload
    timed_function: Callable[..., Sequence[Any]]

    def get_program(self, batch: Batch, layout: Layout, path: tuple[int, ...]) -> Program:
        if not accepts_fixed_inputs(self, self.workload, batch):
            return super().get_program(batch, layout, path)
        operation, row_count = self.subject.operation, self.workload.shape[0]
        variables = list(operation.get_variable_slices(batch.length))
        result_index = 1 + variables.index(path[0]) if path else 0

        def call_with_repeated_rows(*arrays: Any) -> Any:
            tables = list(map(np.asarray, arrays))
            if self.workload.order and not path:  # the value does not depend on the seed
                tables.append(
                    np.zeros((len(arrays[0]), batch.length)[: 1 + operation.vector_valued])
                )
            inputs = [
                create_array(
                    self.backend, np.resize(table, (row_count, *table.shape[1:])), self.dtype.name
                )
                for table in tables
            ]
            results = self.timed_function(*inputs, *[None] * (2 - self.workload.order))
            return np.asarray(results[result_index])[: len(arrays[0])]

        return Program("", "call", (), {"call": call_with_repeated_rows})
