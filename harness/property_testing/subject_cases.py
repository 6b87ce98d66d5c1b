"""A property case of a subject, which records cells and sets the outcome of its test."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, Self, TypeVar

import msgspec
import pytest

from cumulant.harness.backends import load_backend
from cumulant.harness.bindings.textbook import create_formula_subject
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.cells import create_cell
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.environment import get_environment
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.gate.baseline import Gate, format_failures
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.counterexamples import Examples
from cumulant.harness.property_testing.table_cache import get_shared_engine, save_shared_engines
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.core.operation import Operation
from cumulant.reports.analysis.findings import get_findings
from cumulant.reports.schema.baseline import is_gated
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import convert_to_json_types

T = TypeVar("T")


class SubjectCase(PropertyCase):
    """Records its findings in the results. A finding is an xfail, or a failure if `strict`."""

    def __init__(
        self,
        plan: RunPlan,
        subject: Subject,
        dtype: FloatFormat,
        mode: Mode,
        order: int,
        strict: bool,
        get_gate: Callable[[RunPlan], Gate | None] = lambda plan: None,
    ) -> None:
        super().__init__(subject.operation, dtype, order, plan.profile)
        self._plan, self._subject, self._mode, self._strict = plan, subject, mode, strict
        self._cells: list[Cell] = []
        self._property_name, self._get_gate = "", get_gate

    def __str__(self) -> str:
        parts = self._plan.framework, self.operation.name, self._subject.name, self.dtype.name
        return (
            "-".join((*parts, self._mode, f"order{self.order}")).replace(",", "").replace(" ", "_")
        )

    @property
    def shrinks_failures(self) -> bool:
        return self._subject.kind != "textbook"  # which is known to fail

    @functools.cached_property
    def _case(self) -> Case:
        self._builder = ResultsBuilder(self.profile.name)
        backend = load_backend(self._plan.framework, self._plan.device)
        return Case(backend, self._subject, self.dtype, self._mode)

    def assert_property(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        self._record_property(name, examples, predicate)
        self._report_outcome()

    def assert_violated(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        """Fail unless the subject, a control, violates `predicate` on one of `examples`."""
        if not self._record_property(name, examples, predicate):
            pytest.fail(f"{name} found no counterexample for {self}, which violates it")

    def create_control(self, control: Operation) -> Self:
        subject = create_formula_subject(type(self._case.backend), control)
        other = type(self)(self._plan, subject, self.dtype, self._mode, self.order, self._strict)
        other._cells = self._cells
        return other

    def assert_rejected(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> None:
        with self._start_property(f"rejected by {name}"):
            super().assert_rejected(name, examples, predicate)
        self._record_cells([self._create_cell(self.order, Verdict.ACCURATE)])

    def skip_undecided(self, name: str, reason: str) -> NoReturn:
        self._property_name = name
        self._record_cells([self._create_cell(self.order, Verdict.UNDECIDED, reason=reason)])
        super().skip_undecided(name, reason)

    def assert_accurate_on_fixed_inputs(self) -> None:
        """Check the subject on the fixed inputs, and compare it with the baseline, if any."""
        max_order = min(self._plan.get_max_order(self.operation), self._case.backend.max_order)
        gate = self._get_gate(self._plan)
        engine = _get_fixed_input_engine(self._plan, self.operation, self.dtype, max_order)
        self._cells += engine.observe_case(self._case, self.order).create_cells()
        engine.save_tables()
        if gate and not gate.updating:
            if text := format_failures(
                gate.compare_cells(self._cells, get_environment(self._case.backend))
            ):
                pytest.fail(text, pytrace=False)
            for cell in filter(is_gated, self._cells):
                self._strict = False  # its findings are in the baseline
                if cell.verdict is Verdict.CRASHED:
                    pytest.xfail(f"crashed, as recorded: {cell.reason}")
        self._report_outcome()

    def take_results(self) -> str | None:
        save_shared_engines()
        if not self._cells:
            return None
        backend = self._case.backend
        is_flushing = flushes_subnormals(backend, self.dtype, self._mode)
        flushes = [f"{self.dtype.name} {self._mode}"] if is_flushing else []
        results = self._builder.build_results(get_environment(backend), self._cells, flushes)
        self._cells, self._results = [], {}
        del self._case  # frees compiled code: pytest keeps every case until the session ends
        return msgspec.json.encode(convert_to_json_types(results)).decode()

    def _evaluate_batch(self, batch: Batch) -> Iterable[tuple[Ints, ExpectedValues, Floats]]:
        outcome = get_shared_engine(batch, self.order).observe_case(self._case, self.order)
        if outcome.unmeasured:
            self._record_cells(outcome.create_cells())
            raise _NoVerdict
        return [
            (observation.points, observation.expected, observation.measurement.actual)
            for observation in outcome.observations
        ]

    def _record_property(
        self, name: str, examples: Examples[T], predicate: Callable[[T], Any]
    ) -> bool:
        """Record the cells of the property `name`, and return whether `predicate` was violated."""
        with self._start_property(name):
            example = self._find_counterexample(examples, predicate)
        if example is None:
            reason = None if self._points else "the subject accepts none of the examples"
            verdict = Verdict.UNSUPPORTED if reason else Verdict.ACCURATE
            self._record_cells(
                [self._create_cell(order, verdict, reason=reason) for order in sorted(self._orders)]
            )
            return False
        # A predicate's tolerance is the sum of its terms' tolerances, so a term must be inaccurate.
        engine = Engine(
            self._create_batches(self._failing_points, name), self.order, use_cache=False
        )
        cells = [
            cell
            for order in sorted(self._orders)
            for cell in engine.observe_case(self._case, order).create_cells()
        ]
        if not any(cell.evidence for cell in cells):
            pytest.fail(f"{name} is false at {example}, although each result is accurate")
        for cell in cells:
            cell.points = len(set(map(repr, self._points)))
        self._record_cells(cells)
        return True

    @contextlib.contextmanager
    def _start_property(self, name: str) -> Iterator[None]:
        """Evaluate the property `name`, and end the test if the subject gives no result."""
        self._property_name, _ = name, self._case  # created now, so that the order views share it
        try:
            yield
        except _NoVerdict:
            self._report_outcome()
            raise

    def _create_cell(self, order: int, verdict: Verdict, **fields: Any) -> Cell:
        """Return the current property's cell at `order`, with `verdict` and the other `fields`."""
        key = self._subject, self.dtype.name, self._mode, order, self._property_name
        return create_cell(*key, verdict, **{"points": len(set(map(repr, self._points))), **fields})

    def _record_cells(self, cells: list[Cell]) -> None:
        """Store `cells` under the name of the current property."""
        self._cells += [
            msgspec.structs.replace(cell, regime=self._property_name, generated=True)
            for cell in cells
        ]

    def _report_outcome(self) -> None:
        """Fail, xfail or skip the test according to the recorded cells, unless all are accurate."""
        reasons = {cell.verdict: cell.reason for cell in self._cells if cell.reason}
        if Verdict.CRASHED in reasons:
            pytest.fail(f"crashed: {reasons[Verdict.CRASHED]}", pytrace=False)
        if findings := get_findings(self._cells, get_environment(self._case.backend)):
            first = findings[0]
            if self._strict:
                pytest.fail(f"{first}\n\n{first.reproducer or ''}", pytrace=False)
            reason = f"{first.title} {first.format_witness(first.evidence.simplest)}"
            raise pytest.xfail.Exception(reason, pytrace=False)  # a traceback is slow to format
        for verdict in reasons:
            pytest.skip(f"{verdict}: {reasons[verdict]}")


class _NoVerdict(BaseException):
    """Stops a search. Hypothesis would treat an Exception as a failure and shrink it."""


@functools.lru_cache(maxsize=2)
def _get_fixed_input_engine(
    plan: RunPlan, operation: Operation, dtype: FloatFormat, order: int
) -> Engine:
    """Return the engine for the fixed inputs of `plan`, shared by adjacent cases."""
    return Engine(plan.create_batches(operation, dtype), order, use_cache=True)
