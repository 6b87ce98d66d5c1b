"""Keeps eager JAX from compiling a function's loops and branches again at every call."""

from collections.abc import Callable
from typing import Any

import jax

_CONTROL_FLOW = ("scan", "while", "cond")


class LoopCache:
    """Calls `function` from one jaxpr for each shape, if it has control flow outside `jax.jit`.

    JAX finds a compiled loop by the identity of its body, which is a new closure at each call. The
    jaxpr keeps the bodies. It still runs one primitive at a time, so the results are the same.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._is_needed = function, True
        self._jaxprs: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = jax.tree_util.tree_leaves(arguments)
        key = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if self._is_needed and key not in self._jaxprs:
            try:
                jaxpr = jax.make_jaxpr(lambda *traced: self._function(*traced))(*arguments)
            except Exception:  # the direct call either raises it again or needs values
                self._is_needed = bool(self._jaxprs)
                return self._function(*arguments)
            self._jaxprs[key], self._is_needed = jaxpr, _has_control_flow(jaxpr)
        if not self._is_needed:
            return self._function(*arguments)
        jaxpr = self._jaxprs[key]
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *leaves)


def _has_control_flow(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in _CONTROL_FLOW
        or any(map(_has_control_flow, equation.params.values()))
        for equation in getattr(jaxpr, "eqns", ())
        if equation.primitive.name not in ("jit", "pjit")
    )
