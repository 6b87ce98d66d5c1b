"""Converts a jaxpr to nodes. Calls are inlined, and loops are unrolled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from cumulant.harness.capture.concretization import Concretizer
from cumulant.harness.capture.errors import (
    CaptureError,
    RandomFunctionError,
    UnknownPrimitiveError,
    UnsupportedOptionError,
    UntraceableFunctionError,
    format_operation,
)
from cumulant.harness.capture.jax.equations import (
    CALL_PRIMITIVES,
    CUSTOM_RULES,
    JAX_DIRECTORY,
    RANDOM_PREFIXES,
    get_called_jaxpr,
    get_callee,
    unroll_scan,
)
from cumulant.harness.capture.jax.library import apply_library_function
from cumulant.harness.capture.jax.rules import RULES
from cumulant.harness.capture.recording import (
    Recording,
    create_source,
    create_unsupported,
    depends_on_inputs,
)
from cumulant.reference.graph import Graph, Source, arrays
from cumulant.reference.graph.composites import convert_kind, equal
from cumulant.reference.graph.nodes import (
    Kind,
    Node,
    create_constant,
    create_input,
    mark_result,
)

_OPAQUE_CALLS = ("pure_callback", "io_callback", "pallas_call", "ffi_call")
_CONCRETIZATION_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerIntegerConversionError,
)


def _get_kind(dtype: Any) -> Kind:
    if jax.dtypes.issubdtype(dtype, np.inexact):
        return "float"
    return "bool" if jax.dtypes.issubdtype(dtype, np.bool_) else "int"


def _convert_to_numpy(array: Any) -> Any:
    """Return `array` on the host. A random key becomes zeros: every use of it is an error."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return np.zeros(array.shape, dtype=int)
    return np.real(np.asarray(array))


