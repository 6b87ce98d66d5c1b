"""The changes between consecutive releases of a library, by the rule of `cumulant diff`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from cumulant.reports.analysis.changes import Change, ChangeType
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.analysis.result_comparison import compare_results


@dataclass(frozen=True)
class Upgrade:
    """The comparison of the release `new` with the release `old` before it."""

    old: LibraryRelease
    new: LibraryRelease
    changes: list[Change]  # the worse and then the better, everyday inputs first
    comparison: AccuracyComparison


def find_upgrades(releases: Sequence[LibraryRelease]) -> list[Upgrade]:
    """Return an upgrade for each consecutive pair of `releases`, each library's newest first."""
    libraries: dict[str, dict[str, list[LibraryRelease]]] = {}
    for release in releases:
        libraries.setdefault(release.library, {}).setdefault(release.version, []).append(release)
    return [
        _compare_releases(*max(itertools.product(old, new), key=_compute_similarity))
        for versions in libraries.values()
        for old, new in reversed(list(itertools.pairwise(versions.values())))
    ]


def _compute_similarity(pair: tuple[LibraryRelease, LibraryRelease]) -> tuple[bool, int, int]:
    """Return a key that is largest for the `pair` whose runs differ least, versions aside."""
    old, new = (release.results for release in pair)
    traits = [
        {*results.environment.versions.items(), results.environment.cpu} for results in (old, new)
    ]
    cell_count = min(len(old.cells), len(new.cells))
    return old.profile == new.profile, cell_count, len(traits[0] & traits[1])


def _compare_releases(old: LibraryRelease, new: LibraryRelease) -> Upgrade:
    comparison = compare_results(old.results, new.results)
    groups = comparison.group_changes()
    changes = [*groups.get(ChangeType.WORSE, []), *groups.get(ChangeType.BETTER, [])]
    return Upgrade(old, new, changes, comparison)
