"""The certificates detect faults that are injected into the oracles."""

from dataclasses import replace
from math import inf

import pytest
from flint import arb
from mpmath import mp

from cumulant.reference import OPERATIONS
from cumulant.reference.core.operation import create_scalar_oracle
from tests.reference.certificate import ORDERS, certify_point, certify_points
from tests.reference.definitions import DEFINITIONS
from tests.reference.family_certificate import certify_family
from tests.reference.family_points import FAMILY_OPERATIONS, sample_ordinary_point
from tests.reference.points import NON_FAMILY_OPERATIONS


@pytest.fixture
def inject_fault(monkeypatch):
    """Return a function that passes each entry of an oracle through `fault(index, entry)`."""

    def patch_oracle(name, fault):
        original = OPERATIONS[name]

        def create_faulty_partials(*arguments):
            partial = original.oracle(*arguments)
            return lambda index: fault(index, partial(index))

        monkeypatch.setitem(OPERATIONS, name, replace(original, oracle=create_faulty_partials))

    return patch_oracle


def assert_fault_detected(name, *point):
    with pytest.raises(AssertionError, match="the oracle returns"):
        certify_point(name, *point)


@pytest.mark.parametrize("name", NON_FAMILY_OPERATIONS)
@pytest.mark.parametrize("order", ORDERS)
def test_error_in_the_thirtieth_digit_is_detected(inject_fault, name, order):
    operation = OPERATIONS[name]
    numbers = [-0.3] if name == "log1mexp" else [0.3, 1.0, 0.7]
    if name == "xlogy":
        numbers = [0.3, 1.5]
    arguments = zip(operation.arguments, numbers, strict=False)
    point = [[x, 0.9] if argument.vector else x for argument, x in arguments]
    certify_point(name, *point)

    index_length = order + operation.vector_valued
    inject_fault(name, lambda index, entry: entry + entry * 2e-30 * (len(index) == index_length))
    assert_fault_detected(name, *point)


def test_wrong_sign_of_a_mixed_partial_is_detected(inject_fault):
    inject_fault("weighted_logsumexp", lambda index, entry: -entry if index == (0, 2, 4) else entry)
    assert_fault_detected("weighted_logsumexp", [1.0, 2.0, 3.0], [1.0, 0.0, 2.0])


@pytest.mark.parametrize(
    ("name", "point", "fault"),
    [
        ("softplus", -1e300, lambda entry: mp.zero),
        ("softplus", 0.0, lambda entry: entry or mp.mpf("1e-9999")),
        ("softplus", 1.0, lambda entry: mp.nan),
        ("softplus", 1.0, lambda entry: mp.inf),
        ("softplus", -inf, lambda entry: mp.mpf("1e-9999")),
        ("softplus", inf, lambda entry: -entry if mp.isinf(entry) else entry),
        ("lgamma", -1.0, lambda entry: mp.zero if mp.isnan(entry) else entry),
    ],
    ids=["flushed", "near zero", "NaN", "infinite", "limit", "sign of infinity", "at a pole"],
)
def test_wrong_special_value_is_detected(inject_fault, name, point, fault):
    inject_fault(name, lambda index, entry: fault(entry))
    assert_fault_detected(name, point)


def test_cancellation_is_detected(monkeypatch):
    def generate_naive_derivatives(x):
        p = 1 / (1 + mp.exp(-x))
        yield from (mp.log(1 + mp.exp(x)), p, p * (1 - p), p * (1 - p) * (1 - 2 * p))

    naive = replace(OPERATIONS["softplus"], oracle=create_scalar_oracle(generate_naive_derivatives))
    monkeypatch.setitem(OPERATIONS, "softplus", naive)
    certify_point("softplus", 1.0)
    for x in (-200.0, 60.0, 1e-40):
        assert_fault_detected("softplus", x)


@pytest.mark.parametrize("ball", [arb(0, 1e-300), arb(1, 1e-20), arb("nan")], ids=str)
def test_unconverged_ball_fails_the_certificate(monkeypatch, ball):
    monkeypatch.setitem(DEFINITIONS, "softplus", lambda x: lambda output, variables: ball)
    with pytest.raises(AssertionError, match="Arb cannot resolve"):
        certify_point("softplus", 1.0)


def test_an_empty_point_set_is_a_failure():
    with pytest.raises(AssertionError, match="no test points"):
        certify_points("softplus", iter(()))


def assert_family_fault_detected(name, *point, order=1):
    with pytest.raises(AssertionError, match="the oracle returns"):
        certify_family(name, *point, order=order)


@pytest.mark.parametrize("operation", FAMILY_OPERATIONS, ids=lambda operation: operation.name)
def test_family_error_in_the_thirtieth_digit_is_detected(inject_fault, monkeypatch, operation):
    def perturb_entry(entry):
        return entry + entry * 2e-30 if entry else mp.mpf(2) ** -1100

    for order in range(operation.max_checked_order + 1):
        length = order + operation.vector_valued
        monkeypatch.setitem(OPERATIONS, operation.name, operation)
        inject_fault(
            operation.name, lambda index, x, n=length: perturb_entry(x) if len(index) == n else x
        )
        assert_family_fault_detected(operation.name, *sample_ordinary_point(operation), order=order)


@pytest.mark.parametrize(
    ("name", "point", "fault"),
    [
        ("normal.variance", (0.0, 1e-170), lambda entry: entry * (abs(entry) > 5e-324)),
        ("normal.kl", (1.0, 2.0, 1.0, 2.0), lambda entry: entry or mp.mpf("1e-350")),
        ("poisson.mean_log_rate", (-1e4,), lambda entry: 2 * entry),
        ("poisson.kl", (1.0, 0.0), lambda entry: -entry),
        ("bernoulli.entropy", (0.0,), lambda entry: mp.nan),
        ("bernoulli.entropy", (0.0,), lambda entry: mp.zero),
        ("categorical.entropy_logits", ([0.0, -inf],), lambda entry: entry or mp.nan),
    ],
    ids=["flushed", "near zero", "tiny", "sign of infinity", "NaN", "at an edge", "masked"],
)
def test_wrong_special_value_of_a_family_is_detected(inject_fault, name, point, fault):
    certify_family(name, *point)
    inject_fault(name, lambda index, entry: fault(entry))
    assert_family_fault_detected(name, *point)
