"""Reads and writes speed files: a header line, then one line of JSON for each benchmark.

A later line replaces an earlier line of the same workload, so a run can append as it proceeds.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from cumulant.reports.schema.speed import FORMAT, BenchmarkResults, SpeedHeader, Timing
from cumulant.reports.storage.files import (
    convert_to_json_types,
    find_json_files,
    get_results_path,
    lock_directory,
    write_atomically,
)
from cumulant.reports.storage.header import MIB, ResultsError, check_format_version, read_text

SPEED_SUFFIX = ".jsonl"
MAX_SPEED_BYTES = 256 * MIB  # about 500,000 benchmarks
_FORMAT_NAME, _FORMAT_VERSION = FORMAT.split()


def write_speeds(path: Path, speeds: BenchmarkResults) -> None:
    """Replace the file at `path` with `speeds`."""
    records = convert_to_json_types([speeds.header, *speeds.timings.values()])
    write_atomically(path, msgspec.json.Encoder().encode_lines(records))


def read_speeds(path: Path) -> BenchmarkResults:
    """Return the contents of the speed file at `path`, or raise ResultsError."""
    text = read_text(path, MAX_SPEED_BYTES)
    try:
        header_line, *lines = filter(str.strip, text.split("\n"))
        file_format = msgspec.json.decode(header_line, type=dict[str, Any]).get("format")
        name, _, version = str(file_format).partition(" ")
        if name != _FORMAT_NAME:
            raise ValueError(f"its format is {file_format!r}, expected {FORMAT!r}")
        check_format_version(path, int(version), int(_FORMAT_VERSION))
        timings = [msgspec.json.decode(line, type=Timing, strict=False) for line in lines]
        header = msgspec.json.decode(header_line, type=SpeedHeader)
    except ResultsError:
        raise
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ResultsError(f"{path} is not a complete Cumulant speed file: {error}") from None
    return BenchmarkResults(header, {timing.workload: timing for timing in timings})


def add_speeds(directory: Path, speeds: BenchmarkResults) -> Path:
    """Merge `speeds` into their environment's file in `directory`, and return its path."""
    stem = get_results_path(directory, speeds.header.environment).stem
    path = directory / f"{stem}-speed-{speeds.header.threads}{SPEED_SUFFIX}"
    with lock_directory(directory):
        saved = read_speeds(path).timings if path.exists() else {}
        write_speeds(path, BenchmarkResults(speeds.header, saved | speeds.timings))
    return path


def read_speed_files(paths: Iterable[Path]) -> list[BenchmarkResults]:
    """Return the timings under `paths`, merged by environment and thread count."""
    merged: dict[bytes, BenchmarkResults] = {}
    for speeds in (read_speeds(file) for path in paths for file in _find_speed_files(path)):
        key = msgspec.json.encode(speeds.header, order="sorted")
        merged.setdefault(key, speeds).timings.update(speeds.timings)
    return list(merged.values())


def exclude_speed_only_paths(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without the speed files and the directories that contain only speed files."""
    return [path for path in paths if not _find_speed_files(path) or find_json_files(path)]


def _find_speed_files(path: Path) -> list[Path]:
    """Return the speed files under the directory `path`, or `path` if it is one."""
    if path.is_dir():
        return sorted(path.rglob(f"*-speed-*{SPEED_SUFFIX}"))
    return [path] if path.suffix == SPEED_SUFFIX else []
