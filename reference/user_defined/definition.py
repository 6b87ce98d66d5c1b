"""`define`: creates an operation from a user's formula and a domain."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mpmath import mp

from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reference.core.operation import (
    Argument,
    Operation,
    Partials,
    PerturbationType,
    Support,
)
from cumulant.reference.core.regimes import PointSampler
from cumulant.reference.user_defined.finite_differences import FiniteDifferenceOracle, is_vector
from cumulant.reference.user_defined.mpmath_hooks import reject_huge_operands
from cumulant.reference.user_defined.regimes import DefinedDomain, create_regimes

MAX_ARGUMENTS = 6
_MAX_TRIAL_POINTS = 32
# The generated code that calls a subject uses these names.
_RESERVED_NAMES = re.compile(
    r"f|d\d|seed\d|subject|out|inf|axis|tape|accumulator|np|tf|mx|jnp|jax|torch"
)


def define(
    domain: Mapping[str, Any] | None = None,
    *,
    logits: Collection[str] = (),
    constants: Collection[str] = (),
    vectors: Collection[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Operation]:
    """Return a decorator that creates an operation from an mpmath formula for its value.

    Each argument is one number, or a list if it is named in `vectors`. All lists have one length,
    and the formula returns one number or a list of that length. `domain` gives each number of an
    argument (low, high), ends included, or a set of values, such as labels; by default it is any
    finite number. Sets and `constants` are not differentiated. For `logits`, an error of one ULP of
    1 in the argument is tolerated near zero. `name` defaults to the name of the formula.
    """
    if not isinstance(domain, Mapping | None):
        raise InputError('write @define() or @define(domain={"x": (low, high)}) above the formula')

    def create_operation(formula: Callable[..., Any]) -> Operation:
        title = (name or getattr(formula, "__name__", "")).lower()
        if not re.fullmatch(r"[\w.]+", title):
            raise InputError(f"give the operation a name= of letters and digits, not {title!r}")
        names = _get_argument_names(formula)

        def resolve_names(keys: Collection[str]) -> list[str]:
            keys = [keys] if isinstance(keys, str) else keys
            return [resolve_name(f"argument of {title}", key, names) for key in keys]

        bounds = dict(zip(resolve_names(domain or {}), (domain or {}).values(), strict=True))
        domains = [
            replace(
                _parse_domain(argument_name, bounds.get(argument_name, (-math.inf, math.inf))),
                is_vector=argument_name in resolve_names(vectors),
                is_logit=argument_name in resolve_names(logits),
            )
            for argument_name in names
        ]
        constant_names = resolve_names(constants)
        arguments = tuple(
            _create_argument(domain, domain.name in constant_names) for domain in domains
        )
        if not any(argument.differentiable for argument in arguments):
            raise InputError(f"{title} needs an argument that is neither a constant nor a set")
        is_vector_valued = bool(vectors) and _returns_vector(formula, domains)

        def create_partials(*values: Any) -> Partials:
            point, counts = (values[:-1], values[-1]) if vectors else (values, (1,))
            return FiniteDifferenceOracle(
                formula, arguments, point, counts, is_vector_valued=is_vector_valued
            ).compute_entry

        definition = (inspect.getdoc(formula) or "a formula of your own").splitlines()[0]
        regimes = sorted(create_regimes(domains), key=lambda regime: regime.name != "everyday")
        return Operation(
            title,
            definition,
            arguments,
            create_partials,
            tuple(regimes),
            vector_valued=is_vector_valued,
        )

    return create_operation


def _returns_vector(formula: Callable[..., Any], domains: Sequence[DefinedDomain]) -> bool:
    """Return whether `formula` returns a vector, at the first everyday point where it has a value.

    Its exceptions are ignored here: the oracle reports them with the input that raises them.
    """
    draw = PointSampler("result type", FORMATS["float64"], (1, 1, 1))
    for _ in range(_MAX_TRIAL_POINTS):
        point = [domain.draw_argument(draw) for domain in domains]
        point = [list(map(mp.mpf, x)) if isinstance(x, list) else mp.mpf(x) for x in point]
        with contextlib.suppress(Exception), mp.workprec(mp.prec), reject_huge_operands():
            return is_vector(formula(*point))
    return False


def _get_argument_names(formula: Callable[..., Any]) -> list[str]:
    """Return the names of the parameters of `formula` that have no default."""
    parameters = inspect.signature(formula).parameters.values()
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    if any(parameter.kind > parameter.POSITIONAL_OR_KEYWORD for parameter in required):
        raise InputError("a formula takes its arguments by position, each under a name of its own")
    if not 1 <= len(required) <= MAX_ARGUMENTS:
        raise InputError(f"a formula takes from 1 to {MAX_ARGUMENTS} arguments")
    for parameter in required:
        if _RESERVED_NAMES.fullmatch(parameter.name):
            raise InputError(f"the name {parameter.name!r} is reserved: rename that argument")
    return [parameter.name for parameter in required]


def _parse_domain(name: str, bounds: Any) -> DefinedDomain:
    """Return the domain of the argument `name` from `bounds`, a (low, high) pair or a set."""
    try:
        numbers = tuple(map(float, bounds))
    except (TypeError, ValueError):
        numbers = ()
    if isinstance(bounds, set | frozenset):
        if numbers and all(map(math.isfinite, numbers)):
            return DefinedDomain(name, min(numbers), max(numbers), tuple(sorted(numbers)))
    elif len(numbers) == 2 and numbers[0] < numbers[1] and not isinstance(bounds, str):
        return DefinedDomain(name, numbers[0], numbers[1])
    raise InputError(f"the domain of {name} is (low, high) or a set of numbers, not {bounds!r}")


def _create_argument(domain: DefinedDomain, is_constant: bool) -> Argument:
    """Return the description of the argument whose values lie in `domain`."""
    text = f"finite, and from {domain.low:g} to {domain.high:g}"
    support = Support(text, domain.low, domain.high, excluded=(-math.inf, math.inf))
    perturbation = (
        PerturbationType.EXACT
        if domain.values
        else PerturbationType.LOGIT
        if domain.is_logit
        else PerturbationType.REAL
    )
    is_variable = not (is_constant or domain.values)
    return Argument(
        domain.name, support, perturbation, vector=domain.is_vector, differentiable=is_variable
    )
