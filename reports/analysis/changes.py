"""The changes between one baseline entry and the cells that were measured for its key."""

import enum
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cumulant.reports.analysis.diagnosis import format_diagnosis
from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.analysis.gate_margins import (
    BandPair,
    find_worse_bands,
    has_new_fault_type,
    is_better,
)
from cumulant.reports.schema.baseline import (
    GIVEN_REGIME,
    BaselineEntry,
    MeasurementKey,
    create_entry,
    get_cell_key,
)
from cumulant.reports.schema.results import ALL_REGIMES, VARIANT_REGIMES, Cell
from cumulant.reports.schema.verdicts import Verdict

# Prefixes of the library functions that a baseline from release 0.1.0 cannot contain. Their faults
# are not regressions, so they do not fail a baseline that has no entry for them.
_ADDED_LIBRARY_FUNCTIONS = (
    "jax.nn.logmeanexp",
    "optax.losses.",
    "scipy.stats.Binomial",
    "scipy.stats.Normal",
    "tf.keras.losses.KLD",
    "tf.keras.losses.binary_crossentropy (probabilities)",
    "tf.keras.losses.categorical_crossentropy (probabilities)",
    "tf.keras.losses.poisson",
    "tf.keras.losses.sparse_categorical_crossentropy",
    "tf.keras.ops.",
    "torch.nn.functional.linear_cross_entropy",
)


class ChangeType(enum.StrEnum):
    """The types of change, in the order in which they are listed."""

    WORSE = "worse"
    FAULT = "not accurate"  # and not recorded
    GAP = "no verdict"
    ACCEPTED = "worse, and now recorded"
    BETTER = "better"
    APPEARED = "appeared"
    VANISHED = "vanished"
    STALE = "matches nothing"
    FINDING = "finding"  # in a library, when there is no baseline

    @property
    def is_failure(self) -> bool:
        """Whether a change of this type fails the gate."""
        return self in (ChangeType.WORSE, ChangeType.FAULT)


@dataclass(frozen=True)
class Change:
    """One difference in one regime of one measurement."""

    kind: ChangeType
    key: MeasurementKey
    regime: str
    text: str
    witness: str = ""

    def __str__(self) -> str:
        return "\n  ".join(filter(None, [f"{self.key}, {self.regime}", self.text, self.witness]))


def create_cell_change(kind: ChangeType, cell: Cell, prefix: str = "") -> Change:
    """Return a change of type `kind` whose text is `prefix`, then the verdict of `cell`."""
    text = f"{prefix}{cell.verdict}" + (f": {cell.reason}" if cell.reason else "")
    evidence = cell.evidence
    witness = format_witness(evidence.failing_range, evidence.simplest) if evidence else ""
    return Change(kind, get_cell_key(cell), cell.regime, text, _get_diagnosis(cell) or witness)


def _get_diagnosis(cell: Cell) -> str:
    """Return the diagnosis of `cell`, indented for a change, or "" if it has none."""
    has_diagnosis = cell.evidence and cell.evidence.diagnosis
    return format_diagnosis(cell).replace("\n", "\n  ") if has_diagnosis else ""


def find_worst_cell(cells: Iterable[Cell]) -> Cell:
    """Return the most severe of `cells`, preferring a measured one, then an everyday one."""
    return max(
        cells,
        key=lambda cell: (
            cell.verdict.is_measured,
            cell.verdict.severity,
            cell.regime == "everyday",
        ),
    )


def is_unexpected_gap(cell: Cell) -> bool:
    """Return whether `cell` lacks a verdict that it needs. A library may lack a feature."""
    if cell.advisory or cell.is_optional_gap or cell.verdict.is_measured:
        return False
    return cell.kind == "user" or cell.verdict is Verdict.CRASHED


def find_changes(
    key: MeasurementKey,
    entry: BaselineEntry | None,
    cells: Sequence[Cell],
    allowed: Collection[Verdict],
) -> Iterator[Change]:
    """Yield the changes from `entry` to the `cells` of `key`. A verdict in `allowed` passes."""
    old, new_cells = entry or BaselineEntry(), []
    for cell in cells:
        old_gap = old.gaps.get(cell.regime) or old.gaps.get(ALL_REGIMES)
        is_new_variant = entry and cell.regime in VARIANT_REGIMES and not old_gap
        is_added = cell.kind == "library" and cell.subject.startswith(_ADDED_LIBRARY_FUNCTIONS)
        if not cell.verdict.is_measured:
            yield from find_gap_changes(entry, cell)
        elif is_added and not entry:
            new_cells.append(cell)
        elif cell.regime in old.band_counts:
            yield from _find_band_changes(key, old, cell, allowed)
        elif is_new_variant and not has_new_fault_type(old, cell, allowed):
            new_cells.append(cell)
        elif (not old_gap or cell.kind == "user") and cell.verdict not in allowed:
            yield create_cell_change(ChangeType.FAULT, cell, "not recorded, and ")
        else:
            new_cells.append(cell)
    if new_cells:
        worst_cell = find_worst_cell(new_cells)
        yield create_cell_change(ChangeType.APPEARED, worst_cell, "newly measured; at worst ")

    new = create_entry(cells)
    reported_gaps = new.gaps.keys() - old.gaps.keys()
    for regime, count in old.band_counts.items():
        lost_count = count - new.band_counts.get(regime, 0)
        is_reported = not reported_gaps.isdisjoint((regime, ALL_REGIMES))
        # Which variant calls are made depends on the ordinary results, which are gated themselves.
        if lost_count > 0 and not is_reported and regime not in VARIANT_REGIMES:
            text = f"{lost_count} of {count} bands are no longer measured"
            yield Change(ChangeType.WORSE, key, regime, text)


