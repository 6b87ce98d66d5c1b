"""Ranks and formats findings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from cumulant.reports.analysis.consequence import compute_score
from cumulant.reports.analysis.diagnosis import format_diagnosis
from cumulant.reports.analysis.drop_ins import create_drop_in_finder, get_replacement
from cumulant.reports.analysis.failures import find_failures
from cumulant.reports.analysis.replacements import ReplacementCall
from cumulant.reports.schema.results import (
    ORDER_NAMES,
    Arguments,
    Cell,
    Environment,
    Evidence,
    Witness,
)
from cumulant.reports.schema.verdicts import Verdict


@dataclass(frozen=True, repr=False)
class Finding:
    """A cell that is not accurate. The input and the numbers are those of its simplest witness."""

    subject: str
    operation: str
    order: int
    dtype: str
    mode: str
    regime: str
    verdict: Verdict
    arguments: Arguments
    index: tuple[int, ...]
    expected: float
    got: float
    ulps: float
    worst: Witness
    reproducer: str | None
    cell: Cell
    evidence: Evidence
    environment: Environment
    drop_in: str | None  # a stable function that was measured to be accurate in this cell

    @property
    def rank(self) -> tuple[float, bool, int, float]:
        """A sort key that is lower if the simplest witness is of more consequence."""
        simplest, *_ = find_failures(self.cell)
        score = compute_score(self.cell, simplest)
        return -round(score, 1), self.regime != "everyday", self.order, -self.ulps

    @property
    def cause(self) -> str | None:
        """A sentence that names the fault, where it is known."""
        return self.evidence.simplest.cause

    @property
    def replacement(self) -> ReplacementCall | None:
        """A call of the library's function, and the equivalent call of `drop_in`."""
        return get_replacement(self.cell) if self.drop_in else None

    @property
    def title(self) -> str:
        """The subject, order, operation and verdict, in one line."""
        return (
            f"{self.subject}: {ORDER_NAMES[self.order]} of {self.operation} is {self.verdict} "
            f"({self.dtype}, {self.mode}, {self.regime})"
        )

    def format_witness(self, witness: Witness) -> str:
        """Return the input and the results of `witness`, one of this finding's, in one line."""
        return format_witness(self.evidence.failing_range, witness)

    @property
    def failing_range(self) -> str:
        """The range of each argument over the failing inputs."""
        return format_failing_range(self.evidence)

    def format_advice(self) -> list[str]:
        """Return a line each for the library's documentation and the drop-in, where known."""
        lines = [f"documented: {self.evidence.documented}"] if self.evidence.documented else []
        if self.drop_in:
            lines.append(f"accurate here: {self.drop_in}")
        if self.replacement:
            lines.append("replace {} with {}".format(*self.replacement))
        return lines

    def __repr__(self) -> str:
        return f"<Finding {self.title} {self.format_witness(self.evidence.simplest)}>"

    def __str__(self) -> str:
        evidence = self.evidence
        if evidence.diagnosis:
            return format_diagnosis(self.cell)
        lines = [
            self.title,
            f"  simplest {self.format_witness(evidence.simplest)}",
            f"  worst    {self.format_witness(evidence.worst)}",
            f"  {evidence.failing_points} of {self.cell.points} inputs fail: {self.failing_range}",
            f"  with {format_versions(self.environment)}",
        ]
        return "\n".join([*lines, *(f"  {line}" for line in self.format_advice())])


def get_findings(cells: Iterable[Cell], environment: Environment) -> list[Finding]:
    """Return the findings among `cells`, which ran in `environment`, the most serious first."""
    find_drop_in = create_drop_in_finder(cells := list(cells))
    # A finding that two profiles share is listed once, from the larger, whose cell comes first.
    profiles = {
        (cell.measurement, cell.regime, cell.verdict): cell.profile for cell in reversed(cells)
    }
    findings = [
        Finding(
            subject=cell.subject,
            operation=cell.operation,
            order=cell.order,
            dtype=cell.dtype,
            mode=cell.mode,
            regime=cell.regime,
            verdict=cell.verdict,
            arguments=evidence.simplest.arguments,
            index=evidence.simplest.index,
            expected=evidence.simplest.expected,
            got=evidence.simplest.got,
            ulps=evidence.simplest.ulps,
            worst=evidence.worst,
            reproducer=evidence.reproducer,
            cell=cell,
            evidence=evidence,
            environment=environment,
            drop_in=evidence.drop_in or find_drop_in(cell),
        )
        for cell in cells
        if (evidence := cell.evidence)
        and not (evidence.diagnosis and evidence.diagnosis.is_duplicate)
        and cell.profile == profiles[cell.measurement, cell.regime, cell.verdict]
    ]
    return sorted(findings, key=lambda finding: (finding.rank, finding.title))


def compute_rarity(arguments: Arguments) -> int:
    """Return a score from 0, if every model meets such `arguments`, to 3, if none does."""

    def score_number(number: float) -> int:
        if number in (0, -math.inf):  # a mask is an ordinary input
            return 0
        decades = abs(math.log10(abs(number)))
        return (decades > 3) + (decades > 9) + (decades > 30)

    vectors = (value if isinstance(value, list) else [value] for value in arguments)
    return max((score_number(number) for vector in vectors for number in vector), default=0)


def format_failing_range(evidence: Evidence) -> str:
    """Return the range of each argument over the failing inputs of `evidence`."""
    ranges = evidence.failing_range.items()
    return ", ".join(f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in ranges)


def format_witness(names: Iterable[str], witness: Witness) -> str:
    """Return the input of `witness`, with the argument `names`, and its results in one line."""
    entry = f", {witness.result_name}" if witness.result_name else ""
    if witness.index:
        entry = f", {witness.result_name or 'entry'} {list(witness.index)}"
    layout = "" if witness.layout == "plain" else f" ({witness.layout})"
    seeds = "".join(f", seed{order}={seed!r}" for order, seed in enumerate(witness.seeds, 1))
    cause = f". Cause: {witness.cause}" if witness.cause else ""
    return (
        f"at {format_input(names, witness)}{seeds}{layout}{entry}: expected "
        f"{witness.expected!r}, got {witness.got!r} ({witness.ulps:.3g} ULPs){cause}"
    )


def format_input(names: Iterable[str], witness: Witness) -> str:
    """Return the exact input of `witness` with the argument `names`, in Python's notation."""
    if witness.input_text:
        return witness.input_text

    def format_value(value: float | list[float]) -> str:
        if not isinstance(value, list) or witness.counts is None:
            return repr(value)
        runs = zip(value, witness.counts, strict=False)
        return " + ".join(f"[{x!r}] * {count}" if count > 1 else f"[{x!r}]" for x, count in runs)

    pairs = zip(names, witness.arguments, strict=False)
    return ", ".join(f"{name}={format_value(value)}" for name, value in pairs)


def format_versions(environment: Environment) -> str:
    """Return the package versions of `environment` in one line."""
    return ", ".join(f"{package} {version}" for package, version in environment.versions.items())
