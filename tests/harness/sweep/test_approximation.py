"""The approximation stays within its error bound, and spans contain the right inputs."""

import itertools
import math

import numpy as np
import pytest

from cumulant.harness.inputs.ordinals import (
    encode_ordinals,
    get_ordinal_ranges,
)
from cumulant.harness.sweep.approximation import ROW_WIDTH, NodeValues, fit_polynomials
from cumulant.harness.sweep.range_oracle import OracleValues, RangeOracle
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS

FLOAT32 = FORMATS["float32"]


def get_spans(operation, dtype="float32", low=-math.inf, high=math.inf):
    return get_ordinal_ranges(FORMATS[dtype], OPERATIONS[operation].arguments[0].support, low, high)


@pytest.mark.parametrize(
    ("operation", "dtype", "bounds", "count"),
    [
        ("softplus", "float32", (), 2**32 - 2 * (2**23 - 1)),  # all but the NaNs
        ("softplus", "float16", (), 2**16 - 2 * (2**10 - 1)),
        ("softplus", "bfloat16", (), 2**16 - 2 * (2**7 - 1)),
        ("logit", "float32", (), 0x3F800000 + 2),  # with −0
        ("exponential.log_partition", "float32", (), 0x7F800000 - 1),
        ("softplus", "float32", (1, 2), 2**23 + 1),
        ("softplus", "float32", (0, 0), 2),
        ("softplus", "float32", (0.1, 0.1), 0),
        ("softplus", "float16", (1e5, math.inf), 1),
        ("softplus", "float32", (1e-60, 1e-50), 0),
    ],
)
def test_spans_contain_each_input_once(operation, dtype, bounds, count):
    spans = get_spans(operation, dtype, *bounds)
    assert sum(span.size for span in spans) == count
    assert all(a.first + a.size == b.first for a, b in itertools.pairwise(spans))


@pytest.mark.parametrize(
    ("operation", "x"),
    [
        *[("softplus", x) for x in (-100, -1e-12, 0, 1.5, 20, 1e30)],
        *[("log_ndtr", x) for x in (-2e19, -5, 10)],
        ("lgamma", 1.5),
        ("logit", 0.75),
    ],
)
def test_approximation_is_within_its_error_bound(operation, x):
    ordinal = encode_ordinals(FLOAT32, FLOAT32.round(x))
    span = next(span for span in get_spans(operation) if ordinal < span.first + span.size)
    oracle = RangeOracle(OPERATIONS[operation], FLOAT32, span, 2, lambda: None, use_cache=False)
    offsets = np.sort(np.random.default_rng(0).integers(span.size, size=150))
    offsets = offsets[oracle.is_approximated[offsets // ROW_WIDTH]]
    values, rows = OracleValues(oracle, offsets), offsets // ROW_WIDTH
    assert len(offsets) > 140
    for order, approximation in enumerate(oracle.approximations):
        expected = values.get_expected(order)
        high, low, finite = (
            expected.high[:, 0],
            expected.low[:, 0],
            np.isfinite(approximation.base[rows]),
        )
        error = np.abs(
            (high - approximation.base[rows]) + low - approximation.evaluate_offsets(offsets)
        )
        assert (error <= approximation.error_bound[rows] + 1e-300)[finite].all()
        assert (np.abs(high[~finite]) > FLOAT32.max_value).all()


def test_a_pole_or_a_jump_is_not_fitted():
    def evaluate_nodes(interval):
        x = interval.nodes / ROW_WIDTH
        values = 1 / (x - 10.3) + 1e-6 * (x > 50.5)
        return NodeValues(values, 0 * values, 2.0**-37 * np.abs(values))

    unfitted_rows = set(
        np.flatnonzero(~fit_polynomials(evaluate_nodes, 64, 1e38).is_fitted).tolist()
    )
    assert {10, 50} <= unfitted_rows <= {9, 10, 11, 50}
