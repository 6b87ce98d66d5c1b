"""Calls a subject on a batch, and assembles every entry of one order."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.core.modes import Layout
from cumulant.harness.invocation import call_program
from cumulant.reference.core.formats import Floats


@dataclass(frozen=True)
class TensorAxis:
    """The part of an axis of the derivative tensor that belongs to the output or to an argument."""

    start: int
    size: int
    is_vector: bool


@dataclass(frozen=True)
class DerivativePath:
    """A sequence of differentiations. One axis is read from the result; the rest are seeded."""

    argument_indices: tuple[int, ...]  # innermost first
    axes: tuple[TensorAxis, ...]  # the output's first
    read_index: int

    @property
    def read_axis(self) -> TensorAxis:
        """The axis that a call returns."""
        return self.axes[self.read_index]

    @property
    def seeded_axes(self) -> tuple[TensorAxis, ...]:
        """The axes that take a seed, in the order of the seeds."""
        return self.axes[: self.read_index] + self.axes[self.read_index + 1 :]

    def select_block(self, tensor: Any) -> Any:
        """Return a view of this path's entries of `tensor` as point × seeded axes × read axis."""
        block = [slice(axis.start, axis.start + axis.size) for axis in self.axes]
        return np.moveaxis(tensor[(slice(None), *block)], self.read_index + 1, -1)


@dataclass(frozen=True)
class EntryLocation:
    """Where one entry of one point was computed, which suffices to compute it again."""

    path: DerivativePath
    directions: Sequence[int]  # the entry of each seed that was 1
    row: int
    column: int  # of the result, if that is a vector


@dataclass(frozen=True)
class Measurement:
    """A subject's results for some points at one order."""

    paths: Sequence[DerivativePath]
    row_count: int  # of each call
    values: Floats  # point × output × one axis for each order
    columns: Ints | None  # for a long vector: the entry of each level with the largest error

    @property
    def actual(self) -> Floats:
        """The values as point × entry."""
        return self.values.reshape(len(self.values), -1)

    def locate_entry(self, point: int, entry: int) -> EntryLocation:
        """Return where column `entry` of row `point` of `actual` was computed."""
        index = [int(k) for k in np.unravel_index(entry, self.values.shape[1:])]
        for path in self.paths:
            offsets = [k - axis.start for k, axis in zip(index, path.axes, strict=True)]
            if all(0 <= k < axis.size for k, axis in zip(offsets, path.axes, strict=True)):
                break
        column = offsets.pop(path.read_index)
        if self.columns is not None:
            column = int(self.columns[(point, *index)])
        grid = (len(self.values), *(axis.size for axis in path.seeded_axes))
        row = int(np.ravel_multi_index((point, *offsets), grid)) % self.row_count
        return EntryLocation(path, offsets, row, column)


def measure_batch(
    case: Case,
    batch: Batch,
    points: Ints,
    layout: Layout,
    order: int,
    expected: Floats,
    send_heartbeat: Callable[[], None],
) -> Measurement:
    """Return every entry of `order` that `case` computes at `points` of `batch` in `layout`.

    `expected` is used only to select the worst entry of each level of a long vector.
    """
    paths = get_derivative_paths(batch, order, is_forward=case.mode.is_forward)
    shape = (len(points), *(axis.start + axis.size for axis in paths[-1].axes))
    values = np.empty(shape)
    columns = np.zeros(shape, dtype=np.intp) if batch.is_long else None
    for path in paths:
        program = case.get_program(batch, layout, path.argument_indices)
        grid = (len(points), *(axis.size for axis in path.seeded_axes))
        for start in range(0, size := math.prod(grid), batch.row_count):
            # The last call is padded with earlier rows, so that all calls have one shape.
            indices = np.unravel_index(np.arange(start, start + batch.row_count) % size, grid)
            inputs = [argument[points[indices[0]]] for argument in batch.arguments]
            for axis, directions in zip(path.seeded_axes, indices[1:], strict=True):
                seed = np.equal.outer(directions, np.arange(axis.size)).astype(np.float64)
                inputs.append(seed if axis.is_vector else seed[:, 0])
            send_heartbeat()
            result = _call_with_rows(case, program, batch, layout, inputs, path.read_axis)

            new_rows = tuple(index[: size - start] for index in indices)
            result = result[: size - start]
            if columns is not None and path.read_axis.is_vector:
                level_values = path.select_block(expected.reshape(shape))[new_rows]
                worst_columns = find_worst_columns(result, batch.counts, level_values)
                path.select_block(columns)[new_rows] = worst_columns
                result = np.take_along_axis(result, worst_columns, axis=1)
            path.select_block(values)[new_rows] = result
    return Measurement(paths, batch.row_count, values, columns)


def get_derivative_paths(batch: Batch, order: int, *, is_forward: bool) -> list[DerivativePath]:
    """Return every sequence of `order` differentiations, each in one argument of `batch`."""
    operation = batch.operation
    output = TensorAxis(0, batch.length if operation.vector_valued else 1, operation.vector_valued)
    axes = {
        index: TensorAxis(part.start, part.stop - part.start, operation.arguments[index].vector)
        for index, part in operation.get_variable_slices(batch.length).items()
    }
    return [
        DerivativePath(indices, (output, *(axes[k] for k in indices)), 0 if is_forward else order)
        for indices in itertools.product(axes, repeat=order)
    ]


def find_worst_columns(result: Any, counts: Sequence[int], expected: Floats) -> Ints:
    """Return, for each row and level, the column of `result` that is furthest from `expected`.

    The levels are consecutive runs of `counts` columns.
    """
    columns = np.empty(expected.shape, dtype=np.intp)
    starts = [0, *itertools.accumulate(counts)]
    for row, level in np.ndindex(*expected.shape):
        entries = result[row, starts[level] : starts[level + 1]]
        low, high = entries.argmin(), entries.argmax()  # both return a NaN's index, if there is one
        error_below = float(expected[row, level]) - float(entries[low])
        error_above = float(entries[high]) - float(expected[row, level])
        columns[row, level] = starts[level] + (high if error_above > error_below else low)
    return columns


def _call_with_rows(
    case: Case,
    program: Program,
    batch: Batch,
    layout: Layout,
    inputs: list[Floats],
    read_axis: TensorAxis,
) -> Any:
    """Return the result of `program`, with a row for each row of `inputs`."""
    is_transposed = layout is Layout.FIRST_AXIS

    def expand_levels(values: Any) -> Any:
        if values.ndim == 1:
            return values
        values = values.astype(np.float64 if case.dtype.bits == 64 else np.float32)
        values = np.ascontiguousarray(values.T) if is_transposed else values
        return values.repeat(batch.counts, 0 if is_transposed else 1) if batch.is_long else values

    width = sum(batch.counts) if batch.is_long else read_axis.size
    shape = (batch.row_count, width) if read_axis.is_vector else (batch.row_count,)
    arrays = list(map(expand_levels, inputs))
    result = call_program(case, program, arrays, shape[::-1] if is_transposed else shape)
    return (result.T if is_transposed else result).reshape(batch.row_count, -1)
