"""Describes the software and the hardware of a run, for its results file."""

import functools
import platform
import re
from pathlib import Path

from cumulant.harness.backends.base import MATMUL_PRECISION, Backend
from cumulant.harness.inputs.fixed import SEED
from cumulant.reports.schema.results import Environment


def get_environment(backend: Backend) -> Environment:
    """Return the environment in which `backend` computes."""
    return Environment(
        framework=backend.name,
        versions=backend.versions,
        device=backend.device,
        cpu=_get_cpu_description(),
        platform=f"{platform.system()} {platform.machine()}",
        seed=SEED,
        matmul_precision=MATMUL_PRECISION,
    )


@functools.cache
def _get_cpu_description() -> str:
    """Return the CPU model and its widest vector extension, which selects a library's kernels."""
    path = Path("/proc/cpuinfo")
    cpuinfo = path.read_text() if path.exists() else ""
    match = re.search(r"model name\s*: (.+)", cpuinfo)
    model = match[1] if match else platform.processor() or platform.machine()
    extensions = [flag for flag in ("avx512f", "avx2", "sve", "asimd") if f" {flag} " in cpuinfo]
    return ", ".join([model, *extensions[:1]])
