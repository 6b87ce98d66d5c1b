"""Functions of Arb balls that python-flint lacks. A ball is a midpoint with an error bound."""

from flint import arb, ctx
from mpmath import libmp

from cumulant.reference.special.polygamma import evaluate_raw


def sigmoid(x: arb) -> arb:
    return 1 / (1 + (-x).exp()) if x > 0 else (power := x.exp()) / (1 + power)


def softplus(x: arb) -> arb:
    return x + (-x).exp().log1p() if x > 0 else x.exp().log1p()


def log1mexp(x: arb) -> arb:
    return (-x.exp()).log1p() if x < -1 else (-x.expm1()).log()


def ndtr(x: arb) -> arb:
    return (-x / arb(2).sqrt()).erfc() / 2


def log_ndtr(x: arb) -> arb:
    if x < -1000:  # erfc loses the bits of x² there
        half_square = x * x / 2
        return (half_square.hypgeom_u(0.5, 0.5) / (2 * arb.const_sqrt_pi())).log() - half_square
    return (-ndtr(-x)).log1p() if x > 0 else ndtr(x).log()


def log_gamma_derivative(m: int, x: arb) -> arb:
    """Return derivative `m` of log Γ at `x`, or NaN unless `x` is positive and narrow.

    Arb's polygamma is several times slower than `evaluate_raw`, so that evaluates the midpoint.
    """
    if m == 0:
        return x.lgamma()
    accurate_bits = min(x.rel_accuracy_bits(), ctx.prec)
    if not (accurate_bits > 16 and x > 0 and x.is_finite()):
        return arb.nan()
    mantissa, exponent = x.mid().man_exp()
    midpoint = libmp.from_man_exp(int(mantissa), int(exponent))
    is_negative, mantissa, exponent, _ = evaluate_raw(m, midpoint, ctx.prec)
    value = arb((-int(mantissa) if is_negative else int(mantissa), exponent))
    # |x·f′(x)| ≤ m·|f(x)| for m ≥ 2, and ≤ 2·(|f(x)| + 1) for digamma, which has a zero.
    error = arb(0, (m + 1, 3 - accurate_bits))
    return value + error * (abs(value) + 1 if m == 1 else value)
