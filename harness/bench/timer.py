"""Runs one benchmark: checks the subject on the fixed and the timed inputs, then times it."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cumulant.harness.accuracy.verdict import PointVerdicts
from cumulant.harness.backends import load_backend
from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.backends.jax_compilation import clear_shared_executables
from cumulant.harness.bench.inputs import BenchmarkInputs
from cumulant.harness.bench.machine import CallUsage, measure_call
from cumulant.harness.bench.plan import BenchmarkPlan
from cumulant.harness.bench.timed_case import TimedCase, accepts_fixed_inputs
from cumulant.harness.codegen.benchmark import create_timed_call
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import BandKey, Batch
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.outcome import Outcome
from cumulant.harness.inputs.fixed import get_fixed_batches
from cumulant.harness.planning.user_code import load_function
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.results import ALL_REGIMES
from cumulant.reports.schema.speed import Cost, EstimateInterval, Timing, Workload
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict, get_worst_verdict

_MIN_ROUND_SECONDS = 2e-4  # far above the clock's resolution, and below a scheduler time slice
_SLOW_CALL_SECONDS = 0.02  # above what page faults add to the first call of a fast function
_TIMED_BAND = BandKey("timed", "")
_Z_SCORE = 2.576  # for 99%


class _ReferenceWorkload(NamedTuple):
    """The call that a subject's time is divided by, and its time when it was created."""

    call: Callable[[], Any]
    seconds: float


class BenchmarkTimer:
    """Times the workloads of `plan` in this process."""

    def __init__(self, plan: BenchmarkPlan) -> None:
        self.plan = plan
        self.backend = load_backend(plan.framework, plan.device)
        self._function = load_function(plan.target) if plan.target else None
        self._get_engine = functools.lru_cache(maxsize=1)(self._create_engine)
        self._get_outcome = functools.lru_cache(maxsize=64)(self._measure_outcome)
        self._get_reference_workload = functools.lru_cache(maxsize=24)(
            self._create_reference_workload
        )
        self._max_order = max(workload.order for workload in plan.workloads)

    def get_subject(self, operation: str, name: str) -> Subject:
        """Return the subject `name` of the operation named `operation`."""
        return next(s for s in self.plan.get_subjects(operation, self._function) if s.name == name)

    def time_workload(self, workload: Workload, benchmark: Any) -> Timing:
        """Return the verdict and cost of `workload`. `benchmark` is pytest-benchmark's fixture."""
        case = self._create_case(
            self.get_subject(workload.operation, workload.subject), workload.dtype, workload.mode
        )
        timing = Timing(workload=workload, kind=case.subject.kind, verdict=Verdict.ACCURATE)
        main_batch = self._get_batches(workload.operation, workload.dtype)[0]
        shares_program = accepts_fixed_inputs(case, workload, main_batch)
        if not (shares_program or self._check_fixed_inputs(timing)):
            return timing
        inputs = BenchmarkInputs(case, workload.shape)
        with case.enter_context():
            try:
                call = create_timed_call(
                    case, workload.order, inputs.create_arrays(workload.order), workload.classes
                )
                compiles = case.mode.compiler or self.backend.name == "jax"  # even in eager mode
                clear_shared_executables()  # an alias would seem to need no compilation
                compiling_seconds = _time_calls(call, 1) if compiles else None
                results, usage = measure_call(case, call)
                for verdicts in inputs.check_results(workload.order, results):
                    _merge_verdicts(timing, verdicts, [_TIMED_BAND] * len(verdicts.judged))
                del results
            except Exception as error:
                timing.verdict = Verdict.CRASHED if timing.kind == "user" else Verdict.UNSUPPORTED
                timing.reason = summarize_exception(error)
                return timing
            if shares_program:
                timed_case = TimedCase(
                    case.backend,
                    case.subject,
                    case.dtype,
                    case.mode,
                    workload=workload,
                    timed_function=call.func,
                )
                if not self._check_fixed_inputs(timing, timed_case):
                    return timing
            benchmark.name += f" ({timing.verdict})"  # so that its table shows no time without it
            timing.cost = self._measure_cost(workload, call, usage, benchmark)
        if compiling_seconds is not None:
            timing.cost.compile_seconds = max(compiling_seconds - timing.cost.seconds.median, 0.0)
        return timing

    def _measure_cost(
        self, workload: Workload, call: Callable[[], Any], usage: CallUsage, benchmark: Any
    ) -> Cost:
        """Return the cost of `call`, which computes `workload` and has run once with `usage`."""
        plan, reference_seconds = self.plan, list[float]()
        reference = self._get_reference_workload(
            workload.dtype, workload.mode, min(workload.order, 1), workload.size
        )
        # Calibration also warms up, and reallocates the memory that measuring the peak released.
        # The median of a slow call ignores the one round that does so instead.
        if plan.is_gated or usage.seconds < _SLOW_CALL_SECONDS:
            round_seconds, iterations = _calibrate_round(call)
        else:
            round_seconds, iterations = usage.seconds, 1
        if plan.is_gated:
            reference_round_seconds, repeat_count = _calibrate_round(reference.call)
            round_seconds += reference_round_seconds

        def time_reference() -> None:
            reference_seconds.append(_time_calls(reference.call, repeat_count))

        teardown = time_reference if plan.is_gated else None
        rounds = max(plan.rounds, int(plan.seconds / round_seconds))
        benchmark.pedantic(call, teardown=teardown, rounds=rounds, iterations=iterations)
        seconds = np.array(benchmark.stats.stats.data)
        quartiles = EstimateInterval(*np.percentile(seconds, (25, 50, 75)).tolist())
        ratios = seconds / (reference_seconds[: len(seconds)] or reference.seconds)
        return Cost(
            seconds=quartiles,
            rounds=len(seconds),
            compile_seconds=None,
            peak_bytes=usage.peak_bytes,
            ratio=compute_median_interval(ratios.tolist()),
        )

    def _check_fixed_inputs(self, timing: Timing, timed_case: TimedCase | None = None) -> bool:
        """Record the fixed inputs' verdict in `timing`, and return whether the subject runs.

        They are evaluated by `timed_case`, if that is given.
        """
        workload, unmeasured = timing.workload, dict[str, tuple[Verdict, str]]()
        for order in range(workload.order + 1):
            key = workload.operation, workload.subject, workload.dtype, workload.mode, order
            outcome = (
                self._observe_case(timed_case, order) if timed_case else self._get_outcome(*key)
            )
            if ALL_REGIMES in outcome.unmeasured:
                timing.verdict, timing.reason = outcome.unmeasured[ALL_REGIMES]
                return False
            for observation in outcome.observations:
                keys = observation.batch.band_keys
                _merge_verdicts(timing, observation.verdicts, [keys[k] for k in observation.points])
            unmeasured |= outcome.unmeasured
        if unmeasured and timing.verdict is Verdict.ACCURATE:
            regime, (timing.verdict, reason) = unmeasured.popitem()
            timing.reason = f"{regime}: {reason}"
        return True

    def _create_case(self, subject: Subject, dtype: str, mode: str) -> Case:
        """Return the case of `subject` for the names `dtype` and `mode`."""
        return Case(self.backend, subject, FORMATS[dtype], Mode(mode))

    def _get_batches(self, operation: str, dtype: str) -> Sequence[Batch]:
        """Return the fixed inputs of `operation` and `dtype` in one shape, as each compiles."""
        profile = replace(
            PROFILES[self.plan.inputs], varies_layouts=False, long_vector_exponents=()
        )
        return get_fixed_batches(OPERATIONS[operation], FORMATS[dtype], profile)

    def _create_engine(self, operation: str, dtype: str) -> Engine:
        """Return an engine for the fixed inputs of `operation` and `dtype`."""
        return Engine(self._get_batches(operation, dtype), self._max_order, use_cache=True)

    def _measure_outcome(
        self, operation: str, name: str, dtype: str, mode: str, order: int
    ) -> Outcome:
        """Return the engine's outcome for the subject `name` at `order`."""
        case = self._create_case(self.get_subject(operation, name), dtype, mode)
        return self._observe_case(case, order)

    def _observe_case(self, case: Case, order: int) -> Outcome:
        """Return the outcome of `case` at `order` on the fixed inputs."""
        engine = self._get_engine(case.subject.operation.name, case.dtype.name)
        outcome = engine.observe_case(case, order)
        engine.save_tables()
        return outcome

    def _create_reference_workload(
        self, dtype: str, mode: str, order: int, size: int
    ) -> _ReferenceWorkload:
        """Return a call of the framework's log and exp on `size` elements, for speed ratios."""
        names = self.backend.vocabulary
        code = f"{names['log']}(1 + {names['exp']}(x))"
        case = self._create_case(Subject("", "textbook", OPERATIONS["softplus"], code), dtype, mode)
        call = create_timed_call(case, order, BenchmarkInputs(case, (size,)).create_arrays(order))
        call()
        _, repeat_count = _calibrate_round(call)
        return _ReferenceWorkload(
            call, statistics.median(_time_calls(call, repeat_count) for _ in range(3))
        )


