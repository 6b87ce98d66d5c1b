"""Runs a seeded Hypothesis search, also from inside a user's own `@given` test."""

import contextlib
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

T = TypeVar("T")


def find_example(
    strategy: "SearchStrategy[T]", condition: Callable[[T], bool], count: int, seed: int = 0
) -> T | None:
    """Return the simplest example of `strategy` that satisfies `condition`, or None.

    It draws up to `count` examples from `seed`, and shrinks the first that satisfies `condition`.
    """
    import hypothesis  # slow to import
    from hypothesis._settings import local_settings

    settings = hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    # The health check for a nested search reads the current settings, not those of the search.
    with local_settings(settings), contextlib.suppress(hypothesis.errors.NoSuchExample):
        return hypothesis.find(strategy, condition, settings=settings, random=random.Random(seed))
    return None
