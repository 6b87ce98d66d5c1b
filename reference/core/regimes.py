"""How a domain is divided into regimes and bands, and how a point is drawn from one.

A regime runs along one coordinate: the argument itself, a gap between logits, a ratio. Its bands
are narrow ranges of that coordinate, and the rest of a point is drawn around it. Drawing uses only
`random.random` and exactly rounded arithmetic, so it produces the same bits on every machine.
"""

import itertools
import math
import random
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from cumulant.reference.core.formats import FloatFormat

T = TypeVar("T")
Point: TypeAlias = tuple[Any, ...]
"""A float for each scalar argument and a list of floats for each vector."""

_DOUBLE, _INTEGER = struct.Struct("<d"), struct.Struct("<q")
_DOUBLE_PAIR, _INTEGER_PAIR = struct.Struct("<2d"), struct.Struct("<2q")


def _get_powers_of_two(*exponents: int) -> tuple[float, ...]:
    """Return 2 to the power of each of `exponents`."""
    return tuple(math.ldexp(1, exponent) for exponent in exponents)


COARSE_EDGES = _get_powers_of_two(
    -512, -126, -64, -24, -14, -8, -4, -2, 0, 1, 2, 3, 4, 5, 6, 7, 10, 16, 24, 32, 64, 128, 512
)
# Finest where exp, erf and related functions saturate, and where libraries switch algorithm.
FINE_EDGES = (
    *COARSE_EDGES,
    *_get_powers_of_two(-256, -96, -48, -32, -18, -11, -6, -3, -1, 12, 14, 20, 48, 96, 256),
    *(1.5, 3, 5, 6, 7, 10, 12, 14, 18, 20, 24, 28, 36, 40, 48, 56, 72, 80, 88, 96, 104, 112),
    *(192, 256, 384, 512, 640, 704, 768),
)


@dataclass(frozen=True)
class MagnitudeRange:
    """The magnitudes from `low` up to `high`, with a sign; one number if the two are equal."""

    low: float
    high: float
    sign: float = 1.0

    def __str__(self) -> str:
        ends = sorted({self.sign * self.low + 0.0, self.sign * self.high + 0.0})
        return "..".join(f"{end:.4g}" for end in ends)


def create_bands(
    low: float, high: float, signs: Sequence[float] = (1,), edges: Sequence[float] = COARSE_EDGES
) -> tuple[MagnitudeRange, ...]:
    """Return the bands from `low` to `high`, split at `edges`, for each of `signs`."""
    boundaries = sorted(map(float, {low, high, *(edge for edge in edges if low < edge < high)}))
    return tuple(
        MagnitudeRange(a, b, sign) for sign in signs for a, b in itertools.pairwise(boundaries)
    )


def create_point_bands(*values: float) -> tuple[MagnitudeRange, ...]:
    """Return a band of a single number for each of `values`."""
    return tuple(
        MagnitudeRange(abs(value), abs(value), math.copysign(1, value)) for value in values
    )


def interpolate_magnitude(low: float, high: float, fraction: float) -> float:
    """Return the double at `fraction` of those from `low` to `high`: nearly log-uniform."""
    first, last = _INTEGER_PAIR.unpack(_DOUBLE_PAIR.pack(low, high))
    value: float = _DOUBLE.unpack(_INTEGER.pack(first + int((last - first) * fraction)))[0]
    return value


def round_number(value: float) -> float:
    """Return a number near `value` that has few digits."""
    return round(value * 4) / 4 if 0.25 <= abs(value) < 10 else float(f"{value:.2g}")


class PointSampler:
    """A seeded source of the random values that complete a point."""

    def __init__(self, seed: str, dtype: FloatFormat, counts: Sequence[int]) -> None:
        self.dtype = dtype
        self.counts = counts
        self.length = len(counts)
        self.uses_round_numbers = False
        self.sample_fraction = random.Random(seed).random

    def sample_uniform(self, low: float, high: float) -> float:
        """Return a uniform number from `low` to `high`."""
        value = low + (high - low) * self.sample_fraction()
        return min(max(round(value * 4) / 4, low), high) if self.uses_round_numbers else value

    def sample_magnitude(self, low: float, high: float) -> float:
        """Return a nearly log-uniform number from `low` to `high`."""
        value = interpolate_magnitude(low, high, self.sample_fraction())
        return min(max(round_number(value), low), high) if self.uses_round_numbers else value

    def sample_option(self, options: Sequence[T]) -> T:
        """Return one of `options`, uniformly."""
        return options[int(self.sample_fraction() * len(options))]

    def sample_vector(
        self, leading: Sequence[float], sample_entry: Callable[[], float]
    ) -> list[float]:
        """Return a shuffled vector of the `leading` entries, filled up by `sample_entry`."""
        entries = [*leading, *(sample_entry() for _ in range(self.length - len(leading)))]
        return sorted(entries[: self.length], key=lambda _: self.sample_fraction())


