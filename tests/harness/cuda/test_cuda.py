"""Each command finds a fault that occurs only on a GPU, and a CPU run leaves the GPU alone."""

import contextlib
import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.invocation import create_array
from cumulant.reports.schema.sweeps import FailureRange
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import read_results_files
from cumulant.reports.storage.speed_files import read_speed_files
from tests.harness.cuda import cuda_subjects
from tests.harness.support import run_cumulant, run_script

pytestmark = [pytest.mark.cuda, pytest.mark.parametrize("framework", ["torch", "jax"])]

SUBJECTS_PATH = Path(cuda_subjects.__file__)
ROOT = SUBJECTS_PATH.parents[3]
# The driver's context is what reserves GPU memory. Counting the devices does not create one.
CONTEXT_PROBE = """
import ctypes

def has_gpu_context():
    driver, flags, is_active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)

def softplus(x):
    assert not has_gpu_context(), "the GPU is initialized"
    from cumulant.stable.FRAMEWORK import softplus
    return softplus(x)

def test_cpu_audit():
    from cumulant.harness import assert_accurate
    assert_accurate(softplus, "softplus", framework="FRAMEWORK", at=[1.0, 100.0], order=1)
"""


def run_on_gpu(command, function, framework, output_directory, *options):
    selection = f"{SUBJECTS_PATH}:{function}", "--as", "softplus", "-f", framework
    return run_cumulant(
        command, *selection, "--device", "cuda", "--out", output_directory, *options
    )


def create_gpu_arrays(framework, *arrays):
    backend = load_backend(framework, "cuda")
    with backend.apply_settings(None):
        return tuple(create_array(backend, each, each.dtype.name) for each in arrays)


def test_check_finds_an_overflow(framework, tmp_path):
    options = "--dtype", "float32", "--order", 1, "--profile", "quick", "--jobs", 1
    run = run_on_gpu("check", "overflowing_softplus", framework, tmp_path, *options)
    assert run.returncode == 1, run.stdout + run.stderr
    (results,) = read_results_files([tmp_path])
    assert results.environment.device.startswith("cuda")
    assert Verdict.NONFINITE in {cell.verdict for cell in results.cells}


def test_audit_finds_an_overflow_only_on_the_gpu(framework):
    options = {"framework": framework, "order": 1, "profile": "quick"}
    assert (result := audit(cuda_subjects.softplus, "softplus", device="cuda", **options)), result
    assert audit(cuda_subjects.overflowing_softplus, "softplus", device="cpu", **options)
    result = audit(cuda_subjects.overflowing_softplus, "softplus", device="cuda", **options)
    assert result.findings[0].verdict is Verdict.NONFINITE
    assert "AssertionError" in run_script(result.findings[0].reproducer, cwd=ROOT).stderr


@pytest.mark.parametrize("shape", [(8, 100), (64, 50257)])
def test_audit_takes_the_device_of_the_example(framework, shape):
    generator = np.random.default_rng(0)
    label_dtype = np.int64 if framework == "torch" else np.int32
    logits = generator.standard_normal(shape, dtype=np.float32)
    labels = generator.integers(shape[1], size=shape[0], dtype=label_dtype)
    example = create_gpu_arrays(framework, logits, labels)
    assert (result := audit(cuda_subjects.compute_loss, args=example)), str(result)
    assert result.environment.device.startswith("cuda")
    unstable_loss = functools.partial(cuda_subjects.compute_loss, is_stable=False)
    result = audit(unstable_loss, reference=cuda_subjects.compute_loss, args=example)
    assert (result.ok, result.findings[0].verdict) == (False, Verdict.NONFINITE)


def test_sweep_finds_one_faulty_input(framework, tmp_path):
    options = "--range=0.5..2", "--order", 1, "--jobs", 2
    run = run_on_gpu("sweep", "softplus_with_one_fault", framework, tmp_path, *options)
    assert run.returncode == 1, run.stdout + run.stderr
    (results,) = read_results_files([tmp_path])
    x = cuda_subjects.FAULTY_INPUT
    assert [cell.sweep.stretches for cell in results.cells] == [
        [FailureRange(x, x, Verdict.WRONG, 1, 1)]
    ] * 2
    assert [cell.points for cell in results.cells] == [2**24 + 1] * 2


def test_bench_finds_a_wrong_result_and_measures_memory(framework, tmp_path):
    options = "--profile", "quick", "--size", "1e4,1e6"
    run = run_on_gpu("bench", "softplus_wrong_when_large", framework, tmp_path, *options)
    assert run.returncode == 0, run.stdout + run.stderr
    (speeds,) = read_speed_files([tmp_path])
    timings = {key.size: each for key, each in speeds.timings.items() if each.kind == "user"}
    assert [timings[size].verdict for size in (10**4, 10**6)] == ["accurate", "wrong"]
    for size, timing in timings.items():
        assert 8 * size <= timing.cost.peak_bytes < 200 * size  # at least the value and gradient


def test_tf32_is_off_during_a_check(framework):
    generator = np.random.default_rng(0)
    x, weights = (generator.standard_normal((64, 64), dtype=np.float32) for _ in range(2))
    example = create_gpu_arrays(framework, x, weights)
    backend, errors = load_backend(framework, "cuda"), []

    def record_product_error(y):
        product = backend.read_array(example[0] @ example[1])[0]
        errors.append(np.abs(product - x.astype(np.float64) @ weights).max())
        return cuda_subjects.softplus(y)

    with enable_tf32(framework):
        backend.read_array(record_product_error(example[0]))
        assert errors.pop() > 1e-3
        options = {"framework": framework, "device": "cuda", "at": [1.0], "order": 0}
        assert audit(record_product_error, "softplus", **options)
        assert 0 < max(errors) < 1e-4
        record_product_error(example[0])
        assert errors.pop() > 1e-3


@pytest.mark.parametrize("interface", ["command", "pytest", "audit"])
def test_cpu_run_does_not_initialize_the_gpu(framework, interface, tmp_path, monkeypatch):
    if framework == "jax" and interface != "command":
        # JAX initializes all its platforms at once, so the caller's process must exclude the GPU.
        monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    (tmp_path / "test_probe.py").write_text(CONTEXT_PROBE.replace("FRAMEWORK", framework))
    if interface == "command":
        options = "--as", "softplus", "-f", framework, "--at", 1, "--dtype", "float32"
        run = run_cumulant("check", "test_probe.py:softplus", *options, cwd=tmp_path)
    elif interface == "pytest":
        command = [sys.executable, "-m", "pytest", "--cumulant-framework", framework]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    else:
        run = run_script("import test_probe; test_probe.test_cpu_audit()", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr


def test_probe_detects_an_initialized_gpu(framework):
    source = f"from cumulant.harness.backends import load_backend\n{CONTEXT_PROBE}"
    run = run_script(f"{source}load_backend({framework!r}, 'cuda'); print(has_gpu_context())")
    assert run.stdout.strip() == "True", run.stderr


@contextlib.contextmanager
def enable_tf32(framework):
    module = load_backend(framework, "cuda").namespace[framework]
    if framework == "jax":
        with module.default_matmul_precision("tensorfloat32"):
            yield
        return
    module.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        module.set_float32_matmul_precision("highest")
