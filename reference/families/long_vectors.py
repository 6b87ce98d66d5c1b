"""Oracles of the vector families for long vectors, in which entry k is repeated counts[k] times.

A family's own formula has one node for each entry, which is too slow for 262,144 classes. These
formulas weight each distinct entry by its count instead. They provide orders 0 and 1.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.operation import Argument, Index, Operation, Partials
from cumulant.reference.core.precision import Real
from cumulant.reference.families.binomial import Binomial
from cumulant.reference.families.categorical import log_factorial
from cumulant.reference.symbolic.expressions import gradient, mark
from cumulant.reference.symbolic.functions import exp, lgamma, log, logsumexp, softplus
from cumulant.reference.symbolic.oracle import FormulaOracle

_COUNTS = Argument("counts", vector=True, differentiable=False)


def _logsumexp(c: Any, z: Any) -> Any:
    return logsumexp(z + log(c))


def _log_softmax(c: Any, z: Any) -> Any:
    return z - _logsumexp(c, z)


def _softmax(c: Any, z: Any) -> Any:
    return exp(_log_softmax(c, z))


def _categorical_entropy(c: Any, z: Any) -> Any:
    return -sum(c * _softmax(c, z) * _log_softmax(c, z))


def _categorical_kl(c: Any, z: Any, z2: Any) -> Any:
    return sum(c * _softmax(c, z) * (_log_softmax(c, z) - _log_softmax(c, z2)))


def _categorical_variance(c: Any, z: Any) -> Any:
    return _softmax(c, z) * (1 - _softmax(c, z))


def _multinomial_log_prob(c: Any, z: Any, n: Any, x: Any) -> Any:
    return lgamma(n + 1) + sum(c * (x * _log_softmax(c, z) - lgamma(x + 1)))


def _multinomial_entropy(c: Any, z: Any, n: Any) -> Any:
    log_odds = _log_softmax(c, z) - log(1 - _softmax(c, z))
    terms = [Binomial().compute_expectation(log_factorial, (x,), (n,)) for x in log_odds]
    return n * _categorical_entropy(c, z) - lgamma(n + 1) + sum(c * np.array(terms))


def _log_multibeta(c: Any, alpha: Any) -> Any:
    return sum(c * lgamma(alpha)) - lgamma(sum(c * alpha))


def _log_multibeta_slope(c: Any, alpha: Any, direction: Any) -> Any:
    """Return the derivative of log B at `alpha` along `direction`."""
    variables = [mark(entry) for entry in alpha]
    return sum(direction * np.array(gradient(_log_multibeta(c, np.array(variables)), variables)))


def _dirichlet_kl(c: Any, alpha: Any, alpha2: Any) -> Any:
    difference = _log_multibeta(c, alpha2) - _log_multibeta(c, alpha)
    return difference - _log_multibeta_slope(c, alpha, alpha2 - alpha)


def _dirichlet_variance(c: Any, alpha: Any) -> Any:
    total = sum(c * alpha)
    return alpha / total * (1 - alpha / total) / (total + 1)


# Each formula takes the counts `c`, then the operation's arguments with probabilities as logits.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "categorical.log_partition": _logsumexp,
    "categorical.log_prob": lambda c, z, x: sum(c * x * _log_softmax(c, z)),
    "categorical.mean": _softmax,
    "categorical.variance": _categorical_variance,
    "categorical.entropy": _categorical_entropy,
    "categorical.kl": _categorical_kl,
    "categorical_minimal.log_partition": lambda c, z: softplus(_logsumexp(c, z)),
    "multinomial.log_partition": lambda c, z, n: n * _logsumexp(c, z),
    "multinomial.log_prob": _multinomial_log_prob,
    "multinomial.mean": lambda c, z, n: n * _softmax(c, z),
    "multinomial.variance": lambda c, z, n: n * _categorical_variance(c, z),
    "multinomial.entropy": _multinomial_entropy,
    "multinomial.kl": lambda c, z, z2, n: n * _categorical_kl(c, z, z2),
    "dirichlet.log_partition": lambda c, eta: _log_multibeta(c, eta + 1),
    "dirichlet.log_prob": lambda c, a, x: sum(c * (a - 1) * log(x)) - _log_multibeta(c, a),
    "dirichlet.mean": lambda c, a: a / sum(c * a),
    "dirichlet.variance": _dirichlet_variance,
    "dirichlet.entropy": lambda c, a: _log_multibeta(c, a) - _log_multibeta_slope(c, a, a - 1),
    "dirichlet.kl": _dirichlet_kl,
}


@functools.cache
def get_long_vector_operation(operation: Operation) -> Operation | None:
    """Return `operation` with an oracle that applies `counts`, or None if there is none.

    As in the core operations, a derivative is with respect to a single entry. The derivative of a
    repeated output entry with respect to an entry of the same value is not meaningful.
    """
    if operation.long_regimes:
        return operation
    formula = _FORMULAS.get(operation.name.removesuffix("_logits"))
    if not (operation.family and formula):
        return None

    def build_formula(counts: Any, *symbols: Any) -> Any:
        pairs = zip(operation.argument_names, symbols, strict=True)
        return formula(counts, *(log(x) if name in ("p", "p2") else x for name, x in pairs))

    weighted_oracle = FormulaOracle(build_formula, (_COUNTS, *operation.arguments))

    def evaluate_point(*arguments: Any) -> Partials:
        *point, counts = arguments
        get_weighted_entry = weighted_oracle(list(map(mp.mpf, counts)), *point, counts)

        def get_entry(index: Index) -> Real:
            is_derivative = len(index) > operation.vector_valued
            count = counts[index[-1] % len(counts)] if is_derivative else 1
            return get_weighted_entry(index) / count

        return get_entry

    return replace(operation, oracle=evaluate_point)
