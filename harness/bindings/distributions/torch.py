"""torch.distributions. Validation is off: it changes no result, and cannot be compiled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cumulant.harness.bindings.distributions.library import (
    DistributionBinding,
    DistributionLibrary,
    create_both_forms,
    has_int32_trials,
)
from cumulant.harness.core.subjects import Shortcut
from cumulant.reference.core.formats import FloatFormat

_NO_VALIDATION = "validate_args=False"
_MOMENTS = "log_prob mean variance"
# The methods that convert probabilities to logits, and so call `clamp_probs`.
_CLAMPING_METHODS = {
    "bernoulli": "log_prob entropy kl",
    "binomial": "log_prob entropy kl",
    "categorical": "log_prob entropy kl",
    "multinomial": "log_prob entropy entropy_logits",
    "geometric": "entropy kl",
    "negative_binomial": "log_prob_complement mean_complement variance_complement",
}


def _is_clamped(dtype: FloatFormat, point: Mapping[str, Any]) -> bool:
    """Return whether a probability that is used at `point` lies outside [eps, 1 - eps]."""
    for name in point.keys() & {"p", "p2", "q", "z"}:
        values = np.array(point[name])
        with np.errstate(all="ignore"):
            probabilities = np.exp(values - values.max()) if name == "z" else values
            if values.ndim:  # log_prob uses only the classes that were observed
                is_used = np.array(point.get("x", np.ones_like(values))) > 0
                probabilities = (probabilities / probabilities.sum())[is_used]
        if np.any((probabilities < dtype.eps) | (probabilities > 1 - dtype.eps)):
            return True
    return False


_CLAMP_PROBS = Shortcut("clamp_probs limits each probability to [eps, 1 - eps]", _is_clamped)

LIBRARY = DistributionLibrary(
    "torch",
    "torch.distributions",
    {
        "log_prob": "{member}.log_prob({x})",
        "mean": "{member}.mean",
        "variance": "{member}.variance",
        "entropy": "{member}.entropy()",
        "kl": "torch.distributions.kl_divergence({member}, {other})",
    },
    {
        "bernoulli": create_both_forms(f"Bernoulli({{}}, {_NO_VALIDATION})"),
        "binomial": [
            *create_both_forms(f"Binomial(n, {{}}, {_NO_VALIDATION})", quantities=f"{_MOMENTS} kl"),
            *create_both_forms(
                f"Binomial(n, {{}}, {_NO_VALIDATION})", quantities="entropy", is_unbatched=True
            ),
        ],
        "poisson": [
            DistributionBinding(f"Poisson(rate, {_NO_VALIDATION})", quantities=f"{_MOMENTS} kl")
        ],
        "categorical": [
            *create_both_forms(
                f"Categorical({{}}, {_NO_VALIDATION})",
                quantities="log_prob entropy kl",
                x="x.argmax(-1)",
            ),
            *create_both_forms(
                f"OneHotCategorical({{}}, {_NO_VALIDATION})", quantities="mean variance"
            ),
        ],
        "multinomial": [
            # log_prob sums the counts itself, so one call can take every trial count.
            *create_both_forms(
                f"Multinomial({{}}, {_NO_VALIDATION})",
                quantities="log_prob",
                accepts=has_int32_trials,
            ),
            *create_both_forms(
                f"Multinomial(int(n), {{}}, {_NO_VALIDATION})",
                quantities="mean variance entropy",
                is_unbatched=True,
                accepts=has_int32_trials,
            ),
        ],
        "geometric": create_both_forms(f"Geometric({{}}, {_NO_VALIDATION})"),
        "negative_binomial": [
            DistributionBinding(
                f"NegativeBinomial(r, probs=q, {_NO_VALIDATION})", "complement", _MOMENTS
            ),
            DistributionBinding(
                f"NegativeBinomial(r, logits=-z, {_NO_VALIDATION})", "logits", _MOMENTS
            ),
        ],
        "exponential": [DistributionBinding(f"Exponential(rate, {_NO_VALIDATION})")],
        "laplace": [DistributionBinding(f"Laplace(loc, b, {_NO_VALIDATION})")],
        "normal": [DistributionBinding(f"Normal(mu, sigma, {_NO_VALIDATION})")],
        "normal_known_variance": [DistributionBinding(f"Normal(mu, sigma, {_NO_VALIDATION})")],
        "log_normal": [DistributionBinding(f"LogNormal(mu, sigma, {_NO_VALIDATION})")],
        "multivariate_normal": [
            DistributionBinding(f"MultivariateNormal(mu, cov[:, places], {_NO_VALIDATION})")
        ],
        "gamma": [DistributionBinding(f"Gamma(a, rate, {_NO_VALIDATION})")],
        "beta": [DistributionBinding(f"Beta(a, b, {_NO_VALIDATION})")],
        "dirichlet": [DistributionBinding(f"Dirichlet(alpha, {_NO_VALIDATION})")],
    },
    shortcuts={
        f"{family}.{method}": _CLAMP_PROBS
        for family, methods in _CLAMPING_METHODS.items()
        for method in methods.split()
    },
)
