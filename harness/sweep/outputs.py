"""Keeps the outputs of a subject on its device, and copies to the host only the rows that are read.

A function is constant over most floats, so most rows have a single value. A block of such rows is
not kept, because the memory traffic would cost as much time as the subject.
"""

import functools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from cumulant.harness.core.batch import Ints
from cumulant.harness.inputs.ordinals import Float32Array
from cumulant.harness.sweep.approximation import PiecewisePolynomial, get_basis
from cumulant.harness.sweep.blocks import BlockProcessor
from cumulant.reference.core.formats import Floats

_MAX_ROW_TRANSFERS = 16  # per span; more take longer than the transfer of a whole block
_MAGNITUDE_MASK = 2**31 - 1


class OutputBuffer:
    """The outputs of one `order`, in `row_count` rows of `width`, and blocks of `block_size`.

    Creating another buffer for that order invalidates this one.
    """

    def __init__(
        self, processor: BlockProcessor, row_count: int, width: int, block_size: int, order: int
    ) -> None:
        self.width = width
        self.extremes = np.zeros((2, row_count), dtype=np.float32)  # both are NaN if any output is
        self.digest: int | None = None  # as from `compute_digest`, if the span is one block
        self._processor, self._block_rows = processor, block_size // width
        self._blocks: dict[int, Any] = {}  # by first row
        self._values = _get_buffer(order)[: row_count * width].reshape(row_count, width)
        self._is_on_host = np.zeros(row_count, dtype=bool)
        self._row_transfer_count = 0

    def __len__(self) -> int:
        return len(self._is_on_host)

    def store_block(self, first_row: int, outputs: Any) -> None:
        """Store the device's flat array `outputs` as the block that starts at `first_row`."""
        block = outputs.reshape(-1, self.width)
        if len(self) <= self._block_rows:
            summary = self._processor.reduce_rows(_compute_extremes_and_checksums, block)
            extremes, self.digest = summary[:2].view(np.float32), zlib.crc32(summary[2].tobytes())
        else:
            extremes = self._processor.reduce_rows(_compute_extremes, block)
        self.extremes[:, first_row : first_row + len(block)] = extremes[:, : len(self) - first_row]
        if (extremes[0] != extremes[1]).any():
            self._blocks[first_row] = block

    def compute_residual_extremes(self, rows: Ints, approximation: PiecewisePolynomial) -> Floats:
        """Return the least and greatest output minus `approximation` in the ascending `rows`."""
        processor, extremes = self._processor, np.empty((2, len(rows)))
        term_count = len(get_basis()) if processor.has_static_shapes else approximation.term_count
        for first_row, indices in self._group_rows(rows):
            series = np.zeros((self._block_rows, term_count))
            block_rows = rows[indices] - first_row
            series[block_rows, : approximation.term_count] = approximation.get_series(rows[indices])
            with processor.enter_context():
                arrays = self._get_block(first_row), processor.device.from_host(series)
                basis = _copy_basis_to_device(processor, term_count)
                differences = processor.reduce_tiles(_compute_difference_extremes, arrays, basis)
            extremes[:, indices] = -differences[::-1, block_rows]
        return extremes

    def compute_min_magnitudes(self, rows: Ints) -> Float32Array:
        """Return the least magnitude in each of the ascending `rows`. It is NaN only if all are."""
        magnitudes = np.empty(len(rows), dtype=np.float32)
        for first_row, indices in self._group_rows(rows):
            bits = self._processor.reduce_rows(_compute_min_magnitudes, self._get_block(first_row))
            magnitudes[indices] = bits.view(np.float32)[rows[indices] - first_row]
        return magnitudes

    def get_rows(self, rows: Ints) -> Float32Array:
        """Return the outputs of `rows`, which must be in ascending order."""
        if (missing_rows := rows[~self._is_on_host[rows]]).size:
            is_constant = np.equal(*self.extremes[:, missing_rows])
            constant_rows = missing_rows[is_constant]
            self._values[constant_rows] = self.extremes[0, constant_rows, None]
            self._is_on_host[constant_rows] = True
            self._transfer_rows(missing_rows[~is_constant])
        is_contiguous = rows[-1] - rows[0] == len(rows) - 1
        values: Float32Array = self._values[slice(rows[0], rows[-1] + 1) if is_contiguous else rows]
        return values

    def get_values(self, offsets: Ints) -> Floats:
        """Return the outputs at `offsets` within the span, as float64."""
        rows = offsets // self.width
        minima, maxima = self.extremes[:, rows]
        self._transfer_rows(np.unique(rows[(minima != maxima) & ~self._is_on_host[rows]]))
        values = self._values.ravel()[offsets]
        return np.where(self._is_on_host[rows], values, minima).astype(np.float64)

    def _transfer_rows(self, rows: Ints) -> None:
        """Copy the ascending `rows`, none of which is constant, to the host."""
        self._row_transfer_count += len(rows)
        for first_row, indices in self._group_rows(rows):
            block = self._blocks[first_row]
            if self._row_transfer_count > _MAX_ROW_TRANSFERS:
                block_rows = slice(first_row, first_row + len(block))
                values = self._processor.device.to_host(block)
                self._values[block_rows] = values[: len(self) - first_row]
                self._is_on_host[block_rows] = True
                continue
            for row in rows[indices].tolist():
                self._values[row] = self._processor.reduce_rows(_select_row, block, row - first_row)
                self._is_on_host[row] = True

    def _get_block(self, first_row: int) -> Any:
        """Return the block at `first_row` on the device, with one column if it was not kept."""
        if first_row in self._blocks:
            return self._blocks[first_row]
        column = np.resize(self.extremes[0, first_row:], (self._block_rows, 1))
        return self._processor.device.from_host(column)

    def _group_rows(self, rows: Ints) -> Iterator[tuple[int, slice]]:
        """Yield the first row of each block that has some of the ascending `rows`, and which."""
        start = 0
        while start < len(rows):
            first_row = int(rows[start] - rows[start] % self._block_rows)
            stop = int(rows.searchsorted(first_row + self._block_rows))
            yield first_row, slice(start, stop)
            start = stop


