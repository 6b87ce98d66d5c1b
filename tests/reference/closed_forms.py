"""Textbook closed forms of the families, independent of the oracles' h, T and A.

Each class is one family. Its `from_SUFFIX` method creates a member from the form with that suffix.
"""

from tests.reference import continuous_forms as continuous
from tests.reference import discrete_forms as discrete
from tests.reference.continuous_forms import log_multibeta
from tests.reference.discrete_forms import logsumexp
from tests.reference.jets import create_constant, exp, lgamma, log

# For each family, its distribution class and its log-partition function.
TEXTBOOK = {
    "bernoulli": (discrete.ArbBinomial, lambda eta: logsumexp([eta, create_constant(0)])),
    "binomial": (discrete.ArbBinomial, lambda eta, n: n * logsumexp([eta, create_constant(0)])),
    "categorical": (discrete.ArbCategorical, logsumexp),
    "categorical_minimal": (None, lambda eta: logsumexp([*eta, create_constant(0)])),
    "multinomial": (discrete.ArbMultinomial, lambda eta, n: n * logsumexp(eta)),
    "poisson": (discrete.ArbPoisson, exp),
    "geometric": (discrete.ArbGeometric, lambda eta: -log(1 - exp(eta))),
    "negative_binomial": (discrete.ArbNegativeBinomial, lambda eta, r: -r * log(1 - exp(eta))),
    "exponential": (continuous.ArbExponential, lambda eta: log(-1 / eta)),
    "laplace": (continuous.ArbLaplace, lambda eta: log(2 * (-1 / eta))),
    "gamma": (
        continuous.ArbGamma,
        lambda eta1, eta2: lgamma(eta1 + 1) + (eta1 + 1) * log(-1 / eta2),
    ),
    "normal": (continuous.ArbNormal, continuous.normal_log_partition),
    "normal_known_variance": (
        continuous.ArbNormal,
        lambda eta, sigma: sigma * sigma * eta * eta / 2,
    ),
    "log_normal": (continuous.ArbLogNormal, continuous.normal_log_partition),
    "multivariate_normal": (
        continuous.ArbMultivariateNormal,
        continuous.multivariate_log_partition,
    ),
    "beta": (continuous.ArbBeta, lambda eta1, eta2: log_multibeta([eta1 + 1, eta2 + 1])),
    "dirichlet": (continuous.ArbDirichlet, lambda eta: log_multibeta([eta_k + 1 for eta_k in eta])),
}
