"""scipy.stats. Its distributions on vectors take one member at a time."""

from typing import Any

from cumulant.harness.bindings.distributions.library import (
    DistributionBinding,
    DistributionLibrary,
    has_int32_trials,
)

_ALL = "log_prob mean variance entropy"
_UNBATCHED: dict[str, Any] = {"is_unbatched": True, "x": "x[0]", "result": "np.asarray([{}])"}

LIBRARY = DistributionLibrary(
    "SciPy",
    "scipy.stats",
    {
        "log_prob": "{class_}.logpdf({x}, {arguments})",
        "mean": "{class_}.mean({arguments})",
        "variance": "{class_}.var({arguments})",
        "entropy": "{class_}.entropy({arguments})",
    },
    {
        "bernoulli": [DistributionBinding("bernoulli(p)", quantities=_ALL)],
        "binomial": [DistributionBinding("binom(n, p)", quantities=_ALL)],
        "poisson": [DistributionBinding("poisson(rate)", quantities=_ALL)],
        "multinomial": [
            DistributionBinding(
                "multinomial(n[0], p[0] / p.sum())",
                quantities="log_prob mean entropy",
                accepts=has_int32_trials,
                **_UNBATCHED,
            ),
            DistributionBinding(
                "multinomial(n[0], p[0] / p.sum())",
                quantities="variance",
                call="{class_}.cov({arguments}).diagonal()",
                accepts=has_int32_trials,
                **_UNBATCHED,
            ),
        ],
        "geometric": [DistributionBinding("geom(p, loc=-1)", quantities=_ALL)],
        "negative_binomial": [DistributionBinding("nbinom(r, p)", quantities=_ALL)],
        "exponential": [DistributionBinding("expon(scale=scale)", "scale", _ALL)],
        "laplace": [DistributionBinding("laplace(loc, b)", quantities=_ALL)],
        "normal": [DistributionBinding("norm(mu, sigma)", quantities=_ALL)],
        "normal_known_variance": [DistributionBinding("norm(mu, sigma)", quantities=_ALL)],
        "log_normal": [DistributionBinding("lognorm(sigma, scale=median)", "median", _ALL)],
        "multivariate_normal": [
            DistributionBinding(
                "multivariate_normal(mu[0], cov[0, places])",
                quantities="log_prob entropy",
                **_UNBATCHED,
            )
        ],
        "gamma": [DistributionBinding("gamma(a, scale=scale)", "scale", _ALL)],
        "beta": [DistributionBinding("beta(a, b)", quantities=_ALL)],
        "dirichlet": [DistributionBinding("dirichlet(alpha[0])", quantities=_ALL, **_UNBATCHED)],
    },
    discrete_calls={"log_prob": "{class_}.logpmf({x}, {arguments})"},
)

# The distribution classes of SciPy 1.15 and later.
CLASS_LIBRARY = DistributionLibrary(
    "(new)",  # the column beside SciPy's in `cumulant list`
    "scipy.stats",
    {
        "log_prob": "{member}.logpdf({x})",
        "mean": "{member}.mean()",
        "variance": "{member}.variance()",
        "entropy": "{member}.entropy()",
    },
    {
        "binomial": [DistributionBinding("Binomial(n=n, p=p)", quantities=_ALL)],
        "normal": [DistributionBinding("Normal(mu=mu, sigma=sigma)", quantities=_ALL)],
    },
    discrete_calls={"log_prob": "{member}.logpmf({x})"},
)
