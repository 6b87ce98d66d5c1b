"""Generates the code that constructs a library's distribution and computes a quantity of it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from cumulant.harness.bindings.binding import Binding
from cumulant.harness.core.subjects import Shortcut
from cumulant.reference import FAMILIES
from cumulant.reference.core.operation import Operation, PerturbationType
from cumulant.reference.families import get_operation_name

ALL_QUANTITIES = "log_prob mean variance entropy kl"


@dataclass(frozen=True)
class DistributionBinding:
    """A constructor call on the parameters of one form, and the quantities that it supports."""

    code: str
    form: str = ""  # the form's suffix
    quantities: str = ALL_QUANTITIES
    x: str = "x"  # the observation, as the library takes it
    result: str = "{}"  # converts a result to the operation's shape
    call: str = ""  # overrides the library's template for the quantity
    is_unbatched: bool = False
    accepts: Callable[..., Any] | None = None  # maps keyword arguments to a mask of valid points


@dataclass(frozen=True)
class DistributionLibrary:
    """A library's distributions, and its code template for each quantity."""

    name: str
    prefix: str  # of each constructor
    # By quantity, with the fields `member` (or its `class_` and `arguments`), `other` and `x`.
    calls: Mapping[str, str]
    members: Mapping[str, list[DistributionBinding]]  # by family
    companion: str | None = None
    discrete_calls: Mapping[str, str] = field(default_factory=dict)
    shortcuts: Mapping[str, Shortcut] = field(default_factory=dict)  # by operation name

    def create_bindings(self, operation: Operation) -> Iterator[Binding]:
        """Yield the bindings of this library for a family's `operation`."""
        family = FAMILIES[operation.family or ""]
        is_discrete = family.observation.perturbation is PerturbationType.EXACT
        calls = {**self.calls, **(self.discrete_calls if is_discrete else {})}
        for member in self.members.get(family.name, []):
            form = next(form for form in family.forms if form.suffix == member.form)
            for quantity in member.quantities.split():
                if get_operation_name(family, quantity, form) == operation.name:
                    call = member.call or calls[quantity]
                    yield self._create_binding(operation, member, call, list(form.parameters))

    def _create_binding(
        self, operation: Operation, member: DistributionBinding, call: str, parameters: list[str]
    ) -> Binding:
        """Return the template `call` applied to `member`. KL appends 2 to its `parameters`."""
        constructor = f"{self.prefix}.{member.code}"
        class_, _, arguments = constructor.removesuffix(")").partition("(")
        other = re.sub(rf"\b({'|'.join(parameters)})\b(?!=)", r"\g<1>2", constructor)
        code = call.format(
            member=constructor, other=other, class_=class_, arguments=arguments, x=member.x
        )
        name = re.findall(r"^[^(]+", call)[0].format(member=class_, class_=class_)
        if class_ not in name:
            name += f" ({class_.rpartition('.')[2]})"

        def is_accepted(*values: Any) -> Any:
            assert member.accepts
            return member.accepts(**dict(zip(operation.argument_names, values, strict=True)))

        return Binding(
            member.result.format(code),
            name=name,
            accepts=is_accepted if member.accepts else None,
            shortcut=self.shortcuts.get(operation.name),
            companion=self.companion,
            is_unbatched=member.is_unbatched,
        )


def create_both_forms(code: str, **options: Any) -> list[DistributionBinding]:
    """Return bindings with `probs=p` and with `logits=z` substituted for `{}` in `code`."""
    return [
        DistributionBinding(code.format("probs=p"), **options),
        DistributionBinding(code.format("logits=z"), "logits", **options),
    ]


def has_int32_trials(n: Any, **others: Any) -> Any:
    """Return the mask of the trial counts `n` that an int32 can represent."""
    return n < 2**31
