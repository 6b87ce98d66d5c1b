"""Applies the verdict rule to every entry of a full-size result, on the device, chunk by chunk."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cumulant.harness.accuracy.significance import ResultCriterion
from cumulant.harness.engine.example.criteria import NO_WORSE_FACTOR
from cumulant.harness.inputs.example.constraints import MASK_THRESHOLD
from cumulant.harness.inputs.example.neighbours import (
    MAX_PERTURBATION_COUNT,
    PERTURBATION_COUNT,
    PERTURBATION_ULPS,
    ZERO_STEP,
    is_sensitivity_settled,
)
from cumulant.harness.oracle.device import NumPyDevice, TiledArray
from cumulant.harness.oracle.screen import Rows, ScreenEvaluator, get_width
from cumulant.reference.graph.nodes import Node

_SCALAR_NO_WORSE_FACTOR = 8  # one number's error is small by luck more often


class ScreenedEntry(NamedTuple):
    """The entry of a result whose error is the largest multiple of its tolerance."""

    entry: tuple[int, ...]
    expected: float
    actual: float
    tolerance: float
    ratio: float


@dataclass
class ResultScreen:
    """The float64 values of `results` at `inputs`.

    `variables` maps each continuous input to whether it is signed, and `eps` is their uncertainty.
    """

    device: NumPyDevice
    results: Sequence[Node]
    inputs: Mapping[Node, TiledArray]
    variables: Mapping[Node, bool]
    eps: float
    has_masks: bool

    def __post_init__(self) -> None:
        self.evaluator = ScreenEvaluator(self.device, self.results, self.inputs, self.has_masks)
        self._perturbed: dict[int, ScreenEvaluator] = {}

    def compute_scale(self, index: int) -> float:
        """Return the largest magnitude in the result at `index`, apart from masked entries."""
        node, xp = self.results[index], self.device.xp
        chunks = (
            self.evaluator.compute_rows(node, r) for r in self.evaluator.generate_chunks(node)
        )
        maxima = (
            xp.where(xp.isfinite(x) & (x > MASK_THRESHOLD), abs(x), 0.0).max() for x in chunks
        )
        return max(map(float, maxima), default=0.0)

    def find_worst_entry(
        self,
        index: int,
        criterion: ResultCriterion,
        actual: TiledArray,
        no_worse_than: TiledArray | None,
    ) -> ScreenedEntry | None:
        """Return the worst entry of `actual`, or None if the screen has no value for any."""
        node, xp = self.results[index], self.device.xp
        compare = functools.partial(self._compare_rows, node, criterion, actual, no_worse_than)
        chunks = list(self.evaluator.generate_chunks(node))
        ratios = (compare(rows, 0)[0].max().reshape(1, 1) for rows in chunks)
        maxima = self.device.to_host(self.device.join_rows(ratios, (len(chunks), 1)))[:, 0]
        if maxima.max() < 0:
            return None
        worst = None
        for position in np.argsort(-maxima, kind="stable").tolist():
            if worst and (worst.ratio > 1 or maxima[position] <= 1):
                break
            ratio, *arrays = compare(chunks[position], 0)
            for count in (PERTURBATION_COUNT, MAX_PERTURBATION_COUNT):
                largest = float(ratio.max())
                if math.isfinite(largest) and not is_sensitivity_settled(largest, count - 1):
                    ratio, *arrays = compare(chunks[position], count)
            row, column = divmod(int(ratio.argmax()), get_width(node.shape))
            numbers = [
                float(xp.broadcast_to(x, ratio.shape)[row, column]) for x in (*arrays, ratio)
            ]
            flat_index = chunks[position][row] * get_width(node.shape) + column
            entry = tuple(map(int, np.unravel_index(flat_index, node.shape)))
            worst = ScreenedEntry(entry, *numbers)
        return worst

    def _compare_rows(
        self,
        node: Node,
        criterion: ResultCriterion,
        actual: TiledArray,
        no_worse_than: TiledArray | None,
        rows: Rows,
        perturbation_count: int,
    ) -> tuple[Any, Any, Any, Any]:
        """Return the error ratio (-1 without a verdict), and the exact, actual and tolerance."""
        xp, dtype = self.device.xp, criterion.dtype
        exact, values = self.evaluator.compute_rows(node, rows), actual.read_rows(rows)
        magnitude = abs(exact)
        is_judged = magnitude <= dtype.max_value / 2
        magnitude = xp.where(is_judged, magnitude, 0.0)
        if criterion.uses_row_magnitude:
            magnitude = xp.amax(magnitude, -1)[:, None]
        spacing = dtype.eps * (magnitude + dtype.smallest_normal)
        tolerance = criterion.rule.compute_base_tolerance(spacing, magnitude, criterion.scale)
        if perturbation_count:
            evaluators = map(self._get_perturbed, range(perturbation_count))
            changes = (xp.nan_to_num(abs(x.compute_rows(node, rows) - exact)) for x in evaluators)
            sensitivity = functools.reduce(xp.maximum, changes) / PERTURBATION_ULPS
            tolerance = tolerance + criterion.rule.compute_sensitivity_term(sensitivity, magnitude)

        def compute_error(result: Any) -> Any:
            error = xp.nan_to_num(abs(result - exact), nan=math.inf, posinf=math.inf)
            # Where the exact value is a masked −∞, only a NaN is an error.
            is_masked = not criterion.uses_row_magnitude and self.has_masks
            excess = (
                xp.where(xp.isinf(exact) & xp.isnan(result), error, -1.0) if is_masked else -1.0
            )
            return xp.where(is_judged, error, excess)

        error = compute_error(values)
        if no_worse_than:
            factor = NO_WORSE_FACTOR if get_width(node.shape) > 1 else _SCALAR_NO_WORSE_FACTOR
            limit = factor * xp.amax(compute_error(no_worse_than.read_rows(rows)), -1)
            error = xp.where((xp.amax(error, -1) <= limit)[:, None], 0.0, error)
        return error / tolerance, exact, values, tolerance

    def _get_perturbed(self, seed: int) -> ScreenEvaluator:
        if evaluator := self._perturbed.get(seed):
            return evaluator
        generator = np.random.RandomState(seed // 2)
        perturbations = {
            node: self._create_perturbation(node, generator, seed, is_signed)
            for node, is_signed in self.variables.items()
        }
        evaluator = ScreenEvaluator(
            self.device, self.results, self.inputs, self.has_masks, perturbations
        )
        if seed < PERTURBATION_COUNT:  # each may hold whole arrays
            self._perturbed[seed] = evaluator
        return evaluator

    def _create_perturbation(
        self, node: Node, generator: np.random.RandomState, seed: int, is_signed: bool
    ) -> Callable[[Any, Rows], Any]:
        """Return a function that moves rows of `node` by a few ULPs, with random signs.

        An odd `seed` reverses the previous. Repeated entries round alike, so every second pair of
        seeds moves them alike.
        """
        device, shape = self.device, node.shape or (1,)
        periods = shape if seed // 2 % 2 else tuple(self.inputs[node].block.shape) or (1,)
        indices = [np.arange(n) % period for n, period in zip(shape, periods, strict=True)]
        row_signs = generator.choice([-1.0, 1.0], periods[:-1])
        row_signs = np.reshape(np.asarray(row_signs)[np.ix_(*indices[:-1])], (-1, 1))
        column_signs = generator.choice([-1.0, 1.0], periods[-1])[indices[-1]] * (-1) ** seed
        column_signs = device.from_host(column_signs)

        def perturb_rows(values: Any, rows: Rows) -> Any:
            signs = device.from_host(row_signs[np.asarray(rows)]) * column_signs
            moved = values * (1 + PERTURBATION_ULPS * self.eps * signs)
            return moved + ZERO_STEP * signs if is_signed else moved

        return perturb_rows
