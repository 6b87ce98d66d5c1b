"""Validates an example call, and binds its functions and its oracle to the same arrays."""

import copy
import functools
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from cumulant.harness.backends import BACKENDS, find_framework, load_backend
from cumulant.harness.backends.base import Backend
from cumulant.harness.capture import TRACEABLE_FRAMEWORKS
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.core.example_call import ExampleCall, get_function_name
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.signature import CallSignature, find_array_framework, find_arrays
from cumulant.harness.core.subjects import create_user_subject
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.full_size import FullSizeComparator
from cumulant.harness.engine.example.function import FlatFunction, read_array
from cumulant.harness.engine.example.large_example import LargeExample, find_large_example
from cumulant.harness.inputs.domains import parse_domains
from cumulant.harness.inputs.example.constraints import infer_constraints
from cumulant.harness.inputs.example.neighbours import separate_values
from cumulant.harness.invocation import describe_failure
from cumulant.harness.oracle.catalogue_graphs import create_catalogue_graph, has_catalogue_graph
from cumulant.harness.oracle.graph import GraphOracle
from cumulant.harness.oracle.points import PointOracle
from cumulant.reference.core.formats import FORMATS, FloatFormat
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Argument, Operation
from cumulant.reference.graph import compute_values

_MAX_IRREDUCIBLE_SIZE = 1 << 22
_BATCH_SIZES = (1, 2, 4, 8)  # a loss may need pairs or groups of examples, as DPO and GRPO do


class IrreducibleExampleError(Exception):
    """The oracle's function rejects a reduction of `large`, or is undefined there."""

    def __init__(self, large: LargeExample) -> None:
        self.size = sum(map(math.prod, large.shapes))


def create_comparator(call: ExampleCall, dtype: FloatFormat | None = None) -> Comparator:
    """Return the comparator for `call`, with its floating-point arrays cast to `dtype` if given.

    Raises InputError if a function raises at the example, or the oracle is undefined there.
    """
    if call.operation and not has_catalogue_graph(call.operation):
        return _bind_call(call, dtype, None)
    for batch_size in _BATCH_SIZES:
        try:
            return _bind_call(call, dtype, batch_size)
        except IrreducibleExampleError as error:
            size, cause = error.size, error.__cause__
    if size > _MAX_IRREDUCIBLE_SIZE:
        raise InputError(
            f"an example of {size:,} entries is confirmed on a few of its rows, but there: "
            f"{cause}. Pass a reference= that takes any number of rows, or an example of at most "
            f"{_MAX_IRREDUCIBLE_SIZE:,} entries"
        ) from cause
    return _bind_call(call, dtype, None)


