"""Checks the Triton kernel on a GPU, or on the CPU with TRITON_INTERPRET=1."""

import torch
import torch.nn.functional as F
from triton_cross_entropy import cross_entropy

from cumulant.harness import assert_accurate


def plain_cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels, reduction="none")


def make_example():
    device, shape = ("cuda", (512, 128256)) if torch.cuda.is_available() else ("cpu", (2, 4100))
    torch.manual_seed(0)
    logits = torch.randn(shape, device=device)
    labels = torch.randint(1, shape[1], shape[:1], device=device)
    logits[0, 0] = -torch.inf  # one masked logit declares that masks are valid inputs
    return logits, labels


def test_cross_entropy():
    assert_accurate(cross_entropy, reference=plain_cross_entropy, args=make_example())
