"""Scores a failure by its consequence: its error, its input and the use of its function.

The weights are a judgement, not a measurement. They order findings and never change a verdict.
"""

import math
import re

from cumulant.reports.analysis.failures import Failure
from cumulant.reports.analysis.series import get_origin
from cumulant.reports.schema.results import Cell
from cumulant.reports.schema.verdicts import Verdict

MIN_COMMON_USAGE = 2  # from here on the report calls a function widely used
_USAGE = {  # by operation or family. The default is 1 for an operation, and lower for a family
    "cross_entropy": 3.5,
    **dict.fromkeys(("softmax", "log_softmax", "bce_with_logits", "sigmoid"), 3),
    **dict.fromkeys(("logsumexp", "softplus", "log_sigmoid", "logaddexp"), 2),
    **dict.fromkeys(("categorical", "bernoulli", "normal"), 0),
}
# A library's less used ways to compute a common operation.
_NICHE_SUBJECT = re.compile(
    r"experimental|cumsum|cumulative|soft_margin|weighted_cross|\.stats\.|\.reduce$"
    r"|linear_cross|LogisticLoss|SoftmaxActivation"
)
_NICHE_USAGE = 0.5
_TOPICS = {
    "classification": (
        *("cross_entropy", "softmax", "log_softmax", "logsumexp", "logaddexp"),
        *("bce_with_logits", "sigmoid", "log_sigmoid", "softplus", "logit", "probit_nll"),
    ),
    "regression": ("gaussian_nll", "poisson_nll"),
}
_KIND_SCORES = {"user": 20, "stable": 0, "library": 0, "textbook": -20}
_RANGE_PENALTIES = (0, 0.2, 0.5, 1.2, 3, 3.5)  # for each of INPUT_RANGES
_RARE_REGIME = re.compile(r"pole|negative|edge|zero-")  # ordinary magnitudes that seldom occur
_LIBRARY_PENALTIES = {"mx": 1.5, "tf": 0.1, "tfp": 0.1}  # MXNet is no longer developed


def get_usage(operation: str, subject: str = "") -> float:
    """Return how widely `subject` is used to compute `operation`, at most 3.5."""
    family, _, quantity = operation.partition(".")
    if quantity == "log_partition":  # its library functions are listed under their own operations
        return -1
    usage = _USAGE.get(family, -0.75 if quantity else 1)
    return min(usage, _NICHE_USAGE) if _NICHE_SUBJECT.search(subject) else usage


def get_topic(operation: str, subject: str) -> str:
    """Return the field of application of the function `subject`, which computes `operation`."""
    if operation.startswith(("bernoulli.", "categorical.")) and ".losses." in subject:
        return "classification"  # a loss of probabilities, judged as a family's operation
    default = "distributions" if "." in operation else "other functions"
    return next((topic for topic, names in _TOPICS.items() if operation in names), default)


def compute_score(cell: Cell, failure: Failure) -> float:
    """Return the consequence of `failure` in `cell`. A higher score is listed earlier."""
    score = _compute_error_score(failure)
    score += _KIND_SCORES[cell.kind] + get_usage(cell.operation, cell.subject)

    has_tiny_input = any(0 < abs(x) < 1e-3 or 0 < 1 - x < 1e-3 for x in failure.numbers)
    penalties = (
        (True, _RANGE_PENALTIES[failure.input_range_index]),
        (True, _LIBRARY_PENALTIES.get(cell.subject.partition(".")[0], 0)),
        (has_tiny_input or cell.regime.endswith("near-one"), 0.7),
        (_RARE_REGIME.search(cell.regime), 1.5),
        (get_origin(cell) == "property", 2),  # Hypothesis prefers the boundaries of a domain
        (cell.regime == "long", 3),  # equal entries, whose rounding errors in a sum do not cancel
        (cell.order > 1, 1),
        (cell.dtype != "float32", 0.3),
        (cell.evidence and cell.evidence.documented, 0.3),
        (cell.advisory, 10),
    )
    return score - sum(penalty for applies, penalty in penalties if applies)


def compute_display_score(cell: Cell, failure: Failure) -> float:
    """Return the score of `failure` in `cell`, a little lower if it is harder to read."""
    penalty = 0.6 * (failure.expected is None) + 0.05 * (cell.mode != "reverse")
    penalty += min(len(failure.input_text), 100) / 1000
    return round(compute_score(cell, failure) - penalty, 3)


def _compute_error_score(failure: Failure) -> float:
    """Return 4 if the absolute and the relative error of `failure` reach 0.01, and else less."""
    error = math.inf
    if failure.expected is not None and failure.actual is not None:
        error = abs(failure.actual - failure.expected) / max(abs(failure.expected), 1)
    digit_count = -math.log10(max(error, 1e-10)) if error < 0.01 else 2
    return 4 - 0.4 * (digit_count - 2) - (1.2 if failure.verdict is Verdict.IMPRECISE else 0)
