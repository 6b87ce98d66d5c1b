"""The regimes of a family's operations, which follow from the types of its parameters."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from cumulant.reference.core.regimes import (
    Point,
    PointSampler,
    Regime,
    create_bands,
    create_point_bands,
)
from cumulant.reference.families.family import ParameterTypes
from cumulant.reference.families.parameters import ParameterRange, ParameterType

_DISTANCES = create_bands(2**-50, 2**-4, edges=(2**-22, 2**-14, 2**-8))
_Sampler = Callable[[PointSampler, Point], Any]  # draws an observation for a member


def create_member_regimes(types: ParameterTypes) -> list[Regime]:
    """Return regimes that vary each of `types` alone, then those of the first type together."""
    varied = [
        ("everyday", [name], parameter_type.everyday) for name, parameter_type in types.items()
    ]
    for name, parameter_type in types.items():
        varied += [
            (regime.format(name), [name], span) for regime, span in parameter_type.extremes.items()
        ]
    first = next(iter(types.values()))
    if (
        len(names := [name for name, parameter_type in types.items() if parameter_type is first])
        > 1
    ):
        varied += [(regime.format("all"), names, span) for regime, span in first.extremes.items()]
    return [_create_regime(types, *arguments) for arguments in varied]


def _create_regime(
    types: ParameterTypes, regime: str, names: list[str], parameter_range: ParameterRange
) -> Regime:
    """Return a regime with the parameters `names` in `parameter_range`, and the others ordinary."""

    def build_point(draw: PointSampler, coordinate: float) -> Point:
        def sample_value(name: str) -> Any:
            if name not in names:
                return types[name].draw_ordinary(draw)
            factor = 1 if name == names[0] else draw.sample_uniform(0.5, 1)
            return parameter_range.draw_value(draw, coordinate * factor)

        return tuple(map(sample_value, types))

    coordinate_name = parameter_range.coordinate.format(" and ".join(names))
    return Regime(regime, coordinate_name, parameter_range.bands, build_point)


def generate_observation_regimes(
    types: ParameterTypes,
    observation: ParameterType,
    sample_typical: _Sampler,
    sample_ordinary: _Sampler,
) -> Iterator[Regime]:
    """Yield each member regime with a typical observation and, if extreme, an ordinary one."""

    def add_observation(regime: Regime, variant: str, sample_observation: _Sampler) -> Regime:
        def build_point(draw: PointSampler, coordinate: float) -> Point:
            member = regime.build_point(draw, coordinate)
            return (*member, sample_observation(draw, member))

        return replace(regime, build_point=build_point, variant=variant)

    for regime in create_member_regimes(types):
        yield add_observation(regime, "x typical", sample_typical)
        if regime.name != "everyday":
            yield add_observation(regime, "x ordinary", sample_ordinary)
    for name, parameter_range in observation.extremes.items():
        yield _create_regime({**types, "x": observation}, name.format("x"), ["x"], parameter_range)
    # An observation at the edge of the support, of a member for which that is no pole.
    if edge := observation.extremes.get("edge"):
        for regime in create_member_regimes(types):
            if regime.name in ("everyday", "edge", "infinite"):
                at_edge = add_observation(
                    regime, "x at the edge", lambda draw, _: _sample_band_end(edge, draw)
                )
                yield replace(at_edge, name="edge")


def _sample_band_end(parameter_range: ParameterRange, draw: PointSampler) -> Any:
    """Return the value at the lower end of a random band of `parameter_range`."""
    return parameter_range.draw_value(draw, draw.sample_option(parameter_range.bands).low)


def generate_pair_regimes(parameters: ParameterTypes, fixed: ParameterTypes) -> Iterator[Regime]:
    """Yield a divergence's regimes: two members' `parameters`, followed by the `fixed` ones."""
    types, count = {**parameters, **fixed}, len(parameters)

    def sample_ordinary(draw: PointSampler, member: Point, distance: float = 0.0) -> Point:
        return tuple(parameter_type.draw_ordinary(draw) for parameter_type in parameters.values())

    def sample_nearby(draw: PointSampler, member: Point, distance: float = 2**-7) -> Point:
        pairs = zip(parameters.values(), member[:count], strict=True)
        return tuple(
            parameter_type.draw_nearby(draw, x, distance) if distance else x
            for parameter_type, x in pairs
        )

    def create_pair_regime(
        regime: Regime, variant: str, sample_partner: Callable[..., Point], is_swapped: bool
    ) -> Regime:
        def build_point(draw: PointSampler, coordinate: float) -> Point:
            member = regime.build_point(draw, coordinate)
            first, partner = member[:count], sample_partner(draw, member)
            return (*(partner + first if is_swapped else first + partner), *member[count:])

        return replace(regime, build_point=build_point, variant=variant)

    def sample_close_pair(draw: PointSampler, distance: float) -> Point:
        member = tuple(parameter_type.draw_ordinary(draw) for parameter_type in types.values())
        return (*member[:count], *sample_nearby(draw, member, distance), *member[count:])

    partners: Mapping[str, tuple[Callable[..., Point], bool]] = {
        "of the first": (sample_ordinary, False),
        "of the second": (sample_ordinary, True),
        "of both": (sample_nearby, False),
    }
    for regime in create_member_regimes(types):
        for variant in ["of the first"] if regime.name == "everyday" else partners:
            yield create_pair_regime(regime, variant, *partners[variant])
    yield Regime("nearly-equal", "distance", _DISTANCES, sample_close_pair)
    yield Regime("equal", "distance", create_point_bands(0.0), sample_close_pair)
