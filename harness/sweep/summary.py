"""The summary of a judged span. Its size is bounded, however scattered the failures are.

A run is a range of inputs whose first and last input fail, or have no verdict.
"""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from cumulant.reference.core.formats import Floats
from cumulant.reports.schema.verdicts import Verdict

VERDICTS = tuple(Verdict)  # by severity
# The columns of a run array. A float64 represents each value exactly.
FIRST, LAST, SEVERITY, COUNT, FIRST_OUTPUT, LAST_OUTPUT = range(6)
_MAX_SCATTERED_GAP = 4096


class JudgedPoint(Struct, array_like=True, frozen=True):
    """One input, by its `ordinal`, with the subject's `actual` output and its severity."""

    ordinal: int
    actual: float
    severity: int
    ulps: float = 0.0


class ChunkSummary(Struct, array_like=True):
    """What one case showed on one span: input counts, runs, envelope levels and points."""

    judged: int
    excused: int
    runs: list[list[float]]
    levels: list[tuple[int, int, float, int]]  # the first and last ordinal, ULPs and severity
    points: list[JudgedPoint]  # the largest error, the worst failure, and the simplest
    reasons: dict[Verdict, str]


def summarize_unjudged_span(first: int, size: int, verdict: Verdict, reason: str) -> ChunkSummary:
    """Return the summary of `size` inputs from ordinal `first` that were not judged."""
    run: list[float] = [first, first + size - 1, verdict.severity, size, np.nan, np.nan]
    return ChunkSummary(0, 0, [run], [], [], {verdict: reason})


def create_run_array(rows: Iterable[Iterable[float]]) -> Floats:
    """Return `rows` as an array with one run in each row."""
    return np.array(list(rows), dtype=np.float64).reshape(-1, 6)


def condense_runs(runs: Floats, max_count: int) -> Floats:
    """Return `runs` merged to at most `max_count` for failures and for each other verdict."""
    categories = np.maximum(runs[:, SEVERITY], Verdict.NONFINITE.severity)
    parts = [
        _merge_runs(runs[categories == category], max_count) for category in np.unique(categories)
    ]
    runs = np.concatenate([runs[:0], *parts])
    return runs[runs[:, FIRST].argsort(kind="stable")]


def _merge_runs(runs: Floats, max_count: int) -> Floats:
    """Merge `runs` across the narrowest gaps until at most `max_count` remain.

    A change of verdict between two runs adds the length of the shorter run to their gap.
    """
    runs, max_cost = runs[runs[:, FIRST].argsort(kind="stable")], 0
    while True:
        lengths = runs[:, LAST] - runs[:, FIRST] + 1
        costs = runs[1:, FIRST] - runs[:-1, LAST] - 1
        # Among scattered failures, a short range of passing inputs is a coincidence. A run that
        # joins a scattered run is scattered too, so this holds for a whole chain of short gaps.
        is_short, is_change = costs < _MAX_SCATTERED_GAP, np.diff(runs[:, SEVERITY]) != 0
        chains = np.append(0, np.cumsum(~is_short | is_change))
        is_scattered = np.bincount(chains, weights=runs[:, COUNT] < lengths)[chains] > 0
        costs[is_short & (is_scattered[1:] | is_scattered[:-1])] = 0
        costs += is_change * np.minimum(lengths[1:], lengths[:-1])
        starts = np.flatnonzero(np.append(True, costs > max_cost))
        ends = np.append(starts[1:], len(runs)) - 1
        merged = runs[starts]
        merged[:, [LAST, LAST_OUTPUT]] = runs[ends][:, [LAST, LAST_OUTPUT]]
        merged[:, SEVERITY] = np.maximum.reduceat(runs[:, SEVERITY], starts)
        merged[:, COUNT] = np.add.reduceat(runs[:, COUNT], starts)
        if len(merged) == len(runs):
            if len(runs) <= max_count:
                return runs
            max_cost = max(4 * max_cost, 1)
        runs = merged
