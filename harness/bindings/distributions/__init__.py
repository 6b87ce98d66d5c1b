"""The distribution libraries. One entry for each form of a family binds all its quantities."""

from cumulant.harness.bindings.binding import Binding
from cumulant.harness.bindings.distributions import jax, numpyro, scipy, tfp, torch
from cumulant.harness.bindings.distributions.library import DistributionLibrary
from cumulant.reference.core.operation import Operation

LIBRARIES: dict[str, tuple[DistributionLibrary, ...]] = {
    "numpy": (scipy.LIBRARY, scipy.CLASS_LIBRARY),
    "torch": (torch.LIBRARY,),
    "jax": (jax.LIBRARY, numpyro.LIBRARY),
    "tensorflow": (tfp.LIBRARY,),
    "mxnet": (),
}


def create_distribution_bindings(framework: str, operation: Operation) -> list[Binding]:
    """Return the bindings for a family's `operation` in the libraries of `framework`."""
    return [
        binding
        for library in LIBRARIES[framework]
        for binding in library.create_bindings(operation)
    ]
