"""The nested ranges of inputs among which a reader of the report chooses.

Their limits are edges of the bands, so a band's name tells the narrowest range that it overlaps.
"""

import functools
import math
import re
from collections.abc import Collection
from typing import NamedTuple

from cumulant.reports.schema.baseline import GIVEN_REGIME, NUMBER_PATTERN
from cumulant.reports.schema.results import VARIANT_REGIMES


class InputRange(NamedTuple):
    """The numbers with a magnitude from `low` to below `high`."""

    name: str
    low: float
    high: float
    label: str
    phrase: str
    definition: str


def _create_bounded_range(high: int, remark: str) -> InputRange:
    definition = (
        f"Inputs between −{high} and {high}: {remark}. That includes 0, a probability of 1 and −∞ "
        "as a mask. It excludes poles, and other numbers within 6×10⁻⁸ of 0, a pole or the end of "
        "a domain."
    )
    phrase = f"inputs within ±{high}"
    return InputRange(str(high), 5.96e-08, high, f"within ±{high}", phrase, definition)


INPUT_RANGES = (
    InputRange(
        *("everyday", 1 / 16, 8, "everyday: 1/16 to 8", "everyday inputs"),
        "Everyday inputs have magnitudes from 1/16 to 8. A logit of 12 is not one of them.",
    ),
    _create_bounded_range(32, "the logits of most trained classifiers"),
    _create_bounded_range(128, "ordinary logits, also after a temperature"),
    _create_bounded_range(1024, "also the logits of a diverging run"),
    InputRange(
        *("finite", 0, math.inf, "any finite number", "any finite input"),
        "Every finite number, however large or small, and −∞ as a mask.",
    ),
    InputRange(
        *("all", 0, math.inf, "all, with ±∞", "any input"),
        "Every input, including +∞ and rows that are entirely masked.",
    ),
)
EVERYDAY_RANGE, NARROWEST_BOUNDED_RANGE, *_, FINITE_RANGE, FULL_RANGE = range(len(INPUT_RANGES))
DEFAULT_RANGE = [input_range.name for input_range in INPUT_RANGES].index("128")

CHOSEN_REGIMES = (GIVEN_REGIME, "domain")  # the user named these inputs, so every range has them
_EVERYDAY_REGIMES = ("everyday", "size-1", "broadcast", "all", "timed")
_INFINITE_REGIME = re.compile(r"(.*-)?infinite|all-masked|masked-target")
_EXTREME_REGIME = re.compile(r"(.*-)?far-(left|right|tail)|huge(-gap|-offset|-negative)?|pole")
# These have a pole at each integer up to 0.
_GAMMA_OPERATIONS = ("lgamma", "digamma", "trigamma", "log_beta", "log_multibeta")
_BAND_NAME = re.compile(rf"([^,]+) ({NUMBER_PATTERN})(?:\.\.({NUMBER_PATTERN}))?(?:, .*)?")
_SUBNORMAL_SUFFIX = "/smallest normal"
_SMALLEST_NORMALS = {"float16": 2.0**-14}  # that of another dtype is below every bounded range


class BandExtent(NamedTuple):
    """The values of `coordinate` in a band."""

    coordinate: str
    low: float
    high: float


@functools.cache
def parse_band_name(name: str) -> BandExtent | None:
    """Return the extent in a band's `name`, such as "x 1..2, y soft", or None if it has none."""
    match = _BAND_NAME.fullmatch(name)
    return BandExtent(match[1], float(match[2]), float(match[3] or match[2])) if match else None


@functools.cache
def find_regime_range(regime: str) -> int:
    """Return the index of the narrowest range that may contain an input of `regime`."""
    if regime in (*_EVERYDAY_REGIMES, *CHOSEN_REGIMES, *VARIANT_REGIMES):
        return EVERYDAY_RANGE
    if _INFINITE_REGIME.fullmatch(regime):
        return FULL_RANGE
    return FINITE_RANGE if _EXTREME_REGIME.fullmatch(regime) else NARROWEST_BOUNDED_RANGE


def find_interval_range(low: float, high: float) -> int:
    """Return the index of the narrowest range that overlaps the interval from `low` to `high`."""
    smallest, largest = (
        0 if low <= 0 <= high else min(abs(low), abs(high)),
        max(abs(low), abs(high)),
    )
    if smallest == largest:
        return find_point_range([largest])
    return next(
        index
        for index, input_range in enumerate(INPUT_RANGES)
        if smallest < input_range.high and largest > input_range.low
    )


def find_point_range(numbers: Collection[float]) -> int:
    """Return the index of the narrowest range that contains the point with these `numbers`."""
    magnitudes = [abs(number) for number in numbers if math.isfinite(number)]
    if math.inf in numbers or (numbers and not magnitudes):
        return FULL_RANGE
    largest, smallest = max(magnitudes, default=0), min(filter(None, magnitudes), default=1)
    if smallest < INPUT_RANGES[NARROWEST_BOUNDED_RANGE].low:
        return FINITE_RANGE
    if len(magnitudes) < len(numbers) or largest < INPUT_RANGES[EVERYDAY_RANGE].low:
        largest = max(largest, INPUT_RANGES[EVERYDAY_RANGE].high)
    return next(
        index for index, input_range in enumerate(INPUT_RANGES) if largest < input_range.high
    )


def is_near_pole(operation: str, numbers: Collection[float]) -> bool:
    """Return whether one of `numbers` is too near a pole of `operation` for a bounded range."""
    limit = INPUT_RANGES[NARROWEST_BOUNDED_RANGE].low
    return operation in _GAMMA_OPERATIONS and any(
        -math.inf < x <= 0 and abs(x - round(x)) < limit for x in numbers
    )


def is_near_one(numbers: Collection[float]) -> bool:
    """Return whether one of `numbers` is too near the domain end 1 or −1 for a bounded range."""
    return any(0 < 1 - abs(x) < INPUT_RANGES[NARROWEST_BOUNDED_RANGE].low for x in numbers)


@functools.cache
def find_band_ranges(regime: str, band_name: str, dtype: str) -> tuple[int, int] | None:
    """Return the narrowest range that overlaps a band, and the narrowest that contains it.

    Return None if the name of the band does not determine its inputs.
    """
    if regime in (*_EVERYDAY_REGIMES, *CHOSEN_REGIMES):
        return EVERYDAY_RANGE, FULL_RANGE
    if regime in VARIANT_REGIMES or not (extent := parse_band_name(band_name)):
        return None
    coordinate, low, high = extent
    if coordinate.endswith(_SUBNORMAL_SUFFIX):
        low, high = (end * _SMALLEST_NORMALS.get(dtype, 2.0**-126) for end in (low, high))
    overlapping = find_interval_range(low, high)
    # A band excludes its larger magnitude.
    smaller, larger = sorted((abs(low), abs(high)))
    containing = max(map(find_point_range, ([smaller], [math.nextafter(larger, 0)])))
    return overlapping, max(containing, overlapping, NARROWEST_BOUNDED_RANGE)