@dataclass(frozen=True)
class _JaxprConverter:
    """Converts the equations of one jaxpr, which `callers` (files and lines) called.

    Inside a function of JAX itself, `library_name` is its name. Its equations' own tracebacks
    are those of the call that first traced it, so only `callers` count.
    """

    recording: Recording
    callers: tuple[tuple[str, int], ...] = ()
    library_name: str = ""
    is_in_custom_rule: bool = False

    def convert_jaxpr(self, jaxpr: Any, operands: Sequence[Node]) -> list[Node]:
        """Return the results of the closed or open `jaxpr` for `operands`."""
        constants = [create_constant(_convert_to_numpy(x)) for x in getattr(jaxpr, "consts", ())]
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read_atom(atom: Any) -> Node:
            if not hasattr(atom, "val"):
                return nodes[atom]
            # A literal may hold a Python number that the computation rounds to its dtype.
            return create_constant(np.real(np.asarray(atom.val).astype(atom.aval.dtype)))

        for equation in jaxpr.eqns:
            results = self._convert_equation(
                equation, [read_atom(atom) for atom in equation.invars]
            )
            nodes.update(zip(equation.outvars, results, strict=True))
        return [read_atom(atom) for atom in jaxpr.outvars]

    def _convert_equation(self, equation: Any, operands: list[Node]) -> list[Node]:
        name, parameters = equation.primitive.name, equation.params
        traceback = equation.source_info.traceback
        frames = [] if self.library_name or traceback is None else traceback.frames
        callers = (*[(frame.file_name, frame.line_num) for frame in frames], *self.callers)
        inner = replace(self, callers=callers)
        source = create_source(self.library_name or name, "", callers, (JAX_DIRECTORY,))
        if name in CALL_PRIMITIVES:
            return inner._convert_call(equation, operands, source)
        if name == "call_hi_primitive":
            return inner._expand_primitive(equation, operands)
        if name == "cond":
            return inner._convert_branches(parameters["branches"], operands)
        if name == "scan":
            return inner._convert_scan(equation, operands)
        if name == "while":
            return inner._convert_while(parameters, operands, source)
        if name == "custom_linear_solve":
            return inner._convert_linear_solve(parameters, operands)
        if name == "stop_gradient":
            return operands if self.is_in_custom_rule else list(map(arrays.stop_gradient, operands))
        avals = [variable.aval for variable in equation.outvars]
        try:
            return _mark_results(self._apply_rule(equation, operands, source), avals, source)
        except CaptureError as error:
            return [
                create_unsupported(
                    error, getattr(aval, "shape", ()), _get_kind(getattr(aval, "dtype", bool))
                )
                for aval in avals
            ]

    def _apply_rule(self, equation: Any, operands: list[Node], source: Source) -> Any:
        name = equation.primitive.name
        if name.startswith(RANDOM_PREFIXES):
            raise RandomFunctionError(source)
        source = replace(source, operation=f"{name} in {self.library_name}".removesuffix(" in "))
        if name in _OPAQUE_CALLS:
            raise UntraceableFunctionError(f"{format_operation(source)} runs code outside JAX")
        if any(
            str(getattr(atom.aval, "dtype", "")).startswith("complex") for atom in equation.outvars
        ):
            raise UnknownPrimitiveError(source, "complex numbers")
        if name in RULES:
            try:
                return RULES[name](*operands, **equation.params)
            except UnsupportedOptionError as unsupported:
                raise UnknownPrimitiveError(source, str(unsupported)) from None
        self.recording.create_graph(operands)  # An earlier error is the better explanation.
        if equation.effects or depends_on_inputs(operands):
            raise UnknownPrimitiveError(source)
        constants = [
            self.recording.compute_value(operand).astype(atom.aval.dtype)
            for operand, atom in zip(operands, equation.invars, strict=True)
        ]
        results = equation.primitive.bind(*constants, **equation.params)
        return [create_constant(np.asarray(leaf)) for leaf in jax.tree_util.tree_leaves(results)]

    def _convert_call(self, equation: Any, operands: list[Node], source: Source) -> list[Node]:
        called = get_called_jaxpr(equation)
        name, location = get_callee(equation)
        is_custom_rule = equation.primitive.name in CUSTOM_RULES
        inner = replace(self, is_in_custom_rule=self.is_in_custom_rule or is_custom_rule)
        if location.startswith(JAX_DIRECTORY):
            name = name.strip("_").removesuffix("_impl")
            inner = replace(inner, library_name=self.library_name or name)
            result = apply_library_function(
                name, equation, getattr(called, "jaxpr", called), operands
            )
            if result is not None:
                avals = [variable.aval for variable in equation.outvars]
                return _mark_results(result, avals, replace(source, operation=inner.library_name))
        elif is_custom_rule:
            self.recording.has_custom_rule = True
            self.recording.has_custom_jvp |= equation.primitive.name == "custom_jvp_call"
        if not location.startswith(JAX_DIRECTORY) and location:
            inner = replace(inner, library_name="")
        return inner.convert_jaxpr(called, operands)

    def _expand_primitive(self, equation: Any, operands: list[Node]) -> list[Node]:
        """Return the results of a high-level primitive, from its definition in other ones."""
        name = type(equation.params["_prim"]).__name__
        is_custom_rule = name.startswith(("CustomVJP", "CustomJVP"))
        self.recording.has_custom_rule |= is_custom_rule
        self.recording.has_custom_jvp |= name.startswith("CustomJVP")
        specs = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
        jaxpr = jax.make_jaxpr(partial(equation.primitive.to_lojax, **equation.params))(*specs)
        inner = replace(self, is_in_custom_rule=self.is_in_custom_rule or is_custom_rule)
        return inner.convert_jaxpr(jaxpr, operands)

    def _convert_branches(self, branches: Sequence[Any], operands: list[Node]) -> list[Node]:
        index, *operands = operands
        if not depends_on_inputs([index]):
            return self.convert_jaxpr(branches[int(self.recording.compute_value(index))], operands)
        results = self.convert_jaxpr(branches[0], operands)
        for position, branch in enumerate(branches[1:], 1):
            pairs = zip(self.convert_jaxpr(branch, operands), results, strict=True)
            results = [arrays.where(equal(index, position), new, old) for new, old in pairs]
        return results

    def _convert_scan(self, equation: Any, operands: list[Node]) -> list[Node]:
        return unroll_scan(
            equation,
            operands,
            run_jaxpr=self.convert_jaxpr,
            select_slice=lambda stacked, index: arrays.select_slice(stacked, 0, index),
            stack=arrays.stack,
            create_empty=lambda aval: create_constant(np.zeros(aval.shape, aval.dtype)),
        )

    def _convert_while(self, parameters: Any, operands: list[Node], source: Source) -> list[Node]:
        start = parameters["cond_nconsts"]
        stop = start + parameters["body_nconsts"]

        def compute_condition(state: list[Node]) -> Node:
            return self.convert_jaxpr(parameters["cond_jaxpr"], operands[:start] + state)[0]

        def run_body(state: list[Node]) -> list[Node]:
            updated = self.convert_jaxpr(parameters["body_jaxpr"], operands[start:stop] + state)
            is_active = compute_condition(state)
            if is_active.shape == ():
                return updated
            # Under vmap, each element of the batch stops at its own iteration.
            padding = [(1,) * (node.ndim - is_active.ndim) for node in state]
            masks = [arrays.reshape(is_active, is_active.shape + ones) for ones in padding]
            return list(map(arrays.where, masks, updated, state))

        return self.recording.unroll_loop(compute_condition, run_body, operands[stop:], source)

    def _convert_linear_solve(self, parameters: Any, operands: list[Node]) -> list[Node]:
        """Return the solution, with the derivatives that its linear equation implies."""
        bounds = np.cumsum(parameters["const_lengths"]).tolist()
        matrix, right = operands[: bounds[0]], operands[bounds[3] :]
        factors = list(map(arrays.stop_gradient, operands[bounds[1] : bounds[2]]))
        jaxprs = parameters["jaxprs"]
        results = self.convert_jaxpr(jaxprs.solve, factors + right)
        solution = list(map(arrays.stop_gradient, results[: len(right)]))
        for _ in range(2):  # Each step of iterative refinement makes one more order exact.
            products = self.convert_jaxpr(jaxprs.matvec, matrix + solution)
            steps = self.convert_jaxpr(
                jaxprs.solve, [*factors, *map(Node.__sub__, right, products)]
            )
            solution = list(map(Node.__add__, solution, steps))
        return [*map(arrays.attach_gradient, results, solution), *results[len(right) :]]


