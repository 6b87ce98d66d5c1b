"""The stable functions for JAX. Like those of `jax.nn`, each is compiled as a whole."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.functions import DropInFunctions, create_function
from cumulant.stable.core.rules import Array, Formula, Rule

# Up to this length, XLA's reductions on the CPU cost more than the arithmetic.
_MAX_UNROLLED_LENGTH = 12
_STATIC_PARAMETERS = ("axis", "keepdims", "ignore_index", "label_smoothing", "reduction")


def _reduce_vectors(operation: Formula, reduction: Formula, x: Array) -> Array:
    """Return `reduction` along the last axis of `x`, or for short vectors `operation` unrolled."""
    length = x.shape[-1]
    if not isinstance(length, int) or not 0 < length <= _MAX_UNROLLED_LENGTH or _is_sharded(x):
        return reduction(x, -1, keepdims=True)
    columns = (jax.lax.slice_in_dim(x, k, k + 1, axis=-1) for k in range(length))
    return functools.reduce(operation, columns)


def _is_sharded(x: Array) -> bool:
    """Return whether `x` has explicit sharding along any axis."""
    return hasattr(jax, "typeof") and any(jax.typeof(x).sharding.spec)


# Not jax.custom_jvp, whose rule is lost inside lax.scan at the second order, and which cannot say
# how a rule that is applied to tangents is transposed. The class has moved between releases.
_PRIMITIVE = type(jax.lax.mul_p)("cumulant_rule")


def _compute_value(*arguments: Array, rule: Rule) -> Array:
    return rule.value(_JAX, *arguments)


def _infer_type(first: Any, *_: Any, rule: Rule) -> Any:
    """Return the abstract value of `rule`, given that of its `first` argument."""
    if rule.structure != "reduction":
        return first
    return jax.make_jaxpr(lambda x: x.sum(-1, keepdims=True))(first).out_avals[0]


def _compute_jvp(
    arguments: Sequence[Array], seeds: Sequence[Array], *, rule: Rule
) -> tuple[Array, Array]:
    out = _PRIMITIVE.bind(*arguments, rule=rule)
    seeds = [None if isinstance(seed, ad.Zero) else seed for seed in seeds]
    return out, rule.compute_tangent(_JAX, seeds, out, *arguments)


def _transpose_rule(seed: Array, *arguments: Array, rule: Rule) -> list[Array]:
    """Return the cotangents for `seed`, where `rule` is linear in one of its `arguments`."""
    seed = ad.instantiate_zeros(seed)
    return [
        jacobian.backward(_JAX, seed, None, *arguments)
        if jacobian and ad.is_undefined_primal(x)
        else None
        for jacobian, x in zip(rule.jacobians, arguments, strict=True)
    ]


def _batch_rule(
    arguments: Sequence[Array], dims: Sequence[Any], *, rule: Rule
) -> tuple[Array, int]:
    pairs = list(zip(arguments, dims, strict=True))
    size = next(x.shape[dim] for x, dim in pairs if dim is not None)
    return _PRIMITIVE.bind(*(batching.bdim_at_front(*pair, size) for pair in pairs), rule=rule), 0


_PRIMITIVE.def_impl(_compute_value)
_PRIMITIVE.def_abstract_eval(_infer_type)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_compute_value, multiple_results=False))
ad.primitive_jvps[_PRIMITIVE], ad.primitive_transposes[_PRIMITIVE] = _compute_jvp, _transpose_rule
batching.primitive_batchers[_PRIMITIVE] = _batch_rule


class _JaxArrays(ArrayBackend):
    flushes_subnormals = True
    exp, expm1, log, log1p = map(staticmethod, (jnp.exp, jnp.expm1, jnp.log, jnp.log1p))
    sqrt, floor, sign, isnan = map(staticmethod, (jnp.sqrt, jnp.floor, jnp.sign, jnp.isnan))
    maximum, minimum = staticmethod(jnp.maximum), staticmethod(jnp.minimum)
    where, moveaxis = staticmethod(jnp.where), staticmethod(jnp.moveaxis)
    erfc, stop_gradient = map(staticmethod, (jax.lax.erfc, jax.lax.stop_gradient))

    def apply(self, rule: Rule, *arguments: Array) -> Array:
        return _PRIMITIVE.bind(*arguments, rule=rule)

    def get_dtype(self, x: Any) -> str | None:
        is_python_number = getattr(x, "weak_type", False) and not x.ndim
        return str(x.dtype) if hasattr(x, "dtype") and not is_python_number else None

    def get_default_dtype(self) -> str:
        return str(jnp.result_type(float))

    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        arrays = [jnp.asarray(x, dtype) for x in arguments]
        if len(arrays) == 1:
            return arrays
        return [self.match_sharding(x, sum(arrays)) for x in arrays]

    def match_sharding(self, x: Array, other: Array) -> Array:
        # The subtraction also broadcasts. XLA removes it.
        return x - jnp.zeros_like(other)

    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        return jnp.clip(x, low, high)

    def max(self, x: Array) -> Array:
        return _reduce_vectors(jax.lax.max, jnp.max, x)

    def sum(self, x: Array) -> Array:
        return _reduce_vectors(jax.lax.add, jnp.sum, x)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        return x * jnp.ones_like(like)

    def take(self, x: Array, index: Array) -> Array:
        if _is_sharded(x) or _is_sharded(index):  # the sharding of a gather is ambiguous
            return self.sum(jnp.where(_select_class(x, index), x, 0))
        index = index.astype("int32")
        return x[index] if x.ndim == 1 else jnp.take_along_axis(x, index, -1, mode="clip")

    def put(self, x: Array, index: Array, value: Array) -> Array:
        return jnp.where(_select_class(x, index), value, x)

    def sum_others(self, x: Array) -> Array:
        zero, last = jnp.zeros_like(x[..., :1]), x.ndim - 1
        before = jax.lax.cumsum(jnp.concatenate([zero, x[..., :-1]], last), last)
        return before + jax.lax.cumsum(jnp.concatenate([x[..., 1:], zero], last), last, True)


def _select_class(x: Array, index: Array) -> Array:
    """Return the mask of the entry at `index` in each vector of `x`."""
    return jnp.arange(x.shape[-1], dtype="int32") == index.astype("int32")


def _compile(method: Callable[..., Array]) -> Any:
    """Return `method` under `jax.jit`, with its options static."""
    names = [name for name in inspect.signature(method).parameters if name in _STATIC_PARAMETERS]
    return jax.jit(create_function(method, __name__), static_argnames=names)


_JAX = _JaxArrays()
_FUNCTIONS = DropInFunctions(_JAX)

softplus = _compile(_FUNCTIONS.softplus)
log_sigmoid = _compile(_FUNCTIONS.log_sigmoid)
sigmoid = _compile(_FUNCTIONS.sigmoid)
log1mexp = _compile(_FUNCTIONS.log1mexp)
logaddexp = _compile(_FUNCTIONS.logaddexp)
logsumexp = _compile(_FUNCTIONS.logsumexp)
softmax = _compile(_FUNCTIONS.softmax)
log_softmax = _compile(_FUNCTIONS.log_softmax)
ndtr = _compile(_FUNCTIONS.ndtr)
log_ndtr = _compile(_FUNCTIONS.log_ndtr)
log_beta = _compile(_FUNCTIONS.log_beta)
log_multibeta = _compile(_FUNCTIONS.log_multibeta)
bce_with_logits = _compile(_FUNCTIONS.bce_with_logits)
cross_entropy = _compile(_FUNCTIONS.cross_entropy)
probit_nll = _compile(_FUNCTIONS.probit_nll)
categorical_entropy = _compile(_FUNCTIONS.categorical_entropy)
categorical_kl = _compile(_FUNCTIONS.categorical_kl)
