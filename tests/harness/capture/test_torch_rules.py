"""Each torch rule gives torch's own float64 values and gradients."""

# ruff: noqa: E501

import numpy as np
import pytest

from cumulant.harness.capture import capture_graph
from tests.harness.capture.comparison import (
    assert_matches_framework,
    select_inputs,
)

pytestmark = pytest.mark.framework("torch")

REAL_FUNCTIONS = """exp expm1 square sigmoid tanh asinh sin cos tan sinh cosh atan erf erfc abs neg
sign sgn floor ceil trunc round exp2 relu i0 special.erfcx special.log_ndtr special.ndtr
special.i0e special.i1e special.i1 lgamma digamma clone zeros_like ones_like"""
POSITIVE_FUNCTIONS = "log log1p log2 log10 sqrt rsqrt reciprocal lgamma digamma special.entr"
PROBABILITY_FUNCTIONS = "asin acos atanh erfinv logit special.ndtri"
ACTIVATIONS = (
    "softplus logsigmoid silu mish gelu elu selu leaky_relu hardtanh softsign hardswish glu"
)
REDUCTIONS = "sum nansum mean prod amax amin var std logsumexp softmax log_softmax cumsum cumprod"
CASES = [
    *[f"torch.{name}(x)" for name in REAL_FUNCTIONS.split()],
    *[f"torch.{name}(a)" for name in POSITIVE_FUNCTIONS.split()],
    *[f"torch.{name}(p)" for name in PROBABILITY_FUNCTIONS.split()],
    *[f"F.{name}(x)" for name in ACTIVATIONS.split()],
    *[f"torch.{name}(x, 0)" for name in REDUCTIONS.split()],
    *"""
    torch.acosh(a + 1) + torch.polygamma(1, a + 9) + torch.polygamma(2, x) + torch.mvlgamma(a + 1, 2)
    torch.add(x, y, alpha=3) - torch.sub(x, v, alpha=0.1) * (2 - x) / a
    a**x + x**3 + a**0.5 + a**-1.5 + 2**x + x**-2 + x**0
    torch.maximum(x, y) + torch.minimum(x, v) * torch.max(x, y) + torch.min(x, y)
    x.clamp(-0.5, 0.5) + x.clamp_min(0.1) + x.clamp_max(0.1) + x.clamp(y, None)
    x % a + torch.fmod(x, a) + torch.div(x, a, rounding_mode="floor") + x.round(decimals=1)
    torch.atan2(x, y) + torch.hypot(x, y) + torch.copysign(x, y) + torch.logaddexp(x, y)
    torch.xlogy(x, a) + torch.special.xlog1py(x, a) + torch.logit(p, 0.25)
    torch.igamma(torch.full_like(a, 2.5), a) + 2 * torch.igammac(torch.ones_like(a), a)
    torch.special.zeta(3.0, a)
    torch.lerp(x, y, p) + torch.addcmul(x, y, p, value=2) + torch.addcdiv(x, y, a, value=3)
    torch.where((x > 0) & ~(y <= 0) | (x == y) ^ (x != 1), x, 2.0) * (x >= y) * (x < 1)
    x * torch.logical_and(mask, x > 0) + torch.logical_or(mask, y) + mask.logical_xor(~mask)
    x.masked_fill(mask, 3) * mask.logical_not() + torch.signbit(x)
    torch.nan_to_num(x.masked_fill(mask, -torch.inf), neginf=-5.0) + x.isnan() + x.isfinite()
    x + x.masked_fill(mask, -torch.inf).isneginf() + x.isposinf() + x.isinf()
    x[:, 0] * (labels // 2 + labels % 2 + (labels << 1) + (~labels >> 1) + (labels & 1))
    x * x.long() + x.bool() + x.argmax(1, True) + x.argmin(0) + mask.count_nonzero()
    x * mask.any(0) + mask.all(1, True) + mask.sum()
    x.max() + x.min() + x.max(1).values + x.min(1).values + x.max(1).indices
    x.sum() * x.mean() * x.var(correction=0) + x.norm() + x.norm(1) + x.norm(3) + x.norm(torch.inf)
    torch.var_mean(x, 1)[0] + torch.std_mean(x, 1)[0]
    x.cummax(1).values + x.cummin(0).values + x.logcumsumexp(1)
    x + torch.arange(1, 9, 2) + torch.eye(3, 4) + torch.linspace(0, 3, 4) + x.new_full((4,), 2)
    x @ y.T + torch.addmm(x[:, :3], x, y.T, beta=2, alpha=3) + x @ v + v @ v
    m @ m + torch.baddbmm(m, m, m) + torch.einsum("bij,bkj->bik", m, m)
    x.tril(1) + x.triu(-1) + x[:, :3].trace() + torch.diag_embed(v)[:3] + x.diagonal()[:, None]
    torch.cdist(x, y) + torch.cdist(x, y, p=1)
    torch.linalg.cholesky(s + s.mT) + torch.linalg.cholesky(s + s.mT, upper=True)
    torch.linalg.solve_triangular(s, m, upper=False) + torch.linalg.solve_triangular(s, m, upper=True, left=False, unitriangular=True)
    torch.cholesky_solve(m, torch.linalg.cholesky(s + s.mT)) + torch.cholesky_inverse(torch.linalg.cholesky(s + s.mT))
    torch.linalg.solve(m, s) + torch.linalg.inv(m) + torch.linalg.solve(m, s[:, 0])[..., None]
    torch.linalg.det(m) + torch.logdet(s) + torch.linalg.slogdet(m)[1]
    x[torch.arange(3), labels] + x[labels, -1] + x[:, labels][0] + x.gather(1, labels[:, None])[:, 0]
    m[labels // 2, :, labels] + m[:, labels, labels][0]
    x[mask] + x.masked_select(mask) + x[mask[:, 0]].sum()
    x.index_select(1, labels) + x.take(labels) + F.embedding(labels, x[:, 1:], padding_idx=0)
    x.index_put((labels,), y, accumulate=True) + x.index_put((mask,), y[0, 0]) + x.index_put((mask,), y[mask])
    x.scatter(1, labels[:, None], y[:, :1]) + x.scatter(1, labels[:, None], 2.0) + x.scatter_add(0, labels[:, None], y[:, :1])
    x.scatter_reduce(0, labels[:, None], y[:, :1], "amax") + x.scatter_reduce(0, labels[:, None], y[:, :1], "mean", include_self=False)
    x.scatter_reduce(0, labels[:, None], y[:, :1], "prod") + x.scatter_reduce(0, labels[:, None], y[:, :1], "amin", include_self=False)
    x.index_add(0, labels, y, alpha=2) + x.index_copy(0, labels[:2], y[:2]) + x.index_fill(1, labels, 3) + x.masked_scatter(mask, y)
    x.sort(0).values + x.sort(descending=True).values + x.argsort() + x.topk(1).values + x.topk(4, largest=False).values
    x.median() + x.median(1).values + x.kthvalue(3).values
    x * torch.searchsorted(v.sort().values, x) + torch.bucketize(x, v.sort().values, right=True)
    torch.cat([x, y], 1).flip(1).roll(1, 1) + torch.stack([x, y], -1).flatten(1) + v.repeat(3, 2)
    F.pad(x, (2, -1, 0, 1), value=1.5).T.contiguous()[1::2].unsqueeze(0).expand(2, -1, -1)
    x * F.one_hot(labels, 4) + x.repeat_interleave(2, 1)[:, 1:5] + x.unbind(1)[2][:, None]
    F.softplus(x, beta=2) + F.gelu(x, approximate="tanh") + F.threshold(x, 0.1, 2.0)
    F.cross_entropy(x, labels) + F.cross_entropy(x, labels, torch.arange(4.0).double(), ignore_index=0, label_smoothing=0.1)
    F.cross_entropy(m, labels.expand(2, 3), reduction="none") + F.cross_entropy(m[0, 0], labels[0])
    F.cross_entropy(x, p) + F.kl_div(x, p, reduction="batchmean") + F.poisson_nll_loss(x, a, full=True)
    F.binary_cross_entropy(p, a / 4) + F.binary_cross_entropy_with_logits(x, p, pos_weight=torch.full((4,), 2.0))
    F.mse_loss(x, y) + F.l1_loss(x, y) + F.huber_loss(x, y, delta=0.5) + F.smooth_l1_loss(x, y, beta=2)
    F.soft_margin_loss(x, 2.0 * mask - 1) + F.multilabel_soft_margin_loss(x, mask.double()) + F.gaussian_nll_loss(x, y, a)
    F.multi_margin_loss(x, labels) + F.multilabel_margin_loss(x, torch.tensor([[1, 3, -1, 0]] * 3))
    F.triplet_margin_loss(x, y, a) + F.cosine_embedding_loss(x, y, labels - 1) + F.margin_ranking_loss(x, y, a)
    F.ctc_loss(torch.stack([x, y], 1).log_softmax(-1), torch.tensor([[1, 1], [3, 0]]), [3, 2], [2, 1])
    F.ctc_loss(torch.stack([x, y], 1).log_softmax(-1), torch.tensor([1, 2, 3]), torch.tensor([3, 3]), torch.tensor([2, 1]))
    F.layer_norm(x, (4,), v, v) + F.rms_norm(x, (4,), v, 1e-6) + F.normalize(x) + F.group_norm(x, 2)
    F.batch_norm(x, None, None, v, v, training=True)
    F.scaled_dot_product_attention(m[None], s[None], m[None], is_causal=True)
    F.conv_transpose2d(torch.cat([m, s])[None], torch.cat([s, m])[:, None, :2], v[:2], (2, 3), (1, 0), (1, 2), 2, (1, 2))
    F.avg_pool2d(m, 2, 2, 1, ceil_mode=True) + F.avg_pool2d(m, 3, 2, 1, count_include_pad=False) + F.avg_pool2d(m, 2, ceil_mode=True)
    F.avg_pool3d(m[None], 2, 1, divisor_override=3) + F.avg_pool1d(x, 2)[0] + F.local_response_norm(m[None], 2)[..., 1:, 1:]
    F.max_pool2d(m, 2, 1).flatten() + F.unfold(m[None], 2)[0, :, 0] + F.pixel_shuffle(x.T[None, ..., None], 2).sum()
    F.bilinear(x, y, torch.stack([x.T @ y] * 2)) + F.grid_sample(m[None], p.view(1, 3, 2, 2), align_corners=False)[0, 0]
    torch.pdist(x) + torch.pdist(x, 1) + torch.fmax(x.masked_fill(mask, torch.nan), y)[:, 0] + torch.fmin(x, y)[:, 0]
    x.index_reduce(0, labels, y, "amax") + x.index_reduce(0, labels, y, "mean", include_self=False) + x.repeat_interleave(labels, 0)[1:]
    x[0, 0].median(0).values + x[0, 1].topk(1).values + x[0, 2].index_add(0, labels[1:2], y[0, 0]) + v.masked_scatter(mask, y)
    F.conv2d(m[None], s[:, None, :2, :2], v[:2], stride=2, padding=1, dilation=2, groups=2)
    """.strip().split("\n    "),
]


@pytest.mark.parametrize("expression", CASES)
def test_rule_matches_torch(expression):
    import torch

    named = select_inputs(expression)
    inputs = list(named.values())
    tensors = [torch.tensor(array, requires_grad=array.dtype == np.float64) for array in inputs]
    namespace = {"torch": torch, "F": torch.nn.functional}
    function = eval(f"lambda {', '.join(named)}: [{expression}]", namespace)
    graph = capture_graph(function, tensors, "torch")
    (value,) = function(*tensors)

    def run_torch(cotangent):
        variables = [tensor for tensor in tensors if tensor.requires_grad]
        if not value.requires_grad:
            return value, [np.zeros(variable.shape) for variable in variables]
        seed = torch.tensor(cotangent)
        gradients = torch.autograd.grad(value, variables, seed, materialize_grads=True)
        return value.detach(), [gradient.numpy(force=True) for gradient in gradients]

    assert_matches_framework(graph, inputs, run_torch)
