"""Hypothesis strategies for the parameters of the properties.

All values are exact in the dtype. The functions are cached, so that cases share their draws.
"""

import functools
import math
from fractions import Fraction
from typing import Any

from hypothesis import strategies as st

from cumulant.harness.inputs.sampler import get_representable_bands, sample_band_point
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Argument, Operation, PerturbationType
from cumulant.reference.core.regimes import MagnitudeRange, Point, PointSampler, Regime

LENGTH = 3  # of every vector, as each new shape costs a compilation
_MODERATE = 64


@functools.cache
def generate_numbers(dtype: FloatFormat, low: float, high: float) -> st.SearchStrategy[float]:
    """Return a strategy for finite, normal numbers of `dtype` from `low` to `high`.

    Half of them are moderate, since Hypothesis favours extreme values.
    """
    low, high = max(low, -dtype.max_value), min(high, dtype.max_value)
    ranges = [(max(low, -_MODERATE), min(high, _MODERATE)), (low, high)]
    floats = st.one_of([st.floats(start, end) for start, end in ranges if start <= end])

    def round_to_normal(value: float) -> float:
        return float(dtype.round(value)) if abs(value) >= dtype.smallest_normal else 0.0

    return floats.map(round_to_normal).filter(lambda value: low <= value <= high)


@functools.cache
def generate_vectors(
    entries: st.SearchStrategy[Any], length: int = LENGTH
) -> st.SearchStrategy[list[Any]]:
    """Return a strategy for lists of `length` `entries`."""
    return st.lists(entries, min_size=length, max_size=length)


@functools.cache
def generate_points(operation: Operation, dtype: FloatFormat) -> st.SearchStrategy[Point]:
    """Return a strategy for points of `dtype` anywhere in the domain of `operation`."""
    if operation.family:
        return generate_regime_points(operation, dtype)
    return st.tuples(*(_generate_argument(argument, dtype) for argument in operation.arguments))


@functools.cache
def generate_regime_points(
    operation: Operation, dtype: FloatFormat, regimes: tuple[str, ...] = ()
) -> st.SearchStrategy[Point]:
    """Return a strategy for points of `operation` in `regimes`, or else in all of its regimes.

    The regimes build arguments that agree with each other, which filtering would rarely find.
    """
    has_matrix = any(argument.triangle for argument in operation.arguments)
    length = LENGTH - 1 if has_matrix else LENGTH
    selected = [regime for regime in operation.regimes if not regimes or regime.name in regimes]
    bands = get_representable_bands(selected, dtype)

    def create_point(
        regime_and_band: tuple[Regime, MagnitudeRange], is_exact: bool, fraction: float, seed: int
    ) -> Point:
        draw = PointSampler(str(seed), dtype, (1,) * length)
        draw.uses_round_numbers = not is_exact
        point = sample_band_point(*regime_and_band, draw, fraction)
        return tuple(dtype.round(value).tolist() for value in point)

    def is_valid(point: Point) -> bool:
        try:
            operation.check_point(point, float)
        except InputError:
            return False
        return not operation.input_filter or operation.input_filter(point)

    choices = st.sampled_from(bands), st.booleans(), st.floats(0, 1), st.integers(0, 2**16)
    return st.builds(create_point, *choices).filter(is_valid)


def _generate_argument(argument: Argument, dtype: FloatFormat) -> st.SearchStrategy[Any]:
    """Return a strategy for values of `dtype` in the support of `argument`."""
    support = argument.support
    entries = generate_numbers(
        dtype, support.low, 1 if argument.perturbation is PerturbationType.TARGET else support.high
    )
    if argument.perturbation is PerturbationType.EXACT:
        entries = entries.map(lambda value: float(round(value)))
    elif argument.perturbation is PerturbationType.TARGET:
        entries = st.sampled_from([0.0, 1.0]) | entries
    entries = entries.filter(support.contains_values)
    if argument.vector and argument.perturbation is PerturbationType.TARGET:
        return st.permutations([1.0] + [0.0] * (LENGTH - 1)) | generate_vectors(entries)
    return generate_vectors(entries) if argument.vector else entries


@functools.cache
def generate_shifted_logits(
    dtype: FloatFormat,
) -> st.SearchStrategy[tuple[list[float], list[float], float]]:
    """Return a strategy for (logits, logits + shift, shift), with an exact sum in `dtype`."""

    def shift_logits(
        sixteenths: list[float], offset: float
    ) -> tuple[list[float], list[float], float]:
        shift = float(dtype.round(float(round(offset))))
        shifted = [float(dtype.round(shift + entry / 16)) for entry in sixteenths]
        return [entry - shift for entry in shifted], shifted, shift

    def is_exact(example: tuple[list[float], list[float], float]) -> bool:
        return all(math.isfinite(entry) and dtype.round(entry) == entry for entry in example[0])

    gaps = generate_vectors(st.integers(-256, 256).map(float))
    return st.builds(shift_logits, gaps, generate_numbers(dtype, -math.inf, math.inf)).filter(
        is_exact
    )


@functools.cache
def generate_overflowing_logits(dtype: FloatFormat) -> st.SearchStrategy[list[float]]:
    """Return a strategy for logits whose exponential overflows `dtype`, but no difference does."""
    huge = generate_numbers(dtype, math.log(dtype.max_value) + 1, dtype.max_value / 4)
    others = generate_vectors(generate_numbers(dtype, -dtype.max_value / 4, dtype.max_value / 4))
    return st.builds(lambda largest, rest: [largest, *rest[1:]], huge, others).flatmap(
        st.permutations
    )


@functools.cache
def generate_left_tail(dtype: FloatFormat) -> st.SearchStrategy[float]:
    """Return a strategy for x ≤ −1 with −x²/2 in the range of `dtype`."""
    return generate_numbers(dtype, -math.sqrt(dtype.max_value), -1)


@functools.cache
def generate_concentrations(dtype: FloatFormat) -> st.SearchStrategy[float]:
    """Return a strategy for positive numbers whose log Γ can be summed in `dtype`."""
    return generate_numbers(dtype, dtype.smallest_normal, math.sqrt(dtype.max_value))


@functools.cache
def generate_incrementable_concentrations(dtype: FloatFormat) -> st.SearchStrategy[float]:
    """Return a strategy for positive numbers a such that a + 1 is exact in `dtype`."""
    candidates = generate_numbers(dtype, 0, 1 / dtype.eps).map(
        lambda a: float(dtype.round(a + 1)) - 1
    )
    return candidates.filter(lambda a: a > 0 and Fraction(a) + 1 == float(dtype.round(a + 1)))
