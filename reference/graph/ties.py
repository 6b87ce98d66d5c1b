"""Values and derivatives at ties, where a comparison's operands are equal or indistinguishable.

A near tie is harmless if the result is the same however it is decided. A derivative at a tie is
evaluated on both sides of the point, along a random direction. It exists if the two agree and the
function is continuous, whatever the derivatives of the function's parts are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cumulant.reference.graph.exact import ExactArray, merge_estimates
from cumulant.reference.graph.interpreter import Interpreter
from cumulant.reference.graph.intervals import Floats, Mask
from cumulant.reference.graph.limits import Evaluation, evaluate_with_limits

# From this precision on, a near tie that no perturbation resolves counts as an identity.
_IDENTITY_PRECISION = 512


@dataclass(frozen=True)
class DerivativeLayout:
    """Which outputs of a schedule are derivatives.

    The first `result_count` outputs are derivatives, and the rest are the function's values.
    `affected_results` maps the position of each input that is differentiated to the results that
    a tie in it can change. `gradient_positions` gives each gradient's input, if they are such.
    """

    result_count: int
    affected_results: Mapping[int, Sequence[int]]
    gradient_positions: Sequence[int] = ()


def _create_offsets(values: Floats, relative_size: float) -> Floats:
    """Return distinct positive offsets, of about `relative_size` times `values`."""
    magnitudes = np.where(np.isfinite(values), np.abs(values), 0.0)
    typical = min(1.0, float(magnitudes.max(initial=0.0))) or 1.0
    factors = 1 + np.random.default_rng(1).random(values.shape)
    return np.asarray(relative_size * factors * np.where(values == 0, typical, magnitudes))


def _find_equal_inputs(values: Floats, is_kink: Mask) -> Mask:
    """Return the entries of `values` that are tied with one at `is_kink`.

    Two directions do not reach every order of three or more tied entries.
    """
    return np.asarray(np.isin(np.abs(values), np.abs(values[is_kink])))


def _check_both_sides(
    evaluation: Evaluation, results: list[ExactArray], layout: DerivativeLayout, position: int
) -> None:
    """Correct the derivatives in `results` for the ties that depend on the input at `position`."""
    step = evaluation.arithmetic.perturbation
    offsets = _create_offsets(evaluation.inputs[position], step)
    (above, above_run), (below, below_run) = (
        evaluate_with_limits(replace(evaluation, offsets={position: side * offsets}, side=side))
        for side in (1, -1)
    )
    is_conclusive = evaluation.arithmetic.precision >= _IDENTITY_PRECISION or not (
        above_run.has_near_ties or below_run.has_near_ties
    )
    gaps = math.sqrt(step), math.sqrt(step)

    def get_defined_estimates(index: int) -> list[ExactArray]:
        """Return the point's result and both sides'. A side outside the domain is left out."""
        center, sides = results[index], (above[index], below[index])
        return [center, *[side.replace_entries(side.undefined, center) for side in sides]]

    is_continuous = not any(
        merge_estimates(get_defined_estimates(index), *gaps)[1].any()
        for index in range(layout.result_count, len(results))
    )
    for index in layout.affected_results[position]:
        center = results[index]
        merged, is_kink = merge_estimates(get_defined_estimates(index), *gaps)
        is_unaffected = merged.error <= 2 * center.error + 2.0**12 * step * np.abs(center.values)
        is_unaffected = is_unaffected & np.isfinite(center.values)
        two_sided, sides_disagree = merge_estimates([above[index], below[index]], *gaps)
        if is_continuous and not sides_disagree.any():
            merged = merged.replace_entries(~two_sided.undefined, two_sided)
            is_kink = is_kink & two_sided.undefined
        if layout.gradient_positions and is_kink.any():
            is_kink = _find_equal_inputs(
                evaluation.inputs[layout.gradient_positions[index]], is_kink
            )
        merged = merged.replace_entries(is_unaffected, center)
        results[index] = merged.fill_entries(is_kink, np.nan, 0.0 if is_conclusive else np.inf)


def evaluate_with_ties(
    evaluation: Evaluation, layout: DerivativeLayout | None
) -> tuple[list[ExactArray], Interpreter]:
    """Return the outputs of `evaluation`, and the interpreter of its unperturbed run."""
    results, interpreter = evaluate_with_limits(evaluation)
    tied_inputs = interpreter.tied_inputs | interpreter.singular_inputs
    if interpreter.has_near_ties:
        sides = [evaluate_with_limits(replace(evaluation, side=side))[0] for side in (1, -1)]
        for index, estimates in enumerate(zip(results, *sides, strict=True)):
            merged, disagree = merge_estimates(estimates, 0.0, 0.0)
            results[index] = merged.fill_entries(disagree & ~merged.defined, np.nan, np.inf)
            if disagree.any():
                tied_inputs |= interpreter.near_tied_inputs
    if layout is not None:
        for position in sorted(tied_inputs & set(layout.affected_results)):
            _check_both_sides(evaluation, results, layout, position)
    return results, interpreter
