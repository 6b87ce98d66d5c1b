"""The array operations that the analysis of a chain needs from its framework."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends import load_backend
from cumulant.harness.backends.base import Backend
from cumulant.reference.core.formats import Floats


class ArrayLibrary(abc.ABC):
    """One framework's arrays and the source text of its operations."""

    name: ClassVar[str]
    module: ClassVar[str]  # the name of its NumPy-like module in source text
    index_dtype: ClassVar[str]
    compiled_call: ClassVar[str | None] = None  # for `chain` in a reproducer, if that is faster
    namespace: ClassVar[dict[str, Any]]  # the names that source text uses

    def __init__(self) -> None:
        self.compile_template = functools.lru_cache(maxsize=4096)(self._compile_template)

    def format_template(self, template: str, names: Sequence[str], dtype: str) -> str:
        """Return the expression `template` for the operands `names` and the result's `dtype`."""
        return template.format(*names, dtype=f"{self.module}.{dtype}")

    def generate_lambda(self, template: str, count: int, dtype: str) -> str:
        """Return the source of `template` as a function of `count` operands."""
        names = [f"x{index}" for index in range(count)]
        return f"lambda {', '.join(names)}: {self.format_template(template, names, dtype)}"

    def _compile_template(self, template: str, count: int, dtype: str) -> Callable[..., Any]:
        source = self.generate_lambda(template, count, dtype)
        function: Callable[..., Any] = eval(source, dict(self.namespace))
        return function

    def load_backend(self, device: Any) -> Backend:
        """Return the backend that computes on the framework's `device`."""
        is_cpu = "cpu" in str(device).lower()
        return load_backend(self.name, "cpu" if is_cpu else "cuda")

    @abc.abstractmethod
    def get_chunk_size(self, device: Any) -> int:
        """Return the number of entries that an operation on `device` should process at a time."""

    @abc.abstractmethod
    def isolate_evaluation(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which chains are evaluated without being traced or converted."""

    @abc.abstractmethod
    def cast_array(self, array: Any, dtype: str) -> Any:
        """Return `array` in `dtype`."""

    @abc.abstractmethod
    def read_array(self, array: Any) -> NDArray[Any]:
        """Return `array` on the host, with float64 for any floating-point dtype."""

    @abc.abstractmethod
    def create_array(self, values: NDArray[Any], dtype: str, device: Any) -> Any:
        """Return `values` in `dtype` on `device`."""

    @abc.abstractmethod
    def reshape_to_matrix(self, array: Any, length: int) -> Any:
        """Return `array` in rows of `length`, for `read_box` and `compute_row_maxima`."""

    @abc.abstractmethod
    def read_box(self, array: Any, box: Sequence[NDArray[np.int64]]) -> NDArray[Any]:
        """Return the entries of `array` at every combination of the indices `box` of its axes."""

    @abc.abstractmethod
    def compute_range(self, array: Any) -> tuple[float, float]:
        """Return the minimum and the maximum of `array`, which are NaN if an entry is."""

    @abc.abstractmethod
    def find_nans(self, array: Any) -> NDArray[np.bool_]:
        """Return the mask of the entries of `array` that are NaN, on the host."""

    @abc.abstractmethod
    def mark_extremes(self, array: Any) -> Any:
        """Return a copy of `array` with NaN in place of one minimum and one maximum."""

    @abc.abstractmethod
    def compute_row_maxima(self, actual: Any, shadow: Any) -> tuple[Floats, Floats]:
        """Return the largest error and the largest finite magnitude in each row of two matrices.

        The error is not finite in a row that has an entry that is not.
        """
