"""Rules: functions whose derivatives are stated, not derived from the code of their values.

A value may therefore branch, clip and overflow in intermediates. A Jacobian is composed of other
rules and of arithmetic whose derivatives are accurate, so it can be differentiated to any order.
The parameter `xp` is an `ArrayBackend`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Array: TypeAlias = Any
Formula: TypeAlias = Callable[..., Array]


class Jacobian(NamedTuple):
    """The Jacobian in one argument, as two functions of (xp, seed, out, *arguments).

    The seed is a tangent for `forward` and a cotangent for `backward`. Both are linear in it.
    """

    forward: Formula
    backward: Formula
    structure: Literal["elementwise", "vector", "reduction"] = "vector"


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A function with a Jacobian for each argument, or None for an argument that is a constant.

    The arguments have one dtype, and vectors lie along the last axis. All have the shape of the
    first, except that the last axis of a constant may have length 1.
    """

    value: Formula  # of (xp, *arguments)
    jacobians: tuple[Jacobian | None, ...]
    reads_output: bool = False  # if False, a Jacobian's `out` may be None, which saves memory

    def __call__(self, xp: Any, *arguments: Array) -> Array:
        return xp.apply(self, *arguments)

    def __repr__(self) -> str:
        return self.value.__qualname__

    @property
    def structure(self) -> str:
        return next(jacobian.structure for jacobian in self.jacobians if jacobian)

    def compute_tangent(
        self, xp: Any, seeds: Sequence[Array], out: Array, *arguments: Array
    ) -> Array:
        """Return the tangent of `out`. `seeds` has None for an argument that does not vary."""
        first, *others = (
            jacobian.forward(xp, seed, out, *arguments)
            for jacobian, seed in zip(self.jacobians, seeds, strict=True)
            if jacobian and seed is not None
        )
        return sum(others, first)


def define_rule(
    *jacobians: Jacobian | None, reads_output: bool = False
) -> Callable[[Formula], Rule]:
    """Return a decorator that combines a value's formula with `jacobians`."""
    return lambda value: Rule(value, jacobians, reads_output)


def get_precomputed_value(xp: Any, *arguments: Array) -> Array:
    """Return the last of `arguments`. This is the value of a rule that only adds derivatives."""
    return arguments[-1] * 1


def create_symmetric_jacobian(multiply: Formula) -> Jacobian:
    """Return the Jacobian that equals its transpose, and whose product is `multiply`."""
    return Jacobian(multiply, multiply)


def create_constant_jacobian(factor: float) -> Jacobian:
    """Return `factor` times the identity."""
    return create_symmetric_jacobian(lambda xp, seed, *_: seed * factor)


def create_elementwise_jacobian(derivative: Formula, *, unbounded: bool = False) -> Jacobian:
    """Return the diagonal Jacobian for `derivative`, a function of (xp, out, *arguments).

    `derivative` must return a new array, unless it is `unbounded`. An unbounded one may be
    infinite, and its product with a seed of zero is zero.
    """

    def multiply_seed(xp: Any, seed: Array, *point: Array) -> Array:
        multiply = xp.multiply_differentiably if unbounded else xp.multiply_
        return multiply(derivative(xp, *point), seed)

    return Jacobian(multiply_seed, multiply_seed, "elementwise")


def create_reduction_jacobian(gradient: Formula, *, unbounded: bool = False) -> Jacobian:
    """Return the Jacobian of a rule with one result for each vector, from its `gradient`."""
    multiply_seed = create_elementwise_jacobian(gradient, unbounded=unbounded).forward
    return Jacobian(
        lambda xp, seed, *point: xp.sum(multiply_seed(xp, seed, *point)),
        lambda xp, seed, *point: multiply_seed(xp, xp.broadcast_like(seed, point[1]), *point),
        "reduction",
    )


@define_rule(
    create_elementwise_jacobian(lambda xp, _, a, b: b, unbounded=True),
    create_elementwise_jacobian(lambda xp, _, a, b: a, unbounded=True),
)
def multiply_differentiably(xp: Any, a: Array, b: Array) -> Array:
    """Return a·b with 0·∞ = 0, also in its derivatives."""
    return xp.multiply_no_nan(a, b)
