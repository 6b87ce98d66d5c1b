"""One operation's plot data and full findings, which the page unpacks only when it shows them."""

from collections.abc import Iterator

from cumulant.reports.analysis.findings import Finding
from cumulant.reports.analysis.formatting import format_short_input
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.analysis.ranges import SafeRange, find_safe_range
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.analysis.series import Series, get_origin
from cumulant.reports.page import plots
from cumulant.reports.page.packing import (
    InternTable,
    JsonObject,
    encode_key,
    encode_number,
    encode_results,
    merge_release_rows,
)
from cumulant.reports.page.speed import encode_overhead
from cumulant.reports.schema.error_samples import Floats
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell, Witness
from cumulant.reports.schema.verdicts import Verdict


def build_details(
    model: ReportModel, operation: str, compute_tolerance: plots.ToleranceFunction
) -> JsonObject:
    """Return the series, tolerance envelopes and findings of `operation` in `model`."""
    definition, table = model.definitions.get(operation), InternTable()
    arity = len(definition.arguments) if definition else None
    reported = (series for series in model.series.get(operation, []) if series.reported_cells)
    by_dtype = group_by(
        sorted(reported, key=_get_compression_key), lambda series: series.first_cell.dtype
    )
    inputs = {dtype: plots.get_common_inputs(group) for dtype, group in by_dtype.items()}
    return {
        "inputs": {dtype: plots.encode_inputs(x, dtype) for dtype, x in inputs.items()},
        "series": merge_release_rows(
            (series.source, _encode_series(series, table, inputs[dtype], arity))
            for dtype, group in by_dtype.items()
            for series in group
        ),
        "envelopes": {
            dtype: plots.encode_envelopes(by_dtype[dtype], x, compute_tolerance)
            for dtype, x in inputs.items()
        },
        "findings": merge_release_rows(_generate_finding_rows(model, operation, table)),
        "checkCells": merge_release_rows(_generate_check_rows(model.series.get(operation, []))),
        "interned": table.values,
    }


def _get_compression_key(series: Series) -> tuple[object, ...]:
    """Return a sort key that makes similar series adjacent, since gzip's window is only 32 KB."""
    cell = series.first_cell
    return cell.dtype, cell.mode, cell.order, cell.kind, series.source.library, cell.subject


def _encode_series(
    series: Series, table: InternTable, inputs: Floats, arity: int | None
) -> JsonObject:
    """Return the errors of `series` over `inputs`. Its operation has `arity` arguments."""
    curves, sweeps = plots.encode_curves(series, inputs), plots.encode_sweeps(series)
    row = encode_key(series.first_cell) | {
        "maxUlps": encode_number(series.worst_ulps, 2),
        "everydayUlps": [encode_number(ulps, 2) for ulps in series.everyday_ulps or ()],
        "regimes": [
            _encode_regime(cell, table, with_bands=not curves) for cell in series.reported_cells
        ],
    }
    if unjudged := {name: n for cell in series.cells for name, n in cell.unjudged.items()}:
        row["unjudged"] = unjudged
    if curves or sweeps:
        accurate_range = _encode_range(find_safe_range(series))
        row |= {"curves": curves, "sweeps": sweeps, "accurateRange": accurate_range}
        if series.verdict_summary.worst in (Verdict.WRONG, Verdict.NONFINITE):
            row["notWrongRange"] = _encode_range(find_safe_range(series, Verdict.IMPRECISE))
    elif arity == 2:
        row["heatMap"] = plots.encode_heat_map(series, table)
    return row


def _encode_regime(cell: Cell, table: InternTable, *, with_bands: bool) -> list[object]:
    """Return `cell` as a list, since there are very many. script/data.js names the fields."""
    names, *bands = plots.encode_bands(cell, table) if with_bands and cell.bands else (None,)
    constants = [cell.regime, get_origin(cell), cell.points, cell.reason, names]
    return [table.intern_value(constants), cell.verdict.severity, *bands]


def _encode_range(safe: SafeRange | None) -> list[object] | None:
    return [encode_number(safe.low), encode_number(safe.high), safe.exhaustive] if safe else None


def _generate_check_rows(all_series: list[Series]) -> Iterator[tuple[LibraryRelease, JsonObject]]:
    """Yield each cell of the subjects in `all_series` that ran on the user's own data."""
    subjects = {series.first_cell.subject for series in all_series if series.is_example}
    for series in all_series:
        for cell in series.cells if series.first_cell.subject in subjects else ():
            row = {
                "regime": cell.regime,
                "verdict": cell.verdict,
                "reason": cell.reason,
                "isAdvisory": cell.advisory,
                "pointCount": cell.points,
                "unjudged": cell.unjudged,
                "traceSummary": cell.trace_summary,
                "bands": [(band.name, band.verdict) for band in cell.bands],
                "scaleSamples": [
                    (
                        sample.arguments,
                        sample.factor,
                        encode_number(sample.ratio, 3),
                        sample.verdict,
                    )
                    for sample in cell.scale_samples
                ],
            }
            yield series.source, encode_key(cell) | row


def _generate_finding_rows(
    model: ReportModel, operation: str, table: InternTable
) -> Iterator[tuple[LibraryRelease, JsonObject]]:
    """Yield the findings of `operation`, each with its cause's index among the operation's."""
    occurrences = [
        (finding.regime, finding.dtype, finding.order, release, finding, index)
        for index, cause in enumerate(model.causes_by_operation.get(operation, []))
        for release, finding, _ in cause.occurrences
    ]
    occurrences.sort(key=lambda row: (*row[:3], row[3].library, row[4].subject))
    overhead_indices: dict[object, int] = {}
    for *_, release, finding, cause_index in occurrences:
        row = _encode_finding(finding) | {"causeIndex": cause_index}
        if finding.drop_in:
            if (key := (release, finding.subject)) not in overhead_indices:
                overhead = model.timings.find_overhead(operation, release, finding.subject)
                overhead_indices[key] = table.intern_value(encode_overhead(overhead))
            row |= {"dropIn": finding.drop_in, "overhead": overhead_indices[key]}
        yield release, row


def _encode_finding(finding: Finding) -> JsonObject:
    cell, evidence = finding.cell, finding.evidence
    optional = {
        "documented": evidence.documented,
        "diagnosis": evidence.diagnosis,
        "replacement": finding.replacement,
    }
    return encode_key(cell) | {
        "verdict": finding.verdict,
        "simplest": encode_witness(cell, evidence.simplest),
        "worst": encode_witness(cell, evidence.worst),
        "failingCount": evidence.failing_points,
        "pointCount": cell.points,
        "reproducer": finding.reproducer,
        **{name: value for name, value in optional.items() if value},
    }


def encode_witness(cell: Cell, witness: Witness) -> JsonObject:
    """Return the input, results and context of `witness`, which belongs to `cell`."""
    optional = {
        "entry": witness.index,
        "layout": witness.layout != "plain" and witness.layout,
        "seeds": witness.seeds,
        "explanation": witness.cause,
        "resultName": witness.result_name,
    }
    return {
        "input": format_short_input(cell, witness),
        **encode_results(witness.expected, witness.got),
        "ulps": encode_number(witness.ulps, 2),
        **{name: value for name, value in optional.items() if value},
    }
