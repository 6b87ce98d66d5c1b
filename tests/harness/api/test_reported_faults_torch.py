"""Faults that people reported in torch losses: each is found from an ordinary example."""

import math

import pytest
import torch
import torch.nn.functional as F

from cumulant.harness import assert_accurate, audit
from tests.harness.api.support import measure_entry

pytestmark = pytest.mark.framework("torch")


class RoundedCrossEntropy(torch.autograd.Function):
    """The backward rounds the softmax to `dtype` before it subtracts 1."""

    @staticmethod
    def forward(ctx, logits, labels, dtype):
        ctx.save_for_backward(logits, labels)
        ctx.dtype = dtype
        return F.cross_entropy(logits.float(), labels)

    @staticmethod
    def backward(ctx, upstream):
        logits, labels = ctx.saved_tensors
        probabilities = logits.float().softmax(-1).to(ctx.dtype).float()
        gradient = probabilities - F.one_hot(labels, logits.shape[-1])
        return (gradient * upstream / len(labels)).to(logits.dtype), None, None


class FusedLinearCrossEntropy(torch.autograd.Function):
    """The forward rounds the logits to `dtype`, and the backward recomputes them in float32."""

    @staticmethod
    def forward(ctx, hidden, weight, labels, dtype):
        logits = (hidden.float() @ weight.float().T).to(dtype).float()
        ctx.save_for_backward(hidden, weight, labels, logits.logsumexp(-1, keepdim=True))
        return F.cross_entropy(logits, labels)

    @staticmethod
    def backward(ctx, upstream):
        hidden, weight, labels, normalizer = ctx.saved_tensors
        probabilities = (hidden.float() @ weight.float().T - normalizer).exp()
        gradient = (probabilities - F.one_hot(labels, len(weight))) * upstream / len(labels)
        gradients = gradient @ weight.float(), gradient.T @ hidden.float()
        return *(item.to(hidden.dtype) for item in gradients), None, None


def faulty_cross_entropy(logits, labels):
    return RoundedCrossEntropy.apply(logits, labels, logits.dtype)


def sound_cross_entropy(logits, labels):
    return RoundedCrossEntropy.apply(logits, labels, torch.float32)


def faulty_linear_cross_entropy(hidden, weight, labels):
    return FusedLinearCrossEntropy.apply(hidden, weight, labels, hidden.dtype)


def sound_linear_cross_entropy(hidden, weight, labels):
    return FusedLinearCrossEntropy.apply(hidden, weight, labels, torch.float32)


def faulty_entropy(logits):
    probabilities = logits.softmax(-1)
    return -(probabilities * probabilities.log()).sum(-1)


def sound_entropy(logits):
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities.masked_fill(logits.isinf(), 0)).sum(-1)


def faulty_policy_loss(log_probs, old_log_probs, advantages, mask):
    ratio = (log_probs - old_log_probs).exp()
    loss = -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    return (loss * mask).sum() / mask.sum()


def sound_policy_loss(log_probs, old_log_probs, advantages, mask):
    return faulty_policy_loss(log_probs * mask, old_log_probs * mask, advantages, mask)


def faulty_focal_loss(logits, targets, alpha=0.25, gamma=0.5):
    p = logits.sigmoid()
    positive = alpha * (1 - p) ** gamma * F.logsigmoid(logits)
    negative = (1 - alpha) * p**gamma * F.logsigmoid(-logits)
    return -(targets * positive + (1 - targets) * negative).sum()


def sound_focal_loss(logits, targets, alpha=0.25, gamma=0.5):
    log_p, log_q = F.logsigmoid(logits), F.logsigmoid(-logits)
    positive = alpha * (gamma * log_q).exp() * log_p
    negative = (1 - alpha) * (gamma * log_p).exp() * log_q
    return -(targets * positive + (1 - targets) * negative).sum()


def faulty_smoothed_loss(logits, labels, epsilon=0.1):
    log_probabilities = logits.log_softmax(-1)
    smoothing = -log_probabilities.sum(-1).mean() / logits.shape[-1]
    return (1 - epsilon) * F.nll_loss(log_probabilities, labels) + epsilon * smoothing


def sound_smoothed_loss(logits, labels, epsilon=0.1):
    return faulty_smoothed_loss(logits.float(), labels, epsilon)


def faulty_gamma_poisson(concentration, rate, count):
    log_binomial = (concentration + count).lgamma() - concentration.lgamma() - (count + 1).lgamma()
    return log_binomial + concentration * rate.log() - (concentration + count) * rate.log1p()


def sound_gamma_poisson(concentration, rate, count):
    return faulty_gamma_poisson(concentration.double(), rate.double(), count.double()).float()


def create_labelled_logits(dtype, class_count=10):
    return torch.randn(4, class_count).to(dtype), torch.randint(class_count, (4,))


def create_linear_example():
    hidden, weight = torch.randn(4, 8), torch.randn(10, 8) / 3
    return hidden.bfloat16(), weight.bfloat16(), torch.randint(10, (4,))


