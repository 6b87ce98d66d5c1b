"""Converts arguments to a framework's arrays, calls a subject and validates its result."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend, summarize_exception
from cumulant.harness.codegen.program import Case, Program
from cumulant.reports.schema.verdicts import Verdict

_FLOAT_BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}
_MAX_REPEATED_SIZE = 1 << 16  # entries of a result whose call is repeated to detect a reused buffer


class InvalidResultError(Exception):
    """A subject returned a non-array, or an array of an unexpected shape or dtype."""


class ArraySpec(NamedTuple):
    """The shape and the dtype name of an array."""

    shape: tuple[int, ...]
    dtype: str


@dataclass
class SideEffects:
    """What the calls of a subject did besides returning their results."""

    overwritten: set[str] = field(default_factory=set)  # names from `Program.parameters`
    reuses_output: bool = False
    repeated_shapes: set[tuple[int, ...]] = field(default_factory=set)


_side_effects: ContextVar[SideEffects | None] = ContextVar("side_effects", default=None)


@contextlib.contextmanager
def record_side_effects() -> Iterator[SideEffects]:
    """Yield a record that each `call_program` inside the `with` block adds to."""
    token = _side_effects.set(side_effects := SideEffects())
    try:
        yield side_effects
    finally:
        _side_effects.reset(token)


def create_array(backend: Backend, values: NDArray[Any], dtype: str) -> Any:
    """Return a copy of `values` as an array of `backend` with the dtype named `dtype`.

    Call it inside `Case.enter_context()` or `Backend.apply_settings()`, which select the device.
    """
    if dtype in _FLOAT_BITS:
        values = values.astype(np.float64 if dtype == "float64" else np.float32, copy=False)
    return _compile_constructor(backend, dtype)(values)


def call_program(
    case: Case, program: Program, arguments: Sequence[NDArray[Any]], shape: tuple[int, ...]
) -> NDArray[Any]:
    """Call `program` on copies of the NumPy `arguments`, and return `read_result` of its result."""
    with case.enter_context():
        arrays = _create_arrays(case, arguments)
        if (side_effects := _side_effects.get()) is None:
            return read_result(case, call_with_arrays(program, arrays), shape)

        snapshots = [_read_bytes(case.backend, array) for array in arrays]
        result = call_with_arrays(program, arrays)
        values = read_result(case, result, shape).copy()
        for name, array, snapshot in zip(program.parameters, arrays, snapshots, strict=True):
            if _read_bytes(case.backend, array) != snapshot:
                side_effects.overwritten.add(name)
        shapes = side_effects.repeated_shapes
        if not shapes or (shape not in shapes and values.size <= _MAX_REPEATED_SIZE):
            shapes.add(shape)
            side_effects.reuses_output |= _is_output_reused(case, program, arguments, result)
        return values


def call_with_arrays(program: Program, arrays: Sequence[Any]) -> Any:
    """Return the unvalidated result of `program` on the framework's `arrays`.

    Call it inside `Case.enter_context()`.
    """
    return program.namespace[program.function_name](*arrays)


def run_statements(case: Case, source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Execute `source`, which calls the subject of `case`, in `namespace`, and return that."""
    with case.enter_context():
        exec(compile(source, "<generated>", "exec", optimize=0), namespace)
    return namespace


