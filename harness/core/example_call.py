"""An example call of a user's function, with the options that say how to judge it."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cumulant.harness.core.signature import CallSignature, get_autograd_function
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation

_MAX_LABEL_LENGTH = 40  # of one argument


@dataclass(frozen=True)
class ExampleCall:
    """The call `function(*args, **kwargs)`, with the options of `audit` that apply to it."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    operation: Operation | None = None
    reference: Callable[..., Any] | None = None
    no_worse_than: Callable[..., Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    domain: Mapping[str, Any] | None = None
    framework: str | None = None
    is_only_input: bool = False  # whether no inputs are derived from the example
    send_heartbeat: Callable[[], None] = lambda: None  # called before each call of a function

    def __post_init__(self) -> None:
        if not isinstance(self.args, tuple | list):
            raise InputError(
                f"`args` must be a tuple of arguments, as in args=(x,), not a "
                f"{type(self.args).__name__}"
            )
        if not isinstance(self.kwargs, Mapping) or not all(isinstance(k, str) for k in self.kwargs):
            raise InputError(f"`kwargs` must map names to values, unlike {self.kwargs!r}")
        if self.operation and self.reference is not None:
            raise InputError("give an operation or `reference`, not both")
        for name in ("reference", "no_worse_than"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise InputError(f"`{name}` must be a function, not {value!r}")
        for name in ("rtol", "atol"):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
            ):
                raise InputError(f"`{name}` must be a finite number of at least 0, not {value!r}")

    @property
    def is_own_oracle(self) -> bool:
        """Whether the exact results come from the graph of `function` itself."""
        return self.reference is None and not self.operation

    @property
    def label(self) -> str:
        """The shapes and options that distinguish this call from others of the same function."""
        signature = CallSignature()
        texts = signature.add_call(self.function, self.args, self.kwargs)
        arrays = zip(signature.names, signature.arrays, strict=True)
        shapes = {name: f"{name}{list(array.shape)}".replace(" ", "") for name, array in arrays}
        parts = [shapes.get(text.rpartition("=")[2], text[:_MAX_LABEL_LENGTH]) for text in texts]
        options = {"rtol": self.rtol, "atol": self.atol, "domain": self.domain}
        if self.no_worse_than is not None:
            options["no_worse_than"] = get_function_name(self.no_worse_than)  # type: ignore[assignment]
        parts += [f"{name}={value}" for name, value in options.items() if value is not None]
        return f"({', '.join(parts)})"


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of `function`, of the function that it partially applies, or of its type."""
    function = function.func if isinstance(function, functools.partial) else function
    function = get_autograd_function(function) or function
    return str(getattr(function, "__name__", type(function).__name__))
