"""Keeps Cumulant's own arithmetic exact when other code makes the CPU flush subnormals to zero.

`torch.set_flush_denormal(True)` sets that mode for the whole thread, and so does loading a shared
library that an older compiler linked with `-ffast-math`.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator

_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV in glibc and musl
_ENVIRONMENT_BYTES = 64  # at least sizeof(fenv_t)


def is_flushing_subnormals() -> bool:
    """Return whether the CPU flushes subnormal operands or results to zero in this thread."""
    return sys.float_info.min / 2 == 0


@contextlib.contextmanager
def preserve_subnormals() -> Iterator[None]:
    """Turn flushing off on entry, and restore the mode of the entry on exit."""
    restore_mode = _disable_flushing() if is_flushing_subnormals() else None
    try:
        yield
    finally:
        if restore_mode:
            restore_mode()
        elif is_flushing_subnormals():
            _disable_flushing()


def _disable_flushing() -> Callable[[], object]:
    """Turn flushing off, and return a function that turns it on again."""
    if sys.platform == "linux":
        process, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        process.fegetenv(saved)
        process.fesetenv(_DEFAULT_ENVIRONMENT)
        return lambda: process.fesetenv(saved)
    if "torch" not in sys.modules:
        raise RuntimeError("a loaded library makes the CPU flush subnormal numbers to zero")
    sys.modules["torch"].set_flush_denormal(False)
    return lambda: sys.modules["torch"].set_flush_denormal(True)
