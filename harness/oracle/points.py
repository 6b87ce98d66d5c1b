"""The oracle of an example call for an operation without a graph, evaluated point by point."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.oracle.catalogue_graphs import create_shape_error
from cumulant.harness.oracle.graph import GraphOracle
from cumulant.reference.core.formats import Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.evaluation import evaluate
from cumulant.reference.graph import ExactArray, Graph, Tolerance
from cumulant.reference.graph.nodes import create_constant, create_input, get_kind

_MAX_ENTRY_COUNT = 4096
_DIGITS = 17
_RELATIVE_ERROR = 2.0**-41  # of sums of the entries, which are formed in float64


class PointOracle(GraphOracle):
    """Evaluates `operation` at each point of arrays that broadcast. A vector is on the last axis.

    Its graph has only the shapes of the inputs and of the result.
    """

    def __init__(self, operation: Operation) -> None:
        super().__init__(self._create_shape_graph)
        self._operation = operation
        self._evaluate_point = functools.lru_cache(_MAX_ENTRY_COUNT)(self._compute_tensor)

    def compute_results(
        self,
        values: Arrays,
        derivative: Derivative,
        seeds: Seeds,
        tolerance: Tolerance,
        origin: Arrays | None = None,
    ) -> list[ExactArray]:
        operation, shape = self._operation, self.get_graph(origin or values).outputs[0].shape
        batch_shape = shape[:-1] if operation.vector_valued else shape

        def flatten_batch(array: Any, is_vector: bool) -> Floats:
            array = np.asarray(array if is_vector else np.expand_dims(array, -1), dtype=float)
            return np.broadcast_to(array, (*batch_shape, array.shape[-1])).reshape(
                -1, array.shape[-1]
            )

        is_vector = [argument.vector for argument in operation.arguments]
        columns = list(map(flatten_batch, values, is_vector))
        length = next((x.shape[1] for x, flag in zip(columns, is_vector, strict=True) if flag), 1)
        slices = operation.get_variable_slices(length)
        points = zip(*(map(tuple, column.tolist()) for column in columns), strict=True)
        # Its axes are the point, the output, and one for each order.
        tensor = np.stack([self._evaluate_point(x, derivative.order, length) for x in points])
        if seeds.tangents:
            directions = np.zeros((len(tensor), tensor.shape[-1]))
            for index, tangent in zip(derivative.variables, seeds.tangents, strict=True):
                directions[:, slices[index]] = flatten_batch(tangent, is_vector[index])
            directions = np.expand_dims(directions, tuple(range(1, tensor.ndim - 1)))
            tensor = np.where(directions == 0, 0, tensor * directions).sum(-1)
        results = [tensor.reshape(shape)] if derivative.has_output_shape else []
        for cotangent in seeds.cotangents:
            weights = flatten_batch(cotangent, operation.vector_valued)
            gradients = (tensor * weights[..., None]).sum(1)
            for index in derivative.variables:
                positions = np.arange(values[index].size).reshape(values[index].shape)
                targets = flatten_batch(positions, is_vector[index]).astype(int).ravel()
                totals = np.bincount(targets, gradients[:, slices[index]].ravel())
                results.append(totals.reshape(positions.shape))
        errors = [np.where(np.isfinite(x), _RELATIVE_ERROR * np.abs(x), 0) for x in results]
        return [ExactArray(x, np.zeros(()), e) for x, e in zip(results, errors, strict=True)]

    def _compute_tensor(self, point: Sequence[Sequence[float]], order: int, length: int) -> Floats:
        """Return the derivative of `order` at `point`, output axis first, or NaN if undefined."""
        operation = self._operation
        shape = operation.get_result_shape(order, length)
        shape = shape if operation.vector_valued else (1, *shape)
        pairs = zip(operation.arguments, point, strict=True)
        arguments = [list(entries) if item.vector else entries[0] for item, entries in pairs]
        try:
            operation.check_point(arguments, float)
        except InputError:
            return np.full(shape, np.nan)
        try:
            tensor = evaluate(operation, *arguments, order=order, digits=_DIGITS)
        except UndecidedError:
            return np.full(shape, np.nan)
        return np.array(tensor, dtype=float).reshape(shape)

    def _create_shape_graph(self, values: Sequence[Any]) -> Graph:
        operation, shapes = self._operation, [array.shape for array in values]
        try:
            pairs = list(zip(operation.arguments, shapes, strict=True))
            widths = [shape[-1] for item, shape in pairs if item.vector]
            shape = np.broadcast_shapes(*(x[:-1] if item.vector else x for item, x in pairs))
        except (ValueError, IndexError):
            raise create_shape_error(operation, values) from None
        if (count := math.prod(shape) * max(widths, default=1)) > _MAX_ENTRY_COUNT:
            raise InputError(
                f"{operation.name} is evaluated point by point, so an array may have at most "
                f"{_MAX_ENTRY_COUNT:,} entries, not {count:,}. Use a smaller example, or write its "
                "formula in torch, JAX or TensorFlow and pass it as reference="
            )
        inputs = tuple(create_input(array.shape, get_kind(array.dtype)) for array in values)
        shape += tuple(widths[:1]) if operation.vector_valued else ()
        return Graph(inputs, (create_constant(np.zeros(shape)),))
