"""The workloads of harness_speed.py. Each returns the number of inputs that it judged.

A `prepare_` function does the untimed start-up, which includes one run on another function.
"""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st
from mpmath import mp
from ulpwise import survey

from cumulant.harness import audit
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.inputs.fixed import get_fixed_batches

TimedWorkload: TypeAlias = Callable[[], int]

# By operation: ulpwise's name for it.
ULPWISE_NAMES = {
    **{name: name for name in ("softplus", "sigmoid", "logit", "log_ndtr", "lgamma", "digamma")},
    "log_sigmoid": "logsigmoid",
    "trigamma": "polygamma_1",
}
ULPWISE_DTYPES = {"float32": "f32", "float64": "f64"}
ROOT_MODULES = {"scipy": "scipy.special", "torch": "torch", "jax": "jax"}
EXAMPLE_COUNT = 2000

TORCH_FUNCTIONS = {
    "softplus": torch.nn.functional.softplus,
    "log_ndtr": torch.special.log_ndtr,
    "ndtr": torch.special.ndtr,
    "logsumexp": functools.partial(torch.logsumexp, dim=-1),
}
FORMULAS = {
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "ndtr": mp.ncdf,
}


def run_plain_test(name: str, example_count: int) -> int:
    """Test `name` to order 2 without Cumulant. A failure is recorded, so nothing is shrunk."""
    failures = {}

    @hypothesis.settings(max_examples=example_count, deadline=None, database=None, derandomize=True)
    @hypothesis.given(st.floats(-100, 100, width=32))
    def test_derivatives(number: float) -> None:
        x = torch.tensor(number, requires_grad=True)
        value = TORCH_FUNCTIONS[name](x)
        (gradient,) = torch.autograd.grad(value, x, create_graph=True)
        (hessian,) = torch.autograd.grad(gradient, x)
        with mp.workdps(30):
            failures[number.hex()] = [
                not mp.almosteq(actual.item(), mp.diff(FORMULAS[name], number, order), 2e-6, 1e-38)
                for order, actual in enumerate((value, gradient, hessian))
            ]

    test_derivatives()
    return len(failures)


def run_audit(name: str, **options: Any) -> int:
    """Audit torch's function for `name` with `options`."""
    return audit(TORCH_FUNCTIONS[name], name, framework="torch", **options).points


def prepare_plain_test(name: str) -> TimedWorkload:
    """Return the plain Hypothesis test of `name`."""
    run_plain_test("ndtr", 50)
    return lambda: run_plain_test(name, EXAMPLE_COUNT)


def prepare_fixed_audit(name: str, density_factor: int = 1) -> TimedWorkload:
    """Return the audit of `name` with `density_factor` times the default points in each band."""
    default = PROFILES["default"]
    PROFILES["denser"] = replace(default, density=default.density * density_factor)
    run_audit("ndtr", profile="quick")
    return lambda: run_audit(name, profile="denser")


def prepare_given_audit(name: str, point_count: int) -> TimedWorkload:
    """Return the audit of `name` at `point_count` random points."""
    shape = (point_count, 3) if name == "logsumexp" else (point_count,)
    points = np.random.default_rng(0).uniform(-100, 100, shape).tolist()
    run_audit("ndtr", at=[1.0])
    return lambda: run_audit(name, at=points)


def prepare_ulpwise(libraries: Sequence[str], point_count: int) -> TimedWorkload:
    """Return ulpwise's survey of `libraries` with `point_count` points for each function."""

    def run_survey(*names: str) -> int:
        results = survey.survey(libraries, list(ULPWISE_DTYPES.values()), point_count, names)
        return sum(result.n for result in results)

    run_survey("erf")
    return lambda: run_survey(*ULPWISE_NAMES.values())


def prepare_value_audits(libraries: Sequence[str]) -> TimedWorkload:
    """Return order-0 audits of the functions that ulpwise's registry has for `libraries`."""

    def run_audits(names: dict[str, str]) -> int:
        get_fixed_batches.cache_clear()  # as in a new process
        return sum(
            audit(function, name, framework=library, dtype=dtype, order=0).points
            for name, ulpwise_name in names.items()
            for library in libraries
            if (function := find_registered_function(ulpwise_name, library))
            for dtype in ULPWISE_DTYPES
        )

    run_audits({"ndtr": "erf"})
    return lambda: run_audits(ULPWISE_NAMES)


def find_registered_function(name: str, library: str) -> Any:
    """Return the function of `library` that ulpwise calls `name`, or None."""
    entry = next(entry for entry in survey.REGISTRY if entry.name == name)
    importlib.import_module("jax.scipy.special" if library == "jax" else ROOT_MODULES[library])
    if isinstance(path := getattr(entry, library), str):
        return operator.attrgetter(path)(importlib.import_module(ROOT_MODULES[library]))
    return path
