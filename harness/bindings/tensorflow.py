"""TensorFlow, with the Keras operations and losses that it exposes.

`tf.math` repeats `tf.nn`'s objects.
"""

from cumulant.harness.bindings.binding import Binding, BindingTable, is_one_hot

_LOSSES, _OPS = "tf.keras.losses", "tf.keras.ops"

BINDINGS: BindingTable = {
    "softplus": ["tf.math.softplus(x)", f"{_OPS}.softplus(x)"],
    "log_sigmoid": ["tf.math.log_sigmoid(x)", f"{_OPS}.log_sigmoid(x)"],
    "sigmoid": ["tf.math.sigmoid(x)", f"{_OPS}.sigmoid(x)"],
    "lgamma": ["tf.math.lgamma(x)"],
    "digamma": ["tf.math.digamma(x)"],
    "trigamma": ["tf.math.polygamma(tf.ones_like(x), x)"],
    "log_beta": ["tf.math.lbeta(tf.stack([a, b], -1))"],
    "log_multibeta": ["tf.math.lbeta(alpha)"],
    "xlogy": ["tf.math.xlogy(x, y)"],
    "xlog1py": ["tf.math.xlog1py(x, y)"],
    "logaddexp": ["tf.experimental.numpy.logaddexp(x, y)", f"{_OPS}.logaddexp(x, y)"],
    "logsumexp": [
        "tf.math.reduce_logsumexp(z, axis=axis)",
        "tf.math.cumulative_logsumexp(z, axis=-1)[:, -1]",
        f"{_OPS}.logsumexp(z, axis=axis)",
    ],
    "softmax": ["tf.nn.softmax(z, axis=axis)", f"{_OPS}.softmax(z, axis=axis)"],
    "log_softmax": ["tf.nn.log_softmax(z, axis=axis)", f"{_OPS}.log_softmax(z, axis=axis)"],
    "bce_with_logits": [
        "tf.nn.sigmoid_cross_entropy_with_logits(y, z)",
        "tf.nn.weighted_cross_entropy_with_logits(y, z, pos_weight=1.0)",
        f"{_LOSSES}.binary_crossentropy(y[:, None], z[:, None], from_logits=True)",
        f"{_OPS}.binary_crossentropy(y, z, from_logits=True)",
    ],
    "cross_entropy": [
        "tf.nn.softmax_cross_entropy_with_logits(y, z, axis=axis)",
        Binding(
            "tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmax(y, -1), z)",
            accepts=is_one_hot,
        ),
        f"{_LOSSES}.categorical_crossentropy(y, z, from_logits=True, axis=axis)",
        f"{_OPS}.categorical_crossentropy(y, z, from_logits=True)",
        *(
            Binding(
                f"{module}.sparse_categorical_crossentropy(tf.argmax(y, -1), z, from_logits=True)",
                accepts=is_one_hot,
            )
            for module in (_LOSSES, _OPS)
        ),
    ],
    "poisson_nll": [
        "tf.nn.log_poisson_loss(k, eta)",
        f"{_LOSSES}.poisson(k[:, None], tf.exp(eta)[:, None])",
    ],
    "bernoulli.log_prob": [
        Binding(f"-{_LOSSES}.binary_crossentropy(x[:, None], p[:, None])", "probabilities")
    ],
    "categorical.log_prob": [
        Binding(f"-{_LOSSES}.categorical_crossentropy(x, p)", "probabilities")
    ],
    "categorical.kl_logits": [f"{_LOSSES}.KLD(tf.nn.softmax(z), tf.nn.softmax(z2))"],
}
