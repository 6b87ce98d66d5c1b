"""Renders the report's findings as Markdown and as CSV."""

import csv
import io
import math
import re

from cumulant.reports.analysis.causes import Cause, select_top_causes
from cumulant.reports.analysis.findings import format_input
from cumulant.reports.analysis.formatting import (
    format_count,
    format_headline,
    format_short_input,
    format_short_results,
)
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.analysis.series import get_origin
from cumulant.reports.export.ci import format_code_span, format_table_row, render_markdown
from cumulant.reports.schema.results import ORDER_NAMES, Cell

_DETAILED_CAUSE_COUNT = 10
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


def render_findings_markdown(model: ReportModel) -> str:
    """Return `model` as Markdown: a row for each cause, and a reproducer for the most serious."""
    lines = ["# Cumulant report", ""]
    for summary in filter(None, (model.baseline, model.summary)):
        lines += [f"**{summary.headline}** {_escape_markdown(summary.detail)}".rstrip(), ""]
    for name, reason in model.not_measured.items():
        lines += [f"Not measured: {format_code_span(name)}: {format_code_span(reason)}", ""]
    if model.comparisons:
        lines.append(render_markdown(model.comparisons))
    if model.upgrades:
        lines += ["## What each upgrade changed", ""]
        lines.append(render_markdown([upgrade.comparison for upgrade in model.upgrades]))
    causes = [cause for cause in model.causes if cause.primary.finding.cell.kind != "textbook"]
    if not causes:
        return "\n".join(lines)
    lines += ["## The findings that matter most", ""]
    for cause in select_top_causes(causes, _DETAILED_CAUSE_COUNT):
        lines += _render_cause(cause)
    lines += [f"## All findings: {format_count(len(causes), 'root cause')}", ""]
    lines += ["| release | function | regime | fault | at | got | exact | use instead |"]
    lines += ["|---" * 8 + "|"]
    for cause in causes:
        release, finding, ((_, failure), *_) = cause.primary
        expected, actual = format_short_results(failure.expected, failure.actual)
        name = release.name + (f", fixed in {cause.fixed_in.version}" if cause.fixed_in else "")
        headline = format_headline(finding.order, failure.verdict)
        fault = f"{finding.operation}: {headline} in {finding.dtype}"
        fault += " (advisory)" if finding.cell.advisory else ""
        location = name, ", ".join(cause.subjects), _format_regime(finding.cell)
        values = failure.input_text, actual, expected
        lines.append(format_table_row((*location, fault, *values, finding.drop_in or "")))
    return "\n".join([*lines, ""])


def _render_cause(cause: Cause) -> list[str]:
    """Return the Markdown lines that describe the primary finding of `cause`."""
    release, finding, _ = cause.primary
    witness, headline = finding.evidence.simplest, format_headline(finding.order, finding.verdict)
    expected, actual = format_short_results(witness.expected, witness.got)
    context = format_code_span(
        f"{release.name}, {finding.dtype}, {finding.mode}, {_format_regime(finding.cell)}"
    )
    point = format_code_span(format_short_input(finding.cell, witness))
    lines = [f"### {format_code_span(finding.subject)}: the {headline}", ""]
    lines += [
        f"At {point} it returns {actual}, and the exact result is {expected} ({context}).",
        "",
    ]
    if finding.drop_in:
        lines += [f"{format_code_span(finding.drop_in)} was accurate on the same inputs.", ""]
    if finding.replacement:
        lines += ["Replace {} with {}.".format(*map(format_code_span, finding.replacement)), ""]
    if finding.cause:
        lines += [f"Cause: {_escape_markdown(finding.cause)}", ""]
    if (diagnosis := finding.evidence.diagnosis) and diagnosis.suggestion:
        lines += [f"Fix: {_escape_markdown(diagnosis.suggestion)}", ""]
    if finding.reproducer:  # an indented block, which no text inside it can close
        lines += [*(f"    {line}".rstrip() for line in finding.reproducer.splitlines()), ""]
    return lines


def _format_regime(cell: Cell) -> str:
    """Return the regime of `cell`, labelled as a property if it is the name of one."""
    return f"property test {cell.regime}" if get_origin(cell) == "property" else cell.regime


def _escape_markdown(text: str) -> str:
    """Return `text`, which may quote a results file, on one line with its markup escaped."""
    return re.sub(r"[\\`*_[\]<>&@#!|~:]", r"\\\g<0>", " ".join(text.split()))


def render_findings_csv(model: ReportModel) -> str:
    """Return a CSV row for each finding in `model`, after the byte order mark that Excel needs."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    columns = "cause library version environment kind function operation order dtype mode regime"
    columns += " inputs verdict at entry exact got ulps worst_at worst_ulps failing tried"
    writer.writerow([*columns.split(), "drop_in", "documented", "reproducer", "fixed_in"])
    for number, cause in enumerate(model.causes, 1):
        for release, finding, _ in cause.occurrences:
            cell, evidence = finding.cell, finding.evidence
            row = (
                *(number, release.library, f"v{release.version}", release.distinction, cell.kind),
                *(cell.subject, cell.operation, ORDER_NAMES[cell.order], cell.dtype, cell.mode),
                *(cell.regime, get_origin(cell), cell.verdict),
                format_input(evidence.failing_range, evidence.simplest),
                str(list(finding.index) or ""),
                *(finding.expected, finding.got, finding.ulps),
                *(format_input(evidence.failing_range, finding.worst), finding.worst.ulps),
                *(evidence.failing_points, cell.points),
                *(finding.drop_in, evidence.documented, finding.reproducer),
                cause.fixed_in and f"v{cause.fixed_in.version}",
            )
            writer.writerow(map(_escape_csv_value, row))
    return "\ufeff" + buffer.getvalue()


def _escape_csv_value(value: object) -> object:
    """Return `value`, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = "" if value is None else str(value).replace("\0", "\ufffd")
    is_formula = text.lstrip().startswith(_FORMULA_PREFIXES) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula else text
