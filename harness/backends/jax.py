"""The backend for JAX."""

import contextlib
import gc
import os
from collections.abc import Iterator, Sequence
from typing import ClassVar

from cumulant.harness.backends.base import Backend, create_vocabulary
from cumulant.harness.backends.jax_compilation import MAX_SHARED_EXECUTABLES, share_executables
from cumulant.harness.core.modes import COMMON_MODES, Mode
from cumulant.reference.core.formats import FloatFormat

# Eager JAX compiles each primitive for each shape, and caches about 2 MB for each.
_MAX_EXECUTABLES = MAX_SHARED_EXECUTABLES + 500
_MATMUL_PRECISION = "float32"  # the same as "highest", which JAX 0.4 does not accept
# Eager JAX compiles a jitted function's derivative again for each set of variables, and this one
# takes 5 s each time. Other functions round differently if all their variables are differentiated.
_JOINTLY_DIFFERENTIATED = "jax.scipy.special.betaln("


class JaxBackend(Backend):
    name = "jax"
    imports = "import jax\nimport jax.numpy as jnp"
    packages = ("jax", "jaxlib")
    install_command = "pip install jax"
    companions: ClassVar = {"numpyro": "import numpyro.distributions", "optax": "import optax"}
    modes = COMMON_MODES
    worker_environment: ClassVar = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",  # source locations slow each compilation
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    copy_template = "jnp.copy({})"
    in_place_errors = "has been deleted|buffer has been deleted or donated"
    missing_derivative_errors = (
        "^NotImplementedError|to a custom_vjp function|do(es)? not support (JVP|transpose)"
        "|cannot be differentiated|Reverse-mode differentiation does not work"
        "|Linearization failed to produce known values"
    )
    vocabulary = create_vocabulary(
        "jnp",
        "exp log sum max maximum zeros_like expand_dims squeeze broadcast_to tile concatenate",
        inv="jnp.linalg.inv",
        det="jnp.linalg.det",
        erf="jax.lax.erf",
        lgamma="jax.lax.lgamma",
        constant="jax.lax.stop_gradient",
        count="jnp.count_nonzero",
        argmax="jnp.argmax",
        reshape="jnp.reshape",
    )
    generators: ClassVar = {
        name: (
            f"jax.random.{name}",
            f"noise = jax.random.{name}(jax.random.PRNGKey(seed), shape, z.dtype)",
        )
        for name in ("gumbel", "exponential")
    }

    @classmethod
    def get_worker_environment(cls, device: str) -> dict[str, str]:
        # An executable loads from this cache six times faster than it compiles. The cache holds
        # machine code, so it outlives the run only in a directory that the user chose.
        directory = os.environ.get("CUMULANT_JAX_CACHE_DIR") or "{scratch}/compiled"
        return super().get_worker_environment(device) | {"JAX_COMPILATION_CACHE_DIR": directory}

    @classmethod
    def generate_symmetric_matrices(cls, triangles: str) -> str:
        return f"{triangles}[:, jnp.array(places)]"

    def generate_array(self, data: str, dtype: str) -> str:
        return f"jnp.array({data}, dtype=jnp.{dtype})"

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        if mode.is_forward:
            return f"return jax.jvp(lambda {variable}: {call}, ({variable},), ({seed},))[1]"
        return _generate_pullback(call, [variable], 0, seed)

    def generate_joint_derivative(
        self, mode: Mode, code: str, call: str, variables: Sequence[str], index: int, seed: str
    ) -> str | None:
        is_joint = mode is Mode.REVERSE and _JOINTLY_DIFFERENTIATED in code
        return _generate_pullback(call, variables, index, seed) if is_joint else None

    def generate_decorator(self, mode: Mode) -> str:
        return "@jax.jit"

    def find_compiler_override(self) -> str | None:
        is_disabled = self.namespace["jax"].config.jax_disable_jit
        return "jax.disable_jit() or JAX_DISABLE_JIT" if is_disabled else None

    @contextlib.contextmanager
    def _apply_framework_settings(self, dtype: FloatFormat | None) -> Iterator[None]:
        jax = self.namespace["jax"]
        with contextlib.ExitStack() as stack:
            stack.enter_context(jax.default_device(jax.devices(self.device)[0]))
            stack.enter_context(jax.default_matmul_precision(_MATMUL_PRECISION))
            if dtype and dtype.bits == 64:  # otherwise JAX silently computes in float32
                module = jax if hasattr(jax, "enable_x64") else jax.experimental
                stack.enter_context(module.enable_x64(True))
            if self.device == "cpu":
                stack.enter_context(share_executables())
            yield

    def clear_caches(self) -> None:
        jax = self.namespace["jax"]
        if len(jax.devices(self.device)[0].client.live_executables()) > _MAX_EXECUTABLES:
            jax.clear_caches()
            gc.collect()

    def generate_setup(self, dtype: FloatFormat) -> list[str]:
        lines = ['jax.config.update("jax_enable_x64", True)'] if dtype.bits == 64 else []
        if self.device == "cpu":
            return [*lines, 'jax.config.update("jax_platforms", "cpu")']
        return [
            *lines,
            f'jax.config.update("jax_default_device", jax.devices("{self.device}")[0])',
            f'jax.config.update("jax_default_matmul_precision", "{_MATMUL_PRECISION}")',
        ]


def _generate_pullback(call: str, variables: Sequence[str], index: int, seed: str) -> str:
    """Return a body that returns the cotangent of `variables[index]` in `call` for `seed`."""
    names = ", ".join(variables)
    return (
        f"out, pullback = jax.vjp(lambda {names}: {call}, {names})\n"
        f"return pullback({seed}.astype(out.dtype))[{index}]"
    )
