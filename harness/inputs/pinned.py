"""Pinned witnesses: failing inputs that are stored with the baselines and tried in every run."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cumulant.harness.core.batch import ROW_COUNT, BandKey, Batch
from cumulant.harness.inputs.domains import parse_domains
from cumulant.harness.inputs.selection import InputSelection, create_point_batches
from cumulant.reference import find_operation
from cumulant.reference.core.formats import FloatFormat, find_format
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation
from cumulant.reports.schema.baseline import PINNED_REGIME
from cumulant.reports.storage.baseline_files import Pin, read_pins, write_pins
from cumulant.reports.storage.files import lock_directory

_ALL_INPUTS = InputSelection()


def get_witness_path(directory: Path, framework: str, *, is_user_function: bool = False) -> Path:
    """Return the path of the witness file for `framework` in `directory`."""
    prefix = "own-" if is_user_function else ""
    return directory / f"{prefix}{framework}-witnesses.txt"


def load_pins(
    directory: Path, framework: str, *, is_user_function: bool = False
) -> tuple[Pin, ...]:
    """Return the pins for `framework` in `directory`, of users' functions or else of libraries."""
    path = get_witness_path(directory, framework, is_user_function=is_user_function)
    return tuple(_read_witness_file(path, is_user_function)[0])


def add_pins(
    directory: Path, framework: str, pins: Iterable[Pin], *, is_user_function: bool
) -> int:
    """Add `pins` to the witness file for `framework` in `directory`. Return how many were new."""
    path = get_witness_path(directory, framework, is_user_function=is_user_function)
    try:
        with lock_directory(directory):
            old_pins, lines = _read_witness_file(path, is_user_function)
            known = set(map(repr, old_pins))  # as text, since 0.0 equals -0.0
            new_pins = {repr(pin): pin for pin in pins if repr(pin) not in known}
            write_pins(path, lines, new_pins.values())
    except OSError as error:
        raise InputError(f"cannot write into {directory}: {error.strerror}") from None
    return len(new_pins)


def create_pinned_batches(
    operation: Operation,
    dtype: FloatFormat,
    pins: Iterable[Pin],
    selection: InputSelection = _ALL_INPUTS,
) -> list[Batch]:
    """Return the batches of those `pins` of `operation` in `dtype` that lie within `selection`.

    Each pin is a band of its own, so that a recorded fault at one hides none at another.
    """
    domains = parse_domains(operation, selection.domain or {})
    points = [
        pin.arguments
        for pin in pins
        if (pin.operation.lower(), pin.dtype) == (operation.name.lower(), dtype.name)
        and all(
            domains[index].contains_values(np.array(value), dtype).all()
            for index, value in enumerate(pin.arguments)
            if index in domains
        )
    ]
    if selection.at is not None or not points:
        return []
    return [
        replace(
            batch,
            row_count=ROW_COUNT,
            band_keys=[
                BandKey(PINNED_REGIME, batch.format_point(row)) for row in range(len(batch))
            ],
        )
        for batch in create_point_batches(operation, dtype, points, 0, PINNED_REGIME)
    ]


def _read_witness_file(path: Path, is_user_function: bool) -> tuple[list[Pin], list[str]]:
    """Return the validated pins in `path`, and its unparsed lines."""

    def validate_pin(pin: Pin) -> Pin:
        dtype = find_format(pin.dtype)
        if is_user_function:  # its operation may be user-defined, so it is validated when used
            return pin._replace(dtype=dtype.name)
        operation = find_operation(pin.operation)
        create_point_batches(operation, dtype, [pin.arguments], 0)
        return Pin(operation.name, dtype.name, pin.arguments)

    return read_pins(path, validate_pin)
