"""The engine that the command line, the pytest suite and `audit` share."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cumulant.harness.accuracy.verdict import compute_verdicts
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import Measurement, measure_batch
from cumulant.harness.engine.neighbours import Neighbours, needs_neighbours
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.outcome import Outcome
from cumulant.harness.engine.probes import (
    detect_unbounded_runtime,
    flushes_subnormals,
    get_unsupported_reason,
)
from cumulant.harness.engine.unjudged import describe_undecided
from cumulant.harness.engine.user_functions import observe_user_function
from cumulant.harness.engine.variants.plan import run_variants
from cumulant.harness.invocation import describe_failure
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference.core.formats import Floats
from cumulant.reports.schema.results import ALL_REGIMES
from cumulant.reports.schema.verdicts import Verdict

_HEARTBEAT_INTERVAL_SECONDS = 0.02


class _SubjectError(Exception):
    """The subject raised or returned an invalid result. The harness is not at fault."""


def _throttle_heartbeat(send_heartbeat: Callable[[], None]) -> Callable[[], None]:
    """Return `send_heartbeat` with a rate limit, since a message takes longer than most calls."""
    next_time = -math.inf

    def send_if_due() -> None:
        nonlocal next_time
        if (now := time.monotonic()) > next_time:
            send_heartbeat()
            next_time = now + _HEARTBEAT_INTERVAL_SECONDS

    return send_if_due


class Engine:
    """Measures any number of cases on the same `batches`, with one oracle evaluation up to `order`.

    `use_cache` enables the oracle's disk cache. `send_heartbeat` is called regularly during work.
    """

    def __init__(
        self,
        batches: Sequence[Batch],
        order: int,
        *,
        use_cache: bool,
        send_heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self._batches = batches
        self._send_heartbeat = _throttle_heartbeat(send_heartbeat)
        self._tables: dict[Batch, OracleTable] = {}
        self._create_table: Callable[[Batch], OracleTable] = lambda batch: OracleTable(
            batch, order, use_cache=use_cache, send_heartbeat=self._send_heartbeat
        )

    def observe_case(self, case: Case, order: int) -> Outcome:
        """Return the outcome of `case` at `order` on every batch and call variant."""
        if reason := get_unsupported_reason(case.backend, case.dtype, case.mode, order):
            unmeasured = {ALL_REGIMES: (Verdict.UNSUPPORTED, reason)}
            return Outcome(case, order, self._send_heartbeat, unmeasured=unmeasured)
        observe_batches = functools.partial(self._observe_batches, order=order)
        return observe_user_function(case, order, self._batches, observe_batches)

    def save_tables(self) -> None:
        """Write the new oracle results to the disk cache."""
        for oracle_table in self._tables.values():
            oracle_table.save_to_cache()

    def get_table(self, batch: Batch) -> OracleTable:
        """Return the oracle's table for `batch`, which is computed on first use."""
        if batch not in self._tables:
            self._tables[batch] = self._create_table(batch)
        return self._tables[batch]

    def _observe_batches(self, case: Case, order: int) -> Outcome:
        """Return the outcome of `case`, stopping early if the main batch cannot be measured."""
        outcome = Outcome(case, order, self._send_heartbeat)
        for batch in self._batches:
            if order <= batch.max_order and (layouts := case.get_layouts(batch, order)):
                outcome.batches.append(batch)
                self._observe_batch(outcome, batch, layouts)
            if ALL_REGIMES in outcome.unmeasured:
                return outcome
        outcome.variants, gaps = run_variants(case, outcome.observations, self._send_heartbeat)
        outcome.unmeasured |= gaps
        return outcome

    def _observe_batch(self, outcome: Outcome, batch: Batch, layouts: Sequence[Layout]) -> None:
        """Add to `outcome` the observations of `batch` in each of `layouts`."""
        outcome.unmeasured |= describe_undecided(self.get_table(batch))
        if not (points := self._select_points(outcome.case, batch)).size:
            return
        if reason := detect_unbounded_runtime(
            outcome.case, batch, outcome.order, self._send_heartbeat
        ):
            outcome.unmeasured[batch.band_keys[0].regime] = Verdict.UNSUPPORTED, reason
            return
        start = len(outcome.observations)
        for layout in layouts:
            try:
                outcome.observations.append(self._observe_points(outcome, batch, points, layout))
            except _SubjectError as error:
                self._isolate_failure(outcome, batch, points, layout, str(error))
            if ALL_REGIMES in outcome.unmeasured:
                return
        for observation in outcome.observations[start:]:
            if outcome.case.subject.kind != "textbook" and needs_neighbours(observation):
                with contextlib.suppress(_SubjectError):  # only a fixed input may cause a gap
                    self._observe_neighbours(outcome, observation)

    def _observe_neighbours(self, outcome: Outcome, origin: Observation) -> None:
        """Add to `outcome` those neighbours of `origin` that appear much worse than their band."""
        neighbours = Neighbours(origin)
        if not (points := np.arange(len(neighbours.batch))).size:
            return
        layout, expected = origin.layout, origin.expected.high
        rows = points
        if outcome.case.subject.is_unbatched:  # equal points then give equal results
            flat_bits = neighbours.batch.flat.view(np.int64)
            _, points, rows = np.unique(flat_bits, return_index=True, return_inverse=True, axis=0)
        actual = self._measure_points(outcome, neighbours.batch, points, layout, expected).actual
        suspects, tolerance = neighbours.select_suspects(actual[rows.ravel()])
        if len(suspects) and (points := self._select_points(outcome.case, suspects)).size:
            observation = self._observe_points(outcome, suspects, points, layout)
            outcome.observations.append(replace(observation, origin_tolerance=tolerance[points]))

    def _select_points(self, case: Case, batch: Batch) -> Ints:
        """Return the indices of the points of `batch` at which `case` can be judged."""
        is_selected = ~self.get_table(batch).undecided
        if case.subject.accepts:
            is_selected &= case.subject.accepts(*batch.arguments)
        is_subnormal = batch.dtype.is_subnormal(batch.flat).any(axis=1)
        if is_subnormal.any() and flushes_subnormals(case.backend, case.dtype, case.mode):
            is_selected &= ~is_subnormal
        return np.flatnonzero(is_selected)

    def _isolate_failure(
        self, outcome: Outcome, batch: Batch, points: Ints, layout: Layout, reason: str
    ) -> None:
        """Measure each regime of `points` alone, after their joint call failed with `reason`."""
        regimes = batch.regimes[points]
        names = list(dict.fromkeys(regimes.tolist()))
        is_user_function = outcome.case.subject.kind == "user"
        is_first_call, failures = not outcome.observations, {names[0]: reason}
        for name in names if len(names) > 1 else ():
            try:
                observation = self._observe_points(outcome, batch, points[regimes == name], layout)
            except _SubjectError as error:
                failures[name] = str(error)
                if not is_user_function and name == names[0]:  # it rejects even everyday inputs
                    failures = dict.fromkeys(names, str(error))
                    break
            else:
                failures.pop(name, None)
                outcome.observations.append(observation)

        if len(failures) == len(names):
            regime = names[0] if layout is Layout.PLAIN else layout.value
            failures = {ALL_REGIMES if is_first_call else regime: reason}
        # A library that raises rejects the input, as SciPy does a nearly singular covariance.
        verdict = Verdict.CRASHED if is_user_function else Verdict.UNSUPPORTED
        # If no regime fails alone, the cause is their combination in one call.
        for name, text in (failures or {"mixed": reason}).items():
            outcome.unmeasured[name] = verdict, text

    def _observe_points(
        self, outcome: Outcome, batch: Batch, points: Ints, layout: Layout
    ) -> Observation:
        """Return the measurement and the verdicts of `points` of `batch` in `layout`."""
        case, order = outcome.case, outcome.order
        expected = self.get_table(batch).get_expected(
            order, is_forward=case.mode.is_forward, points=points
        )
        measurement = self._measure_points(outcome, batch, points, layout, expected.high)
        verdicts = compute_verdicts(case.dtype, expected, measurement.actual)
        return Observation(batch, points, layout, order, expected, measurement, verdicts)

    def _measure_points(
        self, outcome: Outcome, batch: Batch, points: Ints, layout: Layout, expected: Floats
    ) -> Measurement:
        """Return `measure_batch` of the arguments, and raise _SubjectError if the subject fails."""
        case, order = outcome.case, outcome.order
        if case.subject.is_unbatched:
            batch = replace(batch, row_count=1)
        try:
            with case.enter_context():  # once for all calls, as it is slower than a small one
                return measure_batch(
                    case, batch, points, layout, order, expected, self._send_heartbeat
                )
        except (Exception, SystemExit) as error:
            raise _SubjectError(describe_failure(error)) from error
