"""Exact values and derivatives of a graph, by adaptive precision.

Float64 intervals settle most entries. The rest, and only the entries on which they depend, are
evaluated on balls of increasing precision.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from flint import ctx
from numpy.typing import ArrayLike

from cumulant.reference.core.names import InputError
from cumulant.reference.graph.arithmetic import BallArithmetic, IntervalArithmetic
from cumulant.reference.graph.demand import find_demand
from cumulant.reference.graph.differentiation import build_jvp, build_vjp
from cumulant.reference.graph.exact import ExactArray, Tolerance
from cumulant.reference.graph.intervals import Floats, Mask
from cumulant.reference.graph.limits import Evaluation
from cumulant.reference.graph.nodes import (
    Graph,
    Node,
    as_float,
    create_input,
)
from cumulant.reference.graph.schedule import Schedule, simplify_nodes
from cumulant.reference.graph.ties import DerivativeLayout, evaluate_with_ties

Arrays: TypeAlias = Sequence[ArrayLike]
Cotangents: TypeAlias = Sequence[ArrayLike | None]
Product: TypeAlias = Literal["vjp", "jvp", "hvp"]

DEFAULT_TOLERANCE = Tolerance()
# Each precision in bits, and the most entries of one node for which it is tried.
_ENTRY_LIMITS = {128: 2**24, 512: 2**18, 2048: 2**13, 8192: 2**7, 32768: 2**4}


def convert_arrays(nodes: Sequence[Node], arrays: Arrays, name: str) -> list[Floats]:
    """Return `arrays` as float64. Raise InputError unless they have the shapes of `nodes`."""
    converted = [np.asarray(array).astype(float, copy=False) for array in arrays]
    actual, expected = [array.shape for array in converted], [node.shape for node in nodes]
    if actual != expected:
        raise InputError(f"the shapes of {name} are {actual}, expected {expected}")
    return converted


def _find_unsettled(result: ExactArray, relative: float, absolute: Floats) -> Mask:
    is_settled = result.error <= relative * np.nan_to_num(np.abs(result.values)) + absolute
    return np.asarray(~is_settled)


def _get_precision_limit(schedule: Schedule, has_near_ties: bool) -> int:
    """Return the precision beyond which refining `schedule` is unlikely to settle more."""
    if any(node.primitive == "function" and node.parameter == "unknown" for node in schedule.nodes):
        return 128
    return 2048 if has_near_ties else max(_ENTRY_LIMITS)


@np.errstate(all="ignore")
def _refine_results(
    schedule: Schedule,
    inputs: Sequence[Floats],
    tolerance: Tolerance,
    layout: DerivativeLayout | None = None,
) -> list[ExactArray]:
    """Return the outputs of `schedule`. Derivatives, or else all, are refined to `tolerance`."""
    evaluation = Evaluation(schedule, IntervalArithmetic(), inputs)
    results, interpreter = evaluate_with_ties(evaluation, layout)
    count = layout.result_count if layout else len(results)
    perturbed_inputs = layout and interpreter.tied_inputs | interpreter.singular_inputs
    has_ties = interpreter.has_near_ties or bool(perturbed_inputs)
    # At a tie, a perturbation can change the conditions and indices that the intervals gave.
    selectors = {} if has_ties else interpreter.values

    def find_pending() -> list[Mask]:
        return [
            _find_unsettled(result, tolerance.relative, tolerance.get_absolute(index))
            for index, result in enumerate(results[:count])
        ]

    pending = find_pending()
    for precision, entry_limit in _ENTRY_LIMITS.items():
        is_futile = precision > _get_precision_limit(schedule, interpreter.has_near_ties)
        if not any(mask.any() for mask in pending) or is_futile:
            break
        requests = list(zip(schedule.outputs, pending, strict=False))
        # The function's values show whether it is defined, and continuous at a tie.
        requests += [
            (output, result.undecided | has_ties)
            for output, result in zip(schedule.outputs[count:], results[count:], strict=True)
        ]
        demand = find_demand(schedule.nodes, requests, selectors)
        if max(map(np.count_nonzero, demand.values())) > entry_limit:
            break
        with ctx.workprec(precision):
            evaluation = replace(evaluation, arithmetic=BallArithmetic(precision), demand=demand)
            refined, interpreter = evaluate_with_ties(evaluation, layout)
        results = [
            result.replace_entries(mask & (update.error <= result.error), update)
            for result, update, (_, mask) in zip(results, refined, requests, strict=True)
        ]
        pending = find_pending()
    undecided = [*pending, *(np.zeros((), dtype=bool) for _ in results[count:])]
    return [
        result.fill_entries(mask | result.undecided, np.nan, np.inf).round_to_zero()
        for result, mask in zip(results, undecided, strict=True)
    ]


def compute_values(
    graph: Graph, inputs: Arrays, tolerance: Tolerance = DEFAULT_TOLERANCE
) -> list[ExactArray]:
    """Return the outputs of `graph` at `inputs`."""
    if "values" not in graph.schedules:
        outputs = simplify_nodes([as_float(output) for output in graph.outputs])
        graph.schedules["values"] = Schedule(graph.inputs, outputs)
    arrays = convert_arrays(graph.inputs, inputs, "inputs")
    return _refine_results(graph.schedules["values"], arrays, tolerance)


def satisfies_guards(graph: Graph, inputs: Arrays) -> bool:
    """Return whether `inputs` take the control flow and give the shapes that `graph` records."""
    if not graph.guards:
        return True
    if "guards" not in graph.schedules:
        graph.schedules["guards"] = Graph(graph.inputs, tuple(node for node, _ in graph.guards))
    results = compute_values(graph.schedules["guards"], inputs, Tolerance(relative=2.0**-53))
    pairs = zip(results, graph.guards, strict=True)
    return all(np.array_equal(result.values, expected) for result, (_, expected) in pairs)


def build_product(
    outputs: Sequence[Node], variables: Sequence[Node], product: Product
) -> tuple[list[Node], list[Node]]:
    """Return new inputs for the seeds of `product`, and its results for `outputs` and `variables`.

    The seeds are the cotangents, then the tangents.
    """
    results, cotangents, tangents = list(outputs), [], []
    if product != "jvp":
        cotangents = [create_input(node.shape) for node in outputs]
        results = simplify_nodes(build_vjp(outputs, cotangents, variables))
    if product != "vjp":
        tangents = [create_input(node.shape) for node in variables]
        results = build_jvp(results, variables, tangents)
    return [*cotangents, *tangents], results


def _build_derivative_schedule(
    graph: Graph, product: Product, weighted: Sequence[int], wrt: Sequence[int]
) -> tuple[Schedule, DerivativeLayout]:
    """Return the schedule for `product`, whose inputs end with the cotangents and tangents.

    `weighted` lists the outputs that have a cotangent, or whose tangent is computed.
    """
    variables = [graph.inputs[position] for position in wrt]
    if any(variable.kind != "float" for variable in variables):
        raise InputError(f"wrt is {list(wrt)}, expected only positions of float inputs")
    outputs = simplify_nodes([as_float(graph.outputs[index]) for index in weighted])
    seeds, results = build_product(outputs, variables, product)
    schedule = Schedule([*graph.inputs, *seeds], simplify_nodes([*results, *outputs]))
    affected = {
        position: [index] if product == "vjp" else range(len(results))
        for index, position in enumerate(wrt)
    }
    return schedule, DerivativeLayout(len(results), affected, () if product == "jvp" else wrt)


def _compute_derivatives(
    graph: Graph,
    product: Product,
    inputs: Arrays,
    cotangents: Cotangents,
    tangents: Arrays,
    wrt: Sequence[int],
    tolerance: Tolerance,
) -> list[ExactArray]:
    weights: dict[int, Any] = {i: seed for i, seed in enumerate(cotangents) if seed is not None}
    weighted = tuple(range(len(graph.outputs)) if product == "jvp" else weights)
    key = product, weighted, tuple(wrt)
    if key not in graph.schedules:
        graph.schedules[key] = _build_derivative_schedule(graph, *key)
    schedule, layout = graph.schedules[key]
    arrays = convert_arrays(graph.inputs, inputs, "inputs")
    seeds = convert_arrays([graph.outputs[i] for i in weights], [*weights.values()], "cotangents")
    variables = [] if product == "vjp" else [graph.inputs[position] for position in wrt]
    directions = convert_arrays(variables, tangents, "tangents")
    results = _refine_results(schedule, [*arrays, *seeds, *directions], tolerance, layout)
    derivatives, values = results[: layout.result_count], results[layout.result_count :]
    if product == "jvp":
        pairs = zip(derivatives, values, strict=True)
        derivatives = [result.fill_entries(value.undefined, np.nan) for result, value in pairs]
    elif any(value.undefined.any() for value in values):
        # A NaN cotangent reaches exactly the entries that an undefined output depends on.
        seeds = [
            np.where(value.undefined & (seed != 0), np.nan, seed)
            for seed, value in zip(seeds, values, strict=True)
        ]
        results = _refine_results(schedule, [*arrays, *seeds, *directions], tolerance, layout)
        derivatives = results[: layout.result_count]
    return [result.fill_entries(np.isinf(result.values), np.nan) for result in derivatives]


def compute_vjp(
    graph: Graph,
    inputs: Arrays,
    cotangents: Cotangents,
    wrt: Sequence[int],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> list[ExactArray]:
    """Return the gradient of sum(`cotangents` * outputs) for each input position in `wrt`.

    `cotangents` has one array for each output of `graph`, or None for zero.
    """
    return _compute_derivatives(graph, "vjp", inputs, cotangents, (), wrt, tolerance)


def compute_jvp(
    graph: Graph,
    inputs: Arrays,
    tangents: Arrays,
    wrt: Sequence[int],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> list[ExactArray]:
    """Return the derivative of each output when the inputs at `wrt` move along `tangents`."""
    return _compute_derivatives(graph, "jvp", inputs, (), tangents, wrt, tolerance)


def compute_hvp(
    graph: Graph,
    inputs: Arrays,
    cotangents: Cotangents,
    tangents: Arrays,
    wrt: Sequence[int],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> list[ExactArray]:
    """Return the derivative of `compute_vjp`'s results when the inputs move along `tangents`."""
    return _compute_derivatives(graph, "hvp", inputs, cotangents, tangents, wrt, tolerance)
