"""Runs the properties under the same conditions as a worker of `cumulant check`."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from cumulant.harness.backends import BACKENDS, find_device
from cumulant.harness.core.garbage_collection import collect_rarely
from cumulant.harness.property_testing.suite import get_settings
from cumulant.reference.core.subnormals import preserve_subnormals


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Skip the benchmarks, which take minutes and need an idle machine, unless requested."""
    is_requested = config.getoption("benchmark_only", False)
    return True if collection_path.name == "test_speed.py" and not is_requested else None


@pytest.fixture(autouse=True)
def worker_conditions(
    request: pytest.FixtureRequest,
    monkeypatch: pytest.MonkeyPatch,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[None]:
    """Keep subnormals, and set the variables of a worker for a framework that is imported now.

    Batches are small, so a second thread only adds contention, above all under pytest-xdist.
    """
    if request.node.get_closest_marker("cumulant"):
        scratch = tmp_path_factory.getbasetemp()
        if hasattr(request.config, "workerinput"):
            scratch = scratch.parent  # shared by the workers of pytest-xdist
        variables = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        device = find_device(get_settings(request.config).device)
        for backend in BACKENDS.values():
            variables |= backend.get_worker_environment(device)
        for name in variables.keys() - os.environ.keys():
            monkeypatch.setenv(name, variables[name].replace("{scratch}", str(scratch)))
    with preserve_subnormals(), collect_rarely():
        yield
