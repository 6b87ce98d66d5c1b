"""Summarizes the results in a headline and a few sentences.

The headline counts functions as the page's first screen does, before the reader selects anything.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cumulant.reports.analysis.changes import ChangeType
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.analysis.failures import RangeSummary
from cumulant.reports.analysis.formatting import format_count, format_list
from cumulant.reports.analysis.input_ranges import DEFAULT_RANGE, FULL_RANGE, INPUT_RANGES
from cumulant.reports.analysis.libraries import LibraryRelease
from cumulant.reports.analysis.series import Series
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import SubjectKind
from cumulant.reports.schema.verdicts import Verdict

DEFAULT_ORDER = 1
DTYPES = ("float32", "float64", "float16", "bfloat16")  # in the order of preference
FUNCTION_NOUNS: dict[SubjectKind, tuple[str, str]] = {  # for one and for several, by priority
    "user": ("Your function", "functions of yours"),
    "library": ("The library function", "library functions"),
    "stable": ("The drop-in", "drop-ins"),
    "textbook": ("The textbook formula", "textbook formulas"),
}
GRADE_TEXTS = {  # the worst first
    "severe": "wrong or not finite",
    "imprecise": "imprecise",
    "unknown": "without a full verdict",
    "accurate": "accurate",
}


class ReportSummary(NamedTuple):
    """The text at the top of the report."""

    tone: str  # "good", "bad" or "unsure"
    headline: str
    detail: str


def select_default_dtype(*groups: Iterable[str]) -> str:
    """Return the preferred dtype in the first of `groups` that has any, or else float32."""
    dtypes = next(filter(None, map(list, groups)), DTYPES)
    return next((dtype for dtype in DTYPES if dtype in dtypes), dtypes[0])


def summarize_results(
    summaries: Mapping[Series, RangeSummary], dtype: str, releases: Sequence[LibraryRelease]
) -> ReportSummary:
    """Return how many functions in `summaries` have each grade in `dtype` and the default range.

    The user's functions come first. The detail names those of `releases` that were interrupted.
    """
    functions = _group_by_function(summaries)
    kinds = [kind for kind in FUNCTION_NOUNS if kind in functions]
    if not any(summary.verdicts[FULL_RANGE] for summary in summaries.values()):
        return ReportSummary("unsure", "No function was surveyed.", "")
    (tone, headline, detail), *others = (
        _summarize_functions(functions[kind], summaries, dtype)
        for kind in kinds[: 2 if "user" in kinds else 1]
    )
    details = [detail, *(other.headline for other in others)]
    if interrupted := [
        release.name for release in releases if not release.results.runs[-1].complete
    ]:
        details.append(f"The latest run of {format_list(interrupted)} was interrupted.")
        tone = "unsure" if tone == "good" else tone
    return ReportSummary(tone, headline, " ".join(filter(None, details)))


def _summarize_functions(
    functions: list[list[Series]], summaries: Mapping[Series, RangeSummary], dtype: str
) -> ReportSummary:
    """Return the summary of `functions` of one kind. Its detail adds the count over all results."""
    kind = functions[0][0].first_cell.kind
    all_counts = Counter(
        _compute_grade([summaries[series] for series in group], FULL_RANGE) for group in functions
    )
    counts = Counter[str]()
    for group in functions:
        selected = [summaries[series] for series in _select_default_series(group, dtype)]
        if selected and (kind == "user" or not all(map(_is_rejected, selected))):
            counts[_compute_grade(selected, DEFAULT_RANGE)] += 1

    inputs = f"{INPUT_RANGES[DEFAULT_RANGE].phrase} ({dtype}, values and gradients)"
    if all(any(series.is_example for series in group) for group in functions):
        inputs = "the data that you ran, and inputs derived from it"
    if not counts:
        counts, inputs = all_counts, "the inputs that were tried"
    worst, *others = (grade for grade in GRADE_TEXTS if counts[grade])
    details = []
    if clauses := [f"{counts[grade]:,} {_format_state(counts, grade)}" for grade in others]:
        details.append(f"Of the others, {format_list(clauses)}.")
    if all_counts != counts:
        claim = _format_claim(all_counts, kind)
        details.append(f"With every dtype, derivative and input, {claim[0].lower()}{claim[1:]}.")
    is_pass = set(all_counts) == {"accurate"}
    tone = {"unknown": "unsure", "accurate": "good" if is_pass else "unsure"}.get(worst, "bad")
    return ReportSummary(tone, f"{_format_claim(counts, kind)} on {inputs}.", " ".join(details))


def _group_by_function(all_series: Iterable[Series]) -> dict[SubjectKind, list[list[Series]]]:
    """Return the series of each function in its library's newest release, by kind."""

    def get_history_key(series: Series) -> tuple[str, ...]:
        cell = series.first_cell
        names = (cell.operation, cell.subject) if cell.kind == "user" else ()
        return series.source.library, *names

    newest: list[Series] = []
    for history in group_by(all_series, get_history_key).values():
        index = max(series.source.index for series in history)
        newest += (series for series in history if series.source.index == index)
    functions = group_by(
        newest,
        lambda series: (series.source, series.first_cell.kind, series.first_cell.measurement[:2]),
    )
    return group_by(functions.values(), lambda group: group[0].first_cell.kind)


