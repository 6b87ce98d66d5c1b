"""The result of `audit`, and its text in a failed assertion."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cumulant.reference.core.subnormals import preserve_subnormals
from cumulant.reports.analysis.findings import Finding, get_findings
from cumulant.reports.analysis.unjudged import describe_unjudged
from cumulant.reports.schema.results import ORDER_NAMES, Cell, Definition, Environment
from cumulant.reports.schema.verdicts import Verdict

_MAX_FINDINGS_SHOWN = 5


@dataclass(frozen=True, repr=False)
class AuditResult:
    """The cells of one audit. It is true if `ok` is."""

    points: int  # the number of distinct inputs that have a verdict
    cells: list[Cell]
    allowed: frozenset[Verdict]
    environment: Environment
    _deferred_tasks: list[Callable[[], None]]  # they complete the evidence, which `ok` ignores
    definitions: Mapping[str, Definition] = field(default_factory=dict)  # of an example's formula

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """The findings, most serious first."""
        with preserve_subnormals():
            while self._deferred_tasks:
                self._deferred_tasks.pop()()
        return get_findings(self.cells, self.environment)

    @property
    def unmeasured(self) -> list[Cell]:
        """The cells that are unsupported, crashed or undecided, each with its `reason`."""
        return [cell for cell in self.cells if not cell.verdict.is_measured]

    @property
    def ok(self) -> bool:
        """Whether every requested order was measured and has a verdict in `allowed`."""
        return all(
            cell.verdict in self.allowed or cell.is_optional_gap or cell.advisory
            for cell in self.cells
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"findings": self.findings, **vars(self)}  # runs the tasks, which cannot be pickled

    def __bool__(self) -> bool:
        return self.ok  # otherwise `assert audit(...)` would always pass

    def __repr__(self) -> str:
        finding_count = len(get_findings(self.cells, self.environment))
        return f"<AuditResult ok={self.ok} points={self.points} findings={finding_count}>"

    @preserve_subnormals()
    def __str__(self) -> str:
        findings = [finding for finding in self.findings if finding.verdict not in self.allowed]
        if self.definitions:
            return self._describe_example(findings)
        first_cell = self.cells[0]
        parts = [
            f"{first_cell.subject} as {first_cell.operation}: {self.points} inputs judged, "
            f"{len(findings)} finding(s), {len(self.unmeasured)} cell(s) not measured"
        ]
        parts += map(_describe_unmeasured, self.unmeasured)
        parts += describe_unjudged(self.cells)
        parts += map(str, findings[:_MAX_FINDINGS_SHOWN])
        if (omitted_count := len(findings) - _MAX_FINDINGS_SHOWN) > 0:
            parts.append(f"... and {omitted_count} more in audit(...).findings")
        if findings and findings[0].reproducer:
            parts.append(f"To see the first without Cumulant:\n\n{findings[0].reproducer}")
        return "\n\n".join(parts)

    def describe_advisories(self) -> list[str]:
        """Return a line for each significant error of an example call that does not fail."""
        return [
            f"{str(finding).splitlines()[0]}. Found at {evidence.diagnosis.derivation}"
            for finding in self.findings
            if finding.cell.advisory and finding.verdict is not Verdict.IMPRECISE
            if (evidence := finding.cell.evidence) and evidence.diagnosis
        ]

    def _describe_example(self, findings: list[Finding]) -> str:
        parts = [f"{cell.subject}: the {_describe_unmeasured(cell)}" for cell in self.unmeasured]
        if self.ok:
            summary = f"{self.cells[0].subject} passes at {self.points} inputs"
            if skipped_count := max(sum(cell.unjudged.values()) for cell in self.cells):
                summary += f" ({skipped_count} more have no exact result in range, and are skipped)"
            parts.append(summary)
        parts += map(str, findings[:_MAX_FINDINGS_SHOWN])
        if findings and findings[0].reproducer and not self.ok:
            parts.append("audit(...).findings[0].reproducer shows this without Cumulant.")
        return "\n\n".join(parts)


def _describe_unmeasured(cell: Cell) -> str:
    return f"{ORDER_NAMES[cell.order]} ({cell.regime}) is {cell.verdict}: {cell.reason}"
