"""Expectations over a family of counts that have no closed form, such as E log x!.

The derivatives of E f(x) in η are the joint cumulants of f(x) with x, x, …, so one pass over the
support computes them all. They are symbolic functions that any formula can use.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mpmath import libmp, mp
from mpmath.libmp.libelefun import exp_fixed, ln2_fixed

from cumulant.reference.core.operation import MAX_ORDER, Argument
from cumulant.reference.core.precision import ZERO, RawMpf, Real, UndecidedError
from cumulant.reference.symbolic import intervals
from cumulant.reference.symbolic.expressions import Expr, SymbolicFunction, apply_function
from cumulant.reference.symbolic.intervals import INFINITIES, Interval
from cumulant.reference.symbolic.oracle import Formula, FormulaEvaluation

_MAX_TERMS = 100_000  # at the initial precision for 30 digits; fewer at higher precisions
_DEFAULT_BITS, _GUARD_BITS = 288, 32
_MAX_MEAN = mp.ldexp(1, 2048)

_CountFunction = Callable[..., Any]  # takes a count and the fixed parameters


@functools.cache
def define_joint_cumulant(
    log_base: _CountFunction, f: _CountFunction, order: int
) -> SymbolicFunction:
    """Return derivative `order` in η of E f(x), for the family with base measure `log_base`.

    Its operands are η, the mean, the variance, the maximum count and the fixed parameters.
    """

    def enclose_cumulant(precision: int, *operands: Interval) -> Interval:
        return _enclose_cumulants(log_base, f, precision, *operands)[order]

    def differentiate_cumulant(node: Expr, *operands: Expr) -> list[Any]:
        derivative = apply_function(define_joint_cumulant(log_base, f, order + 1), *operands)
        return [derivative] + [0] * (len(operands) - 1)

    return SymbolicFunction(enclose_cumulant, differentiate_cumulant)


@functools.lru_cache(maxsize=1024)  # a multinomial has a sum for each class
def _enclose_cumulants(
    log_base: _CountFunction, f: _CountFunction, bits: int, *operands: Interval
) -> list[Interval]:
    """Return enclosures of E f(x) and its derivatives at `operands`, to `bits` bits."""
    eta, mean, variance, max_count, *fixed = (
        intervals.get_endpoints(operand)[1] for operand in operands
    )
    if operands[0] in INFINITIES:  # a point mass
        value = _enclose_term(f, bits, max_count if eta > 0 else ZERO, *fixed)
        return [value] + [intervals.ZERO] * MAX_ORDER
    if intervals.get_endpoints(operands[1])[0] > _MAX_MEAN:
        raise UndecidedError("the counts are too large to sum over")
    # Inexact operands could put the start far from the mode or make the stride too long.
    eta_width, mean_width, variance_width = map(intervals.get_width, operands[:3])
    deviation = mp.sqrt(abs(variance))
    errors = eta_width * (1 + deviation), mean_width / (1 + deviation)
    if not all(error < 2**-10 for error in (*errors, variance_width / (1 + abs(variance)))):
        return [intervals.REAL_LINE] * (MAX_ORDER + 1)

    with mp.workprec(_get_working_bits(bits, mean)):
        start = min(mp.nint(mean), max_count)
        stride, log_cutoff = _plan_summation(
            start, deviation, variance / (mean or 1), max_count, bits, fixed
        )
        get_log_base, get_increment = (
            _create_increment_function(function, bits, int(start), fixed)
            for function in (log_base, f)
        )
        fixed_eta = libmp.to_fixed(eta._mpf_, mp.prec)
        terms = _generate_terms(
            lambda offset: get_log_base(offset) + fixed_eta * offset,
            (-int(start), int(max_count) - int(start) if mp.isfinite(max_count) else math.inf),
            int(stride),
            libmp.to_fixed(log_cutoff._mpf_, mp.prec),
            bits + 2 * _GUARD_BITS,
        )
        offsets, weights = zip(*terms, strict=True)
        increments = list(map(get_increment, offsets))
        cumulants = _compute_joint_cumulants(weights, offsets, increments)

        width = max(offsets) - min(offsets) + 1
        scale = mp.ldexp(max(map(abs, increments)), -mp.prec) + 1
        error = scale * (mp.ldexp(1, -bits) + 32 * width * eta_width)
        result = [_create_interval(value, error * width**k) for k, value in enumerate(cumulants)]
        average = intervals.add_intervals(mp.prec, result[0], _enclose_term(f, bits, start, *fixed))
        return [average or intervals.REAL_LINE, *result[1:]]


def _compute_joint_cumulants(
    weights: Sequence[int], offsets: Sequence[int], values: Sequence[int]
) -> list[Real]:
    """Return the mean of the fixed-point `values`, and their joint cumulants with `offsets`."""
    mass = mp.mpf(sum(weights))

    def compute_raw_moments(terms: Sequence[int]) -> Iterator[Real]:
        yield sum(terms) / mass
        for _ in range(MAX_ORDER):
            yield sum(terms := list(map(operator.mul, terms, offsets))) / mass

    _, centre, *moments = compute_raw_moments(weights)
    products = list(map(operator.mul, weights, values))
    average, *joint = (mp.ldexp(moment, -mp.prec) for moment in compute_raw_moments(products))
    first, second, third = (a - average * b for a, b in zip(joint, (centre, *moments), strict=True))
    third += 3 * first * (2 * centre**2 - moments[0]) - 3 * centre * second
    return [average, first, second - 2 * centre * first, third]


def _plan_summation(
    start: Real, deviation: Real, dispersion: Real, max_count: Real, bits: int, fixed: list[Real]
) -> tuple[Real, Real]:
    """Return the stride, and the log-weight at which the sum from `start` stops.

    Far from both 0 and `max_count` the summand is smooth and nearly Gaussian, and a sum over every
    s-th count has an error of about exp(−2π²σ²/s²). The cost is therefore independent of σ.
    """
    dispersion = max(dispersion, 1)
    # A long tail of small weights may still dominate a higher cumulant.
    depth = (bits + _GUARD_BITS) * mp.ln2 + (MAX_ORDER + 2) * mp.log(dispersion)
    radius = deviation * mp.sqrt(2 * depth)
    if 2 * radius < start < max_count - 2 * radius:
        stride = max(mp.floor(2 * deviation / mp.sqrt(depth)), 1)
        terms = 2 * radius / stride
    else:
        stride, terms = 1, min(start, radius) + max(radius, depth * (dispersion - 1))
    cost = max(_get_working_bits(bits, start, *fixed) / _DEFAULT_BITS, 1) ** 1.5
    if terms > (max_terms := int(_MAX_TERMS / cost)):
        raise UndecidedError(f"the sum over the support needs more than {max_terms:,} terms")
    return stride, -depth


def _generate_terms(
    get_log_weight: Callable[[int], int],
    limits: tuple[int, float],
    stride: int,
    log_cutoff: int,
    weight_bits: int,
) -> Iterator[tuple[int, int]]:
    """Yield (offset, weight) on both sides of 0 within `limits`, down to the weight `log_cutoff`.

    Weights have `weight_bits` fractional bits, and logarithms those of the working precision.
    """
    shift, (lowest, highest), ln2 = mp.prec - weight_bits, limits, ln2_fixed(weight_bits)
    for offset, step in ((0, stride), (-stride, -stride)):
        for _ in range(2 * _MAX_TERMS):
            if not lowest <= offset <= highest:
                break
            if (logarithm := get_log_weight(offset)) <= log_cutoff:
                break
            yield offset, exp_fixed(logarithm >> shift, weight_bits, ln2)
            offset += step
        else:
            raise UndecidedError(
                "the sum over the support has a longer tail than its variance implies"
            )


def _create_interval(value: Real, error: Real) -> Interval:
    return (value - error)._mpf_, (value + error)._mpf_


def _get_working_bits(bits: int, *sizes: Real) -> int:
    """Return `bits` plus guard bits: a log-weight is a difference of terms that grow as `sizes`."""
    return bits + _GUARD_BITS + 64 * (1 + int(max(0, *map(mp.mag, sizes)) + 16) // 64)


def _create_increment_function(
    f: _CountFunction, bits: int, start: int, fixed: Sequence[Real]
) -> Callable[[int], int]:
    """Return the function k ↦ f(start + k, *fixed) − f(start, *fixed), accurate to `bits` bits.

    Its result is in fixed point at the working precision, which is several times faster than mpf.
    """
    arguments = f, bits, mp.prec, tuple(parameter._mpf_ for parameter in fixed)
    at_start = _compute_fixed_term(start, *arguments)
    return lambda offset: _compute_fixed_term(start + offset, *arguments) - at_start


@functools.lru_cache(maxsize=50_000)  # neighbouring points sum over the same counts
def _compute_fixed_term(
    count: int, f: _CountFunction, bits: int, fractional_bits: int, fixed: tuple[RawMpf, ...]
) -> int:
    """Return f(count, *fixed) with `fractional_bits`, of which `bits` are accurate."""
    numbers = map(mp.make_mpf, (libmp.from_int(count), *fixed))
    term: int = libmp.to_fixed(_enclose_term(f, bits, *numbers)[0], fractional_bits)
    return term


@functools.lru_cache(maxsize=1024)
def _enclose_term(f: _CountFunction, bits: int, *numbers: Real) -> Interval:
    """Return an enclosure of f(*numbers) with an absolute width below 2⁻ᵇⁱᵗˢ."""
    formula, initial_bits = _create_formula(f, len(numbers)), _get_working_bits(bits, *numbers)
    for precision in (initial_bits, 2 * initial_bits, 4 * initial_bits):
        evaluation = FormulaEvaluation(formula, numbers)
        enclosure = evaluation.enclose_node(formula.get_entry(()), precision)
        if enclosure and mp.mag(intervals.get_width(enclosure)) < -bits - _GUARD_BITS // 2:
            return enclosure
    raise UndecidedError("a term of the sum over the support is not finite")


@functools.cache
def _create_formula(f: _CountFunction, arity: int) -> Formula:
    return Formula(f, [Argument("x")] * arity, 1)
