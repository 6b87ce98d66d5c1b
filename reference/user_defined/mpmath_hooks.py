"""Patches that expose cancellation, near ties and huge operands while a user's formula runs.

No other module patches mpmath or calls `sys.settrace`.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from mpmath import mp

from cumulant.reference.core.precision import Real, UndecidedError

UP, DOWN = 1, -1

_MAX_EXPONENT = 1 << 13
_MAX_PRECISION_BITS = 1 << 17
# mpmath's functions whose cost grows with the exponent of an operand.
_TRACED_FUNCTIONS = {
    *("mpf_exp", "mpf_cosh_sinh", "mpf_cos_sin", "mpf_gamma", "mpf_zeta", "mpf_mod", "mpf_pow"),
    *("to_int", "to_fixed", "to_rational", "nint_distance", "_convert_param", "hypsum"),
    "_set_prec",
}
_LOG_GAMMA = 3  # the `type` argument for which mpf_gamma uses an asymptotic series
_NEAR_TIE_BITS = 20
_ADDITIONS = ("__add__", "__radd__", "__sub__", "__rsub__")

_Method = Callable[[Real, Any], Any]


@contextlib.contextmanager
def set_directed_rounding(direction: int, bits: int, arguments: Sequence[Real]) -> Iterator[None]:
    """Round to `bits` bits in `direction`; a sum of rounded terms that cancels gives one ULP.

    `arguments` holds the formula's exact arguments. The caller may refill it between calls.
    """

    def add_terms(original: _Method, self: Real, other: Any) -> Any:
        result = original(self, other)
        if result is NotImplemented or result or mp.prec != bits:
            return result
        # At an argument of zero, functions such as exp are exact.
        is_exact = not all(arguments) or all(
            not isinstance(term, mp.mpf) or _is_argument(term, arguments) for term in (self, other)
        )
        return result if is_exact else direction * mp.ldexp(abs(self), -bits)

    previous_mode = _swap_rounding_mode("c" if direction == UP else "f")
    try:
        with mp.workprec(bits), _patch_methods(_ADDITIONS, add_terms):
            yield
    finally:
        _swap_rounding_mode(previous_mode)


def _swap_rounding_mode(mode: str) -> str:
    """Set mpmath's rounding `mode`, and return the previous one."""
    if hasattr(mp, "rounding"):
        previous_mode, mp.rounding = mp.rounding, mode
    else:  # mpmath 1.3 has no public name for it
        previous_mode, mp._prec_rounding[1] = mp._prec_rounding[1], mode
    return str(previous_mode)


def record_near_ties(
    arguments: Sequence[Real], gaps: list[Real]
) -> contextlib.AbstractContextManager[None]:
    """Append to `gaps` the difference of each comparison that float32 could decide differently.

    A comparison between two of the exact `arguments` is ignored.
    """
    bits = mp.prec

    def compare_terms(original: _Method, self: Real, other: Any) -> Any:
        is_exact = _is_argument(self, arguments) and _is_argument(other, arguments)
        if self and other and not is_exact and mp.prec == bits:
            gap = mp.fsub(self, other)
            if gap and mp.isfinite(gap) and mp.mag(gap) < mp.mag(self) - _NEAR_TIE_BITS:
                gaps.append(gap)
        return original(self, other)

    return _patch_methods(("__lt__", "__le__", "__gt__", "__ge__"), compare_terms)


def _is_argument(number: Any, arguments: Sequence[Real]) -> bool:
    """Return whether `number` is identical, and not merely equal, to one of `arguments`."""
    return any(number is argument for argument in arguments)


@contextlib.contextmanager
def _patch_methods(names: Sequence[str], hook: Callable[..., Any]) -> Iterator[None]:
    """Route each binary method of mpf in `names` through `hook(original, self, other)`."""

    def wrap_method(original: _Method) -> _Method:
        return lambda self, other: hook(original, self, other)

    for name in names:
        setattr(mp.mpf, name, wrap_method(getattr(mp.mpf, name)))
    try:
        yield
    finally:
        for name in names:
            delattr(mp.mpf, name)  # the class inherits the original


@contextlib.contextmanager
def reject_huge_operands() -> Iterator[None]:
    """Raise UndecidedError where mpmath would expand an operand with a huge exponent.

    exp(exp(1e9)) computes log 2 to a billion bits and cannot be interrupted. For an integer of a
    trillion bits, GMP aborts the process.
    """

    def trace_call(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if code.co_name in _TRACED_FUNCTIONS and "mpmath" in code.co_filename:
            operands = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
            if _has_huge_operand(code.co_name, [getattr(x, "_mpf_", x) for x in operands]):
                raise UndecidedError("the formula needs every bit of a number with a huge exponent")

    previous_tracer = sys.gettrace()
    sys.settrace(trace_call)
    try:
        yield
    finally:
        sys.settrace(previous_tracer)


def _has_huge_operand(function_name: str, operands: Sequence[Any]) -> bool:
    """Return whether the raw `operands` are too large for mpmath's function `function_name`."""
    if function_name == "_set_prec":
        return bool(operands[1] > _MAX_PRECISION_BITS)
    if function_name == "mpf_gamma" and operands[-1] == _LOG_GAMMA and not operands[0][0]:
        return False
    exponents = [x[2] + x[3] for x in operands if isinstance(x, tuple) and len(x) == 4]
    if function_name == "mpf_mod":
        exponents = list(map(abs, exponents))
    elif function_name == "mpf_pow":
        exponents = exponents[1:]  # a huge base is cheap
    return max(exponents, default=0) > _MAX_EXPONENT
