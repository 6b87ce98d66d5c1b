"""`audit` with `args`, on MXNet functions, which have no graph of their own."""

import mxnet as mx
import pytest

from cumulant.harness import assert_accurate, audit

pytestmark = pytest.mark.framework("mxnet")


def test_the_value_and_the_gradient_are_compared_with_the_catalogue():
    example = (mx.nd.array([[0.7, -1.3, 0.2], [1.1, 0.4, -0.6]]),)
    result = assert_accurate(mx.nd.log_softmax, "log_softmax", args=example)
    assert {cell.order for cell in result.cells} == {0, 1}
    (finding,) = audit(lambda z: z.softmax().log(), "log_softmax", args=example).findings
    assert finding.verdict == "nonfinite"
    assert finding.reproducer
