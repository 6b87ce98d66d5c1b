"""The core operations of the catalogue as graphs, for an example call of any shape."""

from collections.abc import Callable, Sequence
from typing import Any

from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation
from cumulant.reference.graph import Graph, composites
from cumulant.reference.graph.arrays import create_range, expand_dims, reduce_sum, where
from cumulant.reference.graph.composites import (
    equal,
    exp,
    lgamma,
    log,
    log_softmax,
    logsumexp,
    softplus,
)
from cumulant.reference.graph.nodes import Node, apply_function, create_input, get_kind
from cumulant.reference.operations import is_catalogued


def _cross_entropy(z: Node, y: Node) -> Node:
    if y.ndim == z.ndim:
        return -reduce_sum(y * log_softmax(z), -1)
    is_label = equal(create_range(z.shape[-1]), expand_dims(y, -1))  # `y` holds class indices
    return -reduce_sum(where(is_label, log_softmax(z), 0), -1)


FORMULAS: dict[str, Callable[..., Node]] = {
    "softplus": softplus,
    "log_sigmoid": composites.log_sigmoid,
    "sigmoid": composites.sigmoid,
    "logit": composites.logit,
    "log1mexp": lambda x: log(-composites.expm1(x)),
    "ndtr": composites.ndtr,
    "log_ndtr": lambda x: apply_function("log_ndtr", x),
    "lgamma": lgamma,
    "digamma": lambda x: apply_function("polygamma", 0, x),
    "trigamma": lambda x: apply_function("polygamma", 1, x),
    "log_beta": composites.betaln,
    "log_multibeta": lambda alpha: reduce_sum(lgamma(alpha), -1) - lgamma(reduce_sum(alpha, -1)),
    "xlogy": composites.xlogy,
    "xlog1py": composites.xlog1py,
    "logaddexp": composites.logaddexp,
    "logsumexp": lambda z: logsumexp(z, -1),
    "softmax": composites.softmax,
    "log_softmax": log_softmax,
    "weighted_logsumexp": lambda z, w: log(reduce_sum(w * exp(z), -1)),
    "bce_with_logits": lambda z, y: y * softplus(-z) + (1 - y) * softplus(z),
    "cross_entropy": _cross_entropy,
    "poisson_nll": lambda eta, k: exp(eta) - k * eta,
    "gaussian_nll": lambda mu, v, y: (log(v) + composites.square(y - mu) / v) / 2,
    "probit_nll": lambda m, y: -apply_function("log_ndtr", (2 * y - 1) * m),
    "categorical.entropy_logits": lambda z: -reduce_sum(composites.softmax(z) * log_softmax(z), -1),
    "categorical.kl_logits": lambda z_p, z_q: reduce_sum(
        composites.softmax(z_p) * (log_softmax(z_p) - log_softmax(z_q)), -1
    ),
}


def has_catalogue_graph(operation: Operation) -> bool:
    """Return whether `operation` has a graph, as every core operation does."""
    return operation.name in FORMULAS and is_catalogued(operation)


def create_catalogue_graph(operation: Operation, values: Sequence[Any]) -> Graph:
    """Return the graph of `operation` for the shapes of `values`. Vectors are on the last axis."""
    inputs = tuple(create_input(array.shape, get_kind(array.dtype)) for array in values)
    if len(inputs) != len(operation.arguments) or (operation.on_vectors and not inputs[0].ndim):
        raise create_shape_error(operation, values)
    try:
        return Graph(inputs, (FORMULAS[operation.name](*inputs),))
    except ValueError:
        raise create_shape_error(operation, values) from None


def create_shape_error(operation: Operation, values: Sequence[Any]) -> InputError:
    """Return the error for `values` whose number or shapes `operation` does not accept."""
    shapes = ", ".join(str(array.shape) for array in values)
    return InputError(f"{operation.signature} does not take arrays of shapes {shapes}")
