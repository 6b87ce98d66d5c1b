"""`cumulant sweep` as users run it: stopped, resumed, on a cluster, and with bad options."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from cumulant.harness.cli import main
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import CUMULANT_EXECUTABLE, run_cumulant
from tests.harness.sweep.local import PLANTED, create_plan, sweep_in_process

BLOCKING_SWEEP = "own.py:block_from_four", "--as", "softplus", "--range", "3.99..4.01"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    shutil.copy(PLANTED, tmp_path / "own.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return tmp_path


@pytest.fixture(scope="module")
def expected_sweep():
    (cell,) = sweep_in_process(create_plan(":softplus_with_sparse_faults", "softplus", 3.99, 4.01))
    assert cell.sweep.stretches
    return cell.sweep


@pytest.fixture(scope="module")
def interrupted_directory(tmp_path_factory):
    """A directory in which a sweep received SIGINT during its second chunk."""
    shutil.copy(PLANTED, (directory := tmp_path_factory.mktemp("interrupted")) / "own.py")
    process, _ = start_blocked_sweep(directory, "--jobs", "1")
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert "The same command goes on" in process.communicate(timeout=60)[1]
    assert process.returncode == 3
    assert not list(directory.glob("*/*.json"))
    (directory / "hold").unlink()
    return directory


def read_cells(directory):
    return read_results_files([directory / "cumulant-results"])[0].cells


def run_sweep_command(*arguments, expected_status):
    result = CliRunner().invoke(main, ["sweep", "-f", "numpy", *arguments])
    assert result.exit_code == expected_status, result.output
    return result.output


def start_blocked_sweep(directory, *options):
    """Return a sweep process that is blocked at 4, and the id of its worker's parent."""
    (directory / "hold").touch()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [CUMULANT_EXECUTABLE, "sweep", "-f", "numpy", *BLOCKING_SWEEP, *options]
    process = subprocess.Popen(command, cwd=directory, **pipes)
    while not ((directory / "held").exists() and (parent_id := (directory / "held").read_text())):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    return process, int(parent_id)


def test_interrupted_sweep_resumes(directory, interrupted_directory, expected_sweep):
    shutil.copytree(interrupted_directory, directory, dirs_exist_ok=True)
    output = run_sweep_command(*BLOCKING_SWEEP, "--jobs", "1", expected_status=1)
    assert "resuming after 1 chunks" in output
    assert "of 62,915 inputs fail" in output
    assert read_cells(directory)[0].sweep == expected_sweep
    assert not list(directory.glob("*/.checkpoint*"))
    assert run_cumulant("report", cwd=directory).returncode == 0


@pytest.mark.parametrize("change", ["the code", "a function's outputs"])
def test_changed_function_is_swept_from_the_start(directory, interrupted_directory, change):
    shutil.copytree(interrupted_directory, directory, dirs_exist_ok=True)
    if change == "the code":
        with (directory / "own.py").open("a") as file:
            file.write("softplus_with_sparse_faults = accurate_softplus\n")
    else:
        (directory / "rebuilt").touch()
    output = run_sweep_command(*BLOCKING_SWEEP, "--jobs", "1", expected_status=0)
    assert f"starting anew, as {change}" in output
    assert "accurate at all 62,915" in output


def test_cluster_that_loses_a_worker_gives_the_same_result(directory, expected_sweep):
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster:
        process, worker_id = start_blocked_sweep(
            directory, "--scheduler", cluster.scheduler_address
        )
        assert worker_id in [nanny.pid for nanny in cluster.workers.values()]
        os.kill(worker_id, signal.SIGKILL)
        (directory / "hold").unlink()
        output = process.communicate(timeout=200)
    assert process.returncode == 1, output
    assert read_cells(directory)[0].sweep == expected_sweep


def test_crashing_function_loses_only_its_spans(directory):
    options = "--as", "softplus", "--range", "1.999..64", "--jobs", "1"
    output = run_sweep_command("own.py:abort_above_two", *options, expected_status=3)
    assert "not covered: the process was killed by SIGABRT" in output
    (stretch,) = read_cells(directory)[0].sweep.stretches
    assert (stretch.low, stretch.high, stretch.failing) == (2, 64, 5 * 2**23 + 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name an operation"),
        ("logaddexp", "of one real number"),
        ("logsumexp --range 0..1", "of one real number"),
        ("softplsu", "softplus"),
        ("softplus --dtype float64", "too many inputs"),
        ("softplus --range 2..1", "from low to high"),
        ("softplus --range nan..1", "from low to high"),
        ("softplus --range 0.1..0.1", "no float32 input"),
        ("softplus --range 5", "--range is written as"),
        ("logit --range 2..3", "between 0 and 1"),
        ("softplus --subject stabel", "stable"),
        ("own.py:f", "needs --as"),
        ("softplus --scheduler here --jobs 2", "--jobs is for local"),
    ],
)
def test_invalid_options_are_rejected(words, message, directory):
    assert message in run_sweep_command(*words.split(), expected_status=2)


def test_a_missing_scheduler_or_dask_is_named(directory, monkeypatch):
    monkeypatch.setattr("cumulant.harness.execution.cluster._CONNECT_TIMEOUT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = "softplus", "--scheduler", f"127.0.0.1:{unused.getsockname()[1]}"
        assert "no Dask scheduler at" in run_sweep_command(*options, expected_status=2)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "pip install distributed" in run_sweep_command(*options, expected_status=2)
