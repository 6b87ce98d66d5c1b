"""The stable functions for MXNet's NDArrays: values and gradients, and no higher order."""

from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.functions import DropInFunctions
from cumulant.stable.core.rules import Array, Rule

nd = mx.nd


class _MXNetRuleFunction(mx.autograd.Function):  # type: ignore[misc]
    """A rule whose arguments are stacked. Those in `narrow_indices` have one entry per vector."""

    def __init__(self, rule: Rule, narrow_indices: Sequence[int]) -> None:
        super().__init__()
        self._rule, self._narrow_indices = rule, narrow_indices

    def forward(self, packed: Array) -> Array:
        arguments = list(packed)
        for index in self._narrow_indices:
            arguments[index] = arguments[index].slice_axis(-1, 0, 1)
        out = self._rule.value(_MXNET, *arguments)
        self.save_for_backward(out.detach() if self._rule.reads_output else None, *arguments)
        return out

    def backward(self, seed: Array) -> Array:
        with mx.autograd.pause():
            point = self.saved_tensors
            cotangents = (
                jacobian.backward(_MXNET, seed, *point) if jacobian else point[1].zeros_like()
                for jacobian in self._rule.jacobians
            )
            return nd.stack(*cotangents)


class _MXNetArrays(ArrayBackend):
    exp, expm1, log, log1p = map(staticmethod, (nd.exp, nd.expm1, nd.log, nd.log1p))
    sqrt, floor, sign = map(staticmethod, (nd.sqrt, nd.floor, nd.sign))
    stop_gradient, moveaxis = map(staticmethod, (nd.stop_gradient, nd.moveaxis))

    def apply(self, rule: Rule, *arguments: Array) -> Array:
        # As one array: MXNet leaves garbage in the gradients after one that is not required.
        shape = arguments[0].shape
        narrow_indices = [index for index, x in enumerate(arguments) if x.shape != shape]
        packed = nd.stack(*(x if x.shape == shape else x.broadcast_to(shape) for x in arguments))
        return _MXNetRuleFunction(rule, narrow_indices)(packed)

    def get_dtype(self, x: Any) -> str | None:
        return np.dtype(x.dtype).name if hasattr(x, "dtype") else None

    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        context = next((x.context for x in arguments if isinstance(x, nd.NDArray)), None)
        arrays = [
            x.astype(dtype, copy=False)
            if isinstance(x, nd.NDArray)
            else nd.array(np.atleast_1d(x), context, dtype)
            for x in arguments
        ]
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        return [x if x.shape == shape else x.broadcast_to(shape) for x in arrays]

    def convert_beside(self, x: Any, other: Array, dtype: str) -> Array:
        return self.convert((x,), dtype)[0].as_in_context(other.context)

    @staticmethod
    def where(condition: Array, a: Array, b: Array) -> Array:
        a, b = (x if isinstance(x, nd.NDArray) else nd.zeros_like(condition) + x for x in (a, b))
        return nd.where(condition, a, b)

    @staticmethod
    def isnan(x: Array) -> Array:
        return x != x

    # MXNet's own would drop a NaN.
    def maximum(self, a: Array, b: Array) -> Array:
        return self.where((a > b) + self.isnan(a), a, b)

    def minimum(self, a: Array, b: Array) -> Array:
        return -self.maximum(-a, -b)

    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        def create_bound(bound: float) -> Array:
            # MXNet cuts the last digits off a Python number, and the largest float needs them.
            return nd.array([bound], x.context, x.dtype).broadcast_to(x.shape)

        x = x if low is None else self.maximum(x, create_bound(low))
        return x if high is None else self.minimum(x, create_bound(high))

    def max(self, x: Array) -> Array:
        return x.max(-1, keepdims=True)

    def sum(self, x: Array) -> Array:
        return x.sum(-1, keepdims=True)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        return x.broadcast_like(like)

    def take(self, x: Array, index: Array) -> Array:
        return nd.take(x, index) if x.ndim == 1 else nd.pick(x, index, -1, keepdims=True)

    def put(self, x: Array, index: Array, value: Array) -> Array:
        is_selected = nd.arange(x.shape[-1], ctx=x.context, dtype=x.dtype) == index
        return self.where(is_selected, x.zeros_like() + value, x)

    def expand_dims(self, x: Array) -> Array:
        return x.expand_dims(-1)

    def squeeze(self, x: Array) -> Array:
        return x.reshape(x.shape[:-1] or 1)


_MXNET = _MXNetArrays()
_FUNCTIONS = DropInFunctions(_MXNET)

softplus = _FUNCTIONS.softplus
log_sigmoid = _FUNCTIONS.log_sigmoid
sigmoid = _FUNCTIONS.sigmoid
log1mexp = _FUNCTIONS.log1mexp
logaddexp = _FUNCTIONS.logaddexp
logsumexp = _FUNCTIONS.logsumexp
softmax = _FUNCTIONS.softmax
log_softmax = _FUNCTIONS.log_softmax
ndtr = _FUNCTIONS.ndtr
log_ndtr = _FUNCTIONS.log_ndtr
log_beta = _FUNCTIONS.log_beta
log_multibeta = _FUNCTIONS.log_multibeta
bce_with_logits = _FUNCTIONS.bce_with_logits
cross_entropy = _FUNCTIONS.cross_entropy
probit_nll = _FUNCTIONS.probit_nll
categorical_entropy = _FUNCTIONS.categorical_entropy
categorical_kl = _FUNCTIONS.categorical_kl
