"""Judges the points of a search with the engine, and converts the verdicts to scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Ints
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.probes import detect_unbounded_runtime
from cumulant.harness.inputs.fixed import select_points
from cumulant.harness.inputs.ordinals import create_scalar_batch
from cumulant.harness.search.space import SearchSpace
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import Partials
from cumulant.reports.schema.verdicts import Verdict

ACCURATE, NONFINITE = Verdict.ACCURATE.severity, Verdict.NONFINITE.severity
UNJUDGED = -1
_LEADER_COUNT, _SAMPLE_COUNT = 50, 950
_MAX_SCORE = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class ScoredRound:
    """The `observation` of one round's points, and their `scores`."""

    observation: Observation
    scores: Floats  # for each of its rows


class PointScorer:
    """Scores points of `space` for the derivative of `order` of `case`, and keeps the results.

    A score is the error divided by the tolerance, and is compared only within one verdict.
    Non-finite outputs are all equally wrong, so among them the input closest to 1 scores highest.
    """

    def __init__(
        self,
        case: Case,
        order: int,
        space: SearchSpace,
        send_heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.case, self.order, self.space, self.send_heartbeat = case, order, space, send_heartbeat
        self.calls = 0  # of the oracle, those for the conditioning term included
        self.rounds: list[ScoredRound] = []
        self.gaps: dict[Verdict, str] = {}  # the first reason for each unmeasured verdict
        self._visited: set[bytes] = set()
        self._operation = replace(space.operation, oracle=self._call_oracle)
        for regime in space.operation.regimes:
            if inputs := regime.timing_inputs:
                batch = create_scalar_batch(space.operation, case.dtype, np.array(inputs[:1]))
                batch = replace(batch, timing_inputs=inputs)
                if detect_unbounded_runtime(case, batch, order, send_heartbeat):
                    space.excluded_bands += regime.bands

    @property
    def point_count(self) -> int:
        return len(self._visited)

    def score_points(
        self, points: Floats, threshold: float, leader_count: int
    ) -> tuple[Ints, Floats]:
        """Return the severity and the score of each of `points`; UNJUDGED for a repeated point.

        Of the accurate points, only the `leader_count` worst above `threshold` are certain to be
        scored.
        """
        severity, scores = np.full(len(points), UNJUDGED), np.zeros(len(points))
        batch = self.space.create_batch(points)
        batch = select_points(
            batch, np.array([self._mark_visited(row) for row in batch.flat], dtype=bool)
        )
        if not len(batch):
            return severity, scores
        batch = replace(batch, operation=self._operation)
        engine = Engine([batch], self.order, use_cache=False, send_heartbeat=self.send_heartbeat)
        outcome = engine.observe_case(self.case, self.order)
        self.case = outcome.case  # adapted, if it is a user's function that needs it
        for regime, (verdict, reason) in outcome.unmeasured.items():
            if verdict not in self.gaps:
                indices = np.flatnonzero(batch.regimes == regime).tolist()
                self.gaps[verdict] = reason + "".join(
                    f" (at {batch.format_point(k)})" for k in indices
                )
        for observation in outcome.observations:
            verdicts, rows = observation.verdicts, batch.regimes[observation.points].astype(np.intp)
            scores[rows] = self._compute_scores(observation, threshold, leader_count)
            self.rounds.append(ScoredRound(observation, scores[rows]))
            severity[rows] = np.where(verdicts.judged, verdicts.severity, UNJUDGED)
        return severity, scores

    def select_sample_points(self) -> Floats:
        """Return the highest-scoring judged points, and a regular sample of the others."""
        if not self.rounds:
            return np.empty((0, self.space.width))
        points = np.vstack(
            [
                scored_round.observation.batch.flat[scored_round.observation.points]
                for scored_round in self.rounds
            ]
        )
        scores = np.concatenate([scored_round.scores for scored_round in self.rounds])
        by_score = points[np.argsort(-scores, kind="stable")]
        stride = -(-len(points) // _SAMPLE_COUNT)
        return np.vstack([by_score[:_LEADER_COUNT], points[::stride]])

    def _compute_scores(
        self, observation: Observation, threshold: float, leader_count: int
    ) -> Floats:
        """Return the score of each row of `observation`.

        The engine skips the conditioning term for an error within the base tolerance, which
        overstates its ratio. A search would then converge just below the base tolerance wherever
        the function is ill-conditioned. The term is therefore added for the points that could lead.
        """
        verdicts = observation.verdicts
        passes = verdicts.judged & (verdicts.severity == ACCURATE)
        scores = np.where(passes, 0, np.minimum(verdicts.ratio, _MAX_SCORE))
        rows = np.flatnonzero(passes)
        rows = rows[np.argsort(-verdicts.ratio[rows], kind="stable")]
        while (rows := rows[verdicts.ratio[rows] > threshold]).size:
            subset, rows = rows[:leader_count], rows[leader_count:]
            expected = observation.expected.select_rows(subset)
            scores[subset] = compute_verdicts(
                self.case.dtype,
                expected,
                observation.measurement.actual[subset],
                always_conditioned=True,
            ).ratio
            threshold = max(threshold, np.sort(scores[passes])[-leader_count:][0])
        distance = compute_distance_from_one(observation.batch.flat[observation.points])
        return np.where(verdicts.severity == NONFINITE, -distance, scores)

    def _mark_visited(self, row: Floats) -> bool:
        """Record the point `row`, and return whether it is new."""
        visited_count = len(self._visited)
        self._visited.add(row.tobytes())
        return len(self._visited) > visited_count

    def _call_oracle(self, *arguments: Any) -> Partials:
        """Return the oracle's result at `arguments`, and count the call."""
        self.calls += 1
        if not self.calls % 16:
            self.send_heartbeat()  # a slow oracle must not count as a hung subject
        return self.space.operation.oracle(*arguments)


def compute_distance_from_one(points: Floats) -> Floats:
    """Return the sum of |log2| over the numbers of each of `points`."""
    with np.errstate(divide="ignore"):
        binades = np.abs(np.log2(np.where(points == 0, 1, np.abs(points))))
    return np.minimum(binades, 1100).sum(axis=1)
