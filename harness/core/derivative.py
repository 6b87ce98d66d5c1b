"""Which derivative of an example call is measured, and the vectors that it is multiplied by."""

from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

# One NumPy array for each array argument or result. Floating-point values are held as float64.
Arrays: TypeAlias = tuple[NDArray[Any], ...]


class Derivative(NamedTuple):
    """The value (order 0), a Jacobian product (order 1) or a Hessian-vector product (order 2)."""

    order: int = 0
    variables: tuple[int, ...] = ()  # the indices of the differentiated arguments
    is_forward: bool = False  # at order 1

    @property
    def has_output_shape(self) -> bool:
        """Whether there is one result for each output, instead of one for each variable."""
        return self.order == 0 or self.is_forward


class Seeds(NamedTuple):
    """The vectors of a derivative. One that it does not need is empty."""

    cotangents: Arrays = ()  # one for each output
    tangents: Arrays = ()  # one for each variable
