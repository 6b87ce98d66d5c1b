"""The command line and pytest handle side effects and global settings as `audit` does."""

import pytest

from cumulant.harness import assert_accurate
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import run_cumulant

NUMPY_MODULE = """
import os

import numpy as np
from mpmath import mp

from cumulant.reference import define

buffers = {}


def overwrite(x):
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "-1"
    output = np.reciprocal(x, out=buffers.setdefault(x.shape, np.empty_like(x)))
    x[...] = 0
    return output


@define()
def reciprocal(x):
    return 1 / x
"""
TORCH_MODULE = """
import torch

torch.set_flush_denormal(True)
torch.compiler.set_stance("force_eager")


def logit(x):
    return torch.logit(x)
"""


def run_check(directory, source, function, operation, *options):
    (directory / "subject.py").write_text(source)
    arguments = [f"subject.py:{function}", "--as", operation, "--jobs", 1, "--out", "results"]
    process = run_cumulant("check", *arguments, *options, cwd=directory)
    return process, read_results_files([directory / "results"])[0].cells


def test_check_reports_side_effects_and_unjudged_inputs(tmp_path):
    options = ["-f", "numpy", "--dtype", "float32", "--at", 0, "--at", 2, "--at", 3]
    process, _ = run_check(tmp_path, NUMPY_MODULE, "overwrite", "subject.py:reciprocal", *options)
    assert process.returncode == 3  # a crashed cell
    for message in ("overwrites its input x", "reused buffer", "1 input(s) not judged"):
        assert message in process.stdout


@pytest.mark.framework("torch")
def test_check_handles_settings_that_the_module_changes_on_import(tmp_path):
    options = ["-f", "torch", "--dtype", "float64", "--at", 1e-310, "--order", 0]
    options += ["--mode", "reverse,reverse-compiled"]
    _, cells = run_check(tmp_path, TORCH_MODULE, "logit", "logit", *options)
    verdicts = {cell.mode: cell.verdict for cell in cells}
    assert verdicts == {"reverse": "accurate", "reverse-compiled": "unsupported"}


def test_assert_accurate_fails_for_an_overwritten_input():
    import scipy.special

    with pytest.raises(AssertionError, match="overwrites its input x"):
        assert_accurate(
            lambda x: scipy.special.expit(x, out=x), "sigmoid", framework="numpy", at=[1]
        )
