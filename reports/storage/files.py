"""Reads and writes results files. Every write is atomic, so no reader sees a partial file."""

import contextlib
import hashlib
import math
import os
import re
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from cumulant.reports.schema.results import Cell, Environment, Results
from cumulant.reports.storage.header import MIB, ResultsError, check_format_version, read_text
from cumulant.reports.storage.merging import merge_results

DEFAULT_OUTPUT_DIRECTORY = Path("cumulant-results")
FORMAT = "cumulant-results"
FORMAT_VERSION = 1
MAX_RESULTS_BYTES = 1024 * MIB  # a `full` run writes a few percent of this


class _ResultsHeader(msgspec.Struct):
    format: Any = None
    version: Any = None


def lock_directory(directory: Path) -> FileLock:
    """Create `directory`, and return the lock that serializes updates of its files."""
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / ".lock")


def write_atomically(path: Path, content: bytes, *, is_durable: bool = True) -> None:
    """Replace the file at `path` with `content`, creating its directory if necessary.

    Unless `is_durable`, a power failure may leave the file incomplete.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def get_results_path(directory: Path, environment: Environment) -> Path:
    """Return the path of the results file of `environment` in `directory`.

    The name includes a digest of `environment`, so that several machines can share a directory.
    """
    name = re.sub(r"[^\w.+]+", "-", environment.label).strip("-")
    digest = hashlib.sha256(msgspec.json.encode(environment)).hexdigest()[:8]
    return directory / f"{name}-{digest}.json"


def add_results(directory: Path, results: Results) -> Path:
    """Merge `results` into the file of their environment in `directory`, and return its path."""
    path = get_results_path(directory, results.environment)
    update_results(path, lambda saved: merge_results(saved, results) if saved else results)
    return path


def update_results(path: Path, update: Callable[[Results | None], Results | None]) -> None:
    """Replace the results at `path` with `update` of them, under a lock. None means no file."""
    with lock_directory(path.parent):
        if results := update(read_results(path) if path.exists() else None):
            header = {"format": FORMAT, "version": FORMAT_VERSION}
            fields = convert_to_json_types(msgspec.structs.replace(results, cells=[]))
            fields["cells"] = list(map(_encode_cell, results.cells))
            write_atomically(path, msgspec.json.encode(header | fields))
        else:
            path.unlink(missing_ok=True)


def _encode_cell(cell: Cell) -> msgspec.Raw:
    """Return the JSON of `cell`. Only a cell with a non-finite number needs the slow conversion."""
    encoded = msgspec.json.encode(cell)
    if b"null" in encoded:  # msgspec's form of such a number
        encoded = msgspec.json.encode(convert_to_json_types(cell))
    return msgspec.Raw(encoded)


def read_results(path: Path) -> Results:
    """Return the contents of the results file at `path`, or raise ResultsError."""
    text = read_text(path, MAX_RESULTS_BYTES)
    try:
        header = msgspec.json.decode(text, type=_ResultsHeader)
    except msgspec.ValidationError:
        header = _ResultsHeader()
    except (msgspec.DecodeError, RecursionError) as error:
        raise ResultsError(f"{path} is cut short or is not JSON: {error}") from None
    if header.format != FORMAT:
        raise ResultsError(f"{path} is not a Cumulant results file")
    check_format_version(path, header.version, FORMAT_VERSION)
    try:
        return msgspec.json.decode(text, type=Results, strict=False)
    except msgspec.DecodeError as error:
        raise ResultsError(f"{path} is damaged: {error}") from None


def find_json_files(directory: Path) -> list[Path]:
    """Return the JSON files under `directory`, except hidden ones such as macOS metadata."""
    return sorted(path for path in directory.rglob("[!.]*.[jJ][sS][oO][nN]") if path.is_file())


def read_results_files(paths: Iterable[Path]) -> list[Results]:
    """Return the results in `paths`, merged by environment. Directories are read recursively."""
    files: dict[Path, Path] = {}
    for path in paths:
        matches = find_json_files(path) if path.is_dir() else [path]
        if not matches:
            raise ResultsError(f"{path} holds no results file")
        files |= {file.resolve(): file for file in matches}
    merged: dict[bytes, Results] = {}
    for results in sorted(map(read_results, files.values()), key=lambda r: r.runs[-1].started):
        key = msgspec.json.encode(results.environment, order="sorted")
        merged[key] = merge_results(merged[key], results) if key in merged else results
    return list(merged.values())


def convert_to_json_types(value: Any) -> Any:
    """Return `value` as JSON-compatible builtins, with "inf", "-inf" and "nan" as strings."""

    def convert_item(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: convert_item(child) for key, child in item.items()}
        if isinstance(item, list | tuple):
            return [convert_item(child) for child in item]
        return str(item) if isinstance(item, float) and not math.isfinite(item) else item

    return convert_item(msgspec.to_builtins(value))
