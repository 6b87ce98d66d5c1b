"""Finds the operation at which a floating-point evaluation of a graph loses accuracy.

Each framework operation is simulated as its exact result rounded to its dtype. From the wrong
entry, the search moves to an operand that is wrong too, until it reaches an operation whose
operands are accurate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cumulant.reference.core.formats import FORMATS
from cumulant.reference.graph.demand import find_demand
from cumulant.reference.graph.exact import ExactArray, Tolerance
from cumulant.reference.graph.intervals import Floats, Mask
from cumulant.reference.graph.nodes import Graph, Node, Source
from cumulant.reference.graph.oracle import Arrays, Cotangents, compute_values, convert_arrays
from cumulant.reference.graph.rounding import RoundingSimulator, build_gradients
from cumulant.reference.graph.schedule import Schedule

Cause: TypeAlias = Literal["overflow", "underflow", "cancellation", "invalid", "rounding"]

# An operand explains an error if its own relative error is at least this fraction of it.
_EXPLAINED_FRACTION = 1 / 16


@dataclass(frozen=True)
class AccuracyLoss:
    """The operation `source` returned `rounded` for `exact`, from accurate operands.

    "invalid" is an operation such as 0 * inf. "rounding" means that the operation amplifies the
    rounding errors of its operands. `operations` leads from it to the result.
    """

    source: Source
    cause: Cause
    exact: float
    rounded: float
    operations: tuple[str, ...]


@dataclass(frozen=True)
class _RoundedEntry:
    """One entry of a rounded node, and its relative error."""

    node: Node
    flat_index: int
    error: float


class _ErrorSearch:
    """Compares a simulation with the exact values on which the entry `mask` of `result` depends."""

    def __init__(self, graph: Graph, result: Node, mask: Mask, inputs: Sequence[Floats]) -> None:
        self._nodes = (schedule := Schedule(graph.inputs, [result])).nodes
        self.simulator = RoundingSimulator(schedule, inputs)
        self.simulator.evaluate_outputs()
        demand = find_demand(schedule.nodes, [(result, mask)], self.simulator.values)
        rounded = [node for node in self.simulator.sources if node in demand]
        tolerance = Tolerance(2.0**-20, [np.where(demand[x], 2.0**-300, np.inf) for x in rounded])
        values = compute_values(Graph(graph.inputs, tuple(rounded)), inputs, tolerance)
        self.exact: dict[Node, ExactArray] = dict(zip(rounded, values, strict=True))

    def find_worst_operand(self, node: Node, mask: Mask, is_finite: bool) -> _RoundedEntry | None:
        """Return the least accurate rounded entry that the entries `mask` of `node` read.

        If the error to explain `is_finite`, an entry's error counts relative to the largest
        entry read from its array, so that a negligible term of a sum is never blamed.
        """
        nodes = [other for other in self._nodes if other is node or other not in self.exact]
        demand = find_demand(nodes, [(node, mask)], self.simulator.values)
        total = 0.0
        if node in self.exact and _is_sum(node):
            total = float(np.abs(np.nan_to_num(self.exact[node].values[mask])).max())
        elif node in self.exact and not self.simulator.all_values[node].lower[mask].any():
            is_finite = False  # an operand that underflowed explains a 0, however small it is
        entries = [
            self.find_worst_entry(operand, operand_mask, total if is_finite else None)
            for operand, operand_mask in demand.items()
            if operand is not node and operand in self.exact and operand_mask.any()
        ]
        return max(entries, key=lambda entry: entry.error, default=None)

    def find_worst_entry(
        self, node: Node, mask: Mask, minimum_scale: float | None
    ) -> _RoundedEntry:
        """Return the entry among `mask` of `node` with the largest error above rounding.

        Errors are relative to each entry if `minimum_scale` is None, and else to the larger of
        that and the largest entry.
        """
        exact, rounded = self.exact[node], self.simulator.all_values[node].lower
        magnitudes = np.where(mask & np.isfinite(exact.values), np.abs(exact.values), 0.0)
        scale = magnitudes if minimum_scale is None else max(magnitudes.max(), minimum_scale)
        errors = np.minimum((np.abs(rounded - exact.values) - exact.error) / scale, 1.0)
        is_lost = self.simulator.is_out_of_range[node] & (minimum_scale is None)
        errors = np.where(is_lost, 1.0, np.where(exact.defined, np.nan_to_num(errors), 0.0))
        is_nonfinite = ~np.isfinite(rounded) & (rounded != exact.values) & ~exact.undefined
        is_overflow = np.isinf(rounded) & self.simulator.is_out_of_range[node]
        errors = np.where(is_nonfinite | is_overflow, np.inf, errors)
        eps = FORMATS[self.simulator.sources[node].dtype].eps
        errors = np.where(mask & (errors > eps), errors, 0.0)
        return _RoundedEntry(node, int(errors.argmax()), float(errors.max()))

    def describe_loss(self, path: Sequence[_RoundedEntry]) -> AccuracyLoss:
        """Return the loss at the last entry of `path`, which starts at the result."""
        node, index = path[-1].node, path[-1].flat_index
        rounded = float(self.simulator.all_values[node].lower.flat[index])
        cause: Cause = "rounding"
        if self.simulator.is_out_of_range[node].flat[index]:
            cause = "overflow" if np.isinf(rounded) else "underflow"
        elif not np.isfinite(rounded):
            cause = "invalid"
        elif _is_sum(node):
            cause = "cancellation"
        sources = [self.simulator.sources[entry.node] for entry in reversed(path)]
        exact = float(self.exact[node].values.flat[index])
        return AccuracyLoss(sources[0], cause, exact, rounded, tuple(x.operation for x in sources))


def _is_sum(node: Node) -> bool:
    while node.primitive in ("result", "reshape", "broadcast"):
        node = node.operands[0]
    is_addition = node.primitive == "function" and node.parameter == "add"
    return is_addition or node.primitive in ("sum", "cumsum", "sum_at", "matmul")


def _create_mask(node: Node, flat_index: int) -> Mask:
    mask = np.zeros(node.shape, dtype=bool)
    mask.flat[flat_index] = True
    return mask


@np.errstate(all="ignore")
def locate_accuracy_loss(
    graph: Graph,
    inputs: Arrays,
    result_index: int,
    entry_index: tuple[int, ...],
    cotangents: Cotangents | None = None,
    wrt: Sequence[int] = (),
) -> AccuracyLoss | None:
    """Return where the entry `entry_index` of a result of `graph` loses accuracy at `inputs`.

    The result is the output at `result_index` or, given `cotangents`, the gradient for the input
    `wrt[result_index]`. Return None if rounding between operations explains no error there: the
    fault is then inside one operation, or in a custom derivative.
    """
    if cotangents is None:
        result = graph.outputs[result_index]
    else:
        (result,) = build_gradients(graph, cotangents, [wrt[result_index]])
    # The reshape is an unrounded node from which the search can start.
    node = Node("reshape", (result,), result.shape, result.kind)
    mask = _create_mask(
        node, int(np.ravel_multi_index(entry_index, node.shape)) if node.shape else 0
    )
    search = _ErrorSearch(graph, node, mask, convert_arrays(graph.inputs, inputs, "inputs"))
    path: list[_RoundedEntry] = []
    error = 0.0
    while operand := search.find_worst_operand(node, mask, error < np.inf):
        if operand.error <= min(error, 1.0) * _EXPLAINED_FRACTION:
            break
        path.append(operand)
        node, error = operand.node, operand.error
        mask = _create_mask(node, operand.flat_index)
        is_overflow = (
            error == np.inf and search.simulator.is_out_of_range[node].flat[operand.flat_index]
        )
        if is_overflow:
            break
    if not path or path[0].error < 8 * min(
        FORMATS[x.dtype].eps for x in search.simulator.sources.values()
    ):
        return None
    return search.describe_loss(path)
