"""Unstable chains that are planted in a torch model are named by their line."""

import math

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint

from cumulant.harness import trace_numerics
from tests.harness.trace.support import assert_latent_fault, assert_observed_fault, get_case_id

pytestmark = pytest.mark.framework("torch")

CLASS_COUNT = 10


def apply_log_of_softmax(z, y):
    return F.nll_loss(torch.log(torch.softmax(z, -1)), y)  # fault


def apply_log_of_softmax_on_two_lines(z, y):
    probabilities = torch.softmax(z, -1)
    return -probabilities.gather(1, y[:, None]).log().mean()  # fault


def apply_log_of_sigmoid_complement(z, y):
    return -torch.log(1 - torch.sigmoid(z)).mean()  # fault


def apply_unshifted_softmax(z, y):
    weights = z.exp() / z.exp().sum(-1, keepdim=True)  # fault
    return (weights @ z.new_ones(CLASS_COUNT, 3).triu()).square().mean()


def apply_tanh_jacobian(z, y):
    return torch.log(1 - torch.tanh(z) ** 2).sum(-1).mean()  # fault


def apply_tanh_jacobian_with_epsilon(z, y):
    return torch.log(1 - torch.tanh(z) ** 2 + 1e-6).sum(-1).mean()  # fault


def apply_one_pass_variance(z, y):
    mean = z.mean(-1, keepdim=True)
    variance = (z * z).mean(-1, keepdim=True) - mean**2  # fault
    normalized = (z - mean) / torch.sqrt(variance + 1e-5)
    return F.cross_entropy(normalized @ z.new_ones(CLASS_COUNT, CLASS_COUNT).triu(), y)


def apply_where_with_sqrt(z, y):
    return torch.where(z > 0, torch.sqrt(z), 0.0).mean()  # fault


def apply_where_with_exp(z, y):
    return torch.where(z > 0, z, torch.exp(z) - 1).mean()  # fault


def apply_logsumexp_minus_logit(z, y):
    z = z.bfloat16()
    return (torch.logsumexp(z, -1) - z.gather(1, y[:, None])[:, 0]).mean()  # fault


def apply_textbook_softplus(z, y):
    return torch.log(1 + torch.exp(z)).mean()  # fault


def apply_textbook_logsumexp(z, y):
    return (z.exp().sum(-1).log() - z[torch.arange(len(y)), y]).mean()  # fault


def apply_bce_of_sigmoid(z, y):
    targets = (z.detach().flip(0) > 0).to(z.dtype)
    return F.binary_cross_entropy(torch.sigmoid(z), targets)  # fault


def apply_log_of_normal_cdf(z, y):
    return -torch.log(0.5 * (1 + torch.erf(z / math.sqrt(2)))).mean()  # fault


def apply_log_cosh(z, y):
    return torch.log(torch.cosh(z)).mean()  # fault


def apply_entropy(z, y):
    p = z.softmax(-1)
    return -(p * p.log()).sum(-1).mean()  # fault


def apply_in_place_on_view(z, y):
    result = z.clone()
    result[:, 2:].sigmoid_().neg().add_(1).log_().sum().backward(retain_graph=True)  # fault
    return z.mean()


class UnstableSoftplus(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return F.softplus(x)

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * x.exp() / (1 + x.exp())  # fault


def apply_custom_function(z, y):
    return UnstableSoftplus.apply(z).mean()


def apply_checkpointed_chain(z, y):
    def compute_block(x):
        return torch.where(x > 0, x, torch.exp(x) - 1)  # fault

    return torch.utils.checkpoint.checkpoint(compute_block, z, use_reentrant=False).mean()


# The chain, the gain and the offset of logits that make it fail, and a part of its suggestion.
CASES = [
    (apply_log_of_softmax, 100, 0, "torch.log_softmax(z, -1)"),
    (apply_log_of_softmax, 3000, 0, "torch.log_softmax(z, -1)"),
    (apply_log_of_softmax_on_two_lines, 100, 0, "cross_entropy"),
    (apply_log_of_sigmoid_complement, 20, 0, "logsigmoid(-x)"),
    (apply_unshifted_softmax, 100, 0, "torch.softmax(z, -1)"),
    (apply_tanh_jacobian, 10, 0, None),
    (apply_tanh_jacobian_with_epsilon, 10, 0, None),
    (apply_one_pass_variance, 1, 300, None),
    (apply_where_with_sqrt, 1, 0, None),
    (apply_where_with_exp, 100, 0, None),
    (apply_logsumexp_minus_logit, 1, 60, "cross_entropy"),
    (apply_textbook_softplus, 100, 0, "softplus"),
    (apply_textbook_logsumexp, 100, 0, "cross_entropy"),
    (apply_bce_of_sigmoid, 20, 0, "with_logits"),
    (apply_log_of_normal_cdf, 5, 0, "log_ndtr"),
    (apply_log_cosh, 100, 0, None),
    (apply_entropy, 100, 0, "log_softmax"),
    (apply_in_place_on_view, 20, 0, "logsigmoid(-x)"),
    (apply_custom_function, 100, 0, None),
    (apply_checkpointed_chain, 100, 0, None),
]
CHAINS = list(dict.fromkeys(case[0] for case in CASES if case[0] is not apply_where_with_sqrt))


class Classifier(torch.nn.Module):
    def __init__(self, chain, gain, offset):
        super().__init__()
        self.chain, self.body = chain, torch.nn.Linear(8, 16)
        self.head = torch.nn.Linear(16, CLASS_COUNT)
        with torch.no_grad():
            self.head.weight *= 3 * gain
            self.head.bias += offset

    def forward(self, x, y):
        return self.chain(self.head(F.gelu(self.body(x))), y)


def trace_chain(chain, gain=1, offset=0, device="cpu"):
    torch.manual_seed(0)
    model = Classifier(chain, gain, offset).to(device)
    x, y = torch.randn(32, 8).to(device), torch.randint(CLASS_COUNT, (32,)).to(device)
    with trace_numerics() as trace:
        model(x, y).backward()
    return trace


def get_code(chain):
    return UnstableSoftplus if chain is apply_custom_function else chain


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("chain", "gain", "offset", "suggestion"), CASES, ids=get_case_id)
def test_observed_fault_is_named_by_its_line(chain, gain, offset, suggestion, device):
    assert_observed_fault(trace_chain(chain, gain, offset, device), get_code(chain), suggestion)


@pytest.mark.parametrize("chain", CHAINS, ids=get_case_id)
def test_fault_that_is_not_yet_wrong_is_latent(chain):
    assert_latent_fault(trace_chain(chain), get_code(chain))
