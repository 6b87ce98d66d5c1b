"""The fixed inputs: the same bits on every run, machine and library version."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cumulant.harness.core.batch import BandKey, Batch, Mask, round_points
from cumulant.harness.core.modes import Layout
from cumulant.harness.core.profiles import Profile
from cumulant.harness.inputs.sampler import compute_thresholds, generate_magnitudes
from cumulant.reference.core.formats import FloatFormat
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import Point, PointSampler, Regime

SEED = 0
_MAX_DENSE_MAGNITUDE = 1024  # up to here, a wider band of a scalar has more points
_SINGLE_ROW_POINT_COUNT = 6  # of the batches that take a call for each point


@functools.lru_cache(maxsize=8)  # a test suite checks several functions on the same inputs
def get_fixed_batches(
    operation: Operation, dtype: FloatFormat, profile: Profile
) -> Sequence[Batch]:
    """Return the batches of `operation` in `dtype` for `profile`. The first is the main batch."""
    on_vectors = operation.on_vectors
    # A family's operations are many, and consist of kernels that the others test in each layout.
    has_layouts = profile.varies_layouts and not operation.family
    layouts = (Layout.PLAIN, Layout.FIRST_AXIS) if on_vectors and has_layouts else (Layout.PLAIN,)
    density = max(profile.density // (4 if operation.family else 2 if on_vectors else 1), 2)

    # Two entries are drawn for an operation on scalars, since some take them as a pair.
    lengths = profile.lengths if on_vectors else (2,)
    if any(argument.triangle for argument in operation.arguments):
        lengths = tuple(length - 1 for length in lengths)  # the cost is cubic in the length
    counts = (1,) * lengths[0]
    untimed = [regime for regime in operation.regimes if not regime.timing_inputs]
    main = sample_batch(operation, dtype, untimed, counts, density)
    if profile.varies_layouts:
        main = replace(main, shape_variants=profile.shape_variants)
    if has_layouts:
        main = replace(main, layouts=(*layouts, Layout.STRIDED))

    batches = [
        _relabel_bands(sample_batch(operation, dtype, untimed, (1,) * n, 2), suffix=f", n={n}")
        for n in lengths[1:]
    ]
    batches += [
        replace(
            sample_batch(operation, dtype, [regime], counts, density),
            timing_inputs=regime.timing_inputs,
        )
        for regime in operation.regimes
        if regime.timing_inputs
    ]
    if has_layouts:
        batches += _create_degenerate_batches(operation, dtype, counts)
    if operation.long_regimes:
        batches += _generate_long_batches(operation, dtype, profile.long_vector_exponents, layouts)
    return [
        main,
        *(replace(batch, includes_drop_ins=profile.drop_in_batches == "all") for batch in batches),
    ]


def _create_degenerate_batches(
    operation: Operation, dtype: FloatFormat, counts: tuple[int, ...]
) -> list[Batch]:
    """Return a batch for arrays of size 1 and a batch for inputs with stride 0."""
    everyday = [regime for regime in operation.regimes if regime.name == "everyday"]
    batch = sample_batch(operation, dtype, everyday, counts, 1)
    stride = math.ceil(len(batch) / _SINGLE_ROW_POINT_COUNT)
    batch = replace(select_points(batch, np.arange(len(batch)) % stride == 1), row_count=1)
    size_one = sample_batch(operation, dtype, everyday, (1,), 1) if operation.on_vectors else batch
    return [
        replace(_relabel_bands(size_one, "size-1"), max_order=1),
        replace(_relabel_bands(batch, "broadcast"), layouts=(Layout.BROADCAST,), max_order=1),
    ]


def _generate_long_batches(
    operation: Operation, dtype: FloatFormat, exponents: Sequence[int], layouts: tuple[Layout, ...]
) -> Iterator[Batch]:
    """Yield a batch of vectors with 1.5 × 2^exponent + 2 entries for each of `exponents`."""
    for exponent in exponents:
        if exponent > 16 and dtype.name != "float32":
            continue  # a float32 sum stagnates at that length, and a 16-bit one far sooner
        # Powers of two, so that a level's share of a derivative scales without rounding.
        counts = (1, 2**exponent, 2 ** (exponent - 1), 1)
        batch = sample_batch(operation, dtype, operation.long_regimes, counts, int(exponent <= 16))
        batch = _relabel_bands(batch, "long" if exponent > 8 else "wide", f", n={sum(counts)}")
        yield replace(batch, row_count=2, layouts=layouts, max_order=1)


def _relabel_bands(batch: Batch, regime: str | None = None, suffix: str = "") -> Batch:
    """Return `batch` with `suffix` after each band's name, and in `regime` if that is given."""
    keys = [BandKey(regime or key.regime, key.band + suffix) for key in batch.band_keys]
    return replace(batch, band_keys=keys)


