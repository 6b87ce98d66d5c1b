"""Every oracle outside the families agrees with Arb, in every entry of every order."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mpmath import mp

from cumulant.reference import evaluate
from cumulant.reference.evaluation import compute_exact_entries, get_distinct_entries
from tests.reference.certificate import (
    ORDERS,
    certify_entries,
    certify_point,
    certify_points,
    split_index,
)
from tests.reference.definitions import DEFINITIONS
from tests.reference.points import (
    LENGTHS,
    NON_FAMILY_OPERATIONS,
    draw_point,
    generate_critical_points,
    parametrize_operations,
    sample_regimes,
)

every_operation = parametrize_operations(NON_FAMILY_OPERATIONS.values())
every_vector_operation = parametrize_operations(
    operation for operation in NON_FAMILY_OPERATIONS.values() if operation.on_vectors
)


@functools.cache
def sample_operation(operation, per_band):
    counts = [(1,) * length for length in (LENGTHS if operation.on_vectors else [2])]
    return [point for point, _ in sample_regimes(operation, operation.regimes, counts, per_band)]


def test_every_operation_has_a_definition():
    assert DEFINITIONS.keys() == NON_FAMILY_OPERATIONS.keys()


@every_operation
def test_oracle_matches_arb_in_every_band(operation):
    certify_points(operation.name, sample_operation(operation, per_band=len(LENGTHS)))


@every_operation
def test_oracle_matches_arb_at_critical_points(operation):
    certify_points(operation.name, generate_critical_points(operation))


@every_operation
@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(data=st.data())
def test_oracle_matches_arb_at_random_points(operation, data):
    certify_point(operation.name, *data.draw(draw_point(operation)))


@every_operation
@pytest.mark.parametrize(("digits", "stride"), [(1, 11), (100, 7), (300, 23), (1000, 83)])
def test_oracle_reaches_the_requested_digits(operation, digits, stride):
    certify_points(operation.name, sample_operation(operation, 1)[1::stride], digits=digits)


def expand_counts(point, counts):
    return [np.repeat(vector, counts).tolist() for vector in point]


def compute_counted_entries(operation, point, counts, order):
    """Return the entries of `order` for `point` and `counts`, keyed by expanded index."""
    indices, _ = get_distinct_entries(operation, order, len(counts))
    exact = [[mp.mpf(entry) for entry in vector] for vector in point]
    entries = compute_exact_entries(operation, exact, counts, indices)
    starts = [0, *itertools.accumulate(counts * len(point))]
    return {
        tuple(starts[k] for k in index): entry
        for index, entry in zip(indices, entries, strict=True)
    }


@every_vector_operation
def test_counts_represent_equal_entries(operation):
    count_choices = [(1, 2), (3, 1), (1, 2, 3), (2, 1, 2), (1, 4, 1)]
    regimes = operation.regimes + operation.long_regimes
    for point, counts in sample_regimes(operation, regimes, count_choices):
        entries = [
            (split_index(index, operation.vector_valued), entry)
            for order in ORDERS
            for index, entry in compute_counted_entries(operation, point, counts, order).items()
        ]
        certify_entries(operation.name, expand_counts(point, counts), entries)


@every_vector_operation
def test_long_counts_match_the_expanded_vector(operation):
    count_choices = [(1, 13, 50)] if operation.vector_valued else [(1, 127, 384)]
    for point, counts in sample_regimes(operation, operation.long_regimes, count_choices):
        for order in (0, 1):
            expanded = np.array(evaluate(operation, *expand_counts(point, counts), order=order))
            for index, entry in compute_counted_entries(operation, point, counts, order).items():
                assert abs(entry - expanded[index]) <= 1e-30 * abs(entry)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        # A probability of exactly 1/2 or 1/3, apart from a term 10³⁰⁰ digits smaller.
        ("softmax", ([0.0, 0.0, -1e300],)),
        ("softmax", ([7.0, 7.0, 7.0, -1e300],)),
        ("log_softmax", ([1e300, 1e300, 0.0, 5e-324],)),
        ("weighted_logsumexp", ([0.0, 0.0, 0.0, -1e300], [3.0, 1.0, 2.0, 1.0])),
        ("cross_entropy", ([0.0, 0.0, -1e300], [0.5, 0.5, 0.0])),
        # Gaps that cancel each other to first order.
        ("softmax", ([5e-324, 0.0, -5e-324],)),
        ("weighted_logsumexp", ([5e-324, 0.0, -5e-324], [1.0, 2.0, 1.0])),
        ("weighted_logsumexp", ([5e-324, -5e-324], [0.5, 0.5])),
        ("cross_entropy", ([5e-324, 0.0, -5e-324], [1.0, 1.0, 1.0])),
        # Values near zero.
        ("logaddexp", (-math.log(2), -math.log(2))),
        ("logaddexp", (-5e-324, math.log(5e-324))),
        ("weighted_logsumexp", ([1.0, 0.0], [5e-324, 1.0])),
        ("weighted_logsumexp", ([1e4, 0.0, -1e300], [0.0, 1.0, 1.0])),
        ("weighted_logsumexp", ([700.0], [math.exp(-700)])),
        ("log_beta", (1.0, math.nextafter(1, 2))),
        ("log_beta", (1 + 2**-52, 1 - 2**-52)),
        ("log_beta", (2.0, (math.sqrt(5) - 1) / 2)),
        ("poisson_nll", (1.0, math.e)),
        ("poisson_nll", (700.0, math.exp(700))),
        ("poisson_nll", (5e-324, 1.0)),
        ("bce_with_logits", (math.log(3), 0.75)),
        ("bce_with_logits", (5e-324, 0.5)),
        ("bce_with_logits", (-700.0, math.exp(-700))),
        ("gaussian_nll", (math.sqrt(math.log(2) / 2), 0.5, 0.0)),
        ("gaussian_nll", (1.0, 1.0, 5e-324)),
        # Both sides of the threshold at which a difference of log Γ becomes a series.
        *(("log_beta", (a, a * 2.0**-k)) for a in (1e-200, 1.5, 1e200) for k in (24, 25, 26)),
        ("log_beta", (1.4616321449683622, 1e-17)),
        ("log_multibeta", ([0.25, 5e-324, 5e-324],)),
        ("log_multibeta", ([1.0, 1.0, 5e-324],)),
    ],
)
def test_oracle_matches_arb_where_terms_cancel(name, point):
    certify_point(name, *point)
