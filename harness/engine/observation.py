"""The measured and judged results of some points."""

from dataclasses import dataclass

import numpy as np

from cumulant.harness.accuracy.verdict import PointVerdicts
from cumulant.harness.core.batch import Batch, Ints
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import Measurement
from cumulant.harness.oracle.table import ExpectedValues
from cumulant.reference.core.formats import Floats


@dataclass(frozen=True)
class Observation:
    """Some points of a batch, in one layout and at one order. Its rows follow `points`."""

    batch: Batch
    points: Ints
    layout: Layout
    order: int
    expected: ExpectedValues
    measurement: Measurement
    verdicts: PointVerdicts
    # Set for neighbours, which depend on this machine's results and so cannot fail a gate.
    origin_tolerance: Floats | None = None

    @property
    def band_indices(self) -> Ints:
        """The index of each row's band in `batch.bands`."""
        return self.batch.bands[1][self.points]

    @property
    def ratio(self) -> Floats:
        """Error over tolerance. A neighbour's excess error may be its origin's on another CPU."""
        ratio = self.verdicts.ratio
        if self.origin_tolerance is None:
            return ratio
        with np.errstate(all="ignore"):
            excess = (ratio - 1) * self.verdicts.entry_tolerance
            return np.fmax(ratio, excess / self.origin_tolerance)
