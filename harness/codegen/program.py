"""Generates the source of one measurement: a subject, differentiated along one path of arguments.

A derivative of order k is k nested products with seeds. Seeds differ from row to row, so one call
computes many entries of many points, without `vmap`, and in the same way in every framework.
"""

import contextlib
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cumulant.harness.backends.base import Backend
from cumulant.harness.core.batch import ROW_COUNT, Batch
from cumulant.harness.core.garbage_collection import collect_rarely
from cumulant.harness.core.modes import Layout, Mode
from cumulant.harness.core.subjects import AXIS_PATTERN, Subject
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.operation import Argument
from cumulant.reference.symbolic.matrices import get_triangle_indices

_current_case: ContextVar["Case | None"] = ContextVar("current_case", default=None)


@dataclass(frozen=True)
class Program:
    """Generated source that has been executed."""

    source: str
    function_name: str  # the name of the function to call
    parameters: tuple[str, ...]  # the arguments, then the seeds
    namespace: dict[str, Any]  # in which the source has run


@dataclass(frozen=True)
class Case:
    """A subject in one dtype and mode: the unit that is lost if a process dies."""

    backend: Backend
    subject: Subject
    dtype: FloatFormat
    mode: Mode
    _programs: dict[str, Program] = field(default_factory=dict, compare=False)

    def get_program(self, batch: Batch, layout: Layout, path: tuple[int, ...]) -> Program:
        """Return the program that calls the subject on points of `batch` in `layout`.

        `path` holds the index of the argument of each differentiation, innermost first.
        """
        names = list(self.subject.operation.argument_names)
        arguments = self.subject.operation.arguments
        variables = [argument.name for argument in arguments if argument.differentiable]
        entry, body, blocks = "f", self._generate_body(batch, layout), []
        for order, argument_index in enumerate(path, 1):
            blocks.append(format_function(entry, names, body))
            call = f"{entry}({', '.join(names)})"
            entry, seed = f"d{order}", f"seed{order}"
            names.append(seed)
            variable = names[argument_index]
            derivative = self.backend.generate_joint_derivative(
                self.mode, self.subject.code, call, variables, variables.index(variable), seed
            ) or self.backend.generate_derivative(
                self.mode, call, variable, seed, is_outermost=order == len(path)
            )
            body = self._generate_seed_view(seed, layout) + derivative
        decorator = self.backend.generate_decorator(self.mode) + "\n" if self.mode.compiler else ""
        if companion := self.subject.companion:
            blocks.insert(0, self.backend.companions[companion])
        source = "\n\n".join([*blocks, decorator + format_function(entry, names, body)])

        if source not in self._programs:  # cached, as a compiled function keeps its compilations
            namespace = self.backend.namespace | {"subject": self.subject.function}
            with collect_rarely():  # the source may import a companion or a compiler
                exec(source, namespace)
            self._programs[source] = Program(source, entry, tuple(names), namespace)
        return self._programs[source]

    def get_layouts(self, batch: Batch, order: int) -> list[Layout]:
        """Return the layouts of `batch` that apply at `order`.

        A layout selects among kernels, and higher orders consist of the kernels of orders 0 and 1.
        """
        if self.subject.kind == "stable" and not batch.includes_drop_ins:
            return []
        # A compiler would eliminate the views that make an input strided or broadcast.
        keeps_views = order <= 1 and not self.mode.compiler
        is_applicable = {
            Layout.PLAIN: True,
            Layout.FIRST_AXIS: order <= 1 and self.subject.takes_axis,
            Layout.STRIDED: keeps_views and self.backend.has_views,
            Layout.BROADCAST: keeps_views,
        }
        return [layout for layout in batch.layouts if is_applicable[layout]]

    @contextlib.contextmanager
    def enter_context(self) -> Iterator[None]:
        """Enter the backend's context. Overflow is under test, so it neither warns nor raises.

        Entering it again has no effect, except for a user's function, which may change settings.
        """
        if _current_case.get() is self and self.subject.kind != "user":
            yield
            return
        with (
            self.backend.apply_settings(self.dtype),
            np.errstate(all="ignore"),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            token = _current_case.set(self)
            try:
                yield
            finally:
                _current_case.reset(token)

    def _generate_body(self, batch: Batch, layout: Layout) -> str:
        """Return the body of the function that calls the subject on `batch` in `layout`."""
        axis = 0 if layout is Layout.FIRST_AXIS else -1
        code = substitute_placeholders(self.subject, axis, batch.length)
        views = [
            f"{argument.name} = {view}"
            for argument in self.subject.operation.arguments
            if (view := self._generate_view(argument, batch, layout))
        ]
        *statements, result = code.split("; ")
        if layout is Layout.BROADCAST:
            result = f"({result})[:1]"
        return "\n".join([*views, *statements, f"return {result}"])

    def _generate_view(self, argument: Argument, batch: Batch, layout: Layout) -> str:
        """Return an expression for `argument` in `layout`, or "" if it needs none."""
        name = argument.name
        functions, width = self.backend.vocabulary, argument.get_width(batch.length)
        if layout is Layout.STRIDED:
            return f"{functions['stack']}([{name}, {name}], -1)[..., 0]"
        if layout is Layout.BROADCAST:
            shape = (ROW_COUNT, batch.length) if argument.vector else (ROW_COUNT,)
            return f"{functions['broadcast_to']}({name}, {shape})"
        if layout is Layout.PADDED and argument.vector:
            tripled = self.backend.generate_concatenation(f"[{name}] * 3", -1)
            return f"{tripled}[:, {width}:{2 * width}]"
        return ""

    def _generate_seed_view(self, seed: str, layout: Layout) -> str:
        """Return a line that makes `seed` a view in `layout`, of memory that holds other values."""
        functions = self.backend.vocabulary
        if layout is Layout.SHARED_SEED:
            memory = self.backend.generate_concatenation(f"[{seed}[:1], -{seed}]", 0)
            return f"{seed} = {functions['broadcast_to']}({memory}[:1], {seed}.shape)\n"
        if layout is Layout.STRIDED_SEED:
            return f"{seed} = {functions['stack']}([{seed}, -{seed}], -1)[..., 0]\n"
        return ""


def substitute_placeholders(subject: Subject, axis: int, length: int) -> str:
    """Return the code of `subject` with `axis` and `places` filled in for vectors of `length`.

    A name that belongs to an argument of the operation is not a placeholder.
    """
    code, argument_names = subject.code, subject.operation.argument_names
    if "axis" not in argument_names:
        code = re.sub(AXIS_PATTERN, str(axis), code)
    if "places" not in argument_names:
        code = re.sub(r"\bplaces\b", lambda _: repr(get_triangle_indices(length)), code)
    return code


def format_function(name: str, parameters: Iterable[str], body: str) -> str:
    """Return the source of the function `name` with `parameters` and the unindented `body`."""
    return f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
