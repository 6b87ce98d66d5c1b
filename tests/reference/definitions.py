"""The mathematical definition of each operation, independent of the oracles.

A definition takes exact rationals and returns a function of (output, variables), which returns a
ball at the current precision.
"""

from flint import fmpq

from tests.reference.elementary import Quotient, define_elementary, exp, log
from tests.reference.special import define_by_series, log_gamma, log_multibeta, log_ndtr, ndtr


def _logsumexp(z):
    return log(sum(map(exp, z)))


def _dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


DEFINITIONS = {
    "softplus": define_elementary(lambda x: log(1 + exp(x))),
    "log_sigmoid": define_elementary(lambda x: -log(1 + exp(x)) + x),
    "sigmoid": define_elementary(lambda x: Quotient(exp(x), 1 + exp(x))),
    "logit": define_by_series(lambda x: (x / (1 - x)).log()),
    "log1mexp": define_elementary(lambda x: log(1 - exp(x))),
    "ndtr": define_by_series(ndtr),
    "log_ndtr": define_by_series(log_ndtr),
    "lgamma": define_by_series(log_gamma),
    "digamma": define_by_series(lambda x: log_gamma(x).derivative()),
    "trigamma": define_by_series(lambda x: log_gamma(x).derivative().derivative()),
    "log_beta": lambda a, b: log_multibeta([a, b]),
    "log_multibeta": log_multibeta,
    "xlogy": define_elementary(lambda x, y: log(y) * x),
    "xlog1py": define_elementary(lambda x, y: log(1 + y) * x),
    "logaddexp": define_elementary(lambda x, y: _logsumexp([x, y])),
    "logsumexp": define_elementary(_logsumexp),
    "softmax": define_elementary(lambda z: [Quotient(exp(x), sum(map(exp, z))) for x in z]),
    "log_softmax": define_elementary(lambda z: [-_logsumexp(z) + x for x in z]),
    "weighted_logsumexp": define_elementary(lambda z, w: log(_dot(w, map(exp, z)))),
    "bce_with_logits": define_elementary(lambda z, y: log(1 + exp(z)) - y * z),
    "cross_entropy": define_elementary(lambda z, y: _logsumexp(z) * sum(y) - _dot(y, z)),
    "poisson_nll": define_elementary(lambda eta, k: Quotient(exp(eta) - k * eta, eta**0)),
    "gaussian_nll": define_elementary(
        lambda mu, v, y: (log(v) * v + (y - mu) ** 2).divide_by_base() * fmpq(1, 2)
    ),
    "probit_nll": define_by_series(lambda m, y: -log_ndtr(m * (2 * y - 1))),
}
