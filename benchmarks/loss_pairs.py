"""Twenty losses, each in an unstable and a sound form, with an ordinary float32 example.

They are held out: do not tune the significance rule on them.
The two forms of a pair are equal in exact arithmetic.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, exp, log, sigmoid


class LossForms(NamedTuple):
    """An unstable and a sound form of one loss, and a function that returns their arguments."""

    unstable: Callable[..., Tensor]
    sound: Callable[..., Tensor]
    create_example: Callable[[], tuple[Tensor, ...]]


def create_normal(*shapes: tuple[int, ...], scale: float = 1) -> Callable[[], tuple[Tensor, ...]]:
    """Return a function that draws a normal array for each of `shapes`, times `scale`."""
    return lambda: tuple(scale * torch.randn(shape) for shape in shapes or [(8, 20)])


def create_positive(*shape: int) -> Callable[[], tuple[Tensor, ...]]:
    """Return a function that draws an array of `shape` from [0.5, 1.5]."""
    return lambda: (torch.rand(shape) + 0.5,)


def compute_noisy_or_loss(z: Tensor) -> Tensor:
    """Return −log P(any event) for the logits `z`, summed over which event comes first."""
    log_none_earlier = F.pad(F.logsigmoid(-z).cumsum(-1)[:, :-1], (1, 0))
    return -(F.logsigmoid(z) + log_none_earlier).logsumexp(-1)


def compute_scaled_norm(x: Tensor) -> Tensor:
    """Return the 8-norm of each row of `x`, divided by its largest entry before the power."""
    largest = x.abs().amax(-1, keepdim=True).clamp_min(1e-30).detach()
    return largest[:, 0] * torch.linalg.vector_norm(x / largest, 8, -1)


def compute_centered_covariance(x: Tensor, y: Tensor) -> Tensor:
    """Return the covariance of each row of `x` with that of `y`, from centered values."""
    return ((x - x.mean(-1, keepdim=True)) * (y - y.mean(-1, keepdim=True))).mean(-1)


LOSS_PAIRS = {
    "ListMLE": LossForms(
        lambda s: (log(exp(s).cumsum(-1)) - s).mean(),
        lambda s: (s.logcumsumexp(-1) - s).mean(),
        create_normal(),
    ),
    "multi-similarity": LossForms(
        lambda s: log(1 + exp(40 * (s - 0.5)).sum(-1)).mean() / 40,
        lambda s: F.softplus((40 * (s - 0.5)).logsumexp(-1)).mean() / 40,
        create_normal(scale=0.4),
    ),
    "noisy-or": LossForms(
        lambda z: -log(1 - (1 - sigmoid(z)).prod(-1)),
        compute_noisy_or_loss,
        create_normal((8, 3)),
    ),
    "ordinal regression": LossForms(
        lambda x, cut: -log(sigmoid(cut + 1 - x) - sigmoid(cut - x)).mean(),
        lambda x, cut: (
            F.softplus(x - cut - 1) + F.softplus(cut - x) - math.log(1 - math.exp(-1))
        ).mean(),
        create_normal((16,), (16,)),
    ),
    "inverse softplus": LossForms(
        lambda x: log(exp(x) - 1), lambda x: x + log(-torch.expm1(-x)), create_positive(16)
    ),
    "Sinkhorn update": LossForms(
        lambda cost: -0.1 * log(exp(-cost / 0.1).sum(-1)),
        lambda cost: -0.1 * (-cost / 0.1).logsumexp(-1),
        create_positive(8, 8),
    ),
    "Gumbel-softmax": LossForms(
        lambda z, noise: (e := exp((z + noise) / 0.5)) / e.sum(-1, keepdim=True),
        lambda z, noise: ((z + noise) / 0.5).softmax(-1),
        create_normal((8, 10), (8, 10)),
    ),
    "von Mises normalizer": LossForms(
        lambda kappa: log(torch.special.i0(kappa)),
        lambda kappa: log(torch.special.i0e(kappa)) + kappa,
        create_positive(16),
    ),
    "8-norm pooling": LossForms(
        lambda x: (x**8).sum(-1) ** 0.125, compute_scaled_norm, create_normal()
    ),
    "geometric mean": LossForms(
        lambda x: x.prod(-1) ** (1 / 32), lambda x: exp(log(x).mean(-1)), create_positive(4, 32)
    ),
    "CRF forward step": LossForms(
        lambda alpha, transitions: log(exp(alpha) @ exp(transitions)),
        lambda alpha, transitions: (alpha[:, :, None] + transitions).logsumexp(1),
        create_normal((4, 6), (6, 6)),
    ),
    "effective sample size": LossForms(
        lambda log_w: exp(log_w).sum(-1) ** 2 / exp(2 * log_w).sum(-1),
        lambda log_w: 1 / log_w.softmax(-1).square().sum(-1),
        create_normal(),
    ),
    "logit soft cap": LossForms(
        lambda z: 5 * (exp(0.4 * z) - 1) / (exp(0.4 * z) + 1),
        lambda z: 5 * torch.tanh(0.2 * z),
        create_normal(),
    ),
    "swish": LossForms(lambda x: x / (1 + exp(-x)), F.silu, create_normal()),
    "asinh target transform": LossForms(
        lambda x: log(x + torch.sqrt(x * x + 1)), torch.asinh, create_normal()
    ),
    "Bhattacharyya distance": LossForms(
        lambda a, b: -log(torch.sqrt(a.softmax(-1) * b.softmax(-1)).sum(-1)),
        lambda a, b: -((a.log_softmax(-1) + b.log_softmax(-1)) / 2).logsumexp(-1),
        create_normal((8, 20), (8, 20)),
    ),
    "Rényi entropy": LossForms(
        lambda z: 2 * log(z.softmax(-1).sqrt().sum(-1)),
        lambda z: 2 * (z.log_softmax(-1) / 2).logsumexp(-1),
        create_normal(),
    ),
    "discrete-time survival": LossForms(
        lambda z: -log((1 - sigmoid(z)).cumprod(-1)),
        lambda z: F.softplus(z).cumsum(-1),
        create_normal((8, 6)),
    ),
    "covariance penalty": LossForms(
        lambda x, y: (x * y).mean(-1) - x.mean(-1) * y.mean(-1),
        compute_centered_covariance,
        create_normal((8, 20), (8, 20)),
    ),
    "zero-inflated Poisson": LossForms(
        lambda gate, rate: -log(sigmoid(gate) + (1 - sigmoid(gate)) * exp(-rate)),
        lambda gate, rate: -torch.logaddexp(F.logsigmoid(gate), F.logsigmoid(-gate) - rate),
        lambda: (torch.randn(16), torch.rand(16) + 0.5),
    ),
}
