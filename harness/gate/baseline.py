"""The gate, which compares a run with its baseline file or records the run in that file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cumulant.harness.backends import find_device
from cumulant.harness.core.profiles import PROFILES, find_profile
from cumulant.harness.planning.settings import Settings
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.changes import Change, ChangeType, find_changes
from cumulant.reports.analysis.comparison import AccuracyComparison, compare_with_baseline
from cumulant.reports.schema.baseline import (
    Baseline,
    MeasurementKey,
    create_updated_entry,
    group_by_key,
    is_gated,
)
from cumulant.reports.schema.results import ALL_REGIMES, Cell, Environment
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.baseline_files import read_baseline, write_baseline
from cumulant.reports.storage.files import lock_directory


class Gate:
    """The baseline file of `framework` for the device and the profile in `settings`.

    Each profile has its own file, because a band's largest error depends on its inputs. The file
    is read at once, so that a missing or invalid one is an error before anything is measured.
    `update_option` is the option that error messages recommend for recording the baseline.
    """

    def __init__(
        self,
        settings: Settings,
        framework: str,
        *,
        is_user_function: bool,
        updating: bool,
        update_option: str,
    ) -> None:
        prefix, device = "own-" if is_user_function else "", find_device(settings.device)
        stem = f"{prefix}{framework}" if device == "cpu" else f"{prefix}{framework}-{device}"

        def get_path(profile: str) -> Path:
            assert settings.baseline
            return settings.baseline / f"{stem}-{profile}.txt"

        self.path, self.updating = get_path(find_profile(settings.profile).name), updating
        self._advice = f"Record it with {update_option}"
        if not updating and not self.path.exists():
            profiles = ", ".join(name for name in PROFILES if get_path(name).exists())
            hint = f", or choose the profile that it has: {profiles}" if profiles else ""
            raise InputError(f"there is no baseline {self.path}. {self._advice}{hint}")
        self.baseline = self._read_baseline()

    def require_entries(self, keys: Iterable[MeasurementKey]) -> None:
        """Raise InputError if the baseline has none of `keys`, unless it is being updated."""
        if not self.updating and self.baseline.entries.keys().isdisjoint(keys):
            raise InputError(f"{self.path} has no entry for what was selected. {self._advice}")

    def compare_cells(
        self,
        cells: Sequence[Cell],
        environment: Environment,
        allowed: Collection[Verdict] = (Verdict.ACCURATE,),
        stale: Iterable[MeasurementKey] = (),
    ) -> AccuracyComparison:
        """Compare `cells`, measured in `environment`, with the baseline.

        A verdict in `allowed` passes. `stale` has the recorded keys that match no function.
        """
        libraries = ", ".join(self.baseline.libraries) or "empty"
        title = f"{environment.label} against {self.path.name} ({libraries})"
        comparison = compare_with_baseline(title, self.baseline.entries, cells, allowed)
        text = "it is recorded, but is removed or not installed"
        comparison.changes += [Change(ChangeType.STALE, key, ALL_REGIMES, text) for key in stale]
        return comparison

    def accept_changes(self, comparison: AccuracyComparison) -> AccuracyComparison:
        """Return `comparison` as an update reports it: faults are accepted, and a crash is not."""
        changes = []
        for change in comparison.changes:
            kind, cells = change.kind, comparison.cells.get(change.key, [])
            if kind is ChangeType.WORSE and any(cell.verdict is Verdict.CRASHED for cell in cells):
                kind = ChangeType.GAP
            if kind in (ChangeType.GAP, ChangeType.STALE) or change.key in self.baseline.entries:
                changes.append(
                    replace(change, kind=ChangeType.ACCEPTED if kind.is_failure else kind)
                )
        return replace(comparison, changes=changes)

    def update_baseline(
        self,
        cells: Sequence[Cell],
        environment: Environment,
        dropped: Collection[MeasurementKey] = (),
    ) -> str:
        """Record `cells`, measured in `environment`, and return a message that says what changed.

        The entries in `dropped` are deleted. An entry with no reportable change is kept as it is,
        so that rounding noise makes no diff.
        """
        groups = group_by_key(filter(is_gated, cells))
        try:
            with lock_directory(self.path.parent):
                baseline = self._read_baseline()  # another run may have written to it
                entries, count = baseline.entries, 0
                for key in dropped:
                    entries.pop(key, None)
                for key, group in groups.items():
                    new = create_updated_entry(old := entries.get(key), group)
                    is_same = old and (old.band_counts, old.gaps) == (new.band_counts, new.gaps)
                    if not is_same or any(find_changes(key, old, group, [Verdict.ACCURATE])):
                        entries[key] = new
                        count += 1
                old_libraries = baseline.libraries if entries.keys() - groups.keys() else []
                baseline.libraries = sorted({*old_libraries, environment.label})
                write_baseline(self.path, baseline)
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None
        return f"Recorded in {self.path}: {count} of {len(entries)} entries are new or changed"

    def _read_baseline(self) -> Baseline:
        """Return the baseline in `self.path`, or an empty one if there is no file."""
        return read_baseline(self.path) if self.path.exists() else Baseline()


def format_failures(comparison: AccuracyComparison) -> str:
    """Return the message with which `comparison` fails a test, or "" if the test passes."""
    lines = [
        f"{change.kind}: {change}"
        for change in comparison.changes
        if change.kind.is_failure or change.kind is ChangeType.GAP
    ]
    return "\n".join([comparison.conclusion, *lines]) if lines else ""


def format_notes(comparison: AccuracyComparison) -> list[str]:
    """Return a message for each change in `comparison` that is reported but fails no test."""
    kinds = ChangeType.BETTER, ChangeType.APPEARED, ChangeType.STALE
    return [f"{change.kind}: {change}" for change in comparison.changes if change.kind in kinds]
