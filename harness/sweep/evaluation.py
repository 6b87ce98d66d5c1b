"""Calls a subject on every input of a span, through the same program as the engine."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from cumulant.harness.backends.base import Backend
from cumulant.harness.codegen.program import Case, Program
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.probes import (
    detect_unbounded_runtime,
    flushes_subnormals,
    get_unsupported_reason,
)
from cumulant.harness.engine.user_functions import OVERWRITTEN_INPUT, REUSED_OUTPUT
from cumulant.harness.inputs.ordinals import (
    OrdinalRange,
    create_scalar_batch,
    decode_ordinals,
    encode_ordinals,
)
from cumulant.harness.invocation import (
    call_with_arrays,
    classify_exception,
    create_array,
)
from cumulant.harness.sweep.blocks import BlockProcessor
from cumulant.harness.sweep.outputs import compute_digest
from cumulant.harness.sweep.range_oracle import RangeOracle, get_row_width
from cumulant.harness.sweep.severity import EXCUSED, SeverityMap
from cumulant.reports.schema.results import ALL_REGIMES
from cumulant.reports.schema.verdicts import Verdict

Gaps: TypeAlias = dict[Verdict, str]  # the reason for each unmeasured verdict

_slowness_reasons: dict[tuple[object, ...], str | None] = {}


def adapt_case(
    case: Case, order: int, spans: Sequence[OrdinalRange], send_heartbeat: Callable[[], None]
) -> tuple[Case, Gaps]:
    """Return `case` as the engine adapts it for `order`, and its faults that affect every input.

    Those are a declared lack of the derivative, and side effects. They are probed on a few inputs
    of the one of `spans` that is nearest to 1. Only a user's function can have them.
    """
    if case.subject.kind != "user":
        return case, {}
    ordinal_of_one = int(encode_ordinals(case.dtype, 1.0))
    first, size = min(spans, key=lambda span: abs(span.first - ordinal_of_one))
    inputs = decode_ordinals(
        case.dtype, np.unique(np.linspace(first, first + size - 1, 16).astype(int))
    )
    batch = create_scalar_batch(case.subject.operation, case.dtype, inputs)
    outcome = Engine([batch], order, use_cache=False, send_heartbeat=send_heartbeat).observe_case(
        case, order
    )
    return outcome.case, {
        verdict: reason
        for regime, (verdict, reason) in outcome.unmeasured.items()
        if regime in (OVERWRITTEN_INPUT, REUSED_OUTPUT)
        or (regime == ALL_REGIMES and verdict is Verdict.UNSUPPORTED)
    }


def evaluate_span(
    case: Case,
    processor: BlockProcessor,
    oracle: RangeOracle,
    block_size: int,
    severity_maps: Mapping[int, SeverityMap],
    gaps: Gaps,
) -> None:
    """Store the outputs of `case` on the span of `oracle` in the severity map of each order.

    Rows that cannot be judged are marked there. Each call has `block_size` inputs. `gaps` is the
    second result of `adapt_case`.
    """
    backend, dtype = case.backend, case.dtype
    rows, rows_per_block = np.arange(oracle.row_count), block_size // oracle.width
    programs, is_skipped = {}, np.isin(rows, oracle.uncovered_rows)
    for order, severity_map in severity_maps.items():
        severity_map.reasons.update(gaps)
        reason = gaps.get(Verdict.UNSUPPORTED) or get_unsupported_reason(
            backend, dtype, case.mode, order
        )
        if reason := reason or _get_slowness_reason(case, order, oracle):
            severity_map.set_unjudged_rows(rows, Verdict.UNSUPPORTED, reason)
            continue
        programs[order] = _create_program(case, order)
        if flushes_subnormals(backend, dtype, case.mode):
            _excuse_subnormals(oracle, severity_map)
            is_skipped |= severity_map.row_severity == EXCUSED
    if not programs:
        return

    with case.enter_context():
        for first_row in range(0, oracle.row_count, rows_per_block):
            block_rows = slice(first_row, first_row + rows_per_block)
            if is_skipped[block_rows].all():
                continue
            oracle.send_heartbeat()
            start = first_row * oracle.width
            array = processor.create_inputs(dtype, oracle.span, range(start, start + block_size))
            for order, program in programs.items():
                try:  # a GPU reports an error only when `store_block` waits for the outputs
                    outputs = _call_block(case, processor, program, order, array)
                    severity_maps[order].outputs.store_block(first_row, outputs)
                except (Exception, SystemExit) as error:
                    verdict, reason = classify_exception(case, order, error)
                    severity_maps[order].set_unjudged_rows(rows[block_rows], verdict, reason)


def compute_output_digest(
    case: Case, processor: BlockProcessor, order: int, span: OrdinalRange, block_size: int
) -> int:
    """Return a checksum of the outputs of `case` on `block_size` evenly spaced inputs of `span`.

    The result is -1 if the call raises.
    """
    stride = span.size // block_size | 1  # odd, so the low bits take every value
    offsets = range(0, block_size * stride, stride)
    with case.enter_context():
        array = processor.create_inputs(case.dtype, span, offsets, wraps=span.size > block_size)
        try:
            outputs = _call_block(case, processor, _create_program(case, order), order, array)
            return compute_digest(processor, outputs, get_row_width(case.dtype))
        except (Exception, SystemExit):
            return -1


def _create_program(case: Case, order: int) -> Program:
    batch = create_scalar_batch(case.subject.operation, case.dtype, np.zeros(1))
    return case.get_program(batch, Layout.PLAIN, (0,) * order)


def _call_block(
    case: Case, processor: BlockProcessor, program: Program, order: int, array: Any
) -> Any:
    """Return the validated outputs of `program` on `array`, with `order` seeds of ones."""
    backend, (length,) = case.backend, array.shape
    seeds = [_get_ones(backend, case.dtype.name, length)] * order
    if case.subject.kind == "user":  # its backward function may overwrite a seed
        seeds = [seed * 1 for seed in seeds]
    return processor.convert_result(case, call_with_arrays(program, [array, *seeds]), length)


@functools.cache
def _get_ones(backend: Backend, dtype: str, length: int) -> Any:
    return create_array(backend, np.ones(length, dtype=np.float32), dtype)


def _excuse_subnormals(oracle: RangeOracle, severity_map: SeverityMap) -> None:
    (first, size), width = oracle.span, oracle.width
    first_normal = round(1 / oracle.dtype.eps)
    for low, high in ((-first_normal, -1), (1, first_normal)):  # the ordinals beside the zeros
        start, stop = max(low - first, 0), min(high - first, size)
        if start >= stop:
            continue
        rows = np.arange(-(-start // width), stop // width)
        severity_map.set_rows(rows, EXCUSED)
        ends = (rows[0] * width, (rows[-1] + 1) * width) if rows.size else (stop, stop)
        severity_map.set_severities(np.r_[start : ends[0], ends[1] : stop], EXCUSED)


def _get_slowness_reason(case: Case, order: int, oracle: RangeOracle) -> str | None:
    """Return why `case` would hang on the span of `oracle`, or None if it would not."""
    operation, (first, size) = oracle.operation, oracle.span
    ends = decode_ordinals(case.dtype, [first, first + size - 1])
    for regime in operation.regimes:
        if regime.timing_inputs and any(
            (band.sign * ends >= band.low).any() for band in regime.bands
        ):
            if (key := (id(case), order, regime.name)) not in _slowness_reasons:
                batch = replace(
                    create_scalar_batch(operation, case.dtype, ends),
                    timing_inputs=regime.timing_inputs,
                )
                _slowness_reasons[key] = detect_unbounded_runtime(
                    case, batch, order, oracle.send_heartbeat
                )
            return _slowness_reasons[key]
    return None
