"""Renders comparisons for a CI service: JUnit XML, and Markdown for a job summary."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from cumulant.reports.analysis.changes import Change, ChangeType
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict, get_worst_verdict

_MAX_ROWS = 30  # of each change type, since GitHub discards a summary of more than 1 MiB
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(comparisons: Sequence[AccuracyComparison]) -> str:
    """Return `comparisons` as JUnit XML, with a test case for each measurement.

    A measurement with a recorded fault is skipped, as pytest's xfail is.
    """
    root = ElementTree.Element("testsuites", name="cumulant")
    for comparison in comparisons:
        suite = ElementTree.SubElement(root, "testsuite", name=comparison.title)
        changes = group_by(comparison.changes, lambda change: change.key)
        for key in sorted(comparison.cells.keys() | changes.keys()):
            name = f"{key.subject} [{key.dtype}, {key.mode}, order {key.order}]"
            case = ElementTree.SubElement(suite, "testcase", classname=key.operation, name=name)
            _add_outcome(case, comparison.cells.get(key, []), changes.get(key, []))
        if comparison.no_verdict_reason:
            case = ElementTree.SubElement(suite, "testcase", classname="cumulant", name="the run")
            ElementTree.SubElement(case, "error", message=comparison.no_verdict_reason)
        tag_counts = Counter(element.tag for element in suite.iter())
        for attribute, tag in _TOTALS.items():
            suite.set(attribute, str(tag_counts[tag]))
    ElementTree.indent(root)
    text = _INVALID_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _add_outcome(case: ElementTree.Element, cells: list[Cell], changes: list[Change]) -> None:
    """Add the outcome of one measurement's `cells` and `changes` to the test `case`."""
    cells = [cell for cell in cells if not (cell.advisory or cell.is_optional_gap)] or cells
    failures = [change for change in changes if change.kind.is_failure]
    gaps = [change for change in changes if change.kind is ChangeType.GAP]
    if failures or gaps:
        tag, reported = ("failure", failures) if failures else ("error", gaps)
        element = ElementTree.SubElement(
            case, tag, message=f"{reported[0].regime}: {reported[0].text}"
        )
        element.text = "\n".join(map(str, reported))
    elif not cells:
        ElementTree.SubElement(case, "skipped", message=changes[0].text)
    elif (worst := get_worst_verdict(cell.verdict for cell in cells)) is not Verdict.ACCURATE:
        ElementTree.SubElement(case, "skipped", message=f"known to be {worst}")
    if others := [change for change in changes if change not in failures + gaps]:
        text = "\n".join(f"{change.kind}: {change}" for change in others)
        ElementTree.SubElement(case, "system-out").text = text


def render_markdown(comparisons: Sequence[AccuracyComparison]) -> str:
    """Return `comparisons` as Markdown, with a table for each type of change."""
    lines = []
    for comparison in comparisons:
        lines += [f"### {format_code_span(comparison.conclusion)}", ""]
        for kind, changes in comparison.group_changes().items():
            state = " open" if kind.is_failure or kind is ChangeType.GAP else ""
            lines += [f"<details{state}><summary>{kind}: {len(changes)}</summary>", ""]
            lines += ["| function | regime | what | witness |", "|---|---|---|---|"]
            lines += [
                format_table_row((str(change.key), change.regime, change.text, change.witness))
                for change in changes[:_MAX_ROWS]
            ]
            if len(changes) > _MAX_ROWS:
                lines += ["", f"And {len(changes) - _MAX_ROWS} more."]
            lines += ["", "</details>", ""]
    return "\n".join(lines)


def format_table_row(texts: Iterable[str]) -> str:
    """Return a row of a Markdown table, with each of `texts` as a code span."""
    return "| " + " | ".join(format_code_span(text).replace("|", r"\|") for text in texts) + " |"


def format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span, in which neither a mention nor a URL is a link."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""
