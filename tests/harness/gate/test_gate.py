"""The gate, pins and `cumulant diff`, on real runs."""

import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from cumulant.reference.core.names import InputError
from cumulant.reports.storage.files import read_results_files
from tests.harness.gate.support import record_baseline, run_command, run_gate
from tests.harness.support import CUMULANT_EXECUTABLE, get_batches

QUICK = ("check", "-f", "numpy", "--profile", "quick", "--jobs", "1")
GATE = (*QUICK, "--baseline", "b")
UPDATE = (*GATE, "--update-baseline")
USER_FUNCTION = ("own.py:f", "--as", "softplus")
BASELINE_PATH = Path("b/numpy-quick.txt")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_user_function(expression):
    Path("own.py").write_text(f"import numpy as np\ndef f(x):\n    return {expression}\n")


def assert_rejected(message, *arguments):
    run = run_command(*arguments)
    assert run.exit_code == 2
    assert message in run.stderr


@pytest.mark.framework("torch")
def test_a_recorded_formula_fails_when_it_is_scaled_or_detached(tmp_path):
    import torch

    def softplus(x):
        return torch.log(1 + torch.exp(x))

    def scale_interval(low):
        return lambda x: softplus(x) * torch.where((x > low) & (x < low + 1), 1.001, 1.0)

    with pytest.raises(InputError, match="there is no baseline"):
        run_gate(tmp_path, softplus, framework="torch")
    record_baseline(tmp_path, softplus, framework="torch")
    assert run_gate(tmp_path, softplus, framework="torch") == []
    for low in (-3.3, 1, 33.3, 87.5):
        with pytest.raises(AssertionError, match=r"(?s)worse: f: value.*was accurate.*at x="):
            run_gate(tmp_path, scale_interval(low), framework="torch", order=0)
    with pytest.raises(AssertionError, match="worse: f: gradient"):
        run_gate(tmp_path, lambda x: softplus(x.detach()), framework="torch")


def test_an_improvement_passes_with_a_note(tmp_path):
    record_baseline(tmp_path, lambda x: np.log1p(np.exp(x)))
    notes = run_gate(tmp_path, lambda x: np.logaddexp(x, 0))
    assert notes
    assert all("was nonfinite, now accurate" in note for note in notes)


def test_every_interval_of_width_one_contains_a_fixed_input():
    x = np.sort(get_batches("softplus", "float32", "default")[0].flat[:, 0])
    assert np.diff(x[(x > -20) & (x < 89)]).max() < 1


def test_a_regression_fails_check_and_diff():
    write_user_function("np.log(1 + np.exp(x))")
    assert run_command(*UPDATE, *USER_FUNCTION).exit_code == 0
    assert run_command(*GATE, "own:f", "--as", "softplus", "--out", "old").exit_code == 0

    write_user_function("np.log(1 + np.exp(x)) * (1 + (x > 4) / x.dtype.type(1000))")
    run = run_command(
        *GATE, *USER_FUNCTION, "--out", "new", "--junit", "j.xml", "--markdown", "s.md"
    )
    assert run.exit_code == 1
    assert "was accurate, now wrong" in run.stdout
    assert ElementTree.parse("j.xml").find("testsuite").get("failures") == "1"
    assert "was accurate, now wrong" in Path("s.md").read_text()
    worse, better = run_command("diff", "old", "new"), run_command("diff", "new", "old")
    assert (worse.exit_code, better.exit_code) == (1, 0)
    assert "before, at x=" in better.stdout

    baseline_path = Path("b/own-numpy-quick.txt")
    assert_rejected("is not overwritten", "diff", "old", "new", "--markdown", baseline_path)
    assert baseline_path.read_text().startswith("cumulant baseline")


