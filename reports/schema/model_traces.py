"""The records of `trace_numerics` and `cumulant trace`. docs/tracing.md describes the format."""

from msgspec import Struct

# The operation of every cell of a trace, and the regime of the cell that summarizes it.
TRACE_OPERATION, SUMMARY_REGIME = "trace", "summary"


class UncheckedRegion(Struct, array_like=True):
    """Code whose results a trace took as exact, since it could not see into it."""

    description: str  # as "a compiled region"
    location: str  # FILE:LINE, or ""
    count: int


class TraceSummary(Struct, kw_only=True):
    """What one trace checked."""

    step_count: int
    comparison_count: int  # tensors that were compared with their float64 values
    audited_chain_count: int  # distinct chains that were searched for latent findings
    dtypes: list[str]
    unchecked: list[UncheckedRegion]


class ChainDetails(Struct, kw_only=True, omit_defaults=True):
    """The chain of operations behind a finding of a trace."""

    operations: list[str]
    module: str = ""  # the path of the module that ran the line, as "layers.0.mlp"
    caller: str | None = None  # FILE:LINE of the user's call, where the line is in a library
    caller_code: str | None = None
    advice: str | None = None  # a remedy in words, where no replacement was verified
    count: int = 1  # how many comparisons failed, for an observed finding
    growth: float | None = None  # the factor that causes a latent finding; None if observed