def compute_digest(processor: BlockProcessor, outputs: Any, width: int) -> int:
    """Return a checksum of the flat array `outputs` of `device`, taken in rows of `width`."""
    summary = processor.reduce_rows(_compute_extremes_and_checksums, outputs.reshape(-1, width))
    return zlib.crc32(summary[2].tobytes())


def _compute_extremes(xp: Any, block: Any) -> Any:
    return xp.stack([xp.amin(block, 1), xp.amax(block, 1)])


def _compute_extremes_and_checksums(xp: Any, block: Any) -> Any:
    """Return the bits of each row's extremes and the sum of its bits, in one array to transfer."""
    checksums = block.view(xp.int32).sum(1, dtype=xp.int32)
    return xp.vstack([_compute_extremes(xp, block).view(xp.int32), checksums])


def _compute_difference_extremes(xp: Any, block: Any, series: Any, basis: Any) -> Any:
    """Return the extremes of each row's polynomial minus its outputs, in float64."""
    differences = series @ basis
    differences -= block
    return _compute_extremes(xp, differences)


def _compute_min_magnitudes(xp: Any, block: Any) -> Any:
    """Return the bits of each row's least magnitude. As integers, NaNs are above infinity."""
    return xp.amin(block.view(xp.int32) & _MAGNITUDE_MASK, 1)


def _select_row(xp: Any, block: Any, row: int) -> Any:
    return block[row]


@functools.cache
def _copy_basis_to_device(processor: BlockProcessor, term_count: int) -> Any:
    return processor.device.from_host(get_basis()[:term_count])


@functools.cache
def _get_buffer(order: int) -> Float32Array:
    return np.empty(2**23, dtype=np.float32)
