"""The methods of torch.distributions have graphs that give torch's float64 values."""

import contextlib

import numpy as np
import pytest

from cumulant.harness.capture import capture_graph
from cumulant.reference.graph import Tolerance, compute_values
from tests.harness.capture.comparison import select_inputs

pytestmark = pytest.mark.framework("torch")

# Each distribution, and a value in its support.
CASES = """
Bernoulli(logits=x), mask.double()
Beta(a, b), p
Binomial(5, p), a.floor()
Categorical(logits=x), labels
Cauchy(x, a), y
Chi2(a), b
ContinuousBernoulli(p), a / 4
Dirichlet(a), x.softmax(-1)
Exponential(a), b
FisherSnedecor(a, b), p
Gamma(a, b), p
Geometric(p), a.floor()
Gumbel(x, a), y
HalfCauchy(a), b
HalfNormal(a), b
Kumaraswamy(a, b), p
Laplace(x, a), y
LKJCholesky(3, a[0, 0]), D.transforms.CorrCholeskyTransform()(v[:3])
LogNormal(x, a), b
LowRankMultivariateNormal(v, x.T, a[0]), y
MixtureSameFamily(D.Categorical(p), D.Normal(x, a)), v[:3]
Multinomial(20, p), a.floor()
MultivariateNormal(v[:3], s), m[0, 0]
MultivariateNormal(v[:3], precision_matrix=s), m[0, 0]
NegativeBinomial(a, p), b.floor()
Normal(x, a), y
OneHotCategorical(p), torch.eye(4)[labels]
Pareto(p, a + 1), b + 1
Poisson(a), b.floor()
RelaxedBernoulli(a, logits=x), p
RelaxedOneHotCategorical(a[0, 0], p), x.softmax(-1)
StudentT(a, x, b), y
TransformedDistribution(D.Normal(x, a), D.TanhTransform()), p
Uniform(-a, b + 1), p
VonMises(x, a), y
Weibull(a, b), p
Wishart(a[0, 0] + 4, s), s @ s
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_methods_match_torch(case):
    import torch

    named = select_inputs(case)
    namespace = {"torch": torch, "D": torch.distributions}
    create = eval(f"lambda {', '.join(named)}: (D.{case})", namespace)

    def call_methods(*tensors):
        distribution, value = create(*tensors)
        results = [distribution.log_prob(value)]
        for method in (
            distribution.entropy,
            lambda: distribution.mean,
            lambda: distribution.icdf(distribution.cdf(value) / 2),
            lambda: torch.distributions.kl_divergence(distribution, distribution),
        ):
            with contextlib.suppress(NotImplementedError):
                results.append(method())
        return results

    tensors = list(map(torch.tensor, named.values()))
    graph = capture_graph(call_methods, tensors, "torch")
    results = compute_values(graph, list(named.values()), Tolerance(absolute=1e-12))
    for exact, expected in zip(results, call_methods(*tensors), strict=True):
        np.testing.assert_allclose(exact.values, expected.detach(), rtol=1e-6, atol=1e-7)
