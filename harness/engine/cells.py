"""Builds cells from judged points: a verdict for each regime and band, and evidence for faults."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cumulant.harness.accuracy.margins import compute_clear_failures
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import BandKey, Batch, Ints
from cumulant.harness.core.modes import Layout
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.derivatives import EntryLocation
from cumulant.harness.engine.error_samples import create_error_samples
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.reproducer import create_reproducer
from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.schema.results import Band, Cell, Evidence, Witness
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict, get_worst_verdict

_RegimeRows = Sequence[tuple[Observation, Ints]]  # the rows of each observation in one regime


def create_cell(
    subject: Subject,
    dtype: str,
    mode: str,
    order: int,
    regime: str,
    verdict: Verdict,
    **fields: Any,
) -> Cell:
    """Return a cell of `subject` with the given key, `verdict` and other `fields`."""
    return Cell(
        subject=subject.name,
        kind=subject.kind,
        operation=subject.operation.name,
        order=order,
        dtype=dtype,
        mode=str(mode),
        regime=regime,
        verdict=verdict,
        is_family=subject.operation.family is not None,
        **fields,
    )


def create_measured_cells(
    case: Case,
    observations: Sequence[Observation],
    send_heartbeat: Callable[[], None],
    *,
    with_error_samples: bool = True,
) -> list[Cell]:
    """Return a cell for each regime of `observations`. A band has the worst of all its layouts."""
    bands: dict[str, dict[str, Band]] = {}
    rows_by_regime: dict[str, list[tuple[Observation, Ints]]] = {}
    for observation in observations:
        for key, band in _create_bands(observation):
            _merge_band(bands.setdefault(key.regime, {}).setdefault(key.band, band), band)
        for regime, rows in _group_rows_by_regime(observation):
            rows_by_regime.setdefault(regime, []).append((observation, rows))

    cells = []
    for regime, bands_by_name in bands.items():
        parts = rows_by_regime[regime]
        verdict = get_worst_verdict(band.verdict for band in bands_by_name.values())
        order = parts[0][0].order
        cell = create_cell(case.subject, case.dtype.name, case.mode, order, regime, verdict)
        cell.bands = list(bands_by_name.values())
        cell.points = count_points([(part.batch, part.points[rows]) for part, rows in parts])
        cell.ulps = round_figure(max(part.verdicts.ulps[rows].max() for part, rows in parts))
        cell.trace = create_error_samples(parts) if with_error_samples else None
        if verdict is not Verdict.ACCURATE:
            send_heartbeat()
            cell.evidence = _create_evidence(case, parts, verdict)
        cells.append(cell)
    return cells


def count_points(selections: Sequence[tuple[Batch, Ints]]) -> int:
    """Return the number of distinct points in `selections`, which may repeat a batch."""
    masks = {batch: np.zeros(len(batch), dtype=bool) for batch, _ in selections}
    for batch, points in selections:
        masks[batch][points] = True
    return sum(int(np.count_nonzero(mask)) for mask in masks.values())


def get_failing_range(failing: Sequence[tuple[Batch, Ints]]) -> dict[str, tuple[float, float]]:
    """Return the range of each argument over the `failing` points of each batch."""
    ranges = {}
    for index, name in enumerate(failing[0][0].operation.argument_names):
        values = np.concatenate([batch.arguments[index][rows].ravel() for batch, rows in failing])
        ranges[name] = float(values.min()), float(values.max())
    return ranges


def round_figure(figure: float) -> float:
    """Return `figure` rounded to four significant digits."""
    return float(f"{figure:.4g}")


def _merge_band(target: Band, band: Band) -> None:
    """Update `target` to the worse of itself and `band`."""
    if (band.verdict.severity, band.ratio) > (target.verdict.severity, target.ratio):
        target.verdict, target.example = band.verdict, band.example
    target.clear_verdict = get_worst_verdict((target.clear_verdict, band.clear_verdict))
    target.clear_ratio = max(target.clear_ratio, band.clear_ratio)
    target.ratio = max(target.ratio, band.ratio)


def _group_rows_by_regime(observation: Observation) -> Iterator[tuple[str, Ints]]:
    """Yield each regime of `observation` with its judged rows."""
    indices: dict[str, int] = {}
    keys = observation.batch.bands[0]
    by_band = np.array([indices.setdefault(key.regime, len(indices)) for key in keys])
    by_row = np.where(observation.verdicts.judged, by_band[observation.band_indices], -1)
    for regime, index in indices.items():
        if (rows := np.flatnonzero(by_row == index)).size:
            yield regime, rows


def _create_bands(observation: Observation) -> list[tuple[BandKey, Band]]:
    """Return the bands in which `observation` has a judged point."""
    batch, verdicts, indices = observation.batch, observation.verdicts, observation.band_indices
    keys, is_judged = batch.bands[0], verdicts.judged
    severities, ratios = np.full(len(keys), -1), np.zeros(len(keys))
    np.maximum.at(severities, indices[is_judged], verdicts.severity[is_judged])
    np.maximum.at(ratios, indices[is_judged], observation.ratio[is_judged])
    bands = [
        Band(key.band, MEASURED_VERDICTS[severity], round_figure(ratio))
        for key, severity, ratio in zip(keys, severities.tolist(), ratios.tolist(), strict=True)
    ]
    clear_severities, clear_ratios = compute_clear_failures(
        batch.dtype,
        observation.expected,
        observation.measurement.actual,
        verdicts,
        indices,
        len(keys),
    )
    ascending = np.lexsort((verdicts.ratio, verdicts.severity))
    failing_rows = ascending[verdicts.severity[ascending] > 0]
    for index, row in dict(zip(indices[failing_rows].tolist(), failing_rows, strict=True)).items():
        band, (witness, _) = bands[index], _create_witness(observation, row)
        band.example = format_witness(batch.operation.argument_names, witness)
        if observation.origin_tolerance is None:
            band.clear_verdict = MEASURED_VERDICTS[clear_severities[index]]
            band.clear_ratio = round_figure(float(clear_ratios[index]))
    return list(itertools.compress(zip(keys, bands, strict=True), severities >= 0))


def _create_evidence(case: Case, parts: _RegimeRows, verdict: Verdict) -> Evidence:
    """Return the evidence for a cell with `verdict`, whose rows are `parts`."""
    failing, simplest_candidates, worst_candidates = [], [], []
    for observation, regime_rows in parts:
        batch, severities = observation.batch, observation.verdicts.severity[regime_rows]
        failing.append((batch, observation.points[regime_rows[severities > 0]]))
        if (rows := regime_rows[severities == verdict.severity]).size:
            ratios = observation.verdicts.ratio[rows]
            # A marginal failure could pass on the reader's machine, so a clear one is preferred.
            complexity = batch.compute_complexity(observation.points[rows]) + 1e4 * (ratios < 2)
            rank = observation.layout is not Layout.PLAIN, sum(batch.counts), complexity.min()
            simplest_candidates.append((rank, observation, int(rows[complexity.argmin()])))
            worst_candidates.append((ratios.max(), observation, int(rows[ratios.argmax()])))
    _, observation, row = max(worst_candidates, key=lambda candidate: candidate[0])
    observation.expected.confirm_row(row)
    worst, _ = _create_witness(observation, row)
    _, observation, row = min(simplest_candidates, key=lambda candidate: candidate[0])
    observation.expected.confirm_row(row)
    simplest, location = _create_witness(observation, row)
    remainder = float(observation.expected.low[row, observation.verdicts.entry[row]])
    return Evidence(
        simplest=simplest,
        worst=worst,
        failing_points=count_points(failing),
        failing_range=get_failing_range(failing),
        reproducer=create_reproducer(case, observation.batch, location, simplest, remainder),
        documented=case.subject.get_documented_note(case.dtype, simplest.arguments),
    )


def _create_witness(observation: Observation, row: int) -> tuple[Witness, EntryLocation]:
    """Return the witness of `row` of `observation`, and where its failing entry was computed."""
    batch, verdicts, measurement = observation.batch, observation.verdicts, observation.measurement
    entry = int(verdicts.entry[row])
    location = measurement.locate_entry(row, entry)
    shape = batch.operation.get_public_shape(observation.order, batch.length)
    witness = Witness(
        arguments=batch.get_point(int(observation.points[row])),
        index=tuple(int(k) for k in np.unravel_index(entry, shape)) if shape else (),
        expected=float(observation.expected.high[row, entry]),
        got=float(measurement.actual[row, entry]),
        allowed=float(verdicts.entry_tolerance[row]),
        ulps=round_figure(verdicts.entry_ulps[row]),
        rows=measurement.row_count,
        position=location.row,
        layout=observation.layout.value,
        counts=batch.counts if batch.is_long else None,
    )
    return witness, location
