"""Compiles each distinct XLA program once.

Eager autodiff compiles a program for each piece of a jitted function, and JAX's caches key it by
that function and its name. Most pieces, such as one multiplication, recur under many names. Only
the names are removed here, so a subject runs the same instructions as its reproducer does.
"""

import contextlib
import functools
import inspect
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

MAX_SHARED_EXECUTABLES = 300
_MAX_CONSTANT_SIZE = 4096  # entries; a program with a larger constant is not shared
_ELIDED_CONSTANT = re.compile("__elided__|elided_large_const")
_KEYED_PARAMETERS = {"backend", "computation", "compile_options", "host_callbacks"}

_VALUE_NAME = re.compile(r'(?<=jax\.result_info = ")[^"]+')
# The first alternatives skip what must not be renamed: a string, the entry point and a kernel.
_SYMBOL = re.compile(r'"[^"]*"|@main\(|custom_call @[\w.$]+|(@[\w.$]+|@"[^"]*")')

_executables: OrderedDict[tuple[Any, str, bytes], Any] = OrderedDict()  # least recently used first
_get_signature = functools.cache(inspect.signature)


def remove_names(module_text: str) -> str:
    """Return the StableHLO `module_text` with its symbols numbered and its results unnamed."""
    numbers: dict[str, int] = {}

    def rename_symbol(match: re.Match[str]) -> str:
        return f"@f{numbers.setdefault(match[1], len(numbers))}" if match[1] else match[0]

    return _SYMBOL.sub(rename_symbol, _VALUE_NAME.sub("", module_text))


def clear_shared_executables() -> None:
    """Discard the shared executables, so that the next program is compiled."""
    _executables.clear()


@contextlib.contextmanager
def share_executables() -> Iterator[None]:
    """Make JAX reuse the executable of any program that differs only in its names.

    JAX has no public hook for this, so a release with another private interface compiles as usual.
    """
    compiler: Any = sys.modules.get("jax._src.compiler")
    original = getattr(compiler, "compile_or_get_cached", None)
    # In a nested block, `original` is the wrapper.
    if not (
        inspect.isfunction(original)
        and _get_signature(original).parameters.keys() >= _KEYED_PARAMETERS
    ):
        yield
        return
    compiler.compile_or_get_cached = functools.partial(_compile_once, original)
    try:
        yield
    finally:
        compiler.compile_or_get_cached = original


def _compile_once(compile_module: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return `compile_module(*args, **kwargs)`, or the executable of an equal earlier program."""
    arguments = _get_signature(compile_module).bind(*args, **kwargs).arguments
    module = arguments["computation"]
    text = module.operation.get_asm(large_elements_limit=_MAX_CONSTANT_SIZE)
    if arguments["host_callbacks"] or _ELIDED_CONSTANT.search(text):
        return compile_module(*args, **kwargs)
    text = remove_names(text)
    key = arguments["backend"], text, arguments["compile_options"].SerializeAsString()
    if (executable := _executables.pop(key, None)) is None:
        # Without its names, the program also has one key in the persistent cache.
        arguments["computation"] = type(module).parse(text, module.context)
        executable = compile_module(**arguments)
    _executables[key] = executable
    if len(_executables) > MAX_SHARED_EXECUTABLES:
        _executables.popitem(last=False)
    return executable
