"""Expected values that are computed once per process, for all subjects.

A seeded run also caches them on disk, for the environments of the other frameworks. The examples
of an unseeded run do not recur.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import hypothesis
import numpy as np

from cumulant.harness.core.batch import Batch
from cumulant.harness.engine.engine import Engine
from cumulant.harness.oracle import cache
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.models.regression import MODELS
from cumulant.reference.operations import is_catalogued

_MAX_ENGINE_COUNT = 64
_MIN_STORED_POINT_COUNT = 8  # a smaller batch is usually one step of shrinking

_tables: dict[str, Floats] = {}
_engines: dict[tuple[Any, ...], Engine] = {}


def load_or_compute(fingerprint: str, compute: Callable[..., Floats], *arguments: Any) -> Floats:
    """Return `compute(*arguments)`, cached. It may raise UndecidedError, which is cached too.

    `fingerprint` identifies the code that determines the result, apart from `cumulant.reference`.
    """
    key = repr((compute.__name__, fingerprint, arguments))
    if key not in _tables:
        path = cache.get_entry_path(key.encode()) if hypothesis.settings().derandomize else None
        stored = cache.load_arrays(path) if path else None
        if not stored or "table" not in stored:
            stored = {"table": np.empty(0)}
            with contextlib.suppress(UndecidedError):
                stored = {"table": compute(*arguments)}
            if path:
                cache.store_arrays(path, stored)
        _tables[key] = stored["table"]
    if not _tables[key].size:
        raise UndecidedError(f"{compute.__name__} is undecided at {arguments}")
    return _tables[key]


def get_shared_engine(batch: Batch, order: int) -> Engine:
    """Return an engine for the points of `batch` up to `order`, which later subjects also get."""
    operation = batch.operation
    key = operation, batch.dtype, order, batch.counts, batch.band_keys[0], batch.flat.tobytes()
    if key not in _engines:
        is_model = any(model.operation is operation for model in MODELS.values())
        use_cache = (
            (is_catalogued(operation) or is_model)
            and len(batch) >= _MIN_STORED_POINT_COUNT
            and hypothesis.settings().derandomize
        )
        _engines[key] = Engine([batch], order, use_cache=use_cache)
    return _engines[key]


def save_shared_engines() -> None:
    """Write the engines' new oracle results to the disk cache, and discard the oldest engines."""
    for engine in _engines.values():
        engine.save_tables()
    for key in list(_engines)[:-_MAX_ENGINE_COUNT]:
        del _engines[key]
