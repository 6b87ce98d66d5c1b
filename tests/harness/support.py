"""Helpers that several test modules share."""

import functools
import subprocess
import sys
from pathlib import Path

from cumulant.harness.backends import BACKENDS, load_backend
from cumulant.harness.bindings import get_subjects
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.engine.engine import Engine
from cumulant.harness.inputs.fixed import get_fixed_batches
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS

FRAMEWORKS = list(BACKENDS)
AUTODIFF_FRAMEWORKS = [name for name, backend in BACKENDS.items() if backend.max_order]
CUMULANT_EXECUTABLE = str(Path(sys.executable).with_name("cumulant"))


def run_cumulant(*arguments, cwd=None, env=None):
    """Run the `cumulant` command with `arguments`, and return the completed process."""
    command = [CUMULANT_EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=300)


def run_script(source, cwd=None):
    """Run the Python `source` in a new interpreter, and return the completed process."""
    command = [sys.executable, "-c", source]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=300)


def create_library_case(framework, operation, subject, dtype="float32", mode="reverse"):
    """Return the case of the catalogued subject that is named `subject`."""
    subjects = {
        candidate.name: candidate for candidate in get_subjects(framework, OPERATIONS[operation])
    }
    return Case(load_backend(framework), subjects[subject], FORMATS[dtype], Mode(mode))


@functools.cache
def get_batches(operation, dtype, profile):
    """Return the fixed batches for the names `operation`, `dtype` and `profile`."""
    return get_fixed_batches(OPERATIONS[operation], FORMATS[dtype], PROFILES[profile])


def measure_cells(case, order, batches):
    """Return the cells of `case` at `order` on `batches`."""
    return Engine(batches, order, use_cache=True).observe_case(case, order).create_cells()
