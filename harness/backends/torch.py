"""The backend for PyTorch."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from cumulant.harness.backends.base import MATMUL_PRECISION, Backend, create_vocabulary
from cumulant.harness.core.modes import COMMON_MODES, Mode
from cumulant.reference.core.formats import FloatFormat

# Each shape is a compilation. Past its limit of 8, torch raises or falls back to eager execution.
_RECOMPILE_LIMIT = 1 << 16


class TorchBackend(Backend):
    name = "torch"
    imports = "import torch"
    packages = ("torch",)
    install_command = "pip install torch"
    modes = COMMON_MODES
    has_views = True
    worker_environment: ClassVar = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    copy_template = "{}.clone()"
    in_place_errors = (
        "leaf Variable that requires grad is being used in an in-place|of the written-to tensor"
        "|would mutate a captured Tensor"
    )
    missing_derivative_errors = (
        "^NotImplementedError|You must implement (the|either)|derivative for .* is not implemented"
        "|once_differentiable|support double backward|must override the setup_context"
        "|no autograd formula was registered"
    )
    vocabulary = create_vocabulary(
        "torch",
        "exp log erf lgamma sum maximum zeros_like squeeze stack broadcast_to tile",
        expand_dims="torch.unsqueeze",
        inv="torch.linalg.inv",
        det="torch.linalg.det",
        max="torch.amax",
        concatenate="torch.cat",
        constant="torch.detach",
        count="torch.count_nonzero",
        argmax="torch.argmax",
        reshape="torch.reshape",
    )
    generators: ClassVar = {
        # torch.distributions takes no generator, so the global state is saved and restored.
        "gumbel": (
            "torch.distributions.Gumbel",
            "with torch.random.fork_rng([z.device] if z.is_cuda else []):\n"
            "    (torch.cuda if z.is_cuda else torch.default_generator).manual_seed(seed)\n"
            "    noise = torch.distributions.Gumbel(z.new_zeros(()), 1.0).sample(shape)",
        ),
        "exponential": (
            "torch.Tensor.exponential_",
            "generator = torch.Generator(z.device).manual_seed(seed); "
            "noise = z.new_empty(shape).exponential_(generator=generator)",
        ),
    }

    def generate_array(self, data: str, dtype: str) -> str:
        return f'torch.tensor({data}, dtype=torch.{dtype}, device="{self.device}")'

    def generate_scalar(self, entry: str) -> str:
        return f"{entry}.item()"

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        if mode.is_forward:
            return f"return torch.func.jvp(lambda {variable}: {call}, ({variable},), ({seed},))[1]"
        if mode.compiler:  # torch.compile supports nested transforms, but no double backward
            return f"return torch.func.vjp(lambda {variable}: {call}, {variable})[1]({seed})[0]"
        return (
            f"{variable}.requires_grad_()\n"
            f"out = {call}\n"
            f"if not out.requires_grad:\n"
            f"    return torch.zeros_like({variable})\n"
            f"return torch.autograd.grad(out, {variable}, {seed}, create_graph={not is_outermost}, "
            f"materialize_grads=True)[0]"
        )

    def generate_decorator(self, mode: Mode) -> str:
        # Without fullgraph, code that fails to compile would silently run eagerly.
        return "@torch.compile(fullgraph=True, dynamic=False)"

    def find_compiler_override(self) -> str | None:
        torch = self.namespace["torch"]
        dynamo = torch._dynamo
        stance = getattr(dynamo.eval_frame, "_stance", None)  # since torch 2.6, with no getter
        if stance and (stance.stance not in ("default", "fail_on_recompile") or stance.backend):
            return f'torch.compiler.set_stance("{stance.stance}", force_backend={stance.backend!r})'
        probe = torch.compile(lambda x: x + dynamo.is_compiling(), backend="eager")
        if not dynamo.config.disable and probe(torch.zeros(1, device="cpu")).item():
            return None
        return "TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE or another setting of TorchDynamo"

    def get_fallback(self, mode: Mode, error_summary: str) -> Backend | None:
        is_refused = mode is Mode.FORWARD and "must override the setup_context" in error_summary
        return self._dual_tensor_backend if is_refused else None

    @functools.cached_property
    def _dual_tensor_backend(self) -> Backend:
        return _DualTensorBackend(self.device)

    def find_first_order_node(
        self, function: Callable[..., Any], arrays: Sequence[Any], is_variable: Sequence[bool]
    ) -> str | None:
        torch = self.namespace["torch"]
        leaves = [x.requires_grad_(flag) for x, flag in zip(arrays, is_variable, strict=True)]
        output = function(*(leaf.clone() for leaf in leaves))
        if "CompiledFunctionBackward" in _collect_node_names([output]):
            return "torch.compile does not support double backward"
        # Unless the upstream gradient requires grad, once_differentiable leaves no node.
        upstream = torch.ones_like(output, requires_grad=True)
        variables = [leaf for leaf in leaves if leaf.requires_grad]
        with contextlib.suppress(RuntimeError):
            gradients = torch.autograd.grad(
                output, variables, upstream, create_graph=True, materialize_grads=True
            )
            if "torch::autograd::Error" in _collect_node_names(gradients):
                return "Its backward is marked with @once_differentiable"
        return None

    @contextlib.contextmanager
    def _apply_framework_settings(self, dtype: FloatFormat | None) -> Iterator[None]:
        torch = self.namespace["torch"]
        saved: list[Callable[[], None]] = []  # cheaper than an ExitStack, and this runs per call
        try:
            _fix_matmul_precision(torch, saved)
            if dynamo := sys.modules.get("torch._dynamo"):  # which is slow to import
                for name in ("cache_size_limit", "accumulated_cache_size_limit"):
                    if hasattr(dynamo.config, name):
                        saved.append(_save_attribute(dynamo.config, name))
                        setattr(dynamo.config, name, _RECOMPILE_LIMIT)
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            for restore_setting in reversed(saved):
                restore_setting()

    def generate_setup(self, dtype: FloatFormat) -> list[str]:
        return [] if self.device == "cpu" else ["torch.backends.cudnn.allow_tf32 = False"]

    def read_array(self, result: Any) -> tuple[NDArray[Any], str]:
        if not isinstance(result, self.namespace["torch"].Tensor):
            return super().read_array(result)
        dtype = str(result.dtype).removeprefix("torch.")
        result = result.detach().cpu()
        return (result.float() if dtype == "bfloat16" else result).numpy(force=True), dtype


class _DualTensorBackend(TorchBackend):
    """Forward mode for an `autograd.Function` without `setup_context`, to order 1 only."""

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        return (
            f"with torch.autograd.forward_ad.dual_level():\n"
            f"    {variable} = torch.autograd.forward_ad.make_dual({variable}, {seed})\n"
            f"    out = torch.autograd.forward_ad.unpack_dual({call})\n"
            f"return torch.zeros_like(out.primal) if out.tangent is None else out.tangent"
        )


def _collect_node_names(tensors: Sequence[Any]) -> set[str]:
    """Return the names of the nodes in the autograd graph of `tensors`."""
    nodes, pending = set(), [tensor.grad_fn for tensor in tensors]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {node.name() for node in nodes}


def _save_attribute(owner: Any, name: str) -> Callable[[], None]:
    """Return a function that restores the attribute `name` of `owner` to its current value."""
    return functools.partial(setattr, owner, name, getattr(owner, name))


def _fix_matmul_precision(torch: Any, saved: list[Callable[[], None]]) -> None:
    """Compute float32 products and convolutions in float32.

    Appends to `saved` the functions that restore the settings, when called in reverse order.
    """
    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    # torch 2.9 added a setting for each kernel. Its older getters raise where the two disagree.
    kernels = (
        [cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv] if hasattr(cudnn, "conv") else []
    )
    saved += [_save_attribute(kernel, "fp32_precision") for kernel in kernels]
    with contextlib.suppress(RuntimeError):
        precision = torch.get_float32_matmul_precision()
        saved.append(functools.partial(torch.set_float32_matmul_precision, precision))
    torch.set_float32_matmul_precision(MATMUL_PRECISION)
    with contextlib.suppress(RuntimeError):
        saved.append(_save_attribute(cudnn, "allow_tf32"))
        cudnn.allow_tf32 = False
    for kernel in kernels:
        kernel.fp32_precision = "ieee"