def _select_default_series(group: list[Series], dtype: str) -> list[Series]:
    """Return those of one function's series that the page selects by default, with `dtype`."""
    if any(series.is_example for series in group):  # the user's call sets the dtype and the order
        return group
    return [
        series
        for series in group
        if series.first_cell.dtype == dtype and series.first_cell.order <= DEFAULT_ORDER
    ]


def _is_rejected(summary: RangeSummary) -> bool:
    return not summary.verdicts[FULL_RANGE] and summary.gaps[FULL_RANGE] == Verdict.UNSUPPORTED


def _compute_grade(summaries: Sequence[RangeSummary], range_index: int) -> str:
    """Return the key in GRADE_TEXTS of one function's `summaries`, in the range `range_index`."""
    verdicts = {summary.verdicts[range_index] for summary in summaries} - {None}
    gaps = {summary.gaps[range_index] for summary in summaries} - {None}
    if verdicts & {Verdict.WRONG, Verdict.NONFINITE}:
        return "severe"
    if Verdict.IMPRECISE in verdicts:
        return "imprecise"
    return "accurate" if verdicts and gaps <= {Verdict.UNSUPPORTED} else "unknown"


def _format_state(counts: Counter[str], grade: str) -> str:
    return f"{'is' if counts[grade] == 1 else 'are'} {GRADE_TEXTS[grade]}"


def _format_claim(counts: Counter[str], kind: SubjectKind) -> str:
    """Return how many functions of `kind` have the worst grade in `counts`, as a clause."""
    worst, *others = (grade for grade in GRADE_TEXTS if counts[grade])
    (singular, plural), total = FUNCTION_NOUNS[kind], counts.total()
    quantity = (
        f"{counts[worst]:,} of {total:,}" if others else {2: "Both"}.get(total, f"All {total:,}")
    )
    noun = f"{quantity} {plural}" if total > 1 else singular
    return f"{noun} {_format_state(counts, worst)}"


def summarize_comparisons(
    comparisons: Sequence[AccuracyComparison], without_baseline: Sequence[str]
) -> ReportSummary:
    """Return the outcome of `comparisons`. `without_baseline` names the results not compared."""
    counts = Counter(change.kind for comparison in comparisons for change in comparison.changes)
    better_count = counts[ChangeType.BETTER]
    reasons = list(
        dict.fromkeys(
            comparison.no_verdict_reason
            for comparison in comparisons
            if comparison.no_verdict_reason
        )
    )
    if gap_count := counts[ChangeType.GAP]:
        reasons.append(f"there is no verdict on {format_count(gap_count, 'cell')}")
    detail = (
        f"There is no baseline for {format_list(without_baseline)}." if without_baseline else ""
    )
    if worse_count := counts[ChangeType.WORSE] + counts[ChangeType.FAULT]:
        worse, better = (
            format_count(worse_count, "cell"),
            f"{better_count:,}" if better_count else "none",
        )
        headline = f"Against the baseline, {worse} got worse and {better} got better."
        return ReportSummary("bad", headline, detail)
    if reasons:
        headline = f"No verdict against the baseline: {format_list(reasons)}."
        return ReportSummary("unsure", headline, detail)
    suffix = f", and {format_count(better_count, 'cell')} got better" if better_count else ""
    tone = "unsure" if without_baseline else "good"
    return ReportSummary(tone, f"Nothing is worse than the baseline{suffix}.", detail)