def read_result(case: Case, result: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the framework's `result` as a float32 or float64 NumPy array, which may be a view.

    Raise InvalidResultError unless it has `shape` and the dtype of `case`. A user's function may
    also return a wider dtype; a library that does so has no kernel for the dtype of `case`.
    """
    values, dtype = case.backend.read_array(result)
    if dtype == "object":
        raise InvalidResultError(f"result is a {type(result).__name__}, expected an array")
    is_widened = case.subject.kind == "user" and _FLOAT_BITS.get(dtype, 0) > case.dtype.bits
    expected = ArraySpec(shape, dtype if is_widened else case.dtype.name)
    validate_result(ArraySpec(values.shape, dtype), expected)
    return values.astype(np.float32) if _FLOAT_BITS[dtype] == 16 else values


def validate_result(actual: ArraySpec, expected: ArraySpec) -> None:
    """Raise InvalidResultError if `actual` and `expected` differ in shape or dtype."""
    if actual.shape != expected.shape:
        raise InvalidResultError(f"result shape is {actual.shape}, expected {expected.shape}")
    if actual.dtype != expected.dtype:
        raise InvalidResultError(f"result dtype is {actual.dtype}, expected {expected.dtype}")


def inspect_function(case: Case, arguments: Sequence[NDArray[Any]]) -> str | None:
    """Call the user's function on `arguments`, and return why it has no second derivative.

    Return None unless its autodiff graph declares that. Its exceptions propagate.
    """
    assert case.subject.function is not None
    is_variable = [argument.differentiable for argument in case.subject.operation.arguments]
    with case.enter_context():
        arrays = _create_arrays(case, arguments)
        return case.backend.find_first_order_node(case.subject.function, arrays, is_variable)


def describe_failure(error: BaseException) -> str:
    """Return the one-line reason for `error`, which a call of a subject raised."""
    return str(error) if isinstance(error, InvalidResultError) else summarize_exception(error)


def classify_exception(case: Case, order: int, error: BaseException) -> tuple[Verdict, str]:
    """Return the verdict and the reason for an `error` that a derivative of `order` raised."""
    return classify_failure(case, order, describe_failure(error))


def classify_failure(case: Case, order: int, reason: str) -> tuple[Verdict, str]:
    """As `classify_exception`, for the one-line summary `reason` of an exception."""
    if case.subject.kind != "user":
        return Verdict.UNSUPPORTED, reason
    if order and re.search(case.backend.missing_derivative_errors, reason):
        return Verdict.UNSUPPORTED, describe_missing_derivative(case, order, reason)
    return Verdict.CRASHED, reason


def describe_missing_derivative(case: Case, order: int, cause: str) -> str:
    """Return the reason, with advice, for a derivative of `order` that `cause` rules out."""
    supported_order = min(order - 1, 1)
    advice = f"order={supported_order} (--order {supported_order})"
    if case.mode.is_forward:
        advice = f'mode="reverse" (--mode reverse) or {advice}'
    return f"the function declares no derivative of order {order}: pass {advice}. {cause}"


def _create_arrays(case: Case, arguments: Sequence[NDArray[Any]]) -> list[Any]:
    """Return copies of `arguments` in the framework and dtype of `case`."""
    return [create_array(case.backend, values, case.dtype.name) for values in arguments]


def _read_bytes(backend: Backend, array: Any) -> bytes | None:
    """Return the contents of `array`, or None if it was donated to a call and deleted."""
    try:
        return backend.read_array(array)[0].tobytes()
    except RuntimeError:
        return None


def _is_output_reused(
    case: Case, program: Program, arguments: Sequence[NDArray[Any]], result: Any
) -> bool:
    """Return whether another call, on the rotated rows of `arguments`, writes into `result`."""
    backend = case.backend
    snapshot = _read_bytes(backend, result)
    rotated = [np.roll(values, 1, axis=0) for values in arguments]
    next_result = call_with_arrays(program, _create_arrays(case, rotated))
    next_values = backend.read_array(next_result)[0]
    if _read_bytes(backend, result) != snapshot:
        return True
    # Where all rows are equal, a reused buffer keeps its contents.
    return next_result is result or np.shares_memory(next_values, backend.read_array(result)[0])


@functools.cache
def _compile_constructor(backend: Backend, dtype: str) -> Callable[[NDArray[Any]], Any]:
    """Return a function that copies a NumPy array to an array of `backend` in `dtype`."""
    constructor: Callable[[NDArray[Any]], Any] = eval(
        f"lambda data: {backend.generate_array('data', dtype)}", backend.namespace
    )
    return constructor
