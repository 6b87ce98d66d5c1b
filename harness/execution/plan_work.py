"""What the workers of `check`, `sweep` and `search` share: start-up and the creation of cases."""

from dataclasses import dataclass, replace

from msgspec import Struct

from cumulant.harness.backends import load_backend
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.engine.environment import get_environment
from cumulant.harness.execution.digests import compute_harness_digest, compute_source_digest
from cumulant.harness.planning.plan import RunPlan
from cumulant.harness.planning.user_code import load_function
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.results import Environment


class WorkerIdentity(Struct, frozen=True):
    """All that can change a worker's results, as far as it is known without calling a subject."""

    environment: Environment
    harness_digest: str
    source_digest: str | None  # of a user's function


@dataclass(frozen=True)
class PlanWork:
    """The base class of each `Work` that measures the subjects of `run_plan`."""

    run_plan: RunPlan

    @property
    def framework(self) -> str:
        return self.run_plan.framework

    @property
    def device(self) -> str:
        return self.run_plan.device

    def load_subjects(self) -> WorkerIdentity:
        """Load the framework and the user's function, and return the worker's identity."""
        environment = get_environment(load_backend(self.framework, self.device))
        target = self.run_plan.target
        source_digest = (
            compute_source_digest(target.source, target.operation_name) if target else None
        )
        return WorkerIdentity(environment, compute_harness_digest(), source_digest)

    def get_subject(self, operation: str, name: str) -> Subject:
        """Return the subject `name` of `operation`, without loading a user's function."""
        subjects = self.run_plan.get_subjects(operation)
        return next(subject for subject in subjects if subject.name == name)

    def create_case(self, operation: str, name: str, dtype: str, mode: Mode) -> Case:
        """Return the callable case of the subject `name`. Only a worker may call this."""
        if target := self.run_plan.target:
            function = load_function(target.source)
            subject = replace(self.run_plan.get_subjects(operation, function)[0], name=name)
        else:
            subject = self.get_subject(operation, name)
        return Case(load_backend(self.framework, self.device), subject, FORMATS[dtype], mode)
