"""Known fixes, by the operations around the one that loses accuracy."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class KnownFix(NamedTuple):
    """A fix that applies if each regular expression matches.

    `cause` is matched with the type of the loss, `operation` with the operation that has it,
    `consumer` with one that uses its result, and `producer` with one that computes its operands.
    """

    text: str
    cause: str = ".*"
    operation: str = ".*"
    consumer: str = ""
    producer: str = ""


_LOG = "log|log2|log10|xlogy"
_SIGMOID = "sigmoid|logistic"
_LOG_SIGMOID = "use log_sigmoid(x) for log(sigmoid(x)), and log_sigmoid(-x) for log(1 - sigmoid(x))"
_LOG_SOFTMAX = "use log_softmax in place of the logarithm of softmax"
_LOG_NDTR = "use log_ndtr for the logarithm of the normal distribution function"
_KNOWN_FIXES = (
    KnownFix(_LOG_SOFTMAX, "underflow", "softmax", _LOG),
    KnownFix(_LOG_SIGMOID, "underflow", _SIGMOID, _LOG),
    KnownFix(_LOG_NDTR, "underflow", "erfc?|ndtr", _LOG),
    KnownFix(
        "sum the logarithms of the factors, or use slogdet",
        "overflow|underflow",
        "prod|det|pow|mul",
        _LOG,
    ),
    KnownFix("use x + softplus(-2x) - log(2) for log(cosh(x))", "overflow", "cosh", _LOG),
    KnownFix("clamp or mask the operand before the `where`", "overflow", consumer="where|select"),
    KnownFix("stay in log space: use logsumexp, logaddexp or softplus", ".*flow", "exp", _LOG),
    KnownFix("subtract the maximum first, or use softmax or sigmoid", ".*flow", "exp", "div"),
    KnownFix("mask or clamp the exponent before exp", "overflow", "exp", "mul"),
    KnownFix("mask the exponent, or use softplus or logsumexp", "overflow", "exp|expm1"),
    KnownFix("subtract the logarithms instead of dividing", ".*flow", "div", _LOG),
    KnownFix("use exp(gamma * log_sigmoid(x)) for sigmoid(x)**gamma", "", _SIGMOID, "pow"),
    KnownFix("use exp(gamma * log_sigmoid(-x)) for (1 - p)**gamma", "", "", "pow", _SIGMOID),
    KnownFix(_LOG_SIGMOID, "cancellation", consumer=_LOG, producer=_SIGMOID),
    KnownFix("use sigmoid(-x) for 1 - sigmoid(x)", "cancellation", producer=_SIGMOID),
    KnownFix(_LOG_NDTR, "cancellation", consumer=_LOG, producer="erf"),
    KnownFix("use erfc for 1 - erf", "cancellation", producer="erf"),
    KnownFix("compute 1 - p from the other classes' logits", "cancellation", producer="softmax"),
    KnownFix(
        "use 2 (log(2) - x - softplus(-2x)) for log(1 - tanh(x)**2)",
        "cancellation",
        producer="tanh",
    ),
    KnownFix("compute the log-gamma terms in float64", "cancellation", producer="lgamma"),
    KnownFix("use expm1(x) for exp(x) - 1", "cancellation", producer="exp"),
    KnownFix("subtract before squaring", "cancellation", producer="pow|square|integer_pow"),
    KnownFix("use log1p(x) for log(1 + x)", "rounding", "log", producer="add|r?sub"),
    KnownFix("use atan2 of a sine and a cosine, or clamp the operand", operation="acos|asin"),
    KnownFix(
        "replace the infinite factor by 0 where the other is 0, or use xlogy", "invalid", "mul"
    ),
    KnownFix("add a small epsilon under the root, whose slope at 0 is infinite", "invalid", "sqrt"),
    KnownFix("clamp or mask the operand before this operation, not its result after it", "invalid"),
)


def find_known_fix(
    cause: str, operation: str, consumers: Iterable[str], producers: Iterable[str]
) -> str | None:
    """Return the fix for a loss of type `cause` in `operation`, or None if none is known."""
    names = [cause], [operation], list(consumers), list(producers)
    for text, *patterns in _KNOWN_FIXES:
        if all(
            not pattern or any(re.fullmatch(pattern, name) for name in group)
            for pattern, group in zip(patterns, names, strict=True)
        ):
            return text
    return None
