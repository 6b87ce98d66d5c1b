"""Counts the inputs of a measurement that have no verdict."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cumulant.harness.core.batch import Batch
from cumulant.harness.engine.observation import Observation
from cumulant.harness.oracle.table import OracleTable
from cumulant.reports.schema.verdicts import Verdict

NO_JUDGED_INPUT = "each input is undefined at this order, or a subnormal that is flushed"


def count_unjudged(batches: Sequence[Batch], observations: Sequence[Observation]) -> dict[str, int]:
    """Return, by regime, the number of points of `batches` that no observation judged."""
    masks = {batch: np.ones(len(batch), dtype=bool) for batch in batches}
    for observation in observations:
        if observation.batch in masks:
            masks[observation.batch][observation.points[observation.verdicts.judged]] = False
    return dict(
        Counter(regime for batch, mask in masks.items() for regime in batch.regimes[mask].tolist())
    )


def describe_undecided(table: OracleTable) -> dict[str, tuple[Verdict, str]]:
    """Return a verdict and a reason for each regime in which `table` has undecided points."""
    regimes, reasons = table.batch.regimes, {}
    for regime in dict.fromkeys(regimes[table.undecided].tolist()):
        indices = np.flatnonzero(table.undecided & (regimes == regime))
        cause = table.undecided_causes.get(int(indices[0]), "the oracle did not converge")
        count = f"{len(indices)} of {np.count_nonzero(regimes == regime)}"
        reasons[regime] = Verdict.UNDECIDED, f"{count} input(s) were not judged: {cause}"
    return reasons