def select_points(batch: Batch, mask: Mask) -> Batch:
    """Return the points of `batch` at which `mask` is true."""
    if mask.all():
        return batch
    arguments = tuple(argument[mask] for argument in batch.arguments)
    keys = list(itertools.compress(batch.band_keys, mask.tolist()))
    return replace(batch, arguments=arguments, band_keys=keys)


def remove_duplicates(batch: Batch) -> Batch:
    """Return `batch` with only the first of the equal points in each regime."""
    first_indices: dict[tuple[str, bytes], int] = {}
    for index, (band_key, bits) in enumerate(zip(batch.band_keys, batch.keys, strict=True)):
        first_indices.setdefault((band_key.regime, bits), index)
    mask = np.zeros(len(batch), dtype=bool)
    mask[list(first_indices.values())] = True
    return select_points(batch, mask)


def is_supported(batch: Batch) -> Mask:
    """Return whether every number of each point of `batch` lies in its argument's support."""
    mask = np.ones(len(batch), dtype=bool)
    for argument, values in zip(batch.operation.arguments, batch.arguments, strict=True):
        with np.errstate(invalid="ignore"):
            is_inside = argument.support.contains_values(values)
        mask &= is_inside.all(axis=1) if argument.vector else is_inside
    return mask


def is_valid(batch: Batch) -> Mask:
    """Return whether each point of `batch` is supported and meets its operation's constraints."""
    mask = is_supported(batch)
    for index in np.flatnonzero(mask).tolist() if batch.operation.family else ():
        mask[index] = not batch.operation.find_domain_violation(batch.get_point(index))
    return mask


def select_usable_points(batch: Batch) -> Batch:
    """Return the valid points of `batch` that its operation's `input_filter` accepts."""
    mask = is_valid(batch)
    if input_filter := batch.operation.input_filter:
        mask[mask] = [input_filter(batch.get_point(k)) for k in np.flatnonzero(mask).tolist()]
    return select_points(batch, mask)


def sample_batch(
    operation: Operation,
    dtype: FloatFormat,
    regimes: Iterable[Regime],
    counts: tuple[int, ...],
    density: int,
) -> Batch:
    """Return the valid points of `regimes`: about `density` in each band, besides its edges."""
    points: list[Point] = []
    band_keys: list[BandKey] = []
    thresholds = compute_thresholds(dtype) if density > 1 else []
    if operation.family:  # all thresholds for every parameter would double the cost
        thresholds = [x for x in thresholds if x in (math.sqrt(dtype.max_value), dtype.max_value)]
    is_dense = not (operation.on_vectors or operation.family)
    for regime in regimes:
        for band in regime.bands:
            key = BandKey(regime.name, regime.get_band_name(band))
            draw = PointSampler(f"{SEED} {operation.name} {key.regime} {key.band}", dtype, counts)
            count = density
            if is_dense and band.low < band.high <= _MAX_DENSE_MAGNITUDE:
                count = int(density * min(max((band.high - band.low) / 4, 1), 4))
            for magnitude, is_round in generate_magnitudes(band, draw, thresholds, count):
                draw.uses_round_numbers = is_round
                points.append(regime.build_point(draw, band.sign * magnitude))
                band_keys.append(key)

    arguments = round_points(operation, dtype, points)
    batch = Batch(operation, dtype, arguments, band_keys, counts if operation.on_vectors else (1,))
    unrounded = np.column_stack([np.array(column) for column in zip(*points, strict=True)])
    has_overflow = (np.isinf(batch.flat) & np.isfinite(unrounded)).any(axis=1)
    return select_usable_points(remove_duplicates(select_points(batch, ~has_overflow)))
