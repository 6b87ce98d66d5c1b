"""NumPyro, on JAX. Validation is off: it changes no result, and cannot be compiled."""

from cumulant.harness.bindings.distributions.library import DistributionBinding, DistributionLibrary
from cumulant.harness.core.subjects import Shortcut

_NO_VALIDATION = "validate_args=False"
_MOMENTS = "log_prob mean variance"
_NO_KL = f"{_MOMENTS} entropy"
_NORMALIZED = "p / p.sum(-1, keepdims=True)"
_CLASS_INDEX = "x.argmax(-1)"

LIBRARY = DistributionLibrary(
    "NumPyro",
    "numpyro.distributions",
    {
        "log_prob": "{member}.log_prob({x})",
        "mean": "{member}.mean",
        "variance": "{member}.variance",
        "entropy": "{member}.entropy()",
        "kl": "numpyro.distributions.kl_divergence({member}, {other})",
    },
    {
        "bernoulli": [
            DistributionBinding(f"BernoulliProbs(p, {_NO_VALIDATION})", quantities=_NO_KL),
            DistributionBinding(f"BernoulliLogits(z, {_NO_VALIDATION})", "logits", _NO_KL),
        ],
        "binomial": [
            DistributionBinding(f"BinomialProbs(p, n, {_NO_VALIDATION})", quantities=_MOMENTS),
            DistributionBinding(f"BinomialLogits(z, n, {_NO_VALIDATION})", "logits", _MOMENTS),
        ],
        "poisson": [DistributionBinding(f"Poisson(rate, {_NO_VALIDATION})", quantities=_MOMENTS)],
        "categorical": [
            DistributionBinding(
                f"CategoricalProbs({_NORMALIZED}, {_NO_VALIDATION})",
                quantities="log_prob entropy kl",
                x=_CLASS_INDEX,
            ),
            DistributionBinding(
                f"CategoricalLogits(z, {_NO_VALIDATION})",
                "logits",
                "log_prob entropy",
                x=_CLASS_INDEX,
            ),
        ],
        "multinomial": [
            DistributionBinding(
                f"MultinomialProbs({_NORMALIZED}, n, {_NO_VALIDATION})", quantities=_MOMENTS
            ),
            DistributionBinding(f"MultinomialLogits(z, n, {_NO_VALIDATION})", "logits", _MOMENTS),
        ],
        "geometric": [
            DistributionBinding(f"GeometricProbs(p, {_NO_VALIDATION})", quantities=_NO_KL),
            DistributionBinding(f"GeometricLogits(z, {_NO_VALIDATION})", "logits", _NO_KL),
        ],
        "negative_binomial": [
            DistributionBinding(
                f"NegativeBinomialProbs(r, q, {_NO_VALIDATION})", "complement", _MOMENTS
            ),
            DistributionBinding(
                f"NegativeBinomialLogits(r, -z, {_NO_VALIDATION})", "logits", _MOMENTS
            ),
        ],
        "exponential": [
            DistributionBinding(f"Exponential(rate, {_NO_VALIDATION})", quantities=_NO_KL)
        ],
        "laplace": [DistributionBinding(f"Laplace(loc, b, {_NO_VALIDATION})", quantities=_NO_KL)],
        "normal": [DistributionBinding(f"Normal(mu, sigma, {_NO_VALIDATION})")],
        "normal_known_variance": [DistributionBinding(f"Normal(mu, sigma, {_NO_VALIDATION})")],
        "log_normal": [
            DistributionBinding(f"LogNormal(mu, sigma, {_NO_VALIDATION})", quantities=_NO_KL)
        ],
        "multivariate_normal": [
            DistributionBinding(
                f"MultivariateNormal(mu, cov[:, jnp.array(places)], {_NO_VALIDATION})"
            )
        ],
        "gamma": [DistributionBinding(f"Gamma(a, rate, {_NO_VALIDATION})")],
        "beta": [DistributionBinding(f"Beta(a, b, {_NO_VALIDATION})")],
        "dirichlet": [DistributionBinding(f"Dirichlet(alpha, {_NO_VALIDATION})")],
    },
    companion="numpyro",
    shortcuts={
        "bernoulli.log_prob": Shortcut(
            "it clamps the probability to [smallest normal, 1 - eps]",
            lambda dtype, point: not dtype.smallest_normal <= point["p"] <= 1 - dtype.eps,
        )
    },
)
