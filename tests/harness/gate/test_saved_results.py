"""`cumulant report --baseline` agrees with the gate."""

import pytest

from tests.harness.gate.support import run_command
from tests.reports.support import unpack_page

CHECK = "check", "own.py:f", "--as", "softplus", "-f", "numpy", "--dtype", "float32", "--jobs", "1"
SUBJECT = """
import pathlib
import numpy as np

FACTOR = float(pathlib.Path("factor").read_text())

def f(x):
    scale = np.where((x > -30) & (x < -20), FACTOR, 1).astype(x.dtype)
    return np.logaddexp(x, 0) * scale
"""
PASSED, FAILED = "Nothing is worse than the baseline", "got worse"


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    """Return a function that gates a softplus, scaled by `factor` in its left tail."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SUBJECT)

    def run_check(profile, *options, factor=1):
        (tmp_path / "factor").write_text(str(factor))
        return run_command(*CHECK, "--baseline", "b", "--profile", profile, *options)

    return run_check


def assert_report_agrees(check, exit_code, headline):
    report = run_command("report", "--baseline", "b")
    assert check.exit_code == exit_code, check.output
    assert check.stdout.splitlines()[-1] in report.stdout.splitlines()  # the gate's conclusion
    assert headline in report.stdout


def test_each_cell_is_compared_with_the_baseline_of_its_own_profile(run_check):
    run_check("quick", "--update-baseline")
    run_check("default", "--update-baseline", factor=2)
    assert_report_agrees(run_check("quick", factor=2), 1, FAILED)
    assert_report_agrees(run_check("quick"), 0, PASSED)


def test_a_quick_run_does_not_hide_a_failed_default_gate(run_check):
    run_check("default", "--update-baseline")
    check = run_check("default", factor=2)
    run_command(*CHECK, "--profile", "quick")
    assert_report_agrees(check, 1, FAILED)


def test_the_report_uses_the_allow_option_of_the_run(run_check):
    run_check("quick", "--update-baseline")
    assert_report_agrees(run_check("quick", "--allow", "imprecise", factor=2), 0, PASSED)
    assert_report_agrees(run_check("quick", factor=2), 1, FAILED)


def test_the_page_and_the_exports_show_a_regression(run_check, tmp_path):
    run_check("quick", "--update-baseline")
    conclusion = run_check("quick", factor=2).stdout.splitlines()[-1]
    run_command("report", "--baseline", "b", "--markdown", "report.md", "--csv", "report.csv")
    (comparison,) = unpack_page((tmp_path / "report.html").read_text("utf-8"))[0]["comparisons"]
    assert (comparison["title"], len(comparison["changes"])) == (conclusion, 1)
    assert "1 cell got worse" in (tmp_path / "report.md").read_text("utf-8")
    assert "own:f" in (tmp_path / "report.csv").read_text("utf-8")

    for options, message in [
        (("--baseline", "absent"), "there is no baseline"),
        (("--csv", "report.html"), "both name"),
        (("--csv", "b/own-numpy-quick.txt"), "is not overwritten"),
    ]:
        run = run_command("report", *options)
        assert (run.exit_code, message in run.stderr) == (2, True)
