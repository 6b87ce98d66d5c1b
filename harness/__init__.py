"""The entry points that compare code with an oracle: `audit`, `assert_accurate` and the tracer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cumulant.harness.api.audit import assert_accurate, audit
    from cumulant.harness.api.result import AuditResult
    from cumulant.harness.trace.session import trace_numerics

__all__ = ["AuditResult", "assert_accurate", "audit", "trace_numerics"]


def __getattr__(name: str) -> Any:
    # The import is lazy because pytest imports this package at every start, for the plugin.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "trace.session" if name == "trace_numerics" else "api.audit"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