def create_policy_example():
    old_log_probs = -0.5 - torch.rand(2, 6)
    mask = torch.tensor([[1.0] * 6, [1.0] * 4 + [0.0] * 2])
    return old_log_probs + 0.1 * torch.randn(2, 6), old_log_probs, torch.randn(2, 1), mask


def create_bfloat16(values):
    return torch.tensor(values, dtype=torch.bfloat16)


# The two forms, an ordinary example, the reported input, and the exact value there: that of the
# output, or with an index that of an entry of an argument's gradient.
FAULTS = {
    "cross_entropy": (
        faulty_cross_entropy,
        sound_cross_entropy,
        lambda: create_labelled_logits(torch.bfloat16),
        (create_bfloat16([[7, 0]]), torch.tensor([0])),
        (-9.1105119440064536e-4, 0, 0),
    ),
    "linear_cross_entropy": (
        faulty_linear_cross_entropy,
        sound_linear_cross_entropy,
        create_linear_example,
        (create_bfloat16([[8, 0.125]]), create_bfloat16([[5, 1], [4.5, 0]]), torch.tensor([0])),
        (-0.12725113369451769, 1, 0),
    ),
    "entropy": (
        faulty_entropy,
        sound_entropy,
        lambda: (torch.randn(4, 10),),
        (torch.tensor([[1, 0, -math.inf]]),),
        (0.58220310888821795,),
    ),
    "policy_loss": (
        faulty_policy_loss,
        sound_policy_loss,
        create_policy_example,
        tuple(map(torch.tensor, ([[-1.0, -1.0]], [[-1.0, -101.0]], [[1.0]], [[1.0, 0.0]]))),
        (0.0, 0, 1),
    ),
    "focal_loss": (
        faulty_focal_loss,
        sound_focal_loss,
        lambda: (torch.randn(4, 10), torch.randint(2, (4, 10)).float()),
        (torch.tensor([20.0]), torch.tensor([0.0])),
        (0.7500000131398543, 0, 0),
    ),
    "label_smoothing": (
        faulty_smoothed_loss,
        sound_smoothed_loss,
        lambda: create_labelled_logits(torch.float16, 500),
        (torch.zeros(1, 32000, dtype=torch.float16), torch.tensor([0])),
        (10.373491181781864,),
    ),
    "gamma_poisson": (
        faulty_gamma_poisson,
        sound_gamma_poisson,
        lambda: (1 + 4 * torch.rand(8), 0.5 + torch.rand(8), torch.poisson(torch.full((8,), 4.0))),
        (torch.tensor([500.0]), torch.tensor([500 / 3e7]), torch.tensor([3e7])),
        (-15.028517423528418,),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_one_finding_and_the_sound_form_passes(name):
    faulty, sound, create_example, _, _ = FAULTS[name]
    torch.manual_seed(0)
    example = create_example()
    result = audit(faulty, args=example)
    assert not result.ok
    assert not result.unmeasured
    (finding,) = result.findings
    assert finding.reproducer
    assert len(str(result).splitlines()) <= 12
    assert_accurate(sound, args=example)


@pytest.mark.parametrize("name", FAULTS)
def test_the_oracle_has_the_reported_exact_value(name):
    faulty, _, _, arguments, (expected, *gradient_entry) = FAULTS[name]
    exact, actual = measure_entry(faulty, arguments, *gradient_entry)
    assert exact == pytest.approx(expected, rel=1e-7, abs=1e-30)
    assert actual != pytest.approx(expected, rel=0.1)


def test_a_masked_logit_fails_only_if_the_example_has_one():
    def entropy(logits):
        return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)

    logits = torch.randn(4, 10, generator=torch.Generator().manual_seed(0))
    (finding,) = assert_accurate(entropy, args=(logits,)).findings
    assert (finding.verdict, finding.cell.advisory) == ("nonfinite", True)
    assert "the example has no masked entry" in str(finding)
    logits[0, 3] = -math.inf
    assert not audit(entropy, args=(logits,)).ok
    assert_accurate(sound_entropy, args=(logits,))


@pytest.mark.parametrize(
    ("function", "create_arguments"),
    [
        (F.cross_entropy, lambda logits: (logits, torch.randint(100, (8,)))),
        (F.log_softmax, lambda logits: (logits, -1)),
        (F.softmax, lambda logits: (logits, -1)),
        (torch.logsumexp, lambda logits: (logits, -1)),
        (F.softplus, lambda logits: (logits,)),
        (F.binary_cross_entropy_with_logits, lambda logits: (logits, torch.rand(8, 100))),
    ],
)
def test_stock_functions_pass_with_no_options(function, create_arguments):
    torch.manual_seed(0)
    result = assert_accurate(function, args=create_arguments(torch.randn(8, 100)))
    assert result.points > 15
    assert {cell.order for cell in result.cells} == {0, 1}