def _mark_results(results: Any, avals: Sequence[Any], source: Source) -> list[Node]:
    """Return a rule's `results` with the shapes and kinds of `avals`, marked with `source`."""
    marked = []
    listed = results if isinstance(results, list | tuple) else [results]
    for result, aval in zip(listed, avals, strict=True):
        node = convert_kind(result, _get_kind(aval.dtype))
        node = arrays.broadcast(node, aval.shape)
        dtype = str(aval.dtype)
        marked.append(
            mark_result(node, replace(source, dtype=dtype)) if node.kind == "float" else node
        )
    return marked


def trace_function(function: Callable[..., Sequence[Any]], values: Sequence[Any]) -> Graph:
    """Return the graph of `function(*values)`."""
    inputs = [create_input(array.shape, _get_kind(array.dtype)) for array in values]
    recording = Recording(inputs, cache(lambda: list(map(_convert_to_numpy, values))))
    concretizer = Concretizer(function)

    def trace_call(call: Callable[..., Sequence[Any]]) -> tuple[list[Node], Callable[[], Any]]:
        # A new function object keeps JAX from reusing a trace with outdated closed-over values.
        jaxpr = jax.make_jaxpr(lambda *arguments: list(call(*arguments)))(*values)
        nodes = _JaxprConverter(recording).convert_jaxpr(jaxpr, inputs)
        return nodes, lambda: jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *values)

    def call_with_values(*arguments: Any) -> list[Any]:
        tracer_type = type(arguments[0])
        get_item = tracer_type.__getitem__

        def get_masked_item(array: Any, index: Any) -> Any:
            items = [
                concretizer.get_value(x) if isinstance(x, tracer_type) and x.dtype == bool else x
                for x in (index if isinstance(index, tuple) else (index,))
            ]
            return get_item(array, tuple(items))

        return concretizer.call_function(arguments, {"__getitem__": get_masked_item})

    try:
        try:
            outputs, _ = trace_call(function)
        except _CONCRETIZATION_ERRORS:
            outputs = concretizer.trace_outputs(recording, partial(trace_call, call_with_values))
    except _CONCRETIZATION_ERRORS as error:
        raise UntraceableFunctionError(
            f"a JAX function needs an array's value ({type(error).__name__}), as it would fail to "
            "under jax.jit; jnp.where with three arguments can be traced"
        ) from error
    except jax.errors.TracerArrayConversionError as error:
        raise UntraceableFunctionError("it converts a JAX array to a NumPy array") from error
    return recording.create_graph(outputs)
