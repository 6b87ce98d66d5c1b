"""The elementwise primitives of a graph, on float64 device arrays."""

import operator
from collections.abc import Sequence
from typing import Any

from cumulant.harness.oracle.device import NumPyDevice
from cumulant.reference.graph.nodes import Node

ELEMENTWISE_PRIMITIVES = ("function", "discrete", "where", "order", "is_nan", "to_float")
_COMMON_FUNCTIONS = {
    *("negative", "add", "multiply", "divide", "square", "maximum", "floor", "sqrt"),
    *("exp", "expm1", "log", "log1p", "logaddexp", "tanh", "sin", "cos"),
    *("logical_and", "logical_or", "logical_not"),
}
_SPECIAL_FUNCTIONS = {"sigmoid": "expit", "lgamma": "gammaln", "erf": "erf", "erfc": "erfc"}
_OPERATORS = {
    "power": operator.pow,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def apply_elementwise(
    device: NumPyDevice, node: Node, operands: Sequence[Any], has_masks: bool
) -> Any:
    """Return the primitive of `node` applied to `operands`, or None if the device lacks it."""
    xp = device.xp
    if node.primitive == "where":
        return xp.where(operands[0] != 0, *map(device.widen_array, operands[1:]))
    x, *rest = numbers = [device.widen_array(operand) for operand in operands]
    name = getattr(node.parameter, "__name__", node.parameter) or node.primitive
    if name == "to_float":
        return x
    if name == "is_nan":
        return xp.isnan(x)
    if name == "order":
        return device.widen_array(x > rest[0]) - device.widen_array(x < rest[0])
    if name == "center":
        return xp.where(xp.isfinite(x), x, 0.0)
    if name == "softplus":
        return xp.logaddexp(x, xp.zeros_like(x))
    if name in ("multiply", "product", "chain"):
        product = x * rest[0]
        return xp.where((x == 0) | (rest[0] == 0), 0.0, product) if has_masks else product
    if name in _OPERATORS:
        return _OPERATORS[name](*numbers)
    if name in _SPECIAL_FUNCTIONS:
        return getattr(device.special, _SPECIAL_FUNCTIONS[name])(x)
    return getattr(xp, name)(*numbers) if name in _COMMON_FUNCTIONS else None
