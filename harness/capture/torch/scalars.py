"""The values that torch gives to the Python numbers among an operation's arguments."""

import math
from typing import Any

import torch

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# These convert a Python number to the tensor's dtype; the others, to at least float32.
_FILLS = {"clamp", "clamp_min", "clamp_max", "hardtanh", "threshold", "fill", "masked_fill"}
_FILLS |= {"full", "full_like", "new_full", "scalar_tensor", "index_fill", "nan_to_num"}


def round_scalars(
    name: str, operands: dict[str, Any], named: dict[str, Any], dtype: torch.dtype
) -> dict[str, Any]:
    """Return `operands`, the nodes of the arguments `named`, with each float as `name` rounds it.

    `dtype` is that of the result.
    """
    if name in _COMPARISONS:
        dtype = torch.result_type(named["self"], named["other"])
    return {
        key: _round_scalar(value, name, dtype) if isinstance(value, float) else value
        for key, value in operands.items()
    }


def _round_scalar(value: float, name: str, dtype: torch.dtype) -> float:
    """Return the Python number `value` as the operation `name` rounds it for `dtype`.

    A constant that the rounding destroys, such as an epsilon that underflows or that is lost from
    1 - epsilon, keeps its written value: that loss is a fault of the computation.
    """
    if dtype == torch.float64 or not dtype.is_floating_point:
        return value
    target = dtype if name in _COMPARISONS or name in _FILLS else torch.float32
    rounded = float(torch.tensor(value, dtype=torch.float64).to(target))
    is_destroyed = rounded == 0 or math.isinf(rounded) or (rounded == 1 and abs(value - 1) < 5e-4)
    return value if is_destroyed and name not in _COMPARISONS else rounded
