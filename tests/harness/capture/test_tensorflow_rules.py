"""Each TensorFlow rule gives TensorFlow's own float64 values and gradients."""

# ruff: noqa: E501

import numpy as np
import pytest

from cumulant.harness.capture import capture_graph
from tests.harness.capture.comparison import assert_matches_framework, select_inputs

pytestmark = pytest.mark.framework("tensorflow")

CASES = """
    sum(getattr(math, name)(x) for name in "exp expm1 square sigmoid tanh asinh sin cos tan sinh cosh atan abs sign floor ceil round rint erf erfc softplus log_sigmoid softsign bessel_i0 bessel_i1 bessel_i0e bessel_i1e".split())
    sum(getattr(nn, name)(x) for name in "relu relu6 elu selu gelu silu softmax log_softmax l2_normalize l2_loss".split()) + nn.leaky_relu(x, 0.25) + nn.bias_add(x, v)
    sum(getattr(math, name)(a) for name in "log log1p sqrt rsqrt reciprocal lgamma digamma".split()) + math.acosh(a + 1)
    sum(getattr(math, name)(p) for name in "asin acos atanh erfinv ndtri".split())
    sum(getattr(math, name)(a, b) for name in "pow xlogy xlog1py xdivy atan2 maximum minimum floormod squared_difference divide_no_nan multiply_no_nan".split()) + tf.stop_gradient(a // b)
    math.igamma(tf.ones_like(a) * 2.5, a) + math.polygamma(tf.ones_like(a), a) + math.zeta(tf.ones_like(a) * 3, a) + math.betainc(tf.ones_like(p) * 2, tf.ones_like(p) * 3, p)
    tf.where((x > 0) & ~(y <= 0) | (x == y) & (x != 1) | math.is_nan(x) | math.is_inf(x), x, y) + tf.clip_by_value(x, -0.5, 0.5) + tf.add_n([x, y]) + tf.compat.v1.where(labels > 0, x, y)
    sum(getattr(math, "reduce_" + name)(x, 0) for name in "sum mean prod max min logsumexp variance euclidean_norm".split())
    x[:, 0] * tf.cast(tf.argmax(x, 1) + tf.argmin(x, 1) + labels // 2 + tf.cast(tf.reduce_any(mask, 1) | tf.reduce_all(mask, 1), tf.int64), x.dtype)
    math.cumsum(x, 1, exclusive=True, reverse=True) + math.cumprod(x, 0, exclusive=True) + math.cumulative_logsumexp(x, 1)
    nn.softmax_cross_entropy_with_logits(nn.softmax(y), x) + nn.sparse_softmax_cross_entropy_with_logits(labels, x) + nn.sigmoid_cross_entropy_with_logits(p, x)[:, 0]
    tf.tile(x, [1, 2])[::-1, 1:8:2] + tf.stack([x, y], 1)[..., 1, :] + tf.split(tf.concat([x, y], 1), [4, -1], 1)[1] + tf.reshape(tf.transpose(x), tf.shape(x)) + tf.roll(x, 1, 1) + tf.reverse(x, [0])
    tf.pad(x, [[1, 0], [0, 2]], constant_values=2) + tf.squeeze(tf.slice(x[:, None], [1, 0, 2], [1, -1, 1])) + tf.unstack(v)[2] + tf.split(v, 4)[1] + tf.range(6.0, dtype=x.dtype)
    x * tf.one_hot(labels, 4, dtype=x.dtype) + tf.gather(x, labels) + tf.gather(x, labels, batch_dims=1)[:, None] + tf.gather_nd(x, labels[:, None]) + tf.broadcast_to(v, tf.shape(x))
    tf.tensor_scatter_nd_add(x, labels[:, None], y) + tf.tensor_scatter_nd_update(x, labels[:2, None], y[:2]) + tf.scatter_nd(labels[:, None], y, [3, 4]) + math.unsorted_segment_sum(x, labels - 1, 3)
    tf.boolean_mask(x, mask) + x[x > 0][0]
    nn.conv2d(m[None], s[:, :2, :, None], (1, 2), "SAME") + nn.conv2d(m[None], s[:1, :2, :, None], 1, [[0, 0], [0, 0], [1, 0], [0, 0]])[:, :, :1]
    nn.depthwise_conv2d(m[None], tf.stack([s, m], -1)[:, 1:], [1] * 4, "VALID") + tf.pad(x, [[0, 0], [2, 0]], "REFLECT")[0] + tf.pad(x, [[0, 0], [0, 2]], "SYMMETRIC")[1]
    nn.avg_pool2d(m[None], 2, (1, 2), "SAME") + nn.max_pool2d(m[None], 2, (1, 2), "SAME")
    tf.sort(x, 0) + math.top_k(x, 1).values
    linalg.matmul(x, y, transpose_b=True) + linalg.matmul(m, s, adjoint_a=True) + tf.einsum("...ij,kj->...ik", m, x[:, :3])
    linalg.cholesky(s + linalg.matrix_transpose(s)) + linalg.triangular_solve(s, m, adjoint=True) + linalg.solve(m, s) + linalg.inv(m) + linalg.det(m)[0]
    linalg.band_part(m, 1, 0) + linalg.diag(linalg.diag_part(m)) + linalg.set_diag(m, s[:, 0])
    tf.cond(x[0, 0] > 0, lambda: tf.exp(x), lambda: tf.sqrt(x)) + tf.function(tf.sin)(x) + tf.scan(lambda carry, row: carry * row, x) + tf.map_fn(tf.cos, x)
    """.strip().split("\n    ")


@pytest.mark.parametrize("expression", CASES, ids=lambda expression: expression[:60])
def test_rule_matches_tensorflow(expression):
    import tensorflow as tf

    named = select_inputs(expression)
    inputs = list(named.values())
    tensors = list(map(tf.constant, inputs))
    namespace = {"tf": tf, "math": tf.math, "nn": tf.nn, "linalg": tf.linalg}
    function = eval(f"lambda {', '.join(named)}: [{expression}]", namespace)

    def run_tensorflow(cotangent):
        variables = [tensor for tensor in tensors if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(variables)
            (value,) = function(*tensors)
        gradients = tape.gradient(value, variables, tf.constant(cotangent), "zero")
        return value, [np.asarray(tf.convert_to_tensor(gradient)) for gradient in gradients]

    assert_matches_framework(capture_graph(function, tensors, "tensorflow"), inputs, run_tensorflow)
