"""The Triton kernel of docs/kernels.md passes, and fails without its guard against inf - inf."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
GUARD = 'tl.where(new_maximum == float("-inf"), 0.0, new_maximum)'


@pytest.mark.framework("torch")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_kernel_passes_only_with_its_guard(device, tmp_path, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    for name in ("conftest.py", "triton_cross_entropy.py", "test_triton_cross_entropy.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    kernel, test = (
        (tmp_path / f"{prefix}triton_cross_entropy.py").read_text("utf-8")
        for prefix in ("", "test_")
    )
    assert GUARD in kernel
    (tmp_path / "unguarded.py").write_text(kernel.replace(GUARD, "new_maximum"), "utf-8")
    (tmp_path / "test_unguarded.py").write_text(test.replace("triton_cross_entropy", "unguarded"))

    command = [sys.executable, "-m", "pytest", "-q"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output, output
    assert "FAILED test_unguarded.py" in output
    assert "the value is not finite" in output
