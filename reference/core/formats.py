"""The floating-point formats. Values are stored as float64, which represents them all exactly."""

import re
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.reference.core.names import resolve_name

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class FloatFormat:
    """An IEEE 754 binary floating-point format."""

    name: str
    bits: int
    eps: float
    smallest_normal: float
    max_value: float

    @classmethod
    def from_bit_counts(cls, name: str, exponent_bits: int, fraction_bits: int) -> "FloatFormat":
        """Return the format `name` with `exponent_bits` and `fraction_bits`."""
        eps, max_exponent = 2.0**-fraction_bits, 2 ** (exponent_bits - 1) - 1
        return cls(
            name,
            1 + exponent_bits + fraction_bits,
            eps,
            2.0 ** (1 - max_exponent),
            (2 - eps) * 2.0**max_exponent,
        )

    def ulp(self, values: ArrayLike) -> Floats:
        """Return the spacing of this format at `values`, which are clipped to its range."""
        magnitude: Floats = np.abs(np.asarray(values))
        magnitude = np.maximum(magnitude, self.smallest_normal)
        magnitude = np.minimum(magnitude, self.max_value)
        _, exponent = np.frexp(magnitude)
        spacing: Floats = np.ldexp(self.eps, exponent - 1)
        return spacing

    def round(self, values: ArrayLike) -> Floats:
        """Return `values` rounded to nearest once. A 16-bit cast may round through float32."""
        spacing = self.ulp(values)
        with np.errstate(over="ignore", under="ignore"):
            multiples: Floats = np.asarray(values, dtype=np.float64) / spacing
            rounded: Floats = np.rint(multiples) * spacing
        is_overflow = np.abs(rounded) > self.max_value
        infinity: Floats = np.copysign(np.inf, rounded)
        return np.where(is_overflow, infinity, rounded)

    def is_subnormal(self, values: Floats) -> NDArray[np.bool_]:
        """Return the mask of `values` that are subnormal in this format."""
        mask: NDArray[np.bool_] = (values != 0) & (np.abs(values) < self.smallest_normal)
        return mask


# Not from ml_dtypes, whose import would more than double the start of every command.
_BIT_COUNTS = {"float64": (11, 52), "float32": (8, 23), "float16": (5, 10), "bfloat16": (8, 7)}
FORMATS = {name: FloatFormat.from_bit_counts(name, *counts) for name, counts in _BIT_COUNTS.items()}

# "float" is absent: it means float32 in torch and float64 in NumPy.
_ALIASES = {
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp32", "f32", "single", "torch.float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}
_MODULE_PREFIX = re.compile(r"^(torch|np|numpy|jnp|jax\.numpy|tf|tensorflow|ml_dtypes)\.")


def find_format(dtype: object) -> FloatFormat:
    """Return the format of `dtype`: a name, an alias such as "bf16", or a framework's dtype."""
    if dtype is float:
        return FORMATS["float64"]
    name = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype))
    qualified_name = name.strip().lower()
    short_name = _MODULE_PREFIX.sub("", qualified_name)
    name = _ALIASES.get(qualified_name) or _ALIASES.get(short_name, short_name)
    return FORMATS[resolve_name("dtype", name, FORMATS)]
