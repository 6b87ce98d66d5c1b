"""Sums and integrals of a unimodal integrand over a support, accurate to about 2⁻⁶⁴.

An integrand maps a point to its log-weight and to the columns whose moments are required. Each rule
returns weighted nodes that approximate the measure.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from mpmath import mp

from cumulant.reference.core.operation import Support
from cumulant.reference.core.precision import ZERO, Real, UndecidedError, add_exactly

WeightedNode: TypeAlias = tuple[Real, list[Real]]
Integrand: TypeAlias = Callable[[Any], WeightedNode]

QUADRATURE_ERROR = 2.0**-64  # of a moment, relative to the columns' spread
_MAX_TERMS = 1500
_NEGLIGIBLE = 54  # nats below the maximum; beyond QUADRATURE_ERROR, as a tail has many terms
_TOLERANCE = 2.0**-40  # halving the step nearly squares the error of the trapezoid rule
_MAX_HALVINGS = 6


def discretize_counts(integrand: Integrand, max_count: float) -> list[WeightedNode]:
    """Return the nodes of `integrand` on the integers from 0 to `max_count`."""
    if max_count <= _MAX_TERMS:
        return [integrand(x) for x in range(int(max_count) + 1)]
    log_peak = max(integrand(2**k - 1)[0] for k in range(_MAX_TERMS.bit_length()))
    if not _is_negligible(integrand(_MAX_TERMS), log_peak):
        raise UndecidedError(f"the sum over the support needs more than {_MAX_TERMS:,} terms")
    return _truncate_tail(map(integrand, range(_MAX_TERMS + 1)), -math.inf)


def discretize_interval(
    integrand: Integrand, support: Support, breakpoints: Iterable[float] = ()
) -> list[WeightedNode]:
    """Return the nodes of `integrand` on `support`, which is split at `breakpoints`."""
    pieces = itertools.pairwise(sorted({support.low, *breakpoints, support.high}))
    return [
        node
        for low, high in pieces
        for node in _apply_trapezoid_rule(_map_to_real_line(integrand, low, high))
    ]


def discretize_simplex(integrand: Integrand, length: int) -> list[list[WeightedNode]]:
    """Return the nodes of `integrand` for each stick-breaking fraction of `length` probabilities.

    The fractions must be independent, so that their cumulants add.
    """

    def evaluate_logits(logits: Sequence[Real]) -> WeightedNode:
        x, remainder, log_jacobian = [], mp.one, ZERO
        for u in logits:
            x.append(remainder / (1 + mp.exp(-u)))
            remainder /= 1 + mp.exp(u)
            log_jacobian += mp.log(x[-1])
        log_weight, columns = integrand([*x, remainder])
        return log_weight + log_jacobian + mp.log(remainder), columns

    def evaluate_axis(axis: int, u: Real) -> WeightedNode:
        log_weight, columns = evaluate_logits([u * (k == axis) for k in range(length - 1)])
        if not axis:
            return log_weight, columns
        return log_weight - centre[0], [a - b for a, b in zip(columns, centre[1], strict=True)]

    centre = evaluate_logits([ZERO] * (length - 1))
    test_point = [mp.sqrt(k + 2) for k in range(length - 1)]
    parts = [np.hstack(evaluate_axis(axis, u)) for axis, u in enumerate(test_point)]
    if max(abs(sum(parts) - np.hstack(evaluate_logits(test_point)))) > QUADRATURE_ERROR:
        raise UndecidedError("the integral over the simplex does not factorize")
    return [
        _apply_trapezoid_rule(functools.partial(evaluate_axis, axis)) for axis in range(length - 1)
    ]


def discretize_space(integrand: Integrand, length: int) -> list[WeightedNode]:
    """Return Gauss–Hermite nodes of `integrand` in `length` dimensions.

    The log-weight must be quadratic, for which the rule is exact.
    """
    axes = np.eye(length, dtype=int)

    def get_log_weight(x: Any) -> Real:
        return integrand(x.tolist())[0]

    origin = get_log_weight(0 * axes[0])
    gradient = mp.matrix([(get_log_weight(a) - get_log_weight(-a)) / 2 for a in axes])
    precision_matrix = mp.matrix(
        [
            [get_log_weight(a) + get_log_weight(b) - get_log_weight(a + b) - origin for a in axes]
            for b in axes
        ]
    )
    try:
        root = mp.cholesky(2 * precision_matrix**-1)
    except (ValueError, ZeroDivisionError):
        raise UndecidedError("the integrand over the space is not Gaussian") from None
    mode, log_volume = precision_matrix**-1 * gradient, mp.log(mp.det(root))

    def apply_rule(size: int) -> list[WeightedNode]:
        nodes = []
        for grid_point in itertools.product(_get_hermite_rule(size), repeat=length):
            abscissas, log_weights = zip(*grid_point, strict=True)
            log_weight, columns = integrand(list(mode + root * mp.matrix(abscissas)))
            nodes.append((log_weight + sum(log_weights) + log_volume, columns))
        return nodes

    if not _have_equal_moments(apply_rule(5), nodes := apply_rule(6), QUADRATURE_ERROR):
        raise UndecidedError("the integrand over the space is not Gaussian")
    return nodes


@functools.cache
def _get_hermite_rule(size: int) -> list[tuple[Real, Real]]:
    """Return the `size` Gauss–Hermite nodes x, each with log(weight) + x²."""
    pairs = zip(*mp.gauss_quadrature(size, "hermite"), strict=True)
    return [(node, mp.log(weight) + node * node) for node, weight in pairs]


def _map_to_real_line(integrand: Integrand, low: float, high: float) -> Integrand:
    """Return `integrand` on (`low`, `high`), transformed to the real line.

    Each point is at an exact distance from the nearer endpoint, where T may have a pole.
    """

    def evaluate_transformed(u: Real) -> WeightedNode:
        if math.isinf(low) and math.isinf(high):
            return integrand(u)
        if math.isinf(low) or math.isinf(high):
            from_low, distance, log_jacobian = math.isinf(high), mp.exp(u), u
        else:
            from_low, fraction = u < 0, 1 / (1 + mp.exp(abs(u)))
            distance = (high - low) * fraction
            log_jacobian = mp.log(distance * (1 - fraction))
        x = add_exactly(low, distance) if from_low else add_exactly(high, -distance)
        log_weight, columns = integrand(x)
        return log_weight + log_jacobian, columns

    return evaluate_transformed


def _apply_trapezoid_rule(integrand: Integrand) -> list[WeightedNode]:
    """Return the nodes of `integrand` for u = centre + width·sinh t, which shortens slow tails."""
    centre, width, log_peak = _locate_mode(functools.cache(lambda u: integrand(mp.mpf(u))[0]))

    def evaluate_transformed(t: float) -> WeightedNode:
        sinh, log_cosh = _get_sinh_and_log_cosh(t)
        log_weight, columns = integrand(centre + width * sinh)
        return log_weight + log_cosh, columns

    def sample_grid(start: float, step: float) -> list[WeightedNode]:
        sides = np.arange(start, 12, step), np.arange(start - step, -12, -step)
        return [
            node
            for side in sides
            for node in _truncate_tail(map(evaluate_transformed, side.tolist()), log_peak)
        ]

    nodes = sample_grid(0, step := 0.25)
    for _ in range(_MAX_HALVINGS):
        midpoints = sample_grid(step / 2, step)
        step /= 2
        if _have_equal_moments(nodes, midpoints, _TOLERANCE):
            log_step = mp.log(width * step)
            return [(log_weight + log_step, columns) for log_weight, columns in nodes + midpoints]
        nodes += midpoints
    raise UndecidedError("the quadrature does not converge")


@functools.cache
def _get_sinh_and_log_cosh(t: float) -> tuple[Real, Real]:
    return mp.sinh(t), mp.log(mp.cosh(t))


def _locate_mode(log_density: Callable[[float], Real]) -> tuple[float, float, Real]:
    """Return the approximate position, width and value of the maximum of `log_density`."""
    u, step = 0.0, 1.0
    for _ in range(200):
        lower, higher = sorted((u - step, u + step), key=log_density)
        if log_density(higher) > log_density(u):
            u, step = higher, step * 1.5
        elif log_density(u) - log_density(lower) > 4:
            step /= 2
        else:
            return u, step, log_density(u)
        if abs(u) > 2**16:
            break
    raise UndecidedError("the integrand has no maximum")


def _truncate_tail(nodes: Iterable[WeightedNode], log_peak: Real) -> list[WeightedNode]:
    """Return `nodes` up to the first that is negligible relative to `log_peak`."""
    significant: list[WeightedNode] = []
    for node in nodes:
        if _is_negligible(node, log_peak):
            return significant
        significant.append(node)
        log_peak = max(log_peak, node[0])
    raise UndecidedError("the integrand's tail is too long")


def _is_negligible(node: WeightedNode, log_peak: Real) -> bool:
    """Return whether `node` adds nothing to a third moment, relative to `log_peak`."""
    log_weight, columns = node
    bits = max([0, *map(mp.mag, columns)])
    return bool(float(log_weight - log_peak) + 3 * math.log(2) * bits < -_NEGLIGIBLE)


def _have_equal_moments(
    first: list[WeightedNode], second: list[WeightedNode], tolerance: float
) -> bool:
    """Return whether `first` and `second` agree within `tolerance` in mass and fourth moment."""
    max_log_weight = max(log_weight for log_weight, _ in first)

    def compute_moments(nodes: list[WeightedNode]) -> Any:
        weights = [mp.exp(log_weight - max_log_weight) for log_weight, _ in nodes]
        squares = [mp.fdot(columns, columns) for _, columns in nodes]
        return np.array([mp.fsum(weights), mp.fdot(weights, [x * x for x in squares])])

    first_moments, second_moments = compute_moments(first), compute_moments(second)
    return bool(np.all(abs(first_moments - second_moments) <= tolerance * first_moments))
