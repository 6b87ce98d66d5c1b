"""Indexes benchmark results by operation, and finds what each drop-in costs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cumulant.reports.analysis.libraries import (
    LibraryRelease,
    get_library,
    get_library_sort_key,
    parse_version,
)
from cumulant.reports.analysis.speed_ranking import MeasuredTiming, SpeedRanking, create_rankings
from cumulant.reports.schema.speed import BenchmarkResults


class DropInOverhead(NamedTuple):
    """A drop-in's time divided by that of a library's function."""

    ratio: float
    original_subject: str
    ranking: SpeedRanking
    results: BenchmarkResults


class TimingIndex:
    """The benchmark results `all_results`, sorted by library and indexed by operation."""

    def __init__(self, all_results: Sequence[BenchmarkResults]) -> None:
        self.results = sorted(all_results, key=_get_sort_key)
        self.rankings: dict[str, list[tuple[BenchmarkResults, SpeedRanking]]] = defaultdict(list)
        for results in self.results:
            for ranking in create_rankings(results.timings.values()):
                self.rankings[ranking.task.operation].append((results, ranking))

    def find_overhead(
        self, operation: str, release: LibraryRelease, subject: str | None = None
    ) -> DropInOverhead | None:
        """Return the overhead of the drop-in for `operation` in the library of `release`.

        It is relative to `subject` if that was timed, in the task most like a training step.
        """
        overheads = []
        for results, ranking in self.rankings.get(operation, []):
            library, version = get_library(results.header.environment)
            timings = ranking.by_size[ranking.max_size]
            originals = [row for row in timings if row.timing.kind in ("library", "user")]
            drop_ins = [row for row in timings if row.timing.kind == "stable"]
            if library == release.library and originals and drop_ins:
                original = min(originals, key=lambda row: row.timing.workload.subject != subject)
                drop_in = min(
                    drop_ins, key=lambda row: _takes_labels(row) != _takes_labels(original)
                )
                ratio, task = drop_in.seconds / original.seconds, ranking.task
                mismatch = version != release.version, task.order != 1, task.dtype != "float32"
                overhead = DropInOverhead(ratio, original.timing.workload.subject, ranking, results)
                overheads.append(((*mismatch, -ranking.max_size, task.classes), overhead))
        return min(overheads, key=lambda pair: pair[0])[1] if overheads else None


def _takes_labels(measured: MeasuredTiming) -> bool:
    """Return whether the subject of `measured` takes class indices rather than probabilities."""
    return bool(re.search("class indices|sparse|integer_labels", measured.timing.workload.subject))


def _get_sort_key(results: BenchmarkResults) -> tuple[object, ...]:
    library, version = get_library(results.header.environment)
    return get_library_sort_key(library), parse_version(version), results.label
