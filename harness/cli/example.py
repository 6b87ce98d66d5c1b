"""`cumulant check FUNCTION --args FACTORY`: the check of an example call, in a worker process."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console

from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.cli.options import parse_domain
from cumulant.harness.cli.running import CheckOutcome
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.engine.results import ResultsBuilder
from cumulant.harness.execution.worker import WorkerProcess, get_core_count
from cumulant.harness.planning.settings import Settings
from cumulant.harness.planning.user_code import get_canonical_name, load_function, load_operation
from cumulant.reference.core.names import InputError
from cumulant.reference.core.subnormals import preserve_subnormals
from cumulant.reports.schema.results import Results
from cumulant.reports.storage.files import add_results
from cumulant.reports.terminal.summary import print_summary

_DEFAULT_TIMEOUT = 300  # seconds from one call to the next, which include judging a large result
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class ExamplePlan:
    """The options of the command, as typed. An empty `framework` is that of the example."""

    source: str
    factory: str
    operation: str | None
    reference: str | None
    no_worse_than: str | None
    rtol: float | None
    atol: float | None
    domain: Sequence[str]
    framework: str
    dtype: Sequence[str]
    order: int | None
    device: str | None


@dataclass
class _ExampleWork:
    """Checks the call that `plan` names, in a worker process."""

    plan: ExamplePlan
    settings: Settings
    # Only the example shows its framework and its device, so the worker hides no GPU.
    framework, device = "numpy", "cuda"

    def load_subjects(self) -> None:
        plan = self.plan
        self._call = ExampleCall(
            load_function(plan.source),
            *_call_factory(plan.factory),
            operation=load_operation(plan.operation) if plan.operation else None,
            reference=load_function(plan.reference) if plan.reference else None,
            no_worse_than=load_function(plan.no_worse_than) if plan.no_worse_than else None,
            rtol=plan.rtol,
            atol=plan.atol,
            domain=parse_domain(None, plan.domain) or None,
            framework=plan.framework or None,
        )

    def run_chunk(self, chunk: None, send_heartbeat: Callable[..., None]) -> Results:
        from cumulant.harness.check.example import run_example_call  # imports SciPy and flint

        plan, settings = self.plan, self.settings
        builder = ResultsBuilder(settings.profile, allow=settings.allow)
        call = dataclasses.replace(self._call, send_heartbeat=send_heartbeat)
        with preserve_subnormals():
            outcome = run_example_call(
                call, settings, dtype=plan.dtype, order=plan.order, device=plan.device
            )
        name = get_canonical_name(plan.source, settings.root) + call.label
        cells = [replace(cell, subject=name) for cell in outcome.cells]
        results = builder.build_results(outcome.environment, cells, ())
        return replace(results, definitions=outcome.definitions)


def run_example_check(plan: ExamplePlan, settings: Settings, console: Console) -> CheckOutcome:
    """Check the call that `plan` names, then save and summarize the results.

    Raises WorkerError if the function ends its process, or a call exceeds the timeout.
    """
    # One large example needs every core, where a worker has one by default.
    variables = {name: os.environ.get(name, str(get_core_count())) for name in _THREAD_VARIABLES}
    with tempfile.TemporaryDirectory(prefix="cumulant-") as directory:
        worker = WorkerProcess(_ExampleWork(plan, settings), directory, variables, Path.cwd())
        try:
            worker.wait_until_ready()
            results: Results = worker.run_chunk(None, settings.timeout or _DEFAULT_TIMEOUT)
        finally:
            worker.stop_process()
    path = add_results(settings.out, results)
    print_summary(console, results, path, with_findings=not settings.baseline)
    return CheckOutcome(results.cells, results.environment, finished=True)


def _call_factory(target: str) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Return the positional and keyword arguments that the function `target` creates."""
    factory = load_function(target)
    try:
        example = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"--args {target} raised {summarize_exception(error)}") from error
    if example is None:
        raise InputError(f"--args {target} returned None, expected a tuple of arguments")
    if not isinstance(example, Mapping):
        return example if isinstance(example, tuple | list) else (example,), {}
    if example.keys() <= {"args", "kwargs"}:
        return example.get("args", ()), example.get("kwargs", {})
    return (), example
