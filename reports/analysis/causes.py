"""Groups findings by root cause, which is one function in one regime.

Orders, dtypes, modes and releases share a cause. So do aliases, which are subjects that return the
same wrong values.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cumulant.reports.analysis.consequence import compute_display_score
from cumulant.reports.analysis.failures import Failure, find_failures
from cumulant.reports.analysis.findings import Finding, get_findings
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.analysis.result_comparison import has_more_inputs, share_one_profile
from cumulant.reports.schema.results import Cell


class Occurrence(NamedTuple):
    """A finding, the library release that has it, and its failures with their scores."""

    release: LibraryRelease
    finding: Finding
    failures: list[tuple[float, Failure]]  # the highest score first


@dataclass(frozen=True, eq=False)
class Cause:
    """The findings of one function in one regime."""

    occurrences: list[Occurrence]
    primary: Occurrence  # the most consequential, in the newest release that has any
    fixed_in: LibraryRelease | None  # the first later release that is accurate in the same cells

    @property
    def subjects(self) -> list[str]:
        """The function's aliases, starting with that of the primary occurrence."""
        occurrences = (self.primary, *self.occurrences)
        return list(dict.fromkeys(occurrence.finding.subject for occurrence in occurrences))


def find_causes(releases: Sequence[LibraryRelease]) -> list[Cause]:
    """Return the causes of the findings in `releases`, most serious first."""
    groups: defaultdict[tuple[str, ...], defaultdict[str, list[Occurrence]]]
    groups = defaultdict(lambda: defaultdict(list))
    accurate: defaultdict[object, list[tuple[LibraryRelease, Cell]]] = defaultdict(list)
    for release in releases:
        for finding in get_findings(release.results.cells, release.results.environment):
            key = release.library, finding.cell.kind, finding.operation, finding.regime
            groups[key][finding.subject].append(
                Occurrence(release, finding, _score_failures(finding.cell))
            )
        for cell in release.results.cells:
            if cell.verdict == "accurate" and not cell.generated:
                accurate[release.library, cell.measurement, cell.regime].append((release, cell))

    def find_fixed_releases(release: LibraryRelease, cell: Cell) -> set[LibraryRelease]:
        """Return the versions after `release` that pass every input at which `cell` fails."""
        failing_bands = {band.name for band in cell.bands if band.verdict != "accurate"}
        return {
            later
            for later, later_cell in accurate[release.library, cell.measurement, cell.regime]
            if later.index > release.index and later.version != release.version
            if failing_bands <= {band.name for band in later_cell.bands}
            if not has_more_inputs(
                cell, later_cell, share_one_profile(release.results, later.results)
            )
        }

    causes = []
    for by_subject in groups.values():
        for occurrences in _merge_aliases(by_subject.values()):
            newest = max(
                (occurrence.release for occurrence in occurrences),
                key=lambda release: release.index,
            )
            latest = [occurrence for occurrence in occurrences if occurrence.release is newest]
            fixed = set.intersection(
                *(find_fixed_releases(newest, occurrence.finding.cell) for occurrence in latest)
            )
            first_fixed = min(fixed, key=lambda release: release.index, default=None)
            causes.append(Cause(occurrences, min(latest, key=_get_sort_key), first_fixed))
    return sorted(causes, key=lambda cause: (bool(cause.fixed_in), _get_sort_key(cause.primary)))


def select_top_causes(causes: Sequence[Cause], count: int) -> list[Cause]:
    """Return `count` of the sorted `causes`, preferring distinct operations and families."""
    candidates = [cause for cause in causes if cause.primary.finding.cell.kind != "textbook"]
    firsts: dict[object, Cause] = {}
    for cause in candidates:
        cell = cause.primary.finding.cell
        group = cell.subject if cell.kind == "user" else cell.operation.partition(".")[0]
        firsts.setdefault(group, cause)
    selected = set(list(dict.fromkeys([*firsts.values(), *candidates]))[:count])
    return [cause for cause in candidates if cause in selected]


def _score_failures(cell: Cell) -> list[tuple[float, Failure]]:
    """Return the failures of `cell` that score highest for their verdict in some input range."""
    scored = [(compute_display_score(cell, failure), failure) for failure in find_failures(cell)]
    selected: list[tuple[float, Failure]] = []
    for score, failure in sorted(scored, key=lambda pair: -pair[0]):
        rivals = (other for _, other in selected if other.verdict is failure.verdict)
        if all(failure.range_index < other.range_index for other in rivals):
            selected.append((score, failure))
    return selected


def _get_sort_key(occurrence: Occurrence) -> tuple[object, ...]:
    """Return a key that is lowest for the highest score, and then for the shortest name."""
    finding = occurrence.finding
    return -occurrence.failures[0][0], len(finding.subject), finding.order, finding.title


def _merge_aliases(subjects: Iterable[list[Occurrence]]) -> Iterable[list[Occurrence]]:
    """Return the occurrences of `subjects`, joining those with identical wrong values."""
    groups: dict[object, list[Occurrence]] = {}
    for occurrences in subjects:
        outputs = frozenset(map(_get_output_key, occurrences))
        groups.setdefault(outputs, []).extend(occurrences)
    return groups.values()


def _get_output_key(occurrence: Occurrence) -> tuple[object, ...]:
    release, finding, _ = occurrence
    if finding.evidence.diagnosis:  # it points at one subject's source, so that has no alias
        return (finding.subject,)
    values = repr((finding.got, finding.worst.got, finding.arguments))  # since NaN != NaN
    return release.index, finding.order, finding.dtype, finding.mode, values
