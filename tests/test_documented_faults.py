"""The library faults that the manual quotes as current still reproduce, without the harness."""

from pathlib import Path
from typing import NamedTuple

import mpmath
import pytest

ROOT = Path(__file__).parents[1]
IMPORTS = {
    "numpy": "from scipy import stats",
    "torch": "import torch; from torch import tensor, distributions as D",
    "jax": "import jax, jax.numpy as jnp, numpyro.distributions as D",
    "tensorflow": "import tensorflow_probability as tfp",
}


class Fault(NamedTuple):
    framework: str
    page: str
    function: str  # identifies the line of the page
    library_expression: str
    exact_expression: str  # in mpmath's names


def create_family_fault(framework, function, library_expression, exact_expression):
    return Fault(framework, "docs/families.md", function, library_expression, exact_expression)


FAULTS = [
    Fault(
        "torch",
        "README.md",
        "second derivative of `log_ndtr`",
        "torch.func.grad(torch.func.grad(torch.special.log_ndtr))(tensor(-100.0))",
        "diff(lambda x: log(ncdf(x)), -100, 2)",
    ),
    create_family_fault(
        "jax",
        "NumPyro `BernoulliLogits.log_prob`",
        "jax.grad(lambda z: D.BernoulliLogits(z).log_prob(0))(0.0)",
        "diff(lambda z: -log(1 + exp(z)), 0)",
    ),
    create_family_fault(
        "torch",
        "`kl_divergence` of `Binomial`",
        "D.kl_divergence(*(D.Binomial(4, logits=tensor(z)) for z in (17.0, 0.0)))",
        "4 * sum(p * log(2 * p) for p in (sigmoid(17), sigmoid(-17)))",
    ),
    create_family_fault(
        "torch",
        "`kl_divergence` of `Categorical`",
        "D.kl_divergence(*(D.Categorical(logits=tensor([z, 0])) for z in (0.0, 110.0)))",
        "sum(log(0.5 / q) / 2 for q in (sigmoid(110), sigmoid(-110)))",
    ),
    create_family_fault(
        "torch", "torch `Bernoulli.log_prob`", "D.Bernoulli(0.0).log_prob(tensor(1.0))", "log(0)"
    ),
    create_family_fault(
        "torch",
        "`Geometric.log_prob`",
        "D.Geometric(logits=-104.0).log_prob(tensor(1.0))",
        "log(sigmoid(104) * sigmoid(-104))",
    ),
    create_family_fault(
        "tensorflow",
        "`Geometric.log_prob`",
        "tfp.distributions.Geometric(logits=-104.0).log_prob(1.0)",
        "log(sigmoid(104) * sigmoid(-104))",
    ),
    create_family_fault(
        "numpy", "laplace.logpdf", "stats.laplace.logpdf(3.5, -1000, 0.75)", "-log(1.5) - 1338"
    ),
    create_family_fault(
        "numpy",
        "beta.entropy",
        "stats.beta.entropy(2.0**24, 1.25)",
        "log(beta(2**24, 1.25)) - (2**24 - 1) * psi(0, 2**24) - psi(0, 1.25) / 4"
        " + (2**24 - 0.75) * psi(0, 2**24 + 1.25)",
    ),
    create_family_fault(
        "numpy",
        "poisson.logpmf",
        "stats.poisson.logpmf(5e15, 5e15)",
        "5e15 * log(5e15) - 5e15 - loggamma(5e15 + 1)",
    ),
    create_family_fault(
        "jax",
        "dirichlet.logpdf",
        "jax.scipy.stats.dirichlet.logpdf(jnp.array([0, 0.5, 0.5]), jnp.ones(3))",
        "loggamma(3)",
    ),
]


def format_figure(value):
    return f"{float(value):.4g}".replace("-", "−")


@pytest.mark.parametrize(("framework", "fault"), [(fault.framework, fault) for fault in FAULTS])
def test_quoted_figures_reproduce(framework, fault):
    namespace = {}
    exec(IMPORTS[framework], namespace)
    actual = format_figure(eval(fault.library_expression, namespace))
    with mpmath.workdps(60):
        expected = format_figure(eval(fault.exact_expression, dict(vars(mpmath))))
    lines = (ROOT / fault.page).read_text("utf-8").splitlines()
    (line,) = [line for line in lines if fault.function in line]
    figures = [token.rstrip(",.") for token in line.split()]
    assert actual != expected
    assert actual in figures
    assert expected in figures
