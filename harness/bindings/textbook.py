"""The textbook formulas, with generic function names that each backend translates."""

import re
from collections.abc import Mapping

from cumulant.harness.backends.base import Backend
from cumulant.harness.core.subjects import AXIS_PATTERN, Subject
from cumulant.reference import OPERATIONS
from cumulant.reference.core.operation import Operation

PLAIN, MAX_SUBTRACTED = "textbook", "textbook, max subtracted"

_CALLED_NAME = r"\w+(?=\()"
_NDTR = "(1 + erf({} * 0.7071067811865476)) / 2"
_SUBTRACT_MAX = "top = constant(max(z, axis, keepdims=True)); z = z - top; "
_SOFTMAX = "exp(z) / sum(exp(z), axis, keepdims=True)"
_CROSS_ENTROPY = "-sum(y * (z - log(sum(exp(z), axis, keepdims=True))), axis)"

_FORMULAS = {
    PLAIN: {
        "softplus": "log(1 + exp(x))",
        "log_sigmoid": "log(1 / (1 + exp(-x)))",
        "sigmoid": "1 / (1 + exp(-x))",
        "logit": "log(x / (1 - x))",
        "log1mexp": "log(1 - exp(x))",
        "ndtr": _NDTR.format("x"),
        "log_ndtr": f"log({_NDTR.format('x')})",
        "log_beta": "lgamma(a) + lgamma(b) - lgamma(a + b)",
        "log_multibeta": "sum(lgamma(alpha), axis) - lgamma(sum(alpha, axis))",
        "xlogy": "x * log(y)",
        "xlog1py": "x * log(1 + y)",
        "logaddexp": "log(exp(x) + exp(y))",
        "logsumexp": "log(sum(exp(z), axis))",
        "softmax": _SOFTMAX,
        "log_softmax": f"log({_SOFTMAX})",
        "weighted_logsumexp": "log(sum(w * exp(z), axis))",
        "bce_with_logits": "log(1 + exp(z)) - y * z",
        "cross_entropy": _CROSS_ENTROPY,
        "poisson_nll": "exp(eta) - k * eta",
        "gaussian_nll": "(log(v) + (y - mu) ** 2 / v) / 2",
        "probit_nll": f"-log({_NDTR.format('(2 * y - 1) * m')})",
    },
    MAX_SUBTRACTED: {
        "softplus": (
            "top = constant(maximum(x, zeros_like(x))); top + log(exp(-top) + exp(x - top))"
        ),
        "logaddexp": "top = constant(maximum(x, y)); top + log(exp(x - top) + exp(y - top))",
        "logsumexp": _SUBTRACT_MAX + "squeeze(top, axis) + log(sum(exp(z), axis))",
        "softmax": _SUBTRACT_MAX + _SOFTMAX,
        "log_softmax": _SUBTRACT_MAX + "z - log(sum(exp(z), axis, keepdims=True))",
        "weighted_logsumexp": _SUBTRACT_MAX + "squeeze(top, axis) + log(sum(w * exp(z), axis))",
        "cross_entropy": _SUBTRACT_MAX + _CROSS_ENTROPY,
    },
}


# The matrix functions that a log-partition formula may call: their parameters and their code.
_MATRIX_FUNCTIONS = {
    "log_determinant": ("m", "log(det(m))"),
    "inverse_form": ("m, v", "sum(sum(inv(m) * expand_dims(v, 1), -1) * v, -1)"),
}


def generate_log_partition(
    backend: type[Backend], formula: str, library_code: Mapping[str, str]
) -> str:
    """Return the code of `formula` for `backend`, preceded by a lambda for each operation it calls.

    An operation's code is from `library_code`, or else is its textbook formula.
    """
    lines = []
    for name in dict.fromkeys(find_called_names(formula)):
        if name == "symmetric":
            lines.append(f"symmetric = lambda t: {backend.generate_symmetric_matrices('t')}")
        elif name not in backend.vocabulary:
            parameters, code = _MATRIX_FUNCTIONS.get(name) or (
                ", ".join(OPERATIONS[name].argument_names),
                re.sub(AXIS_PATTERN, "-1", _FORMULAS[PLAIN][name]),
            )
            code = (
                re.sub(AXIS_PATTERN, "-1", library_code[name])
                if name in library_code
                else _translate_formula(backend, code)
            )
            lines.append(f"{name} = lambda {parameters}: {code}")
    return "; ".join([*lines, _translate_formula(backend, formula)])


def find_called_names(formula: str) -> list[str]:
    """Return the names of the functions that `formula` calls."""
    return re.findall(_CALLED_NAME, formula)


def _translate_formula(backend: type[Backend], formula: str) -> str:
    """Return `formula` with the function names of `backend`."""
    return re.sub(_CALLED_NAME, lambda match: backend.vocabulary.get(match[0], match[0]), formula)


def create_formula_subject(backend: type[Backend], operation: Operation) -> Subject:
    """Return the subject that runs the definition of `operation`, a formula, on `backend`."""
    code = generate_log_partition(backend, operation.definition, {})
    return Subject(PLAIN, "textbook", operation, code)


def create_textbook_subjects(backend: type[Backend], operation: Operation) -> list[Subject]:
    """Return the textbook formulas for `operation`, translated for `backend`."""
    if operation.is_log_partition:
        return [create_formula_subject(backend, operation)]
    return [
        Subject(name, "textbook", operation, _translate_formula(backend, formulas[operation.name]))
        for name, formulas in _FORMULAS.items()
        if operation.name in formulas
    ]
