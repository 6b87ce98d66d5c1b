"""TensorFlow Probability, on TensorFlow."""

from cumulant.harness.bindings.distributions.library import (
    DistributionBinding,
    DistributionLibrary,
    create_both_forms,
)

_MOMENTS = "log_prob mean variance"
_NORMALIZED = "probs=p / tf.reduce_sum(p, -1, keepdims=True)"
_CLASS_QUANTITIES = "log_prob entropy kl"
_CLASS_INDEX = "tf.argmax(x, -1)"

LIBRARY = DistributionLibrary(
    "TFP",
    "tfp.distributions",
    {
        "log_prob": "{member}.log_prob({x})",
        "mean": "{member}.mean()",
        "variance": "{member}.variance()",
        "entropy": "{member}.entropy()",
        "kl": "{member}.kl_divergence({other})",
    },
    {
        "bernoulli": create_both_forms("Bernoulli({})"),
        "binomial": create_both_forms("Binomial(n, {})", quantities=_MOMENTS),
        "poisson": [
            DistributionBinding("Poisson(rate)", quantities=_MOMENTS),
            DistributionBinding("Poisson(log_rate=z)", "log_rate", _MOMENTS),
        ],
        "categorical": [
            DistributionBinding(
                f"Categorical({_NORMALIZED})", quantities=_CLASS_QUANTITIES, x=_CLASS_INDEX
            ),
            DistributionBinding(
                "Categorical(logits=z)", "logits", _CLASS_QUANTITIES, x=_CLASS_INDEX
            ),
            DistributionBinding(f"OneHotCategorical({_NORMALIZED})", quantities="mean variance"),
            DistributionBinding("OneHotCategorical(logits=z)", "logits", "mean variance"),
        ],
        "multinomial": [
            DistributionBinding(f"Multinomial(n, {_NORMALIZED})", quantities=_MOMENTS),
            DistributionBinding("Multinomial(n, logits=z)", "logits", _MOMENTS),
        ],
        "geometric": create_both_forms("Geometric({})", quantities=f"{_MOMENTS} entropy"),
        "negative_binomial": [
            DistributionBinding("NegativeBinomial(r, probs=q)", "complement", _MOMENTS),
            DistributionBinding("NegativeBinomial(r, logits=-z)", "logits", _MOMENTS),
        ],
        "exponential": [DistributionBinding("Exponential(rate)")],
        "laplace": [DistributionBinding("Laplace(loc, b)")],
        "normal": [DistributionBinding("Normal(mu, sigma)")],
        "normal_known_variance": [DistributionBinding("Normal(mu, sigma)")],
        "log_normal": [DistributionBinding("LogNormal(mu, sigma)")],
        "multivariate_normal": [
            DistributionBinding(
                "MultivariateNormalTriL(mu, tf.linalg.cholesky(tf.gather(cov, places, axis=1)))"
            )
        ],
        "gamma": [DistributionBinding("Gamma(a, rate)")],
        "beta": [DistributionBinding("Beta(a, b)")],
        "dirichlet": [DistributionBinding("Dirichlet(alpha)")],
    },
    companion="tensorflow_probability",
)
