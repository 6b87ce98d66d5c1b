"""An oracle that differentiates a user's formula numerically.

Two precisions that agree prove nothing: at both, 1 + exp(-200) is 1. So each entry is computed in
two ways that err in opposite directions: rounding up with forward differences, and rounding down
with backward ones. An absorbed term then shows as a disagreement, and so do a step that is too
long and a kink. The precision rises until the two agree.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Argument, Index, PerturbationType
from cumulant.reference.core.precision import NAN, ZERO, Real, UndecidedError, add_exactly
from cumulant.reference.user_defined import mpmath_hooks
from cumulant.reference.user_defined.mpmath_hooks import DOWN, UP

# Extra bits for the step and for the working precision, in each attempt.
_ATTEMPTS = ((0, 64), (0, 320), (64, 1280), (1100, 1280))
_NEGLIGIBLE_BITS = 1090  # below every double
_NEGLIGIBLE = mp.ldexp(1, -_NEGLIGIBLE_BITS)
_GUARD_BITS = 64  # of the precision that `refine_precision` sets
MAX_COST = 100_000  # the length of a vector times the number of distinct partials of one order


class FiniteDifferenceOracle:
    """The value and the derivatives of `formula`, which takes `arguments`, at `point`.

    Entry k of a vector in `point` stands for `counts[k]` equal entries.
    """

    def __init__(
        self,
        formula: Callable[..., Any],
        arguments: Sequence[Argument],
        point: Sequence[Any],
        counts: Sequence[int] = (1,),
        *,
        is_vector_valued: bool = False,
    ) -> None:
        self._formula, self._is_vector_valued = formula, is_vector_valued
        *self._offsets, self._length = itertools.accumulate(counts, initial=0)
        self._point: list[Real] = []  # every number of the point, with vectors expanded
        self._arguments: list[Argument] = []  # for each number
        self._indices: dict[str, int | slice] = {}  # of each argument in `_point`
        self._variables: list[int] = []  # the indices in `_point` that are differentiated
        for argument, value in zip(arguments, point, strict=True):
            start = len(self._point)
            if argument.vector:
                self._point += [x for x, n in zip(value, counts, strict=True) for _ in range(n)]
            else:
                self._point.append(value)
            self._indices[argument.name] = (
                slice(start, len(self._point)) if argument.vector else start
            )
            self._arguments += [argument] * (len(self._point) - start)
            if argument.differentiable:
                self._variables += [start + k for k in (self._offsets if argument.vector else [0])]
        self._on_boundary = {
            variable
            for variable, k in enumerate(self._variables)
            if self._point[k] in (self._arguments[k].support.low, self._arguments[k].support.high)
        }
        self._target_bits = mp.prec - _GUARD_BITS
        self._magnitudes = [int(mp.mag(x)) if x else 0 for x in self._point]
        self._values: dict[tuple[int, int], dict[Index, Any]] = {}  # by bits, side and shifts
        self._entries: dict[tuple[int, Index], Real] = {}  # by output and variables
        self._near_ties: list[Real] = []
        self._is_first_call = True  # only that call is traced, as the others are close to it
        self._error = "gives NaN"  # what the formula last did instead of returning a number
        self._attempt = 0  # the next entry starts at the attempt that the last one needed

    def compute_entry(self, index: Index) -> Real:
        """Return the entry at `index`, as `Partials` defines it, or NaN where it is undefined."""
        output = self._offsets[index[0]] if self._is_vector_valued else 0
        index = index[1:] if self._is_vector_valued else index
        order = len(index)
        if self._length * math.comb(len(self._variables) + order - 1, order) > MAX_COST:
            raise InputError(
                f"a vector of {self._length:,} entries is too long for a formula at order {order}: "
                f"its length times the number of partial derivatives may be at most {MAX_COST:,}"
            )
        return self._compute_partial(output, index)

    def _compute_partial(self, output: int, index: Index) -> Real:
        """Return the derivative of entry `output` of the result in the variables `index`."""
        if (output, index) not in self._entries:
            lower = (
                self._compute_partial(output, index[:k] + index[k + 1 :]) for k in range(len(index))
            )
            is_undefined = any(map(mp.isnan, lower)) or not self._on_boundary.isdisjoint(index)
            is_undefined |= bool(index and self._near_ties)
            self._entries[output, index] = (
                NAN if is_undefined else self._refine_partial(output, index)
            )
        return self._entries[output, index]

    def _refine_partial(self, output: int, index: Index) -> Real:
        """Return the partial `index` of `output`, at a precision where both estimates agree."""
        for attempt in range(self._attempt, len(_ATTEMPTS)):
            up, down, noise = self._compute_estimates(output, index, *_ATTEMPTS[attempt])
            error, size = abs(up - down) + noise, max(abs(up), abs(down))
            # A zero is accepted only at a precision that resolves the smallest double.
            is_precise = _ATTEMPTS[attempt][1] > _NEGLIGIBLE_BITS
            if is_precise and size + error < _NEGLIGIBLE:
                self._attempt = min(attempt, len(_ATTEMPTS) - 2)
                return ZERO
            if mp.isfinite(error) and size and error <= mp.ldexp(size, -self._target_bits):
                self._attempt = min(attempt, len(_ATTEMPTS) - 2)
                if mp.im(up):
                    raise InputError(f"the formula is not real at {self}: narrow its domain")
                return mp.re(up)
            is_noisy = not noise <= mp.ldexp(size, -self._target_bits)
            if is_precise and (is_noisy or not index):
                break  # the last attempt only shortens the step
        # Where rounding is not the cause, the point is a kink or a pole: the entry is undefined.
        is_pole = not index and not mp.isfinite(up) and repr(up) == repr(down)
        if is_pole and mp.isnan(up) and not self._is_isolated(output):
            raise UndecidedError(
                f"the formula {self._error} at and around {self}: narrow its domain"
            )
        if is_pole or (index and not is_noisy):
            return NAN
        raise UndecidedError(f"the formula cancels too much at {self}")

    def _is_isolated(self, output: int) -> bool:
        """Return whether `output` has a value beside the point, as it has beside a pole."""
        bits = self._target_bits + _ATTEMPTS[-1][1] + max(map(abs, self._magnitudes))
        for side in (UP, DOWN):
            with mp.workprec(bits):
                point = list(self._point)
                for k, argument in enumerate(self._arguments):
                    # Each argument has its own step, so that the point leaves a line such as x = y.
                    step = mp.ldexp(side, min(self._magnitudes[k], 0) - self._target_bits - k)
                    if argument.perturbation is not PerturbationType.EXACT:
                        point[k] += (
                            step if argument.support.contains_values(point[k] + step) else -step
                        )
                if not mp.isnan(self._call_formula(point)[output]):
                    return True
        return False

    def _compute_estimates(
        self, output: int, index: Index, step_bits: int, extra_bits: int
    ) -> tuple[Any, Any, Real]:
        """Return the upper and lower estimates of a partial, and their rounding error.

        `step_bits` shortens the step, and `extra_bits` raises the working precision.
        """
        # The step is relative to a small argument, which may be near a pole.
        exponents = [min(size, 0) - step_bits - self._target_bits - 16 for size in self._magnitudes]
        # The orders up to 2 share a precision, and so their values.
        lost_bits = -max(len(index), 2) * min(exponents[k] for k in self._variables)
        bits = self._target_bits + extra_bits + max(0, *self._magnitudes) + lost_bits
        positions = [self._variables[variable] for variable in index]
        shifts = [
            tuple(itertools.compress(positions, selectors))
            for selectors in itertools.product((0, 1), repeat=len(index))
        ]

        def compute_terms(side: int) -> list[Any]:
            values = self._values.setdefault((bits, side), {})
            if missing := [shift for shift in dict.fromkeys(shifts) if shift not in values]:
                point = list[Real]()
                with mpmath_hooks.set_directed_rounding(side, bits + 8 * side, point):
                    for shift in missing:
                        point[:] = self._point
                        for k in shift:
                            point[k] = add_exactly(point[k], mp.ldexp(side, exponents[k]))
                        values[shift] = self._call_formula(point)
            terms = [values[shift][output] for shift in shifts]
            return [-x if len(shift) % 2 else x for shift, x in zip(shifts, terms, strict=True)]

        with mp.workprec(bits + 16):
            up, down = compute_terms(UP), compute_terms(DOWN)
            scale = mp.ldexp(1, -sum(exponents[position] for position in positions))
            noise = abs(up[0] - down[0]) * scale * 2 ** len(index)
            return mp.fsum(up) * (-scale if len(index) % 2 else scale), mp.fsum(down) * scale, noise

    def _call_formula(self, point: list[Real]) -> list[Any]:
        """Return the validated outputs of the formula at the flat `point`, or NaNs at a pole."""
        bits, arguments = mp.prec, [point[index] for index in self._indices.values()]
        output_count = self._length if self._is_vector_valued else 1
        try:
            if self._is_first_call:
                self._is_first_call = False
                near_ties = mpmath_hooks.record_near_ties(point, self._near_ties)
                with mpmath_hooks.reject_huge_operands(), near_ties:
                    value = self._formula(*arguments)
            else:
                value = self._formula(*arguments)
        except UndecidedError:
            raise
        except (ZeroDivisionError, ValueError) as error:  # as mpmath reports a pole
            self._error = f"raises {error!r}"
            return [NAN] * output_count
        except (OverflowError, MemoryError, mp.NoConvergence) as error:
            raise UndecidedError(f"mpmath raises {type(error).__name__} at {self}") from error
        except Exception as error:
            raise InputError(f"the formula raises {error!r} at {self}") from error
        finally:
            mp.prec = bits  # which the formula may have set
        outputs = list(value) if self._is_vector_valued and is_vector(value) else [value]
        if len(outputs) != output_count or not all(map(_is_exact_number, outputs)):
            expected = f"a list of {output_count} mpfs" if self._is_vector_valued else "one mpf"
            raise InputError(
                f"the formula gives {value!r} at {self}. It must compute with mpmath throughout, "
                f"and return {expected}"
            )
        return list(map(mp.convert, outputs))

    def __str__(self) -> str:
        numbers = list(map(float, self._point))
        return ", ".join(f"{name}={numbers[index]!r}" for name, index in self._indices.items())


def is_vector(value: Any) -> bool:
    """Return whether `value`, a formula's result, holds several numbers."""
    return isinstance(value, list | tuple | np.ndarray | mp.matrix)


def _is_exact_number(value: Any) -> bool:
    """Return whether `value` is an mpf, an integer, or a float such as 0.5 that is not rounded."""
    if isinstance(value, float):
        return not math.isfinite(value) or (value * 256).is_integer()
    return isinstance(value, mp.mpf | mp.mpc | int)
