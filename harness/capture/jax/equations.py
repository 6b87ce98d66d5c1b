"""Reads the calls and loops of a jaxpr, for the graph capture and for a trace."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from cumulant.harness.capture.recording import get_package_directory

T = TypeVar("T")

JAX_DIRECTORY = get_package_directory(jax)
_CALLS = ("jit", "pjit", "closed_call", "core_call", "eval_jaxpr", "remat2", "checkpoint")
CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr")
CALL_PRIMITIVES = (*_CALLS, *CUSTOM_RULES)
RANDOM_PREFIXES = ("random_", "rng_", "threefry")


def get_called_jaxpr(equation: Any) -> Any:
    """Return the jaxpr that `equation` calls once, or None."""
    keys = (key for key in ("jaxpr", "call_jaxpr", "fun_jaxpr") if key in equation.params)
    return equation.params.get(next(keys, None))


def get_callee(equation: Any) -> tuple[str, str]:
    """Return the name and the file of the function that `equation` calls, where they are known."""
    jaxpr = get_called_jaxpr(equation)
    debug_info = getattr(getattr(jaxpr, "jaxpr", jaxpr), "debug_info", None)
    name, _, file = (getattr(debug_info, "func_src_info", None) or "").partition(" at ")
    return name, file


def unroll_scan(
    equation: Any,
    operands: list[T],
    *,
    run_jaxpr: Callable[[Any, list[T]], list[T]],
    select_slice: Callable[[T, int], T],
    stack: Callable[[Sequence[T]], T],
    create_empty: Callable[[Any], T],
) -> list[T]:
    """Return the results of the scan `equation` for `operands`, with one `run_jaxpr` per iteration.

    `select_slice` and `stack` act on the first axis. `create_empty` returns the result of a scan of
    length 0 for an abstract value.
    """
    parameters = equation.params
    constants, carry, stacks = _split_scan_operands(parameters, operands)
    direction, rows = -1 if parameters["reverse"] else 1, []
    for index in range(parameters["length"])[::direction]:
        slices = [select_slice(stacked, index) for stacked in stacks]
        results = run_jaxpr(parameters["jaxpr"], [*constants, *carry, *slices])
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    if not rows:
        return carry + [create_empty(variable.aval) for variable in equation.outvars[len(carry) :]]
    return carry + [stack(column) for column in zip(*rows[::direction], strict=True)]


def _split_scan_operands(parameters: Any, operands: list[T]) -> tuple[list[T], list[T], list[T]]:
    """Return the constants, the carry and the stacked arrays among the `operands` of a scan."""
    if "ft_in" in parameters:
        constants, carry, stacks = map(list, parameters["ft_in"].update(operands).unpack())
        return constants, carry, stacks
    start = parameters["num_consts"]
    stop = start + parameters["num_carry"]
    return operands[:start], operands[start:stop], operands[stop:]
