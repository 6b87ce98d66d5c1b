"""Defines each regime of an operation as a range, from the names of its bands."""

import math
from collections import defaultdict
from collections.abc import Iterable

from cumulant.reports.analysis.input_ranges import CHOSEN_REGIMES, parse_band_name
from cumulant.reports.schema.results import VARIANT_REGIMES, Cell

_DESCRIPTIONS = {
    "tie": "equal entries",
    "near-tie": "nearly equal logits",
    "dominant": "one logit far above the others",
    "negligible": "one logit far below the others",
    "spread": "logits of both signs",
    "offset": "a common offset",
    "huge-offset": "a common offset",
    "masked": "some logits are −∞",
    "masked-target": "a class with a positive target is masked",
    "unnormalized": "targets that do not sum to 1",
    "zero-coefficient": "x = 0",
    "size-1": "an array or vector of one entry",
    "broadcast": "an input with stride 0",
    "wide": "vectors of tens of entries",
    "long": "vectors of 3,000 entries or more, with only a few distinct values",
    "cotangent": "upstream gradients other than 1",
    "tangent": "tangents other than 1",
    "size": "other array sizes",
    "padded-rows": "rows that are not contiguous",
    "rank-3": "an array with three axes",
    "given": "the points of `at`",
    "domain": "a sample of the declared `domain`",
    "pinned": "earlier witnesses",
}
_COORDINATE_NAMES = {
    "top": "largest logit",
    "lowest": "smallest logit",
    "kept": "unmasked logit",
    "outlier": "one logit",
    "largest": "largest entry",
    "smallest": "smallest entry",
}
_MAX_COORDINATE_COUNT = 3
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-15, 1e30  # a band beyond these ends at a limit of its dtype


def define_regimes(cells: Iterable[Cell]) -> dict[str, str]:
    """Return the definition of each regime of the fixed inputs in one operation's `cells`."""
    band_names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        if not cell.generated:
            band_names[cell.regime] |= dict.fromkeys(band.name for band in cell.bands)
    definitions = {regime: _define_regime(regime, names) for regime, names in band_names.items()}
    return {regime: text for regime, text in definitions.items() if text}


def _define_regime(regime: str, band_names: Iterable[str]) -> str:
    intervals: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    if regime not in (*CHOSEN_REGIMES, *VARIANT_REGIMES, "pinned", "wide", "long"):
        for extent in filter(None, map(parse_band_name, band_names)):
            intervals[extent.coordinate].append((extent.low, extent.high))
    ranges = [_format_range(*item) for item in intervals.items()][:_MAX_COORDINATE_COUNT]
    return "; ".join(filter(None, [_DESCRIPTIONS.get(regime), ", or ".join(ranges)]))


def _format_range(coordinate: str, intervals: list[tuple[float, float]]) -> str:
    """Return the extent of `coordinate` over `intervals`, as a magnitude if it has both signs."""
    name = _COORDINATE_NAMES.get(coordinate.partition(" of ")[0], coordinate).replace("-", " − ")
    ends = {end for interval in intervals for end in interval}
    if all(low == high for low, high in intervals):
        return f"{name} = {' or '.join(map(_format_number, sorted(ends)))}"
    smallest, largest = min(map(abs, ends)), max(map(abs, ends))
    smallest = 0 if smallest < _MIN_MAGNITUDE else smallest
    largest = math.inf if largest > _MAX_MAGNITUDE else largest
    if max(ends) <= 0:
        return f"{name} from {_format_number(-largest)} to {_format_number(-smallest)}"
    name = f"|{name}|" if min(ends) < 0 else name
    return f"{name} from {_format_number(smallest)} to {_format_number(largest)}"


def _format_number(number: float) -> str:
    text = f"{number + 0.0:.4g}" if abs(number) != 0.0625 else f"{number * 16:g}/16"
    return text.replace("inf", "∞").replace("-", "−", 1 if number < 0 else 0)
