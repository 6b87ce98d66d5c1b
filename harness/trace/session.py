"""`trace_numerics`: the context manager that traces a model, and its findings."""

import contextlib
import functools
import importlib
import os
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from cumulant.harness.engine.environment import get_environment
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.planning.settings import load_settings
from cumulant.harness.trace.analysis import TraceAnalyzer
from cumulant.harness.trace.cells import (
    create_boundary_cell,
    create_fault_cell,
    create_summary_cell,
)
from cumulant.harness.trace.nodes import CallSite
from cumulant.harness.trace.recorder import ChainRecorder
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.diagnosis import format_diagnosis
from cumulant.reports.analysis.trace_summary import format_trace_summary
from cumulant.reports.schema.model_traces import UncheckedRegion
from cumulant.reports.schema.results import Cell, Results
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import add_results

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MIN_VERSIONS = {"torch": (2, 9), "jax": (0, 6)}


def _require_version(framework: str) -> None:
    """Raise InputError if the imported `framework` is too old to trace."""
    version, (major, minor) = sys.modules[framework].__version__, _MIN_VERSIONS[framework]
    if tuple(map(int, version.split(".")[:2])) < (major, minor):
        raise InputError(f"tracing needs {framework} {major}.{minor} or later, not {version}")


@dataclass(frozen=True)
class TraceFinding:
    """A source line that loses accuracy. docs/tracing.md describes the fields."""

    file: str
    line: int
    verdict: Verdict
    observed: bool
    growth: float | None
    is_backward: bool
    module: str
    operations: list[str]
    user_file: str
    user_line: int
    expected: float
    got: float
    suggestion: str | None
    reproducer: str | None = field(repr=False)
    cell: Cell = field(repr=False)

    def __str__(self) -> str:
        return format_diagnosis(self.cell)


def _create_finding(site: CallSite, cell: Cell) -> TraceFinding:
    evidence = cell.evidence
    assert evidence
    assert evidence.diagnosis
    assert evidence.diagnosis.chain
    chain = evidence.diagnosis.chain
    return TraceFinding(
        file=site.source.file,
        line=site.source.line,
        verdict=cell.verdict,
        observed=chain.growth is None,
        growth=chain.growth,
        is_backward=bool(cell.order),
        module=site.module,
        operations=chain.operations,
        user_file=site.source.user_file,
        user_line=site.source.user_line,
        expected=evidence.simplest.expected,
        got=evidence.simplest.got,
        suggestion=evidence.diagnosis.suggestion,
        reproducer=evidence.reproducer,
        cell=cell,
    )


