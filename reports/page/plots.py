"""Encodes the data of each error plot, with one character for each point, band or tile."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cumulant.reports.analysis.failures import find_band_range
from cumulant.reports.analysis.ranges import SamplePoints, get_sample_points
from cumulant.reports.analysis.series import Series
from cumulant.reports.page.packing import InternTable, JsonObject, encode_number
from cumulant.reports.schema.error_samples import (
    LOWEST_OCTAVE,
    STEPS_PER_OCTAVE,
    Floats,
    encode_ulps,
)
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell

ToleranceFunction: TypeAlias = Callable[[str, str, int, Floats], Floats | None]
"""Maps an operation, a dtype, a highest order and inputs to tolerances in ULPs: order × input."""

_FIRST_CHARACTER = 40
_RATIO_OCTAVES = (-4, -2, 0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 24, 32, 40, 50)
_TILE_EDGES = 2.0 ** np.array([-64, -24, -8, -4, -2, 0, 1, 2, 3, 5, 7, 10, 24, 64])
SCALES = {
    "firstCharacter": _FIRST_CHARACTER,
    "lowestOctave": LOWEST_OCTAVE,
    "ratioOctaves": _RATIO_OCTAVES,
    "tileEdges": _TILE_EDGES.tolist(),
}
_ENVELOPE_POINT_COUNT = 160


def get_common_inputs(all_series: Sequence[Series]) -> Floats:
    """Return the union of the scalar fixed inputs of `all_series`, which share a dtype."""
    samples = (cell.trace for series in all_series for cell in series.fixed_cells if cell.trace)
    buffers = {sample.inputs[0] for sample in samples if len(sample.inputs) == 1}
    return np.unique(np.frombuffer(b"".join(buffers), "<f8"))


def encode_curves(series: Series, common_inputs: Floats) -> list[JsonObject]:
    """Return a curve of `series` over `common_inputs`, and one over its generated inputs."""
    curves = []
    if points := get_sample_points(series.fixed_cells, 1):
        curves.append(_encode_curve(points, common_inputs))
    if points := get_sample_points([cell for cell in series.reported_cells if cell.generated], 1):
        inputs = np.unique(points.inputs[0])
        x = encode_inputs(inputs, series.first_cell.dtype)
        curves.append(_encode_curve(points, inputs) | {"x": x})
    return curves


def encode_inputs(inputs: Floats, dtype: str) -> list[object]:
    """Return `inputs` with the fewest digits that identify them in `dtype`."""
    with np.errstate(over="ignore"):
        rounded = inputs if dtype == "float64" else inputs.astype(np.float32).astype(str)
    return [encode_number(float(number)) for number in rounded]


def _encode_curve(points: SamplePoints, inputs: Floats) -> JsonObject:
    """Return the error and severity at each of `inputs`. One not in `points` has severity -1."""
    indices = np.searchsorted(inputs, points.inputs[0])
    ulps, severities = np.zeros(len(inputs), np.intp), np.full(len(inputs), -1)
    np.maximum.at(ulps, indices, points.ulps)
    np.maximum.at(severities, indices, points.verdicts)
    return {"ulps": _encode_ulps(ulps), "verdicts": _encode_levels(severities)}


def encode_envelopes(
    all_series: Sequence[Series], inputs: Floats, compute_tolerance: ToleranceFunction
) -> dict[int, JsonObject]:
    """Return the tolerance over `inputs` for each order of `all_series`, which share a dtype.

    Error samples include the conditioning only where an error needed it, so `compute_tolerance`
    supplies it elsewhere.
    """
    fixed_cells = (cell for series in all_series for cell in series.fixed_cells)
    cells_by_order = group_by(fixed_cells, lambda cell: cell.order)
    points_by_order = {
        order: points
        for order, cells in cells_by_order.items()
        if (points := get_sample_points(cells, 1))
    }
    if not points_by_order:
        return {}
    cell = all_series[0].first_cell
    knots = np.unique(np.linspace(0, len(inputs) - 1, _ENVELOPE_POINT_COUNT).astype(np.intp))
    tolerances = compute_tolerance(cell.operation, cell.dtype, max(points_by_order), inputs[knots])
    positions = np.arange(len(inputs))
    adjacent_knots = np.array(
        [np.searchsorted(knots, positions), np.searchsorted(knots, positions, "right") - 1]
    )

    envelopes = {}
    for order, points in points_by_order.items():
        indices, codes = np.searchsorted(inputs, points.inputs[0]), np.zeros(len(inputs), np.intp)
        np.maximum.at(codes, indices, points.allowed)
        if tolerances is not None:
            # Between two knots the smaller tolerance applies. A finite failure has its exact one.
            minimum = encode_ulps(np.nan_to_num(tolerances[order]))[adjacent_knots].min(axis=0)
            minimum[indices[np.isin(points.verdicts, (1, 2))]] = 0
            codes = np.maximum(codes, minimum)
        x, levels = inputs[codes > 0], (codes[codes > 0] + 1) // 2
        is_corner = (np.diff(levels, prepend=-1) != 0) | (np.diff(levels, append=-1) != 0)
        envelopes[order] = {
            "x": [encode_number(at, 17 if 0.999 < at < 1 else 4) for at in x[is_corner].tolist()],
            "ulps": _encode_levels(levels[is_corner]),
        }
    return envelopes


def encode_heat_map(series: Series, table: InternTable) -> JsonObject | None:
    """Return the worst point of `series` in each tile. The list of tiles is stored in `table`."""
    if not (points := get_sample_points(series.reported_cells, 2)):
        return None
    columns, rows = (_compute_tile_indices(inputs) for inputs in points.inputs)
    tiles, indices = np.unique(columns * (2 * len(_TILE_EDGES) + 3) + rows, return_inverse=True)
    severities, levels = np.zeros((2, len(tiles)), np.intp)
    np.maximum.at(severities, indices, points.verdicts)
    np.maximum.at(levels, indices, np.searchsorted(_RATIO_OCTAVES, _compute_excess_octaves(points)))
    return {
        "tiles": table.intern_value(tiles.tolist()),
        "ratios": _encode_levels(levels),
        "verdicts": _encode_levels(severities),
    }


def encode_bands(cell: Cell, table: InternTable) -> tuple[int, str, str, str]:
    """Return the bands of `cell`: the index of their names in `table`, ratios, verdicts, ranges."""
    octaves = [math.log2(band.ratio) if band.ratio > 0 else -math.inf for band in cell.bands]
    return (
        table.intern_value([band.name for band in cell.bands]),
        _encode_levels(np.searchsorted(_RATIO_OCTAVES, octaves)),
        _encode_levels(np.array([band.verdict.severity for band in cell.bands])),
        _encode_levels(np.array([find_band_range(cell, band) for band in cell.bands])),
    )


def encode_sweeps(series: Series) -> list[JsonObject]:
    """Return the range, failure ranges and error envelope of each sweep of `series`."""
    return [
        {
            "range": [encode_number(sweep.low), encode_number(sweep.high)],
            "isExhaustive": cell.exhaustive,
            "pointCount": cell.points,
            "failureRanges": [
                (
                    *(encode_number(end, 9) for end in (interval.low, interval.high)),
                    *(interval.verdict, interval.failing, interval.inputs),
                )
                for interval in sweep.stretches
            ],
            "lows": [encode_number(level.low, 9) for level in sweep.envelope],
            "highs": [encode_number(level.high, 9) for level in sweep.envelope],
            "ulps": _encode_ulps(encode_ulps(np.array([level.ulps for level in sweep.envelope]))),
            "verdicts": _encode_levels(
                np.array([level.verdict.severity for level in sweep.envelope])
            ),
        }
        for cell in series.cells
        if (sweep := cell.sweep)
    ]


def _compute_tile_indices(inputs: Floats) -> Any:
    """Return the tile of each of `inputs`. A tile includes its smaller magnitude; 0 has its own."""
    offsets = np.searchsorted(_TILE_EDGES, np.abs(inputs), side="right") + 1
    return len(_TILE_EDGES) + 1 + (np.sign(inputs) * offsets).astype(np.intp)


def _compute_excess_octaves(points: SamplePoints) -> Floats:
    """Return log2(error / tolerance) of `points`, with the sign that their verdicts imply."""
    octaves: Floats = (points.ulps.astype(float) - points.allowed) / STEPS_PER_OCTAVE
    return np.where(points.verdicts > 0, np.maximum(octaves, 0.25), np.minimum(octaves, 0))


def _encode_ulps(codes: Any) -> str:
    """Return the ULP `codes` in half octaves, which is finer than a plot can show."""
    return _encode_levels(codes // 2)


def _encode_levels(levels: Any) -> str:
    """Return one character for each of the small integers `levels`."""
    return bytes((levels + _FIRST_CHARACTER).astype(np.uint8)).decode("latin-1")
