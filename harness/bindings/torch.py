"""PyTorch. Tensor methods and `torch.nn` modules call these same functions."""

from cumulant.harness.bindings.binding import Binding, BindingTable, is_hard_label, is_one_hot
from cumulant.harness.core.subjects import Shortcut

F = "torch.nn.functional"

BINDINGS: BindingTable = {
    "softplus": [
        Binding(
            f"{F}.softplus(x)",
            shortcut=Shortcut(
                "it returns x itself above threshold=20", lambda dtype, point: point["x"] > 20
            ),
        )
    ],
    "log_sigmoid": [f"{F}.logsigmoid(x)"],
    "sigmoid": ["torch.sigmoid(x)", "torch.special.expit(x)", f"{F}.sigmoid(x)"],
    "logit": ["torch.logit(x)", "torch.special.logit(x)"],
    "ndtr": ["torch.special.ndtr(x)"],
    "log_ndtr": ["torch.special.log_ndtr(x)"],
    "lgamma": ["torch.lgamma(x)", "torch.special.gammaln(x)"],
    "digamma": ["torch.digamma(x)", "torch.special.digamma(x)", "torch.special.psi(x)"],
    "trigamma": ["torch.polygamma(1, x)", "torch.special.polygamma(1, x)"],
    "xlogy": ["torch.xlogy(x, y)", "torch.special.xlogy(x, y)"],
    "xlog1py": ["torch.special.xlog1py(x, y)"],
    "logaddexp": ["torch.logaddexp(x, y)"],
    "logsumexp": [
        "torch.logsumexp(z, axis)",
        "torch.special.logsumexp(z, axis)",
        "torch.logcumsumexp(z, axis).select(axis, -1)",
    ],
    "softmax": [
        "torch.softmax(z, axis)",
        "torch.special.softmax(z, axis)",
        f"{F}.softmax(z, axis)",
    ],
    "log_softmax": [
        "torch.log_softmax(z, axis)",
        "torch.special.log_softmax(z, axis)",
        f"{F}.log_softmax(z, axis)",
    ],
    "bce_with_logits": [
        f'{F}.binary_cross_entropy_with_logits(z, y, reduction="none")',
        f'{F}.multilabel_soft_margin_loss(z[:, None], y[:, None], reduction="none")',
        Binding(f'{F}.soft_margin_loss(z, 2 * y - 1, reduction="none")', accepts=is_hard_label),
    ],
    "cross_entropy": [
        f'{F}.cross_entropy(z, y, reduction="none")',
        Binding(
            f'{F}.cross_entropy(z, y.argmax(-1), reduction="none")',
            "class indices",
            accepts=is_one_hot,
        ),
        # The logits are the weights of a linear layer whose only input is 1.
        Binding(
            f"{F}.linear_cross_entropy(z.new_ones(1, 1), z.T[..., None], y.argmax(-1)[None], "
            'reduction="none")[0]',
            accepts=is_one_hot,
        ),
        Binding(
            f'{F}.linear_cross_entropy(z.new_ones(1, 1), z.T, y.argmax(-1), reduction="none", '
            "options=torch.nn.LinearCrossEntropyOptions())",
            "chunked",
            accepts=is_one_hot,
            is_unbatched=True,
        ),
    ],
    "poisson_nll": [f'{F}.poisson_nll_loss(eta, k, reduction="none")'],
    "gaussian_nll": [
        Binding(
            f'{F}.gaussian_nll_loss(mu, y, v, reduction="none")',
            shortcut=Shortcut(
                "it raises the variance to eps=1e-6", lambda dtype, point: point["v"] < 1e-6
            ),
        )
    ],
}
