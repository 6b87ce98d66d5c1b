"""An entry of a library's table: the code that calls its function for an operation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cumulant.harness.core.subjects import Shortcut, Subject
from cumulant.reference.core.operation import Operation


@dataclass(frozen=True)
class Binding:
    """The fields of a library's `Subject` that do not depend on the operation."""

    code: str
    variant: str = ""  # distinguishes two uses of one function
    accepts: Callable[..., Any] | None = None
    shortcut: Shortcut | None = None
    name: str = ""
    companion: str | None = None
    is_unbatched: bool = False

    def create_subject(self, operation: Operation) -> Subject:
        """Return the subject for `operation`, named by default after its last statement's call."""
        function = self.name or re.findall(r"([\w.]+)\(", self.code.rpartition("; ")[2])[0]
        name = f"{function} ({self.variant})" if self.variant else function
        return Subject(
            name,
            "library",
            operation,
            self.code,
            None,
            self.accepts,
            self.shortcut,
            self.companion,
            self.is_unbatched,
        )


BindingTable = dict[str, list[str | Binding]]


def is_hard_label(z: Any, y: Any) -> Any:
    """Return the mask of the labels `y` that are 0 or 1."""
    return (y == 0) | (y == 1)


def is_one_hot(z: Any, y: Any) -> Any:
    """Return the mask of the rows of `y` that are one-hot."""
    return is_hard_label(z, y).all(axis=-1) & (y.sum(axis=-1) == 1)
