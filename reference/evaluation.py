"""Exact values and derivatives of an operation at one point."""

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import MAX_ORDER, Index, Operation
from cumulant.reference.core.precision import Real, refine_precision
from cumulant.reference.core.subnormals import preserve_subnormals
from cumulant.reference.operations import find_operation
from cumulant.reference.symbolic.oracle import FormulaOracle

DIGITS = 30
MAX_DIGITS = 1000
MAX_ENTRIES = 2_000_000
MAX_STEPS = 100_000  # node evaluations in a family's formula


class _NonBinaryNumberError(Exception):
    """Not a ValueError, which `check_point` would report as a non-numeric argument."""


@preserve_subnormals()
def evaluate(
    operation: str | Operation, *arguments: Any, order: int = 0, digits: int = DIGITS
) -> Any:
    """Return the value (`order` 0) or a derivative of `operation` to `digits` digits.

    The result is an mpf or nested lists of them. `arguments` are used without rounding. The
    differentiable ones are flattened into one vector, and each order adds an axis of that length
    after the output axis; a function of one scalar stays a scalar. An undefined entry, such as a
    derivative at a pole, is NaN. Raises ValueError outside the domain, and UndecidedError if the
    accuracy cannot be reached.
    """
    if not isinstance(operation, Operation):
        operation = find_operation(operation)
    check_order(order)
    if not isinstance(digits, numbers.Integral) or not 1 <= digits <= MAX_DIGITS:
        raise InputError(f"digits must be a whole number from 1 to {MAX_DIGITS}, not {digits!r}")
    # Check the lengths first, because testing a large matrix for definiteness is itself slow.
    pairs = zip(operation.arguments, arguments, strict=False)
    lengths = (operator.length_hint(value) for argument, value in pairs if argument.vector)
    _check_step_count(operation, next(lengths, 1), order, digits)
    try:
        point = operation.check_point(arguments, _convert_exactly)
    except _NonBinaryNumberError as error:
        raise InputError(
            f"{error.args[0]!r} has no exact binary form; round it to a float or an mpf first"
        ) from None
    length = operation.get_vector_length(point)
    if (entry_count := math.prod(operation.get_result_shape(order, length))) > MAX_ENTRIES:
        raise InputError(
            f"the result would have {entry_count:,} entries; the limit is {MAX_ENTRIES:,}"
        )
    _check_step_count(operation, length, order, digits)

    indices, positions = get_distinct_entries(operation, order, length)
    # Arguments with more bits than float64 must not be rounded inside a formula.
    input_digits = max((x.bc for x in np.hstack(point) if mp.isfinite(x)), default=0) // 3
    entries = compute_exact_entries(
        operation, point, (1,) * length, indices, max(digits, input_digits)
    )
    tensor = np.array(entries, dtype=object)[positions]
    return tensor.reshape(operation.get_public_shape(order, length)).tolist()


def check_order(order: int) -> None:
    """Raise InputError unless `order` is a supported derivative order."""
    if not isinstance(order, numbers.Integral) or not 0 <= order <= MAX_ORDER:
        raise InputError(f"order must be a whole number from 0 to {MAX_ORDER}, not {order!r}")


def _check_step_count(operation: Operation, length: int, order: int, digits: int) -> None:
    """Raise InputError if `operation` is too expensive for `length`, `order` and `digits`.

    Each entry of the previous order costs one pass over the formula, including matrix inverses.
    """
    if not isinstance(operation.oracle, FormulaOracle) or not length:
        return
    steps = length**3 if any(argument.triangle for argument in operation.arguments) else length
    if order:
        *outputs, width = operation.get_result_shape(1, length)
        steps *= math.prod(outputs) * math.comb(width + order - 2, order - 1)
    if (steps := steps * math.ceil(digits / DIGITS)) > MAX_STEPS:
        raise InputError(
            f"{operation.name} would take {steps:,} steps for length {length:,}, order {order} and "
            f"{digits} digits; the limit is {MAX_STEPS:,}"
        )


def compute_exact_entries(
    operation: Operation,
    point: Sequence[Any],
    counts: Sequence[int],
    indices: Iterable[Index],
    digits: int = DIGITS,
) -> list[Real]:
    """Return the entries of `operation` at `indices`, of any orders, to `digits` digits.

    `point` contains mpfs. Entry k of each vector represents `counts[k]` equal entries.
    """

    def compute_entries() -> list[Real]:
        partial = operation.oracle(*point, *([counts] if operation.on_vectors else []))
        return [partial(index) for index in indices]

    return refine_precision(compute_entries, digits)


@functools.lru_cache(maxsize=256)
def get_distinct_entries(
    operation: Operation, order: int, length: int
) -> tuple[list[Index], list[int]]:
    """Return the distinct indices of the derivative of `order` for vectors of `length`.

    Mixed partials commute. The second list has each tensor entry's position in the first.
    """
    rank = int(operation.vector_valued)
    distinct: dict[Index, int] = {}
    positions = [
        distinct.setdefault(index[:rank] + tuple(sorted(index[rank:])), len(distinct))
        for index in itertools.product(*map(range, operation.get_result_shape(order, length)))
    ]
    return list(distinct), positions


def _convert_exactly(number: Any) -> Real:
    if isinstance(number, mp.mpf):
        return number
    if isinstance(number, numbers.Integral):
        return mp.convert(int(number))
    if isinstance(number, np.complexfloating):  # float() would only warn
        raise TypeError
    if isinstance(number, Fraction | Decimal | np.longdouble) and number != float(number):
        numerator, denominator = number.as_integer_ratio()
        if denominator.bit_count() > 1:
            raise _NonBinaryNumberError(number)
        return mp.ldexp(mp.convert(numerator), 1 - denominator.bit_length())
    return mp.convert(float(number))
