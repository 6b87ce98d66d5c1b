"""Selects tests by framework and device, and gives the run its own oracle cache.

Each test belongs to one framework; a test that needs none belongs to numpy. `--cumulant-framework`
selects among them, and the default is every installed one. Other tests are deselected, never
skipped, and a selected framework that is missing is a usage error.
"""

import gc
import os

import pytest
from hypothesis import strategies

from cumulant.harness.backends import BACKENDS, is_installed, load_backend
from cumulant.harness.core.hypothesis_search import find_example
from cumulant.harness.property_testing.suite import get_plans
from cumulant.reference.core.names import InputError

# A module named test_*_FRAMEWORK.py imports that framework when it is collected.
collect_ignore_glob = [f"*/test_*_{name}.py" for name in BACKENDS if not is_installed(name)]


def get_framework(item):
    if marker := item.get_closest_marker("framework"):
        return marker.args[0]
    return item.callspec.params.get("framework", "numpy") if hasattr(item, "callspec") else "numpy"


def pytest_collection_modifyitems(config, items):
    selected = {plan.framework for plan in get_plans(config)}
    deselected = {
        item
        for item in items
        if not item.get_closest_marker("cumulant") and get_framework(item) not in selected
    }
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]


def pytest_collection_finish():
    """Keep the garbage collector from scanning the frameworks and the test items repeatedly."""
    # Hypothesis's first run looks for the referrers of its generator, which a freeze would hide.
    find_example(strategies.none(), bool, 1)
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        try:
            load_backend(get_framework(item), "cuda")
        except InputError as error:
            pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test that a property ends with an xfail, because its assertions did not run."""
    try:
        return (yield)
    except pytest.xfail.Exception as error:
        if item.get_closest_marker("cumulant"):
            raise
        raise AssertionError(f"a finding ended the test early: {error}") from error


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Start from an empty oracle cache, and leave the user's cache unchanged."""
    os.environ["CUMULANT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
