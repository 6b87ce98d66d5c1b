"""Programs that differ only in their names share an executable, and no others do."""

import numpy as np
import pytest

from cumulant.harness.backends import load_backend
from cumulant.harness.backends.jax_compilation import remove_names


def format_module(name="jit_f", callee="@g", result="result", kernel="lgamma", config="@a"):
    return f"""module @{name} {{
  func.func public @main(%x: tensor<f32>) -> (tensor<f32> {{jax.result_info = "{result}"}}) {{
    %0 = call {callee}(%x)
    %1 = stablehlo.custom_call @{kernel}(%0) {{backend_config = "{config}"}}
  }}
  func.func private {callee}(%x: tensor<f32>)
}}"""


def test_only_names_are_removed():
    expected = remove_names(format_module())
    assert remove_names(format_module("jit_h", '@"<lambda>"', "result[0]")) == expected
    assert remove_names(format_module(kernel="digamma")) != expected
    assert remove_names(format_module(config="@b")) != expected


def call_under_new_name(function, name, x):
    import jax

    function.__name__ = name
    with load_backend("jax").apply_settings(None):
        return np.asarray(jax.jit(function)(x))


@pytest.mark.framework("jax")
def test_equal_programs_compile_once():
    import jax

    client, x = jax.devices("cpu")[0].client, np.ones(37, np.float32)
    original = jax._src.compiler.compile_or_get_cached
    assert (call_under_new_name(lambda x: x * 3, "first", x) == 3).all()
    executables = client.live_executables()
    assert (call_under_new_name(lambda x: x * 3, "second", x) == 3).all()
    assert len(client.live_executables()) == len(executables)
    assert (call_under_new_name(lambda x: x * 5, "first", x) == 5).all()
    assert jax._src.compiler.compile_or_get_cached is original


@pytest.mark.framework("jax")
def test_large_constants_and_callbacks_distinguish_programs():
    import jax

    x = np.zeros(5000, np.float32)
    for step in (1, 2):
        constant = np.arange(len(x), dtype=np.float32) * step

        def call_host(x, step=step):
            return jax.pure_callback(lambda x: np.asarray(x) + step, x, x)

        assert (call_under_new_name(lambda x, c=constant: x + c, "add", x) == constant).all()
        assert (call_under_new_name(call_host, "callback", x) == step).all()
