"""The data that the page unpacks as it opens: all that its lists and grids need."""

from collections.abc import Iterable, Iterator, Sequence

from cumulant.reports.analysis.causes import Cause, Occurrence
from cumulant.reports.analysis.changes import Change
from cumulant.reports.analysis.consequence import MIN_COMMON_USAGE, get_topic, get_usage
from cumulant.reports.analysis.failures import RangeSummary
from cumulant.reports.analysis.findings import Finding
from cumulant.reports.analysis.input_ranges import DEFAULT_RANGE, INPUT_RANGES
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.analysis.overview import DEFAULT_ORDER, DTYPES, FUNCTION_NOUNS, GRADE_TEXTS
from cumulant.reports.analysis.regime_definitions import define_regimes
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.analysis.series import Series, get_origin, summarize_cells
from cumulant.reports.page import plots, speed
from cumulant.reports.page.packing import (
    JsonObject,
    encode_key,
    encode_number,
    encode_results,
    merge_release_rows,
)
from cumulant.reports.page.property_descriptions import PROPERTY_STATEMENTS
from cumulant.reports.schema.grouping import group_by


def build_index(model: ReportModel) -> JsonObject:
    """Return the releases, verdicts, findings, changes and timings of `model`."""
    return {
        "summary": model.summary._asdict(),
        "baseline": model.baseline and model.baseline._asdict(),
        "notMeasured": list(model.not_measured.items()),
        "comparisons": [
            {
                "title": comparison.conclusion,
                "changes": _encode_changes(
                    change for group in comparison.group_changes().values() for change in group
                ),
            }
            for comparison in model.comparisons
        ],
        "releases": list(map(_encode_release, model.releases)),
        "benchmarkRuns": list(map(speed.encode_run, model.timings.results)),
        "inputRanges": [
            input_range._asdict() | {"high": encode_number(input_range.high)}
            for input_range in INPUT_RANGES
        ],
        "defaultScope": {
            "dtype": model.default_dtype,
            "order": DEFAULT_ORDER,
            "range": DEFAULT_RANGE,
        },
        "dtypes": DTYPES,
        "functionNouns": FUNCTION_NOUNS,
        "gradeTexts": GRADE_TEXTS,
        "propertyStatements": PROPERTY_STATEMENTS,
        "scales": plots.SCALES,
        "operations": [_encode_operation(model, name) for name in model.operations],
        "upgrades": [
            {
                "oldIndex": upgrade.old.index,
                "newIndex": upgrade.new.index,
                "comparedCount": upgrade.comparison.compared_count,
                "noVerdictReason": upgrade.comparison.no_verdict_reason,
                "changes": _encode_changes(upgrade.changes),
            }
            for upgrade in model.upgrades
        ],
    }


def _encode_release(release: LibraryRelease) -> JsonObject:
    results = release.results
    unmeasured = (cell for cell in results.cells if not cell.verdict.is_measured)
    gaps = group_by(unmeasured, lambda cell: (cell.verdict, cell.reason))
    return {
        "framework": results.environment.framework,
        "library": release.library,
        "version": release.version,
        "distinction": release.distinction,
        "name": release.name,
        "environment": results.environment,
        "runs": results.runs,
        "flushedDtypes": results.flushes_subnormals,
        "cellCount": len(results.cells),
        "gaps": [
            {
                "verdict": verdict,
                "reason": reason,
                "cellCount": len(cells),
                "operations": sorted({cell.operation for cell in cells}),
            }
            for (verdict, reason), cells in gaps.items()
        ],
    }


def _encode_operation(model: ReportModel, name: str) -> JsonObject:
    all_series = model.series.get(name, [])
    cells = [cell for series in all_series for cell in series.cells]
    drop_in_releases = {
        series.source.library: series.source
        for series in all_series
        if series.first_cell.kind == "stable"
    }
    return {
        "name": name,
        "definition": model.definitions.get(name),
        "usage": get_usage(name),
        "regimes": define_regimes(cells),
        "measurements": merge_release_rows(
            (series.source, _encode_measurement(series, model.range_summaries[series]))
            for series in all_series
            if series.reported_cells
        ),
        "propertyRows": merge_release_rows(_generate_property_rows(all_series)),
        "causes": list(map(_encode_cause, model.causes_by_operation.get(name, []))),
        "overheads": {
            library: speed.encode_overhead(model.timings.find_overhead(name, release))
            for library, release in drop_in_releases.items()
        },
        "timings": list(speed.generate_timing_rows(model.timings, name)),
    }


