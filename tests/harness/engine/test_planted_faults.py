"""Each planted fault is found in its regime, and correct code has no finding."""

import importlib.util

import pytest

from cumulant.harness import audit

pytestmark = pytest.mark.framework("torch")

FAULTS = [None]  # deselected without torch, and never an empty parameter list
if importlib.util.find_spec("torch"):
    import torch

    from tests.harness.faulty import FAULTS, softmax_with_batch_maximum


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault and fault[0].__name__)
def test_the_fault_is_found(fault):
    function, operation, dtype, order, regime, verdict = fault
    result = audit(function, operation, framework="torch", dtype=dtype, order=order)
    findings = {(finding.order, finding.regime): finding for finding in result.findings}
    assert not result.ok
    assert findings[order, regime].verdict == verdict
    assert findings[order, regime].reproducer


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_stable_softplus_is_accurate_to_the_third_order(dtype):
    def softplus(x):
        x64 = x.double()
        odds = torch.exp(torch.where(x64 > 0, -x64, x64))
        return (torch.where(x64 > 0, x64, 0.0) + torch.log1p(odds)).to(x.dtype)

    result = audit(softplus, "softplus", framework="torch", dtype=dtype, order=3)
    assert result.ok, str(result)
    assert result.points > 1000


@pytest.mark.parametrize("operation", ["logsumexp", "softmax", "log_softmax"])
def test_max_subtraction_is_never_wrong_on_finite_logits(operation):
    def subtract_maximum(z):
        maximum = z.amax(-1, keepdim=True).detach()
        total = torch.exp(z - maximum).sum(-1, keepdim=True)
        return {
            "logsumexp": lambda: (maximum + torch.log(total))[..., 0],
            "softmax": lambda: torch.exp(z - maximum) / total,
            "log_softmax": lambda: z - maximum - torch.log(total),
        }[operation]()

    options = {"framework": "torch", "domain": {"z": (-1e30, 1e30)}, "profile": "quick"}
    assert audit(subtract_maximum, operation, allow="imprecise", **options).ok


def test_rows_that_interact_have_a_reproducer_with_two_inputs():
    options = {"framework": "torch", "order": 0, "profile": "quick"}
    result = audit(softmax_with_batch_maximum, "softmax", **options)
    everyday = next(finding for finding in result.findings if finding.regime == "everyday")
    assert "] * " in everyday.reproducer
    assert "from tests.harness.faulty import" in everyday.reproducer
