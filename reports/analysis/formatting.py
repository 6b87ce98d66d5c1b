"""Short forms of a finding, for the page and the exports."""

import math
import re
from collections.abc import Iterable

import numpy as np

from cumulant.reports.schema.results import ORDER_NAMES, Cell, Witness
from cumulant.reports.schema.verdicts import Verdict

_EQUAL_RUNS = re.compile(r"(\[[^],]+\])(?: \* \d+)?(?: \+ \1(?: \* \d+)?)*")


def format_headline(order: int, verdict: Verdict) -> str:
    """Return `order` and `verdict` as a phrase, such as "Hessian is wrong"."""
    return f"{ORDER_NAMES[order]} {format_predicate(verdict)}"


def format_predicate(verdict: Verdict) -> str:
    """Return `verdict` as the end of a sentence, such as "is not finite"."""
    return "is not finite" if verdict is Verdict.NONFINITE else f"is {verdict}"


def shorten_number(value: float, dtype: str) -> str:
    """Return `value` in the fewest digits that identify it in `dtype`."""
    fits_float32 = dtype != "float64" and not abs(value) > 3.5e38
    return repr(float(str(np.float32(value))) if fits_float32 else value).removesuffix(".0")


def merge_equal_runs(text: str) -> str:
    """Return `text` with each sum of equal lists, such as `[0] * 4 + [0]`, as one: `[0] * 5`."""

    def merge_terms(match: re.Match[str]) -> str:
        count = sum(int(term.partition(" * ")[2] or 1) for term in match[0].split(" + "))
        return f"{match[1]} * {count}" if count > 1 else match[1]

    return _EQUAL_RUNS.sub(merge_terms, text)


def format_short_input(cell: Cell, witness: Witness) -> str:
    """Return the arguments of `witness`, in the fewest digits that the dtype of `cell` needs."""
    assert cell.evidence
    if witness.input_text:
        return witness.input_text

    def format_argument(value: float | list[float]) -> str:
        if not isinstance(value, list):
            return shorten_number(value, cell.dtype)
        entries = [shorten_number(entry, cell.dtype) for entry in value]
        if witness.counts is None:
            return f"[{', '.join(entries)}]"
        runs = zip(entries, witness.counts, strict=False)
        return merge_equal_runs(" + ".join(f"[{x}] * {count}" for x, count in runs))

    pairs = zip(cell.evidence.failing_range, witness.arguments, strict=False)
    return ", ".join(f"{name} = {format_argument(value)}" for name, value in pairs)


def format_short_results(expected: float | None, actual: float | None) -> tuple[str, str]:
    """Return `expected` and `actual` to one digit past their difference, or "" if one is None."""
    if expected is None or actual is None:
        return "", ""
    error = abs(actual - expected) / abs(expected) if expected else math.inf
    digits = min(2 + math.ceil(-math.log10(error)), 17) if 0 < error < 0.01 else 4 if error else 17

    def format_number(number: float) -> str:
        return f"{number:.{max(digits, 6) if 1e4 <= abs(number) < 1e6 else digits}g}"

    return format_number(expected), format_number(actual)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Iterable[str]) -> str:
    """Return one or more `items` as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