def compute_median_interval(values: Sequence[float]) -> EstimateInterval:
    """Return the median of `values` with a distribution-free 99% confidence interval."""
    ordered = sorted(values)
    rank = max(math.floor((len(ordered) - _Z_SCORE * math.sqrt(len(ordered))) / 2) - 1, 0)
    return EstimateInterval(ordered[rank], float(np.median(ordered)), ordered[-1 - rank])


def _merge_verdicts(timing: Timing, verdicts: PointVerdicts, keys: Sequence[BandKey]) -> None:
    """Add the failures in `verdicts` to `timing`. `keys` has the band of each point."""
    for index in np.flatnonzero(verdicts.severity > 0).tolist():
        (regime, band), verdict = keys[index], MEASURED_VERDICTS[verdicts.severity[index]]
        bands = timing.failing_bands.setdefault(regime, {})
        bands[band] = get_worst_verdict([verdict, bands.get(band, verdict)])
        known = [timing.verdict] if timing.verdict.is_measured else []
        timing.verdict = get_worst_verdict([*known, verdict])
    timing.failing = sorted(timing.failing_bands)
    timing.error = max(timing.error, float(f"{verdicts.ratio.max():.3g}"))


def _time_calls(call: Callable[[], Any], repeat_count: int) -> float:
    """Return the mean seconds of `call` over `repeat_count` calls."""
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start_time) / repeat_count


def _calibrate_round(call: Callable[[], Any]) -> tuple[float, int]:
    """Return the seconds and the call count of one timing round of `call`."""
    call_seconds = _time_calls(call, 1)
    if call_seconds < 20 * _MIN_ROUND_SECONDS:
        call_seconds = min(_time_calls(call, 1) for _ in range(3))
    call_count = math.ceil(_MIN_ROUND_SECONDS / call_seconds)
    return call_seconds * call_count, call_count
