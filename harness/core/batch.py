"""Points of one shape, which a framework can take in the same calls."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.core.modes import Layout
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import MAX_ORDER, Operation
from cumulant.reference.core.regimes import Point
from cumulant.reports.analysis.findings import compute_rarity

Ints: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

# One length for nearly every call, as each new shape costs a compilation. It is not a multiple
# of 16, so a call uses both the vector lanes and the scalar tail.
ROW_COUNT = 1000


class BandKey(NamedTuple):
    """The regime and the band of a point."""

    regime: str
    band: str


@dataclass(frozen=True, eq=False)
class Batch:
    """Points of `operation` in `dtype`, and how a subject is to be called on them."""

    operation: Operation
    dtype: FloatFormat
    arguments: tuple[Floats, ...]  # a row for each point, rounded to the dtype
    band_keys: Sequence[BandKey]
    counts: tuple[int, ...]  # how often each entry of a vector is repeated
    row_count: int = ROW_COUNT  # in each call
    layouts: tuple[Layout, ...] = (Layout.PLAIN,)
    max_order: int = MAX_ORDER
    includes_drop_ins: bool = True
    timing_inputs: tuple[float, ...] = ()  # as in `Regime`
    shape_variants: str = "none"  # as in `Profile`

    def __len__(self) -> int:
        return len(self.band_keys)

    @property
    def length(self) -> int:
        """The number of entries of a vector, with a repeated one counted once."""
        return len(self.counts)

    @property
    def is_long(self) -> bool:
        """Whether a vector has repeated entries."""
        return max(self.counts) > 1

    def get_point(self, index: int) -> Point:
        """Return the arguments of the point at `index`, as floats and lists."""
        return tuple(argument[index].tolist() for argument in self.arguments)

    def format_point(self, index: int) -> str:
        """Return the point at `index` as text, such as "x=1.5, y=2.0"."""
        pairs = zip(self.operation.argument_names, self.get_point(index), strict=True)
        return ", ".join(f"{name}={value!r}" for name, value in pairs)

    @functools.cached_property
    def flat(self) -> Floats:
        """The arguments of each point, concatenated into one row."""
        return np.column_stack(self.arguments)

    @functools.cached_property
    def keys(self) -> list[bytes]:
        """The bits of each point."""
        rows = np.ascontiguousarray(self.flat)
        keys: list[bytes] = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
        return keys

    @functools.cached_property
    def regimes(self) -> NDArray[np.str_]:
        """The regime of each point."""
        keys, indices = self.bands
        return np.array([key.regime for key in keys], dtype=np.str_)[indices]

    @functools.cached_property
    def bands(self) -> tuple[list[BandKey], Ints]:
        """The distinct band keys, and the index of each point's key among them."""
        indices = {key: index for index, key in enumerate(dict.fromkeys(self.band_keys))}
        return list(indices), np.fromiter(map(indices.get, self.band_keys), np.intp, len(self))

    def compute_complexity(self, points: Ints) -> Floats:
        """Return a score for each of `points`, which is lowest for the most readable example."""
        if (missing := points[np.isnan(self._complexity[points])]).size:
            with np.errstate(divide="ignore"):
                decades = np.abs(np.log10(np.abs(self.flat[missing])))
            tie_breaker = np.where(np.isfinite(decades), decades, 0).max(axis=1) / 400
            scores = [
                1000 * compute_rarity((row,)) + len(repr(row))
                for row in self.flat[missing].tolist()
            ]
            # −∞ is an ordinary mask among other numbers. Alone it is a limit, and a poor example.
            is_all_infinite = np.isinf(self.flat[missing]).all(axis=1)
            self._complexity[missing] = np.array(scores) + tie_breaker + 2500 * is_all_infinite
        return self._complexity[points]

    @functools.cached_property
    def _complexity(self) -> Floats:
        """The scores that are computed so far, with NaN for the rest."""
        return np.full(len(self), np.nan)


def round_points(
    operation: Operation, dtype: FloatFormat, points: Sequence[Point]
) -> tuple[Floats, ...]:
    """Return an array for each argument of `points`, rounded to `dtype`."""
    return tuple(
        dtype.round(np.array([point[index] for point in points], dtype=np.float64))
        for index in range(len(operation.arguments))
    )


def get_argument_columns(operation: Operation, length: int) -> list[slice]:
    """Return the columns of each argument in a flattened point whose vectors have `length`."""
    stops = itertools.accumulate(argument.get_width(length) for argument in operation.arguments)
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *stops])]


def split_arguments(operation: Operation, length: int, flat: Floats) -> tuple[Floats, ...]:
    """Return an array for each argument from the rows `flat`: the inverse of `Batch.flat`."""
    pairs = zip(operation.arguments, get_argument_columns(operation, length), strict=True)
    return tuple(
        flat[:, columns if argument.vector else columns.start] for argument, columns in pairs
    )
