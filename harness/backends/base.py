"""The interface between the engine and a framework.

A backend returns source text instead of calling its framework. The engine executes that text and a
reproducer prints it, so the reproducer shows the code that was measured.
"""

import abc
import contextlib
import functools
import importlib.metadata
import importlib.util
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.core.garbage_collection import collect_rarely
from cumulant.harness.core.modes import COMMON_MODES, Mode
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import MAX_ORDER
from cumulant.reference.core.subnormals import preserve_subnormals

MATMUL_PRECISION = "highest"  # no TF32 and no bfloat16 passes in a float32 product

_TRACEBACK_LINE = re.compile(r"\s|$|Traceback|in user code|Graph execution error|Detected at node")


class UnavailableError(InputError):
    """A framework or a device is missing or broken."""


class Backend(abc.ABC):
    """The syntax and the global settings of one framework, on one device."""

    name: ClassVar[str]
    imports: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]  # module names, the framework's first
    install_command: ClassVar[str]
    # By module name: the import statement of a library that is also checked where installed.
    companions: ClassVar[Mapping[str, str]] = {}
    vocabulary: ClassVar[Mapping[str, str]]  # its names for the functions in textbook formulas
    # By distribution: a name, and code that sets `noise` from `seed` and `shape`, in z's dtype.
    generators: ClassVar[Mapping[str, tuple[str, str]]]
    modes: ClassVar[tuple[Mode, ...]] = ()
    max_order: ClassVar[int] = MAX_ORDER
    has_views: ClassVar[bool] = False
    worker_environment: ClassVar[Mapping[str, str]] = {}  # {scratch} is a directory for one run
    copy_template: ClassVar[str] = "{}.copy()"  # an expression for a differentiable copy
    # Regular expressions for the summary of an exception, which decide how it is handled.
    in_place_errors: ClassVar[str] = "is read-only"
    missing_derivative_errors: ClassVar[str] = "^NotImplementedError"

    def __init__(self, device: str) -> None:
        """Import the framework. Raise UnavailableError unless it creates an array on `device`."""
        self.device = device
        self.namespace: dict[str, Any] = {}
        try:
            with collect_rarely():
                exec(self.imports, self.namespace)
        except Exception as error:
            is_missing = isinstance(error, ModuleNotFoundError) and error.name in self.packages
            raise self.create_unavailable_error(None if is_missing else error) from error
        try:
            with self.apply_settings(None):
                self.read_array(eval(self.generate_array("[1.0]", "float32"), self.namespace))
        except Exception as error:
            message = f"{self.name} cannot use {device}: {summarize_exception(error)}"
            raise UnavailableError(message) from error

    @classmethod
    def create_unavailable_error(cls, error: BaseException | None) -> UnavailableError:
        """Return the exception for an import that raised `error`; None means not installed."""
        state = (
            f"is installed but broken ({summarize_exception(error)})"
            if error
            else "is not installed"
        )
        return UnavailableError(f"{cls.name} {state}. Install it with: {cls.install_command}")

    @classmethod
    def get_worker_environment(cls, device: str) -> dict[str, str]:
        """Return the environment variables of a worker process that computes on `device`."""
        if device == "cpu":
            return {**cls.worker_environment, "CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
        return {**cls.worker_environment, "NVIDIA_TF32_OVERRIDE": "0"}

    @classmethod
    def get_reported_modes(cls) -> tuple[Mode, ...]:
        """Return `modes` and the common modes, so that a run records those that are unsupported."""
        return tuple(mode for mode in Mode if mode in COMMON_MODES or mode in cls.modes)

    @classmethod
    @functools.cache
    def find_installed_companions(cls) -> list[str]:
        """Return the module names of the `companions` that are installed."""
        return [name for name in cls.companions if importlib.util.find_spec(name)]

    @abc.abstractmethod
    def generate_array(self, data: str, dtype: str) -> str:
        """Return an expression that copies `data`, lists or a NumPy array, to a `dtype` array."""

    @abc.abstractmethod
    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        """Return a function body that multiplies `seed` by the Jacobian of `call` in `variable`.

        With `is_outermost`, the result is not differentiated again.
        """

    def generate_joint_derivative(
        self, mode: Mode, code: str, call: str, variables: Sequence[str], index: int, seed: str
    ) -> str | None:
        """As `generate_derivative` in `variables[index]`, but differentiating all `variables`.

        Return None unless the subject's `code` is known to give the same results so, and sooner.
        """
        return None

    def generate_decorator(self, mode: Mode) -> str:
        """Return the decorator that compiles a function for the compiled `mode`."""
        raise NotImplementedError(f"{self.name} has no {mode} mode")

    def generate_concatenation(self, parts: str, axis: int) -> str:
        """Return an expression that joins the list of arrays `parts` along `axis`."""
        return f"{self.vocabulary['concatenate']}({parts}, {axis})"

    @classmethod
    def generate_symmetric_matrices(cls, triangles: str) -> str:
        """Return an expression for the symmetric matrices whose lower triangles are `triangles`.

        Its placeholder `places` is replaced with the indices once the matrix size is known.
        """
        return f"{triangles}[:, places]"

    def generate_scalar(self, entry: str) -> str:
        """Return an expression that converts the array element `entry` to a Python float."""
        return f"float({entry})"

    def generate_setup(self, dtype: FloatFormat) -> list[str]:
        """Return the statements that apply the settings of `apply_settings` in a script."""
        return []

    @contextlib.contextmanager
    def apply_settings(self, dtype: FloatFormat | None) -> Iterator[None]:
        """Apply the settings that a call in `dtype` needs, and restore the caller's on exit."""
        with preserve_subnormals(), self._apply_framework_settings(dtype):
            yield

    def _apply_framework_settings(
        self, dtype: FloatFormat | None
    ) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def find_compiler_override(self) -> str | None:
        """Return the setting that currently makes a compiled function run eagerly, or None."""
        return None

    def get_fallback(self, mode: Mode, error_summary: str) -> "Backend | None":
        """Return a backend whose first derivative in `mode` avoids `error_summary`, or None."""
        return None

    def find_first_order_node(
        self, function: Callable[..., Any], arrays: Sequence[Any], is_variable: Sequence[bool]
    ) -> str | None:
        """Call `function` on `arrays`, and describe a node that has only a first derivative.

        Return None if there is none, or if the framework raises when it differentiates one twice.
        """
        function(*arrays)
        return None

    def clear_caches(self) -> None:
        """Free the framework's cached compilations. Call it only in a worker process."""
        return

    def read_array(self, result: Any) -> tuple[NDArray[Any], str]:
        """Wait for `result`, and return its values as a NumPy array and the name of its dtype."""
        values = np.asarray(result)
        return values, values.dtype.name

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """The version of each package that can change a result, the framework's first."""
        return {
            **{name: str(sys.modules[name].__version__) for name in (*self.packages, "numpy")},
            **{name: _get_module_version(name) for name in self.find_installed_companions()},
            "python": platform.python_version(),
            **{name: _get_module_version(name) for name in ("mpmath", "cumulant")},
        }


def _get_module_version(module: str) -> str:
    """Return the version of the distribution that provides `module`, without importing it."""
    try:
        return importlib.metadata.version(module)
    except importlib.metadata.PackageNotFoundError:  # as for tfp-nightly; this scan is slow
        distributions = importlib.metadata.packages_distributions().get(module)
        return importlib.metadata.version(distributions[0]) if distributions else "unknown"


def summarize_exception(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message that is not a traceback's."""
    name = type(error).__name__
    lines = (line for line in str(error).splitlines() if not _TRACEBACK_LINE.match(line))
    return f"{name}: {next(lines, '').removeprefix(f'{name}: ')[:300]}".removesuffix(": ")


def create_vocabulary(module: str, names: str, **renamed: str) -> dict[str, str]:
    """Return `renamed`, and each of the space-separated `names` qualified with `module`."""
    return {name: f"{module}.{name}" for name in names.split()} | renamed
