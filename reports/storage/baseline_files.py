"""Reads and writes baseline files and witness files. docs/gate.md describes their syntax.

Users edit and merge these files, so each starts with its format version and ends with `end`, and
a line that cannot be parsed is an error.
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from cumulant.reports.schema.baseline import Baseline, BaselineEntry, MeasurementKey, RecordedFault
from cumulant.reports.schema.results import Arguments
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict
from cumulant.reports.storage.files import convert_to_json_types, write_atomically
from cumulant.reports.storage.header import MIB, ResultsError, check_format_version, read_text

FORMAT_VERSION = 1
_MAX_FILE_BYTES = 256 * MIB
_CONFLICT_MARKER = re.compile(r"([<=>|])\1{6}")
_NOTE = re.compile(r"#|(reason|link)\s*:", re.IGNORECASE)
_HEADING = re.compile(r"\[\s*(\S+)\s+(\S+)\s+(\S+)\s+order\s+([0-3])\s*]\s*(.+)", re.IGNORECASE)
_FAULT = re.compile(r"((?:inf|\d[\d.]*(?:e[-+]?\d+)?)) ([^:]+?) ?: ?(.+)", re.IGNORECASE)
_BAND_COUNT = re.compile(r"(.+) (\d+)")


class Pin(NamedTuple):
    """One line of a witness file: an input that every gated run of `operation` tries."""

    operation: str
    dtype: str
    arguments: Arguments


def read_baseline(path: Path) -> Baseline:
    """Return the baseline in `path`. Raise ResultsError, with the line number, if it is invalid."""
    baseline = Baseline()
    entry: BaselineEntry | None = None
    notes = baseline.notes  # of the last heading or fault

    def parse_line(line: str) -> None:
        nonlocal entry, notes
        keyword, _, value = " ".join(line.split()).partition(" ")
        if _NOTE.match(line):
            notes.append(line)
        elif heading := _HEADING.fullmatch(line):
            operation, dtype, mode = (part.lower() for part in heading.groups()[:3])
            key = MeasurementKey.create_normalized(
                operation, heading[5], dtype, mode, int(heading[4])
            )
            if key in baseline.entries:
                raise ValueError("duplicate heading")
            entry = baseline.entries[key] = BaselineEntry()
            notes = entry.notes
        elif keyword.lower() == "library" and value and entry is None:
            baseline.libraries.append(value)
        elif entry is None:
            raise ValueError("expected a heading, such as [softplus float32 reverse order 0] name")
        elif fault := _parse_entry_line(entry, keyword.lower(), value):
            notes = fault.notes

    _parse_file(path, "baseline", parse_line)
    return baseline


def _parse_entry_line(entry: BaselineEntry, keyword: str, value: str) -> RecordedFault | None:
    """Add the line `keyword value` to `entry`, and return the fault if the line is one."""
    if keyword == "bands":
        for part in value.split(","):
            if not (match := _BAND_COUNT.fullmatch(part.strip())):
                raise ValueError("expected regimes with their band counts, such as: everyday 26")
            entry.band_counts[match[1]] = int(match[2])
    elif keyword in MEASURED_VERDICTS[1:]:
        if not (match := _FAULT.fullmatch(value)):
            raise ValueError(f"expected a ratio, a regime and a band: {keyword} 12 tie: x 1..2")
        if match[2] not in entry.band_counts:
            raise ValueError(f"the regime {match[2]!r} is not in this entry's `bands` line")
        entry.faults.append(RecordedFault(match[2], match[3], Verdict(keyword), float(match[1])))
        return entry.faults[-1]
    elif keyword in set(Verdict).difference(MEASURED_VERDICTS) and value:
        entry.gaps[value] = Verdict(keyword)
    else:
        raise ValueError("expected a [heading], `bands`, a verdict, `reason:` or `link:`")
    return None


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write `baseline` to `path`, with its entries sorted by key."""
    lines = [*(f"library {name}" for name in baseline.libraries), *baseline.notes]
    for key, entry in sorted(baseline.entries.items()):
        lines += ["", f"[{key.operation} {key.dtype} {key.mode} order {key.order}] {key.subject}"]
        lines += [f"  {note}" for note in entry.notes]
        if counts := sorted(entry.band_counts.items()):
            lines.append("bands " + ", ".join(f"{regime} {count}" for regime, count in counts))
        lines += [f"{verdict} {regime}" for regime, verdict in sorted(entry.gaps.items())]
        for fault in entry.faults:
            lines.append(f"{fault.verdict} {fault.ratio:.3g} {fault.regime}: {fault.band}")
            lines += [f"  {note}" for note in fault.notes]
    _write_file(path, "baseline", [*lines, ""])


def read_pins(path: Path, validate_pin: Callable[[Pin], Pin]) -> tuple[list[Pin], list[str]]:
    """Return the pins in `path`, if it exists, and its unparsed lines.

    `validate_pin` returns a pin with normalized names, or raises ValueError.
    """
    pins, lines = list[Pin](), list[str]()

    def parse_line(line: str) -> None:
        lines.append(line)
        if not _NOTE.match(line):
            if len(fields := line.split(maxsplit=2)) < 3:
                raise ValueError("expected an operation, a dtype and [the arguments]")
            arguments = msgspec.json.decode(fields[2], type=Arguments, strict=False)
            pins.append(validate_pin(Pin(fields[0], fields[1], arguments)))

    if path.exists():
        _parse_file(path, "witnesses", parse_line)
    return pins, lines


def write_pins(path: Path, lines: Iterable[str], new_pins: Iterable[Pin]) -> None:
    """Write the existing `lines`, followed by `new_pins`, to the witness file `path`."""
    new_lines = (
        f"{pin.operation} {pin.dtype} {json.dumps(convert_to_json_types(pin.arguments))}"
        for pin in new_pins
    )
    _write_file(path, "witnesses", [*lines, *sorted(new_lines)])


def _write_file(path: Path, file_type: str, lines: Iterable[str]) -> None:
    """Write `lines` to `path`, between the header of `file_type` and `end`."""
    header = f"cumulant {file_type} {FORMAT_VERSION}"
    write_atomically(path, "\n".join([header, *lines, "end\n"]).encode())


def _parse_file(path: Path, file_type: str, parse_line: Callable[[str], None]) -> None:
    """Call `parse_line` on each line of `path` between the header and `end`.

    A ValueError from `parse_line` becomes a ResultsError with the line number.
    """
    numbered = enumerate(read_text(path, _MAX_FILE_BYTES).split("\n"), 1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]

    def create_error(line_number: int, cause: str) -> ResultsError:
        return ResultsError(f"{path}, line {line_number}: {cause}")

    for number, line in lines:
        if _CONFLICT_MARKER.match(line):
            raise create_error(number, "a merge conflict is not resolved")
    number, header = lines[0] if lines else (1, "")
    if not (match := re.fullmatch(rf"cumulant\s+{file_type}\s+(\d{{1,9}})", header.lower())):
        raise create_error(number, f"expected the header `cumulant {file_type} {FORMAT_VERSION}`")
    check_format_version(f"{path}, line {number}: the file", int(match[1]), FORMAT_VERSION)
    if lines[-1][1].lower() != "end":
        raise create_error(lines[-1][0], "the file is truncated: its last line must be `end`")
    for number, line in lines[1:-1]:
        try:
            parse_line(line)
        except (ValueError, msgspec.DecodeError) as error:
            raise create_error(number, f"{error} (the line is {line[:80]!r})") from None
