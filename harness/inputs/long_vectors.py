"""Long vectors that expose indexing faults: dropped blocks, length limits and fast paths.

A vector has seven distinct values, called levels: its first entry, the rest of its leading third,
three values that alternate from there on, one entry inside and its last entry. Each level carries
a similar share of a sum, so a kernel that omits any block has a large error.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.core.batch import BandKey, Batch
from cumulant.harness.inputs.sampler import LOG_2
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Argument, Operation, PerturbationType

_MAX_DISTINCT_LENGTH = 8  # up to this length, each entry is a level
_MAX_SET_SIZE = 16  # an argument with no more distinct values than this is limited to them
_SHARE_GRAIN = 2.0**-24  # multiples of it add up to exactly 1 in float32
_LOGIT_STEPS = (PerturbationType.LOGIT, PerturbationType.SOFTMAX_LOGIT)


class Pattern(NamedTuple):
    """The form of one point."""

    name: str
    regime: str  # the regime of short vectors that resembles it
    peak_level: int  # holds the largest entry and the label


PATTERNS = (
    Pattern("peak last", "everyday", -1),
    Pattern("leading block masked", "masked", -2),
    Pattern("peak first", "everyday", 0),
    Pattern("offset", "offset", -2),
)


class ValueLimits(NamedTuple):
    """The values that an argument may take."""

    low: float
    high: float
    members: tuple[float, ...]  # empty unless it is limited to a set

    @classmethod
    def from_values(cls, values: Floats) -> "ValueLimits":
        """Return the limits that the sample `values` suggests."""
        distinct = sorted(set(values.tolist()))
        members = tuple(distinct) if len(distinct) <= _MAX_SET_SIZE else ()
        return cls(distinct[0], distinct[-1], members)

    def contains_values(self, values: Floats) -> bool:
        """Return whether all `values` are within the limits."""
        if self.members:
            return bool(np.isin(values, self.members).all())
        return bool(self.low <= values.min() and values.max() <= self.high)


def generate_levels_source(length: int) -> str:
    """Return statements that set `levels` to the level of each of `length` entries."""
    if length <= _MAX_DISTINCT_LENGTH:
        return f"levels = np.arange({length})"
    return (
        f"levels = 2 + np.arange({length}) % 3\n"
        f"levels[:{length // 3}] = 1\n"
        f"levels[[0, {length * 5 // 8}, -1]] = 0, 5, 6"
    )


@functools.cache
def get_levels(length: int) -> NDArray[np.intp]:
    """Return the level of each of `length` entries."""
    namespace: dict[str, Any] = {"np": np}
    exec(generate_levels_source(length), namespace)
    levels: NDArray[np.intp] = namespace["levels"]
    return levels


@functools.lru_cache(maxsize=64)
def create_long_batch(
    operation: Operation,
    dtype: FloatFormat,
    length: int,
    patterns: tuple[Pattern, ...],
    limits: tuple[ValueLimits, ...],
) -> Batch | None:
    """Return a batch with a point of `length` entries for each of `patterns`.

    A point outside `limits`, which has an item for each argument, is omitted; so is one that
    `dtype` cannot hold in normal numbers. Return None if no point remains.
    """
    counts = np.bincount(get_levels(length))
    points, band_keys = [], []
    for pattern in patterns:
        point = _sample_point(operation, dtype, counts, pattern, limits)
        numbers = np.hstack(point)
        is_representable = not (dtype.is_subnormal(numbers) | np.isposinf(numbers)).any()
        if is_representable and all(map(ValueLimits.contains_values, limits, point)):
            points.append(point)
            band_keys.append(BandKey(pattern.regime, pattern.name))
    if not points:
        return None
    arguments = tuple(np.array(column) for column in zip(*points, strict=True))
    return Batch(operation, dtype, arguments, band_keys, tuple(counts.tolist()), max_order=1)


def _sample_point(
    operation: Operation,
    dtype: FloatFormat,
    counts: NDArray[np.intp],
    pattern: Pattern,
    limits: tuple[ValueLimits, ...],
) -> list[Floats]:
    """Return the levels of each argument, rounded to `dtype`."""
    # The legacy generator has the same stream in every NumPy release.
    generator = np.random.RandomState([int(counts.sum()), PATTERNS.index(pattern)])
    is_masked = np.zeros(len(counts), dtype=bool)
    if pattern.regime == "masked":
        is_masked[: min(2, len(counts) - 2)] = True
    point: list[Floats] = []
    for argument, argument_limits in zip(operation.arguments, limits, strict=True):
        if point and argument.differentiable:  # a divergence of similar members would cancel
            pattern = pattern._replace(peak_level=-1 if pattern.peak_level == 0 else 0)
        uniform = generator.uniform(0, 1, len(counts))
        if not argument.vector:
            values = np.array(4.0)  # a multinomial's trials, which its observation adds up to
        elif argument.perturbation in _LOGIT_STEPS:
            values = _sample_logits(uniform, counts, pattern, argument_limits)
            if pattern.regime == "offset":
                values += 1000 if dtype.bits == 64 else 100  # exp overflows
            if not point:
                values[is_masked] = -math.inf
        else:
            values = _sample_weights(argument, uniform, counts, pattern, argument_limits)
        point.append(dtype.round(values))
    return point


def _sample_logits(
    uniform: Floats, counts: NDArray[np.intp], pattern: Pattern, limits: ValueLimits
) -> Floats:
    """Return logits that are centred on 0, or else are scaled into `limits`."""
    logits: Floats = uniform - LOG_2 * np.frexp(counts)[1]
    logits[pattern.peak_level] = 1 + uniform[pattern.peak_level] / 2
    logits -= (logits.max() + logits.min()) / 2
    radius = logits.max()
    if limits.low > -radius or limits.high < radius:
        low = max(limits.low, min(limits.high - 2 * radius, -radius))
        high = min(limits.high, low + 2 * radius)
        logits = np.clip(low + (high - low) * (logits + radius) / (2 * radius), low, high)
    return logits


def _sample_weights(
    argument: Argument,
    uniform: Floats,
    counts: NDArray[np.intp],
    pattern: Pattern,
    limits: ValueLimits,
) -> Floats:
    """Return a label, counts, probabilities or positive numbers, as `argument` requires."""
    peak, support = pattern.peak_level, argument.support
    one_hot: Floats = np.eye(len(counts))[peak]
    is_soft = pattern.name == "peak first" and not limits.members
    if support.endpoints_only or (argument.perturbation is PerturbationType.TARGET and not is_soft):
        return one_hot
    if support.is_integer:
        return np.asarray(3 * one_hot + np.eye(len(counts))[-1])
    if support.high == 1 or argument.perturbation is PerturbationType.TARGET:
        masses = 1 + uniform + 2 * one_hot
        shares: Floats = np.rint(masses / math.fsum(masses) / counts / _SHARE_GRAIN) * _SHARE_GRAIN
        shares[peak] += 1 - math.fsum(shares * counts)
        return shares
    weights = (0.5 + 3 * uniform) * np.where(one_hot, max(counts.sum() / 16, 1), 1)
    return np.asarray(np.clip(weights, limits.low, limits.high))
