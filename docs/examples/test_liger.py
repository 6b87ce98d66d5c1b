"""Checks three kernels of liger-kernel 0.8.7 at the vocabulary size of Llama 3."""

import pytest
import torch
import torch.nn.functional as F
from liger_kernel.transformers import LigerCrossEntropyLoss, LigerKLDIVLoss, LigerSoftmax

from cumulant.harness import assert_accurate, audit

DEVICE, ROW_COUNT = ("cuda", 512) if torch.cuda.is_available() else ("cpu", 2)
CLASS_COUNT = 128256


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return torch.randn(ROW_COUNT, CLASS_COUNT, device=DEVICE)


@pytest.fixture
def labels():
    return torch.linspace(1, CLASS_COUNT - 1, ROW_COUNT, device=DEVICE).long()


def assert_nan_at_masked_input(result):
    print(result)
    assert not result.ok
    assert (result.findings[0].verdict, result.findings[0].order) == ("nonfinite", 0)
    assert "set to -inf" in str(result)


def test_cross_entropy(logits, labels):
    assert_accurate(LigerCrossEntropyLoss(), reference=F.cross_entropy, args=(logits, labels))


def test_cross_entropy_is_nan_after_a_masked_leading_block(logits, labels):
    logits[0, 0] = -torch.inf
    assert torch.isfinite(LigerCrossEntropyLoss()(logits.clone(), labels))
    result = audit(LigerCrossEntropyLoss(), reference=F.cross_entropy, args=(logits, labels))
    assert_nan_at_masked_input(result)


def test_kl_divergence(logits):
    example = logits.log_softmax(-1).requires_grad_(), logits.flip(-1).softmax(-1)
    reference = torch.nn.KLDivLoss(reduction="batchmean")
    assert_accurate(LigerKLDIVLoss(reduction="batchmean"), reference=reference, args=example)


def test_softmax(logits):
    assert_accurate(LigerSoftmax(), "softmax", args=(logits,))


def test_softmax_is_nan_after_a_masked_leading_block(logits):
    logits[0, 0] = -torch.inf
    assert torch.isfinite(LigerSoftmax()(logits)).all()
    assert_nan_at_masked_input(audit(LigerSoftmax(), "softmax", args=(logits,)))
