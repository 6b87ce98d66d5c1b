"""The record of a sweep, which tests every input in a range."""

from msgspec import Struct

from cumulant.reports.schema.verdicts import Verdict


class FailureRange(Struct, array_like=True):
    """Consecutive inputs. Both ends fail or have no verdict; inputs between them may pass."""

    low: float
    high: float
    verdict: Verdict  # the worst in it
    failing: int  # how many of its inputs fail, or have no verdict
    inputs: int  # the number of inputs from `low` to `high`


class EnvelopeLevel(Struct, array_like=True):
    """One step of the upper bound of the error as a function of the input."""

    low: float
    high: float
    ulps: float  # the largest error, rounded up to two digits; inf for a NaN or an infinity
    verdict: Verdict  # the worst


class MaxErrorPoint(Struct, array_like=True):
    """The input with the largest error."""

    x: float
    expected: float
    got: float
    ulps: float


class Sweep(Struct, kw_only=True):
    """The result of a sweep. An error below the smallest normal float32 is recorded as 0."""

    low: float
    high: float
    inputs: int  # of the operation's domain in the range. The cell's `points` were judged
    excused: int  # subnormals that the framework flushes, and inputs where the result is undefined
    stretches: list[FailureRange]  # that fail, or have no verdict; ascending
    safe: tuple[float, float] | None  # the longest run of inputs outside the stretches
    peak: MaxErrorPoint | None  # None if there is no error at all
    envelope: list[EnvelopeLevel]  # ascending, with gaps where nothing was judged
