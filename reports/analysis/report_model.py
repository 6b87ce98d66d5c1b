"""The analysis of a set of results, computed once for the page and the exports."""

from collections.abc import Mapping, Sequence

from cumulant.reports.analysis.causes import find_causes
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.analysis.failures import summarize_ranges
from cumulant.reports.analysis.libraries import get_library_releases
from cumulant.reports.analysis.overview import (
    select_default_dtype,
    summarize_comparisons,
    summarize_results,
)
from cumulant.reports.analysis.recommendations import TimingIndex
from cumulant.reports.analysis.releases import find_upgrades
from cumulant.reports.analysis.series import group_series_by_operation
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Definition, Results
from cumulant.reports.schema.speed import BenchmarkResults


class ReportModel:
    """The conclusions from the accuracy `results` and the benchmark results `speeds`.

    `catalogue` sets the order of the operations, and the definitions that `results` lack.
    `comparisons` are those with a baseline, and `without_baseline` names the results with none.
    `not_measured` maps each framework that could not be run to the reason.
    """

    def __init__(
        self,
        results: Sequence[Results],
        speeds: Sequence[BenchmarkResults] = (),
        *,
        catalogue: Mapping[str, Definition] | None = None,
        comparisons: Sequence[AccuracyComparison] = (),
        without_baseline: Sequence[str] = (),
        not_measured: Mapping[str, str] | None = None,
    ) -> None:
        self.releases = get_library_releases(results)
        self.series = group_series_by_operation(self.releases)
        self.timings = TimingIndex(speeds)
        self.upgrades = find_upgrades(self.releases)
        self.comparisons = comparisons
        self.not_measured: dict[str, str] = dict(not_measured or {})

        self.definitions = dict(catalogue or {})
        for environment_results in results:
            self.definitions |= environment_results.definitions
        measured = {*self.series, *self.timings.rankings}
        catalogued = [name for name in self.definitions if name in measured]
        self.operations = catalogued + sorted(measured.difference(catalogued))

        self.causes = find_causes(self.releases)
        self.causes_by_operation = group_by(
            self.causes, lambda cause: cause.primary.finding.operation
        )

        all_series = [series for group in self.series.values() for series in group]
        self.range_summaries = {
            series: summarize_ranges(series) for series in all_series if series.reported_cells
        }
        cells = [series.first_cell for series in self.range_summaries if not series.is_example]
        self.default_dtype = select_default_dtype(
            (cell.dtype for cell in cells if cell.kind == "user"),
            (cell.dtype for cell in cells),
            (series.first_cell.dtype for series in all_series if not series.is_example),
            (workload.dtype for speed in speeds for workload in speed.timings),
        )
        self.summary = summarize_results(self.range_summaries, self.default_dtype, self.releases)
        self.baseline = (
            summarize_comparisons(comparisons, without_baseline) if comparisons else None
        )
