"""The normal, log-normal and multivariate normal families."""

from typing import Any, ClassVar

import numpy as np

from cumulant.reference.families.family import Conjugate, Family, Form, ParameterTypes, Values
from cumulant.reference.families.parameters import NEGATIVE, POSITIVE, REAL
from cumulant.reference.families.registry import register
from cumulant.reference.families.vector_parameters import COVARIANCE, NEGATIVE_DEFINITE, REALS
from cumulant.reference.symbolic.functions import LOG_ROOT_TWO_PI, exp, expm1, log, sqrt
from cumulant.reference.symbolic.matrices import expand_triangle, get_lower_triangle, invert_matrix


def _to_natural(mu: Any, sigma: Any) -> Values:
    return mu / sigma**2, -0.5 / sigma**2


def _from_natural(eta1: Any, eta2: Any) -> Values:
    return -eta1 / (2 * eta2), sqrt(-0.5 / eta2)


@register
class Normal(Family):
    name = "normal"
    observation = REAL
    natural: ClassVar[ParameterTypes] = {"eta1": REAL, "eta2": NEGATIVE}
    log_partition = "-eta1 * eta1 / (4 * eta2) - log(-2 * eta2) / 2"
    forms: ClassVar[tuple[Form, ...]] = (
        Form({"mu": REAL, "sigma": POSITIVE}, _to_natural, _from_natural),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return x, x * x

    def log_base(self, x: Any, *fixed: Any) -> Any:
        return -LOG_ROOT_TWO_PI


@register
class NormalKnownVariance(Family):
    name = "normal_known_variance"
    observation = REAL
    natural: ClassVar[ParameterTypes] = {"eta": REAL}
    fixed: ClassVar[ParameterTypes] = {"sigma": POSITIVE}
    log_partition = "(sigma * eta) * (sigma * eta) / 2"
    forms = (Form({"mu": REAL}, lambda mu, sigma: (mu / sigma**2,), lambda eta, s: (eta * s**2,)),)
    conjugate = Conjugate(
        "normal",
        lambda eta, sigma: eta * sigma**2,
        lambda nu, kappa, sigma: (nu / kappa, sigma / sqrt(kappa)),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return (x,)

    def log_base(self, x: Any, *fixed: Any) -> Any:
        (sigma,) = fixed
        return -((x / sigma) ** 2) / 2 - log(sigma) - LOG_ROOT_TWO_PI

    def mean_log_base(self, eta: Values, fixed: Values) -> Any:
        return self.log_base(self.mean(eta, fixed), *fixed) - 0.5  # the variance term


@register
class LogNormal(Normal):
    name = "log_normal"
    observation = POSITIVE
    forms = (
        *Normal.forms,
        Form(
            {"median": POSITIVE, "sigma": POSITIVE},
            lambda median, sigma: _to_natural(log(median), sigma),
            lambda *eta: (exp(_from_natural(*eta)[0]), _from_natural(*eta)[1]),
            "median",
        ),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        return super().statistic(log(x))

    def log_base(self, x: Any, *fixed: Any) -> Any:
        return -LOG_ROOT_TWO_PI - log(x)

    def mean_log_base(self, eta: Values, fixed: Values) -> Any:
        return -LOG_ROOT_TWO_PI - self.mean_statistic(eta, fixed)[0]

    def mean(self, eta: Values, fixed: Values) -> Any:
        return exp(-(eta[0] + 0.5) / (2 * eta[1]))

    def variance(self, eta: Values, fixed: Values) -> Any:
        return self.mean(eta, fixed) ** 2 * expm1(-0.5 / eta[1])


def _convert_parameters(
    vector: Any, triangle: Any, input_scale: float, output_scale: float
) -> Values:
    """Map `vector` and `triangle` from (μ, Σ) to (Σ⁻¹μ, −Σ⁻¹/2) or back, as the scales select."""
    inverted = invert_matrix(expand_triangle(triangle) * input_scale)
    return inverted @ vector, get_lower_triangle(inverted) * output_scale


@register
class MultivariateNormal(Family):
    """A symmetric matrix is given as its lower triangle, row by row."""

    name = "multivariate_normal"
    observation = REALS
    natural: ClassVar[ParameterTypes] = {"eta1": REALS, "eta2": NEGATIVE_DEFINITE}
    log_partition = (
        "(inverse_form(symmetric(-2 * eta2), eta1) - log_determinant(symmetric(-2 * eta2))) / 2"
    )
    forms = (
        Form(
            {"mu": REALS, "cov": COVARIANCE},
            lambda mu, cov: _convert_parameters(mu, cov, 1, -0.5),
            lambda eta1, eta2: _convert_parameters(eta1, eta2, -2, 1),
        ),
    )

    def statistic(self, x: Any, *fixed: Any) -> Values:
        # An entry below the diagonal also represents its transpose.
        return x, get_lower_triangle(np.outer(x, x) * (2 - np.eye(len(x))).astype(object))

    def log_base(self, x: Any, *fixed: Any) -> Any:
        return -len(x) * LOG_ROOT_TWO_PI

    def variance(self, eta: Values, fixed: Values) -> Any:
        """Return the variances at `eta` directly; differentiating A takes a pass for each entry."""
        return invert_matrix(expand_triangle(-2 * eta[1])).diagonal()
