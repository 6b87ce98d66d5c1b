"""Builds the cells of a trace: one for each finding, and one that says what was checked."""

import linecache
import math
from typing import Any

from cumulant.harness.core.modes import Mode
from cumulant.harness.engine.cells import round_figure
from cumulant.harness.engine.example.diagnosis import read_excerpt, shorten_path
from cumulant.harness.engine.example.witness import format_array
from cumulant.harness.trace.analysis import LineFault
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.nodes import (
    CallSite,
    ChainNode,
    LeafRole,
    SourceLine,
    get_leaves,
    get_precision,
)
from cumulant.harness.trace.recorder import ChainRecorder, NonfiniteBoundary
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reports.schema.model_traces import (
    SUMMARY_REGIME,
    TRACE_OPERATION,
    ChainDetails,
    TraceSummary,
    UncheckedRegion,
)
from cumulant.reports.schema.results import Cell, Diagnosis, Evidence, Witness
from cumulant.reports.schema.verdicts import Verdict

_EXCERPT_LINE_COUNT = 5  # on each side
_MAX_PRINTED_ARRAYS = 4
_OBSERVED = "the recorded data"


def format_location(line: SourceLine) -> str:
    """Return `line` as FILE:LINE, or "" if its file is unknown."""
    return f"{shorten_path(line[0])}:{line[1]}" if line[0] else ""


def create_summary_cell(name: str, recorder: ChainRecorder, audited_chain_count: int) -> Cell:
    """Return the cell that says what `recorder` checked in the trace `name`."""
    summary = TraceSummary(
        step_count=recorder.step_count,
        comparison_count=recorder.comparison_count,
        audited_chain_count=audited_chain_count,
        dtypes=sorted(recorder.dtypes),
        unchecked=[
            UncheckedRegion(description, format_location(line), count)
            for (description, line), count in recorder.unchecked.items()
        ],
    )
    dtype = min(recorder.dtypes, default="float32")
    cell = _create_cell(name, SUMMARY_REGIME, 0, dtype, Verdict.ACCURATE, trace_summary=summary)
    cell.points = recorder.comparison_count
    if not recorder.comparison_count:
        cell.verdict, cell.reason = Verdict.UNDECIDED, "no chain of operations was checked"
    return cell


def create_fault_cell(name: str, library: ArrayLibrary, line_fault: LineFault) -> Cell:
    """Return the cell of `line_fault` in the trace `name`."""
    fault, variation = line_fault.fault, line_fault.variation
    root, mismatch = fault.root, fault.mismatch
    leaves = [leaf for leaf in get_leaves(root) if leaf.role is not LeafRole.CONSTANT]
    leaves = [leaf for leaf in leaves if leaf.size > 1 or leaf.is_cotangent] or leaves
    leaves.sort(key=lambda leaf: (leaf.is_cotangent, -leaf.size))
    texts = [
        f"{_get_leaf_name(leaf)} {format_array(library.read_array(leaf.value), leaf.dtype)}"
        for leaf in leaves[:_MAX_PRINTED_ARRAYS]
    ]
    destination = str(line_fault.destination)
    if root.is_backward and destination.startswith("input of"):
        destination = "gradient"
    ulps = abs(mismatch.actual - mismatch.expected) / float(
        FORMATS[root.dtype].ulp(mismatch.expected)
    )
    witness = _create_witness(mismatch.expected, mismatch.actual, fault.description, destination)
    witness.index, witness.allowed, witness.input_text = (
        mismatch.entry,
        mismatch.tolerance,
        ", ".join(texts),
    )
    witness.ulps = math.inf if math.isnan(ulps) else round_figure(ulps)
    nodes = [
        node for node in sort_topologically([root]) if node.is_computed and node.name != "cast"
    ]
    nodes.sort(key=lambda node: node.is_backward)
    names = [x.site.source.operation + (" backward" if x.site.is_derivative else "") for x in nodes]
    chain = ChainDetails(
        operations=[x for x, previous in zip(names, ["", *names], strict=False) if x != previous],
        count=line_fault.count,
        growth=variation.factor if variation else None,
        advice=line_fault.advice,
    )
    diagnosis = Diagnosis(
        derivation=variation.description if variation else _OBSERVED,
        suggestion=line_fault.suggestion,
        chain=chain,
    )
    order, dtype = int(root.is_backward), get_precision(root).name
    cell = _create_finding_cell(name, fault.node.site, order, dtype, witness, diagnosis)
    assert cell.evidence
    cell.evidence.reproducer, cell.scale_samples = line_fault.reproducer, line_fault.scale_samples
    return cell


def _get_leaf_name(leaf: ChainNode) -> str:
    if leaf.is_cotangent:
        return "upstream gradient"
    operation = leaf.site.source.operation
    return f"from {operation}" if operation else "given"


def create_boundary_cell(name: str, boundary: NonfiniteBoundary) -> Cell:
    """Return the cell of `boundary`, the first operation whose result was not finite."""
    source = boundary.site.source
    cause = f"an operand of {source.operation} is not finite, and no traced chain produced it"
    if boundary.has_finite_operands:
        cause = (
            f"{source.operation} gives {boundary.actual} in {boundary.dtype} for finite operands"
        )
    witness = _create_witness(math.nan, boundary.actual, cause, f"result of {source.operation}")
    diagnosis = Diagnosis(derivation=_OBSERVED, chain=ChainDetails(operations=[source.operation]))
    order = int(source.is_backward)
    return _create_finding_cell(name, boundary.site, order, boundary.dtype, witness, diagnosis)


def _create_witness(expected: float, actual: float, cause: str, result_name: str) -> Witness:
    return Witness(
        arguments=(),
        index=(),
        expected=expected,
        got=actual,
        allowed=0.0,
        ulps=math.inf,
        rows=1,
        position=0,
        layout="plain",
        cause=cause,
        result_name=result_name,
    )


def _create_finding_cell(
    name: str, site: CallSite, order: int, dtype: str, witness: Witness, diagnosis: Diagnosis
) -> Cell:
    """Return the cell of a finding at `site`, which completes `diagnosis`."""
    chain, caller = diagnosis.chain, (site.source.user_file, site.source.user_line)
    assert chain
    diagnosis.location = format_location(site.line) or None
    diagnosis.code = linecache.getline(*site.line).strip() or None
    diagnosis.source = read_excerpt(*site.line, _EXCERPT_LINE_COUNT, _EXCERPT_LINE_COUNT)
    chain.module = site.module
    if caller != site.line and caller[0]:
        chain.caller, chain.caller_code = (
            format_location(caller),
            linecache.getline(*caller).strip(),
        )
    evidence = Evidence(
        simplest=witness,
        worst=witness,
        failing_points=1,
        failing_range={},
        reproducer=None,
        diagnosis=diagnosis,
    )
    verdict = Verdict.WRONG if math.isfinite(witness.got) else Verdict.NONFINITE
    fields = {"evidence": evidence, "advisory": chain.growth is not None, "ulps": witness.ulps}
    return _create_cell(
        name, diagnosis.location or "unknown", order, dtype, verdict, points=1, **fields
    )


def _create_cell(
    name: str, regime: str, order: int, dtype: str, verdict: Verdict, **fields: Any
) -> Cell:
    return Cell(
        subject=name,
        kind="user",
        operation=TRACE_OPERATION,
        order=order,
        dtype=dtype,
        mode=str(Mode.REVERSE),
        regime=regime,
        verdict=verdict,
        is_family=False,
        **fields,
    )
