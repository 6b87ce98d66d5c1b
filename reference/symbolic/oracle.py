"""Oracles that evaluate a formula in interval arithmetic, at increasing precision."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mpmath import libmp, mp

from cumulant.reference.core.operation import Argument, Index, Oracle, Partials
from cumulant.reference.core.precision import NAN, ZERO, Real, UndecidedError, get_binary_exponent
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.symbolic import intervals
from cumulant.reference.symbolic.expressions import (
    DIVIDE,
    MULTIPLY,
    Expr,
    gradient,
    to_expression,
)
from cumulant.reference.symbolic.intervals import INFINITIES, Interval

# No precision proves that two irrational numbers cancel exactly. A result below 2⁻¹²⁰⁰ after
# cancellation, far less than the smallest float64, is returned as 0.
NEGLIGIBLE_BITS = 1200
_NEGLIGIBLE = mp.ldexp(1, -NEGLIGIBLE_BITS)
_MAX_BITS = 20_000
_MAX_CACHED_SIZE = 2000  # numbers in a point
_GUARD_BITS = 56  # the part of the working precision beyond the requested digits

# Maps an output to its unevaluated nodes, in order, and to the plans for the next request.
_Plans: TypeAlias = dict[Expr, tuple[list[Expr], "_Plans"]]


class Formula:
    """The expression graph of `build` for `arguments`, with vectors of `length`.

    `build` takes an expression for each scalar argument and an array for each vector.
    """

    def __init__(self, build: Callable[..., Any], arguments: Sequence[Argument], length: int):
        self.leaves: list[Expr] = []
        self.plans: _Plans = {}  # every point requests the same entries in the same order
        self._variables: list[Expr] = []
        symbols = []
        for argument in arguments:
            leaves = [Expr() for _ in range(argument.get_width(length))]
            self.leaves += leaves
            if argument.differentiable:
                self._variables += leaves
            symbols.append(np.array(leaves) if argument.vector else leaves[0])
        result = build(*symbols)
        self.output_rank = int(isinstance(result, np.ndarray))
        outputs = np.ndenumerate(result) if self.output_rank else [((), result)]
        self._entries: dict[Index, Expr] = {index: to_expression(x) for index, x in outputs}

    def get_entry(self, index: Index) -> Expr:
        """Return the expression for the value or derivative entry at `index`."""
        if index not in self._entries:
            partials = gradient(self.get_entry(index[:-1]), self._variables)
            self._entries |= {(*index[:-1], k): derivative for k, derivative in enumerate(partials)}
        return self._entries[index]


class FormulaEvaluation:
    """The evaluation of `formula` at the point whose flattened arguments are `numbers`."""

    def __init__(self, formula: Formula, numbers: Sequence[Real]) -> None:
        self._formula = formula
        self._leaves = dict(zip(formula.leaves, map(intervals.create_point, numbers), strict=True))
        self._enclosures: dict[int, dict[Expr, Interval | None]] = {}  # by precision
        self._plans: dict[int, _Plans] = {}
        self._values: dict[Index, Real] = {}
        self._is_on_boundary = False  # a finite input gave an infinite node, as in log 0
        # Nodes that depend on an infinite input: their infinities are limits, not boundaries.
        self._limits = {leaf for leaf, x in self._leaves.items() if x in INFINITIES}

    def compute_partial(self, index: Index) -> Real:
        """Return the entry at `index` to the working precision, or NaN if it is undefined."""
        output = index[: self._formula.output_rank]
        if output not in self._values:
            self._values[output] = self._refine_entry(self._formula.get_entry(output))
        if index == output:
            return self._values[output]
        if self._is_on_boundary or not mp.isfinite(self._values[output]):
            return NAN
        return self._refine_entry(self._formula.get_entry(index))

    def _refine_entry(self, output: Expr) -> Real:
        working_precision = mp.prec
        for precision in _generate_precisions(working_precision):
            if (enclosure := self.enclose_node(output, precision)) is None:
                return NAN
            low, high = intervals.get_endpoints(enclosure)
            if enclosure[0] == enclosure[1]:
                return low
            if libmp.fninf in enclosure or libmp.finf in enclosure:
                continue
            if low and get_binary_exponent(high - low) < get_binary_exponent(low) - (
                working_precision - _GUARD_BITS
            ):
                return +low
            if low > -_NEGLIGIBLE and high < _NEGLIGIBLE:
                return ZERO
        raise UndecidedError(f"the formula cancels by more than {_MAX_BITS} bits")

    def enclose_node(self, output: Expr, precision: int) -> Interval | None:
        """Return an enclosure of `output` at `precision` bits, or None if it is undefined."""
        if precision not in self._enclosures:
            self._enclosures[precision] = dict(self._leaves)
            self._plans[precision] = self._formula.plans
        enclosures, plans = self._enclosures[precision], self._plans[precision]
        limits = self._limits
        if not (plan := plans.get(output)):
            plan = sort_topologically([output], excluded=enclosures), {}
            if precision == next(iter(self._enclosures)):  # higher precisions have no fixed order
                plans[output] = plan
        nodes, self._plans[precision] = plan
        for node in nodes:
            if limits and not limits.isdisjoint(node.operands):
                limits.add(node)
            operands = tuple(map(enclosures.__getitem__, node.operands))
            if node.function is None:
                enclosures[node] = node.value
            elif None in operands:
                zero = {MULTIPLY: operands, DIVIDE: operands[:1]}.get(node.function, ())
                enclosures[node] = intervals.ZERO if intervals.ZERO in zero else None
            else:
                enclosures[node] = result = node.function.enclose(precision, *operands)
                if result and not result[0][1] and result in INFINITIES and node not in limits:
                    self._is_on_boundary = True
        return enclosures[output]


def _generate_precisions(working_precision: int) -> Iterator[int]:
    """Yield increasing precisions from `working_precision`, shared by all entries of a point."""
    precision = 64 * math.ceil(working_precision / 64)
    while precision <= _MAX_BITS:
        yield precision
        precision *= 2 if precision > 1000 else 3


class FormulaOracle:
    """The oracle of the formula that `build` creates for `arguments`."""

    def __init__(self, build: Callable[..., Any], arguments: Sequence[Argument]) -> None:
        self.get_formula = functools.lru_cache(4)(functools.partial(Formula, build, arguments))
        self._arity = len(arguments)

    def __call__(self, *arguments: Any) -> Partials:
        point, counts = arguments[: self._arity], arguments[self._arity :]
        numbers = [x for value in point for x in (value if isinstance(value, list) else [value])]
        length = len(counts[0]) if counts else 1
        # A long formula uses too much memory to cache.
        is_cached = len(numbers) <= _MAX_CACHED_SIZE
        get_formula = self.get_formula if is_cached else self.get_formula.__wrapped__
        return FormulaEvaluation(get_formula(length), numbers).compute_partial


def create_formula_oracle(build: Callable[..., Any], arguments: Sequence[Argument]) -> Oracle:
    return FormulaOracle(build, arguments)
