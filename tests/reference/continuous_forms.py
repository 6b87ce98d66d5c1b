"""Closed forms of the continuous families in their usual parameters."""

import math

from flint import arb

from tests.reference.jets import create_constant, digamma, exp, lgamma, log


def _log_two_pi():
    return (2 * arb.pi()).log()


def log_multibeta(alpha):
    return sum(map(lgamma, alpha)) - lgamma(sum(alpha))


class ArbGamma:
    def __init__(self, a, rate):
        self.a, self.rate = a, rate

    from_scale = classmethod(lambda cls, a, scale: cls(a, 1 / scale))

    def log_prob(self, x):
        return self.a * log(self.rate) - lgamma(self.a) + (self.a - 1) * log(x) - self.rate * x

    def mean(self):
        return self.a / self.rate

    def variance(self):
        return self.mean() / self.rate

    def entropy(self):
        return self.a - log(self.rate) + lgamma(self.a) + (1 - self.a) * digamma(self.a)

    def kl(self, other):
        shapes = (self.a - other.a) * digamma(self.a) - lgamma(self.a) + lgamma(other.a)
        ratio = other.rate / self.rate
        return shapes - other.a * log(ratio) + self.a * (ratio - 1)


class ArbExponential(ArbGamma):
    def __init__(self, rate):
        super().__init__(create_constant(1), rate)

    from_scale = classmethod(lambda cls, scale: cls(1 / scale))


class ArbLaplace:
    def __init__(self, b, loc):
        self.b, self.loc = b, loc

    def log_prob(self, x):
        return -log(2 * self.b) - create_constant(abs((x - self.loc).value)) / self.b

    def mean(self):
        return self.loc

    def variance(self):
        return 2 * self.b * self.b

    def entropy(self):
        return log(2 * self.b) + 1

    def kl(self, other):
        return log(other.b / self.b) + self.b / other.b - 1


class ArbNormal:
    def __init__(self, mu, sigma):
        self.mu, self.sigma = mu, sigma

    def log_prob(self, x):
        score = (x - self.mu) / self.sigma
        return -(score * score + _log_two_pi()) / 2 - log(self.sigma)

    def mean(self):
        return self.mu

    def variance(self):
        return self.sigma * self.sigma

    def entropy(self):
        return log(self.sigma) + (_log_two_pi() + 1) / 2

    def kl(self, other):
        score, ratio = (self.mu - other.mu) / other.sigma, self.sigma / other.sigma
        return (score * score + ratio * ratio - 1) / 2 - log(ratio)


class ArbLogNormal(ArbNormal):
    from_median = classmethod(lambda cls, median, sigma: cls(log(median), sigma))

    def log_prob(self, x):
        return super().log_prob(log(x)) - log(x)

    def mean(self):
        return exp(self.mu + super().variance() / 2)

    def variance(self):
        return (exp(super().variance()) - 1) * exp(2 * self.mu + super().variance())

    def entropy(self):
        return super().entropy() + self.mu


def _expand_triangle(triangle):
    rows = range(math.isqrt(2 * len(triangle)))
    return [[triangle[math.comb(max(i, j) + 1, 2) + min(i, j)] for j in rows] for i in rows]


def _cofactor(matrix, i, j):
    minor = [row[:j] + row[j + 1 :] for row in matrix[:i] + matrix[i + 1 :]]
    return (-1) ** (i + j) * (_determinant(minor) if minor else 1)


def _determinant(matrix):
    return sum(entry * _cofactor(matrix, 0, j) for j, entry in enumerate(matrix[0]))


def _contract_with_inverse(matrix, entry):
    """Return Σ entry(i, j)·(matrix⁻¹)ᵢⱼ, by Cramer's rule."""
    rows = range(len(matrix))
    return sum(entry(i, j) * _cofactor(matrix, i, j) for i in rows for j in rows) / _determinant(
        matrix
    )


class ArbMultivariateNormal:
    def __init__(self, mu, cov):
        self.mu, self.cov = mu, _expand_triangle(cov)

    def log_prob(self, x):
        difference = [a - b for a, b in zip(x, self.mu, strict=True)]
        distance = _contract_with_inverse(self.cov, lambda i, j: difference[i] * difference[j])
        return -(distance + log(_determinant(self.cov)) + len(x) * _log_two_pi()) / 2

    def mean(self):
        return self.mu

    def variance(self):
        return [row[k] for k, row in enumerate(self.cov)]

    def entropy(self):
        return (log(_determinant(self.cov)) + len(self.mu) * (_log_two_pi() + 1)) / 2

    def kl(self, other):
        difference = [a - b for a, b in zip(self.mu, other.mu, strict=True)]
        trace_term = _contract_with_inverse(
            other.cov, lambda i, j: self.cov[i][j] + difference[i] * difference[j]
        )
        return (
            trace_term - len(difference) + log(_determinant(other.cov) / _determinant(self.cov))
        ) / 2


class ArbDirichlet:
    def __init__(self, alpha):
        self.alpha, self.concentration = alpha, sum(alpha)

    def log_prob(self, x):
        powers = ((a - 1) * log(x_k) for a, x_k in zip(self.alpha, x, strict=True))
        return sum(powers) - log_multibeta(self.alpha)

    def mean(self):
        return [a / self.concentration for a in self.alpha]

    def variance(self):
        scale = self.concentration * self.concentration * (self.concentration + 1)
        return [a * (self.concentration - a) / scale for a in self.alpha]

    def entropy(self):
        digamma_terms = sum((a - 1) * digamma(a) for a in self.alpha)
        total_term = (self.concentration - len(self.alpha)) * digamma(self.concentration)
        return log_multibeta(self.alpha) + total_term - digamma_terms

    def kl(self, other):
        pairs, total_digamma = (
            zip(self.alpha, other.alpha, strict=True),
            digamma(self.concentration),
        )
        digamma_terms = sum((a - b) * (digamma(a) - total_digamma) for a, b in pairs)
        return log_multibeta(other.alpha) - log_multibeta(self.alpha) + digamma_terms


class ArbBeta(ArbDirichlet):
    def __init__(self, a, b):
        super().__init__([a, b])

    def log_prob(self, x):
        return super().log_prob([x, 1 - x])

    def mean(self):
        return super().mean()[0]

    def variance(self):
        return super().variance()[0]


def normal_log_partition(eta1, eta2):
    variance = -0.5 / eta2
    return (eta1 * eta1 * variance + log(variance)) / 2


def multivariate_log_partition(eta1, eta2):
    precision = _expand_triangle([-2 * entry for entry in eta2])
    form = _contract_with_inverse(precision, lambda i, j: eta1[i] * eta1[j])
    return (form - log(_determinant(precision))) / 2
