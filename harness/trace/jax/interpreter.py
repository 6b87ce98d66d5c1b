"""Runs the jaxpr of a call one equation at a time, and reports its chains."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.capture.jax.equations import (
    CALL_PRIMITIVES,
    JAX_DIRECTORY,
    RANDOM_PREFIXES,
    get_called_jaxpr,
    get_callee,
    unroll_scan,
)
from cumulant.harness.capture.recording import create_source
from cumulant.harness.trace.jax.arrays import JaxArrayLibrary
from cumulant.harness.trace.jax.call_sites import CallContext
from cumulant.harness.trace.jax.host import find_host_movement, fits_host
from cumulant.harness.trace.jax.rules import (
    BOUNDARY_PATTERN,
    build_nodes,
    find_data_operands,
    get_elementwise_template,
)
from cumulant.harness.trace.nodes import (
    NO_CALL_SITE,
    CallSite,
    ChainNode,
    LeafRole,
    NodeType,
    create_node,
    find_cut_role,
)
from cumulant.harness.trace.recorder import ChainRecorder, Destination
from cumulant.reference.core.formats import FORMATS

_IDENTITIES = frozenset(
    [
        "stop_gradient",
        "copy",
        "name",
        "optimization_barrier",
        "sharding_constraint",
        "device_put",
        "reshard",
        "pvary",
        "reduce_precision",
    ]
)


@dataclass(eq=False)
class _Value:
    """An array and its node. `items` are its slices, if a loop stacked it."""

    array: Any
    node: ChainNode
    items: Sequence["_Value"] = ()
    is_update: bool = False  # whether a forward operation derived it from a gradient


def _create_leaf(array: Any, role: LeafRole, site: CallSite = NO_CALL_SITE) -> _Value:
    shape, dtype = tuple(getattr(array, "shape", ())), str(getattr(array, "dtype", ""))
    node = ChainNode(NodeType.LEAF, shape, dtype, jax.default_backend(), site, value=array)
    node.role, node.group = role, object()
    return _Value(array, node)


class _Interpreter:
    def __init__(self, recorder: ChainRecorder) -> None:
        self._recorder = recorder

    def run_jaxpr(
        self, jaxpr: Any, operands: Sequence[_Value], context: CallContext
    ) -> list[_Value]:
        """Return the results of the closed or open `jaxpr` for `operands`."""
        constants = [
            _create_leaf(jnp.asarray(x), LeafRole.INPUT) for x in getattr(jaxpr, "consts", ())
        ]
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))
        uses = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
        last_uses = {id(atom): index for index, atoms in enumerate(uses) for atom in atoms}

        def read_atom(atom: Any) -> _Value:
            if not hasattr(atom, "val"):
                return values[atom]
            array = jax.device_put(np.asarray(atom.val).astype(atom.aval.dtype))
            return _create_leaf(array, LeafRole.CONSTANT)

        for index, equation in enumerate(jaxpr.eqns):
            results = self._run_equation(equation, list(map(read_atom, equation.invars)), context)
            for variable, result in zip(equation.outvars, results, strict=True):
                if id(variable) in last_uses:
                    values[variable] = result
                elif result.node.size == 1:  # the loss that `grad` discards
                    self.check_output(result)
            for atom in equation.invars:
                if last_uses[id(atom)] == index and not hasattr(atom, "val"):
                    values.pop(atom, None)
        return list(map(read_atom, jaxpr.outvars))

    def check_output(self, value: _Value) -> None:
        """Check `value`, which no equation uses."""
        destination = Destination.UPDATE if value.is_update else Destination.RESULT
        if value.node.is_backward:
            destination = Destination.GRADIENT
        elif value.node.size == 1 and not value.is_update:
            destination = Destination.LOSS
        self._check_value(value, destination)

    def _check_value(self, value: _Value, destination: str) -> None:
        """Check the chain of `value`. That of a gradient ends there."""
        assert self._recorder.library
        node = value.node
        with self._recorder.library.isolate_evaluation():
            self._recorder.check_chain(node, value.array, destination)
        if node.is_float and destination in (Destination.LOSS, Destination.GRADIENT):
            self._recorder.check_result(value.array)
        if node.is_backward and node.type is not NodeType.LEAF:
            value.node = _create_leaf(value.array, node.role, node.site).node

    def _run_equation(
        self, equation: Any, operands: list[_Value], outer: CallContext
    ) -> list[_Value]:
        name, parameters = equation.primitive.name, equation.params
        context, site = outer.enter_equation(equation)
        self._recorder.has_backward |= context.is_backward
        is_random = name.startswith(RANDOM_PREFIXES)
        is_random |= get_callee(equation)[1].startswith(f"{JAX_DIRECTORY}_src/random")
        if name in CALL_PRIMITIVES and not is_random:
            return self.run_jaxpr(get_called_jaxpr(equation), operands, context)
        if name == "cond":
            branch = parameters["branches"][int(operands[0].array)]
            return self.run_jaxpr(branch, operands[1:], context)
        if name == "scan":
            return self._run_scan(equation, operands, context)
        if name == "while" and not parameters["cond_jaxpr"].out_avals[0].shape:
            return self._run_while(parameters, operands, context)
        if name in _IDENTITIES and len(operands) == len(equation.outvars):
            return operands
        if equation.effects:
            if equation.outvars:
                raise NotImplementedError(f"{name} has a side effect, which must not run twice")
            return []
        arrays = self._compute_results(equation, [operand.array for operand in operands])
        if is_random:
            return self._run_boundary(
                operands, arrays, replace(site, is_random=True), LeafRole.INPUT
            )
        return self._record_equation(equation, operands, arrays, site)

    def _compute_results(self, equation: Any, arrays: list[Any]) -> list[Any]:
        """Return the results of `equation`. Small `arrays` need no compilation for their shape."""
        library = self._recorder.library
        assert library
        if host_function := find_host_movement(equation, arrays):
            return [host_function(*map(np.asarray, arrays))]
        if (template := get_elementwise_template(equation)) and fits_host(arrays, 0):
            dtype = equation.outvars[0].aval.dtype.name
            if dtype != "float64" and hasattr(jnp, dtype):  # float64 would run in NumPy
                with library.isolate_evaluation():
                    return [library.compile_template(template, len(arrays), dtype)(*arrays)]
        return _bind_equation(equation, arrays)

    def _record_equation(
        self, equation: Any, operands: list[_Value], arrays: list[Any], site: CallSite
    ) -> list[_Value]:
        name, is_backward = equation.primitive.name, site.source.is_backward
        default_role = LeafRole.COTANGENT if is_backward else LeafRole.ACTIVATION
        gradients = [x for x in operands if x.node.is_backward and not is_backward]
        for gradient in gradients:
            self._check_value(gradient, Destination.GRADIENT)
        nodes = [
            x.node if is_data else _create_leaf(x.array, LeafRole.CONSTANT).node
            for x, is_data in zip(operands, find_data_operands(equation), strict=True)
        ]
        if all(x.type is NodeType.LEAF for x in nodes):
            roles = {x.role for x in nodes}
            if roles <= {LeafRole.CONSTANT}:
                role = LeafRole.COTANGENT if is_backward else LeafRole.CONSTANT
                return [_create_leaf(array, role, site) for array in arrays]
            if not any(x.is_float for x in nodes):
                return [_create_leaf(array, LeafRole.INPUT, site) for array in arrays]
        dtypes = [str(array.dtype) for array in arrays] + [node.dtype for node in nodes]
        results = []
        if all(x in FORMATS or x.startswith(("bool", "int", "uint")) for x in dtypes):
            results = build_nodes(equation, nodes, site, jax.default_backend())
        if not results:
            if not BOUNDARY_PATTERN.search(name) and any(node.is_float for node in nodes):
                self._recorder.add_unchecked(f"the primitive {name}", site)
            return self._run_boundary(operands, arrays, site, default_role)
        values = [_Value(array, node) for array, node in zip(arrays, results, strict=True)]
        for value in values:
            value.is_update = bool(gradients) or any(x.is_update for x in operands)
            if cut_role := find_cut_role(node := value.node):
                self._check_value(value, Destination.RESULT)
                if node.dtype == "float16":
                    floats = [x.array for x in operands if x.node.is_float]
                    self._recorder.check_boundary(site, node.dtype, value.array, floats)
                value.node = _create_leaf(value.array, cut_role, site).node
        return values

    def _run_boundary(
        self, operands: list[_Value], arrays: list[Any], site: CallSite, role: LeafRole
    ) -> list[_Value]:
        if site.source.operation not in ("argmax", "argmin"):
            for operand in operands:
                self._check_value(operand, f"input of {site.source.operation}")
        results = [_create_leaf(array, role, site) for array in arrays]
        if results and results[0].node.is_float:
            floats = [operand.array for operand in operands if operand.node.is_float]
            self._recorder.check_boundary(site, results[0].node.dtype, arrays[0], floats)
        return results

    def _run_scan(
        self, equation: Any, operands: list[_Value], context: CallContext
    ) -> list[_Value]:
        return unroll_scan(
            equation,
            operands,
            run_jaxpr=lambda jaxpr, values: self.run_jaxpr(jaxpr, values, context),
            select_slice=_get_slice,
            stack=_stack_values,
            create_empty=lambda x: _create_leaf(jnp.zeros(x.shape, x.dtype), LeafRole.CONSTANT),
        )

    def _run_while(
        self, parameters: Any, operands: list[_Value], context: CallContext
    ) -> list[_Value]:
        start = parameters["cond_nconsts"]
        stop = start + parameters["body_nconsts"]
        state = operands[stop:]
        while self.run_jaxpr(parameters["cond_jaxpr"], operands[:start] + state, context)[0].array:
            state = self.run_jaxpr(parameters["body_jaxpr"], operands[start:stop] + state, context)
        return state


def _bind_equation(equation: Any, arrays: list[Any]) -> list[Any]:
    parameters = dict(equation.params)
    if "donated_invars" in parameters:
        parameters["donated_invars"] = (False,) * len(arrays)
    # Older releases return the functions that a primitive calls apart from its other parameters.
    bound = equation.primitive.get_bind_params(parameters)
    functions, parameters = bound if isinstance(bound, tuple) else ((), bound)
    results = equation.primitive.bind(*functions, *arrays, **parameters)
    return list(results) if equation.primitive.multiple_results else [results]


def _take_slice(array: Any, index: int) -> Any:
    return jax.lax.dynamic_index_in_dim(array, np.int32(index), keepdims=False)


def _get_slice(stacked: _Value, index: int) -> _Value:
    if stacked.items:
        return stacked.items[index]
    array, node = _take_slice(stacked.array, index), stacked.node
    if node.type is NodeType.LEAF:
        return _create_leaf(array, node.role, node.site)
    fields = {"move": lambda whole: _take_slice(whole, index)}
    return _Value(
        array,
        create_node(
            NodeType.MOVEMENT, [node], array.shape, node.dtype, node.device, node.site, **fields
        ),
    )


def _stack_values(items: Sequence[_Value]) -> _Value:
    array, nodes = jnp.stack([item.array for item in items]), [item.node for item in items]
    last = nodes[-1]
    if all(node.type is NodeType.LEAF for node in nodes):
        return _Value(array, _create_leaf(array, last.role, last.site).node, items)
    fields = {"move": lambda *arrays: jnp.stack(arrays)}
    node = create_node(
        NodeType.MOVEMENT, nodes, array.shape, last.dtype, last.device, last.site, **fields
    )
    return _Value(array, node, items)


@contextlib.contextmanager
def _preserve_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def trace_call(
    recorder: ChainRecorder,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> None:
    """Report the chains of `function(*args, **kwargs)` to `recorder`, or why that is impossible."""
    recorder.library = recorder.library or JaxArrayLibrary()
    recorder.step_count += 1
    caller = sys._getframe(2)
    site = CallSite(create_source("", "", [(caller.f_code.co_filename, caller.f_lineno)], ()))
    leaves, structure = jax.tree_util.tree_flatten((args, kwargs))
    positions = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        recorder.add_unchecked("a call under jit, grad or vmap: wrap the outermost function", site)
        return

    def call_with_arrays(*arrays: Any) -> list[Any]:
        replacements = dict(zip(positions, arrays, strict=True))
        new_args, new_kwargs = structure.unflatten(
            [replacements.get(*x) for x in enumerate(leaves)]
        )
        results = function(*new_args, **new_kwargs)
        # A Flax NNX function returns its updates by modifying its arguments.
        results = jax.tree_util.tree_leaves((results, new_args, new_kwargs))
        return [result for result in results if isinstance(result, jax.core.Tracer)]

    try:
        with _preserve_random_state():
            jaxpr = jax.make_jaxpr(call_with_arrays)(*(leaves[index] for index in positions))
        interpreter = _Interpreter(recorder)
        operands = [_create_leaf(leaves[index], LeafRole.INPUT) for index in positions]
        with jax.debug_nans(False), jax.debug_infs(False):
            for output in interpreter.run_jaxpr(jaxpr, operands, CallContext()):
                interpreter.check_output(output)
    except Exception as error:
        recorder.add_unchecked(f"a call that cannot be traced ({summarize_exception(error)})", site)
