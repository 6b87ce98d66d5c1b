"""Helpers that run the gate in the test's own process."""

import gc

from click.testing import CliRunner

from cumulant.harness import assert_accurate
from cumulant.harness.cli import main
from cumulant.harness.core import pytest_state


def run_command(*arguments):
    """Run `cumulant` with `arguments` in this process, and return Click's result."""
    try:
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        gc.enable()  # `report` disables it


def run_gate(directory, function, operation="softplus", **options):
    """Compare `function` with the baseline in `directory`, as the subject `f` by default."""
    options = {"framework": "numpy", "name": "f", **options}
    try:
        assert_accurate(function, operation, baseline=directory, **options)
        return pytest_state.current_test.notes
    finally:
        pytest_state.current_test.notes = []  # or pytest would print them in its summary


def record_baseline(directory, function, operation="softplus", **options):
    """Record `function` in `directory`, as --cumulant-update-baseline does."""
    pytest_state.current_test.is_updating = True
    try:
        run_gate(directory, function, operation, **options)
    finally:
        pytest_state.current_test.is_updating = False
