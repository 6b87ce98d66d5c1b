"""Evaluates an operation's formula at many points in Arb, several times faster than mpmath.

Arb's ball arithmetic bounds its own error, so an entry is either as accurate as the oracle's or is
left undecided. That includes every infinite input and every boundary of a domain, since only the
mpmath oracle knows their conventions.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb, ctx
from numpy.typing import NDArray

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import Index, Operation
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.operations import is_catalogued
from cumulant.reference.symbolic.catalogue import FORMULAS
from cumulant.reference.symbolic.expressions import Expr
from cumulant.reference.symbolic.oracle import NEGLIGIBLE_BITS, Formula, FormulaOracle

_PRECISIONS = (192, 576, 1728, 3456)
_REQUIRED_BITS = 116  # two doubles and guard bits
_NOISE_BITS = 164  # the working precision of mpmath, below which it has no remainder
_MAX_WIDTH = 16  # numbers in a point: a wider formula takes longer to build than it saves
_NEGLIGIBLE = arb((1, -NEGLIGIBLE_BITS))


class FormulaScreen:
    """Computes the entries of `formula` at `indices` for the points where Arb decides them all."""

    def __init__(self, formula: Formula, indices: Sequence[Index]) -> None:
        self._leaves = formula.leaves
        self._outputs = [formula.get_entry(index) for index in indices]
        nodes = dict.fromkeys(self._leaves)
        for output in self._outputs:
            nodes |= dict.fromkeys(sort_topologically([output], excluded=nodes))
        self._nodes = list(nodes)[len(self._leaves) :]
        self.is_supported = all(
            node.function is None or node.function.enclose_ball for node in self._nodes
        )

    def evaluate_points(
        self,
        points: Floats,
        offsets: Floats,
        offset_exponent: int,
        send_heartbeat: Callable[[], None] = lambda: None,
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return point × entry × two doubles, and the mask of the points that are decided.

        The flattened points are the rows of `points` + `offsets`·2^`offset_exponent`.
        `send_heartbeat` is called before each node of the formula.
        """
        doubles = np.full((len(points), len(self._outputs), 2), np.nan)
        is_decided = np.zeros(len(points), dtype=bool)
        pending = np.flatnonzero(np.isfinite(points).all(axis=1) & np.isfinite(offsets).all(axis=1))
        scale = arb((1, offset_exponent))
        for precision in _PRECISIONS:
            if not pending.size:
                break
            with ctx.workprec(precision):
                columns = zip(points[pending].T.tolist(), offsets[pending].T.tolist(), strict=True)
                leaves = [
                    [arb(x) + scale * dx if dx else arb(x) for x, dx in zip(*column, strict=True)]
                    for column in columns
                ]
                outputs = self._enclose_outputs(leaves, send_heartbeat)
                doubles[pending] = _split_balls(outputs)
            is_decided[pending] = ~np.isnan(doubles[pending, :, 0]).any(axis=1)
            is_pending = ~is_decided[pending]
            if precision > _PRECISIONS[0]:  # an unbounded ball is then a boundary, not cancellation
                is_pending &= np.all([list(map(arb.is_finite, row)) for row in outputs], axis=0)
            pending = pending[is_pending]
        return doubles, is_decided

    def _enclose_outputs(
        self, leaves: list[list[arb]], send_heartbeat: Callable[[], None]
    ) -> list[list[arb]]:
        """Return the balls of each output, from the balls of each leaf in `leaves`."""
        balls: dict[Expr, list[arb]] = dict(zip(self._leaves, leaves, strict=True))
        point_count = len(leaves[0])
        for node in self._nodes:
            send_heartbeat()
            if node.function is None:
                balls[node] = [_convert_constant(node.value)] * point_count
            elif enclose := node.function.enclose_ball:
                operands = [balls[operand] for operand in node.operands]
                balls[node] = [*map(enclose, *operands)] if operands else [enclose()] * point_count
        return [balls[output] for output in self._outputs]


@functools.lru_cache(maxsize=16)
def find_screen(
    operation: Operation, counts: tuple[int, ...], indices: tuple[Index, ...]
) -> FormulaScreen | None:
    """Return the screen for `indices` of `operation` with vectors of `counts`, if there is one."""
    length = len(counts)
    width = sum(argument.get_width(length) for argument in operation.arguments)
    if max(counts) > 1 or width > _MAX_WIDTH:
        return None
    if isinstance(operation.oracle, FormulaOracle):
        formula = operation.oracle.get_formula(length)
    elif operation.name in FORMULAS and is_catalogued(operation):
        formula = Formula(FORMULAS[operation.name], operation.arguments, length)
    else:
        return None
    screen = FormulaScreen(formula, indices)
    return screen if screen.is_supported else None


def _convert_constant(value: Any) -> arb:
    """Return the ball of the point interval `value`, or NaN if that is not finite."""
    is_negative, mantissa, exponent, _ = value[0]
    if exponent and not mantissa:
        return arb.nan()
    return arb((-int(mantissa) if is_negative else int(mantissa), exponent))


def _split_balls(outputs: list[list[arb]]) -> Floats:
    """Return point × output × the nearest double and the remainder, with NaN where undecided."""
    balls = [ball for output in outputs for ball in output]
    high = np.array(list(map(float, balls)))
    low = np.array(list(map(float, map(arb.__sub__, balls, map(arb, high.tolist())))))
    with np.errstate(all="ignore"):
        low[np.isinf(high) | (np.abs(low) < np.ldexp(np.abs(high), -_NOISE_BITS))] = 0
    is_accurate = np.array([bits >= _REQUIRED_BITS for bits in map(arb.rel_accuracy_bits, balls)])
    for index in np.flatnonzero(~is_accurate | np.isinf(high)).tolist():
        if abs(balls[index]) < _NEGLIGIBLE:
            high[index] = low[index] = 0
        elif not (is_accurate[index] and balls[index].is_finite()):
            high[index] = np.nan
    return np.stack([high, low], axis=1).reshape(len(outputs), -1, 2).swapaxes(0, 1)
