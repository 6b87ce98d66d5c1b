"""Makes the page's data small, by storing repeated values once and compressing each block."""

import base64
import gzip
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

from cumulant.reports.analysis.formatting import format_short_results
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.schema.results import Cell

JsonObject: TypeAlias = dict[str, Any]


class InternTable:
    """Values that many rows share, such as their inputs. A row stores an index into `values`."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self._indices: dict[bytes, int] = {}

    def intern_value(self, value: object) -> int:
        """Return the index of `value`, which is appended if it is new."""
        index = self._indices.setdefault(msgspec.json.encode(value), len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index


def merge_release_rows(rows: Iterable[tuple[LibraryRelease, JsonObject]]) -> list[JsonObject]:
    """Return the distinct `rows` of each library, each with the indices of its `releases`."""
    merged: dict[tuple[str, bytes], JsonObject] = {}
    for release, row in rows:
        key = release.library, msgspec.json.encode(row)
        indices = merged.setdefault(key, row | {"releases": []})["releases"]
        if release.index not in indices:
            indices.append(release.index)
    return list(merged.values())


def encode_number(number: float | None, digits: int = 17) -> float | str | None:
    """Return `number` rounded to `digits`, or its JavaScript name if JSON cannot represent it."""
    if number is None or math.isfinite(number):
        return number and float(f"{number:.{digits}g}")
    return {"inf": "Infinity", "-inf": "-Infinity"}.get(str(number), "NaN")


def encode_key(cell: Cell) -> JsonObject:
    """Return the fields that identify the series of `cell` within an operation and a release."""
    return {name: getattr(cell, name) for name in ("subject", "kind", "order", "dtype", "mode")}


def encode_results(expected: float | None, actual: float | None) -> JsonObject:
    """Return `expected` and `actual` as text, with their absolute and relative difference."""
    error = math.nan if expected is None or actual is None else abs(actual - expected)
    return {
        **dict(zip(("expected", "actual"), format_short_results(expected, actual), strict=True)),
        "absoluteError": encode_number(error, 2),
        "relativeError": encode_number(error / abs(expected) if expected else math.inf, 2),
    }


def pack_json(value: object) -> str:
    """Return `value` as gzipped JSON in Base64, which has no `<` that could end its element."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), 6, mtime=0)).decode()
