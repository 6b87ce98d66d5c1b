"""Simulates a framework: each operation returns its exact result, rounded to its dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph.arithmetic import IntervalArithmetic, Ordering
from cumulant.reference.graph.differentiation import build_vjp
from cumulant.reference.graph.interpreter import PREDICATES, Interpreter, replace_entries
from cumulant.reference.graph.intervals import Floats, IntervalArray, Mask
from cumulant.reference.graph.nodes import Graph, Node, Source, create_constant
from cumulant.reference.graph.oracle import Arrays, Cotangents, convert_arrays
from cumulant.reference.graph.schedule import Schedule


class _TieCounter(Interpreter):
    """Evaluates on intervals, and counts the ties of each comparison or of each row."""

    def __init__(self, schedule: Schedule, inputs: Sequence[Floats]) -> None:
        super().__init__(schedule, IntervalArithmetic(), inputs, {})
        self.tie_counts: dict[Node, Any] = {}

    def record_ties(self, node: Node, ordering: Ordering) -> Ordering:
        is_tie = ordering.is_exact_tie | ordering.is_near_tie
        is_elementwise = node.primitive == "order"
        self.tie_counts[node] = is_tie if is_elementwise else is_tie.sum(-1, keepdims=True)
        return ordering


class RoundingSimulator(_TieCounter):
    """Evaluates as a framework would, and keeps every value in `all_values`.

    `sources` maps each node that is rounded to its operation. `is_out_of_range` holds the entries
    that the rounding overflowed or underflowed.
    """

    def __init__(self, schedule: Schedule, inputs: Sequence[Floats]) -> None:
        super().__init__(schedule, inputs)
        self.all_values: dict[Node, IntervalArray] = {}
        self.is_out_of_range: dict[Node, Mask] = {}
        self.sources: dict[Node, Source] = {}
        self._dtypes: dict[Node, str] = {}
        for node in reversed(schedule.nodes):
            dtype = (
                node.parameter.dtype if node.primitive == "result" else self._dtypes.get(node, "")
            )
            self._dtypes.update(dict.fromkeys(node.operands, dtype))
        for node in schedule.nodes:
            if node.primitive == "result" and node.parameter.dtype in FORMATS:
                # A derivative that reuses the operation's result must see it rounded.
                (operand,) = node.operands
                is_computed = operand.primitive == "function" and operand not in self.sources
                self.sources[operand if is_computed else node] = node.parameter

    def evaluate_node(self, node: Node, operands: list[Any]) -> IntervalArray:
        name = node.parameter if node.primitive == "function" else None
        value: IntervalArray
        if name == "chain":  # A framework's chain rule multiplies 0 by infinity.
            factor, partial = operands
            if self._dtypes.get(node) in FORMATS:
                is_overflow = np.abs(partial.midpoint) > FORMATS[self._dtypes[node]].max_value
                partial = replace_entries(
                    is_overflow, IntervalArray(partial.midpoint * np.inf), partial
                )
            value = self.arithmetic.apply_function("multiply", (factor, partial))
        else:
            value = super().evaluate_node(node, operands)
        if name == "divide":
            quotient = IntervalArray(operands[0].midpoint / operands[1].midpoint)
            value = replace_entries(operands[1].find_zero(), quotient, value)
        if node in self.sources:
            number_format = FORMATS[self.sources[node].dtype]
            is_underflow = (value.magnitude < number_format.smallest_normal) & ~value.find_zero()
            is_underflow = is_underflow | ((value.lower == 0) & (value.upper > 0))
            rounded = number_format.round(np.where(value.lower == 0, 0.0, value.midpoint))
            if number_format.name != "float16":  # Kernels commonly flush subnormal numbers.
                rounded = np.where(is_underflow, 0.0, rounded)
            is_overflow = np.isinf(rounded) & ~value.find_infinite()
            self.is_out_of_range[node] = is_overflow | (is_underflow & (rounded == 0))
            value = IntervalArray(rounded)
        self.all_values[node] = value
        return value


class _DecisionComparer(_TieCounter):
    """Evaluates without rounding. A comparison that `simulator` decided otherwise is undefined.

    Only the primitives and functions that `decisions` names count as comparisons.
    """

    def __init__(self, simulator: RoundingSimulator, decisions: Sequence[str]) -> None:
        super().__init__(simulator.schedule, simulator.inputs)
        self._simulator, self._decisions = simulator, decisions
        self.has_changed_decision = False

    def evaluate_node(self, node: Node, operands: list[Any]) -> Any:
        value = super().evaluate_node(node, operands)
        name = node.parameter if node.primitive == "function" else node.primitive
        if name not in self._decisions or not (name == "floor" or node in self.tie_counts):
            return value
        simulated = self._simulator.all_values[node]
        if name == "floor":  # Beyond the next integer, the operand itself is wrong.
            is_changed = np.abs(value.lower - simulated.lower) == 1
        else:
            is_changed = self.tie_counts[node] != self._simulator.tie_counts[node]
            is_changed = is_changed | (value.lower != simulated.lower)
        is_changed = is_changed & np.isfinite(simulated.lower) & np.isfinite(value.lower)
        self.has_changed_decision |= bool(is_changed.any())
        return value.invalidate_entries(False, is_changed)


def build_gradients(graph: Graph, cotangents: Cotangents, wrt: Sequence[int]) -> list[Node]:
    """Return the gradients of `graph` for the inputs at `wrt`, with its operations still marked."""
    seeds = [None if seed is None else create_constant(seed, "float") for seed in cotangents]
    return build_vjp(graph.outputs, seeds, [graph.inputs[position] for position in wrt])


def find_rounded_kinks(
    graph: Graph, inputs: Arrays, cotangents: Cotangents, wrt: Sequence[int]
) -> list[Mask]:
    """Return the entries of each gradient for which rounding moves `inputs` onto or over a kink.

    For example, 1 + x ties with 1 in float32 at x = -1e-8, so the framework may return any
    subgradient of max(1 + x, 1) there, or the slope of the next cell of an interpolation. The
    arguments are those of `compute_vjp`.
    """
    gradients = build_gradients(graph, cotangents, wrt)
    return _find_changed_decisions(graph, gradients, inputs, [*PREDICATES, "floor"])


def find_rounded_sorts(graph: Graph, inputs: Arrays) -> list[Mask]:
    """Return the entries of each output that depend on a sort whose order rounding changes.

    For example, top-k may select any of the probabilities that underflow to 0.
    """
    if all(node.primitive != "argsort" for node in sort_topologically(graph.outputs)):
        return [np.zeros(node.shape, dtype=bool) for node in graph.outputs]
    return _find_changed_decisions(graph, graph.outputs, inputs, ["argsort"])


@np.errstate(all="ignore")
def _find_changed_decisions(
    graph: Graph, outputs: Sequence[Node], inputs: Arrays, decisions: Sequence[str]
) -> list[Mask]:
    schedule = Schedule(graph.inputs, outputs)
    simulator = RoundingSimulator(schedule, convert_arrays(graph.inputs, inputs, "inputs"))
    simulator.evaluate_outputs()
    comparer = _DecisionComparer(simulator, decisions)
    results = comparer.evaluate_outputs()
    return [result.find_undefined() & comparer.has_changed_decision for result in results]
