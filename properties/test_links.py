"""The logit and the probit agree in the middle, and differ in the tails."""

from typing import Any

import pytest
from mpmath import mp

from cumulant.harness.property_testing.cases import PropertyCase
from cumulant.harness.property_testing.model_strategies import generate_margins
from cumulant.harness.property_testing.strategies import generate_numbers
from cumulant.reference import evaluate
from cumulant.reference.models.links import find_gap_maxima

SCALE = 1.7


@pytest.mark.cumulant("sigmoid", "ndtr")
def test_the_scaled_sigmoid_is_within_a_hundredth_of_ndtr(case: PropertyCase) -> None:
    """Each is compared with the other's oracle, using the exact maximum gap of 0.00956."""
    is_sigmoid = case.operation.name == "sigmoid"
    largest = max(peak.gap for peak in find_gap_maxima(SCALE))

    def is_satisfied(x: float) -> bool:
        result = case(x)
        with mp.workprec(128):
            exact = mp.mpf(x)
            other = ("ndtr", exact / SCALE) if is_sigmoid else ("sigmoid", exact * SCALE)
            gap = abs(float(result.actual[0]) - evaluate(*other))
            return bool(gap <= largest + float(result.tolerance[0]))

    middle = generate_numbers(case.dtype, -4, 4)
    case.assert_property("probit-bound", middle | middle.map(lambda x: 16 * x), is_satisfied)


@pytest.mark.cumulant("log_sigmoid", "bce_with_logits", "log_ndtr", "probit_nll", orders=(0, 1))
def test_the_logit_loss_grows_linearly_and_the_probit_loss_quadratically(
    case: PropertyCase,
) -> None:
    is_probit = case.operation.name in ("log_ndtr", "probit_nll")
    is_loss = len(case.operation.arguments) == 2
    # The loss at margin m is loss(m, 0), or minus the log-probability at −m.
    sign = 1 if is_loss or case.order else -1

    def compute_bounds(m: Any) -> tuple[Any, Any]:
        """Return bounds on the increase of the loss, or of its slope, from margin `m` to 2m."""
        if is_probit:  # from Mills' ratio: the slope at m lies between m and m + 1/m
            increase = 3 * m * m / 2 + mp.log(2)
            return ((increase - 1 / m**2, increase), (m - 1 / m, m + 1 / (2 * m)))[case.order]
        return ((m - mp.exp(-m), m), (0, mp.exp(-m)))[case.order]

    def is_satisfied(m: float) -> bool:
        at_margin, at_double = (
            case(margin, 0.0) if is_loss else case(-margin) for margin in (m, 2 * m)
        )
        with mp.workprec(128):
            low, high = compute_bounds(mp.mpf(m))
            increase = sign * (mp.mpf(float(at_double.actual[0])) - float(at_margin.actual[0]))
            tolerance = float(at_margin.tolerance[0] + at_double.tolerance[0])
            return bool(low - tolerance <= increase <= high + tolerance)

    case.assert_property(
        "quadratic-growth" if is_probit else "linear-growth",
        generate_margins(case.dtype),
        is_satisfied,
    )
