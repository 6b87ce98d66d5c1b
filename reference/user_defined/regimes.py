"""The domain of a user-defined operation, and the regimes into which it is divided."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cumulant.reference.core.logit_regimes import LOGIT_REGIMES
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    COARSE_EDGES,
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    FINE_EDGES,
    MagnitudeRange,
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
    create_real_line_regimes,
)

_INFINITE_REGIMES = ("masked", "all-masked", "infinite")  # a formula's arguments are finite
# Fewer than a scalar's, since a point with a vector costs many evaluations of the formula.
_VECTOR_EDGES = (*(2.0**k for k in (-512, -126, -64, -24, -8, 0, 4, 5, 6, 7, 24, 64, 128, 512)), 88)


@dataclass(frozen=True)
class DefinedDomain:
    """The domain of each number of the argument `name`: an interval, or the finite set `values`."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    values: tuple[float, ...] = ()
    is_vector: bool = False
    is_logit: bool = False

    @property
    def everyday_range(self) -> tuple[float, float]:
        """The part of the domain within ±EVERYDAY_HIGH, or else the part nearest to that."""
        low, high = max(self.low, -EVERYDAY_HIGH), min(self.high, EVERYDAY_HIGH)
        if low < high:
            return low, high
        if self.low > 0:
            return self.low, min(self.high, 2 * self.low)
        return max(self.low, 2 * self.high), self.high

    def draw_number(self, draw: PointSampler) -> float:
        """Return one of `values`, or a number in `everyday_range`."""
        return (
            draw.sample_option(self.values)
            if self.values
            else draw.sample_uniform(*self.everyday_range)
        )

    def draw_argument(self, draw: PointSampler) -> Any:
        """Return an everyday value of the argument: a number, or a list of `draw.length`."""
        if self.is_vector:
            return [self.draw_number(draw) for _ in range(draw.length)]
        return self.draw_number(draw)


def create_regimes(domains: Sequence[DefinedDomain]) -> Iterator[Regime]:
    """Yield regimes along each interval in `domains`, and where two arguments are nearly equal."""
    intervals = [position for position, domain in enumerate(domains) if not domain.values]
    edges = COARSE_EDGES if len(intervals) > 1 else FINE_EDGES
    for position in intervals:
        domain = domains[position]
        for regime in (
            _create_vector_regimes(domain)
            if domain.is_vector
            else _create_scalar_regimes(domain, edges)
        ):
            if len(intervals) > 1 and regime.name != "everyday":
                regime = replace(regime, name=f"{domain.name}-{regime.name}")
            if regime.bands:
                yield _complete_regime(regime, domains, position)
    for first, second in itertools.combinations(intervals, 2):
        if domains[first].is_vector == domains[second].is_vector:
            yield _create_close_regime(domains, first, second)


def _complete_regime(regime: Regime, domains: Sequence[DefinedDomain], position: int) -> Regime:
    """Return `regime`, of the argument at `position`, with everyday values for the others."""

    def build_point(draw: PointSampler, coordinate: float) -> Point:
        point = [domain.draw_argument(draw) for domain in domains]
        (point[position],) = regime.build_point(draw, coordinate)
        return tuple(point)

    return replace(regime, build_point=build_point)


def _create_close_regime(domains: Sequence[DefinedDomain], first: int, second: int) -> Regime:
    """Return the regime in which the arguments at `first` and `second` are nearly equal."""

    def build_point(draw: PointSampler, gap: float) -> Point:
        point = [domain.draw_argument(draw) for domain in domains]
        if domains[first].is_vector:
            point[second] = [x + gap * draw.sample_uniform(-1, 1) for x in point[first]]
        else:
            point[second] = point[first] + gap
        return tuple(point)

    bands = (*create_point_bands(0.0), *create_bands(2**-52, EVERYDAY_LOW, BOTH_SIGNS))
    return Regime("close", f"{domains[second].name}-{domains[first].name}", bands, build_point)


def _create_vector_regimes(domain: DefinedDomain) -> Iterator[Regime]:
    """Yield the regimes of a vector whose entries lie in `domain`.

    Unbounded logits get the finite regimes of softmax. Any other vector gets each regime of one
    number twice: in one entry among everyday ones, and in every entry.
    """
    if domain.is_logit and (domain.low, domain.high) == (-math.inf, math.inf):
        for regime in LOGIT_REGIMES:
            if regime.name not in _INFINITE_REGIMES:
                yield replace(regime, coordinate=f"{regime.coordinate} of {domain.name}")
        return

    def build_outlier(regime: Regime, draw: PointSampler, coordinate: float) -> Point:
        return (
            draw.sample_vector(
                regime.build_point(draw, coordinate), lambda: domain.draw_number(draw)
            ),
        )

    def build_cluster(regime: Regime, draw: PointSampler, coordinate: float) -> Point:
        def draw_entry() -> float:
            (entry,) = regime.build_point(draw, coordinate * draw.sample_uniform(0.5, 1))
            return min(max(float(entry), domain.low), domain.high)

        return (draw.sample_vector(regime.build_point(draw, coordinate), draw_entry),)

    for regime in _create_scalar_regimes(domain, _VECTOR_EDGES):
        yield replace(
            regime, build_point=functools.partial(build_outlier, regime), variant="one entry"
        )
        yield replace(
            regime, build_point=functools.partial(build_cluster, regime), variant="every entry"
        )


def _create_scalar_regimes(domain: DefinedDomain, edges: Sequence[float]) -> Iterator[Regime]:
    """Yield the regimes of one number in `domain`, with bands split at `edges`."""
    name, (low, high) = domain.name, domain.everyday_range
    for regime in create_real_line_regimes(name, edges=edges):
        if regime.name == "subnormal":
            yield regime
        elif regime.name != "infinite":
            bands = tuple(filter(None, (_clip_band(band, domain) for band in regime.bands)))
            yield replace(regime, bands=bands)
    if max(-low, high) <= EVERYDAY_LOW or low >= EVERYDAY_HIGH or high <= -EVERYDAY_HIGH:
        bands = create_bands(2**-10, 1, edges=[k / 8 for k in range(8)])
        yield Regime("everyday", f"share of {name}", bands, lambda _, s: (low + s * (high - low),))
    for end, sign in ((domain.low, 1), (domain.high, -1)):
        if end and math.isfinite(end):
            yield Regime("edge", name, create_point_bands(end))
            yield _create_near_edge_regime(name, end, sign)


def _create_near_edge_regime(name: str, end: float, sign: int) -> Regime:
    """Return the regime of `name` that approaches the domain's `end` from the side `sign`."""
    return Regime(
        "near-edge",
        f"relative distance of {name} from {end!r}",
        create_bands(2**-52, EVERYDAY_LOW),
        lambda _, distance: (end + sign * distance * abs(end),),
    )


def _clip_band(band: MagnitudeRange, domain: DefinedDomain) -> MagnitudeRange | None:
    """Return the part of `band` inside `domain`, or None if there is none."""
    nearest, furthest = sorted((band.sign * domain.low, band.sign * domain.high))
    low, high = max(band.low, nearest), min(band.high, furthest)
    is_overlapping = low < high or band.low == band.high == low == high
    return MagnitudeRange(low, high, band.sign) if is_overlapping else None
