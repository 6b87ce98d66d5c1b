"""`audit` with `args`, on TensorFlow functions."""

import numpy as np
import pytest
import tensorflow as tf

from cumulant.harness import assert_accurate, audit

pytestmark = pytest.mark.framework("tensorflow")


def unstable_loss(labels, logits):
    return -tf.math.log(tf.gather(tf.nn.softmax(logits), labels, batch_dims=1))


def test_a_loss_with_its_labels_first():
    example = tf.constant([2, 0]), tf.constant(np.random.RandomState(0).randn(2, 4), tf.float32)
    (finding,) = audit(unstable_loss, args=example).findings
    assert finding.verdict == "nonfinite"
    assert "log_softmax" in str(finding)
    assert finding.reproducer
    assert_accurate(tf.nn.sparse_softmax_cross_entropy_with_logits, args=example)


def test_a_custom_gradient_is_compared_with_its_forward():
    @tf.custom_gradient
    def square(x):
        return x * x, lambda upstream: 2 * x * tf.abs(upstream)

    (finding,) = audit(square, args=(tf.constant([0.7, -1.3]),)).findings
    assert (finding.order, finding.verdict) == (1, "wrong")


def test_forward_mode_and_the_second_order():
    options = {"mode": ["reverse", "forward"], "order": 2}
    result = assert_accurate(tf.math.softplus, args=(tf.constant([0.7, -1.3]),), **options)
    assert len([cell for cell in result.cells if not cell.advisory]) == 4


def test_the_weights_of_a_keras_layer_are_inputs():
    class Gate(tf.keras.layers.Layer):
        def build(self, shape):
            self.bias = self.add_weight(shape=shape, initializer="ones", name="bias")

        def call(self, x):
            square = tf.custom_gradient(lambda b: (b * b, lambda upstream: b * upstream))
            return x * square(tf.convert_to_tensor(self.bias))

    layer, x = Gate(name="gate"), tf.constant([0.7, -1.3])
    layer(x)
    assert "gradient with respect to gate_bias is wrong" in str(audit(layer, args=(x,)))
