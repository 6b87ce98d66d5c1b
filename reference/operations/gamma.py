"""log |Γ| and its first two derivatives, on the whole real line."""

import itertools
import math
from collections.abc import Iterator

from mpmath import mp

from cumulant.reference.core.operation import Argument, Operation, Oracle, create_scalar_oracle
from cumulant.reference.core.precision import Real
from cumulant.reference.core.regimes import (
    BOTH_SIGNS,
    EVERYDAY_HIGH,
    EVERYDAY_LOW,
    FINE_EDGES,
    TAIL_END,
    Regime,
    create_bands,
    create_point_bands,
    create_subnormal_regime,
)
from cumulant.reference.special.polygamma import log_gamma_derivative

_ZEROS = (1.0, 1.4616321449683622, 2.0)  # of lgamma and digamma, on the positive axis
_DISTANCES = create_bands(2**-52, 2**-4, BOTH_SIGNS)

_REGIMES = (
    Regime("everyday", "x", create_bands(EVERYDAY_LOW, EVERYDAY_HIGH, edges=FINE_EDGES)),
    Regime("near-root", "x-root", _DISTANCES, lambda draw, d: (draw.sample_option(_ZEROS) + d,)),
    Regime("near-zero", "x", create_bands(0, EVERYDAY_LOW, BOTH_SIGNS)),
    Regime(
        "large",
        "x",
        create_bands(EVERYDAY_HIGH, TAIL_END, edges=(10, 12, 16, 24, 32, 64, 128, 256)),
    ),
    Regime("huge", "x", create_bands(TAIL_END, math.inf, edges=FINE_EDGES)),
    Regime("negative", "x", create_bands(EVERYDAY_LOW, 64, (-1,), FINE_EDGES)),
    Regime("far-negative", "x", create_bands(64, 4096, (-1,))),
    # Some libraries iterate from x to the positive axis in steps of 1, which can take years.
    Regime(
        "huge-negative",
        "x",
        create_bands(4096, 2**52, (-1,)),
        timing_inputs=tuple(0.5 - 2**bits for bits in (0, 20, 21, 22, 26)),
    ),
    Regime(
        "near-pole",
        "x-pole",
        _DISTANCES,
        lambda draw, d: (d - round(draw.sample_magnitude(1, 200)),),
    ),
    Regime("pole", "x", create_point_bands(0.0, -0.0)),
    Regime("pole", "x", create_bands(1, math.inf, (-1,), (8, 2**24)), lambda _, x: (x // 1,)),
    Regime("infinite", "x", create_point_bands(math.inf)),
    create_subnormal_regime("x"),
)


def _create_polygamma_oracle(first_order: int) -> Oracle:
    """Return the oracle of derivative `first_order` of log |Γ|."""

    def generate_derivatives(x: Real) -> Iterator[Real]:
        is_pole = x <= 0 and mp.isint(x)
        for m in [first_order] if is_pole else itertools.count(first_order):
            yield log_gamma_derivative(m, x)

    return create_scalar_oracle(generate_derivatives)


LGAMMA = Operation("lgamma", "log |Γ(x)|", (Argument("x"),), _create_polygamma_oracle(0), _REGIMES)
DIGAMMA = Operation(
    "digamma", "Γ′(x) / Γ(x)", (Argument("x"),), _create_polygamma_oracle(1), _REGIMES
)
TRIGAMMA = Operation(
    "trigamma", "digamma′(x)", (Argument("x"),), _create_polygamma_oracle(2), _REGIMES
)
