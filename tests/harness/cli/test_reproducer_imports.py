"""A reproducer imports the user's function from any directory, whatever its file is called."""

import sys

import pytest

from cumulant.harness import audit
from cumulant.harness.codegen.imports import generate_subject_import
from cumulant.harness.planning.user_code import load_function
from tests.harness.support import run_script

SOURCE = """
from {neighbour} import OFFSET

def shift(x):
    return x + OFFSET

class Shift:
    def __call__(self, x):
        return shift(x)

anonymous = lambda x: shift(x)
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Return a function that writes SOURCE and a neighbouring module, and returns the path."""

    def write_file(relative_path):
        path = tmp_path / 'it\'s a "project"' / relative_path
        path.parent.mkdir(parents=True)
        is_in_package = "/" in relative_path
        if is_in_package:
            path.with_name("__init__.py").touch()
        path.with_name("offsets.py").write_text("OFFSET = 7")
        path.write_text(SOURCE.format(neighbour=".offsets" if is_in_package else "offsets"))
        return path

    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield write_file
    for name, module in sys.modules.copy().items():
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("relative_path", "attribute"),
    [
        ("plain_losses.py", "shift"),
        ("plain_losses.py", "Shift"),
        ("plain_losses.py", "anonymous"),
        ("fused-loss.py", "shift"),
        ("my losses.py", "SHIFT"),
        ('o\'brien "2".py', "shift"),
        ("lambda.py", "shift"),
        ("01_löss.py", "shift"),
        ("loss.v2.py", "shift"),
        ("types.py", "shift"),
        ("kernels/fused-loss.py", "shift"),
        ("my kernels/losses.py", "Shift"),
        ("kernels/__init__.py", "shift"),
    ],
)
def test_import_lines_run_in_another_directory(write_module, tmp_path, relative_path, attribute):
    function = load_function(f"{write_module(relative_path)}:{attribute}")
    source = "\n".join([*generate_subject_import(function), "print(subject(1))"])
    result = run_script(source, cwd=tmp_path)
    assert result.stdout == "8\n", result.stderr


def test_reproducer_fails_on_its_assertion_in_another_directory(write_module, tmp_path):
    function = load_function(f"{write_module('fused-loss.py')}:shift")
    (finding,) = audit(function, "softplus", framework="numpy", at=[0]).findings
    assert "AssertionError: expected 0.693" in run_script(finding.reproducer, cwd=tmp_path).stderr


def test_installed_function_needs_no_path():
    assert generate_subject_import(pytest.approx)[:-1] == []
