"""The base class of families p(x) = h(x)·exp(η·T(x) − A(η)), which derives the rest from A.

Methods take and return expressions, or arrays of them for vectors. `eta` and a statistic are tuples
with one item for each natural parameter. `fixed` contains the parameters that are constant within a
family, such as the number of trials.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from cumulant.reference.core.operation import Oracle, PerturbationType
from cumulant.reference.core.regimes import PointSampler
from cumulant.reference.families.parameters import ParameterType
from cumulant.reference.families.summation import define_joint_cumulant
from cumulant.reference.symbolic import functions, matrices
from cumulant.reference.symbolic.expressions import apply_function, gradient, mark

ParameterTypes: TypeAlias = Mapping[str, ParameterType]
Values: TypeAlias = Sequence[Any]


def _log_multibeta(alpha: Any) -> Any:
    return sum(functions.lgamma(alpha)) - functions.lgamma(sum(alpha))


# The functions that `log_partition` may use. The harness defines the same names for each framework.
WORDS = {
    **{
        name: getattr(functions, name)
        for name in ("exp", "log", "lgamma", "softplus", "log1mexp", "logsumexp")
    },
    "log_beta": lambda a, b: _log_multibeta(np.array([a, b])),
    "log_multibeta": _log_multibeta,
    "symmetric": matrices.expand_triangle,
    "log_determinant": lambda matrix: sum(map(functions.log, matrices.generate_pivots(matrix))),
    "inverse_form": lambda matrix, v: v @ matrices.invert_matrix(matrix) @ v,
}


@dataclass(frozen=True)
class Form:
    """A parameterization that libraries use, with its maps to and from the natural parameters."""

    parameters: ParameterTypes
    to_natural: Callable[..., Values]  # takes the parameters, then the fixed ones
    from_natural: Callable[..., Values]  # takes the natural parameters, then the fixed ones
    suffix: str = ""  # appended to operation names; empty for the first form


@dataclass(frozen=True)
class Conjugate:
    """The prior exp(ν·η − κ·A(η)), as a known family on a function of η."""

    family: str
    variable: Callable[..., Any]  # takes the natural parameters, then the fixed ones
    parameters: Callable[..., Values]  # maps ν, κ and the fixed parameters to its first form


class Family:
    """An exponential family. Subclasses define h, T and A; see docs/adding-a-family.md."""

    name: ClassVar[str]
    observation: ClassVar[ParameterType]
    natural: ClassVar[ParameterTypes]
    fixed: ClassVar[ParameterTypes] = {}
    log_partition: ClassVar[str]  # the formula of A, using the functions in WORDS
    forms: ClassVar[Sequence[Form]]
    conjugate: ClassVar[Conjugate | None] = None  # set if the prior is a registered family
    identity: ClassVar[int] = 0  # the index of the statistic that equals x
    # For counts whose base measure varies, since the entropy is then a sum over the support.
    summed_entropy: ClassVar[bool] = False
    log_partition_oracle: ClassVar[Oracle | None] = None  # an existing oracle for A

    def statistic(self, x: Any, *fixed: Any) -> Values:
        """Return the sufficient statistic T(x)."""
        raise NotImplementedError

    def log_base(self, x: Any, *fixed: Any) -> Any:
        """Return log h(x), the logarithm of the base measure."""
        return 0

    def get_max_count(self, *fixed: Any) -> Any:
        """Return the upper bound of the support of a family of counts, given `fixed`."""
        return np.inf

    def find_observation_violation(self, x: Any, *fixed: Any) -> str | None:
        """Return the requirement that the observation `x` violates given `fixed`, or None."""
        return None

    def draw_ordinary_observation(self, draw: PointSampler, *fixed: Any) -> Any:
        """Return a float observation from `draw` that depends only on `fixed`."""
        x = self.observation.draw_ordinary(draw)
        return x if self.observation.vector else min(x, float(self.get_max_count(*fixed)))

    def draw_typical_observation(
        self, draw: PointSampler, mean: Any, deviation: Any, *fixed: Any
    ) -> Any:
        """Return a float observation from `draw` within 2·`deviation` of `mean`."""
        support = self.observation.support
        x = np.add(mean, np.multiply(deviation, _draw_noise(draw, mean)))
        if self.observation.perturbation is PerturbationType.EXACT:
            return np.floor(np.clip(x + 0.5, 0, self.get_max_count(*fixed))).tolist()
        return np.where(support.contains_values(x), x, mean).tolist()

    def compute_log_partition(self, eta: Values, fixed: Values) -> Any:
        """Return A(η) for `eta` and `fixed`."""
        names = dict(zip((*self.natural, *self.fixed), (*eta, *fixed), strict=True))
        return eval(self.log_partition, WORDS | names)

    def mean_statistic(self, eta: Values, fixed: Values) -> Values:
        """Return E T(x) = ∇A(η) for `eta` and `fixed`."""
        marked = _mark_values(eta)
        return _unflatten_values(
            eta, gradient(self.compute_log_partition(marked, fixed), flatten_values(marked))
        )

    def log_prob(self, eta: Values, fixed: Values, x: Any) -> Any:
        """Return log p(x) for `eta` and `fixed`."""
        exponent = compute_dot_product(eta, self.statistic(x, *fixed))
        return self.log_base(x, *fixed) + (exponent - self.compute_log_partition(eta, fixed))

    def mean(self, eta: Values, fixed: Values) -> Any:
        """Return E x for `eta` and `fixed`."""
        return self.mean_statistic(eta, fixed)[self.identity]

    def variance(self, eta: Values, fixed: Values) -> Any:
        """Return the variance of each entry of x for `eta` and `fixed`."""
        marked = _mark_values(eta)
        mean = self.mean_statistic(marked, fixed)[self.identity]
        pairs = zip(flatten_values([mean]), flatten_values([marked[self.identity]]), strict=True)
        return _unflatten_values(
            [mean], [gradient(entry, [variable])[0] for entry, variable in pairs]
        )[0]

    def relative_entropy(self, eta: Values, fixed: Values) -> Any:
        """Return −E log(p / h), which `eta` maximizes for its mean statistic."""
        return self.compute_log_partition(eta, fixed) - compute_dot_product(
            eta, self.mean_statistic(eta, fixed)
        )

    def entropy(self, eta: Values, fixed: Values) -> Any:
        """Return −E log p(x) for `eta` and `fixed`."""
        return self.relative_entropy(eta, fixed) - self.mean_log_base(eta, fixed)

    def mean_log_base(self, eta: Values, fixed: Values) -> Any:
        """Return E log h(x) at `eta`. Override it unless h is constant or is summed."""
        if self.summed_entropy:
            return self.compute_expectation(self.log_base, eta, fixed)
        return self.log_base(self.mean(eta, fixed), *fixed)

    def compute_expectation(self, f: Callable[..., Any], eta: Values, fixed: Values) -> Any:
        """Return E f(x, *fixed) at `eta` by summation, for a family whose statistic is a count x.

        The mass must be unimodal, and decay by about e or more in every variance / mean counts.
        """
        hints = self.mean(eta, fixed), self.variance(eta, fixed), self.get_max_count(*fixed)
        return apply_function(define_joint_cumulant(self.log_base, f, 0), *eta, *hints, *fixed)

    def kl(self, eta: Values, other: Values, fixed: Values) -> Any:
        """Return KL(p ‖ q), where p has the natural parameters `eta` and q has `other`."""
        differences = [b - a for a, b in zip(eta, other, strict=True)]
        increment = self.compute_log_partition(other, fixed) - self.compute_log_partition(
            eta, fixed
        )
        return increment - compute_dot_product(differences, self.mean_statistic(eta, fixed))

    def log_prior(self, eta: Values, fixed: Values, nu: Values, kappa: Any) -> Any:
        """Return the unnormalized log-density at `eta` of the conjugate prior (`nu`, `kappa`)."""
        return compute_dot_product(nu, eta) - kappa * self.compute_log_partition(eta, fixed)


def flatten_values(values: Values) -> list[Any]:
    """Return the entries of `values`, which are scalars or vectors, as one list."""
    return [x for value in values for x in (value if np.ndim(value) else [value])]


def compute_dot_product(a: Values, b: Values) -> Any:
    """Return the sum of the products of the flattened entries of `a` and `b`."""
    return sum(x * y for x, y in zip(flatten_values(a), flatten_values(b), strict=True))


def _unflatten_values(values: Values, flat: Sequence[Any]) -> list[Any]:
    """Return the entries of `flat` with the structure of `values`."""
    remaining = iter(flat)
    return [
        np.array([next(remaining) for _ in value]) if np.ndim(value) else next(remaining)
        for value in values
    ]


def _mark_values(values: Values) -> list[Any]:
    """Return `values` with each entry marked as a variable of differentiation."""
    return _unflatten_values(values, [mark(x) for x in flatten_values(values)])


def _draw_noise(draw: PointSampler, mean: Any) -> Any:
    """Return uniform numbers from −2 to 2, from `draw`, in the shape of `mean`."""
    return (
        [draw.sample_uniform(-2, 2) for _ in mean] if np.ndim(mean) else draw.sample_uniform(-2, 2)
    )
