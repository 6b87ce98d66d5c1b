"""The array operations of a framework. Arithmetic, comparisons and `abs` are Python's."""

import abc
from collections.abc import Sequence
from typing import Any

from cumulant.stable.core.rules import Array, Formula, Rule, multiply_differentiably

_MAX_FINITE = {"float32": (2 - 2.0**-23) * 2.0**127, "float64": (2 - 2.0**-52) * 2.0**1023}


def get_working_dtype(dtype: str) -> str:
    """Return the dtype in which a result of `dtype` is computed."""
    return "float64" if dtype == "float64" else "float32"


class ArrayBackend(abc.ABC):
    """The interface of the algorithms. A framework overrides a default where it has a kernel.

    A method whose name ends in an underscore may overwrite its first argument, as `+=` may.
    Reductions are along the last axis, and keep it with length 1.
    """

    flushes_subnormals = False

    exp: Formula
    expm1: Formula
    log: Formula
    log1p: Formula
    sqrt: Formula
    floor: Formula
    sign: Formula
    isnan: Formula
    maximum: Formula  # of two arrays
    minimum: Formula
    where: Formula  # either branch may be a number
    stop_gradient: Formula
    moveaxis: Formula
    erfc: Formula | None = None

    @abc.abstractmethod
    def apply(self, rule: Rule, *arguments: Array) -> Array:
        """Return the value of `rule` at `arguments`, and register its Jacobians with autodiff."""

    @abc.abstractmethod
    def get_dtype(self, x: Any) -> str | None:
        """Return the name of the dtype of `x`, or None for a Python number or list."""

    @abc.abstractmethod
    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        """Return `arguments` as arrays of `dtype`, on one device and broadcast to one shape."""

    @abc.abstractmethod
    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        """Return `x` limited to the range from `low` to `high`. NaN is preserved."""

    @abc.abstractmethod
    def max(self, x: Array) -> Array:
        """Return the maximum of each vector in `x`."""

    @abc.abstractmethod
    def sum(self, x: Array) -> Array:
        """Return the sum of each vector in `x`, with an error independent of its length."""

    @abc.abstractmethod
    def broadcast_like(self, x: Array, like: Array) -> Array:
        """Return `x` in the shape of `like`. The derivative must be as accurate as `sum`."""

    @abc.abstractmethod
    def take(self, x: Array, index: Array) -> Array:
        """Return the entry at `index` of each vector in `x`, which may be one shared vector.

        `index` contains whole numbers as floats, and its last axis has length 1.
        """

    @abc.abstractmethod
    def put(self, x: Array, index: Array, value: Array) -> Array:
        """Return `x` with `value` at `index` of each vector. See `take` for `index`."""

    def prepare(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        """Return `arguments` for `apply_rounded`, as `convert` does. Casts may be deferred."""
        return self.convert(arguments, dtype)

    def apply_rounded(self, rule: Rule, arguments: Sequence[Array], dtype: str) -> Array:
        """Return the value of `rule` at the prepared `arguments`, rounded once to `dtype`."""
        return self.cast(self.apply(rule, *arguments), dtype)

    def cast(self, x: Array, dtype: str) -> Array:
        """Return `x` in `dtype`."""
        return x if self.get_dtype(x) == dtype else self.convert((x,), dtype)[0]

    def convert_beside(self, x: Any, other: Array, dtype: str) -> Array:
        """Return `x` as an array of `dtype` in its own shape, on the device of `other`."""
        return self.convert((x,), dtype)[0]

    def match_sharding(self, x: Array, other: Array) -> Array:
        """Return `x`, distributed over the devices as its sum with `other` would be."""
        return x

    def get_default_dtype(self) -> str:
        """Return the dtype of a result whose arguments have no float dtype."""
        return "float32"

    def is_autocast(self, rule: Rule, x: Any) -> bool:
        """Return whether mixed precision requires `rule` at `x` to return at least float32."""
        return False

    def get_shape(self, x: Array) -> tuple[int | None, ...]:
        """Return the shape of `x`, with None for each length that is symbolic."""
        return tuple(length if isinstance(length, int) else None for length in x.shape)

    def get_length(self, x: Array) -> Any:
        """Return the length of the last axis of `x`, in a form that arithmetic accepts."""
        return x.shape[-1]

    def get_max_finite(self, x: Array) -> float:
        """Return the largest finite number in the dtype of `x`."""
        return _MAX_FINITE[str(self.get_dtype(x))]

    def expand_dims(self, x: Array) -> Array:
        """Return `x` with a new last axis."""
        return x[..., None]

    def squeeze(self, x: Array) -> Array:
        """Return `x` without its last axis, which has length 1."""
        return x.squeeze(-1)

    def sum_all(self, x: Array) -> Array:
        """Return the sum of all entries of `x`."""
        return x.sum()

    def sum_others(self, x: Array) -> Array:
        """Return for each entry of `x` the sum of the others. Only second derivatives use it."""
        raise NotImplementedError

    def put_(self, x: Array, index: Array, value: Array) -> Array:
        return self.put(x, index, value)

    def clip_(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        return self.clip(x, low, high)

    def multiply_(self, a: Array, b: Array) -> Array:
        return a * b

    def subtract_product(self, x: Array, a: Array, b: Array) -> Array:
        return x - a * b

    def subtract_product_(self, x: Array, a: Array, b: Array) -> Array:
        return self.subtract_product(x, a, b)

    def multiply_no_nan(self, a: Array, b: Array) -> Array:
        """Return a·b with 0·∞ = 0. A NaN in `a` or `b` is preserved."""
        return self.where(self.isnan(abs(a) + abs(b)), a * b, self.zero_nan_(a * b))

    def multiply_differentiably(self, a: Array, b: Array) -> Array:
        """Return `multiply_no_nan` as a rule, whose derivatives also have 0·∞ = 0."""
        return multiply_differentiably(self, a, b)

    def propagate_nan_(self, x: Array, finite_or_nan: Array) -> Array:
        """Return `x`, with NaN where `finite_or_nan` is NaN."""
        return self.where(self.isnan(finite_or_nan), finite_or_nan, x)

    def zero_nan_(self, x: Array) -> Array:
        return self.where(self.isnan(x), 0.0, x)

    def frac_(self, x: Array) -> Array:
        return x - self.floor(x)

    def select_by_sign(self, x: Array, if_positive: Array, otherwise: Array) -> Array:
        """Return `if_positive` where x > 0, and else `otherwise`. Both must be finite."""
        return self.where(x > 0, if_positive, otherwise)

    def evaluate_polynomial(self, coefficients: Sequence[float], x: Array) -> Array:
        """Return the polynomial at `x`. `coefficients` starts with the highest power."""
        result: Array = coefficients[0]
        for coefficient in coefficients[1:]:
            result = result * x + coefficient
        return result

    def exp_(self, x: Array) -> Array:
        return self.exp(x)

    def exp_rounded_(self, x: Array) -> Array:
        """Return exp(x) for an `x` that is already rounded, and so may be rounded once more."""
        return self.exp_(x)

    def log1m(self, x: Array) -> Array:
        """Return log(1 − x). Near −0.4, XLA's float64 log1p has an error of over 100 ULPs."""
        if self.get_dtype(x) != "float64":
            return self.log1p(-x)
        return self.where(x > 0.25, self.log(1 - x), self.log1p(-x))

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + self.exp(-x))

    def sigmoid_(self, x: Array) -> Array:
        return self.sigmoid(x)

    def softplus(self, x: Array) -> Array:
        return self.clip(x, low=0.0) + self.log1p(self.exp(-abs(x)))

    def log_sigmoid(self, x: Array) -> Array:
        return -self.softplus(-x)

    def logaddexp(self, x: Array, y: Array) -> Array:
        return self.maximum(x, y) + self.log1p(self.exp(-abs(self.zero_nan_(x - y))))
