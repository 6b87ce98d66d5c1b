"""Functions of JAX that stay whole, because their jaxprs hold approximations or bit operations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cumulant.harness.capture.jax.axes import align_operand, find_result_axes
from cumulant.reference.graph import arrays
from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.common_names import UNARY_FUNCTIONS
from cumulant.reference.graph.functions import PI
from cumulant.reference.graph.nodes import Node, apply_function


def _compute_gamma_sign(x: Node) -> Node:
    return arrays.where(x < 0, ops.sign(apply_function("sin", PI * x)), 1.0)


_COMMON_NAMES = [
    "log_ndtr",
    "ndtr",
    "ndtri",
    "logit",
    "erfcx",
    "i0",
    "i1",
    "softplus",
    "log_sigmoid",
    "relu",
]
_UNARY: dict[str, Callable[[Node], Node]] = {
    **{name: UNARY_FUNCTIONS[name] for name in _COMMON_NAMES},
    "erfcinv": partial(apply_function, "erfcinv"),
    "log1mexp": lambda x: ops.log(-ops.expm1(-x)),
    "exp_neg_sq": lambda x: ops.exp(-ops.square(x)),
    "exp_neg_half_sq": lambda x: ops.exp(ops.square(x) * -0.5),
    "signbit": lambda x: x < 0,
    "gammasgn": _compute_gamma_sign,
    "gamma_real": lambda x: _compute_gamma_sign(x) * ops.exp(ops.lgamma(x)),
    "std_cdf": ops.ndtr,
    "sinc": lambda x: arrays.where(ops.equal(x, 0), 1, apply_function("sin", PI * x) / (PI * x)),
}
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "logaddexp": ops.logaddexp,
    "logaddexp2": lambda x, y: ops.logaddexp(x * ops.log(2), y * ops.log(2)) / ops.log(2),
    "xlogy": ops.xlogy,
    "xlog1py": ops.xlog1py,
    "betaln": ops.betaln,
    "hypot": ops.hypot,
}
_NORMALIZATIONS: dict[str, Callable[[Node, Any], Node]] = {
    "softmax": ops.softmax,
    "log_softmax": ops.log_softmax,
    "logsumexp": partial(ops.logsumexp, keepdims=True),
}


def apply_library_function(
    name: str, equation: Any, jaxpr: Any, operands: Sequence[Node]
) -> Node | None:
    """Return JAX's function `name` of `operands`, or None if its `jaxpr` should be inlined.

    `equation` is the call.
    """
    if len(equation.outvars) != 1:
        return None

    def align_operands(*nodes: Node) -> list[Node]:
        """Return `nodes`, which have the operands' axes, with the result's; or none, if unknown."""
        axes, rank = find_result_axes(jaxpr), equation.outvars[0].aval.ndim
        aligned = [align_operand(node, index, axes, rank) for index, node in enumerate(nodes)]
        known = [node for node in aligned if node is not None]
        return known if len(known) == len(nodes) else []

    if function := _find_elementwise_function(name, equation, len(operands)):
        return function(*aligned) if (aligned := align_operands(*operands)) else None
    # With one operand there is no mask or weight, and the first equation gives the axes.
    is_reduced_first = jaxpr.eqns and jaxpr.eqns[0].primitive.name == "reduce_max"
    if len(operands) == 1 and name in _NORMALIZATIONS and is_reduced_first:
        result = _NORMALIZATIONS[name](operands[0], jaxpr.eqns[0].params["axes"])
        return next(iter(align_operands(result)), None)
    return None


def _find_elementwise_function(
    name: str, equation: Any, operand_count: int
) -> Callable[..., Node] | None:
    """Return the function `name` of `operand_count` operands that `equation` calls, or None."""
    if operand_count == 2 and name == "rel_entr" and equation.source_info.traceback:
        # `kl_div` is the same function with a static flag, which the jaxpr does not record.
        callers = [frame.function_name for frame in equation.source_info.traceback.frames]
        caller = next((caller for caller in callers if caller in ("kl_div", "rel_entr")), None)
        return lambda p, q: (
            ops.compute_relative_entropy(p, q) + (q - p if caller == "kl_div" else 0.0)
        )
    if operand_count == 1:
        return _UNARY.get(name)
    return _BINARY.get(name) if operand_count == 2 else None
