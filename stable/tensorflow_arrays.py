"""The array operations of TensorFlow."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.rules import Array, Rule

# TensorFlow adds a long vector sequentially, so sums are computed in stages of short blocks.
_BLOCK_LENGTH = 64
_MAX_LENGTH = 2**30  # assumed for a length that is unknown while tracing


class TensorFlowArrays(ArrayBackend):
    """Operations that compute the value of a rule without registering its Jacobians."""

    flushes_subnormals = True
    exp, expm1, log, log1p = map(staticmethod, (tf.exp, tf.math.expm1, tf.math.log, tf.math.log1p))
    sqrt, floor, sign, isnan = map(staticmethod, (tf.sqrt, tf.floor, tf.sign, tf.math.is_nan))
    maximum, minimum, erfc = map(staticmethod, (tf.maximum, tf.minimum, tf.math.erfc))

    @staticmethod
    def stop_gradient(x: Array) -> Array:
        with record.stop_recording():
            return tf.stop_gradient(x)

    def apply(self, rule: Rule, *arguments: Array) -> Array:
        return rule.value(self, *arguments)

    def get_dtype(self, x: Any) -> str | None:
        return str(tf.as_dtype(x.dtype).name) if hasattr(x, "dtype") else None

    def convert(self, arguments: Sequence[Any], dtype: str) -> Sequence[Array]:
        arrays = [tf.cast(tf.convert_to_tensor(x, dtype_hint=dtype), dtype) for x in arguments]
        if len(arrays) == 1:
            return arrays
        a, b = arrays
        if a.shape.is_fully_defined() and a.shape == b.shape:
            return arrays
        shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
        static = tf.broadcast_static_shape(a.shape, b.shape)
        return [tf.ensure_shape(tf.broadcast_to(x, shape), static) for x in arrays]

    @staticmethod
    def where(condition: Array, a: Array, b: Array) -> Array:
        dtype = (a if tf.is_tensor(a) else b).dtype
        return tf.where(condition, tf.convert_to_tensor(a, dtype), tf.convert_to_tensor(b, dtype))

    @staticmethod
    def moveaxis(x: Array, source: int, destination: int) -> Array:
        axes = list(range(len(x.shape)))
        axes.insert(destination % len(axes), axes.pop(source))
        return tf.transpose(x, axes)

    def clip(self, x: Array, low: float | None = None, high: float | None = None) -> Array:
        x = x if low is None else self.where(x < low, low, x)
        return x if high is None else self.where(x > high, high, x)

    def max(self, x: Array) -> Array:
        return tf.reduce_max(x, -1, keepdims=True)

    def sum(self, x: Array) -> Array:
        for _ in range(_count_stages(x)):
            *leading, length = get_dynamic_shape(x)
            padded = tf.pad(x, [[0, 0]] * len(leading) + [[0, -length % _BLOCK_LENGTH]])
            x = tf.reduce_sum(
                tf.reshape(padded, [*leading, -(-length // _BLOCK_LENGTH), _BLOCK_LENGTH]), -1
            )
        return tf.reduce_sum(x, -1, keepdims=True)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        *leading, length = get_dynamic_shape(like)
        lengths = [length]
        for _ in range(_count_stages(like)):
            lengths.append(-(-lengths[-1] // _BLOCK_LENGTH))
        blocks = lengths.pop()
        x = tf.broadcast_to(x, [*leading, blocks])
        for length in reversed(lengths):
            x = tf.broadcast_to(tf.expand_dims(x, -1), [*leading, blocks, _BLOCK_LENGTH])
            x, blocks = tf.reshape(x, [*leading, blocks * _BLOCK_LENGTH])[..., :length], length
        return x

    def sum_others(self, x: Array) -> Array:
        return tf.cumsum(x, -1, exclusive=True) + tf.cumsum(x, -1, exclusive=True, reverse=True)

    def take(self, x: Array, index: Array) -> Array:
        return tf.gather(x, tf.cast(index, tf.int32), axis=-1, batch_dims=len(x.shape) - 1)

    def put(self, x: Array, index: Array, value: Array) -> Array:
        return self.where(tf.range(get_dynamic_shape(x)[-1]) == tf.cast(index, tf.int32), value, x)

    def get_length(self, x: Array) -> Any:
        return tf.cast(get_dynamic_shape(x)[-1], x.dtype)

    def squeeze(self, x: Array) -> Array:
        return tf.squeeze(x, -1)

    def sum_all(self, x: Array) -> Array:
        return self.sum(tf.reshape(x, [-1]))[0]


def get_dynamic_shape(x: Array) -> list[Any]:
    """Return the shape of `x`, with a tensor for each length that is unknown while tracing."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _count_stages(x: Array) -> int:
    """Return the number of blockwise stages in the sum of a vector of `x`."""
    length = _MAX_LENGTH if x.shape[-1] is None else x.shape[-1]
    return math.ceil(math.log2(max(length, 2)) / math.log2(_BLOCK_LENGTH)) - 1
