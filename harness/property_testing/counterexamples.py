"""Hypothesis for a predicate that is cheap only when it is evaluated on many examples at once."""

import contextlib
import functools
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import hypothesis
from hypothesis import strategies as st

from cumulant.harness.core.hypothesis_search import find_example

T = TypeVar("T")
Examples: TypeAlias = st.SearchStrategy[T] | Sequence[T]

# Each shrinking step calls the framework, and the first few steps simplify the most.
_SHRINK_SECONDS_PER_EXAMPLE = 0.005
_RANDOM_SEED = random.SystemRandom().getrandbits(64)


class _ShrinkTimeout(BaseException):
    """Stops shrinking. Hypothesis would treat an Exception as a failure and shrink it."""


def find_counterexample(
    examples: Examples[T],
    find_failures: Callable[[Sequence[T]], list[bool]],
    count: int,
    *,
    shrinks: bool = True,
) -> T | None:
    """Return one of `examples` that `find_failures` flags, or None.

    A strategy has `count` examples drawn, and if `shrinks` is true, a failure is shrunk for a time
    proportional to `count`. A sequence is tested in full.
    """
    candidates = examples if isinstance(examples, Sequence) else draw_examples(examples, count)
    failures = find_failures(candidates)
    if not any(failures):
        return None
    simplest = candidates[failures.index(True)]
    if isinstance(examples, Sequence) or not shrinks:
        return simplest

    failed_by_repr = dict(zip(map(repr, candidates), failures, strict=True))
    deadline = time.process_time() + count * _SHRINK_SECONDS_PER_EXAMPLE

    def is_failing(example: T) -> bool:
        nonlocal simplest
        if (key := repr(example)) not in failed_by_repr:
            if time.process_time() > deadline:
                raise _ShrinkTimeout
            (failed_by_repr[key],) = find_failures([example])
        if failed_by_repr[key]:
            simplest = example  # Hypothesis ends by replaying its minimal example
        return failed_by_repr[key]

    with contextlib.suppress(_ShrinkTimeout):
        _run_hypothesis(examples, is_failing, count)  # the same seed reaches the same failure
    return simplest


def draw_examples(strategy: st.SearchStrategy[T], count: int) -> list[T]:
    """Return up to `count` distinct examples of `strategy`.

    They are cached by the identity of `strategy`, so a cached strategy is drawn from only once for
    all subjects and orders.
    """
    return _draw_cached(strategy, count, hypothesis.settings().derandomize)


@functools.lru_cache(maxsize=512)
def _draw_cached(strategy: st.SearchStrategy[Any], count: int, is_seeded: bool) -> list[Any]:
    by_repr = {}

    def collect_example(example: Any) -> bool:
        by_repr[repr(example)] = example
        return False

    _run_hypothesis(strategy, collect_example, count)
    return list(by_repr.values())


def _run_hypothesis(
    strategy: st.SearchStrategy[T], condition: Callable[[T], bool], count: int
) -> None:
    """Call `condition` on up to `count` examples of `strategy`, and shrink one that it accepts."""
    seed = 0 if hypothesis.settings().derandomize else _RANDOM_SEED
    find_example(strategy, condition, count, seed)
