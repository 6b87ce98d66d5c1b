"""Selects the inputs of a user's function: given points, or a part of the domain."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.harness.core.batch import ROW_COUNT, BandKey, Batch, round_points
from cumulant.harness.core.profiles import Profile
from cumulant.harness.inputs.domains import ArgumentDomain, parse_domains
from cumulant.harness.inputs.exhaustive import create_exhaustive_batches
from cumulant.harness.inputs.fixed import (
    SEED,
    get_fixed_batches,
    is_supported,
    is_valid,
    remove_duplicates,
    select_points,
)
from cumulant.reference.core.formats import FORMATS, FloatFormat, Floats
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation, PerturbationType
from cumulant.reference.core.regimes import Point, PointSampler
from cumulant.reference.evaluation import MAX_ENTRIES
from cumulant.reports.schema.baseline import GIVEN_REGIME
from cumulant.reports.schema.grouping import group_by

_SAMPLE_SIZE, _BAND_COUNT = 256, 16  # of the uniform sample of a domain


@dataclass(frozen=True)
class InputSelection:
    """The points `at`, or the inputs within `domain`, or by default all the fixed inputs."""

    at: Iterable[Any] | None = None  # not an iterator, since it is read twice
    domain: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.at is not None and self.domain is not None:
            raise InputError("give `at` or `domain`, not both")

    def create_batches(
        self, operation: Operation, dtype: FloatFormat, profile: Profile, order: int
    ) -> list[Batch]:
        """Return the selected inputs of `operation` in `dtype`, for `profile`, up to `order`."""
        if self.at is not None:
            return create_point_batches(operation, dtype, self.at, order)
        batches = [
            *get_fixed_batches(operation, dtype, profile),
            *create_exhaustive_batches(operation, dtype, profile),
        ]
        return _restrict_to_domain(batches, self.domain) if self.domain else batches

    def format_subject_name(self, name: str, operation: Operation) -> str:
        """Return the subject `name` with a suffix that identifies this selection for `operation`.

        Other inputs have other bands, so they need their own results and baseline entries.
        """
        if self.at is not None:
            batches = create_point_batches(operation, FORMATS["float64"], self.at, 0)
            rows = sorted(row.tobytes() for batch in batches for row in batch.flat)
            digest = hashlib.sha256(b"".join(rows)).hexdigest()[:6]
            return f"{name} (at {len(rows)} {'points' if len(rows) > 1 else 'point'}, {digest})"
        domains = sorted(parse_domains(operation, self.domain or {}).items())
        labels = [f"{operation.argument_names[index]}={domain}" for index, domain in domains]
        return f"{name} ({', '.join(labels)})" if labels else name


def create_point_batches(
    operation: Operation,
    dtype: FloatFormat,
    points: Iterable[Any],
    order: int,
    regime: str = GIVEN_REGIME,
    *,
    one_band: bool = False,
) -> list[Batch]:
    """Return a batch in `dtype` for each vector length among the `points` of `operation`.

    Each point is a band of `regime`, so that a fault recorded at one hides none at another, unless
    `one_band` is set. Raise InputError if a point is invalid, or too large for `order`.
    """
    if isinstance(points, str) or not isinstance(points, Iterable):
        raise InputError(f"`at` is a list of argument tuples, not {points!r}")
    parsed_points = (parse_given_point(operation, value) for value in points)
    by_length = group_by(parsed_points, operation.get_vector_length)
    if not by_length:
        raise InputError("`at` holds no points")
    batches = []
    for length, group in by_length.items():
        if (size := math.prod(operation.get_result_shape(order, length))) > MAX_ENTRIES:
            raise InputError(
                f"order {order} at a vector of {length} has {size:,} entries; "
                f"the limit is {MAX_ENTRIES:,}. Ask for a lower order, or pass the vector in an "
                "example call (--args, args=)"
            )
        arguments = round_points(operation, dtype, group)
        if one_band:
            band_name = f"n={length}" if operation.on_vectors else regime
            band_keys = [BandKey(regime, band_name)] * len(group)
        else:
            rounded = zip(*(values.tolist() for values in arguments), strict=True)
            band_keys = [BandKey(regime, _format_band_name(point)) for point in rounded]
        batch = Batch(
            operation, dtype, arguments, band_keys, (1,) * length, min(len(group), ROW_COUNT)
        )
        _validate_rounding(batch, group)
        batches.append(remove_duplicates(batch))
    return batches


def _format_band_name(point: Point) -> str:
    """Return the band name of `point`: its numbers, or their digest if that is too long."""
    text = ", ".join(map(repr, point))
    return f"at {text if len(text) <= 80 else hashlib.sha256(text.encode()).hexdigest()[:12]}"


def parse_given_point(operation: Operation, value: Any) -> Point:
    """Return `value` as a validated point. A single argument need not be in a tuple."""
    first, *others = operation.arguments
    if not others and np.array(value, dtype=object).ndim == first.vector:
        value = (value,)
    if not hasattr(value, "__len__"):
        raise InputError(f"each point of `at` is a tuple for {operation.signature}, not {value!r}")
    return tuple(operation.check_point(value, float))


def _validate_rounding(batch: Batch, points: Sequence[Point]) -> None:
    """Raise InputError if rounding `points` to `batch` overflowed or left the domain."""
    numbers = np.column_stack(round_points(batch.operation, FORMATS["float64"], points))
    if (too_large := np.isfinite(numbers) & np.isinf(batch.flat)).any():
        raise InputError(f"{numbers[too_large][0]} is too large for {batch.dtype.name}")
    rounded_points = select_points(batch, (numbers != batch.flat).any(axis=1))
    for index in np.flatnonzero(~is_valid(rounded_points)).tolist():
        batch.operation.check_point(rounded_points.get_point(index), float)  # raises


def _restrict_to_domain(batches: Sequence[Batch], domain: Mapping[str, Any]) -> list[Batch]:
    """Return the points of `batches` that lie in `domain`, and a uniform sample of `domain`."""
    operation = batches[0].operation
    domains = parse_domains(operation, domain)
    restricted = []
    for batch in (batches[0], _sample_domain(batches[0], domains), *batches[1:]):
        inside = np.ones(len(batch), dtype=bool)
        for index, argument_domain in domains.items():
            is_inside = argument_domain.contains_values(batch.arguments[index], batch.dtype)
            inside &= is_inside.all(axis=1) if is_inside.ndim > 1 else is_inside
        if inside.any():
            restricted.append(select_points(batch, inside))
    if not restricted:
        raise InputError(
            f"no {batches[0].dtype.name} input of {operation.signature} lies in {dict(domain)}"
        )
    return restricted


def _sample_domain(main_batch: Batch, domains: Mapping[int, ArgumentDomain]) -> Batch:
    """Return everyday points of `main_batch`, with the arguments in `domains` drawn uniformly."""
    operation, dtype = main_batch.operation, main_batch.dtype
    draw = PointSampler(f"{SEED} {operation.name} domain", dtype, main_batch.counts)
    everyday_rows = np.resize(np.flatnonzero(main_batch.regimes == "everyday"), _SAMPLE_SIZE)
    arguments = [values[everyday_rows] for values in main_batch.arguments]
    fractions: Floats = np.zeros(_SAMPLE_SIZE)
    # Sets come first, so that the bands lie along an interval if there is one.
    for index, domain in sorted(domains.items(), key=lambda item: not item[1].values):
        argument, values = operation.arguments[index], arguments[index]
        low = max(domain.low, argument.support.low, -dtype.max_value)
        high = min(domain.high, argument.support.high, dtype.max_value)
        fractions = np.array([draw.sample_fraction() for _ in range(values.size)]).reshape(
            values.shape
        )
        fractions[0], fractions[1] = 0, 1
        if domain.values:
            value_indices = (fractions * len(domain.values)).astype(int)
            drawn = np.take(domain.values, value_indices, mode="clip")
        else:
            drawn = low * (1 - fractions) + high * fractions
        arguments[index] = dtype.round(
            np.rint(drawn) if argument.perturbation is PerturbationType.EXACT else drawn
        )
    # Narrow bands along the last argument keep one recorded fault from hiding another.
    fractions = fractions.reshape(_SAMPLE_SIZE, -1)[:, 0]
    band_numbers = np.minimum(fractions * _BAND_COUNT // 1 + 1, _BAND_COUNT)
    band_keys = [
        BandKey("domain", f"part {number:.0f} of {_BAND_COUNT}") for number in band_numbers
    ]
    drawn_batch = replace(main_batch, arguments=tuple(arguments), band_keys=band_keys)
    _require_valid_points(drawn_batch)
    valid_batch = remove_duplicates(select_points(drawn_batch, is_valid(drawn_batch)))
    # Points in a regime with timing inputs are left to that regime, which times the subject first.
    for regime in operation.regimes:
        for band in regime.bands if regime.timing_inputs else ():
            magnitudes = band.sign * valid_batch.flat[:, 0]
            valid_batch = select_points(
                valid_batch, (magnitudes < band.low) | (magnitudes >= band.high)
            )
    return valid_batch


def _require_valid_points(batch: Batch) -> None:
    """Raise InputError if most points of `batch` violate a constraint between their arguments."""
    operation = batch.operation
    points = map(batch.get_point, np.flatnonzero(is_supported(batch)).tolist())
    violations = list(filter(None, map(operation.find_domain_violation, points)))
    if len(violations) > 0.75 * len(batch):
        raise InputError(
            f"`domain` leaves too few valid points, since {violations[0]}. "
            f"Bound the arguments so that they agree, or give points with `at`"
        )
