"""jax.scipy.stats, which has log-densities and little else.

Its multinomial and Dirichlet densities take one parameter vector, so they are called under `vmap`.
"""

import math
from collections.abc import Mapping
from typing import Any

from cumulant.harness.bindings.distributions.library import (
    DistributionBinding,
    DistributionLibrary,
    has_int32_trials,
)
from cumulant.harness.core.subjects import Shortcut
from cumulant.reference.core.formats import FloatFormat

_DENSITY = "log_prob"


def _is_entropy_truncated(dtype: FloatFormat, point: Mapping[str, Any]) -> bool:
    """Return whether the terms that `poisson.entropy` omits at `point` are visible in `dtype`."""
    rate: float = point["rate"]
    if not 0 < rate < 10:  # from 10 to 100 the sum is complete; the series omits O(1 / rate²)
        return 100 <= rate < dtype.eps**-0.5
    k = math.ceil(rate + 20)  # the first omitted count; k² bounds its weight in the derivative
    return k**2 * math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) > dtype.eps


LIBRARY = DistributionLibrary(
    "JAX",
    "jax.scipy.stats",
    {"log_prob": "{class_}.logpdf({x}, {arguments})", "entropy": "{class_}.entropy({arguments})"},
    {
        "bernoulli": [DistributionBinding("bernoulli(p)", quantities=_DENSITY)],
        "binomial": [DistributionBinding("binom(n, p)", quantities=_DENSITY)],
        "poisson": [DistributionBinding("poisson(rate)", quantities="log_prob entropy")],
        "multinomial": [
            DistributionBinding(
                "multinomial(n.astype(jnp.int32), p / p.sum())",
                quantities=_DENSITY,
                x="x.astype(jnp.int32)",
                result="jax.vmap(lambda n, p, x: {})(n, p, x)",
                accepts=has_int32_trials,
            )
        ],
        "geometric": [DistributionBinding("geom(p, loc=-1)", quantities=_DENSITY)],
        "negative_binomial": [DistributionBinding("nbinom(r, p)", quantities=_DENSITY)],
        "exponential": [DistributionBinding("expon(scale=scale)", "scale", _DENSITY)],
        "laplace": [DistributionBinding("laplace(loc, b)", quantities=_DENSITY)],
        "normal": [DistributionBinding("norm(mu, sigma)", quantities=_DENSITY)],
        "normal_known_variance": [DistributionBinding("norm(mu, sigma)", quantities=_DENSITY)],
        "multivariate_normal": [
            DistributionBinding(
                "multivariate_normal(mu, cov[:, jnp.array(places)])", quantities=_DENSITY
            )
        ],
        "gamma": [DistributionBinding("gamma(a, scale=scale)", "scale", _DENSITY)],
        "beta": [DistributionBinding("beta(a, b)", quantities=_DENSITY)],
        "dirichlet": [
            DistributionBinding(
                "dirichlet(alpha)",
                quantities=_DENSITY,
                result="jax.vmap(lambda alpha, x: {})(alpha, x)",
            )
        ],
    },
    discrete_calls={"log_prob": "{class_}.logpmf({x}, {arguments})"},
    shortcuts={
        "poisson.entropy": Shortcut(
            "it truncates the sum at rate + 20 for a rate below 10, and uses two terms of an "
            "asymptotic series from 100",
            _is_entropy_truncated,
        )
    },
)
