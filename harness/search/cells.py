"""Builds the cells of one search chunk, and merges those of several chunks.

A cell has one verdict and one reproducer. If some outputs are NaN or infinite, the finite outputs
get a second cell, so that their worst error is reported too.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from cumulant.harness.core.batch import BandKey
from cumulant.harness.engine.cells import create_cell, create_measured_cells, round_figure
from cumulant.harness.engine.error_samples import merge_error_samples
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.search.scores import ACCURATE, NONFINITE, PointScorer
from cumulant.reports.analysis.findings import compute_rarity
from cumulant.reports.schema.results import FINITE_RESULTS, Band, Cell, Evidence
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict


class SearchResult(Struct):
    """What one or more chunks found. Each band of a cell holds the inputs of one verdict."""

    finite: Cell | None = None
    nonfinite: Cell | None = None
    gaps: list[Cell] = []
    calls: int = 0
    flushes_subnormals: bool = False
    # Of one chunk: some points that it judged, and a checksum of the outputs there.
    sample_points: list[list[float]] = []
    output_digest: int | None = None

    def __add__(self, other: "SearchResult") -> "SearchResult":
        verdicts = {cell.verdict for cell in self.gaps}
        return SearchResult(
            _merge_cells(self.finite, other.finite),
            _merge_cells(self.nonfinite, other.nonfinite),
            self.gaps + [cell for cell in other.gaps if cell.verdict not in verdicts],
            self.calls + other.calls,
            self.flushes_subnormals or other.flushes_subnormals,
        )

    def create_cells(self, regime: str) -> list[Cell]:
        """Return the cells to store under `regime`, the cell of all outputs first."""
        regime_cells = [
            (regime, cell) for cell in (_merge_cells(self.finite, self.nonfinite), *self.gaps)
        ]
        regime_cells.insert(1, (regime + FINITE_RESULTS, self.nonfinite and self.finite))
        return [
            structs.replace(cell, regime=name, generated=True)
            for name, cell in regime_cells
            if cell
        ]


def create_search_result(scorer: PointScorer) -> SearchResult:
    """Return the result of all the points that `scorer` has scored."""
    case, gaps = scorer.case, scorer.gaps
    cells = create_measured_cells(
        case,
        [_group_by_verdict(scored_round.observation) for scored_round in scorer.rounds],
        scorer.send_heartbeat,
    )
    by_regime = {cell.regime: cell for cell in cells}
    if finite := by_regime.get("finite"):
        finite.bands = [
            _create_accurate_band(scorer) if band.verdict is Verdict.ACCURATE else band
            for band in finite.bands
        ]
    if not cells and not gaps:
        gaps = {Verdict.UNSUPPORTED: "no input was found that is valid and can be judged"}
    key = case.subject, case.dtype.name, case.mode, scorer.order, ""
    return SearchResult(
        finite,
        by_regime.get("nonfinite"),
        [create_cell(*key, verdict, reason=reason) for verdict, reason in gaps.items()],
        scorer.calls,
        flushes_subnormals(case.backend, case.dtype, case.mode),
    )


def _group_by_verdict(observation: Observation) -> Observation:
    """Return `observation` with each point in a band that is named for its verdict."""
    severity = np.zeros(len(observation.batch), dtype=np.intp)
    severity[observation.points] = observation.verdicts.severity
    band_keys = [
        BandKey("nonfinite" if rank == NONFINITE else "finite", verdict.value)
        for rank, verdict in enumerate(MEASURED_VERDICTS)
    ]
    return replace(
        observation,
        batch=replace(observation.batch, band_keys=[band_keys[k] for k in severity.tolist()]),
    )


def _create_accurate_band(scorer: PointScorer) -> Band:
    """Return the band of accurate points, with the one that is closest to failing."""

    def iterate_leaders() -> Iterable[tuple[float, Observation, int]]:
        for scored_round in scorer.rounds:
            verdicts = scored_round.observation.verdicts
            scores = np.where(
                verdicts.judged & (verdicts.severity == ACCURATE), scored_round.scores, -1
            )
            yield scores.max(), scored_round.observation, int(scores.argmax())

    ratio, observation, row = max(iterate_leaders(), key=lambda leader: leader[0])
    example = f"at {observation.batch.format_point(int(observation.points[row]))}"
    return Band(Verdict.ACCURATE.value, Verdict.ACCURATE, round_figure(ratio), example)


def _merge_cells(first: Cell | None, second: Cell | None) -> Cell | None:
    """Return the cell that covers the points of `first` and `second`."""
    if not first or not second:
        return first or second
    bands = sorted([*second.bands, *first.bands], key=_get_severity_key)
    worse, milder = (first, second) if any(b is bands[-1] for b in first.bands) else (second, first)
    evidence = worse.evidence
    if evidence and milder.evidence:
        evidence = _merge_evidence(
            evidence, milder.evidence, same_verdict=worse.verdict is milder.verdict
        )
    return structs.replace(
        worse,
        points=first.points + second.points,
        ulps=max(first.ulps, second.ulps),
        bands=list({band.name: band for band in bands}.values()),
        trace=worse.trace and milder.trace and merge_error_samples(worse.trace, milder.trace),
        evidence=evidence,
    )


def _get_severity_key(band: Band) -> tuple[int, float]:
    """Return a sort key that is larger for a worse `band`."""
    return band.verdict.severity, band.ratio


def _merge_evidence(worse: Evidence, milder: Evidence, *, same_verdict: bool) -> Evidence:
    """Return `worse` extended by `milder`, with the simpler witness if `same_verdict`."""

    def get_complexity(evidence: Evidence) -> tuple[bool, int, int]:
        arguments = evidence.simplest.arguments
        return not evidence.reproducer, compute_rarity(arguments), len(repr(arguments))

    return structs.replace(
        min(worse, milder, key=get_complexity) if same_verdict else worse,
        worst=worse.worst,
        failing_points=worse.failing_points + milder.failing_points,
        failing_range={
            name: (min(ends := span + milder.failing_range[name]), max(ends))
            for name, span in worse.failing_range.items()
        },
    )
