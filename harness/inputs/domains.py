"""The `domain` argument of `audit`: an interval or a set of values for each named argument."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple

import numpy as np

from cumulant.harness.core.batch import Mask
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reference.core.operation import Argument, Operation


class ArgumentDomain(NamedTuple):
    """The closed interval from `low` to `high`, or only `values` if there are any."""

    low: float
    high: float
    values: tuple[float, ...] = ()

    def contains_values(self, numbers: Floats, dtype: FloatFormat) -> Mask:
        """Return which of `numbers`, which are rounded to `dtype`, lie in this domain."""
        if self.values:
            return np.isin(numbers, dtype.round(np.array(self.values)))
        return (numbers >= self.low) & (numbers <= self.high)

    def __str__(self) -> str:
        if self.values:
            return f"{{{', '.join(map(repr, self.values))}}}"
        return f"{self.low!r}..{self.high!r}"


def parse_domains(operation: Operation, domain: Mapping[str, Any]) -> dict[int, ArgumentDomain]:
    """Return the entries of `domain` by the index of their argument in `operation`."""
    if not isinstance(domain, Mapping):
        raise InputError(
            f"`domain` maps the names of arguments to (low, high) or a set, unlike {domain!r}"
        )
    names, domains = operation.argument_names, {}
    for name, value in domain.items():
        index = names.index(resolve_name(f"argument of {operation.name}", name, names))
        domains[index] = _parse_domain(operation.arguments[index], value)
    return domains


def _parse_domain(argument: Argument, value: Any) -> ArgumentDomain:
    """Return the domain of `argument` from `value`, a (low, high) pair or a set."""
    prefix = f"the domain of {argument.name} must"
    try:
        numbers = () if isinstance(value, str | bytes | Mapping) else tuple(map(float, value))
    except (TypeError, ValueError, OverflowError):
        numbers = ()
    if numbers and isinstance(value, AbstractSet):
        for number in numbers:
            if not argument.support.contains_values(number):
                raise InputError(f"each value in {prefix} be {argument.support.text}, not {number}")
        return ArgumentDomain(min(numbers), max(numbers), tuple(sorted(numbers)))
    if len(numbers) != 2 or isinstance(value, range):
        raise InputError(f"{prefix} be (low, high) or a set of numbers, not {value!r}")
    if not numbers[0] <= numbers[1]:
        raise InputError(f"{prefix} have low <= high, not {value!r}")
    return ArgumentDomain(numbers[0], numbers[1])