def _bind_call(call: ExampleCall, dtype: FloatFormat | None, batch_size: int | None) -> Comparator:
    """Return the comparator for `call`. If `batch_size` is None, a large example is not reduced."""
    signature = CallSignature()
    argument_text = ", ".join(signature.add_call(call.function, call.args, call.kwargs))
    callee = signature.add_subject(call.function)
    backend = _load_example_backend(call, signature)
    other_callees = {
        role: signature.bind_parameters(function, _read_any_array)
        for role in ("reference", "no_worse_than")
        if (function := getattr(call, role)) is not None
    }
    dtypes = _resolve_dtypes(signature, backend, dtype)
    with backend.apply_settings(FORMATS["float64"] if "float64" in dtypes else None):
        large = find_large_example(signature, backend, dtypes, batch_size) if batch_size else None
        arrays = large.extract_rows() if large else map(_read_any_array, signature.arrays)
        example = _round_example(signature, tuple(arrays))
    operation = _describe_call(call, signature)

    def find_outputs(function: FlatFunction, needs_reduction: bool) -> FlatFunction:
        try:
            return function.find_outputs(example)
        except Exception as error:
            if not large:
                raise
            function = function.find_outputs(large.get_inputs())
            if needs_reduction:
                raise IrreducibleExampleError(large) from error
            return function

    def bind_function(role: str, expression: str, backend: Backend) -> FlatFunction:
        function = getattr(call, role)
        formats = [FORMATS[name] for name in dtypes if name in FORMATS]
        subject = create_user_subject(function, operation, get_function_name(function))
        case = Case(backend, subject, min(formats, key=lambda item: item.eps), Mode.REVERSE)
        flat = FlatFunction(
            case, signature, f"{expression}({argument_text})", dtypes, call.send_heartbeat
        )
        try:
            is_oracle = not call.operation and role == (
                "function" if call.reference is None else "reference"
            )
            flat = find_outputs(flat, is_oracle)
        except IrreducibleExampleError:
            raise
        except (Exception, SystemExit) as error:
            message = f"the {role} {subject.name} fails at the example"
            raise InputError(f"{message}: {describe_failure(error)}") from error
        formats += [FORMATS[output.dtype] for output in flat.outputs]
        return replace(flat, precision=max(formats, key=lambda item: item.eps))

    def bind_in_any_framework(role: str, frameworks: Sequence[str]) -> FlatFunction:
        errors = []
        for framework in dict.fromkeys(name for name in frameworks if name in sys.modules):
            try:
                other = backend if framework == backend.name else load_backend(framework)
                return bind_function(role, other_callees[role], other)
            except InputError as error:
                errors.append(error)
        raise errors[0] if errors else InputError(f"`{role}` must use torch, JAX or TensorFlow")

    subject, no_worse_than = bind_function("function", callee, backend), None
    traceable = sorted(TRACEABLE_FRAMEWORKS, key=lambda name: name != backend.name)
    if call.no_worse_than is not None:
        no_worse_than = bind_in_any_framework("no_worse_than", [backend.name, *traceable])
    oracle: GraphOracle
    if call.operation and not has_catalogue_graph(call.operation):
        oracle = PointOracle(call.operation)
    elif call.operation:
        oracle = GraphOracle(functools.partial(create_catalogue_graph, call.operation))
    elif call.reference is None:
        oracle = GraphOracle(subject.capture_graph)
    else:
        # In 16 bits, a framework would round the reference's Python constants.
        reference = bind_in_any_framework("reference", traceable)
        oracle = GraphOracle((reference.widen_to_float32(example) or reference).capture_graph)

    domains = parse_domains(operation, call.domain) if call.domain is not None else {}
    constraints = infer_constraints(signature.arguments, example, domains)
    fields = subject, oracle, example, constraints, call.rtol, call.atol, no_worse_than
    comparator = FullSizeComparator(*fields, large=large) if large else Comparator(*fields)
    _validate_subject(comparator, call)
    try:
        _validate_oracle(comparator)
    except InputError as error:
        if large:
            raise IrreducibleExampleError(large) from error
        raise
    return comparator


def _load_example_backend(call: ExampleCall, signature: CallSignature) -> Backend:
    """Return the backend of the arrays. For NumPy arrays, the result shows the framework."""
    native = [array for array in signature.arrays if find_array_framework(array) != "numpy"]
    if call.framework:
        framework = find_framework(call.framework)
    elif native:
        framework = find_array_framework(native[0]) or "numpy"
    else:
        framework = _find_result_framework(call)
    frameworks = {find_array_framework(array) for array in native}
    if len(frameworks) > 1:
        raise InputError(
            f"the example mixes arrays of {' and '.join(sorted(map(str, frameworks)))}"
        )
    devices = {str(getattr(x, "device", None) or getattr(x, "context", "")).lower() for x in native}
    device = next((name for name in sorted(devices) if "cuda" in name or "gpu" in name), "cpu")
    is_default = framework != "torch" or device == "cuda:0"
    return load_backend(framework, "cuda" if device != "cpu" and is_default else device)


def _find_result_framework(call: ExampleCall) -> str:
    try:
        with np.errstate(all="ignore"):
            result = call.function(*copy.deepcopy(call.args), **copy.deepcopy(dict(call.kwargs)))
    except (Exception, SystemExit):  # the bound function raises it again, with an explanation
        return "numpy"
    frameworks = (find_array_framework(array) for _, array in find_arrays(result))
    return next(frameworks, None) or "numpy"


def _read_any_array(array: Any) -> Any:
    return read_array(load_backend(find_array_framework(array) or "numpy"), array)


