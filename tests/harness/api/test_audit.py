"""`audit` and `assert_accurate`, as a user calls them."""

import warnings

import numpy as np
import pytest
import scipy.special
from mpmath import mp

from cumulant.harness import assert_accurate, audit
from cumulant.reference import evaluate


def naive_softplus(x):
    return np.log(1 + np.exp(x))


def stable_softplus(x):
    return np.logaddexp(x, 0)


def audit_softplus(function, **options):
    return audit(function, "softplus", **{"framework": "numpy"} | options)


def test_a_stable_function_passes_on_thousands_of_inputs():
    result = assert_accurate(stable_softplus, "softplus", framework="numpy", dtype="float64")
    assert result
    assert result.points > 2000
    assert result.findings == []


def test_a_finding_contains_its_inputs_and_numbers():
    result = audit_softplus(naive_softplus)
    assert not result
    finding = next(finding for finding in result.findings if finding.regime == "right-tail")
    assert (finding.order, finding.mode, finding.verdict) == (0, "reverse", "nonfinite")
    assert (finding.index, finding.got, finding.ulps) == ((), np.inf, np.inf)
    assert finding.expected == float(evaluate("softplus", *finding.arguments))
    assert finding.arguments[0] == round(finding.arguments[0])
    low, high = finding.evidence.failing_range["x"]
    assert 88.7 < low < 88.8 < finding.worst.arguments[0] + 0.1 < high + 0.2
    assert result.findings.index(finding) < [f.regime for f in result.findings].index("far-right")


def test_the_assertion_has_the_finding_and_its_reproducer():
    with pytest.raises(AssertionError, match=r"(?s)nonfinite.*expected.*got inf.*scipy \d.*def f"):
        assert_accurate(naive_softplus, "softplus", framework="numpy")


def test_domain_and_allow():
    assert not audit_softplus(naive_softplus, domain={"x": (-8, 8)}).ok
    allowed = audit_softplus(naive_softplus, domain={"x": (-8, 8)}, allow="imprecise")
    assert allowed.ok
    assert allowed.findings
    assert all(-8 <= finding.worst.arguments[0] <= 8 for finding in allowed.findings)
    assert not audit_softplus(naive_softplus, allow="imprecise").ok


def test_a_domain_between_the_fixed_inputs_is_still_covered():
    assert audit_softplus(stable_softplus, domain={"x": (1.0001, 1.0002)}).points > 100


def test_given_points_are_the_only_ones_and_are_rounded_first():
    received = []
    result = audit_softplus(
        lambda x: received.extend(x) or stable_softplus(x), at=[(0.1,), 0.1, np.float32(2)]
    )
    assert (result.ok, result.points) == (True, 2)
    assert set(received) == {np.float32(0.1), 2}


def test_given_vectors_may_differ_in_length():
    at = [[1.0, 2.0], ([0.5, -np.inf, 3.0],), np.zeros(500)]
    function = lambda z: scipy.special.logsumexp(z, axis=-1)  # noqa: E731
    assert assert_accurate(function, "logsumexp", framework="numpy", at=at).points == 3


def test_an_order_that_was_not_measured_does_not_pass():
    result = audit_softplus(stable_softplus, order=1)
    assert not result.ok
    assert [(cell.order, cell.verdict) for cell in result.unmeasured] == [(1, "unsupported")]


def test_inputs_with_nothing_to_judge_do_not_pass():
    assert not audit(np.negative, "digamma", framework="numpy", at=[-1.0]).ok


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda x: exit(4), "SystemExit: 4"),
        (lambda x: stable_softplus(x).sum(), "result shape is (), expected (1000,)"),
        (lambda x: stable_softplus(x)[:, None], "result shape is (1000, 1), expected (1000,)"),
        (lambda x: stable_softplus(x).astype("f2"), "result dtype is float16, expected float32"),
        (lambda x: None, "result is a NoneType, expected an array"),
    ],
)
def test_invalid_subject_is_crashed_with_its_reason(function, reason):
    result = audit_softplus(function)
    assert not result.ok
    assert [(cell.verdict, cell.reason) for cell in result.cells] == [("crashed", reason)]


def test_a_subject_that_raises_on_some_inputs_loses_only_their_regime():
    result = audit_softplus(lambda x: stable_softplus(np.asarray_chkfinite(x)))
    assert [cell.regime for cell in result.unmeasured] == ["infinite"]
    assert not result.ok
    assert result.points > 2000


def test_a_subject_that_raises_on_an_everyday_input_still_has_the_rest_judged():
    def reject_one(x):
        assert not (x == 1).any()
        return naive_softplus(x)

    result = audit_softplus(reject_one)
    assert "everyday" in [cell.regime for cell in result.unmeasured]
    assert "right-tail" in [finding.regime for finding in result.findings]


def test_a_subject_that_overwrites_its_input_is_reported_and_still_measured():
    result = audit_softplus(lambda x: np.logaddexp(x, 0, out=x))
    assert [cell.regime for cell in result.unmeasured] == ["overwritten-input"]
    assert result.points > 2000
    assert result.findings == []


def test_global_state_is_restored():
    with np.errstate(all="raise"), mp.workprec(20), warnings.catch_warnings():
        warnings.simplefilter("error")
        result = audit_softplus(naive_softplus, dtype="float64", profile="quick")
        assert (mp.prec, np.geterr()["over"]) == (20, "raise")
    assert result.cells == audit_softplus(naive_softplus, dtype="float64", profile="quick").cells


def test_names_ignore_case_and_whitespace():
    assert audit(stable_softplus, " SoftPlus ", framework="NumPy", dtype=np.float32, at=[1]).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framework": "troch"}, "Did you mean 'torch'"),
        ({"dtype": "float23"}, "unknown dtype"),
        ({"mode": "backward"}, "unknown mode"),
        ({"order": 4}, "from 0 to 3"),
        ({"allow": "wrong"}, "Known: imprecise"),
        ({"domain": {"y": (0, 1)}}, "unknown argument of softplus"),
        ({"domain": {"x": (2, 1)}}, "low <= high"),
        ({"domain": {"x": 3}}, r"must be \(low, high\)"),
        ({"domain": (0, 1)}, "maps the names of arguments"),
        ({"domain": {"x": (1e50, 1e60)}}, "no float32 input"),
        ({"at": []}, "no points"),
        ({"at": 1.0}, "a list of argument tuples"),
        ({"at": [(1.0, 2.0)]}, "takes 1 argument"),
        ({"at": [np.nan]}, "any number but NaN"),
        ({"at": [1e300]}, "too large for float32"),
        ({"at": [1.0], "domain": {"x": (0, 1)}}, "not both"),
        ({"device": "cuda"}, "numpy cannot use cuda"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        audit_softplus(stable_softplus, **options)
