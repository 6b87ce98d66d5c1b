"""Runs the README's first example and the tutorial, and compares their output with the pages."""

import re
import subprocess
import sys

import pytest

from tests.harness.support import run_cumulant, run_script
from tests.test_manual import get_code_blocks, get_commands

pytestmark = pytest.mark.framework("torch")


def write_files(page, directory):
    for block in get_code_blocks(page, "python"):
        (directory / re.match(r"# (\S+)", block)[1]).write_text(block, "utf-8")


def run_pytest_command(page, directory):
    ((arguments, lines),) = get_commands(page, "pytest")
    command = [sys.executable, "-m", "pytest", *arguments]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert lines
    assert [line for line in lines if line not in run.stdout] == []
    return run.returncode


def test_readme_example_fails_with_the_documented_output(tmp_path):
    write_files("README.md", tmp_path)
    assert run_pytest_command("README.md", tmp_path) == 1


def test_tutorial_prints_the_documented_output(tmp_path):
    write_files("tutorial.md", tmp_path)
    commands = get_commands("tutorial.md", "cumulant")
    for (arguments, lines), status in zip(commands, (1, 0, 0), strict=True):
        run = run_cumulant(*arguments, cwd=tmp_path)
        assert run.returncode == status, run.stderr
        assert [line for line in lines if line not in run.stdout] == []
    assert run_pytest_command("tutorial.md", tmp_path) == 0
    (script,) = get_code_blocks("results.md", "python")
    assert "ranking:ranking_loss" in run_script(script, cwd=tmp_path).stdout
