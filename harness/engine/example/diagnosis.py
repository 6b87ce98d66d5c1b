"""Explains a mismatch: the operation that loses accuracy, and a fix where one is known."""

import inspect
import linecache
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cumulant.harness.core.derivative import Arrays
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.mismatch import Mismatch, SubjectError
from cumulant.harness.engine.example.suggestions import find_known_fix
from cumulant.harness.oracle.graph import GraphOracle
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import AccuracyLoss, Graph, Source, Tolerance, locate_accuracy_loss
from cumulant.reports.schema.scale_samples import SourceExcerpt

_LINES_BEFORE, _LINES_AFTER = 20, 8
_PRODUCER_DEPTH = 3
_PREDICATES = {
    "overflow": "overflows",
    "underflow": "underflows",
    "cancellation": "cancels",
    "invalid": "has an infinite or invalid operand",
    "rounding": "amplifies the rounding of its operands",
}


class Explanation(NamedTuple):
    """What is known of the cause of a mismatch."""

    cause: str | None = None
    location: str | None = None
    code: str | None = None
    suggestion: str | None = None
    source: SourceExcerpt | None = None


class MismatchExplainer:
    """Explains the mismatches of `comparator`, from the graph of its function if it has one."""

    def __init__(self, comparator: Comparator) -> None:
        self._comparator = comparator
        self._oracle = GraphOracle(comparator.subject.capture_graph)
        self._is_traceable = True

    def explain_mismatch(self, mismatch: Mismatch) -> Explanation:
        """Return the explanation of `mismatch`."""
        explanation = self._explain_from_graph(mismatch)
        if _is_cured_by_float32(self._comparator, mismatch):
            suggestion = "compute in float32: this input passes with its arguments cast to float32"
            explanation = explanation._replace(suggestion=suggestion)
        function: Any = self._comparator.subject.case.subject.function
        code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
        if explanation.source or not code:
            return explanation
        excerpt = read_excerpt(code.co_filename, code.co_firstlineno, 0, _LINES_BEFORE)
        return explanation._replace(source=excerpt)

    def locate_loss(self, mismatch: Mismatch) -> AccuracyLoss | None:
        """Return the operation whose rounding explains `mismatch`, if there is one."""
        values, derivative, _ = mismatch.sample
        if derivative.order > 1 or derivative.is_forward or not (graph := self._get_graph(values)):
            return None
        cotangents = self._comparator.create_seeds(mismatch.sample).cotangents or None
        return locate_accuracy_loss(
            graph, values, mismatch.result_index, mismatch.entry, cotangents, derivative.variables
        )

    def _get_graph(self, values: Arrays) -> Graph | None:
        try:
            return self._oracle.get_graph(values) if self._is_traceable else None
        except Exception:  # an opaque kernel, which is checked against a reference
            self._is_traceable = False
            return None

    def _explain_from_graph(self, mismatch: Mismatch) -> Explanation:
        values, derivative, _ = mismatch.sample
        if not (graph := self._get_graph(values)):
            return Explanation()
        seeds = self._comparator.create_seeds(mismatch.sample)
        results = self._oracle.compute_results(values, derivative, seeds, Tolerance())
        value = results[mismatch.result_index].values.item(*mismatch.entry)
        if abs(value - mismatch.expected) > mismatch.tolerance:
            return Explanation(
                f"the formula itself differs: in exact arithmetic it gives {value:.9g}"
            )
        loss = self.locate_loss(mismatch)
        if derivative.order and graph.has_custom_rule and (not loss or loss.source.is_backward):
            return Explanation(
                "the custom derivative rule differs from the derivative of its forward"
            )
        return _explain_loss(graph, loss) if loss else Explanation()


def _explain_loss(graph: Graph, loss: AccuracyLoss) -> Explanation:
    source = loss.source
    file, line = (source.file, source.line) if source.file else (source.user_file, source.user_line)
    return Explanation(
        cause=describe_loss(loss),
        location=f"{shorten_path(file)}:{line}" if file else None,
        code=linecache.getline(file, line).strip() or None,
        suggestion=find_known_fix(
            loss.cause,
            _get_short_name(source.operation),
            map(_get_short_name, loss.operations[1:]),
            _find_producers(graph, source),
        ),
        source=read_excerpt(file, line, _LINES_BEFORE, _LINES_AFTER),
    )


def describe_loss(loss: AccuracyLoss) -> str:
    """Return a sentence that names the operation of `loss`, and its rounded and exact results."""
    source = loss.source
    name = _get_short_name(source.operation).replace("rsub", "sub")  # torch's name for 1 - x
    subject = f"the backward of {name}" if source.is_backward else name
    numbers = f"{loss.rounded:.6g} for {loss.exact:.6g}"
    return f"{subject} {_PREDICATES[loss.cause]} in {source.dtype}, giving {numbers}"


def _find_producers(graph: Graph, source: Source) -> set[str]:
    """Return the names of the last few operations before those of `graph` at `source`."""
    key = source.operation, source.file, source.line
    depths = {}
    for node in reversed(sort_topologically(graph.outputs)):
        mark = node.parameter if node.primitive == "result" else None
        if mark and (mark.operation, mark.file, mark.line) == key:
            depths[node] = 0
        if (depth := depths.get(node, _PRODUCER_DEPTH + 1) + bool(mark)) <= _PRODUCER_DEPTH:
            depths.update({x: min(depth, depths.get(x, depth)) for x in node.operands})
    marks = (node.parameter for node in depths if node.primitive == "result")
    return {_get_short_name(mark.operation) for mark in marks}


def _get_short_name(operation: str) -> str:
    return operation.removeprefix("aten.").partition(".")[0].strip("_").lower()


def shorten_path(file: str) -> str:
    """Return `file` relative to the working directory, if it is inside it."""
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def read_excerpt(file: str, line: int, before: int, after: int) -> SourceExcerpt | None:
    """Return the lines around `line` of `file`, within its paragraph of top-level code."""
    lines = [text.rstrip() for text in linecache.getlines(file)]
    if not 0 < line <= len(lines):
        return None
    start = end = line - 1
    while start > max(0, line - 1 - before) and not lines[start].lstrip().startswith("def "):
        start -= 1
    while end + 1 < min(len(lines), line + after) and any(lines[end + 1 : end + 3]):
        end += 1
    return SourceExcerpt(shorten_path(file), start + 1, lines[start : end + 1])


def _is_cured_by_float32(comparator: Comparator, mismatch: Mismatch) -> bool:
    subject, values = comparator.subject, mismatch.sample.values
    if subject.precision.bits > 16 or not (widened := subject.widen_to_float32(values)):
        return False
    try:
        comparison = replace(comparator, subject=widened).compare_sample(mismatch.sample)
    except SubjectError:
        return False
    return bool(comparison and not comparison.failures)
