"""The records of a results file. docs/results.md describes the format."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from cumulant.reports.schema.error_samples import ErrorSamples
from cumulant.reports.schema.model_traces import ChainDetails, TraceSummary
from cumulant.reports.schema.scale_samples import ScaleSample, SourceExcerpt
from cumulant.reports.schema.sweeps import Sweep
from cumulant.reports.schema.verdicts import Verdict

SubjectKind: TypeAlias = Literal["library", "textbook", "stable", "user"]
Arguments: TypeAlias = tuple[float | list[float], ...]
ORDER_NAMES = ("value", "gradient", "Hessian", "third derivative")
ALL_REGIMES = "all"  # the regime of a cell that represents a whole derivative order
# Ends the regime of a search's second cell, where its first is `nonfinite`.
FINITE_RESULTS = ", finite results"
# The regimes that vary the call (its seeds, shape or memory layout) instead of the input values.
VARIANT_REGIMES = ("cotangent", "tangent", "size", "padded-rows", "rank-3")
COTANGENT, TANGENT, SIZE, PADDED_ROWS, RANK_3 = VARIANT_REGIMES
# The regimes of an example call (`args=`). The first two can fail, and the others are advisory.
EXAMPLE_REGIMES = ("derived", "generated", "unexpected", "insignificant")
DERIVED, GENERATED, UNEXPECTED, INSIGNIFICANT = EXAMPLE_REGIMES
PROFILE_NAMES = ("quick", "default", "full")  # the inputs of each contain those of the one before


class Environment(Struct, frozen=True, kw_only=True):
    """Everything that may change a result, other than the subjects."""

    framework: str
    versions: Annotated[dict[str, str], Meta(min_length=1)]  # the framework's own packages first
    device: str
    cpu: str
    platform: str
    seed: int
    matmul_precision: str | None = None  # None in a file from before it was fixed

    @property
    def label(self) -> str:
        """The release, as `torch 2.13.0`, with the device unless it is the CPU."""
        package, version = next(iter(self.versions.items()))
        return f"{package} {version}" + ("" if self.device == "cpu" else f" ({self.device})")


class Witness(Struct, kw_only=True, omit_defaults=True):
    """One failing input, and the entry of the result that fails there."""

    arguments: Arguments
    index: tuple[int, ...]  # as `evaluate` nests its result
    expected: float
    got: float
    allowed: float
    ulps: float
    rows: int  # how many inputs the call held
    position: int  # the index of this one among them
    layout: str
    counts: tuple[int, ...] | None = None  # a long vector repeats each entry this many times
    seeds: Arguments = ()  # the row's cotangents or tangents, in a variant regime
    cause: str | None = None  # a sentence that names the fault, where it is known
    input_text: str | None = None  # with `args=`: the input as printed; `arguments` is flattened
    result_name: str | None = None  # with `args=`: as "gradient with respect to logits"


class Diagnosis(Struct, kw_only=True, omit_defaults=True):
    """The explanation of a finding in a check of an example call."""

    derivation: str  # how the failing input derives from the example
    location: str | None = None  # FILE:LINE of the operation that loses accuracy
    code: str | None = None  # the text of that line
    suggestion: str | None = None
    source: SourceExcerpt | None = None  # around `location`, or else the function's own
    chain: ChainDetails | None = None  # in a trace of a model
    is_duplicate: bool = False  # whether the cell of a lower order reports the same fault


class Evidence(Struct, kw_only=True, omit_defaults=True):
    """The inputs at which a cell fails."""

    simplest: Witness
    worst: Witness
    failing_points: int
    failing_range: dict[str, tuple[float, float]]  # by argument name
    reproducer: str | None  # None unless it was run and failed
    documented: str | None = None  # the library's own description of this shortcut
    drop_in: str | None = None  # for a user's function: a stable one that passed these inputs
    diagnosis: Diagnosis | None = None


class Band(Struct, array_like=True, omit_defaults=True, gc=False):
    """The result in a narrow part of a regime."""

    name: str
    verdict: Verdict
    ratio: float  # the largest error over what is allowed
    example: str = ""  # of a band that fails: its worst input, with both results
    # The part of the error that another CPU could not explain, and that may therefore fail a gate.
    clear_verdict: Verdict = Verdict.ACCURATE  # with a quarter of each error
    clear_ratio: float = 0.0  # that two inputs reach, or an eighth of the largest


class Cell(Struct, kw_only=True, omit_defaults=True):
    """The result of one subject, order, dtype and mode in one regime."""

    subject: str
    kind: SubjectKind
    operation: str
    order: Annotated[int, Meta(ge=0, le=3)]
    dtype: str
    mode: str
    regime: str  # ALL_REGIMES where nothing at all could be measured
    verdict: Verdict
    generated: bool = False  # by Hypothesis, a search or a sweep: not from the fixed inputs
    exhaustive: bool = False  # every input of its dtype in its range was tried
    points: int = 0
    ulps: float = 0.0  # the largest error, failing or not
    bands: list[Band] = []
    trace: ErrorSamples | None = None
    sweep: Sweep | None = None
    evidence: Evidence | None = None  # for a measured cell that is not accurate
    reason: str | None = None  # for a cell that is not measured
    # On the first cell of a measurement: how many inputs have no verdict, by regime.
    unjudged: dict[str, int] = {}
    # The next three are None in a file that was written before they were recorded.
    is_family: bool | None = None  # whether the operation belongs to a distribution family
    profile: str | None = None  # of the run that measured the cell
    allow: str | None = None  # the `allow` setting of that run
    source_digest: str | None = None  # identifies the code of a user's function
    scale_samples: list[ScaleSample] = []  # of an example call
    trace_summary: TraceSummary | None = None  # on one cell of each trace of a model
    advisory: bool = False  # reported, but never a failure

    @property
    def is_optional_gap(self) -> bool:
        """Whether the subject rejected an input that the calling convention does not require."""
        return self.regime == RANK_3 and self.verdict is Verdict.UNSUPPORTED

    @property
    def measurement(self) -> tuple[str | int, ...]:
        """The key of the cells that are measured, and later replaced, together."""
        inputs = self.regime.removesuffix(FINITE_RESULTS) if self.generated else ""
        return self.operation, self.subject, self.dtype, self.mode, self.order, inputs


class Definition(Struct, kw_only=True):
    """An operation, as the report describes it."""

    signature: str
    formula: str
    arguments: dict[str, str]  # what each must be


class Run(Struct, kw_only=True):
    """One command or test session that added cells."""

    started: str  # ISO 8601, UTC
    seconds: float
    profile: str
    complete: bool


class Results(Struct, kw_only=True):
    """The contents of a results file."""

    environment: Environment
    runs: Annotated[list[Run], Meta(min_length=1)]  # those that added cells, oldest first
    flushes_subnormals: list[str]  # as "float32 reverse": such inputs are not judged there
    cells: list[Cell]
    definitions: dict[str, Definition] = {}  # by operation

    @property
    def profile(self) -> str:
        """The largest profile of the runs, as a quick run often follows a larger one."""
        used = {run.profile for run in self.runs}
        return next((name for name in reversed(PROFILE_NAMES) if name in used), min(used))
