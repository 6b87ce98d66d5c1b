"""A user's function as a function from a flat list of arrays to a flat list of arrays."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend
from cumulant.harness.capture import capture_graph
from cumulant.harness.codegen.example import generate_derivative_source, generate_value_source
from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.core.signature import (
    CallSignature,
    find_array_framework,
    find_arrays,
    get_dtype_name,
)
from cumulant.harness.invocation import InvalidResultError, call_with_arrays, create_array
from cumulant.harness.oracle.device import TiledArray
from cumulant.reference.core.formats import FORMATS, FloatFormat, Floats
from cumulant.reference.graph import Graph

Inputs: TypeAlias = Sequence[NDArray[Any] | TiledArray]


class FunctionOutput(NamedTuple):
    """One floating-point array that a function returns or writes."""

    expression: str  # in terms of `result` and the arguments
    dtype: str


@dataclass(frozen=True)
class FlatFunction:
    """The function of `case`, called by the source text `call` on arrays of `dtypes`."""

    case: Case
    signature: CallSignature
    call: str
    dtypes: tuple[str, ...]
    send_heartbeat: Callable[[], None]  # called before each call of the function
    outputs: tuple[FunctionOutput, ...] = ()  # set by `find_outputs`
    precision: FloatFormat = FORMATS["float64"]  # the narrowest format among arguments and outputs
    _programs: dict[Derivative, Program] = field(default_factory=dict, init=False)
    _callees: dict[Derivative, Callable[..., Any]] = field(default_factory=dict, init=False)

    @property
    def backend(self) -> Backend:
        """The framework whose arrays the function takes."""
        return self.case.backend

    def find_outputs(self, values: Inputs) -> "FlatFunction":
        """Call the function on `values`, and return a copy of this object that has its outputs.

        A function that returns no floating-point array has as outputs the arguments that it wrote.
        """
        names = self.signature.names
        program = self._compile_program(
            [generate_value_source(names, self.call, ["result"])], "f", ()
        )
        with self.case.enter_context():
            arrays = self.create_arrays(values, self.dtypes)
            (result,) = call_with_arrays(program, arrays)
            if isinstance(result, float) and self.backend.name == "numpy":
                return replace(self, outputs=(FunctionOutput("result", "float64"),))
            found = [(template.format("result"), array) for template, array in find_arrays(result)]
            found = [item for item in found if get_dtype_name(item[1]) in FORMATS] or [
                (name, array)
                for name, array, before in zip(names, arrays, values, strict=True)
                if get_dtype_name(array) in FORMATS and isinstance(before, np.ndarray)
                if not np.array_equal(read_array(self.backend, array), before)
            ]
        if not found:
            raise InvalidResultError(
                "it returned a Python float: return the array, without item() or float()"
                if isinstance(result, float)
                else f"it returned a {type(result).__name__} without a floating-point array"
            )
        for expression, array in found:
            if (framework := find_array_framework(array)) != self.backend.name:
                raise InvalidResultError(
                    f"its {expression} is a {framework} array, expected {self.backend.name}"
                )
        outputs = tuple(FunctionOutput(text, get_dtype_name(array)) for text, array in found)
        return replace(self, outputs=outputs)

    def widen_to_float32(self, values: Arrays) -> "FlatFunction | None":
        """Return this function with float32 for each 16-bit argument, or None if it then raises."""
        dtypes = tuple("float32" if name.endswith("float16") else name for name in self.dtypes)
        try:
            return replace(self, dtypes=dtypes).find_outputs(values)
        except Exception:
            return None

    def get_program(self, derivative: Derivative) -> Program:
        """Return the compiled source text that computes `derivative`."""
        if derivative not in self._programs:
            names, mode = self.signature.names, self.case.mode
            decorator = f"{self.backend.generate_decorator(mode)}\n" if mode.compiler else ""
            expressions = [output.expression for output in self.outputs]
            blocks = [decorator + generate_value_source(names, self.call, expressions)]
            blocks += generate_derivative_source(self.backend, names, derivative)
            seed_names = [f"seeds{order + 1}" for order in range(derivative.order)]
            entry = f"d{derivative.order}" if derivative.order else "f"
            self._programs[derivative] = self._compile_program(blocks, entry, seed_names)
        return self._programs[derivative]

    def get_seed_dtypes(self, derivative: Derivative) -> tuple[list[str], list[str]]:
        """Return the dtypes of the cotangents and of the tangents of `derivative`."""
        variable_dtypes = [self.dtypes[index] for index in derivative.variables]
        return [output.dtype for output in self.outputs], variable_dtypes

    def call_program(self, values: Inputs, derivative: Derivative, seeds: Sequence[Inputs]) -> Any:
        """Return the framework's results for `derivative` at copies of `values`."""
        self.send_heartbeat()
        if derivative not in self._callees:
            callee: Callable[..., Any] = functools.partial(
                _call_unpacked, self.get_program(derivative)
            )
            if self.backend.name == "jax":
                from cumulant.harness.capture.jax.loops import LoopCache  # imports JAX

                callee = LoopCache(callee)
            self._callees[derivative] = callee
        with self.case.enter_context():
            pairs = zip(seeds, self.get_seed_dtypes(derivative), strict=True)
            arrays = self.create_arrays(values, self.dtypes)
            arrays += [self.create_arrays(group, dtypes) for group, dtypes in pairs if group]
            return self._callees[derivative](*arrays)

    def compute_results(
        self, values: Arrays, derivative: Derivative, seeds: Seeds
    ) -> list[Floats | None]:
        """Return each result of `derivative` at `values` in NumPy, or None for an absent one."""
        results = self.call_program(values, derivative, seeds)
        return [None if item is None else read_array(self.backend, item) for item in results]

    def reuses_output(self, values: Arrays, other_values: Arrays) -> bool:
        """Return whether a call on `other_values` writes into the result of a call on `values`."""
        try:
            results = self.call_program(values, Derivative(), Seeds())
            snapshot = [read_array(self.backend, result).tobytes() for result in results]
            self.call_program(other_values, Derivative(), Seeds())
        except Exception:  # the comparison reports it
            return False
        return snapshot != [read_array(self.backend, result).tobytes() for result in results]

    def capture_graph(self, values: Inputs) -> Graph:
        """Return the graph of the function at `values`."""
        program = self.get_program(Derivative())
        with self.case.enter_context():
            arrays = self.create_arrays(values, self.dtypes)
            call = functools.partial(_call_unpacked, program)
            return capture_graph(call, arrays, self.backend.name)

    def find_first_order_node(self, values: Arrays, is_variable: Sequence[bool]) -> str | None:
        """Return why the function has no second derivative, if its autodiff graph declares that."""
        program = self.get_program(Derivative())
        with self.case.enter_context():
            return self.backend.find_first_order_node(
                lambda *arrays: call_with_arrays(program, arrays)[0],
                self.create_arrays(values, self.dtypes),
                is_variable,
            )

    def create_arrays(self, values: Inputs, dtypes: Sequence[str]) -> list[Any]:
        """Return copies of `values` as the framework's arrays of `dtypes`."""
        return [
            x.create_array(self.backend, dtype)
            if isinstance(x, TiledArray)
            else create_array(self.backend, x, dtype)
            for x, dtype in zip(values, dtypes, strict=True)
        ]

    def _compile_program(
        self, blocks: Sequence[str], entry: str, seed_names: Sequence[str]
    ) -> Program:
        namespace = self.backend.namespace | self.signature.constants
        namespace |= {"subject": self.case.subject.function}
        namespace |= {"copy": copy, "dataclasses": dataclasses}
        source = "\n\n".join(blocks)
        exec(source, namespace)
        return Program(source, entry, (*self.signature.names, *seed_names), namespace)


def _call_unpacked(program: Program, *arrays: Any) -> Any:
    return call_with_arrays(program, arrays)


def read_array(backend: Backend, array: Any) -> NDArray[Any]:
    """Return a NumPy copy of the framework's `array`, with float64 for any floating-point dtype."""
    values, dtype = backend.read_array(array)
    return np.array(values, dtype=np.float64 if dtype in FORMATS else None)
