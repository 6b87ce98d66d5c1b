"""The measurements of one case at one order, from which its cells are built."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cumulant.harness.codegen.program import Case
from cumulant.harness.core.batch import Batch
from cumulant.harness.engine.cells import create_cell, create_measured_cells
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.unjudged import NO_JUDGED_INPUT, count_unjudged
from cumulant.harness.engine.variants.call import VariantResult
from cumulant.harness.engine.variants.cells import create_variant_cells
from cumulant.harness.inputs.exhaustive import EVERY_INPUT
from cumulant.reports.schema.results import ALL_REGIMES, Cell
from cumulant.reports.schema.verdicts import Verdict


@dataclass
class Outcome:
    """The measurements of one case at one order."""

    case: Case
    order: int
    send_heartbeat: Callable[[], None]
    observations: list[Observation] = field(default_factory=list)
    unmeasured: dict[str, tuple[Verdict, str]] = field(default_factory=dict)  # by regime
    batches: list[Batch] = field(default_factory=list)  # those that apply to the case and order
    variants: list[VariantResult] = field(default_factory=list)

    def create_cells(self, *, with_error_samples: bool = True) -> list[Cell]:
        """Return the cells. This calls the subject again, to confirm each reproducer.

        `with_error_samples` adds the points that only the report needs.
        """
        case, order, unmeasured = self.case, self.order, self.unmeasured
        cells = create_measured_cells(
            case, self.observations, self.send_heartbeat, with_error_samples=with_error_samples
        )
        for cell in cells:
            cell.exhaustive = cell.regime == EVERY_INPUT and EVERY_INPUT not in unmeasured
        if cells:
            cells += create_variant_cells(case, order, self.variants, self.send_heartbeat)
        elif not unmeasured:
            unmeasured = {ALL_REGIMES: (Verdict.UNSUPPORTED, NO_JUDGED_INPUT)}
        cells += [
            create_cell(
                case.subject, case.dtype.name, case.mode, order, regime, verdict, reason=text
            )
            for regime, (verdict, text) in unmeasured.items()
        ]
        if self.observations:
            cells[0].unjudged = count_unjudged(self.batches, self.observations)
        return cells
