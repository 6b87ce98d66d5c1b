"""The stable functions for NumPy, which has values only."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.functions import DropInFunctions, create_function
from cumulant.stable.core.rules import Array, Rule


class _NumPyArrays(ArrayBackend):
    exp, expm1, log, log1p, sqrt = np.exp, np.expm1, np.log, np.log1p, np.sqrt
    floor, sign, isnan, maximum, minimum = np.floor, np.sign, np.isnan, np.maximum, np.minimum
    where, stop_gradient = staticmethod(np.where), staticmethod(np.asarray)

    @staticmethod
    def moveaxis(x: Array, source: int, destination: int) -> Array:
        return np.moveaxis(x, source, destination)

    def apply(self, rule: Rule, *arguments: Array) -> Array:
        # Before NumPy 2, arithmetic on a scalar and a Python number gives float64.
        expanded = (x[None] for x in arguments)
        with np.errstate(all="ignore"):  # the branch that is not taken may overflow
            return rule.value(self, *expanded)[0]

    def get_dtype(self, x: Any) -> str | None:
        return str(x.dtype) if hasattr(x, "dtype") else None

    def get_default_dtype(self) -> str:
        return "float64"

    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        return np.broadcast_arrays(*(np.asarray(x, dtype) for x in arguments))

    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        # Before NumPy 2, a bound near the largest float32 would widen the result.
        return np.clip(
            x, *(bound if bound is None else x.dtype.type(bound) for bound in (low, high))
        )

    def max(self, x: Array) -> Array:
        return x.max(-1, keepdims=True)

    def sum(self, x: Array) -> Array:
        return np.ascontiguousarray(x).sum(-1, keepdims=True)  # pairwise only if contiguous

    def broadcast_like(self, x: Array, like: Array) -> Array:
        return np.broadcast_to(x, like.shape)

    def take(self, x: Array, index: Array) -> Array:
        if (invalid := index[(index < 0) | (index >= x.shape[-1])]).size:
            raise IndexError(
                f"class index {invalid[0]:.0f} is out of range for {x.shape[-1]} classes"
            )
        index = index.astype(np.intp)
        return x[index] if x.ndim == 1 else np.take_along_axis(x, index, -1)

    def put(self, x: Array, index: Array, value: Array) -> Array:
        return np.where(np.arange(x.shape[-1]) == index, value, x)

    def squeeze(self, x: Array) -> Array:
        return x[..., 0]


_FUNCTIONS = DropInFunctions(_NumPyArrays())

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
cross_entropy = create_function(np.errstate(all="ignore")(_FUNCTIONS.cross_entropy), __name__)
probit_nll = _FUNCTIONS.probit_nll
categorical_entropy = _FUNCTIONS.categorical_entropy
categorical_kl = _FUNCTIONS.categorical_kl