def _resolve_dtypes(
    signature: CallSignature, backend: Backend, dtype: FloatFormat | None
) -> tuple[str, ...]:
    """Set and return the dtype that each argument of `signature` has in `backend`."""
    pairs = list(zip(signature.arguments, signature.arrays, strict=True))
    for index, (argument, array) in enumerate(pairs):
        if not argument.float_format and not re.fullmatch(r"bool|u?int\d+", argument.dtype):
            raise InputError(
                f"the example's {argument.name} has dtype {argument.dtype}, expected one of "
                f"{', '.join(FORMATS)}, an integer or bool"
            )
        name = argument.dtype
        if dtype and argument.float_format:
            name = dtype.name
        elif backend.name == "jax" and find_array_framework(array) != "jax":
            name = sys.modules["jax"].dtypes.canonicalize_dtype(name).name
        signature.arguments[index] = replace(argument, dtype=name)
    if not any(item.float_format and not item.is_fixed and all(x.shape) for item, x in pairs):
        raise InputError(
            "the example has no floating-point array with entries. Python numbers are constants: "
            f"pass each input as an array of {', '.join(BACKENDS)}"
        )
    return tuple(argument.dtype for argument in signature.arguments)


def _round_example(signature: CallSignature, arrays: Arrays) -> Arrays:
    example = []
    for argument, values in zip(signature.arguments, arrays, strict=True):
        if dtype := argument.float_format:
            if np.isnan(values).any():
                raise InputError(f"the example's {argument.name} contains NaN; use ordinary values")
            with np.errstate(all="ignore"):
                values = np.where(np.isinf(values), values, dtype.round(values))
        example.append(np.asarray(values))
    return tuple(example)


def _describe_call(call: ExampleCall, signature: CallSignature) -> Operation:
    """Return the operation under which the cells of `call` are stored."""

    def reject_point(*arguments: Any) -> NoReturn:
        raise InputError("the formula of an example call is evaluated on arrays, not on points")

    arguments = tuple(Argument(name) for name in signature.names)
    formula = get_function_name(call.function if call.reference is None else call.reference)
    name = "formula:" + ("".join(c for c in formula.lower() if c.isalnum() or c == "_"))
    definition = f"the code of {formula} in exact arithmetic"
    if call.operation:
        name, definition = call.operation.name, call.operation.definition
    return Operation(name, definition, arguments, reject_point, ())


def _validate_subject(comparator: Comparator, call: ExampleCall) -> None:
    subject, example = comparator.subject, comparator.example
    name = subject.case.subject.name
    graph = comparator.oracle.get_graph(example)
    try:
        # A copy shares no trace with `subject`, which would repeat its random constants.
        first, second = (
            f.compute_results(example, Derivative(), Seeds()) for f in (subject, replace(subject))
        )
    except Exception:  # it takes only the full size, where the comparison checks its shapes
        return
    expected_shapes = [node.shape for node in graph.outputs]
    for function in filter(None, (subject, comparator.no_worse_than)):
        results = (
            first
            if function is subject
            else function.compute_results(example, Derivative(), Seeds())
        )
        shapes = [np.shape(result) for result in results]  # type: ignore[arg-type]
        if [s or (1,) for s in shapes] != [s or (1,) for s in expected_shapes]:
            oracle = call.operation.name if call.operation else "the reference"
            raise InputError(
                f"{function.case.subject.name} returns shapes {shapes}, but {oracle} returns "
                f"{expected_shapes}. Give both the same outputs and the same reduction"
            )
    for a, b in zip(first, second, strict=True):
        assert a is not None
        assert b is not None
        is_finite = np.isfinite(a) & np.isfinite(b)
        a, b = a[is_finite], b[is_finite]
        if np.abs(a - b).max(initial=0) > 64 * subject.precision.eps * np.abs(a).max(initial=0):
            raise InputError(
                f"{name} is random or stateful: two calls at the example gave different results. "
                f"Pass its noise as an argument, or switch dropout off"
            )


def _validate_oracle(comparator: Comparator) -> None:
    name = comparator.subject.case.subject.name
    outputs = comparator.compute_outputs(comparator.example) or []
    is_undefined = any(np.isnan(array).any() for array in outputs)
    if is_undefined and not isinstance(comparator.oracle, PointOracle):
        example, graph = comparator.example, comparator.oracle.get_graph(comparator.example)
        nearby = separate_values(example, comparator.constraints)
        if all(result.defined.all() for result in compute_values(graph, nearby)):
            raise InputError(
                f"the exact result of {name} is undefined at the example, but defined beside it, "
                "as at 0 / 0 or at equal entries in a top-k. Make those entries differ"
            )
    if is_undefined or not any(np.isfinite(array).any() for array in outputs):
        raise InputError(
            f"the exact result of {name} is {'undefined' if is_undefined else 'not finite'} at the "
            f"example. Choose an example within the function's domain"
        )
