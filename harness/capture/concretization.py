"""Traces Python code that needs the values of traced arrays, as `if x.max() > 0` does.

The trace stops at the first array whose value is unknown. That value is computed from the graph so
far and becomes a guard, and the trace starts again.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np

from cumulant.harness.capture.errors import UntraceableFunctionError
from cumulant.harness.capture.recording import Recording
from cumulant.reference.graph.nodes import Node

_MAX_VALUE_COUNT = 100
_DTYPES = {"bool": bool, "int": int, "float": float}


class _UnknownValue(BaseException):
    """Stops a trace at the array in `args`. The traced code's `except Exception` ignores it."""


class Concretizer:
    """Runs `function` on traced arrays, and answers its requests for their values."""

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self._function, self._values = function, list[Any]()
        self._request_count, self._is_complete = 0, False

    def get_value(self, array: Any) -> Any:
        """Return the value of the traced `array` in NumPy, or stop the trace if it is unknown."""
        if self._request_count == len(self._values):
            raise _UnknownValue(array)
        self._request_count += 1
        return self._values[self._request_count - 1]

    def call_function(self, arrays: Sequence[Any], methods: Mapping[str, Any]) -> list[Any]:
        """Return the function's results, or else the first array whose value is unknown.

        During the call, the class of `arrays` converts to Python numbers, and has `methods`.
        """
        conversions = {
            name: lambda array, convert=convert: convert(self.get_value(array).item())
            for name, convert in {
                "__bool__": bool,
                "__int__": int,
                "__index__": int,
                "__float__": float,
                "item": lambda number: number,
            }.items()
        }
        self._request_count, self._is_complete = 0, False
        with contextlib.ExitStack() as stack:
            for name, method in {**conversions, **methods}.items():
                stack.enter_context(mock.patch.object(type(arrays[0]), name, method, create=True))
            try:
                results = list(self._function(*arrays))
            except _UnknownValue as unknown:
                return list(unknown.args)
        self._is_complete = True
        return results

    def trace_outputs(
        self, recording: Recording, trace: Callable[[], tuple[list[Node], Callable[[], Any]]]
    ) -> list[Node]:
        """Return the nodes of the function's results, and add its guards to `recording`.

        `trace` traces `call_function`. It returns the nodes of the results, and a function that
        computes those results in the framework.
        """
        for _ in range(_MAX_VALUE_COUNT):
            nodes, compute_results = trace()
            if self._is_complete:
                return nodes
            value = recording.compute_value(nodes[0], np.asarray(compute_results()[0], float))
            self._values.append(value.astype(_DTYPES[nodes[0].kind]))
        raise UntraceableFunctionError(
            f"it needs the values of more than {_MAX_VALUE_COUNT} arrays in Python"
        )
