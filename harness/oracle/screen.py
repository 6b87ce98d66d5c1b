"""The screen: a graph evaluated in float64 on the device, a chunk of rows at a time.

Each array is viewed as rows along its last axis. A small node is computed once. A large node is
recomputed for the rows that are requested, so a loss over independent rows needs memory for one
chunk only. A large node that mixes rows, such as a transpose, is computed whole.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.oracle.device import NumPyDevice, TiledArray
from cumulant.harness.oracle.screen_functions import ELEMENTWISE_PRIMITIVES, apply_elementwise
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph.arithmetic import IntervalArithmetic
from cumulant.reference.graph.interpreter import Interpreter
from cumulant.reference.graph.intervals import IntervalArray
from cumulant.reference.graph.nodes import Node
from cumulant.reference.graph.schedule import Schedule

Rows: TypeAlias = range | NDArray[np.int64]
_MAX_HOST_SIZE = 1 << 16
_IDENTITIES = ("result", "stop_gradient", "attach_gradient")


def get_row_count(shape: Sequence[int]) -> int:
    """Return the number of rows of an array of `shape`."""
    return math.prod(shape[:-1])


def get_width(shape: Sequence[int]) -> int:
    """Return the length of each row of an array of `shape`."""
    return shape[-1] if shape else 1


class ScreenEvaluator:
    """Evaluates `outputs` on `device`, with `inputs` as the values of the input nodes.

    `perturbations` maps an input to a function of its rows and their indices, which moves them.
    With `has_masks`, an exact 0 times an infinite or undefined factor is 0.
    """

    def __init__(
        self,
        device: NumPyDevice,
        outputs: Sequence[Node],
        inputs: Mapping[Node, TiledArray],
        has_masks: bool,
        perturbations: Mapping[Node, Any] | None = None,
    ) -> None:
        self._device, self._inputs, self._has_masks = device, inputs, has_masks
        self._perturbations = perturbations or {}
        largest_size = max(node.size for node in inputs)
        self._chunk_size = device.get_chunk_size(largest_size)
        self._host_limit = min(_MAX_HOST_SIZE, largest_size // 4)
        self._interpreter = Interpreter(Schedule((), ()), IntervalArithmetic(), (), {})
        self._host_values: dict[Node, NDArray[Any]] = {}
        self._whole_values: dict[Node, Any] = {}  # on the device, as rows
        # Few rows of a perturbed result are needed, so what depends on a perturbation is deferred.
        deferred = set(self._perturbations)
        for node in sort_topologically(outputs):
            if node in deferred or not deferred.isdisjoint(node.operands):
                deferred.add(node)
            elif node.size <= self._host_limit:
                self._get_host_values(node)

    def generate_chunks(self, node: Node, row_count: int | None = None) -> Iterator[range]:
        """Yield the ranges of rows in which `node`, or `row_count` of its rows, is computed."""
        row_count = get_row_count(node.shape) if row_count is None else row_count
        is_whole = node.primitive == "matmul" or (
            node.primitive == "rearrange" and not _find_index_maps(node)
        )
        width = max(get_width(item.shape) for item in (node, *(() if is_whole else node.operands)))
        step = max(1, self._chunk_size // max(1, width))
        return (range(start, min(start + step, row_count)) for start in range(0, row_count, step))

    def compute_rows(self, node: Node, rows: Rows, memo: dict[Any, Any] | None = None) -> Any:
        """Return `rows` of `node`, as a float64 device array of shape (row count, width)."""
        values = self._device.widen_array(self._get_rows(node, rows, {} if memo is None else memo))
        return self._device.xp.broadcast_to(values, (len(rows), get_width(node.shape)))

    def _get_rows(self, node: Node, rows: Rows, memo: dict[Any, Any]) -> Any:
        """As `compute_rows`, but the result may be Boolean, and need only be broadcastable."""
        key = node, rows if isinstance(rows, range) else rows.tobytes()
        if key not in memo:
            is_stored = node in self._host_values or node in self._whole_values
            values = None if is_stored else self._compute_by_rows(node, rows, memo)
            memo[key] = (
                self._device.take_entries(self._get_whole(node), rows) if values is None else values
            )
        return memo[key]

    def _get_operand_rows(self, node: Node, operand: Node, rows: Rows, memo: dict[Any, Any]) -> Any:
        """Return the rows of `operand` that broadcast to `rows` of `node`."""
        count = get_row_count(operand.shape)
        if count == 1:
            rows = range(1)
        elif count != get_row_count(node.shape):
            indices = np.arange(count).reshape(operand.shape[:-1])
            rows = np.broadcast_to(indices, node.shape[:-1]).flat[np.asarray(rows)]
        return self._get_rows(operand, rows, memo)

    def _compute_by_rows(self, node: Node, rows: Rows, memo: dict[Any, Any]) -> Any:
        """Return `rows` of `node`, or None if they cannot be computed apart from the others."""
        device, xp, primitive = self._device, self._device.xp, node.primitive
        if primitive == "input":
            values = self._inputs[node].read_rows(rows)
            return (
                self._perturbations[node](values, rows) if node in self._perturbations else values
            )
        if not node.operands:
            return None
        x = node.operands[0]
        if primitive in (*_IDENTITIES, "broadcast"):
            return self._get_operand_rows(node, x, rows, memo)
        if primitive in ELEMENTWISE_PRIMITIVES:
            operands = [self._get_operand_rows(node, item, rows, memo) for item in node.operands]
            values = apply_elementwise(device, node, operands, self._has_masks)
            if values is None:
                values = device.from_host(
                    self._evaluate_on_host(node, map(device.to_host, operands))
                )
            return values
        if primitive == "reshape" and get_width(x.shape) == get_width(node.shape):
            return self._get_rows(x, rows, memo)
        if primitive == "reshape":
            return self._compute_unflattened(x, node.shape, rows, memo)
        if primitive == "rearrange" and (maps := _find_index_maps(node)):
            values = self.compute_rows(x, maps[0][np.asarray(rows)], memo)
            return values if maps[1] is None else device.take_entries(values, maps[1], 1)
        if primitive == "sum" and node.parameter == (x.ndim - 1,):
            return self.compute_rows(x, rows, memo).sum(-1)[:, None]
        if primitive in ("max", "argmax"):
            reduce = xp.amax if primitive == "max" else xp.argmax
            return device.widen_array(reduce(self.compute_rows(x, rows, memo), -1)[:, None])
        if primitive == "cumsum" and node.parameter == x.ndim - 1:
            return xp.cumsum(self.compute_rows(x, rows, memo), -1)
        if primitive == "concatenate" and node.parameter in (-1, x.ndim - 1):
            return xp.concatenate(
                [self.compute_rows(item, rows, memo) for item in node.operands], 1
            )
        return None

    def _compute_unflattened(
        self, flat: Node, shape: tuple[int, ...], rows: Rows, memo: dict[Any, Any]
    ) -> Any:
        """Return `rows` of `flat` reshaped to `shape`, if it is a gradient of indexing."""
        device, width, indices = self._device, get_width(shape), np.asarray(rows)
        if flat.primitive == "function" and flat.parameter == "add":
            if any(operand.shape != flat.shape for operand in flat.operands):
                return None
            a, b = (self._compute_unflattened(x, shape, rows, memo) for x in flat.operands)
            return None if a is None or b is None else a + b
        if flat.primitive != "sum_at":
            return None
        updates, targets = flat.operands
        if targets.size <= self._host_limit:
            target_rows, columns = np.divmod(
                self._get_host_values(targets).astype(int).ravel(), width
            )
            positions, selected = np.nonzero(indices[:, None] == target_rows)
            terms = self._get_host_values(updates).ravel()[selected]
            total = device.scatter_values(
                len(rows) * width, positions * width + columns[selected], terms
            )
            return total.reshape(len(rows), width)
        source = targets.operands[0] if targets.primitive == "rearrange" else None
        is_view = source and source.shape == shape and _is_flat_indices(source)
        if not is_view or not (maps := _find_index_maps(targets)):
            return None
        sources = _invert_indices(maps[0], get_row_count(shape))[indices]
        values = self.compute_rows(updates, sources.clip(min=0), memo)
        values = device.xp.where(device.from_host(sources[:, None] >= 0), values, 0.0)
        if maps[1] is None:
            return values
        columns = _invert_indices(maps[1], width)
        values = device.take_entries(values, columns.clip(min=0), 1)
        return device.xp.where(device.from_host(columns >= 0), values, 0.0)

    def _get_whole(self, node: Node) -> Any:
        """Return all rows of `node` on the device, and keep them."""
        if node not in self._whole_values:
            if node in self._host_values:
                values = self._device.from_host(self._host_values[node])
            else:
                values = self._compute_whole(node)
            shape = get_row_count(node.shape), get_width(node.shape)
            self._whole_values[node] = values.reshape(shape)
        return self._whole_values[node]

    def _compute_whole(self, node: Node) -> Any:
        """Return `node` on the device, in any shape."""
        device, xp, primitive = self._device, self._device.xp, node.primitive
        ranges, width = list(self.generate_chunks(node)), get_width(node.shape)
        chunks = (self._compute_by_rows(node, rows, {}) for rows in ranges)
        if (first := next(chunks, None)) is not None:
            pairs = zip(itertools.chain([first], chunks), ranges, strict=True)
            widened = (
                xp.broadcast_to(device.widen_array(x), (len(rows), width)) for x, rows in pairs
            )
            return device.join_rows(widened, (get_row_count(node.shape), width))

        def load_operand(operand: Node) -> Any:
            is_stored = operand in self._host_values or operand in self._whole_values
            values = self._get_whole(operand) if is_stored else self._compute_whole(operand)
            return values.reshape(operand.shape)

        x = node.operands[0] if node.operands else node
        if primitive == "sum" and x.ndim - 1 in node.parameter:
            shape = (*x.shape[:-1], 1)
            totals = self._compute_whole(Node("sum", (x,), shape, x.kind, (x.ndim - 1,)))
            return totals.reshape(shape).sum(node.parameter)
        if primitive == "sum" and len(node.parameter) == x.ndim - 1:
            return sum(self.compute_rows(x, rows).sum(0) for rows in self.generate_chunks(x))
        if primitive == "take" and node.operands[1].size <= self._host_limit:
            return self._gather_entries(x, self._get_host_values(node.operands[1]))
        if primitive == "matmul":
            return load_operand(x) @ load_operand(node.operands[1])
        if primitive == "reshape":
            return load_operand(x)
        if primitive == "rearrange" and node.parameter.function is np.transpose:
            return device.permute_axes(
                load_operand(x), tuple(map(int, node.parameter.arguments[0]))
            )
        operands = (device.to_host(load_operand(operand)) for operand in node.operands)
        return device.from_host(self._evaluate_on_host(node, operands))

    def _gather_entries(self, flat: Node, indices: NDArray[Any]) -> Any:
        """Return the entries of `flat` at `indices`, computing only the rows that have one."""
        device, source = self._device, flat.operands[0] if flat.primitive == "reshape" else flat
        width = get_width(source.shape)
        rows, columns = np.divmod(np.nan_to_num(indices).astype(int).clip(0, flat.size - 1), width)
        needed, positions = np.unique(rows.ravel(), return_inverse=True)
        result = np.empty(indices.size)
        for chunk in self.generate_chunks(source, len(needed)):
            values = self.compute_rows(source, needed[chunk.start : chunk.stop]).reshape(-1)
            selected = np.flatnonzero((positions >= chunk.start) & (positions < chunk.stop))
            offsets = (positions[selected] - chunk.start) * width + columns.ravel()[selected]
            result[selected] = device.to_host(device.take_entries(values, offsets))
        return device.from_host(np.where(np.isnan(indices.ravel()), np.nan, result))

    def _get_host_values(self, node: Node) -> NDArray[Any]:
        """Return the small `node` in NumPy, and keep it."""
        if node not in self._host_values:
            self._host_values[node] = self._compute_small(node)
        return self._host_values[node]

    def _compute_small(self, node: Node) -> NDArray[Any]:
        if node.primitive != "input" and all(item in self._host_values for item in node.operands):
            return self._evaluate_on_host(node, map(self._host_values.get, node.operands))
        return self._device.to_host(self._compute_whole(node)).reshape(node.shape)

    def _evaluate_on_host(self, node: Node, operands: Any) -> NDArray[Any]:
        intervals = [IntervalArray(np.asarray(values, dtype=float)) for values in operands]
        return np.asarray(self._interpreter.evaluate_node(node, intervals).midpoint)


def _find_index_maps(node: Node) -> tuple[NDArray[np.int64], NDArray[np.int64] | None] | None:
    """Return the source of each row and column of the rearrangement `node`, if they are separate.

    The columns are None if they are unchanged.
    """
    shape, function = node.operands[0].shape, node.parameter
    if not shape or function.function.__name__ not in ("transpose", "flip", "_slice_array"):
        return None
    # These functions return views, whose strides show what each axis depends on.
    row_indices = np.arange(get_row_count(shape)).reshape(*shape[:-1], 1)
    rows = function(np.broadcast_to(row_indices, shape))
    columns = function(np.broadcast_to(np.arange(shape[-1]), shape))
    leading_axes = zip(columns.strides[:-1], columns.shape[:-1], strict=True)
    if (rows.strides[-1] and rows.shape[-1] > 1) or any(s and n > 1 for s, n in leading_axes):
        return None
    first_row = columns[(0,) * (len(shape) - 1)]
    is_unchanged = len(first_row) == shape[-1] and first_row[0] == 0
    return rows[..., 0].ravel(), None if is_unchanged else first_row


def _is_flat_indices(node: Node) -> bool:
    return (node.operands[0] if node.primitive == "reshape" else node).primitive == "range"


def _invert_indices(indices: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """Return the position in `indices` of each number below `length`, or -1."""
    positions = np.full(length, -1)
    positions[indices] = np.arange(len(indices))
    return positions
