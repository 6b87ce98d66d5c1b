"""The Operation type: its arguments, its oracle and the regimes of its domain."""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cumulant.reference.core.names import InputError
from cumulant.reference.core.precision import NAN, Real
from cumulant.reference.core.regimes import Point, Regime

MAX_ORDER = 3

Index: TypeAlias = tuple[int, ...]
Partials: TypeAlias = Callable[[Index], Real]
"""Returns the entry of the value or of a derivative at an index, or NaN if it is undefined.

The index starts with the output's entry, if the output is a vector. The rest are positions, in
ascending order, among the flattened differentiable arguments.
"""

Oracle: TypeAlias = Callable[..., Partials]
"""Takes an exact mpf for each scalar argument and a list for each vector.

An operation on vectors also takes `counts`: entry k represents counts[k] equal entries.
"""


class PerturbationType(enum.Enum):
    """The uncertainty of an argument, which determines the tolerance for conditioning."""

    REAL = enum.auto()  # ulp(x)
    LOGIT = enum.auto()  # ulp(max(|x|, 1))
    SOFTMAX_LOGIT = enum.auto()  # the largest as a real, the differences from it as logits
    TARGET = enum.auto()  # as a real, but 0 and 1 are exact
    EXACT = enum.auto()


@dataclass(frozen=True)
class Support:
    """The domain of an argument. `text` describes it in error messages."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    excluded: tuple[float, ...] = ()
    endpoints_only: bool = False
    is_integer: bool = False
    # A constraint on the whole vector: its description and its predicate.
    vector_constraint: tuple[str, Callable[[Any], Any]] | None = None

    def contains_values(self, values: Any) -> Any:
        """Return whether each of `values`, a number or an array, is in the domain."""
        if self.endpoints_only:
            return (values == self.low) | (values == self.high)
        inside = (values >= self.low) & (values <= self.high)
        for value in self.excluded:
            inside = inside & (values != value)
        return inside & (values % 1 == 0) if self.is_integer and inside is not False else inside


REAL_LINE = Support("any number but NaN")
NONNEGATIVE = Support("at least 0", low=0.0)
FINITE_NONNEGATIVE = Support("finite and at least 0", low=0.0, excluded=(math.inf,))
UNIT_INTERVAL = Support("between 0 and 1", low=0.0, high=1.0)


@dataclass(frozen=True)
class Argument:
    """One argument of an operation."""

    name: str
    support: Support = REAL_LINE
    perturbation: PerturbationType = PerturbationType.REAL
    vector: bool = False
    differentiable: bool = True
    triangle: bool = False  # a vector that holds a symmetric matrix's lower triangle, row by row

    def get_width(self, length: int) -> int:
        """Return the number of entries in this argument when vectors have `length` entries."""
        if self.triangle:
            return length * (length + 1) // 2
        return length if self.vector else 1


@dataclass(frozen=True)
class Operation:
    """A mathematical function with its oracle and its input regimes."""

    name: str
    definition: str
    arguments: tuple[Argument, ...]
    oracle: Oracle
    regimes: tuple[Regime, ...]
    long_regimes: tuple[Regime, ...] = ()
    vector_valued: bool = False
    max_checked_order: int = MAX_ORDER  # the highest order checked in libraries
    fingerprint: str = ""  # a hash of the oracle's source, which may be outside this package
    family: str | None = None
    # For a point with inconsistent arguments, returns an argument's name and its requirement.
    joint_constraint: Callable[[Sequence[Any]], tuple[str, str] | None] | None = None
    input_filter: Callable[[Point], bool] | None = None  # selects the points for fixed inputs

    @property
    def on_vectors(self) -> bool:
        return any(argument.vector for argument in self.arguments)

    @property
    def is_log_partition(self) -> bool:
        """Whether this is a family's log-partition function, whose `definition` is executable."""
        return self.name == f"{self.family}.log_partition"

    @property
    def argument_names(self) -> tuple[str, ...]:
        return tuple(argument.name for argument in self.arguments)

    @property
    def signature(self) -> str:
        """For example `bce_with_logits(z; y)`: arguments after the semicolon are constants."""
        groups = itertools.groupby(self.arguments, lambda argument: argument.differentiable)
        names = "; ".join(", ".join(argument.name for argument in group) for _, group in groups)
        return f"{self.name}({names})"

    def get_variable_slices(self, length: int) -> dict[int, slice]:
        """Map each differentiable argument's position to its slice, for vectors of `length`."""
        slices, start = {}, 0
        for position, argument in enumerate(self.arguments):
            if argument.differentiable:
                slices[position] = slice(start, start := start + argument.get_width(length))
        return slices

    def get_vector_length(self, point: Sequence[Any]) -> int:
        """Return the length of the first vector in `point`, or 1 if it has none."""
        return next((len(value) for value in point if isinstance(value, list)), 1)

    def find_domain_violation(self, point: Sequence[Any]) -> str | None:
        """Return a message for the vector or joint constraint that `point` violates, or None."""
        for argument, value in zip(self.arguments, point, strict=True):
            if (constraint := argument.support.vector_constraint) and not constraint[1](value):
                return f"{argument.name} of {self.signature} must {constraint[0]}"
        violation = self.joint_constraint and self.joint_constraint(point)
        return f"{violation[0]} of {self.signature} must {violation[1]}" if violation else None

    def get_result_shape(self, order: int, length: int) -> tuple[int, ...]:
        """Return the shape of the derivative of `order` for vectors of `length`.

        The output axis, if any, is followed by one axis for each differentiation.
        """
        width = max(columns.stop for columns in self.get_variable_slices(length).values())
        return ((length,) if self.vector_valued else ()) + (width,) * order

    def get_public_shape(self, order: int, length: int) -> tuple[int, ...]:
        """Return the result shape for `order` and `length`, or () for a function of one scalar."""
        is_univariate = not self.on_vectors and len(self.get_variable_slices(length)) == 1
        return () if is_univariate else self.get_result_shape(order, length)

    def check_point(self, point: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
        """Return `point` with `convert` applied to each entry.

        Raises InputError, naming the argument, if `point` is outside the domain.
        """
        if len(point) != len(self.arguments):
            raise InputError(
                f"{self.signature} takes {len(self.arguments)} argument(s), not {len(point)}"
            )
        checked = [
            self._check_argument(argument, value, convert)
            for argument, value in zip(self.arguments, point, strict=True)
        ]
        length = self.get_vector_length(checked)
        for argument, value in zip(self.arguments, checked, strict=True):
            if argument.vector and len(value) != argument.get_width(length):
                layout = " (its lower triangle, row by row)" if argument.triangle else ""
                raise InputError(
                    f"the vectors of {self.signature} differ in length: {argument.name} must have "
                    f"{argument.get_width(length)} entries{layout}, not {len(value)}"
                )
        if violation := self.find_domain_violation(checked):
            raise InputError(violation)
        return checked

    def _check_argument(self, argument: Argument, value: Any, convert: Callable[[Any], Any]) -> Any:
        """Return `value` of `argument` after `convert`, or raise InputError if it is invalid."""

        def create_error(expected: str, actual: str) -> InputError:
            return InputError(
                f"{argument.name} of {self.signature} must be {expected}, not {actual}"
            )

        try:
            entries = [convert(entry) for entry in value] if argument.vector else [convert(value)]
        except (TypeError, ValueError, OverflowError):
            entries = []
        if not entries or (argument.vector and isinstance(value, str)):
            expected = "a vector of one or more numbers" if argument.vector else "one number"
            raise create_error(expected, repr(value))
        for entry in entries:
            if not argument.support.contains_values(entry):
                raise create_error(argument.support.text, str(entry))
        return entries if argument.vector else entries[0]


def create_scalar_oracle(derivatives: Callable[..., Iterator[Real]]) -> Oracle:
    """Return the oracle of a function of one scalar from the generator function `derivatives`.

    `derivatives` yields the value and then each derivative, and is advanced only as far as needed.
    Orders that it does not yield are NaN.
    """

    @functools.wraps(derivatives)
    def create_partials(*arguments: Real) -> Partials:
        pending, computed = derivatives(*arguments), list[Real]()

        def get_partial(index: Index) -> Real:
            while len(computed) <= len(index):
                computed.append(next(pending, NAN))
            return computed[len(index)]

        return get_partial

    return create_partials
