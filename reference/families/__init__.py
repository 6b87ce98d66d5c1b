"""The exponential families. Every module of this package is imported and may call `register`."""

import importlib
import pkgutil

from cumulant.reference.families.family import Conjugate, Family, Form
from cumulant.reference.families.registry import FAMILIES, get_operation_name, register

__all__ = ["FAMILIES", "Conjugate", "Family", "Form", "get_operation_name", "register"]

# The import order is the catalogue order: discrete families, continuous ones, then added modules.
_BUILT_IN = ("binomial", "categorical", "counts", "normals", "beta", "gamma")
for _name in (*_BUILT_IN, *(module.name for module in pkgutil.iter_modules(__path__))):
    importlib.import_module(f"{__name__}.{_name}")
