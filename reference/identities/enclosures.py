"""Evaluation of a family's formulas in interval arithmetic."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from mpmath import MPIntervalContext, mp

from cumulant.reference.core.operation import Argument
from cumulant.reference.core.precision import Real, UndecidedError
from cumulant.reference.families.family import flatten_values
from cumulant.reference.symbolic.oracle import Formula, FormulaEvaluation

PRECISION = 128
Enclosure: TypeAlias = Any  # an interval of `iv`, or an array of them

iv = MPIntervalContext()  # a private context, because the precision of mpmath.iv is global
iv.prec = PRECISION


def enclose_formula(build: Callable[..., Any], owner: Any, *values: Any) -> Enclosure:
    """Return enclosures of the flattened result of `build(owner, *values)`.

    A value is a number, a list of numbers or a tuple of those. The formula is cached by `build`,
    `owner` and the structure of `values`, so `build` must not be a closure.
    """
    return np.array(
        [iv.make_mpf(raw) for raw in _generate_intervals(build, owner, values)], dtype=object
    )


def evaluate_formula(build: Callable[..., Any], owner: Any, *values: Any) -> list[Real]:
    """Return the lower endpoints of `enclose_formula(build, owner, *values)`."""
    return [mp.make_mpf(raw[0]) for raw in _generate_intervals(build, owner, values)]


def get_endpoints(x: Enclosure) -> tuple[Real, Real]:
    """Return the lower and upper end of the interval `x`."""
    return mp.make_mpf(x._mpi_[0]), mp.make_mpf(x._mpi_[1])


def create_enclosure(value: Any, error: Any) -> Enclosure:
    """Return the interval `value` ± `error`."""
    return value + error * np.array(iv.mpf((-1, 1)))


def unflatten_like(template: Any, flat: Any) -> Any:
    """Return the numbers in `flat` with the nested structure of `template`."""
    return _fill_structure(_get_structure(template), iter(flat), list)


def _generate_intervals(
    build: Callable[..., Any], owner: Any, values: tuple[Any, ...]
) -> Iterator[Any]:
    """Yield the raw interval of each entry of `build(owner, *values)`."""
    numbers = [mp.convert(number) for number in _flatten_numbers(values)]
    formula, outputs = _create_formula(build, owner, _get_structure(values), len(numbers))
    evaluation = FormulaEvaluation(formula, numbers)
    for output in outputs:
        if (enclosure := evaluation.enclose_node(output, PRECISION)) is None:
            raise UndecidedError(f"{build.__name__} is undefined at {values}")
        yield enclosure


@functools.cache
def _create_formula(build: Callable[..., Any], owner: Any, structure: Any, size: int) -> Any:
    """Return the formula of `build` for `size` numbers in `structure`, and its outputs."""
    results: list[Any] = []

    def build_outputs(symbols: Any) -> Any:
        results.extend(
            flatten_values(build(owner, *_fill_structure(structure, iter(symbols), np.array)))
        )
        return np.array(results, dtype=object)

    formula = Formula(build_outputs, [Argument("numbers", vector=True)], size)
    return formula, [formula.get_entry((k,)) for k in range(len(results))]


def _get_structure(value: Any) -> Any:
    """Return the nested tuples of `value`, with a length for a list and None for a number."""
    if isinstance(value, tuple):
        return tuple(map(_get_structure, value))
    return len(value) if isinstance(value, list) else None


def _flatten_numbers(value: Any) -> list[Any]:
    """Return the numbers in the nested tuples and lists of `value`."""
    is_group = isinstance(value, tuple | list)
    return [number for item in value for number in _flatten_numbers(item)] if is_group else [value]


def _fill_structure(structure: Any, flat: Iterator[Any], vector: Callable[[list[Any]], Any]) -> Any:
    """Return `structure` filled from `flat`, with `vector` applied to each list."""
    if isinstance(structure, tuple):
        return tuple(_fill_structure(item, flat, vector) for item in structure)
    return next(flat) if structure is None else vector([next(flat) for _ in range(structure)])
