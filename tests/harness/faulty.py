"""Implementations with common faults, each with the finding that it must produce."""

import math

import torch
from torch.nn import functional as F

FAULTS = []


def register_fault(operation, order, regime, verdict, dtype="float32"):
    """Return a decorator that adds a function and its expected finding to FAULTS."""

    def append_fault(function):
        FAULTS.append((function, operation, dtype, order, regime, verdict))
        return function

    return append_fault


@register_fault("softplus", 0, "right-tail", "nonfinite")
def softplus_with_overflow(x):
    return torch.log1p(torch.exp(x))


@register_fault("softplus", 0, "left-tail", "imprecise")
def softplus_without_log1p(x):
    return torch.log(1 + torch.exp(x))


@register_fault("softplus", 1, "zero", "wrong")
def softplus_with_kink_at_zero(x):
    return torch.relu(x) + torch.log1p(torch.exp(-x.abs()))


@register_fault("softplus", 1, "right-tail", "nonfinite")
def softplus_with_nan_in_unused_branch(x):
    return torch.where(x > 20, x, torch.log1p(torch.exp(x)))


@register_fault("softplus", 0, "everyday", "wrong")
def softplus_with_low_threshold(x):
    return F.softplus(x, threshold=5)


@register_fault("softplus", 1, "everyday", "wrong")
def softplus_of_detached_input(x):
    return F.softplus(x.detach())


@register_fault("softplus", 0, "everyday", "wrong", dtype="float64")
def softplus_in_float32(x):
    return F.softplus(x.float()).double()


@register_fault("softplus", 0, "right-tail", "wrong")
def softplus_with_narrow_error(x):
    return F.softplus(x) * torch.where((x > 57.2) & (x < 58.2), 1.001, 1.0)


class _SavedSigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = torch.sigmoid(x)
        return F.softplus(x)

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.slope


@register_fault("softplus", 2, "everyday", "wrong")
def softplus_with_constant_backward(x):
    return _SavedSigmoid.apply(x)


@register_fault("sigmoid", 0, "right-tail", "nonfinite")
def sigmoid_with_overflow(x):
    return torch.exp(x) / (1 + torch.exp(x))


@register_fault("log_sigmoid", 0, "left-tail", "wrong")
def log_sigmoid_with_epsilon(x):
    return torch.log(torch.sigmoid(x) + 1e-8)


@register_fault("logit", 0, "near-zero", "wrong")
def logit_with_clamp(x):
    return torch.logit(x, eps=1e-7)


@register_fault("log1mexp", 0, "near-zero", "nonfinite")
def log1mexp_without_expm1(x):
    return torch.log1p(-torch.exp(x))


@register_fault("ndtr", 0, "everyday", "wrong")
def ndtr_by_tanh(x):
    return 0.5 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@register_fault("log_ndtr", 0, "left-tail", "nonfinite")
def log_ndtr_with_underflow(x):
    return torch.log(0.5 * torch.erfc(-x / math.sqrt(2)))


@register_fault("log_ndtr", 0, "left-tail", "imprecise")
def log_ndtr_with_one_asymptotic_term(x):
    tail = -x * x / 2 - torch.log(x.abs() * math.sqrt(2 * math.pi))
    return torch.where(x < -10, tail, torch.special.log_ndtr(x))


@register_fault("lgamma", 0, "negative", "nonfinite")
def lgamma_without_absolute_value(x):
    return torch.lgamma(x + 1) - torch.log(x)


@register_fault("log_beta", 0, "one-large", "nonfinite")
def log_beta_by_lgamma(a, b):
    return torch.lgamma(a) + torch.lgamma(b) - torch.lgamma(a + b)


@register_fault("xlogy", 0, "zero-coefficient", "nonfinite")
def xlogy_without_zero_case(x, y):
    return x * torch.log(y)


@register_fault("xlogy", 1, "zero-coefficient", "nonfinite")
def xlogy_with_masked_gradient(x, y):
    return torch.where(x == 0, 0.0, torch.xlogy(x, y))


@register_fault("xlog1py", 0, "small-y", "imprecise")
def xlog1py_without_log1p(x, y):
    return torch.xlogy(x, 1 + y)


@register_fault("logaddexp", 2, "tie", "wrong")
def logaddexp_by_max_and_abs(x, y):
    return torch.maximum(x, y) + torch.log1p(torch.exp(-(x - y).abs()))


@register_fault("logsumexp", 0, "all-masked", "nonfinite")
def logsumexp_with_infinite_maximum(z):
    maximum = z.amax(-1, keepdim=True)
    return maximum[..., 0] + torch.log(torch.exp(z - maximum).sum(-1))


@register_fault("logsumexp", 0, "long", "wrong", dtype="float16")
def logsumexp_with_16_bit_sum(z):
    if z.shape[-1] > 4096:
        return torch.logsumexp(z.float(), -1).half()
    maximum, total = z.amax(-1), 0
    for column in z.unbind(-1):
        total = total + torch.exp(column - maximum)
    return maximum + torch.log(total)


@register_fault("softmax", 0, "everyday", "nonfinite")
def softmax_with_batch_maximum(z):
    weights = torch.exp(z - z[z.isfinite()].max())
    return weights / weights.sum(-1, keepdim=True)


@register_fault("softmax", 0, "everyday", "wrong")
def softmax_of_contiguous_memory(z):
    return torch.softmax(z.as_strided(z.shape, (z.shape[1] * bool(z.stride(0)), 1)), -1)


@register_fault("softmax", 0, "size-1", "wrong")
def softmax_with_binary_single_class(z):
    return torch.sigmoid(z) if z.shape[-1] == 1 else torch.softmax(z, -1)


@register_fault("log_softmax", 0, "huge-offset", "wrong")
def log_softmax_by_logsumexp(z):
    return z - torch.logsumexp(z, -1, keepdim=True)


@register_fault("weighted_logsumexp", 1, "zero-weight", "nonfinite")
def weighted_logsumexp_by_log_weights(z, w):
    return torch.logsumexp(z + torch.log(w), -1)


@register_fault("bce_with_logits", 0, "right-tail", "wrong")
def bce_by_probabilities(z, y):
    return F.binary_cross_entropy(torch.sigmoid(z), y, reduction="none")


@register_fault("cross_entropy", 0, "masked", "nonfinite")
def cross_entropy_without_mask_case(z, y):
    return -(y * torch.log_softmax(z, -1)).sum(-1)


@register_fault("cross_entropy", 0, "unnormalized", "wrong")
def cross_entropy_of_normalized_targets(z, y):
    return torch.logsumexp(z, -1) - (y * z).sum(-1)


@register_fault("poisson_nll", 0, "left-tail", "nonfinite")
def poisson_nll_by_log_rate(eta, k):
    return torch.exp(eta) - k * torch.log(torch.exp(eta))


@register_fault("gaussian_nll", 0, "offset", "nonfinite")
def gaussian_nll_with_expanded_square(mu, v, y):
    return (torch.log(v) + (y * y - 2 * y * mu + mu * mu) / v) / 2


@register_fault("probit_nll", 0, "everyday", "nonfinite")
def probit_nll_by_complement(m, y):
    p = torch.special.ndtr(m)
    return -torch.log(torch.where(y == 1, p, 1 - p))
