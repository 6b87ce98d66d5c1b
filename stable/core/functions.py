"""The public functions: dtypes, broadcasting and axes, around the rules."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from cumulant.stable.core import beta, categorical, entropy, logistic, normal, targets
from cumulant.stable.core.arrays import ArrayBackend, get_working_dtype
from cumulant.stable.core.rules import Array, Rule

_P = ParamSpec("_P")


class DropInFunctions:
    """Each framework's module exports these methods as its functions."""

    def __init__(self, xp: ArrayBackend) -> None:
        self._xp = xp

    def softplus(self, x: Array) -> Array:
        """Return log(1 + exp x)."""
        return self._evaluate(logistic.softplus, x)

    def log_sigmoid(self, x: Array) -> Array:
        """Return −log(1 + exp(−x))."""
        return self._evaluate(logistic.log_sigmoid, x)

    def sigmoid(self, x: Array) -> Array:
        """Return 1 / (1 + exp(−x))."""
        return self._evaluate(logistic.sigmoid, x)

    def log1mexp(self, x: Array) -> Array:
        """Return log(1 − exp x), for x ≤ 0. `jax.nn.log1mexp` takes the opposite sign."""
        return self._evaluate(logistic.log1mexp, x)

    def logaddexp(self, x: Array, y: Array) -> Array:
        """Return log(exp x + exp y)."""
        return self._evaluate(logistic.logaddexp, x, y)

    def logsumexp(self, z: Array, axis: int = -1, keepdims: bool = False) -> Array:
        """Return log Σ exp z along one axis. A row of −inf gives −inf, and a gradient of 0."""
        return self._evaluate(categorical.logsumexp, z, axis=axis, squeeze=not keepdims)

    def softmax(self, z: Array, axis: int = -1) -> Array:
        """Return exp z / Σ exp z along one axis. A row of −inf gives zeros."""
        return self._evaluate(categorical.softmax, z, axis=axis)

    def log_softmax(self, z: Array, axis: int = -1) -> Array:
        """Return z − log Σ exp z along one axis. A row of −inf stays −inf."""
        return self._evaluate(categorical.log_softmax, z, axis=axis)

    def ndtr(self, x: Array) -> Array:
        """Return Φ(x), the distribution function of the standard normal."""
        return self._evaluate(normal.ndtr, x)

    def log_ndtr(self, x: Array) -> Array:
        """Return log Φ(x)."""
        return self._evaluate(normal.log_ndtr, x)

    def log_beta(self, a: Array, b: Array) -> Array:
        """Return log Γ(a) + log Γ(b) − log Γ(a + b), for a, b ≥ 0."""
        return self._evaluate(beta.log_beta, a, b)

    def log_multibeta(self, alpha: Array, axis: int = -1, keepdims: bool = False) -> Array:
        """Return Σ log Γ(α) − log Γ(Σ α) along one axis, for α ≥ 0."""
        return self._evaluate(beta.log_multibeta, alpha, axis=axis, squeeze=not keepdims)

    def bce_with_logits(self, z: Array, y: Array) -> Array:
        """Return softplus(z) − y·z for each logit z and target y, with no reduction."""
        return self._evaluate(logistic.bce_with_logits, z, target=y)

    def cross_entropy(
        self,
        z: Array,
        y: Array,
        axis: int = -1,
        keepdims: bool = False,
        *,
        weight: Array = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        reduction: str = "none",
    ) -> Array:
        """Return −Σ y·log_softmax(z) along `axis`.

        `y` contains a probability for each class, or an integer class index for each vector.
        `weight` has a factor for each class. A class index equal to `ignore_index` has a loss of
        0. `label_smoothing` is the fraction of each target that is spread over all classes.
        `reduction` is "none", "sum" or "mean". With class indices, "mean" divides by the total
        weight of those that are not ignored.
        """
        xp = self._xp
        dtype = self._get_result_dtype(categorical.cross_entropy, (z,))
        options = targets.LossOptions(
            get_working_dtype(dtype), weight, ignore_index, label_smoothing, reduction
        )
        (logits,) = xp.prepare((z,), options.dtype)
        rank = len(logits.shape)
        if _is_axis(axis, rank) and targets.is_class_index(xp, y, logits, axis):
            y = xp.convert_beside(y, logits, options.dtype)
            y = xp.expand_dims(y) if len(y.shape) < rank else self._move_to_last(y, axis)
            logits = self._move_to_last(logits, axis)
            loss, loss_weight = targets.compute_sparse_loss(xp, logits, y, options)
        else:
            arrays = xp.prepare((logits if xp.get_dtype(z) else z, y), options.dtype)
            logits, y = (self._move_to_last(x, axis) for x in arrays)
            loss, loss_weight = targets.compute_dense_loss(xp, logits, y, options)
        if reduction == "none":
            return xp.cast(self._restore_axis(loss, axis, squeeze=not keepdims), dtype)
        total = xp.sum_all(loss)
        return xp.cast(total / xp.sum_all(loss_weight) if reduction == "mean" else total, dtype)

    def probit_nll(self, m: Array, y: Array) -> Array:
        """Return −log Φ((2y − 1)·m) for each score `m` and label `y` of 0 or 1."""
        return self._evaluate(normal.probit_nll, m, target=y)

    def categorical_entropy(self, z: Array, axis: int = -1, keepdims: bool = False) -> Array:
        """Return −Σ p·log p along `axis`, for p = softmax(z). It is never negative."""
        return self._evaluate(entropy.categorical_entropy, z, axis=axis, squeeze=not keepdims)

    def categorical_kl(
        self, z_p: Array, z_q: Array, axis: int = -1, keepdims: bool = False
    ) -> Array:
        """Return Σ p·log(p / q) along `axis`, for p = softmax(z_p) and q = softmax(z_q)."""
        return self._evaluate(entropy.categorical_kl, z_p, z_q, axis=axis, squeeze=not keepdims)

    def _evaluate(
        self, rule: Rule, *arguments: Any, target: Any = ..., axis: Any = -1, squeeze: bool = False
    ) -> Array:
        """Return `rule` at `arguments` and `target`, which does not affect the result's dtype."""
        xp = self._xp
        dtype = self._get_result_dtype(rule, arguments)
        arguments = arguments if target is ... else (*arguments, target)
        arrays = xp.prepare(arguments, get_working_dtype(dtype))
        if rule.structure == "elementwise":
            return xp.apply_rounded(rule, arrays, dtype)
        result = xp.apply_rounded(rule, [self._move_to_last(x, axis) for x in arrays], dtype)
        return self._restore_axis(result, axis, squeeze)

    def _move_to_last(self, x: Array, axis: Any) -> Array:
        """Return `x` with `axis` last. Raises TypeError or ValueError if `x` has no such axis."""
        rank = len(x.shape)
        if not hasattr(axis, "__index__"):
            raise TypeError(f"axis must be one integer, not {axis!r}")
        if not _is_axis(axis, rank):
            raise ValueError(f"axis {axis} is out of range for an array of {rank} dimension(s)")
        return x if axis in (-1, rank - 1) else self._xp.moveaxis(x, axis, -1)

    def _restore_axis(self, x: Array, axis: int, squeeze: bool) -> Array:
        """Return `x` with its last axis moved to `axis`, or removed if `squeeze`."""
        if squeeze:
            return self._xp.squeeze(x)
        return x if axis in (-1, len(x.shape) - 1) else self._xp.moveaxis(x, -1, axis)

    def _get_result_dtype(self, rule: Rule, arguments: Sequence[Any]) -> str:
        """Return the dtype of `rule` at `arguments`. Raises TypeError for a complex argument."""
        dtypes = {self._xp.get_dtype(x) or "" for x in arguments}
        if any("complex" in dtype for dtype in dtypes):
            raise TypeError("the stable functions take real arguments, not complex ones")
        floats = {dtype for dtype in dtypes if "float" in dtype} or {self._xp.get_default_dtype()}
        if len(floats) > 1 or self._xp.is_autocast(rule, arguments[0]):
            return "float64" if "float64" in floats else "float32"
        return floats.pop()


def _is_axis(axis: Any, rank: int) -> bool:
    """Return whether an array of `rank` dimensions has `axis`."""
    return hasattr(axis, "__index__") and -rank <= operator.index(axis) < rank


def create_function(method: Callable[_P, Array], module: str) -> Callable[_P, Array]:
    """Return `method` as a plain function of `module`, which pickle and Keras save by name."""

    @functools.wraps(method)
    def call_method(*args: _P.args, **kwargs: _P.kwargs) -> Array:
        return method(*args, **kwargs)

    call_method.__module__, call_method.__qualname__ = module, method.__name__
    return call_method
