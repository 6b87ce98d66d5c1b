"""The records of a speed file."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from cumulant.reports.schema.results import Environment, SubjectKind
from cumulant.reports.schema.verdicts import Verdict

FORMAT = "cumulant-speed 1"
TASKS = ("value", "gradient", "hvp")  # by order
TASK_NAMES = ("value", "value and gradient", "Hessian-vector product")

Positive: TypeAlias = Annotated[float, Meta(gt=0, lt=1e30)]


class Workload(Struct, frozen=True):
    """Identifies one benchmark: a subject, a derivative order and an input shape."""

    operation: str
    dtype: str
    mode: str
    order: Annotated[int, Meta(ge=0, le=2)]
    classes: int  # the length of a vector; 0 for an operation on scalars
    size: Annotated[int, Meta(ge=1)]  # elements in each argument
    subject: str

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size // self.classes, self.classes) if self.classes else (self.size,)

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        parts = self.operation, self.subject, self.dtype, self.mode, TASKS[self.order], shape
        return "-".join(parts).replace(",", "").replace(" ", "_")


class EstimateInterval(Struct, frozen=True):
    """An estimate with its lower and upper bound."""

    low: Positive
    median: Positive
    high: Positive


class Cost(Struct, kw_only=True):
    """The time and memory of one workload."""

    seconds: EstimateInterval  # of one call, between the quartiles
    rounds: int
    compile_seconds: float | None  # the first call beyond the median; None if nothing compiles
    peak_bytes: int | None  # above what was in use before the call; None if the system cannot tell
    ratio: EstimateInterval  # to the reference workload, with 99% confidence


class Timing(Struct, kw_only=True, omit_defaults=True):
    """The accuracy and the cost of one workload."""

    workload: Workload
    kind: SubjectKind
    verdict: Verdict  # the worst up to this order, on fixed inputs and on those that were timed
    error: float = 0.0  # the largest error divided by its tolerance
    failing: list[str] = []  # regimes
    failing_bands: dict[str, dict[str, Verdict]] = {}  # by regime, and then by band name
    reason: str | None = None  # why the workload was not timed
    cost: Cost | None = None


class SpeedHeader(Struct, frozen=True, kw_only=True):
    """The first line of a speed file."""

    format: str
    environment: Environment
    threads: int


class BenchmarkResults(Struct):
    """The contents of a speed file."""

    header: SpeedHeader
    timings: dict[Workload, Timing]

    @property
    def label(self) -> str:
        threads = self.header.threads
        return (
            f"{self.header.environment.label}, {threads} {'thread' if threads == 1 else 'threads'}"
        )
