"""Softplus with planted faults. Workers import this, so frameworks are imported on demand."""

import os
import time
from pathlib import Path

import numpy as np

FAULTY_INPUT = float(np.float32(1.2345678))


def accurate_softplus(x):
    return np.logaddexp(0, x.astype(np.float64)).astype(x.dtype)


def softplus_with_one_fault(x):
    return np.where(
        x == FAULTY_INPUT, accurate_softplus(x) * np.float32(1 + 2**-18), accurate_softplus(x)
    )


def softplus_with_noise(x):
    """Errors of every size up to twice the limit, with a NaN or a wrong sign now and then."""
    noise = x.view(np.uint32) * np.uint32(2654435761) >> 16
    result = (accurate_softplus(x).view(np.int32) + (noise % 96).astype(np.int32) - 48).view(
        np.float32
    )
    return np.where(noise == 7, np.float32("nan"), np.where(noise % 5000 == 1, -result, result))


def softplus_with_sparse_faults(x):
    return np.where(x.view(np.uint32) % 10007 == 0, -x, accurate_softplus(x))


def naive_softplus(x):
    return np.log(1 + np.exp(x))


def raise_above_two(x):
    if (x > 2).any():
        raise ValueError("too large")
    return accurate_softplus(x)


def return_float16(x):
    return accurate_softplus(x).astype(np.float16)


def overwrite_input(x):
    x[:] = accurate_softplus(x)
    return x


def abort_above_two(x):
    if (x > 2).any():
        os.abort()
    return accurate_softplus(x)


def block_from_four(x):
    """Block on inputs from 4 while a file named `hold` exists. A file `rebuilt` fixes the fault."""
    while x[0] >= 4 and Path("hold").exists():
        Path("held").write_text(str(os.getppid()))
        time.sleep(0.02)
    return accurate_softplus(x) if Path("rebuilt").exists() else softplus_with_sparse_faults(x)


def softplus_with_one_cut_gradient(x):
    """Its value is right everywhere, and its gradient is cut at one input."""
    import torch

    from cumulant.stable.torch import softplus

    return softplus(torch.where(x == FAULTY_INPUT, x.detach(), x))


def once_differentiable_softplus(x):
    import torch

    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.nn.functional.softplus(x)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return gradient * torch.sigmoid(ctx.saved_tensors[0])

    return Softplus.apply(x)


def softplus_with_every_fault(x):
    """In torch or JAX: scattered errors, NaNs, a constant range and one cut gradient, on [1, 2]."""
    if hasattr(x, "detach"):
        import torch as xp

        constant = x.detach()
    else:
        import jax
        import jax.numpy as xp

        constant = jax.lax.stop_gradient(x)
    bits = constant.view(xp.int32)
    result = xp.log1p(xp.exp(xp.where(x == FAULTY_INPUT, constant, x)))
    result = xp.where((bits % 1009 == 0) & (x < 1.22), result * (1 + 2**-16), result)
    result = xp.where((x > 1.25) & (x < 1.26), 1.5, result)
    return xp.where(((x > 1.27) & (x < 1.28)) | (x == 1.296875), xp.nan, result)


_last_output = []


def softplus_into_one_buffer(x):
    import torch

    if not _last_output or _last_output[0].shape != x.shape:
        _last_output[:] = [torch.empty_like(x)]
    return _last_output[0].copy_(torch.nn.functional.softplus(x.detach()))
