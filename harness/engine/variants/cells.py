"""Builds the cells of the variant regimes, with a reproducer for each finding."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.engine.cells import count_points, create_cell, get_failing_range, round_figure
from cumulant.harness.engine.reproducer import find_failing_script, generate_call
from cumulant.harness.engine.variants.call import VariantResult
from cumulant.harness.inputs.long_vectors import generate_levels_source
from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Band, Cell, Evidence, Witness
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict, get_worst_verdict

_SHORT_PERIODS = (1, 2, 7)  # numbers of distinct rows that a reproducer tries before all of them


def create_variant_cells(
    case: Case, order: int, results: Sequence[VariantResult], send_heartbeat: Callable[[], None]
) -> list[Cell]:
    """Return a cell for each regime of `results`, with a band for each variant."""
    judged_results = [result for result in results if result.verdicts.judged.any()]
    cells = []
    for regime, regime_results in group_by(judged_results, lambda r: r.call.regime).items():
        by_band = group_by(regime_results, lambda result: result.call.band)
        bands = [_create_band(name, members) for name, members in by_band.items()]
        members = [result for members in by_band.values() for result in members]
        verdict = get_worst_verdict(band.verdict for band in bands)
        cell = create_cell(case.subject, case.dtype.name, case.mode, order, regime, verdict)
        cell.bands, cell.points = bands, count_points(_select_points(members, min_severity=0))
        cell.ulps = round_figure(max(result.verdicts.ulps.max() for result in members))
        if verdict is not Verdict.ACCURATE:
            send_heartbeat()
            cell.evidence = _create_evidence(case, members, verdict)
        cells.append(cell)
    return cells


def _create_band(name: str, results: Sequence[VariantResult]) -> Band:
    """Return the band of `results`. All of an error is clear, as rounding is already excused."""
    worst = max(
        results, key=lambda result: (result.verdicts.severity.max(), result.verdicts.ratio.max())
    )
    if not worst.has_failure:
        return Band(name, Verdict.ACCURATE, 0.0)
    row = int(np.lexsort((worst.verdicts.ratio, worst.verdicts.severity))[-1])
    verdict = MEASURED_VERDICTS[worst.verdicts.severity[row]]
    ratio = round_figure(max(result.verdicts.ratio.max() for result in results))
    example = format_witness(
        worst.call.sample.batch.operation.argument_names, _create_witness(worst, row)
    )
    return Band(name, verdict, ratio, example, verdict, ratio)


def _select_points(results: Sequence[VariantResult], min_severity: int) -> list[tuple[Batch, Ints]]:
    """Return the judged points of each of `results` that have at least `min_severity`."""
    return [
        (sample.batch, sample.points[verdicts.judged & (verdicts.severity >= min_severity)])
        for sample, verdicts in ((result.call.sample, result.verdicts) for result in results)
    ]


def _create_evidence(case: Case, results: Sequence[VariantResult], verdict: Verdict) -> Evidence:
    """Return the evidence, with the simplest witness from the first call that has `verdict`."""
    first = next(result for result in results if result.verdicts.severity.max() == verdict.severity)
    sample, rows = first.call.sample, np.flatnonzero(first.verdicts.severity == verdict.severity)
    row = int(rows[sample.batch.compute_complexity(sample.points[rows]).argmin()])
    simplest = _create_witness(first, row)
    failing = _select_points(results, min_severity=1)
    program = case.get_program(sample.batch, first.call.layout, first.call.path.argument_indices)
    candidates = _generate_computations(case, first, row, program)
    return Evidence(
        simplest=simplest,
        worst=_create_witness(first, int(rows[first.verdicts.ratio[rows].argmax()])),
        failing_points=count_points(failing),
        failing_range=get_failing_range(failing),
        reproducer=find_failing_script(case, program, candidates, simplest),
    )


def _create_witness(result: VariantResult, row: int) -> Witness:
    """Return the witness of the worst entry in `row` of `result`."""
    call, entry = result.call, int(result.verdicts.entry[row])
    batch = call.sample.batch
    seeds = call.get_tables()[len(batch.arguments) :]
    is_vector = call.path.read_axis.is_vector
    return Witness(
        arguments=batch.get_point(int(call.sample.points[row])),
        index=(int(result.columns[row, entry]),) if is_vector else (),
        expected=float(result.expected[row, entry]),
        got=float(result.actual[row, entry]),
        allowed=float(result.tolerance[row, entry]),
        ulps=round_figure(result.verdicts.entry_ulps[row]),
        rows=math.prod(call.shape),
        position=int(result.rows[row, entry]),
        layout="interleaved" if batch.is_long else call.layout.value,
        counts=batch.counts if batch.is_long else None,
        seeds=tuple(seed[row].tolist() for seed in seeds),
        cause=result.cause,
    )


def _generate_computations(
    case: Case, result: VariantResult, row: int, program: Program
) -> Iterator[list[str]]:
    """Yield statements that repeat the call and set `got`, with ever more distinct rows."""
    call, entry = result.call, int(result.verdicts.entry[row])
    position, point_count = int(result.rows[row, entry]), len(call.sample.points)
    index = [int(k) for k in np.unravel_index(position, call.shape)]
    if call.path.read_axis.is_vector:
        index.append(int(result.columns[row, entry]))
    for period in (*(period for period in _SHORT_PERIODS if period < point_count), point_count):
        # The failing point keeps its position.
        rows = (row + (np.arange(period) - position) % period) % point_count
        arrays = []
        for table in call.get_tables():
            data = f"np.resize({table[rows].tolist()}, {(*call.shape, *table.shape[1:])})"
            if call.length and table.ndim > 1:
                data += ".take(levels, 1)"
            arrays.append(case.backend.generate_array(data, case.dtype.name))
        statements = generate_call(case, program, arrays, index)
        yield [generate_levels_source(call.length), *statements] if call.length else statements