def _encode_measurement(series: Series, summary: RangeSummary) -> JsonObject:
    """Return `series` with its `summary`, the worst verdict and gap in each input range."""
    cell, (verdicts, gaps) = series.first_cell, summary
    is_common = get_usage(cell.operation, cell.subject) >= MIN_COMMON_USAGE
    flags = {
        "isExhaustive": series.is_exhaustive,
        "isCommon": is_common and cell.kind == "library",
        "isExample": series.is_example,
    }
    return encode_key(cell) | {
        "topic": get_topic(cell.operation, cell.subject),
        "verdicts": verdicts,
        "gaps": gaps if any(gaps) else [],
        "everyday": series.verdict_summary.everyday,
        **{name: True for name, is_set in flags.items() if is_set},
    }


def _generate_property_rows(
    all_series: Sequence[Series],
) -> Iterator[tuple[LibraryRelease, JsonObject]]:
    """Yield a row for each property of each of `all_series`. It applies to every input range."""
    for series in all_series:
        property_cells = (cell for cell in series.cells if get_origin(cell) == "property")
        for name, cells in group_by(property_cells, lambda cell: cell.regime).items():
            worst, _, gap = summarize_cells(cells)
            summary = {"verdicts": [worst] * len(INPUT_RANGES), "gaps": [gap] * len(INPUT_RANGES)}
            yield series.source, encode_key(series.first_cell) | {"property": name} | summary


def _encode_cause(cause: Cause) -> JsonObject:
    cell = cause.primary.finding.cell
    return {
        "subjects": cause.subjects,
        "kind": cell.kind,
        "topic": get_topic(cell.operation, cell.subject),
        "regime": cell.regime,
        "origin": get_origin(cell),
        "fixedIn": cause.fixed_in and cause.fixed_in.index,
        "findings": merge_release_rows(
            (occurrence.release, _encode_occurrence(occurrence))
            for occurrence in cause.occurrences
            if occurrence.finding.subject == cell.subject  # its aliases have the same results
        ),
    }


def _encode_occurrence(occurrence: Occurrence) -> JsonObject:
    """Return the failures of `occurrence` as lists. script/data.js names their fields."""
    finding = occurrence.finding
    diagnosis = finding.evidence.diagnosis
    optional = {
        "position": diagnosis and diagnosis.location,
        "suggestion": diagnosis and diagnosis.suggestion,
        "dropIn": finding.drop_in,
        "replacementCall": _get_adapted_call(finding),
        "resultName": finding.evidence.simplest.result_name,
        "explanation": finding.cause,
        "isDocumented": bool(finding.evidence.documented),
        "isAdvisory": finding.cell.advisory,
    }
    return {
        "order": finding.order,
        "dtype": finding.dtype,
        "mode": finding.mode,
        "failures": [
            (
                *(failure.range_index, failure.input_range_index, failure.verdict, score),
                failure.input_text,
                *encode_results(failure.expected, failure.actual).values(),
            )
            for score, failure in occurrence.failures
        ],
        **{name: value for name, value in optional.items() if value},
    }


def _get_adapted_call(finding: Finding) -> str | None:
    """Return the call that replaces the function of `finding`, if its arguments differ."""
    if not finding.replacement:
        return None
    original, call = finding.replacement
    return None if original.partition("(")[2] == call.partition("(")[2] else call


def _encode_changes(changes: Iterable[Change]) -> list[JsonObject]:
    return [
        change.key._asdict()
        | {
            "kind": change.kind,
            "regime": change.regime,
            "text": change.text,
            "witness": change.witness,
        }
        for change in changes
    ]
