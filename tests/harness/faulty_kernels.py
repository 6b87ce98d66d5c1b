"""torch functions whose backward mishandles the upstream gradient."""

import torch

from cumulant.stable import torch as stable


def create_function(compute_value, compute_gradient):
    """Return a function with the backward `compute_gradient(x, upstream)`."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return compute_value(x)

        @staticmethod
        def backward(ctx, upstream):
            return compute_gradient(*ctx.saved_tensors, upstream)

    return Kernel.apply


def create_softplus(corrupt_seed):
    """Return a softplus whose backward applies `corrupt_seed` to the upstream gradient."""
    return create_function(stable.softplus, lambda x, g: corrupt_seed(g) * stable.sigmoid(x))


def create_softmax(corrupt_seed):
    """Return a softmax whose backward applies `corrupt_seed` to the upstream gradient."""

    def compute_gradient(z, upstream):
        p, upstream = stable.softmax(z), corrupt_seed(upstream)
        return p * (upstream - (upstream * p).sum(-1, keepdim=True))

    return create_function(stable.softmax, compute_gradient)


softplus_that_ignores_the_cotangent = create_softplus(torch.ones_like)
softplus_with_faulty_branch = create_function(
    stable.softplus, lambda x, g: torch.where(x > 20, 1, g * stable.sigmoid(x))
)
