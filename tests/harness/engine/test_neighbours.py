"""A family's baseline passes on a CPU that rounds differently."""

import zlib

import numpy as np
import pytest

from cumulant.harness import assert_accurate, audit
from cumulant.harness.core import pytest_state
from cumulant.harness.engine import engine

OPERATION = "poisson.log_partition"
OPTIONS = {"framework": "numpy", "profile": "quick"}


def simulate_cpu(cpu, size=1e-2):
    """Return exp with a small error everywhere, and one of `size` where `cpu` selects it."""

    def function(eta):
        has_large_error = np.array(
            [zlib.adler32(value.tobytes(), cpu) % 251 % 2 for value in eta], bool
        )
        has_large_error &= (np.abs(eta) > 1e-30) & (np.abs(eta) < 30)
        return np.exp(eta) * np.where(has_large_error, 1 + size, 1 + 5e-5).astype(eta.dtype)

    return function


def assert_gate_passes(function, directory, *, is_updating=False):
    pytest_state.current_test.is_updating = is_updating
    assert_accurate(function, OPERATION, baseline=directory, name="f", **OPTIONS)
    pytest_state.current_test.notes.clear()


def check_other_cpus(directory):
    """Return whether baselines recorded on six CPUs each pass on another one."""
    for cpu in range(1, 7):
        assert_gate_passes(simulate_cpu(cpu), directory / str(cpu), is_updating=True)
        try:
            assert_gate_passes(simulate_cpu(cpu + 100), directory / str(cpu))
        except AssertionError:
            return False
    return True


def test_other_rounding_passes_but_a_larger_error_does_not(tmp_path):
    assert check_other_cpus(tmp_path)
    with pytest.raises(AssertionError, match="worse"):
        assert_gate_passes(simulate_cpu(1, size=1), tmp_path / "1")


def test_simulated_cpu_fails_the_gate_without_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "needs_neighbours", lambda *_: False)
    assert not check_other_cpus(tmp_path)


@pytest.mark.parametrize("selection", [{"at": [1.5, 2.5]}, {"domain": {"eta": (1.5, 2.5)}}])
def test_neighbours_stay_within_the_selected_inputs(selection):
    inputs = set()

    def function(eta):
        inputs.update(eta.tolist())
        return simulate_cpu(1)(eta)

    assert audit(function, OPERATION, **selection, **OPTIONS).findings
    assert (min(inputs), max(inputs)) == (1.5, 2.5)
    assert "domain" in selection or len(inputs) == 2
