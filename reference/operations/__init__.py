"""The catalogue: every `Operation` that a module here defines, and those of the families."""

import re
from collections.abc import Iterable

from cumulant.reference.core.names import resolve_name
from cumulant.reference.core.operation import Operation
from cumulant.reference.operations import beta, gamma, logistic, losses, normal, softmax, xlogy

OPERATIONS = {
    value.name: value
    for module in (logistic, normal, gamma, beta, xlogy, softmax, losses)
    for value in vars(module).values()
    if isinstance(value, Operation)
}

# The libraries' names for the operations, in lower case and without underscores. A function
# whose arguments are in another order, such as TensorFlow's losses, has no alias.
_ALIASES = {
    "softplus": "softrelu log1pexp",
    "log_sigmoid": "logexpit",
    "sigmoid": "expit logistic",
    "lgamma": "gammaln loggamma",
    "digamma": "psi",
    "log_beta": "betaln",
    "log_multibeta": "lbeta",
    "logsumexp": "reducelogsumexp",
    "bce_with_logits": "binarycrossentropywithlogits bcewithlogitsloss sigmoidbinarycrossentropy",
    "cross_entropy": "crossentropyloss softmaxcrossentropy",
    "poisson_nll": "poissonnllloss",
}
_NAMES_BY_ALIAS = {
    alias: name
    for name in OPERATIONS
    for alias in (name.replace("_", ""), *_ALIASES.get(name, "").split())
}
# jax.nn.log1mexp negates its argument, so it is not the operation of that name.
_MODULE_PREFIX = re.compile(
    r"^(?!jax.*log1mexp)(scipy|numpy|np|torch|f|jax|jnp|tf|mx|optax)(\.\w+)*\."
)


def resolve_operation_name(name: str, group_names: Iterable[str] = ()) -> str:
    """Return the name in the catalogue or in `group_names` that `name` stands for.

    `name` may be a library's name for the operation, such as "scipy.special.gammaln".
    """
    if str(name) in OPERATIONS:
        return name
    alias = re.sub("[-_]", "", _MODULE_PREFIX.sub("", str(name).strip().lower()))
    return resolve_name("operation", _NAMES_BY_ALIAS.get(alias, name), [*OPERATIONS, *group_names])


def find_operation(name: str) -> Operation:
    """Return the operation that `name` stands for, or raise InputError."""
    return OPERATIONS[resolve_operation_name(name)]


def expand_operation_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the operations that `names` select. A family, "families" or "all" selects a group."""
    groups: dict[str, list[str]] = {"all": list(OPERATIONS)}
    for name, operation in OPERATIONS.items():
        if operation.family:
            groups.setdefault(operation.family, []).append(name)
            groups.setdefault("families", []).append(name)
    resolved = (resolve_operation_name(name, groups) for name in names)
    return tuple(dict.fromkeys(member for name in resolved for member in groups.get(name, [name])))


def is_catalogued(operation: Operation) -> bool:
    """Return whether `operation` is in the catalogue, so that its oracle values may be cached."""
    return OPERATIONS.get(operation.name) is operation
