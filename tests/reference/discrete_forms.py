"""Closed forms of the discrete families in their usual parameters."""

import math

from tests.reference.jets import create_constant, exp, is_infinite, lgamma, log, log1p
from tests.reference.long_sums import sum_expectation


def logsumexp(z):
    finite = [x for x in z if not is_infinite(x)]
    if math.inf in z or not finite:
        return math.inf if math.inf in z else -math.inf
    *rest, maximum = sorted(finite, key=lambda x: x.value.mid())
    return maximum + log1p(sum((exp(x - maximum) for x in rest), create_constant(0)))


def _compute_log_probabilities(z):
    """Return log p and log(1 − p) for the logit `z`."""
    return -logsumexp([-z, create_constant(0)]), -logsumexp([z, create_constant(0)])


def _log_factorial(x):
    return lgamma(x + 1)


def _cross_entropy(first, second):
    """Return −Σ p log q, where `first` contains log p and `second` contains log q."""
    return -sum(exp(a) * b for a, b in zip(first, second, strict=True))


class ArbMultinomial:
    def __init__(self, logs, n):
        self.logs, self.n = logs, n

    @classmethod
    def from_default(cls, p, *n):
        return cls([log(p_k) - log(sum(p)) for p_k in p], *n)

    @classmethod
    def from_logits(cls, z, *n):
        normalizer = logsumexp(z)
        return cls([z_k - normalizer for z_k in z], *n)

    def _compute_log_complement(self, k):
        return logsumexp(self.logs[:k] + self.logs[k + 1 :])

    def log_prob(self, x):
        pairs = zip(x, self.logs, strict=True)
        return _log_factorial(self.n) + sum(k * log_p - _log_factorial(k) for k, log_p in pairs)

    def mean(self):
        return [self.n * exp(log_p) for log_p in self.logs]

    def variance(self):
        return [
            self.n * exp(log_p + self._compute_log_complement(k))
            for k, log_p in enumerate(self.logs)
        ]

    def entropy(self):
        counts = (
            ArbBinomial([log_p, self._compute_log_complement(k)], self.n)
            for k, log_p in enumerate(self.logs)
        )
        sums = (count.compute_expectation(lambda x, _: _log_factorial(x)) for count in counts)
        return self.n * _cross_entropy(self.logs, self.logs) - _log_factorial(self.n) + sum(sums)

    def kl(self, other):
        return self.n * (
            _cross_entropy(self.logs, other.logs) - _cross_entropy(self.logs, self.logs)
        )


class ArbCategorical(ArbMultinomial):
    def __init__(self, logs):
        super().__init__(logs, create_constant(1))

    def entropy(self):
        return _cross_entropy(self.logs, self.logs)


class CountDistribution:
    """`bound_mass_ratio(x)` is an upper bound on p(k + 1) / p(k) for every k ≥ x."""

    max_count = math.inf

    def compute_expectation(self, f):
        return sum_expectation(self, f)

    def entropy(self):
        return -self.compute_expectation(lambda x, log_prob: log_prob)


class ArbBinomial(CountDistribution):
    def __init__(self, logs, n=None):
        self.logs, self.n = logs, n or create_constant(1)
        self.max_count = int(self.n.value.unique_fmpz())
        self._classes = ArbMultinomial(list(logs), self.n)

    @classmethod
    def from_default(cls, p, *n):
        return cls((log(p), log(1 - p)), *n)

    @classmethod
    def from_logits(cls, z, *n):
        return cls(_compute_log_probabilities(z), *n)

    def log_prob(self, x):
        return self._classes.log_prob([x, self.n - x])

    def mean(self):
        return self._classes.mean()[0]

    def variance(self):
        return self._classes.variance()[0]

    def kl(self, other):
        return self._classes.kl(other._classes)

    def bound_mass_ratio(self, x):
        return (self.max_count - x) * exp(self.logs[0] - self.logs[1]).value / (x + 1)


class ArbPoisson(CountDistribution):
    def __init__(self, log_rate):
        self.log_rate, self.logs = log_rate, [log_rate]

    from_log_rate = classmethod(lambda cls, z: cls(z))
    from_default = classmethod(lambda cls, rate: cls(log(rate)))

    def log_prob(self, x):
        return x * self.log_rate - self.mean() - _log_factorial(x)

    def mean(self):
        return exp(self.log_rate)

    variance = mean

    def kl(self, other):
        rate = self.mean()
        return rate * self.log_rate - rate * other.log_rate + other.mean() - rate

    def bound_mass_ratio(self, x):
        return self.mean().value / (x + 1)


class ArbNegativeBinomial(CountDistribution):
    def __init__(self, logs, r=None):
        self.logs, self.r = logs, r or create_constant(1)
        self.log_p, self.log_q = logs

    from_default = classmethod(lambda cls, p, *r: cls((log(p), log(1 - p)), *r))
    from_complement = classmethod(lambda cls, q, r: cls((log(1 - q), log(q)), r))
    from_logits = classmethod(lambda cls, z, *r: cls(_compute_log_probabilities(z), *r))

    def log_prob(self, x):
        log_coefficient = lgamma(x + self.r) - lgamma(self.r) - _log_factorial(x)
        return log_coefficient + self.r * self.log_p + x * self.log_q

    def mean(self):
        return self.r * exp(self.log_q - self.log_p)

    def variance(self):
        return self.r * exp(self.log_q - 2 * self.log_p)

    def kl(self, other):
        mean = self.mean()
        return self.r * (self.log_p - other.log_p) + mean * self.log_q - mean * other.log_q

    def bound_mass_ratio(self, x):
        return exp(self.log_q).value * (x + self.r.value.max(1)) / (x + 1)


class ArbGeometric(ArbNegativeBinomial):
    def entropy(self):
        return -self.log_p - self.mean() * self.log_q
