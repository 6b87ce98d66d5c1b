"""Describes a mismatch as a witness, in the terms of the user's call."""

from typing import Any

from numpy.typing import NDArray

from cumulant.harness.engine.cells import round_figure
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.mismatch import Mismatch
from cumulant.harness.inputs.example.seeds import ONES
from cumulant.reports.analysis.formatting import shorten_number
from cumulant.reports.schema.results import Witness

_MAX_STORED_ENTRIES = 4096
_MAX_PRINTED_ENTRIES, _MAX_PRINTED_ARRAYS = 16, 6


def create_witness(comparator: Comparator, mismatch: Mismatch, cause: str | None = None) -> Witness:
    """Return the witness of `mismatch`. It stores the flattened arrays only if they are small."""
    values = mismatch.sample.values
    is_small = not mismatch.shapes and sum(array.size for array in values) <= _MAX_STORED_ENTRIES
    arrays = [array.astype(float) for array in values] if is_small else []
    return Witness(
        arguments=tuple(array.ravel().tolist() if array.ndim else float(array) for array in arrays),
        index=mismatch.entry,
        expected=mismatch.expected,
        got=mismatch.actual,
        allowed=mismatch.tolerance,
        ulps=round_figure(mismatch.ulps),
        rows=1,
        position=0,
        layout="plain",
        cause=cause,
        input_text=_format_input(comparator, mismatch),
        result_name=_get_result_name(comparator, mismatch),
    )


def _get_result_name(comparator: Comparator, mismatch: Mismatch) -> str:
    derivative, function = mismatch.sample.derivative, comparator.subject
    if not derivative.has_output_shape:
        variable = function.signature.names[derivative.variables[mismatch.result_index]]
        kind = "gradient" if derivative.order == 1 else "Hessian-vector product"
        return f"{kind} with respect to {variable}"
    expression = function.outputs[mismatch.result_index].expression
    kind = "directional derivative" if derivative.order else "value"
    return kind if expression == "result" else f"{kind} of {expression}"


def _format_input(comparator: Comparator, mismatch: Mismatch) -> str:
    function, sample = comparator.subject, mismatch.sample
    arrays = list(zip(function.signature.names, sample.values, function.dtypes, strict=True))
    parts = [f"{name}={format_array(x, dtype)}" for name, x, dtype in arrays[:_MAX_PRINTED_ARRAYS]]
    if mismatch.shapes:
        pairs = zip(function.signature.names, mismatch.shapes, strict=True)
        sizes = ", ".join(f"{name}{list(shape)}" for name, shape in pairs)
        if mismatch.is_original:
            return f"the example, {sizes}"
        return f"{', '.join(parts)}, repeated to {sizes}"
    if len(arrays) > _MAX_PRINTED_ARRAYS:
        parts.append(f"and {len(arrays) - _MAX_PRINTED_ARRAYS} more arrays")
    if sample.seed_variant != ONES:
        seeds = comparator.create_mismatch_seeds(mismatch)
        for label, group in zip(("upstream gradient", "tangent"), seeds, strict=True):
            parts += [f"{label} {format_array(seed, 'float32')}" for seed in group[:2]]
    return ", ".join(parts)


def format_array(array: NDArray[Any], dtype: str) -> str:
    """Return a small `array` exactly, and otherwise its shape and range."""

    def format_entries(entries: Any) -> str:
        if isinstance(entries, list):
            return f"[{', '.join(map(format_entries, entries))}]"
        return shorten_number(entries, dtype) if isinstance(entries, float) else repr(entries)

    if array.size <= _MAX_PRINTED_ENTRIES:
        return format_entries(array.tolist())
    if array.min() == array.max():
        return f"full({array.shape}, {format_entries(array.min().item())})"
    shape = "×".join(map(str, array.shape))
    return f"<{shape} values from {array.min():.4g} to {array.max():.4g}>"
