"""The records that the report needs to plot a check of an example call, and to show its code."""

from msgspec import Struct

from cumulant.reports.schema.verdicts import Verdict


class ScaleSample(Struct, array_like=True, gc=False):
    """The result at the example with some of its arguments multiplied by `factor`."""

    arguments: str  # those that were scaled, as "logits"; "" for the example itself
    factor: float  # 1 for the example itself
    ratio: float  # the largest error divided by its tolerance, also where that is below 1
    verdict: Verdict


class SourceExcerpt(Struct, array_like=True):
    """Consecutive lines of a user's file."""

    path: str  # as in `Diagnosis.location`
    first_line: int  # the number of `lines[0]`, from 1
    lines: list[str]
