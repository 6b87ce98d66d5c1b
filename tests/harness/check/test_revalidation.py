"""Saved results survive while their function is unchanged, and never outlive an edit."""

import json
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from cumulant.harness.cli import main
from cumulant.reports.storage.files import read_results_files

# `fault.txt` stands for anything outside the source, such as a shared library loaded on first use.
SOURCE = """
from pathlib import Path
import numpy as np

def softplus(x):
    y = np.logaddexp(0, x.astype(np.float64))
    low, high = map(float, Path("fault.txt").read_text().split())
    return np.where((x > low) & (x < high), 2 * y, y).astype(x.dtype)

def logsumexp(z):
    z, dtype = z.astype(np.float64), z.dtype
    if z.shape[-1] > float(Path("fault.txt").read_text().split()[0]) > 0:
        z = z[..., :2]
    return np.logaddexp.reduce(z, axis=-1).astype(dtype)

def unrelated():
    return 1
"""
SWEEP = "sweep mine.py:softplus --as softplus --range 2..3"
SEARCH = "search mine.py:softplus --as softplus --calls 500 --dtype float32"
CHECK = "check mine.py:softplus --as softplus --profile quick"
CHECK_VECTORS = "check mine.py:logsumexp --as logsumexp --dtype float32"


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    Path("mine.py").write_text(SOURCE)
    set_fault("0 0")


def set_fault(bounds):
    Path("fault.txt").write_text(bounds)


def edit_source(old, new):
    source = Path("mine.py").read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new))


def run_command(command, expected_status=0):
    result = CliRunner().invoke(main, [*command.split(), "-f", "numpy", "--jobs", "1"])
    assert result.exit_code == expected_status, result.output
    return result.output


def read_cells():
    return [
        cell for results in read_results_files([Path("cumulant-results")]) for cell in results.cells
    ]


def get_generated_verdicts():
    return {cell.regime: cell.verdict for cell in read_cells() if cell.generated}


def get_failing_regimes():
    return {cell.regime for cell in read_cells() if cell.evidence}


def convert_to_first_release():
    """Remove the fields that the first release did not write, and change Cumulant's version."""
    (path,) = Path("cumulant-results").glob("*.json")
    content = json.loads(path.read_text())
    for cell in content["cells"]:
        for name in ("source_digest", "profile"):
            cell.pop(name, None)
    content["environment"]["versions"]["cumulant"] = "0.0.1"
    path.unlink()
    path.with_stem(path.stem[:-8] + "0" * 8).write_text(json.dumps(content))


def test_only_a_relevant_edit_removes_a_sweep_and_a_search():
    run_command(SWEEP)
    run_command(SEARCH)
    edit_source("return 1", "return 2  # not called by softplus")
    run_command(CHECK)
    assert get_generated_verdicts() == {"sweep 2.0..3.0": "accurate", "search": "accurate"}

    edit_source("2 * y, y)", "2 * y, y + (x == 2.7182817))")  # no sample includes this input
    assert "Removed out-of-date results" in run_command(CHECK)
    assert get_generated_verdicts() == {}


@pytest.mark.parametrize("is_first_release", [False, True])
def test_changed_outputs_remove_a_sweep(is_first_release):
    run_command(SWEEP)
    if is_first_release:
        convert_to_first_release()
        run_command(CHECK)
        assert get_generated_verdicts() == {"sweep 2.0..3.0": "accurate"}
    set_fault("2.501 2.502")
    run_command(CHECK)
    assert get_generated_verdicts() == {}


def test_changed_outputs_remove_a_search():
    run_command(SEARCH)
    set_fault("0.1 1e30")
    run_command(f"{CHECK} --dtype float64", expected_status=1)
    assert get_generated_verdicts() == {}


def test_finding_of_a_sweep_is_kept_until_it_is_fixed():
    set_fault("2.501 2.502")
    run_command(SWEEP, expected_status=1)
    edit_source("2 * y", "3 * y")
    run_command(CHECK)
    (cell,) = [cell for cell in read_cells() if cell.generated]
    assert (cell.verdict, cell.sweep, cell.exhaustive) == ("wrong", None, False)
    assert cell.evidence.worst.got == pytest.approx(3 * cell.evidence.worst.expected)
    set_fault("0 0")
    run_command(CHECK)
    assert get_generated_verdicts() == {}


def test_quick_run_keeps_a_finding_of_the_default_profile_until_it_is_fixed():
    set_fault("1000 0")
    run_command(CHECK_VECTORS, expected_status=1)
    assert "long" in (failing_regimes := get_failing_regimes())
    edit_source("z[..., :2]", "z[..., :1]")
    run_command(f"{CHECK_VECTORS} --profile quick")
    assert get_failing_regimes() >= failing_regimes
    set_fault("0 0")
    run_command(f"{CHECK_VECTORS} --profile quick")
    assert get_failing_regimes() == set()


def test_narrowed_run_leaves_no_result_of_an_edited_function():
    run_command(f"{CHECK} --dtype float32,float64")
    run_command(f"{CHECK} --dtype float32")
    assert {cell.dtype for cell in read_cells()} == {"float32", "float64"}
    edit_source("x.astype(np.float64)", "x.astype(np.float32).astype(np.float64)")
    run_command(f"{CHECK} --dtype float32")
    assert {cell.dtype for cell in read_cells()} == {"float32"}


def test_edit_removes_findings_that_the_first_release_saved():
    set_fault("0.1 1e30")
    run_command(f"{CHECK} --profile default --dtype float32", expected_status=1)
    convert_to_first_release()
    set_fault("0 0")
    run_command(CHECK)
    assert get_failing_regimes() == set()
