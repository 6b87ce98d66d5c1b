"""`cumulant check --args`, with its results file, baseline, JUnit file and report."""

import itertools
import sys

import numpy as np
import pytest

from cumulant.harness import assert_accurate
from cumulant.harness.planning.user_code import load_function

SOURCE = """
import os
import time
import numpy as np
import scipy.special

def naive(z):
    return np.log(np.exp(z).sum(-1))

def stable(z):
    return scipy.special.logsumexp(z, -1)

def create_example():
    return (np.random.RandomState(0).randn(3, 5).astype("float32"),)

def create_keywords():
    return {"z": create_example()[0]}

def crash(z):
    os.abort()

def hang(z):
    time.sleep(60)

def create_nothing():
    pass
"""
_module_numbers = itertools.count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The name of a file with `SOURCE`, which no other test of this process has imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = f"example_losses_{next(_module_numbers)}.py"
    (tmp_path / name).write_text(SOURCE)
    return name


@pytest.fixture
def check_function(run_command, module):
    def run(function, *options, factory="create_example"):
        names = f"{module}:{function}", "--args", f"{module}:{factory}"
        return run_command("check", *names, "--as", "logsumexp", *options)

    return run


def test_a_fault_reaches_the_terminal_junit_and_the_report(check_function, run_command, tmp_path):
    run = check_function("naive", "--junit", "junit.xml")
    assert run.returncode == 1
    assert ":naive(z[3,5]): the value is not finite" in run.stdout
    assert "<failure" in (tmp_path / "junit.xml").read_text()
    assert run_command("report", "--markdown", "report.md").returncode == 0
    assert ":naive(z[3,5])" in (tmp_path / "report.md").read_text()

    assert (
        check_function("stable", "--junit", "junit.xml", factory="create_keywords").returncode == 0
    )
    assert 'failures="0" errors="0" skipped="0"' in (tmp_path / "junit.xml").read_text()


def test_options_reach_the_check(check_function, module):
    assert check_function("naive", "--domain", "z=-20..20").returncode == 0
    assert check_function("naive", "--no-worse-than", f"{module}:naive").returncode == 0


@pytest.mark.parametrize(("function", "message"), [("crash", "SIGABRT"), ("hang", "no answer")])
def test_a_crash_or_a_hang_has_no_verdict(check_function, function, message, tmp_path):
    timeout = "0.5" if function == "hang" else "60"
    assert check_function(function, "--timeout", timeout, "--junit", "junit.xml").returncode == 3
    assert message in (tmp_path / "junit.xml").read_text()


def test_a_baseline_is_short_and_is_shared_with_pytest(check_function, module, tmp_path):
    assert check_function("naive", "--baseline", "baselines", "--update-baseline").returncode == 0
    path = tmp_path / "baselines" / "own-numpy-default.txt"
    lines = path.read_text().splitlines()
    assert "nonfinite inf derived: large" in lines
    assert len(lines) <= 10
    assert check_function("naive", "--baseline", "baselines").returncode == 0

    options = {"args": load_function(f"{module}:create_example")(), "baseline": path.parent}
    naive = load_function(f"{module}:naive")
    assert_accurate(naive, "logsumexp", **options)
    name = f"{module.removesuffix('.py')}:naive"
    with pytest.raises(AssertionError, match="was accurate, now wrong"):
        assert_accurate(lambda z: naive(z) + np.float32(0.1), "logsumexp", name=name, **options)


@pytest.mark.parametrize(
    ("options", "factory", "message"),
    [
        ((), "create_nothing", "returned None"),
        ((), "naive", "raised TypeError"),
        (("--at", "1"), "create_example", "omit --at"),
        (("--domain", "-1..1"), "create_example", "--domain is written as"),
    ],
)
def test_bad_input_exits_with_its_cause(check_function, options, factory, message):
    run = check_function("naive", *options, factory=factory)
    assert run.returncode == 2
    assert message in run.stderr
