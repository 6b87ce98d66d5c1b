"""Extends the comparison of a reduced example to the example's full size.

Each input is first judged on a few rows in exact arithmetic. It is then repeated to the full size,
or replaced by the whole example, and every entry is judged against the float64 screen.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cumulant.harness.accuracy.verdict import get_working_format
from cumulant.harness.core.derivative import Arrays, Derivative, Seeds
from cumulant.harness.engine.example.comparator import Comparator, reshape_result
from cumulant.harness.engine.example.criteria import raise_scale
from cumulant.harness.engine.example.function import FlatFunction
from cumulant.harness.engine.example.large_example import LargeExample, Shapes
from cumulant.harness.engine.example.mismatch import (
    ExampleSample,
    Mismatch,
    SampleComparison,
    SubjectError,
)
from cumulant.harness.engine.example.screening import ResultScreen
from cumulant.harness.inputs.example.seeds import create_seeds, get_seed_block_shape
from cumulant.harness.invocation import InvalidResultError, create_array
from cumulant.harness.oracle.device import TiledArray
from cumulant.harness.oracle.graph import get_result_shapes
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reference.graph import Graph
from cumulant.reference.graph.nodes import Node
from cumulant.reference.graph.oracle import Product, build_product
from cumulant.reference.graph.schedule import simplify_nodes

_SCREEN_MARGIN = 8  # the screen is trusted if its error is this many times below the tolerance
_INDEX_LIMIT = 2**31


@dataclass(kw_only=True)
class FullSizeComparator(Comparator):
    """A comparator whose `example` is a reduction of `large`."""

    large: LargeExample
    _graphs: dict[Shapes, Graph] = field(default_factory=dict, init=False)
    _scales: dict[tuple[Derivative, Shapes], list[float]] = field(default_factory=dict, init=False)

    @property
    def shapes(self) -> Shapes:
        return self.large.shapes

    def compare_all_sizes(self, sample: ExampleSample) -> SampleComparison | None:
        try:
            comparison = self.compare_sample(sample)
        except SubjectError:  # the function may assume its shape, so the full size decides
            comparison = SampleComparison([], None, 0.0)
        if not comparison or comparison.failures:
            return comparison
        is_original = sample.values is self.example
        if not is_original and not self.can_tile():
            return comparison
        if not (entries := self.screen_sample(sample, self.large.shapes, is_original)):
            return None
        confirmed = (self._confirm_mismatch(item) for item in entries if item.ratio > 1)
        ratio = max([comparison.ratio, *(item.ratio for item in entries)])
        return comparison._replace(failures=list(filter(None, confirmed)), ratio=ratio)

    def compare_past_index_limit(self, derivative: Derivative) -> list[Mismatch]:
        """Return the failures when the example's rows are repeated to over 2³¹ entries."""
        largest = max(self.large.shapes, key=math.prod)
        if len(largest) < 2 or math.prod(largest) > _INDEX_LIMIT or not self.can_tile():
            return []
        row_count = _INDEX_LIMIT // math.prod(largest[1:]) + 8
        shapes = resize_axes(self.large.shapes, largest[0], row_count)
        entries = self.screen_sample(ExampleSample(self.example, derivative), shapes)
        return [item for item in entries if item.ratio > 1]

    def screen_sample(
        self, sample: ExampleSample, shapes: Shapes, is_original: bool = False
    ) -> list[Mismatch]:
        """Return the worst entry of each result, with `sample` repeated to `shapes`.

        With `is_original`, the input is the whole example instead.
        """
        scales = self._get_scales(sample.derivative, shapes)
        base = self.get_criteria(ExampleSample(self.example, sample.derivative))
        inputs = (
            self.large.get_inputs() if is_original else self._tile_arrays(sample.values, shapes)
        )
        graph = self._get_graph(inputs)
        seeds = self._tile_seeds(sample, graph)
        actual = self._call_at_full_size(self.subject, sample, inputs, seeds)
        no_worse_than = (
            self._call_at_full_size(self.no_worse_than, sample, inputs, seeds)
            if self.no_worse_than
            else None
        )
        mismatches = []
        with self._enter_float64_context():
            screen = self._create_screen(sample, graph, inputs, seeds)
            for index, criterion in enumerate(self.get_criteria(sample)):
                node = screen.results[index]
                if scales[index]:
                    factor = scales[index] / base[index].scale
                    criterion = replace(criterion, scale=factor * criterion.scale)
                results = (
                    self._match_shape(actual[index], node),
                    self._match_shape(no_worse_than[index], node) if no_worse_than else None,
                )
                worst = node.size and screen.find_worst_entry(index, criterion, *results)
                if worst and 1 < worst.ratio < math.inf and sample.derivative.order:
                    raised = raise_scale(criterion, np.array(screen.compute_scale(index)))
                    excess = raised.absolute_tolerance - criterion.absolute_tolerance
                    if excess > (worst.ratio - 1) * worst.tolerance:
                        worst = screen.find_worst_entry(index, raised, *results)
                if worst:
                    error = max(worst.ratio, 0) * worst.tolerance
                    ulps = error / float(criterion.dtype.ulp(worst.expected))
                    numbers = worst.expected, worst.actual, error, worst.tolerance, ulps
                    mismatches.append(
                        Mismatch(sample, index, worst.entry, *numbers, shapes, is_original)
                    )
        return mismatches

    def evaluate_example(self, derivative: Derivative) -> list[Floats | None]:
        try:
            return super().evaluate_example(derivative)
        except Exception:
            sample, inputs = ExampleSample(self.example, derivative), self.large.get_inputs()
            seeds = self._tile_seeds(sample, self._get_graph(inputs))
            results = self.subject.call_program(inputs, derivative, seeds)
            device = self.large.device
            arrays = [None if item is None else device.import_array(item) for item in results]
            return [None if item is None else np.array(float(abs(item).max())) for item in arrays]

    def create_mismatch_seeds(self, mismatch: Mismatch) -> Seeds:
        if not mismatch.shapes:
            return super().create_mismatch_seeds(mismatch)
        return self._create_seed_blocks(mismatch.sample, self._graphs[mismatch.shapes])

    def get_seed_shapes(self, mismatch: Mismatch) -> tuple[Shapes, Shapes]:
        """Return the shapes of the cotangents and of the tangents of the full-size `mismatch`."""
        return _get_seed_shapes(self._graphs[mismatch.shapes], mismatch.sample.derivative)

    def _confirm_mismatch(self, mismatch: Mismatch) -> Mismatch | None:
        """Return `mismatch` or its like in a few rows, or None if the screen is unreliable."""
        sample, index = mismatch.sample, mismatch.result_index
        if mismatch.is_original:
            sample = sample._replace(values=self.large.extract_rows(self.locate_entry(mismatch)))
            with contextlib.suppress(SubjectError):
                comparison = self.compare_sample(sample)
                for failure in comparison.failures if comparison else ():
                    if failure.result_index == index:
                        return failure
        if not self._is_screen_accurate(sample, index):
            return None
        return mismatch

    def find_failure(
        self, known: Mismatch, sample: ExampleSample, shapes: Shapes
    ) -> Mismatch | None:
        """Return the failure like `known` when `sample` is repeated to `shapes`, or None."""
        with contextlib.suppress(SubjectError):
            for item in self.screen_sample(sample, shapes):
                if item.result_index == known.result_index and item.ratio > 1:
                    return item if item.verdict is known.verdict else None
        return None

    def _is_screen_accurate(self, sample: ExampleSample, index: int) -> bool:
        """Return whether the screen agrees with exact arithmetic on the rows of `sample`."""
        criteria = self.get_criteria(sample)
        with np.errstate(all="ignore"):
            if (exact := self.compute_judged_entries(sample, criteria)) is None:
                return False
            tolerance = criteria[index].compute_tolerance(exact[index]) / _SCREEN_MARGIN
        inputs = self._tile_arrays(sample.values, tuple(array.shape for array in sample.values))
        graph = self.oracle.get_graph(sample.values)
        seeds = self._tile_seeds(sample, graph, self.create_seeds(sample))
        with self._enter_float64_context():
            screen = self._create_screen(sample, graph, inputs, seeds)
            rows = range(math.prod(exact[index].shape[:-1]))
            values = self.large.device.to_host(
                screen.evaluator.compute_rows(screen.results[index], rows)
            )
            return not (np.abs(values.reshape(exact[index].shape) - exact[index]) > tolerance).any()

    def _get_scales(self, derivative: Derivative, shapes: Shapes) -> list[float]:
        """Return the scale of each result at the example of `shapes`, or 0 where it has none."""
        if (derivative, shapes) not in self._scales:
            sample = ExampleSample(self.example, derivative)
            is_whole = shapes == self.large.shapes
            inputs = (
                self.large.get_inputs() if is_whole else self._tile_arrays(self.example, shapes)
            )
            graph = self._get_graph(inputs)
            seeds = self._tile_seeds(sample, graph)
            with self._enter_float64_context():
                screen = self._create_screen(sample, graph, inputs, seeds)
                scales = list(map(screen.compute_scale, range(len(screen.results))))
            minimum = 2**-40 * max(item.scale for item in self.get_criteria(sample))
            self._scales[derivative, shapes] = [x if x > minimum else 0.0 for x in scales]
        return self._scales[derivative, shapes]

    def _create_screen(
        self,
        sample: ExampleSample,
        graph: Graph,
        inputs: Sequence[TiledArray],
        seeds: tuple[tuple[TiledArray, ...], ...],
    ) -> ResultScreen:
        derivative = sample.derivative
        if (key := ("screen", derivative)) not in graph.schedules:
            graph.schedules[key] = _differentiate_graph(graph, derivative)
        seed_nodes, results = graph.schedules[key]
        arrays = dict(
            zip((*graph.inputs, *seed_nodes), (*inputs, *seeds[0], *seeds[1]), strict=True)
        )
        variables = {
            node: constraint.low < 0 < constraint.high
            for node, constraint in zip(graph.inputs, self.constraints.arrays, strict=True)
            if constraint.role.is_continuous
        }
        floats = [array for array in sample.values if array.dtype.kind == "f"]
        has_masks = any(np.isinf(array).any() or (array == 0).any() for array in floats)
        eps = get_working_format(self.subject.precision).eps
        return ResultScreen(self.large.device, results, arrays, variables, eps, has_masks)

    def _get_graph(self, inputs: Sequence[TiledArray]) -> Graph:
        shapes = tuple(array.shape for array in inputs)
        if shapes not in self._graphs or self._graphs[shapes].guards:
            self._graphs[shapes] = self.oracle.create_graph(inputs)
        return self._graphs[shapes]

    def locate_entry(self, mismatch: Mismatch) -> list[tuple[int, int]]:
        """Return the length of each axis of the result of `mismatch`, with its index there."""
        shapes = get_result_shapes(self._graphs[mismatch.shapes], mismatch.sample.derivative)
        return list(zip(shapes[mismatch.result_index], mismatch.entry, strict=True))

    def can_tile(self) -> bool:
        """Return whether repeating the reduced arrays keeps their constraints."""
        triples = zip(self.constraints.arrays, self.example, self.large.shapes, strict=True)
        return not any(
            item.role.is_normalized and array.shape[item.axis] != shape[item.axis]
            for item, array, shape in triples
        )

    def _tile_arrays(
        self, values: Arrays, shapes: Shapes, dtypes: Sequence[str] = ()
    ) -> tuple[TiledArray, ...]:
        device, case = self.large.device, self.subject.case
        with case.enter_context():
            pairs = zip(values, dtypes or self.subject.dtypes, strict=True)
            blocks = [device.import_array(create_array(case.backend, *pair)) for pair in pairs]
        return tuple(TiledArray(device, *pair) for pair in zip(blocks, shapes, strict=True))

    def _create_seed_blocks(self, sample: ExampleSample, graph: Graph) -> Seeds:
        """Return the seeds that are repeated to the shapes of `graph`."""
        shapes = [get_seed_block_shape(node.shape) for node in graph.outputs]
        values, derivative, variant = sample
        return create_seeds(values, self.constraints.arrays, shapes, derivative, variant)

    def _tile_seeds(self, sample: ExampleSample, graph: Graph, seeds: Seeds | None = None) -> Any:
        seeds = seeds or self._create_seed_blocks(sample, graph)
        shapes = _get_seed_shapes(graph, sample.derivative)
        triples = zip(seeds, shapes, self.subject.get_seed_dtypes(sample.derivative), strict=True)
        return tuple(self._tile_arrays(*triple) if triple[0] else () for triple in triples)

    def _call_at_full_size(
        self, function: FlatFunction, sample: ExampleSample, inputs: Any, seeds: Any
    ) -> list[Any]:
        try:
            results = function.call_program(inputs, sample.derivative, seeds)
        except (Exception, SystemExit) as error:
            raise SubjectError from error
        return [None if item is None else self.large.device.import_array(item) for item in results]

    def _match_shape(self, result: Any, node: Node) -> TiledArray:
        device = self.large.device
        if result is None:
            return TiledArray(device, device.from_host(np.zeros((1,) * node.ndim)), node.shape)
        try:
            return TiledArray(device, reshape_result(result, node.shape), node.shape)
        except InvalidResultError as error:
            raise SubjectError from error

    @contextlib.contextmanager
    def _enter_float64_context(self) -> Iterator[None]:
        with replace(self.subject.case, dtype=FORMATS["float64"]).enter_context():
            yield


def _get_seed_shapes(graph: Graph, derivative: Derivative) -> tuple[Shapes, Shapes]:
    """Return the shapes of the cotangents and of the tangents of `derivative` of `graph`."""
    tangent_shapes = tuple(graph.inputs[index].shape for index in derivative.variables)
    return tuple(node.shape for node in graph.outputs), tangent_shapes


def _differentiate_graph(graph: Graph, derivative: Derivative) -> tuple[list[Node], list[Node]]:
    """Return the input nodes for the seeds of `derivative`, and the nodes of its results."""
    outputs = simplify_nodes(graph.outputs)
    if not derivative.order:
        return [], outputs
    variables = [graph.inputs[index] for index in derivative.variables]
    product: Product = "jvp" if derivative.is_forward else "vjp" if derivative.order == 1 else "hvp"
    seeds, results = build_product(outputs, variables, product)
    return seeds, simplify_nodes(results)


def resize_axes(shapes: Shapes, old_length: int, new_length: int) -> Shapes:
    """Return `shapes` with `new_length` for each axis of `old_length`."""
    return tuple(tuple(new_length if n == old_length else n for n in shape) for shape in shapes)
