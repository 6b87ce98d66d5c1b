"""The memory figure of compiled JAX, which is computed in the same way on every device."""

import numpy as np
import pytest

from cumulant.harness.bench.machine import compute_xla_buffer_bytes
from cumulant.harness.codegen.benchmark import create_timed_call
from cumulant.harness.invocation import create_array
from tests.harness.support import create_library_case


@pytest.mark.framework("jax")
@pytest.mark.parametrize(("order", "result_count"), [(0, 1), (1, 2)])
def test_xla_buffers_count_the_results_but_not_the_inputs(order, result_count):
    case = create_library_case("jax", "sigmoid", "jax.nn.sigmoid", mode="reverse-compiled")
    with case.enter_context():
        x = create_array(case.backend, np.ones(10_000), "float32")
        call = create_timed_call(case, order, [x, x, x])
        byte_count = compute_xla_buffer_bytes(case.backend.namespace["jax"], call)
    assert byte_count // x.nbytes == result_count
