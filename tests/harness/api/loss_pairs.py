"""Pairs of an unstable and a stable form of a torch loss, each with an ordinary example."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import distributions, exp, log, randn, sigmoid


class LossPair(NamedTuple):
    unstable: Callable
    stable: Callable
    create_example: Callable  # of a row count and a column count


def pick(values, labels):
    return values.gather(-1, labels[..., None])[..., 0]


def create_logits(n, c):
    return (randn(n, c),)


def create_two_arrays(n, c):
    return randn(n, c), randn(n, c)


def create_three_arrays(n, c):
    return randn(n, c), 0.5 * randn(n, c), randn(n, c)


def create_labelled_logits(n, c):
    return randn(n, c), torch.randint(c, (n,))


def create_binary_targets(n, c):
    return randn(n, c), torch.randint(2, (n, c)).float()


def create_preferences(n, c):
    return tuple(-30 + 5 * randn(n) for _ in range(4))


def create_policy(n, c):
    old = -torch.rand(n, c) * 3 - 0.5
    mask = (torch.arange(c) < torch.randint(1, c, (n, 1))).float()
    return old + 0.1 * randn(n, c), old, randn(n, 1), mask


def create_mixture(n, c):
    return randn(n, 3), randn(n, 3), 0.3 * randn(n, 3), randn(n, 1)


def compute_clipped_objective(ratio, advantages):
    return -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)


def compute_similarities(a, b):
    return F.normalize(a, dim=-1) @ F.normalize(b, dim=-1).T / 0.01


def compute_dice(p, targets):
    return 1 - (2 * (p * targets).sum(-1) + 1) / (p.sum(-1) + targets.sum(-1) + 1)


def compute_unstable_angle(a, b):
    return torch.acos((F.normalize(a, dim=-1) * F.normalize(b, dim=-1)).sum(-1))


def compute_stable_angle(a, b):
    a, b = F.normalize(a, dim=-1), F.normalize(b, dim=-1)
    return 2 * torch.atan2((a - b).norm(dim=-1), (a + b).norm(dim=-1))


PAIRS = {
    "cross_entropy": LossPair(
        lambda z, labels: -pick(log(z.softmax(-1)), labels).mean(),
        lambda z, labels: (z.logsumexp(-1) - pick(z, labels)).mean(),
        create_labelled_logits,
    ),
    "z_loss": LossPair(
        lambda z, labels: F.cross_entropy(z, labels) + 1e-4 * (log(exp(z).sum(-1)) ** 2).mean(),
        lambda z, labels: F.cross_entropy(z, labels) + 1e-4 * (z.logsumexp(-1) ** 2).mean(),
        create_labelled_logits,
    ),
    "label_smoothing": LossPair(
        lambda z, labels: 0.9 * F.cross_entropy(z, labels) - 0.1 * log(z.softmax(-1)).mean(),
        lambda z, labels: F.cross_entropy(z, labels, label_smoothing=0.1),
        create_labelled_logits,
    ),
    "unlikelihood": LossPair(
        lambda z, labels: -log(1 - pick(z.softmax(-1), labels)).mean(),
        lambda z, labels: (
            z.logsumexp(-1) - z.scatter(-1, labels[:, None], -math.inf).logsumexp(-1)
        ).mean(),
        create_labelled_logits,
    ),
    "dpo": LossPair(
        lambda chosen, rejected, ref_chosen, ref_rejected: (
            -log(sigmoid(0.1 * (chosen - rejected - ref_chosen + ref_rejected))).mean()
        ),
        lambda chosen, rejected, ref_chosen, ref_rejected: (
            -F.logsigmoid(0.1 * (chosen - rejected - ref_chosen + ref_rejected)).mean()
        ),
        create_preferences,
    ),
    "orpo_odds": LossPair(
        lambda log_p: log_p - log(1 - exp(log_p)),
        lambda log_p: log_p - log(-torch.expm1(log_p)),
        lambda n, c: (-0.2 - 2 * torch.rand(n),),
    ),
    "ppo": LossPair(
        lambda new, old, advantages, mask: compute_clipped_objective(
            exp(new) / exp(old), advantages
        ).mean(),
        lambda new, old, advantages, mask: compute_clipped_objective(
            exp(new - old), advantages
        ).mean(),
        create_policy,
    ),
    "info_nce": LossPair(
        lambda a, b: -log(exp(s := compute_similarities(a, b)).diag() / exp(s).sum(-1)).mean(),
        lambda a, b: F.cross_entropy(compute_similarities(a, b), torch.arange(len(a))),
        create_two_arrays,
    ),
    "distillation": LossPair(
        lambda student, teacher: (
            16 * ((p := (teacher / 4).softmax(-1)) * log(p / (student / 4).softmax(-1))).sum(-1)
        ).mean(),
        lambda student, teacher: (
            16
            * F.kl_div(
                (student / 4).log_softmax(-1), (teacher / 4).softmax(-1), reduction="batchmean"
            )
        ),
        create_two_arrays,
    ),
    "jensen_shannon": LossPair(
        lambda a, b: (
            (p := a.softmax(-1)) * log(p / (m := (p + (q := b.softmax(-1))) / 2)) + q * log(q / m)
        ).sum(-1),
        lambda a, b: (
            exp(p := a.log_softmax(-1))
            * (p - (m := torch.logaddexp(p, q := b.log_softmax(-1)) - math.log(2)))
            + exp(q) * (q - m)
        ).sum(-1),
        create_two_arrays,
    ),
    "entropy": LossPair(
        lambda z: -(z.softmax(-1) * log(z.softmax(-1))).sum(-1),
        lambda z: distributions.Categorical(logits=z).entropy(),
        create_logits,
    ),
    "entropy_of_probabilities": LossPair(
        lambda p: -(p * log(p)).sum(-1),
        lambda p: torch.special.entr(p).sum(-1),
        lambda n, c: (randn(n, c).softmax(-1),),
    ),
    "binary_cross_entropy": LossPair(
        lambda z, y: -(y * log(sigmoid(z)) + (1 - y) * log(1 - sigmoid(z))).mean(),
        lambda z, y: (z.clamp(min=0) - z * y + torch.log1p(exp(-z.abs()))).mean(),
        create_binary_targets,
    ),
    "focal": LossPair(
        lambda z, y: -((1 - (p := sigmoid((2 * y - 1) * z))) ** 2 * log(p)).mean(),
        lambda z, y: (
            (1 - exp(-(loss := F.binary_cross_entropy_with_logits(z, y, reduction="none")))) ** 2
            * loss
        ).mean(),
        create_binary_targets,
    ),
    "dice": LossPair(
        lambda z, y: compute_dice(exp(z) / (1 + exp(z)), y),
        lambda z, y: compute_dice(sigmoid(z), y),
        create_binary_targets,
    ),
    "vae_kl": LossPair(
        lambda mu, logvar: 0.5 * (mu**2 + exp(logvar) - 1 - log(exp(logvar))).sum(-1),
        lambda mu, logvar: -0.5 * (1 + logvar - mu**2 - exp(logvar)).sum(-1),
        create_two_arrays,
    ),
    "gaussian_nll": LossPair(
        lambda mu, logvar, y: -log(exp(-0.5 * (y - mu) ** 2 / exp(logvar) - logvar / 2)).mean(),
        lambda mu, logvar, y: 0.5 * (logvar + (y - mu) ** 2 / exp(logvar)).mean(),
        create_three_arrays,
    ),
    "mixture_density": LossPair(
        lambda z, mu, log_sigma, y: (
            -log(
                (z.softmax(-1) * exp(-0.5 * ((y - mu) / exp(log_sigma)) ** 2 - log_sigma)).sum(-1)
            ).mean()
        ),
        lambda z, mu, log_sigma, y: (
            -(z.log_softmax(-1) - 0.5 * ((y - mu) / exp(log_sigma)) ** 2 - log_sigma)
            .logsumexp(-1)
            .mean()
        ),
        create_mixture,
    ),
    "poisson": LossPair(
        lambda rate, count: -log(rate**count * exp(-rate) / exp(torch.lgamma(count + 1))),
        lambda rate, count: -distributions.Poisson(rate).log_prob(count),
        lambda n, c: (exp(1 + 0.5 * randn(n, c)), torch.poisson(torch.full((n, c), 3.0))),
    ),
    "beta": LossPair(
        lambda a, b, x: (
            (a - 1) * log(x)
            + (b - 1) * torch.log1p(-x)
            - log(exp(a.lgamma()) * exp(b.lgamma()) / exp((a + b).lgamma()))
        ),
        lambda a, b, x: distributions.Beta(a, b).log_prob(x),
        lambda n, c: (exp(1 + 0.5 * randn(n, c)), exp(0.5 * randn(n, c)), sigmoid(randn(n, c))),
    ),
    "tanh_jacobian": LossPair(
        lambda u: log(1 - torch.tanh(u) ** 2 + 1e-6).sum(-1),
        lambda u: (2 * (math.log(2) - u - F.softplus(-2 * u))).sum(-1),
        create_logits,
    ),
    "log_cosh": LossPair(
        lambda x, y: log(torch.cosh(x - y)).mean(),
        lambda x, y: (x - y + F.softplus(-2 * (x - y)) - math.log(2)).mean(),
        create_two_arrays,
    ),
    "variance": LossPair(
        lambda x: (x**2).mean(-1) - x.mean(-1) ** 2,
        lambda x: ((x - x.mean(-1, keepdim=True)) ** 2).mean(-1),
        create_logits,
    ),
    "layer_norm": LossPair(
        lambda x: (
            (x - (m := x.mean(-1, keepdim=True))) / ((x**2).mean(-1, True) - m**2 + 1e-5).sqrt()
        ),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        create_logits,
    ),
    "squared_distance": LossPair(
        lambda a, b: ((a**2).sum(-1)[:, None] + (b**2).sum(-1) - 2 * a @ b.T).mean(),
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1).mean(),
        create_two_arrays,
    ),
    "triplet": LossPair(
        lambda a, p, n: F.relu(
            ((a * a).sum(-1) + (p * p).sum(-1) - 2 * (a * p).sum(-1)).sqrt()
            - (a - n).norm(dim=-1)
            + 20
        ).mean(),
        lambda a, p, n: F.triplet_margin_loss(a, p, n, margin=20),
        create_three_arrays,
    ),
    "angle": LossPair(compute_unstable_angle, compute_stable_angle, create_two_arrays),
    "cox": LossPair(
        lambda risk: -(risk - log(exp(risk).cumsum(-1))).mean(),
        lambda risk: -(risk - risk.logcumsumexp(-1)).mean(),
        create_logits,
    ),
    "probit": LossPair(
        lambda z, y: -log(0.5 * (1 + torch.erf((2 * y - 1) * z / math.sqrt(2)))).mean(),
        lambda z, y: -torch.special.log_ndtr(((2 * y - 1) * z).double()).mean().float(),
        create_binary_targets,
    ),
    "hidden_branch": LossPair(
        lambda x: torch.where(x > 0, x, torch.expm1(x)),
        lambda x: torch.where(x > 0, x, torch.expm1(x.clamp(max=0))),
        create_logits,
    ),
    "relative_exponential": LossPair(
        lambda x: (exp(x) - 1) / x,
        lambda x: torch.where(
            x.abs() < 0.01, 1 + x / 2 + x**2 / 6, torch.expm1(x) / x.where(x.abs() >= 0.01, 1)
        ),
        create_logits,
    ),
    "attention": LossPair(
        lambda q, k, v: (e := exp(q @ k.T / q.shape[-1] ** 0.5)) / e.sum(-1, keepdim=True) @ v,
        lambda q, k, v: (q @ k.T / q.shape[-1] ** 0.5).softmax(-1) @ v,
        create_three_arrays,
    ),
    "linear_cross_entropy": LossPair(
        lambda x, weight, labels: F.nll_loss(log((x @ weight.T).softmax(-1)), labels),
        lambda x, weight, labels: F.cross_entropy(x @ weight.T, labels),
        lambda n, c: (randn(n, c), randn(30, c) / c**0.5, torch.randint(30, (n,))),
    ),
    "log_determinant": LossPair(
        lambda matrix: log(torch.linalg.cholesky(matrix).diag().prod() ** 2),
        lambda matrix: 2 * log(torch.linalg.cholesky(matrix).diag()).sum(),
        lambda n, c: ((a := randn(8, 8)) @ a.T / 8 + torch.eye(8),),
    ),
    "weighted_log_mean": LossPair(
        lambda log_w: exp(log_w).sum(-1) ** 2 / exp(2 * log_w).sum(-1),
        lambda log_w: 1 / (log_w.softmax(-1) ** 2).sum(-1),
        create_logits,
    ),
    "mish": LossPair(lambda x: x * torch.tanh(log(1 + exp(x))), F.mish, create_logits),
}
