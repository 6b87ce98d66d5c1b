"""Conjugate priors: Bayes' rule by quadrature over η, and the named family on a function of η."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpmath import mp

from cumulant.reference.core.formats import Floats
from cumulant.reference.core.operation import PerturbationType
from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.core.regimes import Point
from cumulant.reference.families import FAMILIES, Conjugate, Family
from cumulant.reference.families.family import Values, flatten_values
from cumulant.reference.identities import quadrature
from cumulant.reference.identities.enclosures import (
    PRECISION,
    Enclosure,
    evaluate_formula,
    unflatten_like,
)
from cumulant.reference.identities.parameterizations import (
    FamilyMember,
    Parameterization,
    flatten_point,
    get_parameterization,
)
from cumulant.reference.identities.quadrature import QUADRATURE_ERROR, WeightedNode
from cumulant.reference.identities.sums import compute_log_mass, encode_table
from cumulant.reference.symbolic import functions, matrices
from cumulant.reference.symbolic.expressions import gradient


@dataclass(frozen=True)
class ConjugatePosterior:
    """A conjugate prior of `kappa` pseudo-observations from `centre`, updated with `data`."""

    centre: FamilyMember  # in its natural parameters
    kappa: float
    data: tuple[Any, ...] = ()

    @functools.cached_property
    def _prior(self) -> tuple[Point, float]:
        family, eta, fixed = self.centre.family, self.centre.parameters, self.centre.fixed
        mean = evaluate_formula(type(family).mean_statistic, family, eta, fixed)
        nu = [mp.fmul(self.kappa, entry, exact=True) for entry in mean]
        return unflatten_like(self.centre.parameters, nu), self.kappa

    def log_prior(self, member: FamilyMember) -> Enclosure:
        """Return the unnormalized log-density of the prior at `member`."""
        return member.natural.enclose_formula(_build_log_posterior, *self._prior, ())[0]

    def log_posterior(self, member: FamilyMember) -> Enclosure:
        """Return the unnormalized log-density at `member` of the prior with ν + ΣT and κ + n."""
        return member.natural.enclose_formula(_build_log_posterior, *self._prior, self.data)[0]

    def compute_hyperparameters(self) -> tuple[Enclosure, Enclosure]:
        """Return the updated ν, flattened, and the updated κ."""
        numbers = self.centre.natural.enclose_formula(
            _build_hyperparameters, *self._prior, self.data
        )
        return numbers[:-1], numbers[-1]

    def log_joint(self, member: FamilyMember) -> Enclosure:
        """Return the unnormalized logarithm of prior × likelihood at `member`."""
        return member.natural.enclose_formula(_build_log_joint, *self._prior, self.data)[0]

    def to_member(self, parameterization: Parameterization) -> FamilyMember:
        """Return the posterior as a member of the conjugate family, in `parameterization`."""
        family = self.centre.family
        numbers = evaluate_formula(
            _build_prior_parameters,
            (family, parameterization),
            self.centre.fixed,
            *self._prior,
            self.data,
        )
        is_vector = [parameter.vector for parameter in parameterization.parameter_types.values()]
        return FamilyMember(
            parameterization, (numbers,) if is_vector == [True] else tuple(numbers), ()
        )


def get_conjugate(family: Family) -> Conjugate:
    """Return the conjugate prior of `family`, which must have one."""
    assert family.conjugate
    return family.conjugate


def group_families_by_prior() -> dict[str, list[Family]]:
    """Map the name of each conjugate prior family to the families that use it."""
    priors: dict[str, list[Family]] = {}
    for family in FAMILIES.values():
        if family.conjugate:
            priors.setdefault(family.conjugate.family, []).append(family)
    return priors


def compute_prior_variable(member: FamilyMember) -> Any:
    """Return the variable of the conjugate prior at `member`: a probability, a rate or a mean."""
    numbers = evaluate_formula(
        _build_prior_variable, member.family, member.parameters, member.fixed
    )
    return numbers if len(numbers) > 1 else numbers[0]


def log_jacobian(member: FamilyMember) -> Enclosure:
    """Return log |∂variable/∂η| at `member`."""
    return member.enclose_formula(_build_log_jacobian)[0]


def integrate_log_evidence(posterior: ConjugatePosterior) -> Floats:
    """Return a one-row table of log ∫ exp(posterior.log_joint) dη."""
    centre = posterior.centre
    parameter, *others = centre.parameterization.parameter_types.values()
    constants = centre.fixed, *posterior._prior, posterior.data

    def evaluate_joint(eta: Any) -> WeightedNode:
        return evaluate_formula(_build_log_joint, centre.family, (eta,), *constants)[0], []

    def evaluate_on_simplex(x: Sequence[Any]) -> WeightedNode:
        logs = [mp.log(p) for p in x]
        eta = [log_p - logs[-1] for log_p in logs[: centre.length]]
        return evaluate_joint(eta)[0] - sum(logs), []

    with mp.workprec(PRECISION):
        logit_types = PerturbationType.LOGIT, PerturbationType.SOFTMAX_LOGIT
        if others or (parameter.vector and parameter.perturbation not in logit_types):
            raise UndecidedError("there is no rule for an integral over these natural parameters")
        if parameter.vector:
            class_count = centre.length + int(parameter.perturbation is PerturbationType.LOGIT)
            parts = quadrature.discretize_simplex(evaluate_on_simplex, class_count)
        else:
            parts = [quadrature.discretize_interval(evaluate_joint, parameter.support)]
        return encode_table([compute_log_mass(parts)], [QUADRATURE_ERROR])


def integrate_gamma_poisson(member: FamilyMember, count: float) -> Floats:
    """Return a one-row table of the log-probability of `count` under a Gamma–Poisson mixture.

    The Gamma distribution is the one for which the mixture equals the negative binomial `member`.
    """
    with mp.workprec(PRECISION):
        (eta,), (shape,) = flatten_point(member.natural.parameters), member.fixed
        prior = shape, mp.expm1(-eta)
        gamma, poisson = get_parameterization("gamma", ""), get_parameterization("poisson", "")

        def evaluate_mixture(rate: Any) -> WeightedNode:
            log_prior = evaluate_formula(Parameterization.log_prob, gamma, prior, (), rate)
            log_likelihood = evaluate_formula(
                Parameterization.log_prob, poisson, (rate,), (), count
            )
            return log_prior[0] + log_likelihood[0], []

        nodes = quadrature.discretize_interval(evaluate_mixture, gamma.family.observation.support)
        return encode_table([compute_log_mass([nodes])], [QUADRATURE_ERROR])


def _update_prior(family: Family, fixed: Values, nu: Values, kappa: Any, data: Values) -> Any:
    """Return `nu` plus the statistics of `data`, and `kappa` plus their count."""
    statistics = [family.statistic(x, *fixed) for x in data]
    return [sum(parts) for parts in zip(nu, *statistics, strict=True)], kappa + len(data)


def _build_hyperparameters(family: Family, eta: Values, fixed: Values, *posterior: Any) -> Values:
    """Return the updated ν and κ of `posterior`, which is (ν, κ, data)."""
    nu, kappa = _update_prior(family, fixed, *posterior)
    return [*nu, kappa]


def _build_log_posterior(family: Family, eta: Values, fixed: Values, *posterior: Any) -> Values:
    """Return the log-density at `eta` of the updated prior of `posterior`."""
    return [family.log_prior(eta, fixed, *_update_prior(family, fixed, *posterior))]


def _build_log_joint(
    family: Family, eta: Values, fixed: Values, nu: Values, kappa: Any, data: Values
) -> Values:
    """Return log(prior × likelihood of `data`) at `eta`, for the prior (`nu`, `kappa`)."""
    likelihood = sum(family.log_prob(eta, fixed, x) for x in data)
    return [family.log_prior(eta, fixed, nu, kappa) + likelihood]


def _build_prior_parameters(
    owners: tuple[Family, Parameterization], fixed: Values, *posterior: Any
) -> Values:
    """Return the parameters of `posterior` in the parameterization in `owners`."""
    family, parameterization = owners
    nu, kappa = _update_prior(family, fixed, *posterior)
    parameters = get_conjugate(family).parameters(*nu, kappa, *fixed)
    first = parameterization.family.forms[0]
    if parameterization.form is None or parameterization.form is first:
        return parameters
    return parameterization.form.from_natural(*first.to_natural(*parameters))


def _build_prior_variable(family: Family, eta: Values, fixed: Values) -> Values:
    """Return the variable of the conjugate prior of `family` at `eta`."""
    return [get_conjugate(family).variable(*eta, *fixed)]


def _build_log_jacobian(family: Family, eta: Values, fixed: Values) -> Values:
    """Return the log-Jacobian at `eta`. On the simplex it omits the last entry."""
    entries = flatten_values(_build_prior_variable(family, eta, fixed))
    entries = entries[:-1] or entries
    jacobian = np.array([gradient(entry, flatten_values(eta)[: len(entries)]) for entry in entries])
    return [functions.log(functions.absolute(math.prod(matrices.generate_pivots(jacobian))))]
