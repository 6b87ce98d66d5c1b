"""The registry of backends. A framework is imported only when its backend is loaded."""

import functools
import importlib.util

from cumulant.harness.backends.base import Backend
from cumulant.harness.backends.jax import JaxBackend
from cumulant.harness.backends.mxnet import MXNetBackend
from cumulant.harness.backends.numpy import NumPyBackend
from cumulant.harness.backends.tensorflow import TensorFlowBackend
from cumulant.harness.backends.torch import TorchBackend
from cumulant.reference.core.names import resolve_name

BACKENDS: dict[str, type[Backend]] = {
    backend.name: backend
    for backend in (NumPyBackend, TorchBackend, JaxBackend, TensorFlowBackend, MXNetBackend)
}
_ALIASES = {"np": "numpy", "scipy": "numpy", "pytorch": "torch", "tf": "tensorflow"}


def find_framework(name: str) -> str:
    """Return the key in BACKENDS for a framework's `name` or alias."""
    return resolve_name("framework", _ALIASES.get(str(name).strip().lower(), name), BACKENDS)


def find_device(name: str) -> str:
    """Return "cpu" or "cuda" for the device `name`; "gpu" is an alias of "cuda"."""
    device = resolve_name("device", name, ("cpu", "cuda", "gpu"))
    return "cuda" if device == "gpu" else device


def is_installed(framework: str) -> bool:
    """Return whether `framework` is installed, without importing it."""
    return importlib.util.find_spec(BACKENDS[framework].packages[0]) is not None


@functools.cache
def load_backend(framework: str, device: str = "cpu") -> Backend:
    """Import `framework`, and return its backend for `device`."""
    return BACKENDS[framework](device)
