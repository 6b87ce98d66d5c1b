"""Formulas for the operations whose mpmath oracles are written by hand, for the Arb screen.

A formula needs to be right only where all of its nodes are finite. The polygamma and beta functions
have none, because their oracles are faster than Arb.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cumulant.reference.symbolic.functions import (
    exp,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    logit,
    logsumexp,
    ndtr,
    sigmoid,
    softplus,
)


def _log_softmax(z: Any) -> Any:
    return z - logsumexp(z)


FORMULAS: dict[str, Callable[..., Any]] = {
    "softplus": softplus,
    "log_sigmoid": lambda x: -softplus(-x),
    "sigmoid": sigmoid,
    "logit": logit,
    "log1mexp": log1mexp,
    "ndtr": ndtr,
    "log_ndtr": log_ndtr,
    "xlogy": lambda x, y: x * log(y),
    "xlog1py": lambda x, y: x * log1p(y),
    "logaddexp": lambda x, y: logsumexp(np.array([x, y])),
    "logsumexp": logsumexp,
    "softmax": lambda z: exp(_log_softmax(z)),
    "log_softmax": _log_softmax,
    "weighted_logsumexp": logsumexp,
    "bce_with_logits": lambda z, y: y * softplus(-z) + (1 - y) * softplus(z),
    "cross_entropy": lambda z, y: -sum(y * _log_softmax(z)),
    "poisson_nll": lambda eta, k: exp(eta) - k * eta,
    "gaussian_nll": lambda mu, v, y: (log(v) + (y - mu) ** 2 / v) / 2,
    "probit_nll": lambda m, y: -log_ndtr((2 * y - 1) * m),
    "categorical.log_partition": logsumexp,
    "categorical_minimal.log_partition": lambda eta: softplus(logsumexp(eta)),
}
