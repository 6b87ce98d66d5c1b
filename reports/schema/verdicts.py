"""The names of the verdicts."""

import enum
from collections.abc import Iterable


class Verdict(enum.StrEnum):
    """The outcome of a cell. The measured verdicts come first, from best to worst."""

    ACCURATE = "accurate"
    IMPRECISE = "imprecise"
    WRONG = "wrong"
    NONFINITE = "nonfinite"
    UNSUPPORTED = "unsupported"
    UNDECIDED = "undecided"
    CRASHED = "crashed"

    @property
    def is_measured(self) -> bool:
        """Whether the subject's results were compared with the oracle's."""
        return self in MEASURED_VERDICTS

    @property
    def severity(self) -> int:
        """The index of this verdict; a higher one is worse."""
        return _SEVERITY[self]


MEASURED_VERDICTS = (Verdict.ACCURATE, Verdict.IMPRECISE, Verdict.WRONG, Verdict.NONFINITE)
_SEVERITY = {verdict: rank for rank, verdict in enumerate(Verdict)}


def get_worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe of `verdicts`."""
    return max(verdicts, key=_SEVERITY.__getitem__)
