"""Generates the lines of a reproducer that import a user's function from any directory."""

import keyword
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class _Origin(NamedTuple):
    function: Callable[..., Any]  # the reference keeps its id from being reused
    module: ModuleType
    expression: str  # relative to the module: "loss", "layers.loss" or "Loss()"
    directories: tuple[Path, ...] = ()  # added to sys.path for the module's own imports


_ORIGINS: dict[int, _Origin] = {}


def register_origin(function: Callable[..., Any], module: ModuleType, expression: str) -> None:
    """Record that `function` is `module.expression`, imported from the working directory."""
    _ORIGINS[id(function)] = _Origin(function, module, expression, (Path.cwd(),))


def generate_subject_import(function: Callable[..., Any]) -> list[str]:
    """Return the source lines that bind `subject` to `function`, or a comment if none can."""
    origin = _ORIGINS.get(id(function)) or _find_origin(function)
    if not origin:
        return ["# Define `subject` here: it is the function that was audited."]
    module, expression = origin.module, origin.expression
    name, file = module.__name__, getattr(module, "__file__", None)
    root = _get_import_root(name, Path(file).resolve()) if file else None
    lines = []
    if root and not {"site-packages", "dist-packages"}.intersection(root.parts):
        directories = list(dict.fromkeys(map(str, (root, *origin.directories))))
        lines = ["import sys", f"sys.path[:0] = {directories!a}"]

    is_shadowed = sys.modules.get(name) is not module or name in sys.stdlib_module_names
    if file and lines and (is_shadowed or "." in Path(file).stem):
        return [
            "import importlib.util",  # before the file can shadow a module that this imports
            *lines,
            f"spec = importlib.util.spec_from_file_location('subject_module', {file!a})",
            "module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)",
            "spec.loader.exec_module(module)",
            f"subject = module.{expression}",
        ]
    words = (*name.split("."), expression)
    if all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
        return [*lines, f"from {name} import {expression} as subject"]
    return [*lines, "import importlib", f"subject = importlib.import_module({name!a}).{expression}"]


def _find_origin(function: Callable[..., Any]) -> _Origin | None:
    """Return the origin of `function` if it is a global of an importable module."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name = getattr(function, "__name__", "")
    if module and module.__name__ != "__main__" and getattr(module, name, None) is function:
        return _Origin(function, module, name)
    return None


def _get_import_root(module_name: str, file: Path) -> Path | None:
    """Return the sys.path entry under which `file` is `module_name`, if there is one."""
    path = file.parent if file.stem == "__init__" else file.with_suffix("")
    for root in path.parents:
        if ".".join(path.relative_to(root).parts) == module_name:
            return root
    return None
