"""Finds the source line, the module and the direction of an equation of a jaxpr."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from cumulant.harness.capture.jax.equations import JAX_DIRECTORY, get_callee
from cumulant.harness.capture.recording import create_source
from cumulant.harness.trace.nodes import CallSite

_LIBRARY_FUNCTION = re.compile(
    r"_?(tanh|logistic|sigmoid|softmax(_deprecated)?|log_softmax|softplus|log_sigmoid|gelu|silu)"
)
_LOSS_FILE = re.compile(r"optax.losses.")
_RECOMPUTATION_SCOPE = "rematted_computation"


@dataclass(frozen=True)
class CallContext:
    """What the equations of one jaxpr inherit from the equations that call it.

    Inside a function of JAX itself, `library_name` is its name. The tracebacks of its equations are
    those of the call that first traced it, so only `callers` (files and lines) count.
    """

    callers: tuple[tuple[str, int], ...] = ()
    scopes: tuple[str, ...] = ()
    library_name: str = ""
    is_backward: bool = False
    is_library_function: bool = False
    is_library_loss: bool = False
    _cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def enter_equation(self, equation: Any) -> tuple["CallContext", CallSite]:
        """Return the context of the jaxprs that `equation` calls, and its own call site."""
        if id(equation) not in self._cache:  # A loop enters it again.
            context = self._create_context(equation)
            self._cache[id(equation)] = context, context._create_site(equation, self.library_name)
        pair: tuple[CallContext, CallSite] = self._cache[id(equation)]
        return pair

    def _create_context(self, equation: Any) -> "CallContext":
        traceback, stack = equation.source_info.traceback, equation.source_info.name_stack.stack
        frames = [] if self.library_name or traceback is None else traceback.frames
        scopes = [entry.name for entry in stack if type(entry).__name__ == "Scope"]
        is_transposed = any(
            entry.name == "transpose" for entry in stack if entry.name not in scopes
        )
        name, file = get_callee(equation)
        library_name = self.library_name
        if file:
            library_name = (library_name or name) if file.startswith(JAX_DIRECTORY) else ""
        names = [x.function_name for x in frames if x.file_name.startswith(JAX_DIRECTORY)]
        is_function = any(map(_LIBRARY_FUNCTION.fullmatch, [*names, library_name]))
        return CallContext(
            (*[(frame.file_name, frame.line_num) for frame in frames], *self.callers),
            (*self.scopes, *(x for x in scopes if x not in (_RECOMPUTATION_SCOPE, "checkpoint"))),
            library_name,
            (self.is_backward or is_transposed) and _RECOMPUTATION_SCOPE not in scopes,
            self.is_library_function or is_function,
            self.is_library_loss or any(_LOSS_FILE.search(x.file_name) for x in frames),
        )

    def _create_site(self, equation: Any, library_name: str) -> CallSite:
        name = library_name.strip("_").removesuffix("_impl") or equation.primitive.name
        source = create_source(name, "", self.callers, (JAX_DIRECTORY,))
        # In 16 bits, a loss that is composed of several operations can be improved.
        dtypes = [str(getattr(variable.aval, "dtype", "")) for variable in equation.outvars]
        is_library = self.is_library_function or (self.is_library_loss and "float32" in dtypes)
        source = replace(source, is_backward=self.is_backward)
        return CallSite(source, "/".join(self.scopes), is_library, self.is_backward)
