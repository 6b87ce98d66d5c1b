"""The reasons for which a function has no graph. Each message names the cause and the remedy."""

from cumulant.reference.core.names import InputError
from cumulant.reference.graph import Source

_REFERENCE_REMEDY = (
    "Pass reference=, a function with the same signature that is written with ordinary torch, JAX "
    "or TensorFlow operations."
)


def format_operation(source: Source) -> str:
    """Return the name of the operation `source`, with the line that called it if that is known."""
    file, line = source.user_file or source.file, source.user_line or source.line
    return f"{source.operation} at {file}:{line}" if file else source.operation


class CaptureError(InputError):
    """A function cannot be converted to a graph."""


class UntraceableFunctionError(CaptureError):
    """A function computes outside its framework's tracer, for the reason `cause`."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)

    def __str__(self) -> str:
        return f"the function's formula cannot be traced: {self.args[0]}. {_REFERENCE_REMEDY}"


class RandomFunctionError(CaptureError):
    """A function's result depends on the random numbers of the operation `source`."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)

    def __str__(self) -> str:
        return (
            f"the function is random, so it has no exact result: it calls "
            f"{format_operation(self.args[0])}. Draw the random numbers outside it and pass them "
            "in args=, or disable dropout with eval() or training=False."
        )


class UnknownPrimitiveError(CaptureError):
    """A function's result depends on the operation `source`, for which there is no exact rule."""

    def __init__(self, source: Source, detail: str = "") -> None:
        super().__init__(source, detail)

    def __str__(self) -> str:
        source, detail = self.args
        suffix = f" ({detail})" if detail else ""
        return f"there is no exact rule for {format_operation(source)}{suffix}. {_REFERENCE_REMEDY}"


class UnsupportedOptionError(Exception):
    """Raised by a rule for a form of its operation that it does not implement."""
