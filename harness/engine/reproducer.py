"""Generates a script that shows a finding with only the framework, and confirms that it fails.

The script fills an array of the measured length with the failing input and reads the measured
position, because vector lanes and scalar tails can differ.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cumulant.harness.codegen.imports import generate_subject_import
from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.codegen.reproducer import confirm_reproducer, generate_assertion
from cumulant.harness.core.batch import Batch
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import EntryLocation
from cumulant.reference.core.regimes import Point
from cumulant.reports.schema.results import Witness


def create_reproducer(
    case: Case, batch: Batch, location: EntryLocation, witness: Witness, remainder: float
) -> str | None:
    """Return a script that fails at `witness`, a point of `batch`, or None if none does.

    `remainder` is the exact value minus the double `witness.expected`.
    """
    path, is_transposed = location.path, witness.layout == Layout.FIRST_AXIS
    program = case.get_program(batch, Layout(witness.layout), path.argument_indices)
    seeds = [
        [float(k == direction) for k in range(axis.size)] if axis.is_vector else 1.0
        for axis, direction in zip(path.seeded_axes, location.directions, strict=True)
    ]
    index = [location.row, location.column] if path.read_axis.is_vector else [location.row]

    def generate_statements(filler: Point) -> list[str]:
        values = zip((*witness.arguments, *seeds), (*filler, *seeds), strict=True)
        arrays = [_generate_array(case, witness, *pair) for pair in values]
        return generate_call(case, program, arrays, index[::-1] if is_transposed else index)

    candidates = map(generate_statements, _generate_fillers(batch, witness))
    return find_failing_script(case, program, candidates, witness, remainder)


def generate_call(case: Case, program: Program, arrays: list[str], index: list[int]) -> list[str]:
    """Return statements that call `program` on `arrays` and set `actual` to entry `index`."""
    entry = f"{program.function_name}({', '.join(program.parameters)}){index}"
    assignments = [f"{a} = {b}" for a, b in zip(program.parameters, arrays, strict=True)]
    return [*assignments, f"actual = {case.backend.generate_scalar(entry)}"]


def find_failing_script(
    case: Case,
    program: Program,
    candidates: Iterable[list[str]],
    witness: Witness,
    remainder: float = 0.0,
) -> str | None:
    """Return a script for the first of `candidates` that fails when it is run, or None.

    A candidate is a list of statements that call `program` and set `actual`.
    """
    expected, function = witness.expected, case.subject.function
    if abs(expected) > case.dtype.max_value:
        expected = math.copysign(math.inf, expected)
    assertion = generate_assertion(witness.got, expected, witness.allowed, remainder)
    subject_import = [] if function is None else generate_subject_import(function)
    for statements in candidates:
        with case.enter_context():
            script = confirm_reproducer(
                case.backend,
                case.dtype,
                program.source,
                program.namespace,
                statements,
                assertion,
                subject_import,
            )
        if script:
            return script
    return None


def _generate_fillers(batch: Batch, witness: Witness) -> Iterator[Point]:
    """Yield points for the other rows: the witness, then extremes, in case rows interact."""
    yield witness.arguments
    if not batch.is_long:
        finite = np.where(np.isfinite(batch.flat), batch.flat, 0)
        for values in (finite, -finite, batch.flat, -batch.flat):
            yield batch.get_point(int(values.max(axis=1).argmax()))


def _generate_array(case: Case, witness: Witness, value: Any, filler: Any) -> str:
    """Return the source of an array with `value` in the witness's row and `filler` elsewhere."""
    backend, dtype, row_count = case.backend, case.dtype.name, witness.rows
    functions, is_vector = backend.vocabulary, isinstance(value, list)
    is_transposed = is_vector and witness.layout == Layout.FIRST_AXIS

    def generate_list(item: Any, filler_item: Any) -> str:
        items = [repr(filler_item)] * row_count
        items[witness.position] = repr(item)
        runs = [(text, len(list(run))) for text, run in itertools.groupby(items)]
        return " + ".join(f"[{text}] * {size}" if size > 1 else f"[{text}]" for text, size in runs)

    if is_vector and witness.counts:
        shape = f"(n, {row_count})" if is_transposed else f"({row_count}, n)"
        level = f"{functions['broadcast_to']}({backend.generate_array('[[v]]', dtype)}, {shape})"
        levels = list(zip(value, witness.counts, strict=True))
        return backend.generate_concatenation(
            f"[{level} for v, n in {levels}]", 0 if is_transposed else 1
        )
    if repr(value) == repr(filler):  # tiled, since JAX is slow to convert a long list
        tile, repeats = [value], (row_count, 1) if is_vector else (row_count,)
        if is_transposed:
            tile, repeats = [[entry] for entry in value], (1, row_count)
        return f"{functions['tile']}({backend.generate_array(repr(tile), dtype)}, {repeats})"
    if is_transposed:
        return backend.generate_array(f"[{', '.join(map(generate_list, value, filler))}]", dtype)
    return backend.generate_array(generate_list(value, filler), dtype)
