"""The targets and options of cross-entropy, with the meaning that they have in torch."""

import numbers
from dataclasses import dataclass
from typing import Any

from cumulant.stable.core.arrays import ArrayBackend
from cumulant.stable.core.categorical import compute_sparse_cross_entropy, cross_entropy
from cumulant.stable.core.rules import Array
from cumulant.stable.core.weights import create_ones

_MAX_CLASS_COUNT = 2**24  # a class index is held in a float32


@dataclass(frozen=True)
class LossOptions:
    """The keyword arguments of `cross_entropy`. `dtype` is the working dtype."""

    dtype: str
    weight: Any
    ignore_index: int
    label_smoothing: float
    reduction: str

    def __post_init__(self) -> None:
        if self.reduction not in ("none", "mean", "sum"):
            raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {self.reduction!r}")
        if not 0 <= self.label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, not {self.label_smoothing}")


def is_class_index(xp: ArrayBackend, y: Any, z: Array, axis: int) -> bool:
    """Return whether `y` contains a class index for each vector along `axis` of the logits `z`.

    Class indices are integers in the shape of `z`, with `axis` removed or of length 1. Raises
    ValueError for any other integer array of lower rank, which would broadcast as targets.
    """
    if not _is_integer(y):
        return False
    z_shape = xp.get_shape(z)
    shape = list(xp.get_shape(y if xp.get_dtype(y) else xp.convert_beside(y, z, "float32")))
    if len(shape) >= len(z_shape):
        # With a single class, an integer of the same rank is a target, as in any one-hot array.
        is_index = len(shape) == len(z_shape) and shape.pop(axis) == 1 != z_shape[axis]
        if not is_index:
            return False
    expected = list(z_shape)
    expected.pop(axis)
    if len(shape) == len(expected) and all(map(_is_same_length, shape, expected)):
        return True
    if isinstance(y, list | tuple):  # one vector of targets, such as [0, 1, 0]
        return False
    raise ValueError(
        f"the class indices y must have shape {tuple(expected)}, not {tuple(shape)}, for logits of "
        f"shape {z_shape} with the classes along axis={axis}"
    )


def _is_integer(y: Any) -> bool:
    """Return whether `y` is an integer, an integer array, or a nested list of those."""
    if isinstance(y, list | tuple):
        return all(_is_integer(entry) for entry in y)
    return isinstance(y, numbers.Integral) or "int" in str(getattr(y, "dtype", ""))


def _is_same_length(a: int | None, b: int | None) -> bool:
    """Return whether the lengths `a` and `b` can be equal. None is a symbolic length."""
    return a is None or b is None or a == b


def _convert_weight(xp: ArrayBackend, z: Array, options: LossOptions) -> Array:
    """Return `options.weight` as a vector with one entry for each class of `z`, or None."""
    if options.weight is None:
        return None
    weight = xp.convert_beside(options.weight, z, options.dtype)
    shape, class_count = xp.get_shape(weight), xp.get_shape(z)[-1]
    if len(shape) != 1 or not _is_same_length(shape[0], class_count):
        raise ValueError(
            f"weight must have shape ({class_count},), one for each class, not {shape}"
        )
    return weight


def compute_dense_loss(
    xp: ArrayBackend, z: Array, y: Array, options: LossOptions
) -> tuple[Array, Array]:
    """Return the loss of each vector for the targets `y`, and its weight in a mean."""
    weight, smoothing = _convert_weight(xp, z, options), options.label_smoothing
    if smoothing:
        y = xp.cast(y, options.dtype) * (1 - smoothing) + smoothing / xp.get_length(z)
    if weight is not None:
        y = xp.cast(y, options.dtype) * weight
    loss = xp.apply_rounded(cross_entropy, (z, y), options.dtype)
    return loss, create_ones(xp, xp.stop_gradient(loss))


def compute_sparse_loss(
    xp: ArrayBackend, z: Array, y: Array, options: LossOptions
) -> tuple[Array, Array]:
    """Return the loss of each vector for the class indices `y`, and its weight in a mean."""
    if (class_count := xp.get_shape(z)[-1] or 0) > _MAX_CLASS_COUNT:
        raise ValueError(f"class indices allow {_MAX_CLASS_COUNT} classes, not {class_count}")
    weight, smoothing = _convert_weight(xp, z, options), options.label_smoothing
    z = xp.match_sharding(z, y)
    is_ignored = y == float(options.ignore_index)
    label = xp.where(is_ignored, 0.0, y)
    # Where `take` cannot raise an error for an index out of range, the loss is NaN.
    validity = xp.where(label < xp.get_length(z), create_ones(xp, label), float("nan"))
    validity = xp.where(label < 0, float("nan"), validity)
    label_weight = validity if weight is None else validity * xp.take(weight, label)
    if smoothing:
        uniform = validity * (smoothing / xp.get_length(z))
        targets = xp.broadcast_like(uniform, z)
        targets = targets if weight is None else targets * weight
        targets = xp.put(targets, label, label_weight * (uniform + (1 - smoothing)))
        loss = xp.apply_rounded(cross_entropy, (z, targets), options.dtype)
    else:
        loss = compute_sparse_cross_entropy(xp, z, label, options.dtype)
        loss = xp.multiply_differentiably(loss, label_weight)
    return xp.where(is_ignored, 0.0, loss), xp.where(is_ignored, 0.0, label_weight)
