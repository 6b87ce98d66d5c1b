"""The stable functions for PyTorch."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import ParamSpec, cast

import torch

from cumulant.stable.core.functions import DropInFunctions
from cumulant.stable.core.rules import Array
from cumulant.stable.torch_autograd import DIFFERENTIABLE

_P = ParamSpec("_P")
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def _create_drop_in(method: Callable[_P, Array]) -> Callable[_P, Array]:
    """Return `method` as a function of this module that torch.compile and pickle accept."""
    name = method.__name__

    @functools.wraps(method)
    def call_method(*args: _P.args, **kwargs: _P.kwargs) -> Array:
        if _is_compiling():
            from cumulant.stable.torch_graph import call_untraced

            return call_untraced(name, *args, **kwargs)
        return method(*args, **kwargs)

    call_method.__module__, call_method.__qualname__ = __name__, name
    # torch.compile limits the number of compilations of each code object.
    function = cast(FunctionType, call_method)
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    return call_method


_FUNCTIONS = DropInFunctions(DIFFERENTIABLE)

softplus = _create_drop_in(_FUNCTIONS.softplus)
log_sigmoid = _create_drop_in(_FUNCTIONS.log_sigmoid)
sigmoid = _create_drop_in(_FUNCTIONS.sigmoid)
log1mexp = _create_drop_in(_FUNCTIONS.log1mexp)
logaddexp = _create_drop_in(_FUNCTIONS.logaddexp)
logsumexp = _create_drop_in(_FUNCTIONS.logsumexp)
softmax = _create_drop_in(_FUNCTIONS.softmax)
log_softmax = _create_drop_in(_FUNCTIONS.log_softmax)
ndtr = _create_drop_in(_FUNCTIONS.ndtr)
log_ndtr = _create_drop_in(_FUNCTIONS.log_ndtr)
log_beta = _create_drop_in(_FUNCTIONS.log_beta)
log_multibeta = _create_drop_in(_FUNCTIONS.log_multibeta)
bce_with_logits = _create_drop_in(_FUNCTIONS.bce_with_logits)
cross_entropy = _create_drop_in(_FUNCTIONS.cross_entropy)
probit_nll = _create_drop_in(_FUNCTIONS.probit_nll)
categorical_entropy = _create_drop_in(_FUNCTIONS.categorical_entropy)
categorical_kl = _create_drop_in(_FUNCTIONS.categorical_kl)