class NumericsTrace:
    """The trace `name`. It is true if `ok` is. `on_step` receives the count after each torch step.

    With `latent` false, it looks only for observed findings.
    """

    def __init__(
        self, name: str, *, latent: bool = True, on_step: Callable[[int], None] | None = None
    ) -> None:
        self.name, self.latent, self._on_step = name, latent, on_step
        self._recorders = {"torch": ChainRecorder(), "jax": ChainRecorder()}
        self._builder = ResultsBuilder("trace")
        self._stack: contextlib.ExitStack | None = None
        self._is_running = False

    def __enter__(self) -> Self:
        if self._stack:
            raise InputError("a trace runs only once: call trace_numerics() again")
        self._stack = contextlib.ExitStack()
        if "torch" in sys.modules:
            _require_version("torch")
            module = importlib.import_module("cumulant.harness.trace.torch.session")
            self._stack.enter_context(module.trace_torch(self._recorders["torch"], self._on_step))
        self._is_running = True
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._stack
        self._is_running = False
        self._stack.close()

    def wrap(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Return a function that returns what the JAX `function` does, and traces each call."""

        @functools.wraps(function)
        def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            if self._is_running and "jax" in sys.modules:
                _require_version("jax")
                module = importlib.import_module("cumulant.harness.trace.jax.interpreter")
                module.trace_call(self._recorders["jax"], function, args, kwargs)
            return function(*args, **kwargs)

        return call_function

    @property
    def _recorder(self) -> ChainRecorder:
        """The recorder of the framework that ran more chains."""
        if self._is_running or not self._stack:
            raise InputError("the results of a trace are available after its `with` block")
        recorders = self._recorders.values()
        return max(recorders, key=lambda x: (x.comparison_count, len(x.unchecked), bool(x.library)))

    @functools.cached_property
    def _analysis(self) -> tuple[list[TraceFinding], Cell]:
        recorder, findings, audited_chain_count = self._recorder, list[TraceFinding](), 0
        if library := recorder.library:
            with library.isolate_evaluation():
                analyzer = TraceAnalyzer(recorder, library)
                analyzer.find_observed_faults()
                if self.latent:
                    analyzer.find_latent_faults()
                analyzer.add_remedies()
                if analyzer.has_nonfinite_boundary and (boundary := recorder.nonfinite_boundary):
                    findings.append(
                        _create_finding(boundary.site, create_boundary_cell(self.name, boundary))
                    )
                    analyzer.faults.pop(boundary.site.line, None)
                for line_fault in analyzer.faults.values():
                    cell = create_fault_cell(self.name, library, line_fault)
                    findings.append(_create_finding(line_fault.fault.node.site, cell))
            audited_chain_count = analyzer.audited_chain_count
        recorder.histories.clear()
        findings.sort(key=lambda finding: finding.growth or 0)
        return findings, create_summary_cell(self.name, recorder, audited_chain_count)

    @property
    def findings(self) -> list[TraceFinding]:
        """The observed findings in their order of occurrence, then the latent, nearest first."""
        return self._analysis[0]

    @property
    def ok(self) -> bool:
        """Whether there is no observed finding."""
        return not any(finding.observed for finding in self.findings)

    @property
    def comparison_count(self) -> int:
        """The number of arrays that were compared with their float64 values."""
        return self._recorder.comparison_count

    @property
    def not_checked(self) -> list[UncheckedRegion]:
        """The code that the trace could not see into."""
        summary = self._analysis[1].trace_summary
        assert summary
        return summary.unchecked

    def build_results(self, *, complete: bool = True) -> Results:
        """Return the contents of a results file. `complete` is false for an interrupted run."""
        if not (library := self._recorder.library):
            raise InputError("the trace has no results, since it ran neither torch nor JAX")
        cells = [self._analysis[1], *(finding.cell for finding in self.findings)]
        environment = get_environment(library.load_backend(self._recorder.device))
        # A digest of its own makes these cells replace all those of an earlier trace of this name.
        digest = uuid.uuid4().hex
        return self._builder.build_results(
            environment, cells, (), complete=complete, source_digest=digest
        )

    def save(self, directory: str | os.PathLike[str] | None = None) -> Path:
        """Add the findings to the results file in `directory`, and return the file's path."""
        directory = directory or load_settings().out
        return add_results(Path(directory), self.build_results())

    def __bool__(self) -> bool:
        return self.ok  # otherwise `assert trace` would always pass

    def __str__(self) -> str:
        cells = [finding.cell for finding in self.findings]
        return "\n\n".join(
            [*map(str, self.findings), format_trace_summary(self._analysis[1], cells)]
        )


def trace_numerics(name: str | None = None, *, latent: bool = True) -> NumericsTrace:
    """Return a context manager that finds the lines of a running model that lose accuracy.

    It traces the torch operations in its block, and the calls of JAX functions that its `wrap`
    returned. `name` identifies it in a results file, and defaults to the calling file and function.
    With `latent` false, it reports only what is wrong on the data that ran.
    """
    code = sys._getframe(1).f_code
    default_name = f"{Path(code.co_filename).name}:{code.co_name}".removesuffix(":<module>")
    return NumericsTrace(name or default_name, latent=latent)
