"""Boxes of floats around the worst points so far, which the optimizer bisects and samples.

The bits of a magnitude are read as an integer, so bisecting a box halves the number of floats in it
at every scale. Every dtype is counted in float64 ordinals. A box keeps the signs of its point.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.core.batch import Ints, Mask
from cumulant.harness.search.scores import ACCURATE, UNJUDGED
from cumulant.harness.search.space import SearchSpace
from cumulant.reference.core.formats import Floats

Ordinals: TypeAlias = NDArray[np.int64]

MAX_BOXES = 20
SAMPLES_PER_HALF = 2
_MAX_BOXES_PER_ORIGIN = 5  # so that the boxes do not all converge on one maximum
_MAX_STALL_COUNT = 3  # bisections that find no larger error, before a box is reopened
_MANTISSA_BITS = 52
# The quantiles at which a new box's radius is one float, 2⁻¹² binades, 2 and 512 binades: for an
# accurate point, whose rounding error peaks nearby, and for a fault, which can span many binades.
_SIZE_QUANTILES = (0, 0.1, 0.85, 1), (0, 0.1, 0.6, 1)
_SEVERITY_WEIGHTS = np.array([1, 4, 4, 2])  # each severity's share of the boxes


@dataclass(frozen=True)
class SearchBoxes:
    """One row for each box: its bounds `low` and `high`, and its worst point."""

    points: Floats
    severity: Ints
    scores: Floats
    low: Ordinals
    high: Ordinals
    origin: Ints  # the band that its first ancestor was drawn in; below 0 for a known witness
    stall_count: Ints

    @classmethod
    def create_from_points(cls, points: Floats, origin: Ints) -> Self:
        """Return an unjudged box of zero size around each of `points`, marked as stalled."""
        count, ordinals = len(points), get_ordinals(points)
        stall_count = np.full(count, _MAX_STALL_COUNT)
        return cls(
            points,
            np.full(count, UNJUDGED),
            np.zeros(count),
            ordinals,
            ordinals,
            origin,
            stall_count,
        )

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(*map(np.concatenate, pairs))

    @property
    def score_threshold(self) -> float:
        """The score that an accurate point must exceed to get a box."""
        scores = self.scores[self.severity == ACCURATE]
        return float(scores.min()) if len(self) == MAX_BOXES and scores.size else 0.0

    def select_worst(self) -> Self:
        """Return the worst boxes of each verdict, so that NaNs cannot displace finite errors."""
        boxes = self[self.severity != UNJUDGED]
        boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
        boxes = boxes[
            _rank_within_groups(boxes.origin * len(_SEVERITY_WEIGHTS) + boxes.severity)
            < _MAX_BOXES_PER_ORIGIN
        ]
        priority = (_rank_within_groups(boxes.severity) + 0.5) / _SEVERITY_WEIGHTS[boxes.severity]
        return boxes[np.argsort(priority, kind="stable")[:MAX_BOXES]]

    def reopen_stalled(self, space: SearchSpace) -> Self:
        """Return the boxes, with a new random size in `space` for each that has stalled."""
        random, unused_bits = space.random, _count_unused_bits(space)
        is_stalled = (self.stall_count >= _MAX_STALL_COUNT) | ~self._get_divisible_axes(space).any(
            axis=1
        )
        sizes = (
            unused_bits,
            max(_MANTISSA_BITS - 12, unused_bits),
            _MANTISSA_BITS + 1,
            _MANTISSA_BITS + 9,
        )
        quantile = random.random(len(self))
        rounding_bits, fault_bits = (
            np.interp(quantile, quantiles, sizes) for quantiles in _SIZE_QUANTILES
        )
        bits = np.where(self.severity == ACCURATE, rounding_bits, fault_bits)
        radius = (2.0 ** bits[:, None]).astype(np.int64) * space.is_variable
        ordinals, max_ordinal = (
            get_ordinals(self.points),
            get_ordinals(np.array(space.dtype.max_value)),
        )
        return replace(
            self,
            low=np.where(is_stalled[:, None], ordinals - np.minimum(radius, ordinals), self.low),
            high=np.where(
                is_stalled[:, None],
                ordinals + np.clip(max_ordinal - ordinals, 0, radius),
                self.high,
            ),
            stall_count=np.where(is_stalled, 0, self.stall_count),
        )

    def bisect_boxes(self, space: SearchSpace) -> tuple[Self, Self]:
        """Return the half of each box that contains its point, and new points in both halves."""
        random, count = space.random, len(self)
        axis = (random.random(self.points.shape) + self._get_divisible_axes(space)).argmax(axis=1)
        is_split_axis = axis[:, None] == np.arange(space.width)
        middle = self.low + (self.high - self.low) // 2
        lower = replace(
            self, high=np.where(is_split_axis, middle, self.high), stall_count=self.stall_count + 1
        )
        upper = replace(
            self, low=np.where(is_split_axis, middle, self.low), stall_count=self.stall_count + 1
        )
        halves = lower + upper
        is_above = (is_split_axis & (get_ordinals(self.points) > middle)).any(axis=1)

        rows = np.repeat(np.arange(2 * count), SAMPLES_PER_HALF)
        samples = halves[rows]
        # Most other numbers stay as they are, which keeps a tie, a zero or a mask.
        is_resampled = is_split_axis[rows % count] | (
            random.random(samples.points.shape) < 1 / space.width
        )
        drawn = random.integers(samples.low, samples.high, endpoint=True).view(np.float64)
        points = np.where(
            is_resampled & space.is_variable, np.copysign(drawn, samples.points), samples.points
        )
        containing_halves = halves[np.arange(count) + count * is_above]
        return containing_halves, replace(samples, points=space.project_points(points))

    def merge_samples(self, samples: Self) -> Self:
        """Return the worst point of each verdict in each half, from these boxes and `samples`."""
        count = len(self)
        parent = (half := np.arange(len(samples)) // SAMPLES_PER_HALF) % count
        is_improved = (samples.severity != self.severity[parent]) | (
            samples.scores > self.scores[parent]
        )
        samples = replace(samples, stall_count=np.where(is_improved, 0, samples.stall_count))
        is_upper = (self.low != samples.low[: count * SAMPLES_PER_HALF : SAMPLES_PER_HALF]).any(
            axis=1
        )
        boxes, half = self + samples, np.concatenate([np.arange(count) + count * is_upper, half])
        order = np.argsort(-boxes.scores, kind="stable")
        groups = half * (len(_SEVERITY_WEIGHTS) + 1) + boxes.severity
        return boxes[order[_rank_within_groups(groups[order]) == 0]]

    def _get_divisible_axes(self, space: SearchSpace) -> Mask:
        """Return whether each axis of each box spans several numbers of the dtype of `space`."""
        return (self.high - self.low) >> _count_unused_bits(space) > 1


def get_ordinals(values: Floats) -> Ordinals:
    """Return the bits of the magnitudes of `values` as integers."""
    return np.abs(values).view(np.int64)


def _count_unused_bits(space: SearchSpace) -> int:
    """Return how many more mantissa bits float64 has than the dtype of `space`."""
    return _MANTISSA_BITS + int(np.log2(space.dtype.eps))


def _rank_within_groups(groups: Ints) -> Ints:
    """Return, for each item of `groups`, the number of earlier items that equal it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
