"""One evaluation of a schedule in one arithmetic.

Integers and Booleans are intervals in both arithmetics: exact, unknown or undefined.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.reference.graph.arithmetic import Arithmetic, IntervalArithmetic, Ordering
from cumulant.reference.graph.intervals import Floats, IntervalArray, Mask, find_any
from cumulant.reference.graph.nodes import Node, to_integers
from cumulant.reference.graph.schedule import Schedule

PREDICATES = ("order", "is_nan", "argmax", "argsort")


def _create_discrete(values: Any, unknown: Any = False, undefined: Any = False) -> IntervalArray:
    exact = IntervalArray(np.asarray(values, dtype=float))
    return exact.invalidate_entries(unknown, undefined) if np.any(unknown | undefined) else exact


def _get_integers(x: IntervalArray) -> NDArray[np.int64]:
    """Return the integers in `x`, with 0 for the entries that are not exact."""
    return to_integers(x.lower if x.is_point else np.where(x.lower == x.upper, x.lower, 0.0))


def _inherit_status(result: Any, operands: Sequence[IntervalArray], is_global: bool = False) -> Any:
    """Return `result`, unknown or undefined where one of the discrete `operands` is.

    With `is_global`, every entry of `result` depends on every entry of `operands`.
    """
    inexact = [operand for operand in operands if not operand.is_point]
    if not inexact:
        return result
    unknown = [operand.lower < operand.upper for operand in inexact]
    undefined = [operand.find_undefined() for operand in inexact]
    if is_global:
        return result.invalidate_entries(any(map(np.any, unknown)), any(map(np.any, undefined)))
    return result.invalidate_entries(find_any(unknown), find_any(undefined))


def replace_entries(mask: Any, replacement: Any, x: Any) -> Any:
    """Return `x` with the entries of `replacement`, of the same arithmetic, at `mask`."""
    return x.map_parts(lambda new, old: np.where(mask, new, old), replacement, x)


class Interpreter:
    """Evaluates `schedule` at `inputs` + `offsets`, in the extended reals.

    `side` is the sign given to a near tie. `demand` restricts the entries that are computed.
    Afterwards, `tied_inputs`, `near_tied_inputs` and `singular_inputs` hold the positions of the
    inputs behind an exact tie, a near tie, and a singular derivative that a zero absorbed.
    """

    # Whether a zero cotangent times an infinite partial derivative is zero, not undefined.
    absorbs_infinity = False

    def __init__(
        self,
        schedule: Schedule,
        arithmetic: Arithmetic[Any],
        inputs: Sequence[Floats],
        offsets: Mapping[int, Floats],
        side: int = 0,
        demand: Mapping[Node, Mask] | None = None,
    ) -> None:
        self.schedule, self.arithmetic, self.inputs = schedule, arithmetic, inputs
        self.offsets, self.side, self.demand = offsets, side, demand
        self.values: dict[Node, Any] = {}
        self.tied_inputs: set[int] = set()
        self.near_tied_inputs: set[int] = set()
        self.singular_inputs: set[int] = set()
        self.has_near_ties = False

    def evaluate_outputs(self) -> list[Any]:
        """Return the outputs. `values` then holds them and every integer and Boolean node."""
        schedule, values = self.schedule, self.values
        is_cacheable = type(self) is Interpreter and isinstance(self.arithmetic, IntervalArithmetic)
        for node in schedule.nodes:
            if is_cacheable and node in schedule.constant_values:
                values[node] = schedule.constant_values[node]
                continue
            values[node] = self.evaluate_node(node, [values[operand] for operand in node.operands])
            if is_cacheable and not schedule.dependencies[node] and not self.has_near_ties:
                schedule.constant_values[node] = values[node]
            for operand in node.operands:
                if operand.kind == "float" and schedule.last_users.get(operand) is node:
                    values.pop(operand, None)
        return [values[output] for output in schedule.outputs]

    def evaluate_node(self, node: Node, operands: list[Any]) -> Any:
        """Return the value of `node`, given the values of its `operands`."""
        arithmetic, parameter = self.arithmetic, node.parameter
        demand = True if self.demand is None else self.demand.get(node, False)
        x: Any = operands[0] if operands else None
        match node.primitive:
            case "function" if parameter in ("product", "chain"):
                return self._multiply_absorbing(node, operands, demand)
            case "function":
                return arithmetic.apply_function(parameter, operands, demand)
            case "input" | "constant":
                return self._load_array(node, demand)
            case "range":
                return IntervalArray(np.arange(node.size, dtype=float))
            case "result" | "stop_gradient" | "attach_gradient":
                return x
            case "to_float":
                return arithmetic.from_intervals(x, demand)
            case "to_integer":
                bounds = arithmetic.to_intervals(x)
                undefined = bounds.find_undefined() | bounds.find_infinite()
                return _create_discrete(bounds.lower, bounds.lower < bounds.upper, undefined)
            case "discrete" | "indices":
                result = _create_discrete(parameter(*map(_get_integers, operands)))
                return _inherit_status(result, operands, node.primitive == "indices")
            case "reshape":
                return x.map_parts(lambda array: array.reshape(node.shape), x)
            case "broadcast":
                return x.map_parts(lambda array: np.broadcast_to(array, node.shape), x)
            case "rearrange":
                return x.map_parts(parameter, x)
            case "concatenate":
                return x.map_parts(lambda *parts: np.concatenate(parts, parameter), *operands)
            case "where":
                return _inherit_status(replace_entries(x.lower != 0, *operands[1:]), operands[:1])
            case "take":
                indices = _get_integers(operands[1])
                selected = x.map_parts(lambda array: array.take(indices, mode="clip"), x)
                return _inherit_status(selected, operands[1:])
            case "sum" | "cumsum" | "sum_at":
                return self._evaluate_sum(node, operands)
            case "max":
                return (arithmetic if node.kind == "float" else IntervalArithmetic()).maximize_rows(
                    x
                )
            case "matmul":
                return arithmetic.multiply_matrices(x, operands[1], demand)
            case "order":
                ordering = self.record_ties(node, arithmetic.compare_arrays(*operands))
                sign = np.where(ordering.is_near_tie, self.side, ordering.sign)
                return _create_discrete(sign, ordering.unknown, ordering.undefined)
            case "is_nan":
                return _create_discrete(x.find_undefined(), x.find_unknown())
            case "argmax":
                return self._find_maxima(node, x)
            case "argsort":
                return self._sort_rows(node, x)
        raise AssertionError(f"the primitive {node.primitive} has no evaluation rule")

    def _load_array(self, node: Node, demand: Any) -> Any:
        position = self.schedule.input_positions.get(node)
        exact = IntervalArray(node.parameter if position is None else self.inputs[position])
        if node.kind != "float":
            return exact
        value = self.arithmetic.from_intervals(exact, demand)
        if position is not None and position in self.offsets:
            return self.arithmetic.add_offsets(value, self.offsets[position])
        return value

    def _multiply_absorbing(self, node: Node, operands: list[Any], demand: Any) -> Any:
        product = self.arithmetic.apply_function("multiply", operands, demand)
        factor, singular = operands
        if singular.is_finite:
            return product
        is_absorbed = singular.find_undefined()
        if self.absorbs_infinity or node.parameter == "product":
            is_absorbed = is_absorbed | singular.find_infinite()
        if not is_absorbed.any():
            return product
        is_absorbed = is_absorbed & factor.find_zero()
        if node.parameter == "chain" and is_absorbed.any():
            # The zero may come from a mask, or from a point at which the limit is not zero.
            self.singular_inputs |= self.schedule.dependencies[node.operands[1]]
        return replace_entries(is_absorbed, factor, product)

    def _evaluate_sum(self, node: Node, operands: list[Any]) -> Any:
        x, axis = operands[0], node.parameter
        function: Callable[[Any], Any]
        if node.primitive == "sum":
            term_count = node.operands[0].size // max(1, node.size)
            function = lambda array: np.asarray(array.sum(axis, keepdims=True))  # noqa: E731
        elif node.primitive == "cumsum":
            term_count = node.shape[axis]
            function = lambda array: array.cumsum(axis)  # noqa: E731
        else:
            indices = np.clip(_get_integers(operands[1]).ravel(), 0, node.size - 1)
            term_count = int(np.bincount(indices).max(initial=0))
            function = lambda array: _sum_at(array.ravel(), indices, node.size)  # noqa: E731
        if node.kind == "float":
            total = self.arithmetic.sum_terms(function, x, term_count)
        else:
            total = x.map_parts(function, x)
        return _inherit_status(total, operands[1:], is_global=True)

    def record_ties(self, node: Node, ordering: Ordering) -> Ordering:
        """Record the ties in the `ordering` that decides `node`, and return it."""
        if ordering.is_exact_tie.any():
            self.tied_inputs |= self.schedule.dependencies[node]
        if ordering.is_near_tie.any():
            self.has_near_ties = True
            self.near_tied_inputs |= self.schedule.dependencies[node]
        return ordering

    def _find_maxima(self, node: Node, rows: Any) -> IntervalArray:
        best = self.arithmetic.get_sort_keys(rows).argmax(-1)[..., None]
        maxima = rows.map_parts(lambda array: np.take_along_axis(array, best, -1), rows)
        positions = np.arange(rows.shape[-1])
        sign, *masks = self.arithmetic.compare_arrays(rows, maxima)
        ordering = Ordering(sign, *[mask & (positions != best) for mask in masks])
        self.record_ties(node, ordering)
        is_candidate = sign == 0
        first = is_candidate.argmax(-1)[..., None]
        last = positions[-1] - is_candidate[..., ::-1].argmax(-1)[..., None]
        is_reversed = ordering.is_near_tie.any(-1, keepdims=True) & (self.side < 0)
        return _create_discrete(
            np.where(is_reversed, last, first),
            ordering.unknown.any(-1, keepdims=True),
            rows.find_undefined().any(-1, keepdims=True),
        )

    def _sort_rows(self, node: Node, rows: Any) -> IntervalArray:
        indices = self.arithmetic.get_sort_keys(rows).argsort(-1, kind="stable")
        ordering = self.arithmetic.compare_arrays(
            rows.map_parts(lambda array: np.take_along_axis(array, indices[..., 1:], -1), rows),
            rows.map_parts(lambda array: np.take_along_axis(array, indices[..., :-1], -1), rows),
        )
        if not node.parameter:  # An unstable sort may return equal entries in any order.
            ordering = ordering._replace(is_near_tie=ordering.is_near_tie | ordering.is_exact_tie)
        self.record_ties(node, ordering)
        if ordering.is_near_tie.any():
            groups = np.zeros(indices.shape)
            groups[..., 1:] = np.cumsum(ordering.sign != 0, -1)
            is_reversed = ordering.is_near_tie.any(-1, keepdims=True) & (self.side < 0)
            order = np.lexsort((np.where(is_reversed, -indices, indices), groups))
            indices = np.take_along_axis(indices, order, -1)
        return _create_discrete(
            indices,
            ordering.unknown.any(-1, keepdims=True),
            rows.find_undefined().any(-1, keepdims=True),
        )


def _sum_at(terms: NDArray[Any], indices: NDArray[np.int64], size: int) -> NDArray[Any]:
    if terms.dtype != object:
        return np.bincount(indices, terms, size).astype(float, copy=False)
    totals = np.zeros(size, dtype=object)
    np.add.at(totals, indices, terms)
    return totals
