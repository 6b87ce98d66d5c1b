"""Inputs close to the fixed ones, which show a failing band's error independently of chance.

A distribution's formula may subtract terms that are 1e15 times its result. The error is then a
whole number of their ULPs, and at any one input that number may be 0 on this CPU and 1 on the
next. A family's band has too few inputs to average that out. Neighbours need no oracle call until
one of them appears much worse than its band.
"""

from dataclasses import replace

import numpy as np

from cumulant.harness.accuracy.verdict import compute_tolerance
from cumulant.harness.core.batch import Batch, Mask, get_argument_columns
from cumulant.harness.engine.observation import Observation
from cumulant.harness.inputs.exhaustive import EVERY_INPUT
from cumulant.harness.inputs.fixed import select_points
from cumulant.reference.core.formats import Floats

# A neighbour is either shifted, each number independently, or scaled, all parameters by one
# factor, which preserves the position of a sharp mode.
_COUNT_PER_METHOD = 8
_SHIFT_ULPS, _MAX_SCALING_ULPS = 3, 4096
_SUSPECT_FACTOR = 2  # times the band's ratio


def needs_neighbours(observation: Observation) -> bool:
    """Return whether `observation` has a failure in a family's sparse bands."""
    batch = observation.batch
    is_special = batch.is_long or batch.timing_inputs or batch.band_keys[0].regime == EVERY_INPUT
    return bool(batch.operation.family and not is_special and observation.verdicts.severity.any())


class Neighbours:
    """The neighbours, in `batch`, of the points in the failing bands of `origin`."""

    def __init__(self, origin: Observation) -> None:
        batch, verdicts, band_indices = origin.batch, origin.verdicts, origin.band_indices
        band_ratios = np.zeros(len(batch.bands[0]))
        np.maximum.at(band_ratios, band_indices, verdicts.ratio)
        ratios = band_ratios[band_indices]
        regime_names = [regime.name for regime in batch.operation.regimes]
        is_fixed = np.isin(batch.regimes[origin.points], [*regime_names, "domain"])
        is_origin = is_fixed & verdicts.judged & (ratios > 1) & np.isfinite(ratios)

        # Each of these arrays has an item for each neighbour.
        self._rows = np.flatnonzero(is_origin).repeat(2 * _COUNT_PER_METHOD)
        self._band_indices, self._band_ratios = band_indices[self._rows], ratios[self._rows]
        self._is_scaled: Mask = np.arange(len(self._rows)) // _COUNT_PER_METHOD % 2 == 1
        self._origin = origin
        self.batch = self._perturb_points()

    def select_suspects(self, actual: Floats) -> tuple[Batch, Floats]:
        """Return the neighbours that merit an oracle call, and the tolerance of each one's origin.

        For each band and method, that is the one whose result in `actual` is furthest from its
        origin's exact value, if it is much further than the band's ratio explains.
        """
        expected = self._origin.expected.select_rows(self._rows)
        tolerance = self._origin.verdicts.entry_tolerance[self._rows]
        with np.errstate(all="ignore"):
            base = compute_tolerance(self.batch.dtype, expected, np.zeros(actual.shape, dtype=bool))
            ratios = np.abs(actual - expected.high) / np.maximum(base, tolerance[:, None])
        ratios = np.where(np.isnan(ratios), np.inf, ratios)
        ratios = np.where(np.isfinite(expected.high), ratios, 0).max(axis=1)

        groups = 2 * self._band_indices + self._is_scaled
        ranking = np.lexsort((-ratios, groups))
        is_suspect = np.zeros(len(groups), dtype=bool)
        is_suspect[ranking[np.diff(groups[ranking], prepend=-1) != 0]] = True
        is_suspect &= ratios > _SUSPECT_FACTOR * self._band_ratios
        for row in np.flatnonzero(is_suspect).tolist():
            is_suspect[row] = not self.batch.operation.find_domain_violation(
                self.batch.get_point(row)
            )
        return select_points(self.batch, is_suspect), tolerance[is_suspect]

    def _perturb_points(self) -> Batch:
        """Return the neighbours. Each stays in the bounding box of its band, and so in a domain."""
        batch, points = self._origin.batch, self._origin.points[self._rows]
        dtype, width, (band_keys, band_indices) = batch.dtype, batch.flat.shape[1], batch.bands
        low, high = (np.full((len(band_keys), width), end) for end in (np.inf, -np.inf))
        np.minimum.at(low, band_indices, batch.flat)
        np.maximum.at(high, band_indices, batch.flat)
        low, high = low[self._band_indices], high[self._band_indices]

        # The legacy generator has the same stream in every NumPy release.
        noise = np.random.RandomState(0).uniform(-1, 1, (2 * _COUNT_PER_METHOD, width))
        noise = np.resize(noise, (len(points), width))
        # The tolerance covers 8 steps, so `ratio` steps change the result by less than its error.
        scaling_ulps = np.clip(self._band_ratios[:, None], _SHIFT_ULPS, _MAX_SCALING_ULPS)
        factor = 1 + noise[:, :1] * scaling_ulps * dtype.eps

        arguments, all_columns = [], get_argument_columns(batch.operation, batch.length)
        for argument, columns in zip(batch.operation.arguments, all_columns, strict=True):
            original, support = batch.flat[points, columns], argument.support
            with np.errstate(all="ignore"):
                scaled = original * factor if argument.differentiable else original
                shifted = original + noise[:, columns] * _SHIFT_ULPS * dtype.ulp(original)
                moved = dtype.round(np.where(self._is_scaled[:, None], scaled, shifted))
                moved = np.clip(moved, low[:, columns], high[:, columns])
                is_kept = ~support.contains_values(moved) | np.isin(
                    original, (0, support.low, support.high)
                )
            moved = np.where(is_kept | dtype.is_subnormal(moved), original, moved)
            arguments.append(moved if argument.vector else moved[:, 0])
        return replace(
            batch, arguments=tuple(arguments), band_keys=[batch.band_keys[k] for k in points]
        )
