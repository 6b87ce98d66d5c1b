"""The backend for NumPy with SciPy, which computes values only."""

import importlib
from typing import ClassVar

from cumulant.harness.backends.base import Backend, UnavailableError, create_vocabulary
from cumulant.harness.core.modes import Mode

_NOISE_PREFIX = "noise = np.random.default_rng(seed)"


class NumPyBackend(Backend):
    name = "numpy"
    # SciPy loads a submodule on first use. Importing them here would double a worker's start-up.
    imports = "import numpy as np\nimport scipy"
    packages = ("scipy", "numpy")
    install_command = "pip install numpy scipy"
    max_order = 0
    has_views = True
    vocabulary = create_vocabulary(
        "np",
        "exp log sum max maximum zeros_like expand_dims squeeze stack broadcast_to tile",
        concatenate="np.concatenate",
        inv="np.linalg.inv",
        det="np.linalg.det",
        erf="scipy.special.erf",
        lgamma="scipy.special.gammaln",
        constant="np.asarray",
        count="np.count_nonzero",
        argmax="np.argmax",
        reshape="np.reshape",
    )
    generators: ClassVar = {
        "gumbel": (
            "np.random.Generator.gumbel",
            f"{_NOISE_PREFIX}.gumbel(size=shape).astype(z.dtype)",
        ),
        "exponential": (
            "np.random.Generator.standard_exponential",
            f"{_NOISE_PREFIX}.standard_exponential(shape, z.dtype)",
        ),
    }

    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise UnavailableError(f"numpy cannot use {device}: it runs only on the cpu")
        super().__init__(device)

    def generate_array(self, data: str, dtype: str) -> str:
        if dtype == "bfloat16":
            importlib.import_module("ml_dtypes")  # registers that dtype with NumPy
        return f'np.array({data}, dtype="{dtype}")'

    def generate_derivative(
        self, mode: Mode, call: str, variable: str, seed: str, *, is_outermost: bool = False
    ) -> str:
        raise NotImplementedError("numpy has no autodiff")
