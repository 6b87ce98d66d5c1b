"""The steps of a recipe. Each is a small description of a change to the example's arrays."""

import abc
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, logsumexp, softmax

from cumulant.harness.core.derivative import Arrays
from cumulant.harness.inputs.example.constraints import (
    ArrayConstraint,
    ArrayRole,
    find_class_axis,
    find_masked_entries,
)

Array: TypeAlias = NDArray[Any]
_MIN_PROBABILITY = 1e-8  # an exact 0 has recipes of its own


@dataclass(frozen=True)
class Transform(abc.ABC):
    """Changes the arrays at `indices`."""

    indices: tuple[int, ...]

    @abc.abstractmethod
    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        """Return the new entries of `array`, which is one of `values`, before their projection."""

    @abc.abstractmethod
    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        """Return a phrase for the change to `subject`. `names` has the name of each array."""


@dataclass(frozen=True)
class Scale(Transform):
    """Multiplies by `factor`. For probabilities, a factor above 1 multiplies their logits."""

    factor: float

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        if constraint.role is ArrayRole.SIMPLEX:
            logits = np.where(array > 0, self.factor * np.log(array), -np.inf)
            return _limit_probabilities(softmax(logits, constraint.axis), array)
        if constraint.role is ArrayRole.PROBABILITY and self.factor > 1:
            return _limit_probabilities(expit(self.factor * logit(array)), array)
        return np.where(find_masked_entries(array), array, self.factor * array)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} scaled by {self.factor:g}"


@dataclass(frozen=True)
class Shift(Transform):
    """Adds `offset`, or only where the array at `mask_index` equals `mask_value`."""

    offset: float
    mask_index: int | None = None
    mask_value: int = 0

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        if constraint.role is ArrayRole.PROBABILITY:
            shifted = _limit_probabilities(expit(logit(array) + self.offset), array)
        else:
            shifted = np.where(find_masked_entries(array), array, array + self.offset)
        if self.mask_index is None:
            return shifted
        mask = values[self.mask_index] == self.mask_value
        return np.where(mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim)), shifted, array)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        text = f"{subject} shifted by {self.offset:+g}"
        if self.mask_index is None:
            return text
        return f"{text} where {names[self.mask_index]} is {self.mask_value}"


@dataclass(frozen=True)
class Approach(Transform):
    """Moves towards `sign` times the array at `target_index`, to `fraction` of the distance."""

    target_index: int
    fraction: float
    sign: int = 1

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        target = self.sign * np.resize(values[self.target_index], array.shape).astype(np.float64)
        is_masked = find_masked_entries(array) | find_masked_entries(target)
        return np.where(is_masked, array, target + self.fraction * (array - target))

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        target = f"{'-' if self.sign < 0 else ''}{names[self.target_index]}"
        if not self.fraction:
            return f"{subject} equal to {target}"
        return f"{subject} {1 / self.fraction:g} times closer to {target}"


@dataclass(frozen=True)
class LabelMargin(Transform):
    """Sets the log-odds of the class that the array at `label_index` selects to `margin`."""

    label_index: int
    margin: float

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        labels = values[self.label_index]
        if (axis := find_class_axis(labels.shape, array.shape)) is not None:
            classes = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis - 1))
            is_selected = np.expand_dims(labels, axis) == classes
        elif array.ndim and np.allclose(labels.sum(-1), 1, atol=0.01):
            axis, is_selected = -1, labels == labels.max(-1, keepdims=True)
        else:  # binary targets
            logits = np.where(labels > 0, 1, -1) * (self.margin + np.tanh(array))
            return np.asarray(expit(logits) if constraint.role is ArrayRole.PROBABILITY else logits)
        is_probability = constraint.role in (ArrayRole.SIMPLEX, ArrayRole.PROBABILITY)
        logits = np.log(array) if is_probability else array
        rest = logsumexp(np.where(is_selected, -np.inf, logits), axis, keepdims=True)
        logits = np.where(is_selected & np.isfinite(rest), rest + self.margin, logits)
        return softmax(logits, axis) if is_probability else logits

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} giving {names[self.label_index]} log-odds of {self.margin:+g}"


class Region(enum.StrEnum):
    """A set of entries in each row, or of rows."""

    ALL = "all entries"
    FIRST_ROW = "the first row"
    LAST_ENTRY = "the last entry of each row"
    FIRST_HALF = "the first half of each row"
    ALL_BUT_LAST = "all but the last entry of each row"

    def select_entries(self, shape: tuple[int, ...]) -> Array:
        """Return the boolean mask of this region in an array of `shape`."""
        mask = np.zeros(shape, dtype=bool)
        if self is Region.ALL or not shape:
            mask[...] = True
        elif self is Region.FIRST_ROW:
            mask[0] = True
        elif self is Region.LAST_ENTRY:
            mask[..., -1] = True
        else:
            mask[..., : shape[-1] // 2 if self is Region.FIRST_HALF else -1] = True
        return mask


@dataclass(frozen=True)
class Fill(Transform):
    """Sets the entries in `region` to `value`."""

    value: float
    region: Region = Region.ALL

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        return np.where(self.region.select_entries(array.shape), self.value, array)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} set to {self.value:g} in {self.region}"


@dataclass(frozen=True)
class OneHot(Transform):
    """Makes the last class of each row the labelled one."""

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        return Region.LAST_ENTRY.select_entries(array.shape).astype(array.dtype)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} selecting the last class"


@dataclass(frozen=True)
class Tie(Transform):
    """Sets the entries in `region` to the maximum of their row."""

    region: Region

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        is_tied = self.region.select_entries(array.shape) & ~find_masked_entries(array)
        return np.where(is_tied, array.max(-1, keepdims=True), array)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} equal to the row maximum in {self.region}"


@dataclass(frozen=True)
class Sort(Transform):
    """Sorts each row, so that its maximum is in the last block, or the first if `is_falling`."""

    is_falling: bool

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        return np.sort(array, -1)[..., :: -1 if self.is_falling else 1]

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"{subject} {'falling' if self.is_falling else 'rising'} along each row"


@dataclass(frozen=True)
class Resample(Transform):
    """Draws other values: from the declared domain, or else like those of the example."""

    seed: int = 0

    def transform_array(self, array: Array, constraint: ArrayConstraint, values: Arrays) -> Array:
        generator = np.random.RandomState(self.seed)  # its stream is the same in every release
        if constraint.choices:
            return np.asarray(generator.choice(constraint.choices, array.shape))
        if not constraint.role.is_continuous:
            return np.roll(array, 1 + self.seed, axis=0) if array.ndim else array
        if np.isfinite(constraint.high - constraint.low):
            return np.asarray(generator.uniform(constraint.low, constraint.high, array.shape))
        noise = generator.standard_normal(array.shape)
        has_sign = constraint.low >= 0 or constraint.high <= 0
        return np.asarray(array * np.exp(noise / 2) if has_sign else array + noise)

    def describe_change(self, subject: str, names: Sequence[str]) -> str:
        return f"other values of {subject}"


def _limit_probabilities(probabilities: Array, original: Array) -> Array:
    return np.where(original > 0, np.maximum(probabilities, _MIN_PROBABILITY), 0.0)
