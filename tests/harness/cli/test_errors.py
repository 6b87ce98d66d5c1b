"""Only a finding or a regression gives exit status 1, and start-up imports stay small."""

import os
import resource
import subprocess
import sys

import pytest

from cumulant.harness import cli
from tests.harness.support import CUMULANT_EXECUTABLE, run_script

CHECK = ("check", "-f", "numpy", "-o", "softplus", "--profile", "quick", "--jobs", "1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tool = 1", "tool must be a table"),
        (b"[[tool]]", "tool must be a table"),
        (b"[tool]\ncumulant = 'quick'", "cumulant must be a table"),
        (b"x = " + b"[" * 5000 + b"]" * 5000, "nested too deeply"),
        (b"x = " + b"{a = " * 5000 + b"1" + b"}" * 5000, "nested too deeply"),
        (b"x = " + b"9" * 5000, "cannot be read"),
        (b"#" * 5_000_000, "size limit of 4 MiB"),
        ("[tool.cumulant]".encode("utf-16"), "save it as UTF-8"),
        (b"[tool.cumulant]\nout = '~no-such-user/x'", "line 2: out"),
        (b'[tool.cumulant]\nout = "a\\u0000"', "NUL"),
        (b"[tool.cumulant]\nout = ' '", "the path is empty"),
        (b"[tool.cumulant]\norder = 1\nOrder = 2", "order is set twice"),
        (b"[tool.cumulant]\norder = 1\n[Tool.cumulant]\norder = 2", "cumulant is set twice"),
        (b"[tool.cumulant]\ndtype = [['float32']]", "line 2: dtype"),
        (b"[tool.cumulant]\ntimeout = nan", "line 2: timeout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_pyproject_exits_2(run_command, tmp_path, content, message):
    (tmp_path / "pyproject.toml").write_bytes(content)
    result = run_command(*CHECK)
    assert result.returncode == 2
    assert "pyproject.toml" in result.stderr
    assert message in result.stderr


def test_failed_write_of_results_exits_2(tmp_path):
    result = subprocess.run(
        [CUMULANT_EXECUTABLE, *CHECK],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert result.returncode == 2
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_closed_standard_output_exits_2(argument):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = subprocess.run(
        [CUMULANT_EXECUTABLE, argument], stdout=write_end, stderr=subprocess.PIPE
    )
    os.close(write_end)
    assert (result.returncode, result.stderr) == (2, b"")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ZeroDivisionError("planted"), 3, "ZeroDivisionError: planted"),
        (EOFError("planted"), 3, "EOFError: planted"),
        (KeyboardInterrupt(), 3, "Interrupted"),
        (PermissionError(13, "Permission denied", "a.json"), 2, "a.json: Permission denied"),
    ],
)
def test_unhandled_exception_never_exits_1(run_command, monkeypatch, error, status, message):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr("cumulant.harness.cli.oracle.evaluate", raise_error)
    result = run_command("oracle", "softplus", "1")
    assert result.returncode == status
    assert message in result.stderr


def test_bench_without_pytest_benchmark_names_the_package(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest_benchmark", None)
    result = run_command("bench", "-f", "numpy", "-o", "softplus")
    assert result.returncode == 2
    assert 'pip install "pytest-benchmark' in result.stderr


def test_every_listed_command_has_help(run_command):
    names = cli.main.list_commands(None)
    assert len(names) >= 9
    for name in names:
        assert f"\n  {name} " in run_command("--help").stdout
        assert f"Usage: cumulant {name}" in run_command(name, "--help").stdout


def test_help_and_oracle_import_only_what_they_need():
    source = """if True:
        import sys
        from cumulant.harness.cli import main
        main(["--help"], standalone_mode=False)
        assert not {"numpy", "mpmath", "rich"} & set(sys.modules)
        main(["oracle", "softplus", "1"], standalone_mode=False)
        assert not {"cumulant.harness.backends", "msgspec", "rich"} & set(sys.modules)
    """
    result = run_script(source)
    assert result.returncode == 0, result.stderr
