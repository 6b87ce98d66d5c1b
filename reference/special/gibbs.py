"""The distribution pₖ ∝ wₖ exp zₖ, whose cumulants are the derivatives of log-sum-exp.

Each cumulant is a product of probabilities and of differences such as 1 − p and 1 − 2p. With a
dominant or a tied logit these cancel by up to 10³⁰⁸ bits, beyond any feasible precision. They are
sums of exponentials, so the coefficients of equal logits are first added exactly.
"""

import functools
from collections import Counter
from collections.abc import Sequence

from mpmath import mp

from cumulant.reference.core.operation import Index
from cumulant.reference.core.precision import (
    INF,
    NAN,
    ONE,
    ZERO,
    RawMpf,
    Real,
    add_exactly,
    exp,
    get_binary_exponent,
    get_raw_mpf,
    log,
    log1p,
    multiply_exactly,
    subtract_exactly,
    sum_terms,
)

_MINUS_ONE = -ONE
_DISTINCT_COFACTORS = tuple(map(mp.mpf, (1, -1, 2, -6)))


@functools.lru_cache(maxsize=1024)
def _count_classes(index: Index) -> tuple[Index, Index]:
    """Return the classes in `index` and their multiplicities, the most frequent first."""
    classes, repeats = zip(*Counter(index).most_common(), strict=True)
    return classes, repeats


class GibbsDistribution:
    """The distribution with logits `z` and optional `weights`.

    Entry k represents `counts[k]` equal entries. `p[k]` is the probability of one of them.
    """

    def __init__(
        self, z: Sequence[Real], counts: Sequence[int], weights: Sequence[Real] | None = None
    ) -> None:
        self._weights = weights or [ONE] * len(z)
        self._masses = list(map(multiply_exactly, weights, counts)) if weights else counts
        nonzero = [k for k, mass in enumerate(self._masses) if mass]
        self.max_logit = max([z[k] for k in nonzero] or [-INF])
        # If every logit is masked, or two are +∞, the limit depends on the path.
        self.is_defined = not mp.isinf(self.max_logit) or (
            self.max_logit == INF and sum(counts[k] for k in nonzero if z[k] == INF) == 1
        )
        self.gaps = [
            ZERO if entry == self.max_logit else subtract_exactly(entry, self.max_logit)
            for entry in z
        ]
        self._exponentials = [exp(gap) if gap else ONE for gap in self.gaps]
        terms = [multiply_exactly(self._masses[k], self._exponentials[k]) for k in nonzero]
        self._sum = sum_terms(*terms) or ONE
        self.per_weight = [exponential / self._sum for exponential in self._exponentials]
        self.p = self.per_weight
        if weights:
            self.p = [w * u if w else ZERO for w, u in zip(weights, self.per_weight, strict=True)]
            self.per_weight = [
                u if w or entry != INF else NAN
                for entry, w, u in zip(z, weights, self.per_weight, strict=True)
            ]
        self._cumulants: dict[Index, Real] = {}
        self._excesses: dict[tuple[int, int], Real] = {}

    @functools.cached_property
    def log_sum(self) -> Real:
        """log Σ wₖ exp(zₖ − max z)."""
        if get_binary_exponent(self._sum) not in (0, 1):  # outside ½ to 2
            return log(self._sum)
        return log1p(self._combine_exponentials(ONE, ZERO, _MINUS_ONE))

    def logsumexp(self) -> Real:
        return (
            self.max_logit if mp.isinf(self.max_logit) else sum_terms(self.max_logit, self.log_sum)
        )

    def compute_excess(self, k: int, a: Real, b: Real) -> Real:
        """Return a·pₖ − b for class `k`, where `a` and `b` are exact and b ≥ 0."""
        estimate = multiply_exactly(a, self.p[k]) - b
        if not b or (estimate and get_binary_exponent(estimate) > get_binary_exponent(b) - 8):
            return estimate
        extra = multiply_exactly(a, self._weights[k])
        return self._combine_exponentials(multiply_exactly(b, -1), self.gaps[k], extra) / self._sum

    def _get_excess(self, k: int, a: int) -> Real:
        """Return a·pₖ − 1, cached by `k` and `a`."""
        if (k, a) not in self._excesses:
            self._excesses[k, a] = self.compute_excess(k, a, ONE)
        return self._excesses[k, a]

    def compute_cumulant(self, index: Index) -> Real:
        """Return the joint cumulant of the indicators of the classes in `index`, at most four."""
        index = tuple(sorted(index))
        if index not in self._cumulants:
            result = self.compute_cofactor(index)
            for k in set(index):
                result *= self.p[k]
            self._cumulants[index] = result
        return self._cumulants[index]

    def compute_cofactor(self, index: Index) -> Real:
        """Return the cumulant at `index` divided by the product of its distinct probabilities."""
        classes, repeats = _count_classes(index)
        k = classes[0]
        match repeats:
            case (2,):
                return -self._get_excess(k, 1)
            case (3,):
                return self._get_excess(k, 1) * self._get_excess(k, 2)
            case (2, 1):
                return self._get_excess(k, 2)
            case (4,):
                return -self._get_excess(k, 1) * self._compute_kurtosis_factor(k)
            case (3, 1):
                return -self._compute_kurtosis_factor(k)
            case (2, 2):
                j = classes[1]
                return -sum_terms(
                    self._get_excess(k, 2) * self._get_excess(j, 2), 2 * self.p[k] * self.p[j]
                )
            case (2, 1, 1):
                return -2 * self._get_excess(k, 3)
        return _DISTINCT_COFACTORS[len(index) - 1]

    def _compute_kurtosis_factor(self, k: int) -> Real:
        return sum_terms(ONE, 6 * self.p[k] * self._get_excess(k, 1))

    def _combine_exponentials(self, scale: Real, gap: Real, extra: Real) -> Real:
        """Return scale·Σ wₖ exp(zₖ − max z) + extra·exp(gap), where `gap` is in `gaps`."""
        terms, raw_gap = [], get_raw_mpf(gap)
        for key, (mass, exponential) in self._terms_by_gap.items():
            coefficient = multiply_exactly(scale, mass)
            if key == raw_gap:
                coefficient = add_exactly(coefficient, extra)
            terms.append(multiply_exactly(coefficient, exponential))
        return sum_terms(*terms)

    @functools.cached_property
    def _terms_by_gap(self) -> dict[RawMpf, tuple[Real, Real]]:
        """The total mass and the exponential for each distinct gap."""
        terms: dict[RawMpf, tuple[Real, Real]] = {}
        gaps = map(get_raw_mpf, self.gaps)
        for gap, mass, exponential in zip(gaps, self._masses, self._exponentials, strict=True):
            if mass:
                total_mass = add_exactly(terms[gap][0], mass) if gap in terms else mass
                terms[gap] = total_mass, exponential
        return terms
