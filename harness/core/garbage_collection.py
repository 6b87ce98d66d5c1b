"""Limits the time of Python's cyclic garbage collector, which scans every object of a framework."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_THRESHOLD = 50_000  # new objects between collections; Python's default is at most 2,000


@contextlib.contextmanager
def collect_rarely() -> Iterator[None]:
    """Raise the collector's threshold inside the `with` block, and restore it on exit."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_THRESHOLD))  # 0 disables the collector
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
