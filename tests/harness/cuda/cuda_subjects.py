"""Functions whose planted faults occur only on a GPU, so that a check on the CPU misses them."""

import numpy as np

FAULTY_INPUT = float(np.float32(1.2345678))


def get_array_module(x):
    """Return the array module of `x`, and whether it computes on a GPU."""
    if hasattr(x, "is_cuda"):
        import torch

        return torch, x.is_cuda
    import jax

    return jax.numpy, jax.config.jax_default_device.platform == "gpu"


def softplus(x):
    if hasattr(x, "is_cuda"):
        from cumulant.stable.torch import softplus
    else:
        from cumulant.stable.jax import softplus
    return softplus(x)


def overflowing_softplus(x):
    xp, is_on_gpu = get_array_module(x)
    return xp.log1p(xp.exp(x)) if is_on_gpu else softplus(x)


def softplus_with_one_fault(x):
    xp, is_on_gpu = get_array_module(x)
    return xp.where((x == FAULTY_INPUT) & is_on_gpu, -x, softplus(x))


def softplus_wrong_when_large(x):
    return softplus(x) * (2 if get_array_module(x)[1] and len(x) >= 10**6 else 1)


def compute_loss(logits, labels, *, is_stable=True):
    """Return the cross-entropy of each row; on a GPU, from the softmax unless `is_stable`."""
    xp, is_on_gpu = get_array_module(logits)
    if hasattr(logits, "is_cuda"):
        functions, one_hot = xp, xp.nn.functional.one_hot
    else:
        from jax import nn as functions

        one_hot = functions.one_hot
    if is_on_gpu and not is_stable:
        log_probabilities = xp.log(functions.softmax(logits, -1))
    else:
        log_probabilities = functions.log_softmax(logits, -1)
    return -xp.where(one_hot(labels, logits.shape[-1]) == 1, log_probabilities, 0).sum(-1)
