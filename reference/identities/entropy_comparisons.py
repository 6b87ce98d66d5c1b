"""Entropies, by direct summation, of distributions that have the same mean as a member."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from cumulant.reference.core.formats import Floats
from cumulant.reference.identities.enclosures import Enclosure, get_endpoints, iv


class CountEntropy(NamedTuple):
    entropy: Enclosure
    mean_log_factorial: Enclosure

    @property
    def relative_entropy(self) -> Enclosure:
        """The entropy relative to the base measure 1 / x!."""
        return self.entropy - self.mean_log_factorial


def compute_perturbed_entropy(logits: Sequence[float], perturbations: Sequence[int]) -> Enclosure:
    """Return the entropy of softmax(logits) after mean-preserving `perturbations`.

    Each, from −16 to 16, moves mass equally between a class and its two neighbours.
    """
    weights = np.array([iv.exp(z) for z in logits])
    p = weights / weights.sum()
    q = p.copy()
    for k, perturbation in enumerate(perturbations):
        p_min = min(p[k : k + 3], key=get_endpoints)
        q[k : k + 3] += np.array([1, -2, 1], dtype=object) * p_min * perturbation / 128
    return -sum(q_k * iv.log(q_k) for q_k in q)


def compute_geometric_entropy(mean: Enclosure) -> CountEntropy:
    """Return the entropy of the geometric distribution with `mean`."""
    m = float(mean.mid)
    return _sum_entropy(_list_counts(m) * -math.log1p(1 / m) - math.log1p(m))


def compute_poisson_entropy(mean: Enclosure) -> CountEntropy:
    """Return the entropy of the Poisson distribution with `mean`."""
    x = _list_counts(m := float(mean.mid))
    return _sum_entropy(x * math.log(m) - m - scipy.special.gammaln(x + 1))


def _list_counts(mean: float) -> Floats:
    """Return the counts that hold all but a negligible mass of a distribution with `mean`."""
    return np.arange(50.0 * math.ceil(mean + 1))


def _sum_entropy(log_p: Floats) -> CountEntropy:
    """Return the entropy for `log_p` in float64; the compared entropies differ by far more."""
    p, log_factorials = np.exp(log_p), scipy.special.gammaln(np.arange(len(log_p)) + 1)
    return CountEntropy(iv.mpf(float(p @ -log_p)), iv.mpf(float(p @ log_factorials)))
