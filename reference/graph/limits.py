"""Limits of indeterminate forms, such as p * log(p) at a masked logit or at p = 0.

An entry that is undefined in the extended reals is evaluated again with each infinity replaced by
a huge number and, if that is not enough, each zero input by a tiny one. Comparisons keep the
results that they had in the extended reals. The limit exists if different replacements agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cumulant.reference.graph.arithmetic import Arithmetic
from cumulant.reference.graph.exact import ExactArray, merge_estimates
from cumulant.reference.graph.interpreter import PREDICATES, Interpreter, replace_entries
from cumulant.reference.graph.intervals import Floats, IntervalArray, Mask
from cumulant.reference.graph.nodes import Node
from cumulant.reference.graph.schedule import Schedule


class Replacement(NamedTuple):
    """The numbers that replace infinity and zero, times 1 + `spread` * a random fraction."""

    infinity: float
    zero: float
    spread: float


# Infinity exceeds every float32, and its product with zero's replacement is negligible. Equal
# and unequal replacements give different results for inf - inf and 0 / 0.
_UNIFORM = Replacement(2.0**160, 2.0**-420, 0.0)
_RANDOM = Replacement(2.0**180, 2.0**-440, 1.0)
_NEGATIVE = Replacement(2.0**180, -(2.0**-440), 1.0)
_DIVERGENCE_THRESHOLD = 2.0**80


@dataclass(frozen=True)
class Evaluation:
    """The arguments of an `Interpreter`."""

    schedule: Schedule
    arithmetic: Arithmetic[Any]
    inputs: Sequence[Floats]
    offsets: Mapping[int, Floats] = field(default_factory=dict)
    side: int = 0
    demand: Mapping[Node, Mask] | None = None


class LimitInterpreter(Interpreter):
    """Evaluates with finite numbers for infinities, and with the comparisons of `original`."""

    absorbs_infinity = True

    def __init__(self, original: Interpreter, replacement: Replacement, moves_zeros: bool) -> None:
        self._original, self._replacement = original, replacement
        self._generator = np.random.default_rng(0)
        offsets = dict(original.offsets)
        for position, values in enumerate(original.inputs):
            if moves_zeros and position not in offsets and not values.all():
                tiny = replacement.zero * self._draw_factors(values.shape)
                offsets[position] = np.where(values == 0, tiny, 0.0)
        super().__init__(
            original.schedule,
            original.arithmetic,
            original.inputs,
            offsets,
            original.side,
            original.demand,
        )

    def _draw_factors(self, shape: tuple[int, ...]) -> Floats:
        return 1 + self._replacement.spread * self._generator.random(shape)

    def evaluate_node(self, node: Node, operands: list[Any]) -> Any:
        if node.primitive in PREDICATES:
            original = self._original.values[node]
            if original.is_point:
                return original
            value = super().evaluate_node(node, operands)
            return replace_entries(original.find_undefined(), value, original)
        value = super().evaluate_node(node, operands)
        # A scalar constant is replaced later, once each entry that it fills can differ.
        is_scalar_constant = node.size == 1 and not self.schedule.dependencies[node]
        if node.kind != "float" or is_scalar_constant or value.is_finite:
            return value
        is_infinite = value.find_infinite()
        if not is_infinite.any():
            return value
        sign = np.sign(value.lower if isinstance(value, IntervalArray) else value.special)
        huge = IntervalArray(sign * self._replacement.infinity * self._draw_factors(node.shape))
        return replace_entries(
            is_infinite, self.arithmetic.from_intervals(huge, is_infinite), value
        )


def _run_interpreter(interpreter: Interpreter) -> list[ExactArray]:
    return [
        ExactArray(*interpreter.arithmetic.split_estimates(value))
        for value in interpreter.evaluate_outputs()
    ]


def _merge_limit(estimates: Sequence[ExactArray]) -> ExactArray:
    """Return the limit that `estimates`, one for each replacement, approach."""
    uniform, random, *rest = estimates
    # A function that is undefined below zero has a one-sided limit.
    others = [other.replace_entries(other.undefined, random) for other in rest]
    merged, disagree = merge_estimates([random, uniform, *others], 2.0**-20, 2.0**-100)
    diverges = np.abs(random.values) >= 2 * np.abs(uniform.values)
    sign = np.sign(random.values)
    for estimate in (uniform, random, *others):
        diverges = diverges & (sign * estimate.values - estimate.error > _DIVERGENCE_THRESHOLD)
    return merged.fill_entries(disagree, np.nan).fill_entries(diverges, sign * np.inf)


def evaluate_with_limits(evaluation: Evaluation) -> tuple[list[ExactArray], Interpreter]:
    """Return the outputs of `evaluation`, and its interpreter, which has recorded the ties."""
    interpreter = Interpreter(**vars(evaluation))
    results = _run_interpreter(interpreter)
    outputs, demand = evaluation.schedule.outputs, evaluation.demand
    stages: list[tuple[bool, Sequence[Replacement]]] = [(False, (_UNIFORM, _RANDOM))]
    positions = evaluation.schedule.input_positions
    if any(
        node.kind == "float" and not evaluation.inputs[i].all() for node, i in positions.items()
    ):
        stages.append((True, (_UNIFORM, _RANDOM, _NEGATIVE)))
    for moves_zeros, replacements in stages:
        pending = [
            result.undefined & (True if demand is None else demand.get(output, False))
            for output, result in zip(outputs, results, strict=True)
        ]
        if not any(mask.any() for mask in pending):
            break
        runs = [
            LimitInterpreter(interpreter, replacement, moves_zeros) for replacement in replacements
        ]
        estimates = zip(*map(_run_interpreter, runs), strict=True)
        results = [
            result.replace_entries(mask, _merge_limit(group)) if mask.any() else result
            for result, mask, group in zip(results, pending, estimates, strict=True)
        ]
        interpreter.tied_inputs |= runs[1].tied_inputs
        if not moves_zeros:  # The singularities that infinities caused are gone.
            interpreter.singular_inputs = runs[1].singular_inputs
    return results, interpreter