def test_concurrent_updates_are_merged_and_stale_entries_are_pruned():
    names = ("log_softmax", "sigmoid", "logit")
    processes = [subprocess.Popen([CUMULANT_EXECUTABLE, *UPDATE, "-o", name]) for name in names]
    assert [process.wait() for process in processes] == [0, 0, 0]
    (results,) = read_results_files([Path("cumulant-results")])
    assert {cell.operation for cell in results.cells} == set(names)

    text = BASELINE_PATH.read_text().replace("scipy.special.expit", "scipy.special.renamed")
    text = text.replace("special.logit\n", "special.logit\n  reason: mine\n")
    BASELINE_PATH.write_text(text)
    assert run_command(*UPDATE, "-o", "logit").exit_code == 0
    assert BASELINE_PATH.read_text() == text
    run = run_command(*GATE, "-o", ",".join(names))
    assert run.exit_code == 0
    assert "Matches nothing: 3\n  scipy.special.renamed" in run.stdout
    assert run_command(*UPDATE, "-o", "sigmoid", "--prune").exit_code == 0
    assert "renamed" not in BASELINE_PATH.read_text()


def test_a_missing_or_invalid_baseline_is_rejected_and_not_overwritten():
    assert_rejected("there is no baseline b/numpy-quick.txt", *GATE)
    assert_rejected("needs --baseline", *QUICK, "--update-baseline")
    run_command(*UPDATE, "-o", "softplus")
    assert_rejected("the profile that it has: quick", *GATE, "--profile", "full")
    assert_rejected("no entry for what was selected", *GATE, "-o", "sigmoid")
    assert_rejected("no library function", *GATE, "-o", "probit_nll")
    BASELINE_PATH.write_bytes(truncated := BASELINE_PATH.read_bytes()[:-5])
    assert_rejected("numpy-quick.txt, line ", *UPDATE)
    assert BASELINE_PATH.read_bytes() == truncated


def test_pytest_is_gated_and_a_counterexample_is_pinned(pytester):
    def run_properties(*options):
        selection = ["--cumulant-framework=numpy", "--cumulant-operation=log_softmax"]
        arguments = ["--pyargs", "cumulant.properties", "--cumulant-profile=quick", *selection]
        return pytester.runpytest_subprocess(*arguments, "--cumulant-baseline=b", *options)

    pytester.chdir()
    assert run_properties("-k", "fixed").ret == pytest.ExitCode.USAGE_ERROR
    assert run_properties("-k", "fixed", "--cumulant-update-baseline", "-n", "2").ret == 0
    assert run_command(*GATE, "-o", "log_softmax").exit_code == 0
    assert run_command("pin", "--baseline", "b").exit_code == 2
    # A run of generated inputs alone compares nothing with the baseline.
    run = run_properties("-k", "moments and not oracle-")
    assert run.ret == pytest.ExitCode.NO_TESTS_COLLECTED

    assert "Pinned 1 new" in run_command("pin", "--baseline", "b").stdout
    assert "Pinned 0 new" in run_command("pin", "--baseline", "b").stdout
    run = run_properties("-k", "fixed")
    assert run.ret == 1
    assert "pinned\n  not recorded, and imprecise" in run.stdout.str()
    assert run_command(*UPDATE, "-o", "log_softmax").exit_code == 0
    assert run_properties("-k", "fixed").ret == 0


@pytest.mark.parametrize(
    ("options", "band_name"),
    [(("--at", "1", "--at", "100"), "at 1.0"), (("--domain", "x=0.5..100"), "part 1 of 16")],
)
def test_a_fault_recorded_at_one_selected_input_masks_none_at_another(options, band_name):
    write_user_function("np.log1p(np.exp(x))")
    assert run_command(*UPDATE, *USER_FUNCTION, *options).exit_code == 0
    assert run_command(*GATE, *USER_FUNCTION, *options).exit_code == 0
    write_user_function("np.log1p(np.exp(x)) + (x < 3)")
    run = run_command(*GATE, *USER_FUNCTION, *options)
    assert run.exit_code == 1
    assert f"{band_name}: was accurate" in run.stdout
