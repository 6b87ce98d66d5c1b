"""The text that says what a trace of a model checked."""

from collections.abc import Sequence

from cumulant.reports.schema.results import Cell

_MAX_UNCHECKED_SHOWN = 12


def format_trace_summary(summary_cell: Cell, finding_cells: Sequence[Cell]) -> str:
    """Return the counts of the trace with `summary_cell`, and what it did not check."""
    summary = summary_cell.trace_summary
    assert summary
    latent_count = sum(cell.advisory for cell in finding_cells)
    counts = f"{len(finding_cells) - latent_count} observed and {latent_count} latent finding(s)"
    lines = [
        f"{summary_cell.subject}: {counts} in {summary.step_count} step(s), from "
        f"{summary.comparison_count} comparison(s) "
        f"and {summary.audited_chain_count} audited chain(s)"
    ]
    if not summary.comparison_count:
        lines.append(f"  nothing was checked: {summary_cell.reason}")
    lines += [
        f"  not checked: {region.description}{f' at {region.location}' if region.location else ''}"
        for region in summary.unchecked[:_MAX_UNCHECKED_SHOWN]
    ]
    if (omitted_count := len(summary.unchecked) - _MAX_UNCHECKED_SHOWN) > 0:
        lines.append(f"  and {omitted_count} more regions that were not checked")
    return "\n".join(lines)
