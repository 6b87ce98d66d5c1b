"""Evaluates the inputs of saved cells again. This is the worker side of `revalidation`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from cumulant.harness.accuracy.verdict import PointVerdicts
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch
from cumulant.harness.core.modes import Layout, Mode
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.execution.plan_work import PlanWork
from cumulant.harness.inputs.fixed import select_points, select_usable_points
from cumulant.harness.inputs.ordinals import create_scalar_batch, decode_ordinals, encode_ordinals
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.reference.core.formats import FloatFormat, Floats
from cumulant.reference.operations import is_catalogued
from cumulant.reports.schema.baseline import PINNED_REGIME
from cumulant.reports.schema.results import ALL_REGIMES, VARIANT_REGIMES, Arguments, Cell, Witness
from cumulant.reports.schema.sweeps import Sweep

_ROW_COUNT = 1024  # a multiple of every vector width, as the calls of a sweep are
_ORDINAL_SAMPLE_COUNT, _LINEAR_SAMPLE_COUNT = 3072, 1024
_LINEAR_SAMPLE_BOUND = 32
# An input's position in a call can move its error by this fraction of the tolerance.
_POSITION_MARGIN = 0.35


class VerifyCell(NamedTuple):
    """Asks whether the subject still behaves as the sweep or search `cell` recorded."""

    cell: Cell
    extra_inputs: Sequence[float]  # which must pass, if they are in a passing range of a sweep


class RemeasureRegimes(NamedTuple):
    """Asks for new versions of fixed-input `cells` that share a measurement and a profile."""

    cells: Sequence[Cell]


class RemeasureWitnesses(NamedTuple):
    """Asks for a search cell of those witnesses of `cells` that still fail."""

    cells: Sequence[Cell]


ReplayChunk = VerifyCell | RemeasureRegimes | RemeasureWitnesses


class _NotMeasuredError(Exception):
    """The subject raised at inputs where it had a verdict."""


class ReplayWork(PlanWork):
    """Runs each ReplayChunk on the current version of its subject."""

    def run_chunk(
        self, chunk: ReplayChunk, send_heartbeat: Callable[..., None]
    ) -> bool | list[Cell]:
        """Return the answer to a VerifyCell, or the cells of another `chunk`."""
        cell = chunk.cell if isinstance(chunk, VerifyCell) else chunk.cells[0]
        case = self.create_case(cell.operation, cell.subject, cell.dtype, Mode(cell.mode))
        if isinstance(chunk, VerifyCell):
            try:
                return _is_reproduced(case, chunk, send_heartbeat)
            except _NotMeasuredError:
                return False
        operation = case.subject.operation
        if isinstance(chunk, RemeasureRegimes):
            plan = replace(self.run_plan, profile=PROFILES[cell.profile or "default"])
            regimes = {old_cell.regime for old_cell in chunk.cells}
            batches = replace(plan, order=cell.order).create_batches(operation, case.dtype)
            batches = _select_batches(batches, regimes)
        else:
            regimes = {"search"}
            points = [
                witness.arguments for old_cell in chunk.cells for witness in get_witnesses(old_cell)
            ]
            batches = _create_batches(case, points)
        use_cache = isinstance(chunk, RemeasureRegimes) and is_catalogued(operation)
        engine = Engine(batches, cell.order, use_cache=use_cache, send_heartbeat=send_heartbeat)
        cells = [
            new_cell
            for new_cell in engine.observe_case(case, cell.order).create_cells()
            if new_cell.regime in regimes
        ]
        if isinstance(chunk, RemeasureRegimes):
            return [
                structs.replace(new_cell, profile=cell.profile, allow=cell.allow)
                for new_cell in cells
            ]
        return [
            structs.replace(new_cell, generated=True) for new_cell in cells if new_cell.evidence
        ]


def get_witnesses(cell: Cell) -> list[Witness]:
    """Return the witnesses of `cell` that fail in a plain call on their arguments."""
    if not cell.evidence or cell.regime in VARIANT_REGIMES:
        return []
    witnesses = cell.evidence.worst, cell.evidence.simplest
    return [
        witness
        for witness in witnesses
        if not witness.counts and witness.layout == Layout.PLAIN.value
    ]


def _select_batches(batches: list[Batch], regimes: set[str]) -> list[Batch]:
    """Return those of `batches` that can give a cell in one of `regimes`."""
    batch_regimes = {regime for batch in batches for regime in batch.regimes.tolist()}
    if regimes - batch_regimes - {ALL_REGIMES, PINNED_REGIME}:
        return batches  # the engine derives that regime from the others
    return [batch for batch in batches if not regimes.isdisjoint(batch.regimes.tolist())]


def _create_batches(case: Case, points: Sequence[Arguments]) -> list[Batch]:
    """Return `points` as search batches for `case`."""
    operation = case.subject.operation
    batches = create_point_batches(operation, case.dtype, points, 0, "search", one_band=True)
    return [replace(batch, row_count=_ROW_COUNT) for batch in batches]


def _is_reproduced(case: Case, chunk: VerifyCell, send_heartbeat: Callable[[], None]) -> bool:
    """Return whether the recorded results recur, and the inputs recorded as passing still pass."""
    cell = chunk.cell

    def evaluate_batch(batch: Batch) -> tuple[Floats, PointVerdicts]:
        engine = Engine([batch], cell.order, use_cache=False, send_heartbeat=send_heartbeat)
        if not (observations := engine.observe_case(case, cell.order).observations):
            raise _NotMeasuredError
        return observations[0].measurement.actual, observations[0].verdicts

    # A witness that has no reproducer did not recur even when it was recorded.
    for witness in get_witnesses(cell) if cell.evidence and cell.evidence.reproducer else ():
        (batch,) = _create_batches(case, [witness.arguments])
        shape = batch.operation.get_public_shape(cell.order, batch.length)
        actual = float(evaluate_batch(batch)[0].reshape(shape)[witness.index])
        both_nan = math.isnan(actual) and math.isnan(witness.got)
        is_close = abs(actual - witness.got) <= _POSITION_MARGIN * witness.allowed
        if not (both_nan or actual == witness.got or is_close):
            return False

    passing, failing = _get_recorded_inputs(case.dtype, chunk)
    for inputs, must_pass in ((passing, True), (failing, False)):
        if inputs.size and len(batch := _create_scalar_batch(case, inputs)):
            verdicts = evaluate_batch(batch)[1]
            if must_pass:
                differs = (verdicts.severity > 0) & ~(verdicts.ratio <= 1 + _POSITION_MARGIN)
            else:
                differs = (verdicts.severity == 0) & (verdicts.ratio < 1 - _POSITION_MARGIN)
            if (differs & verdicts.judged).any():
                return False
    return True


def _get_recorded_inputs(dtype: FloatFormat, chunk: VerifyCell) -> tuple[Floats, Floats]:
    """Return inputs at which the cell of a function of one number passed, and failed."""
    cell = chunk.cell
    if sweep := cell.sweep:
        inputs = np.concatenate([_sample_range(dtype, sweep), chunk.extra_inputs])
        is_passing = (inputs >= sweep.low) & (inputs <= sweep.high)
        for stretch in sweep.stretches:
            is_passing &= (inputs < stretch.low) | (inputs > stretch.high)
        failing = [stretch for stretch in sweep.stretches if stretch.verdict.is_measured]
        endpoints = [x for stretch in failing for x in (stretch.low, stretch.high)]
        has_reproducer = bool(cell.evidence and cell.evidence.reproducer)
        return inputs[is_passing], np.array(endpoints if has_reproducer else [])
    if cell.trace and len(cell.trace.inputs) == 1:
        (inputs,), severities = cell.trace.coordinates, np.frombuffer(cell.trace.verdicts, np.uint8)
        return inputs[severities == 0], inputs[severities > 0]
    return np.empty(0), np.empty(0)


def _sample_range(dtype: FloatFormat, sweep: Sweep) -> Floats:
    """Return inputs of `sweep`, evenly spaced in ordinal, and in value where that is small."""
    first, last = encode_ordinals(dtype, [sweep.low, sweep.high]).tolist()
    ordinals = np.rint(np.linspace(first, last, _ORDINAL_SAMPLE_COUNT))
    low, high = np.clip([sweep.low, sweep.high], -_LINEAR_SAMPLE_BOUND, _LINEAR_SAMPLE_BOUND)
    linear = dtype.round(np.linspace(low, high, _LINEAR_SAMPLE_COUNT))
    peak = [sweep.peak.x] if sweep.peak else []
    return np.unique(np.concatenate([decode_ordinals(dtype, ordinals), linear, peak]))


def _create_scalar_batch(case: Case, inputs: Floats) -> Batch:
    """Return a batch of those `inputs` on which `case` can be judged."""
    batch = create_scalar_batch(case.subject.operation, case.dtype, inputs)
    batch = replace(batch, row_count=_ROW_COUNT)
    if flushes_subnormals(case.backend, case.dtype, case.mode):
        batch = select_points(batch, ~case.dtype.is_subnormal(inputs))
    return select_usable_points(batch)
