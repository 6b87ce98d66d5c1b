"""Files in format 1, as commit fc1e0d2 wrote them, still open and still gate."""

import json
import shutil
from pathlib import Path

import pytest

from cumulant.reports.storage.baseline_files import read_baseline, write_baseline
from cumulant.reports.storage.files import convert_to_json_types, read_results
from cumulant.reports.storage.speed_files import read_speeds
from tests.harness.gate.support import run_command, run_gate

STORED = Path(__file__).with_name("format-1")
RESULTS = STORED / "results" / "scipy-1.18.1-eeb76c75.json"


def assert_contains(actual, expected):
    """Assert that the JSON value `actual` has all of `expected`. It may have more fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    elif isinstance(expected, list):
        assert len(actual) >= len(expected)
        for actual_item, expected_item in zip(actual, expected, strict=False):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def test_results_open_whole():
    expected = json.loads(RESULTS.read_text("utf-8"))
    assert (expected.pop("format"), expected.pop("version")) == ("cumulant-results", 1)
    assert expected["cells"]
    assert_contains(convert_to_json_types(read_results(RESULTS)), expected)


@pytest.mark.parametrize(
    "name", ["results/scipy-1.18.1-eeb76c75-speed-1.jsonl", "speed/speed-numpy.jsonl"]
)
def test_timings_open_whole(name):
    expected = list(map(json.loads, (STORED / name).read_text("utf-8").splitlines()))
    speeds = read_speeds(STORED / name)
    assert speeds.timings
    assert_contains(convert_to_json_types([speeds.header, *speeds.timings.values()]), expected)


@pytest.mark.parametrize("name", ["numpy-quick.txt", "own-torch-default.txt"])
def test_a_baseline_opens_whole(tmp_path, name):
    write_baseline(tmp_path / name, read_baseline(STORED / "baselines" / name))
    assert (tmp_path / name).read_text("utf-8") == (STORED / "baselines" / name).read_text("utf-8")


def test_a_stored_library_baseline_and_results_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    report = run_command("report", "results", "--baseline", "baselines")
    assert "Nothing is worse than the baseline" in report.stdout

    selection = "-f", "numpy", "-o", "log_ndtr,log_softmax", "--profile", "quick", "--jobs", "1"
    check = run_command("check", *selection, "--baseline", "baselines")
    assert check.exit_code == 0, check.output
    diff = run_command("diff", "results", "cumulant-results")
    assert diff.exit_code == 0, diff.output


@pytest.mark.framework("torch")
def test_a_stored_baseline_passes_its_function_and_fails_a_new_type_of_fault():
    import torch

    def softplus(x):
        return torch.log(1 + torch.exp(x))

    def ignore_cotangent(x):
        result = softplus(x)
        if result.requires_grad:
            result.register_hook(lambda cotangent: (cotangent != 0).to(cotangent.dtype))
        return result

    options = {"framework": "torch", "name": "losses:softplus", "profile": "default"}
    run_gate(STORED / "baselines", softplus, dtype=["float32", "bfloat16"], **options)
    with pytest.raises(AssertionError, match="gradient of softplus"):
        run_gate(STORED / "baselines", ignore_cotangent, order=1, **options)
