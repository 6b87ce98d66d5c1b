"""The backend for MXNet's NDArray interface."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from cumulant.harness.backends.base import Backend, create_vocabulary
from cumulant.harness.core.modes import Mode

_NOISE_TEMPLATE = (
    "mx.random.seed(seed); noise = mx.nd.random.{}(shape=shape, dtype=z.dtype, ctx=z.context)"
)


class MXNetBackend(Backend):
    name = "mxnet"
    imports = "import mxnet as mx"
    packages = ("mxnet",)
    install_command = (
        "pip install mxnet==1.9.1 numpy==1.23.5 (on Python 3.11, with libgomp and libquadmath)"
    )
    modes = (Mode.REVERSE,)
    # The default engine raises at some later read instead of at the call that failed.
    worker_environment: ClassVar = {"MXNET_ENGINE_TYPE": "NaiveEngine"}
    in_place_errors = "Inplace operations|Assigning to NDArrays that is already in a computational"
    missing_derivative_errors = "^NotImplementedError|is non-differentiable"
    vocabulary = create_vocabulary(
        "mx.nd",
        "exp log erf sum max maximum zeros_like expand_dims squeeze broadcast_to tile",
        inv="mx.nd.linalg.inverse",
        det="mx.nd.linalg.det",
        lgamma="mx.nd.gammaln",
        constant="mx.nd.stop_gradient",
        count="mx.nd.sum",
        argmax="mx.nd.argmax",
        reshape="mx.nd.reshape",
    )
    # MXNet has only global generators, and no way to save their state.
    generators: ClassVar = {
        "gumbel": (
            "mx.nd.random.uniform",
            f"{_NOISE_TEMPLATE.format('uniform')}; noise = -mx.nd.log(-mx.nd.log(noise))",
        ),
        "exponential": ("mx.nd.random.exponential", _NOISE_TEMPLATE.format("exponential")),
    }

    @classmethod
    def generate_symmetric_matrices(cls, triangles: str) -> str:
        return f"mx.nd.take({triangles}, mx.nd.array(places, ctx={triangles}.context), axis=1)"

    def generate_array(self, data: str, dtype: str) -> str:
        context = "" if self.device == "cpu" else ", ctx=mx.gpu()"
        return f'mx.nd.array({data}, dtype="{dtype}"{context})'

    def generate_concatenation(self, parts: str, axis: int) -> str:
        # Without the copy, log_softmax of the output of concat crashes MXNet 1.9.1.
        return f"mx.nd.concat(*{parts}, dim={axis}).copy()"

    def generate_scalar(self, entry: str) -> str:
        return f"float({entry}.asscalar())"

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        return (
            f"{variable}.attach_grad()\n"
            f"with mx.autograd.record():\n"
            f"    out = {call}\n"
            f"    {seed} = {seed}.astype(out.dtype, copy=False)\n"
            f"    return mx.autograd.grad(out, [{variable}], {seed}, create_graph=True)[0]"
        )

    def read_array(self, result: Any) -> tuple[NDArray[Any], str]:
        is_native = isinstance(result, self.namespace["mx"].nd.NDArray)
        return super().read_array(result.asnumpy() if is_native else result)
