"""Elementwise functions by the names that the frameworks have in common."""

import math
from collections.abc import Callable
from functools import partial

from cumulant.reference.graph import composites as ops
from cumulant.reference.graph.arrays import where
from cumulant.reference.graph.nodes import Node, apply_function, as_float

_PRIMITIVE_NAMES = """exp expm1 log log1p sqrt square sigmoid softplus tanh asinh acosh sin cos asin
acos atan erf erfc erfcx erfinv log_ndtr lgamma i0e i1e"""

BINARY_FUNCTIONS: dict[str, Callable[[Node, Node], Node]] = {
    "add": Node.__add__,
    "sub": Node.__sub__,
    "mul": Node.__mul__,
    "pow": ops.power,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "atan2": ops.atan2,
    "logaddexp": ops.logaddexp,
    "xlogy": ops.xlogy,
    "xlog1py": ops.xlog1py,
    "polygamma": partial(apply_function, "polygamma"),
    "zeta": partial(apply_function, "zeta"),
    "igamma": partial(apply_function, "gammainc"),
    "igammac": lambda a, x: 1 - apply_function("gammainc", a, x),
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": Node.__lt__,
    "le": Node.__le__,
    "gt": Node.__gt__,
    "ge": Node.__ge__,
}

UNARY_FUNCTIONS: dict[str, Callable[[Node], Node]] = {
    **{name: partial(apply_function, name) for name in _PRIMITIVE_NAMES.split()},
    "abs": ops.absolute,
    "neg": Node.__neg__,
    "sign": ops.sign,
    "floor": ops.floor,
    "ceil": ops.ceil,
    "trunc": ops.trunc,
    "round": ops.round_half_even,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "cbrt": lambda x: ops.sign(x) * ops.power(ops.absolute(x), 1 / as_float(3)),
    "exp2": lambda x: ops.exp(x * ops.log(2)),
    "log2": lambda x: ops.log(x) / ops.log(2),
    "log10": lambda x: ops.log(x) / ops.log(10),
    "tan": lambda x: apply_function("sin", x) / apply_function("cos", x),
    "sinh": lambda x: (ops.expm1(x) - ops.expm1(-x)) * 0.5,
    "cosh": lambda x: (ops.exp(x) + ops.exp(-x)) * 0.5,
    "atanh": lambda x: (ops.log1p(x) - ops.log1p(-x)) * 0.5,
    "digamma": partial(apply_function, "polygamma", 0),
    "i0": lambda x: apply_function("i0e", x) * ops.exp(ops.absolute(x)),
    "i1": lambda x: apply_function("i1e", x) * ops.exp(ops.absolute(x)),
    "relu": lambda x: ops.maximum(x, 0),
    "logit": ops.logit,
    "log_sigmoid": ops.log_sigmoid,
    "ndtr": ops.ndtr,
    "ndtri": ops.ndtri,
    "entr": lambda x: where(x < 0, -math.inf, -ops.xlogy(x, x)),
    "isnan": ops.is_nan,
    "isinf": ops.is_infinite,
    "isfinite": ops.is_finite,
}
