"""Maximizes the error: scores known witnesses and random points, then bisects around the worst."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cumulant.harness.core.batch import Ints
from cumulant.harness.search.boxes import MAX_BOXES, SAMPLES_PER_HALF, SearchBoxes
from cumulant.harness.search.scores import ACCURATE, PointScorer
from cumulant.reference.core.regimes import Point

_INITIAL_FRACTION = 0.2  # of the budget, spent on random points before the first bisection
# Random points per bisected box: from any band, for faults that no gradient of the error leads to;
# and from the box's band, for faults that need several numbers to change together.
_GLOBAL_POINTS, _SAME_BAND_POINTS = 0.5, 2
# Bisection has diminishing returns, so after this many points half of each round is global.
_CONVERGED_POINT_COUNT = 4000
_LATE_GLOBAL_POINTS = 2 * SAMPLES_PER_HALF + _SAME_BAND_POINTS
_MIN_ROUND_SIZE, _MAX_ROUND_SIZE = 16, 500
_MAX_EMPTY_ROUNDS = 30  # with no new point, after which the domain counts as exhausted
_READABLE_DIGITS = (1, 2, 3, 5, 8)


class SearchBudget:
    """Limits `scorer` to `calls` oracle calls and `seconds` seconds. None means no limit."""

    def __init__(self, scorer: PointScorer, calls: float | None, seconds: float | None) -> None:
        self._scorer, self._calls, self._seconds = scorer, calls or math.inf, seconds or math.inf
        self.restart_clock()

    def restart_clock(self) -> None:
        """Exclude the time so far from the budget."""
        self._start_time = time.monotonic()

    @property
    def spent_fraction(self) -> float:
        seconds = time.monotonic() - self._start_time
        return max(self._scorer.calls / self._calls, seconds / self._seconds)

    def get_round_size(self, fraction: float = 1.0) -> int:
        """Return the point count that spends about half of what remains of `fraction`."""
        spent, point_count = max(self.spent_fraction, 1e-9), self._scorer.point_count
        affordable = min(
            point_count * (fraction - spent) / spent / 2, 2 * point_count, _MAX_ROUND_SIZE
        )
        return max(int(affordable), _MIN_ROUND_SIZE)


def maximize_error(
    scorer: PointScorer, budget: SearchBudget, known_witnesses: Sequence[Point] = ()
) -> None:
    """Score points until `budget` is spent, from `known_witnesses`. `scorer` keeps the results."""
    space = scorer.space

    def score_boxes(boxes: SearchBoxes, threshold: float) -> SearchBoxes:
        severity, scores = scorer.score_points(boxes.points, threshold, MAX_BOXES)
        return replace(boxes, severity=severity, scores=scores)

    def draw_boxes(bands: Ints) -> SearchBoxes:
        return SearchBoxes.create_from_points(space.draw_points(bands), bands)

    witnesses = space.convert_to_rows(known_witnesses)
    witness_boxes = SearchBoxes.create_from_points(witnesses, -1 - np.arange(len(witnesses)))
    best = score_boxes(
        draw_boxes(space.take_next_bands(_MIN_ROUND_SIZE)) + witness_boxes, 0
    ).select_worst()
    budget.restart_clock()  # the first call may have compiled
    empty_rounds = 0
    while budget.spent_fraction < 1 and empty_rounds < _MAX_EMPTY_ROUNDS:
        round_count = len(scorer.rounds)
        if budget.spent_fraction < _INITIAL_FRACTION or not len(best):
            best += score_boxes(
                draw_boxes(space.take_next_bands(budget.get_round_size(_INITIAL_FRACTION))),
                best.score_threshold,
            )
        else:
            global_points = (
                _GLOBAL_POINTS
                if scorer.point_count < _CONVERGED_POINT_COUNT
                else _LATE_GLOBAL_POINTS
            )
            count = math.ceil(
                budget.get_round_size() / (2 * SAMPLES_PER_HALF + _SAME_BAND_POINTS + global_points)
            )
            selected = best[:count]
            halves, samples = selected.reopen_stalled(space).bisect_boxes(space)
            global_bands = space.take_next_bands(math.ceil(global_points * len(selected)))
            same_bands = selected.origin[selected.origin >= 0].repeat(_SAME_BAND_POINTS)
            scored = score_boxes(
                samples + draw_boxes(np.concatenate([global_bands, same_bands])),
                best.score_threshold,
            )
            best = (
                halves.merge_samples(scored[: len(samples)]) + best[count:] + scored[len(samples) :]
            )
        best = best.select_worst()
        empty_rounds = empty_rounds + 1 if len(scorer.rounds) == round_count else 0
        if scorer.gaps and not scorer.rounds and empty_rounds > 1:
            break  # the subject accepts no input

    # The worst inputs have 17 digits. A rounded input that also fails is easier to read.
    worst_points = {
        severity: best.points[best.severity == severity][0]
        for severity in set(best.severity.tolist())
    }
    rounded = [
        [float(f"{number:.{digits}g}") for number in point]
        for severity, point in worst_points.items()
        for digits in _READABLE_DIGITS
        if severity != ACCURATE
    ]
    scorer.score_points(
        space.project_points(np.reshape(rounded, (-1, space.width))), math.inf, MAX_BOXES
    )
