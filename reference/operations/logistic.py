"""The Bernoulli log-partition function and related functions."""

from collections.abc import Iterator
from itertools import islice

from mpmath import mp

from cumulant.reference.core.operation import (
    UNIT_INTERVAL,
    Argument,
    Operation,
    PerturbationType,
    Support,
    create_scalar_oracle,
)
from cumulant.reference.core.precision import (
    INF,
    ONE,
    ZERO,
    Real,
    exp,
    expm1,
    log,
    log1p,
    subtract_exactly,
    sum_terms,
)
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    EVERYDAY_LOW,
    FINE_EDGES,
    Regime,
    create_bands,
    create_point_bands,
    create_real_line_regimes,
    create_subnormal_regime,
)

_QUARTER = ONE / 4


def softplus(x: Real) -> Iterator[Real]:
    """Yield softplus at `x` and four derivatives; the sigmoid's third derivative needs the last."""
    is_positive = x > ZERO
    odds = exp(-x if is_positive else x)
    yield log1p(odds) + x if is_positive else log1p(odds)
    p_max = ONE / (ONE + odds)
    p_min = odds * p_max
    yield p_max if is_positive else p_min
    variance = p_max * p_min
    yield variance
    yield -variance * mp.tanh(x / 2)  # 1 − 2p, which cancels near 0
    yield variance * sum_terms(ONE, -6 * variance)


def log_sigmoid(x: Real) -> Iterator[Real]:
    for order, derivative in enumerate(softplus(-x)):
        yield derivative if order % 2 else -derivative


def sigmoid(x: Real) -> Iterator[Real]:
    return islice(softplus(x), 1, None)


def logit(p: Real) -> Iterator[Real]:
    if p in (ZERO, ONE):
        yield INF if p else -INF
        return
    q = subtract_exactly(ONE, p)
    difference = subtract_exactly(p, q)
    yield log1p(difference / q) if p > _QUARTER else log(p / q)
    yield 1 / (p * q)
    yield difference / (p * q) ** 2
    yield 2 / p**3 + 2 / q**3


def log1mexp(x: Real) -> Iterator[Real]:
    if x == 0:
        yield -INF
        return
    p = exp(x)
    q = ONE - p if x < -1 else -expm1(x)
    yield log1p(-p) if x < -1 else log(q)
    yield -p / q
    yield -p / q**2
    yield -p * (1 + p) / q**3


_LOGIT_ARGUMENTS = (Argument("x", perturbation=PerturbationType.LOGIT),)

SOFTPLUS = Operation(
    "softplus",
    "log(1 + exp x)",
    _LOGIT_ARGUMENTS,
    create_scalar_oracle(softplus),
    create_real_line_regimes(),
)
LOG_SIGMOID = Operation(
    "log_sigmoid",
    "−log(1 + exp(−x))",
    _LOGIT_ARGUMENTS,
    create_scalar_oracle(log_sigmoid),
    create_real_line_regimes(),
)
SIGMOID = Operation(
    "sigmoid",
    "1 / (1 + exp(−x))",
    _LOGIT_ARGUMENTS,
    create_scalar_oracle(sigmoid),
    create_real_line_regimes(),
)
LOGIT = Operation(
    "logit",
    "log(x / (1 − x))",
    (Argument("x", UNIT_INTERVAL),),
    create_scalar_oracle(logit),
    (
        Regime(
            "everyday", "x", create_bands(EVERYDAY_LOW, 15 / 16, edges=[k / 16 for k in range(16)])
        ),
        Regime("near-zero", "x", create_bands(0, EVERYDAY_LOW, edges=FINE_EDGES)),
        Regime(
            "near-half", "x-1/2", create_bands(2**-54, 2**-6, BOTH_SIGNS), lambda _, d: (0.5 + d,)
        ),
        Regime(
            "near-one",
            "1-x",
            create_bands(2**-53, EVERYDAY_LOW, edges=FINE_EDGES),
            lambda _, d: (1 - d,),
        ),
        Regime("edge", "x", create_point_bands(0.0, 1.0)),
        create_subnormal_regime("x", signs=(1,)),
    ),
)
LOG1MEXP = Operation(
    "log1mexp",
    "log(1 − exp x)",
    (Argument("x", Support("at most 0", high=0.0)),),
    create_scalar_oracle(log1mexp),
    create_real_line_regimes(signs=(-1,)),
)
