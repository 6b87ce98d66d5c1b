"""The message for a finding in a check of an example call, or in a trace of a model."""

import math
from typing import TypeAlias

from cumulant.reports.analysis.formatting import format_predicate
from cumulant.reports.schema.model_traces import ChainDetails
from cumulant.reports.schema.results import Cell, Diagnosis

Rows: TypeAlias = dict[str, str | None]  # by label

_MAX_OPERATIONS_SHOWN = 12


def format_diagnosis(cell: Cell) -> str:
    """Return the message for `cell`, whose evidence has a diagnosis."""
    assert cell.evidence
    assert cell.evidence.diagnosis
    witness, diagnosis = cell.evidence.simplest, cell.evidence.diagnosis
    predicate = format_predicate(cell.verdict)
    mode = "" if cell.mode == "reverse" else f", {cell.mode} mode"
    suffix = "; this does not fail the check" if cell.advisory else ""
    entry = f" at entry {list(witness.index)}" if witness.index else ""
    tolerance = f" (tolerance {witness.allowed:.2g})" if math.isfinite(witness.got) else ""
    digit_count = 17 if cell.dtype == "float64" else 9
    rows = {
        "input": witness.input_text,
        "exact": f"{witness.expected:.{digit_count}g}{entry}",
        "actual": f"{witness.got:.{digit_count}g}{tolerance}",
        "found at": diagnosis.derivation,
        "cause": witness.cause,
        "line": " ".join(filter(None, [diagnosis.location, diagnosis.code])),
        "fix": diagnosis.suggestion,
    }
    if chain := diagnosis.chain:
        return _format_rows(*_describe_chain(cell, diagnosis, chain, predicate, rows))
    title = f"{cell.subject}: the {witness.result_name} {predicate} ({cell.dtype}{mode}){suffix}"
    return _format_rows(title, rows)


def _describe_chain(
    cell: Cell, diagnosis: Diagnosis, chain: ChainDetails, predicate: str, rows: Rows
) -> tuple[str, Rows]:
    """Return the title and the rows of a finding of a trace, from the `rows` of any finding."""
    assert cell.evidence
    witness, operations = cell.evidence.simplest, chain.operations
    summary = f"the {witness.result_name} {predicate}"
    summary = f"latent: {summary} {diagnosis.derivation}" if cell.advisory else summary
    direction = "backward" if cell.order else "forward"
    if len(operations) > _MAX_OPERATIONS_SHOWN:
        half = _MAX_OPERATIONS_SHOWN // 2
        operations = [*operations[:half], "...", *operations[-half:]]
    if math.isnan(witness.expected):  # A boundary has neither an input nor an exact value.
        rows = rows | {"exact": "undefined" if witness.input_text else None}
    return f"{diagnosis.location or cell.subject}: {summary} ({cell.dtype}, {direction})", {
        "line": diagnosis.code,
        "called at": " ".join(filter(None, [chain.caller, chain.caller_code])),
        "module": chain.module,
        "chain": ", ".join(operations),
        "cause": witness.cause,
        "input": witness.input_text,
        "exact": rows["exact"],
        "actual": rows["actual"],
        "fix": diagnosis.suggestion,
        "advice": chain.advice,
    }


def _format_rows(title: str, rows: Rows) -> str:
    return "\n".join([title, *(f"  {label:9} {text}" for label, text in rows.items() if text)])
