"""The backend for TensorFlow."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend, create_vocabulary
from cumulant.harness.core.modes import Mode
from cumulant.reference.core.formats import FloatFormat


class TensorFlowBackend(Backend):
    name = "tensorflow"
    imports = "import tensorflow as tf"
    packages = ("tensorflow",)
    install_command = 'pip install tensorflow "numpy<2.6"'
    companions: ClassVar = {"tensorflow_probability": "import tensorflow_probability as tfp"}
    modes = tuple(Mode)
    worker_environment: ClassVar = {
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    copy_template = "tf.identity({})"
    missing_derivative_errors = (
        "^NotImplementedError|No gradient defined|gradient registry has no entry"
        "|Gradient explicitly disabled"
    )
    vocabulary = create_vocabulary(
        "tf",
        "exp maximum zeros_like expand_dims squeeze broadcast_to tile",
        log="tf.math.log",
        inv="tf.linalg.inv",
        det="tf.linalg.det",
        erf="tf.math.erf",
        lgamma="tf.math.lgamma",
        sum="tf.reduce_sum",
        max="tf.reduce_max",
        concatenate="tf.concat",
        constant="tf.stop_gradient",
        count="tf.math.count_nonzero",
        argmax="tf.argmax",
        reshape="tf.reshape",
    )
    generators: ClassVar = {
        "gumbel": (
            "tf.random.stateless_uniform",
            "noise = tf.random.stateless_uniform(shape, (seed, 0), dtype=z.dtype); "
            "noise = -tf.math.log(-tf.math.log(noise))",
        ),
        "exponential": (
            "tf.random.stateless_gamma",
            "noise = tf.random.stateless_gamma(shape, (seed, 0), alpha=1.0, dtype=z.dtype)",
        ),
    }

    @property
    def _device_type(self) -> str:
        return "CPU" if self.device == "cpu" else "GPU"

    @classmethod
    def generate_symmetric_matrices(cls, triangles: str) -> str:
        return f"tf.gather({triangles}, places, axis=1)"

    def generate_array(self, data: str, dtype: str) -> str:
        return f"tf.constant({data}, dtype=tf.{dtype})"

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        if mode.is_forward:
            return (
                f"with tf.autodiff.ForwardAccumulator({variable}, {seed}) as accumulator:\n"
                f"    out = {call}\n"
                f'return accumulator.jvp(out, unconnected_gradients="zero")'
            )
        return (
            f"with tf.GradientTape() as tape:\n"
            f"    tape.watch({variable})\n"
            f"    out = {call}\n"
            f"{seed} = tf.cast({seed}, out.dtype)\n"
            f"return tf.convert_to_tensor(tape.gradient(out, {variable}, {seed}, "
            f'unconnected_gradients="zero"))'
        )

    def generate_decorator(self, mode: Mode) -> str:
        # AutoGraph needs a function's file, and these functions have none.
        return f"@tf.function(autograph=False, jit_compile={mode.compiler == 'xla'})"

    def find_compiler_override(self) -> str | None:
        is_eager = self.namespace["tf"].config.functions_run_eagerly()
        return "tf.config.run_functions_eagerly(True)" if is_eager else None

    @contextlib.contextmanager
    def _apply_framework_settings(self, dtype: FloatFormat | None) -> Iterator[None]:
        tf = self.namespace["tf"]
        is_tf32_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            with tf.device(self._device_type):
                yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(is_tf32_enabled)

    def generate_setup(self, dtype: FloatFormat) -> list[str]:
        if self.device == "cpu":
            return ['tf.device("CPU").__enter__()']
        return ["tf.config.experimental.enable_tensor_float_32_execution(False)"]

    def read_array(self, result: Any) -> tuple[NDArray[Any], str]:
        # TensorFlow silently falls back to the CPU.
        if self._device_type == "GPU" and "GPU" not in result.backing_device:
            raise RuntimeError("TensorFlow placed the result on the CPU")
        return super().read_array(result)
