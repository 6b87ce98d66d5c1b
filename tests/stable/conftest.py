import importlib

import numpy as np
import pytest

from cumulant.harness.backends import load_backend


@pytest.fixture
def stable(framework):
    return importlib.import_module(f"cumulant.stable.{framework}")


@pytest.fixture
def create_array(framework):
    backend = load_backend(framework)
    return lambda data, dtype="float32": eval(
        backend.generate_array("data", dtype), backend.namespace, {"data": np.array(data).tolist()}
    )


@pytest.fixture
def read_array(framework):
    return load_backend(framework).read_array
