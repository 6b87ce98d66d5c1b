"""Runs the check of an example call under the settings, in this process."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from cumulant.harness.backends import find_device
from cumulant.harness.backends.base import Backend
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.core.modes import find_mode
from cumulant.harness.core.profiles import find_profile
from cumulant.harness.engine.environment import get_environment
from cumulant.harness.engine.error_samples import create_definitions
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.check import check_example
from cumulant.harness.invocation import create_array
from cumulant.harness.planning.settings import Settings, resolve_names
from cumulant.reference.core.formats import FORMATS, find_format
from cumulant.reference.core.names import InputError
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.regimes import Point
from cumulant.reference.evaluation import check_order
from cumulant.reports.schema.results import Cell, Definition, Environment

_MAX_ORDER = 2


class ExampleOutcome(NamedTuple):
    """The cells of an example call, and what a results file stores with them."""

    cells: list[Cell]
    environment: Environment
    point_count: int
    definitions: dict[str, Definition]


def run_example_call(
    call: ExampleCall,
    settings: Settings,
    *,
    dtype: Any = None,
    order: int | None = None,
    device: str | None = None,
) -> ExampleOutcome:
    """Check `call`. Its arrays set the dtype and the device, so those of `settings` do not apply.

    `dtype` names dtypes to cast the example to. `device` must be the example's.
    """
    if order is not None:
        check_order(order)
        if order > _MAX_ORDER:
            raise InputError(f"with `args`, order must be at most {_MAX_ORDER}, not {order}")
    order = settings.order if order is None else order
    modes, profile = list(map(find_mode, settings.mode)), find_profile(settings.profile)
    formats = [find_format(name) for name in resolve_names("dtype", dtype)] if dtype else []

    cells = list[Cell]()
    point_count = 0
    for float_format in formats or [None]:  # type: ignore[list-item]
        comparator = create_comparator(call, float_format)
        backend = comparator.subject.backend
        if device and not backend.device.startswith(find_device(device)):
            raise InputError(f"device is {device}, but the example is on {backend.device}: move it")
        max_order = min(1, backend.max_order) if order is None else min(order, _MAX_ORDER)
        cells += (new_cells := check_example(call, comparator, max_order, modes, profile))
        point_count += max(cell.points for cell in new_cells)
    definitions = create_definitions([call.operation or comparator.subject.case.subject.operation])
    if not call.operation:
        (definition,) = definitions.values()
        definition.signature = comparator.subject.case.subject.name + call.label
        definition.arguments = {
            item.argument.name: item.description for item in comparator.constraints.arrays
        }
    return ExampleOutcome(cells, get_environment(backend), point_count, definitions)


def run_long_points(
    function: Callable[..., Any],
    operation: Operation,
    points: Sequence[Point],
    backend: Backend,
    settings: Settings,
    order: int,
) -> list[Cell]:
    """Return the cells of `function` at `points`. Those of one length are the rows of one call."""
    cells = []
    by_length = sorted(points, key=operation.get_vector_length)
    for length, group in itertools.groupby(by_length, operation.get_vector_length):
        columns = zip(*group, strict=True)
        with backend.apply_settings(FORMATS["float64"]):
            args = [create_array(backend, np.array(column), "float64") for column in columns]
        call = ExampleCall(function, args, operation=operation, is_only_input=True)
        outcome = run_example_call(call, settings, dtype=settings.dtype or "float32", order=order)
        cells += [replace(cell, regime=f"{cell.regime} n={length}") for cell in outcome.cells]
    return cells
