"""Seeds other than 0 and 1, and the faults that they expose.

A seed is the vector that multiplies the Jacobian: the cotangent (the upstream gradient) in reverse
mode and the tangent in forward mode. Each array here has a row for each point.
"""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from cumulant.harness.core.batch import Mask
from cumulant.reference.core.formats import FORMATS, FloatFormat, Floats

_MAX_EXPONENT = 8

# Takes the points, their dtype, the seed's entry count, and its index among a derivative's seeds.
SeedFactory = Callable[[Floats, FloatFormat, int, int], Floats]

# What a faulty derivative does to its seed, by the phrase that names the fault.
SEED_FAULTS: Mapping[str, Callable[[Floats], Floats]] = {
    "ignores the {}": np.ones_like,
    "takes the absolute value of the {}": np.abs,
    "squares the {}": np.square,
    "uses only the sign of the {}": np.sign,
    "negates the {}": np.negative,
    "uses the first row's {} for every row": lambda seed: seed[:1] + 0 * seed,
    "uses the last row's {} for every row": lambda seed: seed[-1:] + 0 * seed,
    "uses the mean of the {} over the rows": lambda seed: seed.mean(axis=0) + 0 * seed,
    "uses the sum of the {} over the rows": lambda seed: seed.sum(axis=0) + 0 * seed,
    "clamps the {} to [-1, 1]": lambda seed: np.clip(seed, -1, 1),
    **{
        f"rounds the {{}} to {name}": FORMATS[name].round
        for name in ("bfloat16", "float16", "float32")
    },
}


def create_one_hot_seed(points: Floats, dtype: FloatFormat, size: int, depth: int) -> Floats:
    """Return a unit vector of `size` entries for each of `points`."""
    seeds: Floats = np.eye(size)[np.arange(len(points)) // size**depth % size]
    return seeds


def create_shared_seed(points: Floats, dtype: FloatFormat, size: int, depth: int) -> Floats:
    """Return the same seed for each of `points`, as a broadcast array holds."""
    return np.tile(-np.eye(size)[-1], (len(points), 1))


def create_signed_seed(points: Floats, dtype: FloatFormat, size: int, depth: int) -> Floats:
    """Return one-hot seeds times powers of two of both signs, which scale a result exactly.

    The factor is −1 at the extreme ones of `points`, where another could overflow an intermediate.
    """
    factors = np.sign(_sample_fractions(len(points), 1, depth))
    factors *= _sample_scales(points, dtype, depth)
    factors[2::3] /= 2  # distinguishes a square from an absolute value where the scales are 1
    if (is_moderate := _is_moderate(points)).any():
        factors[~is_moderate] = -1
    return factors * create_one_hot_seed(points, dtype, size, depth) + 0.0


def create_dense_seed(points: Floats, dtype: FloatFormat, size: int, depth: int) -> Floats:
    """Return seeds of both signs that use the full mantissa of `dtype` in every entry."""
    fractions = _sample_fractions(len(points), size, depth)
    return dtype.round(fractions * _sample_scales(points, dtype, depth))


def _is_moderate(points: Floats) -> Mask:
    """Return whether all numbers of each point are 0 or have a magnitude near 1."""
    magnitudes = np.abs(points)
    return np.asarray(((magnitudes <= 8) & ((magnitudes >= 2**-10) | (points == 0))).all(axis=1))


def _sample_scales(points: Floats, dtype: FloatFormat, depth: int) -> Floats:
    """Return a column of powers of two. They are 1 where the exponent range has no headroom."""
    exponents = (np.arange(len(points)) * (5 + depth) + 9) % (2 * _MAX_EXPONENT + 1) - _MAX_EXPONENT
    has_headroom = _is_moderate(points) & (dtype.name != "float16")
    scales: Floats = np.ldexp(1.0, np.where(has_headroom, exponents, 0))
    return scales[:, None]


@functools.lru_cache(maxsize=32)
def _sample_fractions(row_count: int, size: int, depth: int) -> Floats:
    """Return magnitudes from 0.5 to 1, with a negative first row and a positive second row."""
    # The legacy generator has the same stream in every NumPy release.
    uniform = np.random.RandomState(depth).uniform(-0.5, 0.5, (row_count, size))
    uniform[:1], uniform[1:2] = -np.abs(uniform[:1]), np.abs(uniform[1:2])
    return uniform + np.copysign(0.5, uniform)