def find_gap_changes(entry: BaselineEntry | None, cell: Cell) -> Iterator[Change]:
    """Yield the change from `entry` to the unmeasured `cell`."""
    old_gap = entry and (entry.gaps.get(cell.regime) or entry.gaps.get(ALL_REGIMES))
    is_recorded = (
        old_gap or cell.regime == ALL_REGIMES or (entry and cell.regime in entry.band_counts)
    )
    if old_gap and cell.verdict.severity <= old_gap.severity:
        if cell.kind == "user" and not cell.is_optional_gap:  # only a library's gap is accepted
            yield create_cell_change(ChangeType.GAP, cell)
    elif entry and _is_missing_derivative(entry, cell):
        yield create_cell_change(ChangeType.BETTER, cell, "was wrong, now ")
    elif entry and not is_recorded and cell.verdict is Verdict.CRASHED:
        yield create_cell_change(ChangeType.WORSE, cell, "not recorded, and ")
    elif entry and (is_recorded or cell.regime not in VARIANT_REGIMES):
        yield create_cell_change(ChangeType.WORSE, cell, f"was {old_gap or 'measured'}, now ")
    elif is_unexpected_gap(cell):
        yield create_cell_change(ChangeType.GAP, cell)


def _is_missing_derivative(entry: BaselineEntry, cell: Cell) -> bool:
    """Return whether `cell` lacks a derivative that `entry` records as wrong on ordinary inputs."""
    is_missing = cell.regime == ALL_REGIMES and cell.verdict is Verdict.UNSUPPORTED
    regimes = {fault.regime for fault in entry.faults if fault.verdict is Verdict.WRONG}
    return cell.order > 0 and is_missing and bool(regimes & {"everyday", "domain", GIVEN_REGIME})


def _find_band_changes(
    key: MeasurementKey, entry: BaselineEntry, cell: Cell, allowed: Collection[Verdict]
) -> Iterator[Change]:
    """Yield one change for the bands of `cell` that are worse than `entry`, and one for better."""
    faults = [fault for fault in entry.faults if fault.regime == cell.regime]
    faults_by_band = {fault.band: fault for fault in faults}
    pairs = []
    for band in cell.bands:
        overlapping = (fault for fault in faults if fault.overlaps_band(cell.regime, band.name))
        pairs.append(BandPair(faults_by_band.get(band.name) or next(overlapping, None), band))
    failing = [pair for pair in pairs if pair.band.verdict not in allowed]
    worse, default_state = find_worse_bands(cell, failing), "accurate"
    if len(cell.bands) > entry.band_counts[cell.regime]:  # a newly pinned witness has no margin
        worse += [pair for pair in failing if not pair.fault and pair not in worse]
        default_state = "accurate or not recorded"
    better = [pair for pair in pairs if is_better(cell, *pair) and pair not in worse]

    for kind, changed in ((ChangeType.WORSE, worse), (ChangeType.BETTER, better)):
        if not changed:
            continue
        fault, band = max(changed, key=_compute_change_size)
        old_state = _format_state(fault.verdict, fault.ratio) if fault else default_state
        is_partial = kind is ChangeType.BETTER and cell.verdict.severity > band.verdict.severity
        # "Now accurate" would be read as a statement about the whole cell.
        new_state = _format_state(band.verdict, band.ratio)
        if is_partial and band.verdict is Verdict.ACCURATE:
            new_state = "within tolerance"
        text = f"{band.name}: was {old_state}, now {new_state}"
        if len(changed) > 1:
            text += f"; and {len(changed) - 1} more band(s)"
        if is_partial:
            text += f"; elsewhere in this regime it is {cell.verdict}"
        if kind is ChangeType.WORSE:
            witness = "\n  ".join(filter(None, [band.example, _get_diagnosis(cell)]))
        else:
            witness = f"before, {fault.example}" if fault and fault.example else ""
        yield Change(kind, key, cell.regime, text, witness)


def _compute_change_size(pair: BandPair) -> tuple[int, float]:
    """Return the difference in severity of `pair`, and the factor between its ratios."""
    fault, band = pair
    severity, ratio = (fault.verdict.severity, fault.ratio) if fault else (0, 1)
    low, high = sorted((ratio, max(band.ratio, 1)))
    return abs(band.verdict.severity - severity), high / max(low, 1) if low < high else 1


def _format_state(verdict: Verdict, ratio: float) -> str:
    has_ratio = verdict in (Verdict.IMPRECISE, Verdict.WRONG)
    return f"{verdict} ({ratio:.3g} × allowed)" if has_ratio else str(verdict)
