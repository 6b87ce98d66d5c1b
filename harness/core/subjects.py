"""An implementation under test, represented by the source code that calls it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.operation import Operation
from cumulant.reports.schema.results import SubjectKind


@dataclass(frozen=True)
class Shortcut:
    """An inaccuracy that a library documents. It is still a finding."""

    text: str
    condition: Callable[[FloatFormat, Mapping[str, Any]], bool]  # of a dtype and a point, by name


@dataclass(frozen=True)
class Subject:
    """One implementation of `operation`: a library's, a textbook's, a drop-in or a user's."""

    name: str
    kind: SubjectKind
    operation: Operation
    code: str  # "; "-separated statements, then an expression of the arguments and `axis`
    function: Callable[..., Any] | None = None  # a user's function, named `subject` in `code`
    accepts: Callable[..., Any] | None = None  # maps a batch's arguments to a mask of valid points
    shortcut: Shortcut | None = None
    companion: str | None = None  # the library that it needs besides the framework
    is_unbatched: bool = False  # whether each call takes only one point

    @property
    def takes_axis(self) -> bool:
        return bool(re.search(AXIS_PATTERN, self.code))

    def get_documented_note(self, dtype: FloatFormat, arguments: Sequence[Any]) -> str | None:
        """Return the text of the shortcut that applies to `arguments` in `dtype`, if any."""
        point = dict(zip(self.operation.argument_names, arguments, strict=True))
        if self.shortcut and self.shortcut.condition(dtype, point):
            return self.shortcut.text
        return None


AXIS_PATTERN = r"\baxis\b(?!=)"  # the value, not the keyword


def create_user_subject(
    function: Callable[..., Any] | None, operation: Operation, name: str = ""
) -> Subject:
    """Return the subject that calls `function` as `operation`. `name` defaults to its own."""
    name = name or getattr(function, "__name__", type(function).__name__)
    code = f"subject({', '.join(operation.argument_names)})"
    return Subject(name, "user", operation, code, function)
