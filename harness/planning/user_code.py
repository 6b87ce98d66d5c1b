"""Imports users' functions and operations, named as `package.module:name` or `file.py:name`."""

import functools
import importlib
import importlib.util
import inspect
import operator
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from cumulant.harness.backends import BACKENDS, is_installed
from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.codegen.imports import register_origin
from cumulant.reference import find_operation
from cumulant.reference.core.names import InputError, resolve_name
from cumulant.reference.core.operation import Operation
from cumulant.reference.core.subnormals import preserve_subnormals


@functools.cache
def load_function(target: str) -> Callable[..., Any]:
    """Return the callable that `target` names. A class is instantiated with no arguments."""
    value, module, attribute = _load_attribute(target, "function", callable)
    is_class = isinstance(value, type)
    try:
        with preserve_subnormals():
            function: Callable[..., Any] = value() if is_class else value
    except Exception as error:
        advice = "name an instance of it instead"
        raise InputError(
            f"{target} is a class, and {summarize_exception(error)}; {advice}"
        ) from error
    register_origin(function, module, f"{attribute}()" if is_class else attribute)
    return function


def load_operation(name: str | Operation) -> Operation:
    """Return the operation `name`: one in the catalogue, or the user's at `module:attribute`."""
    if isinstance(name, Operation):
        return name
    if not isinstance(name, str):
        raise InputError(f"operation must be a name or the result of @define, not {name!r}")
    if ":" not in name:
        return find_operation(name)
    operation: Operation = _load_attribute(
        name, "operation", lambda value: isinstance(value, Operation)
    )[0]
    return operation


def get_canonical_name(target: str, root: Path) -> str:
    """Return `target` as `module:name`, independent of the working directory within `root`."""
    location, name = _split_target(target)
    if _is_path(location):
        path = Path(location).expanduser().resolve()
        import_root = _get_import_root(path)
        if import_root == path.parent and path.is_relative_to(root.resolve()):
            import_root = root.resolve()
        location = _get_module_name(path, import_root)
    return f"{location}:{name}"


def get_importable_name(function: Callable[..., Any]) -> str | None:
    """Return `module:name` if `function` is a global of a loaded module, and otherwise None."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    is_global = getattr(sys.modules.get(module or ""), name, None) is function
    return f"{module}:{name}" if is_global else None


def infer_framework(
    subject: str | Callable[..., Any], frameworks: Sequence[str], option: str
) -> str:
    """Return the framework of `subject`, out of `frameworks` or else the installed ones.

    It is the only one with autodiff, or else the only such one that the subject's file imports.
    NumPy is never preferred, as it has no derivatives to check. The error message names `option`.
    """
    available = list(frameworks) or list(filter(is_installed, BACKENDS))
    candidates = [name for name in available if BACKENDS[name].max_order] or available
    if len(candidates) > 1:
        modules = _find_imported_modules(subject)
        candidates = [name for name in candidates if name in modules]
    if len(candidates) != 1:
        raise InputError(f"say with {option} which framework it is for: {', '.join(available)}")
    return candidates[0]


def _find_imported_modules(subject: str | Callable[..., Any]) -> set[str]:
    """Return the top-level modules that define `subject` or that its source file imports.

    The file is read as text, since only a worker may import it.
    """
    if isinstance(subject, str):
        location = _split_target(subject)[0]
        names = [location]
        file = Path(location).expanduser() if _is_path(location) else _find_source_file(location)
    else:
        owners = (inspect.unwrap(subject), *type(subject).__mro__)
        names = [getattr(owner, "__module__", None) or "" for owner in owners]
        file = Path(getattr(sys.modules.get(names[0]), "__file__", None) or "")
    frameworks = {name.partition(".")[0] for name in names}.intersection(BACKENDS)
    if frameworks or file.suffix != ".py" or not file.is_file():
        return frameworks
    source = file.read_text(encoding="utf-8-sig", errors="replace")
    return set(re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", source))


def _find_source_file(module: str) -> Path:
    """Return the source file of `module` without importing it, or an empty path."""
    directories, origin = [str(Path.cwd()), *sys.path], None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, directories)):
            return Path()
        directories, origin = list(spec.submodule_search_locations or ()), spec.origin
    return Path(origin or "")


def _split_target(target: str) -> tuple[str, str]:
    """Return the module or file of `target`, and its attribute name."""
    location, _, name = (part.strip() for part in target.replace("::", ":").rpartition(":"))
    if not location or not name:
        raise InputError(f"expected package.module:name or file.py:name, not {target!r}")
    if _is_path(location) and not Path(location).expanduser().is_file():
        raise InputError(f"there is no file {location}")
    return location, name


def _is_path(location: str) -> bool:
    """Return whether `location` is a file path rather than a module name."""
    return location.endswith(".py") or Path(location).name != location


def _load_attribute(
    target: str, kind: str, is_valid: Callable[[Any], bool]
) -> tuple[Any, ModuleType, str]:
    """Return the value, module and attribute name of `target`, a `kind` that `is_valid` accepts."""
    location, name = _split_target(target)
    try:
        with preserve_subnormals():  # the module may call torch.set_flush_denormal
            module = _import_module(location)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {location}: {summarize_exception(error)}") from error
    try:
        attribute = operator.attrgetter(name)(module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if is_valid(value)]
        name = resolve_name(f"{kind} in {location}", name, known)
        attribute = getattr(module, name)
    if not is_valid(attribute):
        expected = "an operation made by @define" if kind == "operation" else "a function"
        raise InputError(f"{target} is not {expected}, but of type {type(attribute).__name__}")
    return attribute, module, name


@functools.cache
def _import_module(location: str) -> ModuleType:
    """Import the module or file `location`, with its root and the working directory on sys.path."""
    sys.path.insert(0, str(Path.cwd()))
    if not _is_path(location):
        return importlib.import_module(location)
    path = Path(location).expanduser().resolve()
    sys.path.insert(0, str(import_root := _get_import_root(path)))
    if import_root != path.parent and "." not in path.stem:
        return importlib.import_module(_get_module_name(path, import_root))
    # Import by path, since a loaded module may have the same name.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not spec or not spec.loader:
        raise InputError(f"{location} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def _get_import_root(path: Path) -> Path:
    """Return the nearest parent of `path` that is not a package."""
    return next(directory for directory in path.parents if not (directory / "__init__.py").exists())


def _get_module_name(path: Path, import_root: Path) -> str:
    """Return the module name of the file `path` under the sys.path entry `import_root`."""
    return ".".join(path.relative_to(import_root).with_suffix("").parts).removesuffix(".__init__")