PointBuilder: TypeAlias = Callable[[PointSampler, float], Point]


def _build_scalar_point(draw: PointSampler, x: float) -> Point:
    """Return the point whose only argument is `x`."""
    return (x,)


@dataclass(frozen=True)
class Regime:
    """Bands of one coordinate, and how to build their points. Regimes of one name share a cell."""

    name: str
    coordinate: str
    bands: tuple[MagnitudeRange, ...]
    build_point: PointBuilder = _build_scalar_point
    variant: str = ""
    # Where a function's time may grow without bound: increasing inputs at which to time it.
    timing_inputs: tuple[float, ...] = ()

    def get_band_name(self, band: MagnitudeRange) -> str:
        """Return the name of `band` in results and baselines."""
        return f"{self.coordinate} {band}" + (f", {self.variant}" if self.variant else "")


def extend_regimes(
    regimes: Iterable[Regime], variants: Mapping[str, Callable[..., Any]]
) -> tuple[Regime, ...]:
    """Return each of `regimes` with one more argument, once for each of `variants`.

    A variant is called with the sampler and the other arguments.
    """

    def extend_regime(regime: Regime, name: str) -> Regime:
        def build_point(draw: PointSampler, coordinate: float) -> Point:
            point = regime.build_point(draw, coordinate)
            return (*point, variants[name](draw, *point))

        return replace(
            regime, build_point=build_point, variant=", ".join(filter(None, (regime.variant, name)))
        )

    return tuple(extend_regime(regime, name) for regime in regimes for name in variants)


def unpack_vector_regimes(regimes: Iterable[Regime]) -> tuple[Regime, ...]:
    """Return `regimes` of one vector, adapted to take its two entries as arguments."""

    def unpack_regime(regime: Regime) -> Regime:
        return replace(regime, build_point=lambda draw, x: tuple(regime.build_point(draw, x)[0]))

    return tuple(map(unpack_regime, regimes))


BOTH_SIGNS = (-1, 1)
EVERYDAY_LOW, EVERYDAY_HIGH, TAIL_END = 1 / 16, 8.0, 1024.0


def create_subnormal_regime(coordinate: str, signs: Sequence[float] = BOTH_SIGNS) -> Regime:
    """Return the regime of subnormal values of the argument `coordinate`."""
    return Regime(
        "subnormal",
        f"{coordinate}/smallest normal",
        create_bands(2**-7, 1, signs, edges=()),
        lambda draw, fraction: (fraction * draw.dtype.smallest_normal,),
    )


def create_real_line_regimes(
    x: str = "x", signs: Sequence[float] = BOTH_SIGNS, edges: Sequence[float] = FINE_EDGES
) -> tuple[Regime, ...]:
    """Return the regimes of the argument `x` of a function that saturates in its tails."""
    sides = [("left" if sign < 0 else "right", (sign,)) for sign in signs]
    return (
        Regime("everyday", x, create_bands(EVERYDAY_LOW, EVERYDAY_HIGH, signs, edges)),
        Regime("zero", x, create_point_bands(0.0, -0.0)),
        Regime("near-zero", x, create_bands(0, EVERYDAY_LOW, signs, edges)),
        *(
            Regime(f"{side}-tail", x, create_bands(EVERYDAY_HIGH, TAIL_END, sign, edges))
            for side, sign in sides
        ),
        *(
            Regime(f"far-{side}", x, create_bands(TAIL_END, math.inf, sign, edges))
            for side, sign in sides
        ),
        Regime("infinite", x, create_point_bands(*(sign * math.inf for sign in signs))),
        create_subnormal_regime(x, signs),
    )
