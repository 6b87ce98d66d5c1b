"""Every operation of every family agrees with its closed form in Arb."""

import random
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
from flint import arb

from cumulant.reference import evaluate
from tests.reference.certificate import certify_points
from tests.reference.discrete_forms import CountDistribution
from tests.reference.family_certificate import certify_family
from tests.reference.family_points import (
    FAMILY_OPERATIONS,
    sample_bands,
    sample_corners,
    sample_edges,
    sample_ordinary_point,
)
from tests.reference.jets import log
from tests.reference.points import parametrize_operations

# Summed entropies are slow at extreme points, so their points are listed below.
every_closed_form_operation = parametrize_operations(
    operation for operation in FAMILY_OPERATIONS if not operation.input_filter
)


def certify_family_points(operation, points):
    certify_points(operation.name, points, certify_family, order=operation.max_checked_order)


def sample_one_band_per_regime(operation):
    choose = random.Random(operation.name).choice
    regimes = [replace(regime, bands=(choose(regime.bands),)) for regime in operation.regimes]
    return sample_bands(operation, regimes)


@every_closed_form_operation
def test_family_matches_arb_in_every_regime(operation):
    certify_family_points(operation, sample_one_band_per_regime(operation))


@every_closed_form_operation
def test_family_matches_arb_at_corners(operation):
    certify_family_points(operation, sample_corners(operation, 3))


@parametrize_operations(FAMILY_OPERATIONS)
def test_family_matches_arb_at_edges(operation):
    certify_family_points(operation, sample_edges(operation, 12))


@parametrize_operations(FAMILY_OPERATIONS)
def test_family_matches_arb_to_third_order(operation):
    certify_family(operation.name, *sample_ordinary_point(operation), order=3)


@every_closed_form_operation
@pytest.mark.parametrize("digits", [1, 100])
def test_family_reaches_the_requested_digits(operation, digits):
    certify_family(operation.name, *sample_ordinary_point(operation), digits=digits)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("poisson.entropy", (1e-300,)),
        ("poisson.entropy", (1500.0,)),  # far enough from 0 to be summed in strides
        ("poisson.entropy_log_rate", (-1e300,)),
        ("binomial.entropy", (1 - 2**-53, 4096.0)),
        ("binomial.entropy_logits", (700.0, 9.0)),
        # Terms of log h that are far larger than the mean, and cancel.
        ("binomial.entropy", (3e-40, 1e40)),
        ("binomial.entropy_logits", (-1e40, 1e300)),
        ("negative_binomial.entropy_complement", (2e-60, 1e60)),
        ("negative_binomial.entropy", (0.9, 1e-30)),
        ("multinomial.entropy", ([1e-50, 0.25, 0.5, 0.125], 12.0)),
        ("multinomial.entropy_logits", ([1e300, 1e300, -inf, 0.0], 5.0)),
    ],
)
def test_summed_entropy_matches_arb(name, point):
    certify_family(name, *point)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("poisson.entropy", (1e40,)),
        ("poisson.entropy_log_rate", (200.0,)),
        ("binomial.entropy", (0.25, 1e40)),
        ("negative_binomial.entropy", (0.01, 1e40)),
    ],
)
def test_the_entropy_of_a_huge_count_is_that_of_a_normal(monkeypatch, name, point):
    """The normal approximation is not an enclosure, but its error is about 1 / variance."""

    def compute_normal_entropy(member):
        return (log(member.variance() * 2 * arb.pi()) + 1) / 2

    monkeypatch.setattr(CountDistribution, "entropy", compute_normal_entropy)
    certify_family(name, *point)


@pytest.mark.parametrize(
    ("name", "point", "value", "gradient"),
    [
        ("bernoulli.log_prob", (1, 1), 0, nan),
        ("bernoulli.log_prob", (1, 0), -inf, nan),
        ("bernoulli.log_prob_logits", (inf, 1), 0, 0),
        ("bernoulli.log_partition", (inf,), inf, nan),
        ("bernoulli.entropy", (0,), 0, nan),
        ("bernoulli.kl", (0.5, 0), inf, nan),
        ("bernoulli.kl_logits", (-inf, -inf), 0, 0),
        ("binomial.log_prob", (0.25, 0, 0), 0, 0),
        ("binomial.entropy", (1, 3), 0, nan),
        ("binomial.kl", (0.5, 1, 0), 0, nan),
        ("poisson.log_prob", (0, 0), 0, nan),
        ("poisson.log_prob", (0, 2), -inf, nan),
        ("poisson.kl_log_rate", (-inf, 0), 1, [0, 1]),
        ("geometric.mean_logits", (inf,), 0, 0),
        ("negative_binomial.entropy_complement", (0, 1e308), 0, nan),
        ("negative_binomial.entropy_logits", (inf, 3), 0, 0),
        ("categorical.mean", ([0.25, 0.25],), [0.5, 0.5], [[1, -1], [-1, 1]]),
        ("categorical.log_prob_logits", ([-inf, 3], [0, 1]), 0, 0),
        ("categorical.log_prob_logits", ([-inf, 3], [1, 0]), -inf, nan),
        ("categorical.kl_logits", ([-inf, 3], [-inf, 1]), 0, 0),
        ("categorical.kl", ([0.5, 0.5], [0, 1]), inf, nan),
        ("categorical_minimal.log_partition", ([-inf, -inf],), 0, 0),
        ("multinomial.entropy_logits", ([-inf, 0.5], 3), 0, 0),
        ("exponential.log_prob", (1, 0), 0, 1),
        ("gamma.log_prob", (0.5, 1, 0), inf, nan),
        ("gamma.log_prob", (1, 1, 0), 0, nan),
        ("gamma.log_prob", (2, 1, 0), -inf, nan),
        ("beta.log_prob", (1, 1, 1), 0, nan),
        ("dirichlet.log_prob", ([0.5, 2, 1], [0, 0, 1]), nan, nan),
        ("beta.kl", (1e300, 0.1, 1e300, 0.1), 0, 0),
    ],
)
def test_limits_and_undefined_entries(name, point, value, gradient):
    for order, expected in enumerate((value, gradient)):
        actual = np.array(evaluate(name, *point, order=order), dtype=float)
        np.testing.assert_array_equal(actual, expected, err_msg=f"order {order}")
    certify_family(name, *point)
