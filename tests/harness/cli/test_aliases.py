"""Aliases of dtypes and operations, through each interface."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.planning.settings import load_settings, resolve_names
from cumulant.reference import OPERATIONS, evaluate, find_operation
from cumulant.reference.core.names import InputError


@pytest.mark.parametrize(
    ("expected", "aliases"),
    [
        ("float64", ["fp64", "double", " F64", float, np.double, np.dtype("f8"), "torch.double"]),
        ("float32", ["FP32", "single", np.float32, np.dtype("f4"), "np.float32", "torch.float"]),
        ("float16", ["fp16", "half", np.half, "tf.half"]),
        ("bfloat16", ["bf16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16), "jnp.bfloat16"]),
    ],
)
def test_dtype_aliases(tmp_path, expected, aliases):
    settings = load_settings(tmp_path)
    for alias in aliases:
        assert settings.apply_overrides(dtype=alias).dtype == (expected,)


@pytest.mark.parametrize("dtype", ["float", "int32", np.int32, "fp8", 32, ""])
def test_ambiguous_or_unsupported_dtype_is_rejected(dtype):
    with pytest.raises(InputError, match="unknown dtype"):
        resolve_names("dtype", dtype)


@pytest.mark.parametrize(
    ("framework", "module"), [("torch", "torch"), ("jax", "jnp"), ("tensorflow", "tf")]
)
def test_framework_dtype_objects(framework, module):
    names = ("float64", "float32", "float16", "bfloat16")
    namespace = load_backend(framework).namespace[module]
    assert resolve_names("dtype", [getattr(namespace, name) for name in names]) == names


@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        ("gammaln", "lgamma"),
        ("betaln", "log_beta"),
        (" Expit", "sigmoid"),
        ("log_expit", "log_sigmoid"),
        ("F.logsigmoid", "log_sigmoid"),
        ("jax.scipy.special.gammaln", "lgamma"),
        ("torch.nn.BCEWithLogitsLoss", "bce_with_logits"),
        ("LogSoftmax", "log_softmax"),
        ("log-sum-exp", "logsumexp"),
    ],
)
def test_operation_aliases(alias, expected):
    assert find_operation(alias) is OPERATIONS[expected]
    assert resolve_names("operation", f"{alias},{expected}") == (expected,)


@pytest.mark.parametrize("name", ["jax.nn.log1mexp", "sigmoid_cross_entropy_with_logits"])
def test_function_with_other_arguments_is_not_an_alias(name):
    with pytest.raises(InputError, match="Did you mean"):
        find_operation(name)


def test_aliases_in_python():
    assert evaluate("betaln", 1, 2) == evaluate("log_beta", 1, 2)
    result = audit(scipy.special.expit, "expit", framework="numpy", dtype="fp32, double", at=[1])
    assert result.ok
    assert [(cell.operation, cell.dtype) for cell in result.cells] == [
        ("sigmoid", "float32"),
        ("sigmoid", "float64"),
    ]


def test_aliases_in_commands_and_settings(run_command, tmp_path):
    assert run_command("oracle", "gammaln", "2").stdout == "0.0\n"
    assert run_command("list", "betaln").stdout.startswith("log_beta(a, b)")
    (tmp_path / "pyproject.toml").write_text("[tool.cumulant]\ndtype='bf16'\noperation=['psi']")
    settings = load_settings(tmp_path)
    assert (settings.dtype, settings.operation) == (("bfloat16",), ("digamma",))
