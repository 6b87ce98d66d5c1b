"""`cumulant bench`, and the benchmarks under pytest. None depends on how fast the machine is."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cumulant.reports.storage.speed_files import read_speed_files, read_speeds, write_speeds
from tests.harness.support import run_cumulant
from tests.reports.support import unpack_page

TEST_DIRECTORY = Path(__file__).parent
PROPERTIES = TEST_DIRECTORY.parents[2] / "properties"


def run_bench(function, out, *options, sizes="10,1e4"):
    selection = "--as", "softplus", "-f", "numpy", "--profile", "quick", "--size", sizes
    return run_cumulant(
        "bench", f"subjects:{function}", *selection, "--out", out, *options, cwd=TEST_DIRECTORY
    )


def get_user_timings(out):
    (speeds,) = read_speed_files([out])
    return {w.size: timing for w, timing in speeds.timings.items() if timing.kind == "user"}


def test_a_result_that_is_wrong_only_at_the_timed_size_is_shown_as_wrong(tmp_path):
    run = run_bench("wrong_when_large", tmp_path / "out", "--json", tmp_path / "json")
    assert run.returncode == 0, run.stderr
    assert "wrong      subjects:wrong_when_large" in run.stdout
    timings = get_user_timings(tmp_path / "out")
    assert (timings[10].verdict, timings[10_000].failing) == ("accurate", ["timed"])

    saved = json.loads((tmp_path / "json" / "numpy.json").read_text())["benchmarks"]
    assert all(record["name"].endswith(f"({record['extra_info']['verdict']})") for record in saved)
    assert timings[10].cost.seconds.median == pytest.approx(saved[0]["stats"]["median"])

    assert run_cumulant("report", "out", cwd=tmp_path).returncode == 0
    index, _ = unpack_page((tmp_path / "report.html").read_text("utf-8"))
    (operation,) = index["operations"]
    rows = [row for row in operation["timings"] if row["kind"] == "user"]
    assert {row["size"]: "wrong" in str(row["verdicts"]) for row in rows} == {
        10: False,
        10_000: True,
    }


def test_crash_loses_only_one_benchmark(tmp_path):
    assert run_bench("fatal_when_large", tmp_path, sizes="1e4,10").returncode == 3
    timings = get_user_timings(tmp_path)
    assert (timings[10_000].verdict, timings[10_000].cost) == ("crashed", None)
    assert "exited with 9" in timings[10_000].reason
    assert timings[10].cost


def test_missing_function_is_an_input_error(tmp_path):
    run = run_bench("sofplus", tmp_path)
    assert run.returncode == 2
    assert "softplus" in run.stderr


def test_a_device_that_cannot_be_used_is_not_timed_on_the_cpu(tmp_path):
    run = run_bench("softplus", tmp_path, "--device", " CUDA")
    assert run.returncode == 2
    assert "numpy cannot use cuda" in run.stderr
    run = run_bench("softplus", tmp_path, "--device", "cuda", "--baseline", tmp_path)
    assert "speed-numpy-cuda.jsonl contains none" in run.stderr


def test_gate_fails_a_faster_baseline_and_passes_a_slower_baseline(tmp_path):
    def run_gate(*options):
        return run_bench(
            "softplus", tmp_path, "--baseline", tmp_path / "base", *options, sizes="100"
        )

    assert "--update-baseline" in run_gate().stderr
    assert "Recorded 1 in" in run_gate("--update-baseline").stdout
    recorded = read_speeds(path := tmp_path / "base" / "speed-numpy.jsonl")
    (timing,) = recorded.timings.values()
    for ratio, status in ((1e-6, 1), (1e6, 0)):
        timing.cost.ratio = type(timing.cost.ratio)(ratio, ratio, ratio)
        write_speeds(path, recorded)
        assert run_gate().returncode == status


def test_pytest_runs_benchmarks_only_with_benchmark_only(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    command = [sys.executable, "-m", "pytest", PROPERTIES, "-q", "-k", "speed"]
    command += [
        "--cumulant-framework=numpy",
        "--cumulant-operation=ndtr",
        "--cumulant-profile=quick",
    ]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 5
    run = subprocess.run([*command, "--benchmark-only"], cwd=tmp_path, capture_output=True)
    assert b"ndtr-float32-reverse-value-10000] (accurate)" in run.stdout
    assert read_speed_files([tmp_path / "cumulant-results"])[0].timings
