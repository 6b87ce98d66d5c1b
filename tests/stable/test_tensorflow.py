"""The drop-ins in Keras models and in large TensorFlow graphs."""

import numpy as np
import pytest

from tests.stable.support import Z, assert_close, compute_expected

pytestmark = pytest.mark.framework("tensorflow")


@pytest.fixture(autouse=True)
def _import_modules():
    global tf, stable
    import tensorflow as tf

    import cumulant.stable.tensorflow as stable


def differentiate(function, z, seed=1.0):
    with tf.GradientTape() as tape:
        tape.watch(z)
        value = function(z) * seed
    return tape.gradient(value, z)


def test_a_keras_model_is_saved_and_loaded(tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((3,)), layers.Dense(2, stable.softplus), layers.Lambda(stable.log_softmax)]
    )
    model.save(tmp_path / "model.keras")
    loaded = tf.keras.models.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].activation is stable.softplus
    assert_close(loaded(tf.constant(Z)), model(tf.constant(Z)))


@pytest.mark.parametrize(
    "function",
    [
        lambda z: stable.softmax(z)[0],
        lambda z: stable.log_softmax(z)[0],
        lambda z: stable.logsumexp(z),
        lambda z: stable.cross_entropy(z, 0),
        lambda z: stable.cross_entropy(z, [1.0, 0, 0]),
    ],
)
def test_a_cotangent_near_the_largest_float_does_not_overflow(function):
    z = tf.constant(Z[1])
    assert_close(differentiate(function, z, 2.0**126), differentiate(function, z) * 2.0**126)


def test_fused_graphs_keep_their_derivatives(monkeypatch, tmp_path):
    monkeypatch.setattr("cumulant.stable.tensorflow_autodiff._MIN_FUSED_SIZE", 1)
    z, labels = tf.constant(Z), tf.constant([0, 0])
    gradient, hessian = (-compute_expected("log_softmax", Z, order)[:, 0] for order in (1, 2))

    def compute_loss(z):
        return stable.cross_entropy(z, labels)

    def compute_first_derivative(z):
        return differentiate(compute_loss, z)[:, 0]

    def compile_graph(function):
        return tf.function(function, autograph=False)

    # A tape outside the graph uses its ops' gradients, and one inside uses its own records.
    assert_close(differentiate(compile_graph(compute_first_derivative), z), hessian[:, 0])
    nested = compile_graph(lambda z: differentiate(compute_first_derivative, z))
    assert_close(nested(z), hessian[:, 0])
    vectorized = differentiate(lambda z: tf.vectorized_map(compute_loss, z[None]), z)
    assert_close(vectorized, gradient)

    module = tf.Module()
    module.loss = compile_graph(compute_loss)
    module.loss(z)
    tf.saved_model.save(module, str(tmp_path))
    assert_close(differentiate(tf.saved_model.load(str(tmp_path)).loss, z), gradient)


def test_class_indices_with_shapes_that_are_unknown_while_tracing():
    def compute_loss(z, labels):
        return stable.cross_entropy(z, labels, label_smoothing=0.1, reduction="mean")

    signature = [tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int64)]
    traced = tf.function(compute_loss, input_signature=signature, autograph=False)
    arguments = tf.constant(Z), np.int64([0, -100])
    assert_close(traced(*arguments), compute_loss(*arguments))
