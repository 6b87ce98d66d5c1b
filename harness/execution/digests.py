"""Digests of the code that a worker runs, so that results of different code are never combined."""

import ast
import functools
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from cumulant.harness.planning.user_code import load_function, load_operation

_PACKAGES = ("harness", "reference", "reports", "stable")
_INSTALLED_PREFIXES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARY_SUFFIXES = {".so", ".dylib", ".dll", ".pyd"}
_MAX_HASHED_BYTES = 1 << 24  # a larger file is identified by its size and modification time
_DEFINITION_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def compute_harness_digest() -> str:
    """Return a digest of Cumulant's own source files."""
    root = Path(__file__).parents[2]
    files = (file for package in _PACKAGES for file in (root / package).rglob("*.py"))
    return _combine_digests(map(_compute_file_digest, files))


@functools.cache
def compute_source_digest(source: str, operation: str) -> str:
    """Load the user's function `source` and its `operation`, and return a digest of their code.

    It covers the Python code that they can reach, the installed packages that this code names, the
    shared libraries that it loads, and those in the directories of its modules.
    """
    known_packages = {name.partition(".")[0] for name in sys.modules} | sys.stdlib_module_names
    known_libraries = _get_loaded_libraries()
    load_function(source)
    load_operation(operation)
    module_files = {
        Path(file).resolve(): package
        for name, module in list(sys.modules.items())
        if (package := name.partition(".")[0]) not in known_packages
        and (file := getattr(module, "__dict__", {}).get("__file__"))
    }
    locations = [name.rpartition(":")[0].strip(": ") for name in (source, operation)]
    names = set(re.findall(r"\w+", f"{Path(source).name} {Path(operation).name}".lower()))
    files = {*module_files, *(Path(location).expanduser().resolve() for location in locations)}
    files |= _get_loaded_libraries() - known_libraries
    files = {file for file in files if file.is_file()}
    installed = {file for file in files if str(file).startswith(_INSTALLED_PREFIXES)}
    user_modules = {file for file in files - installed if file.suffix == ".py"}
    directories = {module.parent for module in user_modules}
    siblings = {file for directory in directories for file in directory.iterdir() if file.is_file()}
    statements = _find_reachable_statements(user_modules, siblings, names)
    files -= user_modules | installed
    files |= {file for file in installed if module_files.get(file, "/").lower() in names}
    files |= {file for file in siblings if _LIBRARY_SUFFIXES.intersection(file.suffixes)}
    return _combine_digests([*statements, *map(_compute_file_digest, files)])


def _find_reachable_statements(
    modules: set[Path], siblings: set[Path], names: set[str]
) -> list[bytes]:
    """Return, for each of `modules`, the top-level statements that `names` may depend on.

    Every name in those statements is added to `names`, in lower case. Comments, formatting and
    undecorated definitions that nothing refers to are omitted, so editing them does not invalidate
    results. A file of `siblings` is included if a statement imports it, even inside a function.
    """
    bodies = {module: _parse_module(module) for module in modules}
    reachable: set[ast.stmt] = set()
    while new_statements := [
        statement
        for body in bodies.values()
        for statement in body
        if statement not in reachable and _is_referenced(statement, names)
    ]:
        reachable.update(new_statements)
        for node in (node for statement in new_statements for node in ast.walk(statement)):
            for _, value in ast.iter_fields(node):
                if isinstance(value, str):
                    names.update(value.lower().split("."))
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported_names = _get_imported_names(node)
                for file in siblings - bodies.keys():
                    if file.suffix == ".py" and file.stem in imported_names:
                        bodies[file] = _parse_module(file)
    return [
        "\n".join(ast.dump(statement) for statement in body if statement in reachable).encode()
        for body in bodies.values()
    ]


def _get_imported_names(node: ast.Import | ast.ImportFrom) -> list[str]:
    """Return each component of the dotted names that `node` imports."""
    dotted_names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    return ".".join(dotted_names).split(".")


def _is_referenced(statement: ast.stmt, names: set[str]) -> bool:
    """Return whether `statement` runs at import, or defines one of `names`."""
    if not isinstance(statement, _DEFINITION_TYPES) or statement.decorator_list:
        return True
    return statement.name.lower() in names or statement.name.startswith("__")


def _parse_module(path: Path) -> list[ast.stmt]:
    """Return the top-level statements of the file `path`, or none if it is invalid."""
    try:
        return ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []  # importing it fails too, and the call reports that


def _get_loaded_libraries() -> set[Path]:
    """Return the shared libraries that are mapped into this process. Only Linux lists them."""
    maps_path = Path("/proc/self/maps")
    lines = maps_path.read_text(errors="replace").splitlines() if maps_path.exists() else []
    paths = map(Path, {line.split(maxsplit=5)[-1] for line in lines})
    return {path for path in paths if ".so" in path.suffixes and path.is_file()}


def _compute_file_digest(path: Path) -> bytes:
    """Return a digest of the file `path`: of its contents, or of its metadata if it is large."""
    if (status := path.stat()).st_size > _MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}".encode()
    return hashlib.sha256(path.read_bytes()).digest()


def _combine_digests(parts: Iterable[bytes]) -> str:
    """Return a digest of `parts` that does not depend on their order."""
    return hashlib.sha256(b"\0".join(sorted(parts))).hexdigest()[:16]
