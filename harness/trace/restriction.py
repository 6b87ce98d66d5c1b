"""Cuts a chain down to a few of its rows.

Each node keeps a *box*: a set of indices for each axis. Elementwise operations, reductions and
rowwise operations apply to a box unchanged. A movement is run on entry numbers, which shows where
each entry comes from, and becomes an indexing expression.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.nodes import ChainNode, NodeType, Shape
from cumulant.reference.core.traversal import sort_topologically

Indices: TypeAlias = NDArray[np.int64]
Box: TypeAlias = list[Indices]
ScoreFunction: TypeAlias = Callable[[ChainNode], NDArray[Any]]

_FIRST_ENTRY_NUMBER = 2.0**40  # far from any constant that a movement fills in
_MIN_ROW_COUNT = 2
_MAX_ROW_LENGTH = 2**18


def restrict_chain(
    library: ArrayLibrary,
    root: ChainNode,
    compute_scores: ScoreFunction,
    entry_budget: int,
    *,
    keeps_rows_whole: bool = True,
) -> ChainNode:
    """Return a chain that computes a part of `root` from copies of about `entry_budget` entries.

    `compute_scores` returns an array for a node, in which the entries to keep have high values. A
    reduction over many rows reduces only those that are kept. Unless `keeps_rows_whole`, so does a
    reduction of single entries to a scalar.
    """
    restrictor = _ChainRestrictor(library, root, compute_scores, entry_budget, keeps_rows_whole)
    restrictor.propagate_boxes()
    return restrictor.build_chain()


def _get_shape(box: Box) -> Shape:
    return tuple(map(len, box))


class _ChainRestrictor:
    def __init__(
        self,
        library: ArrayLibrary,
        root: ChainNode,
        compute_scores: ScoreFunction,
        entry_budget: int,
        keeps_rows_whole: bool,
    ) -> None:
        self._library, self._root, self._compute_scores = library, root, compute_scores
        self._entry_budget, self._keeps_rows_whole = entry_budget, keeps_rows_whole
        self._nodes = sort_topologically([root])
        self._boxes: dict[ChainNode, Box] = {}
        self._operand_boxes: dict[ChainNode, list[Box]] = {}
        self._entry_numbers: dict[ChainNode, NDArray[np.float64]] = {}
        self._reduced_indices: dict[Shape, Box] = {}  # shared, so that a mask matches its values
        self._copies: dict[ChainNode, ChainNode] = {}
        # The sizes of the reductions on which each node depends.
        self._row_lengths: dict[ChainNode, frozenset[int]] = {}
        for node in self._nodes:
            lengths = frozenset[int]().union(*(self._row_lengths[x] for x in node.operands))
            if node.axes:
                lengths |= {math.prod(node.operands[0].shape[axis] for axis in node.axes)}
            self._row_lengths[node] = lengths

    def propagate_boxes(self) -> None:
        """Find the box of every node that the kept entries of the root depend on."""
        root = self._root
        lengths = self._row_lengths[root]
        if root.shape and root.shape[-1] in lengths:
            lengths -= {root.shape[-1]}
            count = root.shape[-1] * _MIN_ROW_COUNT
        else:
            count = _MIN_ROW_COUNT
        count = max(count, self._entry_budget // math.prod(lengths))
        self._boxes[root] = self._select_indices(root, range(len(root.shape)), count)
        for node in reversed(self._nodes):
            if node not in self._boxes or node.type is NodeType.LEAF:
                continue
            box = self._boxes[node]
            whole_axes = node.axes if node.type is NodeType.ROWWISE else ()
            if len(box) > 1 and self._row_lengths[node] == {node.shape[-1]}:
                whole_axes = (*whole_axes, len(box) - 1)  # so that its function can be recognized
            for axis in whole_axes:
                box[axis] = np.arange(node.shape[axis])
            self._operand_boxes[node] = self._find_operand_boxes(node, box)
            for operand, needed in zip(node.operands, self._operand_boxes[node], strict=True):
                if needed or not operand.shape:
                    known = self._boxes.get(operand, needed)
                    self._boxes[operand] = list(map(np.union1d, known, needed))

    def _select_indices(self, node: ChainNode, axes: Sequence[int], count: int) -> Box:
        """Return the indices of `axes` that select about `count` entries with high scores."""
        if math.prod(node.shape[axis] for axis in axes) <= count:
            return [np.arange(node.shape[axis]) for axis in axes]
        scores, box = self._compute_scores(node), list[Indices]()
        best_entry = np.unravel_index(scores.argmax(), scores.shape)
        for axis in reversed(axes):
            length = min(node.shape[axis], max(1, count))
            count //= length
            others = tuple(other for other in range(scores.ndim) if other != axis)
            axis_scores = np.minimum(scores.max(others).astype(float), np.finfo(float).max)
            axis_scores[best_entry[axis]] = np.inf
            shuffled = np.random.RandomState(0).permutation(len(axis_scores))
            ranking = shuffled[np.argsort(-axis_scores[shuffled], kind="stable")]
            box.insert(0, np.sort(ranking[:length]))
        return box

    def _find_operand_boxes(self, node: ChainNode, box: Box) -> list[Box]:
        """Return the box that `node` reads of each operand, which is empty for an unused one."""
        if node.type is NodeType.MOVEMENT:
            return self._trace_movement(node, box)
        if node.type is not NodeType.REDUCTION:
            return [
                [
                    indices if length > 1 else np.zeros(1, dtype=np.int64)
                    for indices, length in zip(box[len(box) - len(x.shape) :], x.shape, strict=True)
                ]
                for x in node.operands
            ]
        (operand,) = node.operands
        if len(box) == len(operand.shape):
            box = [indices for axis, indices in enumerate(box) if axis not in node.axes]
        shape, lengths = tuple(operand.shape[x] for x in node.axes), self._row_lengths[operand]
        count = self._entry_budget // math.prod([*_get_shape(box), *lengths])
        is_row = not lengths or math.prod(shape) in lengths
        if is_row and (self._keeps_rows_whole or node.size > 1):
            count = _MAX_ROW_LENGTH
        if shape not in self._reduced_indices:
            count = max(count, _MIN_ROW_COUNT)
            self._reduced_indices[shape] = self._select_indices(operand, node.axes, count)
        reduced, remaining = iter(self._reduced_indices[shape]), iter(box)
        return [
            [
                next(reduced if axis in node.axes else remaining)
                for axis in range(len(operand.shape))
            ]
        ]

    def _trace_movement(self, node: ChainNode, box: Box) -> list[Box]:
        assert node.move
        starts = np.cumsum([_FIRST_ENTRY_NUMBER, *(x.size for x in node.operands)])
        arrays = [
            self._library.create_array(
                np.arange(start, start + x.size).reshape(x.shape), "float64", x.device
            )
            for x, start in zip(node.operands, starts, strict=False)
        ]
        moved = node.move(*arrays, *(index.value for index in node.indices))
        self._entry_numbers[node] = numbers = self._library.read_box(moved, box)
        boxes = []
        for operand, start in zip(node.operands, starts, strict=False):
            offsets = numbers[(numbers >= start) & (numbers < start + operand.size)] - start
            is_used = offsets.size and operand.shape
            coordinates = np.unravel_index(offsets.astype(int), operand.shape) if is_used else ()
            boxes.append([np.unique(indices) for indices in coordinates])
        return boxes

    def build_chain(self) -> ChainNode:
        """Return the root of the chain on the boxes."""
        for node in self._nodes:
            if (box := self._boxes.get(node)) is None:
                continue
            if node.type is NodeType.LEAF:
                copy = self._create_leaf(node, self._library.read_box(node.value, box))
            elif node.type is NodeType.MOVEMENT:
                copy = self._build_movement(node)
            else:
                operands = map(self._select_box, node.operands, self._operand_boxes[node])
                copy = replace(node, shape=_get_shape(box), operands=tuple(operands))
            self._copies[node] = copy
        return self._copies[self._root]

    def _create_leaf(self, node: ChainNode, values: NDArray[Any], dtype: str = "") -> ChainNode:
        """Return the leaf `node` with `values`, or a constant of `dtype` on its device."""
        value = self._library.create_array(values, dtype or node.dtype, node.device)
        if dtype:
            return ChainNode(NodeType.LEAF, values.shape, dtype, node.device, value=value)
        return replace(node, shape=values.shape, value=value)

    def _find_positions(self, node: ChainNode, coordinates: Sequence[Indices]) -> Indices:
        """Return the flat positions in the copy of `node` of its entries at `coordinates`."""
        box = self._boxes[node]
        indices = list(map(np.searchsorted, box, coordinates))
        return np.asarray(np.ravel_multi_index(indices, _get_shape(box)) if box else 0)

    def _select_box(self, node: ChainNode, box: Box) -> ChainNode:
        if _get_shape(box) == self._copies[node].shape:
            return self._copies[node]
        return self._build_gather(
            node, [self._copies[node]], self._find_positions(node, np.ix_(*box))
        )

    def _build_movement(self, node: ChainNode) -> ChainNode:
        numbers = self._entry_numbers[node]
        positions, sources = np.full(numbers.shape, -1), list[ChainNode]()
        start = _FIRST_ENTRY_NUMBER
        for operand in node.operands:
            mask = (numbers >= start) & (numbers < start + operand.size)
            if mask.any():
                offsets = (numbers[mask] - start).astype(int)
                coordinates = np.unravel_index(offsets, operand.shape) if operand.shape else ()
                offset = sum(source.size for source in sources)
                positions[mask] = offset + self._find_positions(operand, coordinates)
                sources.append(self._copies[operand])
            start += operand.size
        if (mask := positions < 0).any():
            constants, indices = np.unique(numbers[mask], return_inverse=True)
            positions[mask] = sum(source.size for source in sources) + indices
            sources.append(self._create_leaf(node, constants, node.dtype))
        return self._build_gather(node, sources, positions)

    def _build_gather(
        self, node: ChainNode, sources: list[ChainNode], positions: Indices
    ) -> ChainNode:
        """Return a movement in place of `node` that takes `positions` of the joined `sources`."""
        module, shape = self._library.module, positions.shape
        stops = [None if np.diff(positions, axis=x).any() else 1 for x in range(len(shape))]
        first = np.asarray(positions[tuple(map(slice, stops))])  # without its broadcast axes
        if len(sources) == 1 and np.array_equal(first.ravel(), np.arange(sources[0].size)):
            if sources[0].shape == shape:
                return sources[0]
            template = "{0}" if sources[0].shape == first.shape else f"{{0}}.reshape({first.shape})"
            if first.shape != shape:
                template = f"{module}.broadcast_to({template}, {shape})"
        else:
            parts = [f"{{{index}}}.reshape(-1)" for index in range(len(sources))]
            joined = parts[0] if len(parts) == 1 else f"{module}.concatenate([{', '.join(parts)}])"
            template = f"{joined}[{{{len(sources)}}}]"
            sources = [*sources, self._create_leaf(node, positions, "int32")]
        fields: dict[str, Any]
        fields = {"shape": shape, "operands": tuple(sources), "template": template, "name": ""}
        return replace(node, type=NodeType.MOVEMENT, move=None, indices=(), axes=(), **fields)
