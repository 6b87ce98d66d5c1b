"""The caller's global settings neither change a verdict nor are changed by a check."""

import contextlib

import pytest

from cumulant.harness import audit
from cumulant.harness.backends import BACKENDS, find_device, load_backend
from cumulant.harness.engine.environment import get_environment
from cumulant.reference import evaluate
from cumulant.reference.core.subnormals import is_flushing_subnormals
from tests.harness.support import FRAMEWORKS

requires_torch = pytest.mark.framework("torch")


@contextlib.contextmanager
def disable_compilation(method):
    if method == "disable_jit":
        import jax

        with jax.disable_jit():
            yield
    elif method == "run_functions_eagerly":
        import tensorflow as tf

        tf.config.run_functions_eagerly(True)
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(False)
    elif method == "TORCHDYNAMO_DISABLE":
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv(method, "1")
            yield
    elif method == "TORCH_COMPILE_DISABLE":
        import torch._dynamo

        with torch._dynamo.config.patch(disable=True):  # which that variable sets on import
            yield
    else:
        import torch

        stance = {"force_backend": "eager"} if method == "force_backend" else {"stance": method}
        with torch.compiler.set_stance(**stance):
            yield


@pytest.mark.parametrize(
    ("framework", "method"),
    [
        ("torch", "TORCHDYNAMO_DISABLE"),
        ("torch", "TORCH_COMPILE_DISABLE"),
        ("torch", "force_eager"),
        ("torch", "eager_on_recompile"),
        ("torch", "force_backend"),
        ("jax", "disable_jit"),
        ("tensorflow", "run_functions_eagerly"),
    ],
)
def test_compiled_mode_is_unsupported_while_compilation_is_disabled(framework, method):
    backend = load_backend(framework)
    lgamma = eval(backend.vocabulary["lgamma"], backend.namespace)
    options = {"framework": framework, "at": [5.5], "order": 0}
    assert backend.find_compiler_override() is None
    with disable_compilation(method):
        result = audit(lgamma, "lgamma", mode="reverse-compiled", **options)
        assert audit(lgamma, "lgamma", **options).ok
    (cell,) = result.cells
    assert cell.verdict == "unsupported"
    assert method in cell.reason
    assert backend.find_compiler_override() is None


@requires_torch
def test_ten_vector_lengths_do_not_reach_the_recompile_limit():
    import torch

    function = torch.compile(
        lambda z: z.logsumexp(-1), backend="eager", fullgraph=True, dynamic=False
    )
    limit = torch._dynamo.config.cache_size_limit
    points = [[0.5] * length for length in range(2, 12)]
    assert audit(function, "logsumexp", framework="torch", at=points, order=0).ok
    assert torch._dynamo.config.cache_size_limit == limit


@requires_torch
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flush_denormal_in_the_caller_changes_no_cell(dtype):
    import torch

    def get_cells():
        options = {"framework": "torch", "dtype": dtype, "order": 1, "profile": "quick"}
        return audit(torch.logit, "logit", **options).cells

    assert torch.set_flush_denormal(True)
    try:
        actual = get_cells()
        exact_value = evaluate("logit", 5e-324)
        assert is_flushing_subnormals()
    finally:
        torch.set_flush_denormal(False)
    assert exact_value == evaluate("logit", 5e-324)
    assert "subnormal" in {cell.regime for cell in actual}
    assert repr(actual) == repr(get_cells())


@requires_torch
def test_flush_denormal_in_the_subject_ends_with_its_call():
    import torch

    def enable_flushing(x):
        torch.set_flush_denormal(True)
        return x.logit()

    result = audit(
        enable_flushing, "logit", framework="torch", dtype="float64", at=[1e-310], order=0
    )
    assert not is_flushing_subnormals()
    assert [(finding.verdict, finding.arguments) for finding in result.findings] == [
        ("nonfinite", (1e-310,))
    ]


@requires_torch
@pytest.mark.parametrize("interface", ["global", "kernel", "none"])
def test_torch_matmul_precision_is_fixed_and_restored(interface):
    import torch

    kernels = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv]
    defaults, observed = [kernel.fp32_precision for kernel in kernels], set()

    def record_precision(x):
        observed.update(kernel.fp32_precision for kernel in kernels)
        observed.add(torch.get_float32_matmul_precision())
        return x.lgamma()

    try:
        if interface == "global":
            torch.set_float32_matmul_precision("medium")
        elif interface == "kernel":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        expected = [kernel.fp32_precision for kernel in kernels]
        assert audit(record_precision, "lgamma", framework="torch", at=[5.5], order=0).ok
        assert [kernel.fp32_precision for kernel in kernels] == expected
        assert interface != "global" or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        for kernel, precision in zip(kernels, defaults, strict=True):
            kernel.fp32_precision = precision
    assert observed == {"ieee", "highest"}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.framework("jax")
def test_jax_matmul_precision_is_fixed_and_restored():
    import jax

    with jax.default_matmul_precision("bfloat16"):
        with load_backend("jax").apply_settings(None):
            assert jax.config.jax_default_matmul_precision == "float32"
        assert jax.config.jax_default_matmul_precision == "bfloat16"


@pytest.mark.framework("tensorflow")
def test_tensorflow_tf32_is_disabled_and_restored():
    import tensorflow as tf

    with load_backend("tensorflow").apply_settings(None):
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_environment_records_the_matmul_precision():
    assert get_environment(load_backend("numpy")).matmul_precision == "highest"


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_only_a_cpu_worker_has_its_gpus_hidden(name):
    assert BACKENDS[name].get_worker_environment("cpu")["CUDA_VISIBLE_DEVICES"] == "-1"
    assert "CUDA_VISIBLE_DEVICES" not in BACKENDS[name].get_worker_environment("cuda")


def test_gpu_is_an_alias_of_cuda():
    assert [find_device(name) for name in (" GPU", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_companion_version_comes_from_the_distribution_that_provides_it(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "companion_nightly-0.26.dev1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: companion-nightly\nVersion: 0.26.dev1\n")
    (metadata_directory / "RECORD").write_text("companion_module.py,,\n")
    (tmp_path / "companion_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    companions = {"companion_module": "import companion_module"}
    backend = type("CompanionBackend", (BACKENDS["numpy"],), {"companions": companions})("cpu")
    assert backend.versions["companion_module"] == "0.26.dev1"
