"""For each library function, the call of a drop-in that computes the same from the same arguments.

tests/stable/test_replacements.py executes both calls of every entry, and compares their results.
"""

from typing import NamedTuple


class ReplacementCall(NamedTuple):
    """Two equivalent expressions. `labels` are class indices, and `targets` are probabilities."""

    original: str
    call: str


def _map_calls(functions: str, arguments: str, call: str) -> dict[str, ReplacementCall | None]:
    """Return the entries that replace each of `functions`, called with `arguments`, by `call`."""
    return {name: ReplacementCall(f"{name}({arguments})", call) for name in functions.split()}


def _map_variant(name: str, arguments: str, call: str) -> dict[str, ReplacementCall | None]:
    """Return the entry for a subject whose `name` is a function and a variant in parentheses."""
    return {name: ReplacementCall(f"{name.partition(' (')[0]}({arguments})", call)}


_F, _SPECIAL, _STATS = "torch.nn.functional", "jax.scipy.special", "jax.scipy.stats"
_OPS, _LOSSES, _OPTAX = "tf.keras.ops", "tf.keras.losses", "optax.losses"
_GLUON = "mx.gluon.loss"
_TORCH_CATEGORICAL = "torch.distributions.Categorical"
_TFP_CATEGORICAL = "tfp.distributions.Categorical"
_KL = "categorical_kl(logits, other_logits)"

# By the name of a subject. None marks a function that no call of a drop-in replaces.
REPLACEMENTS: dict[str, ReplacementCall | None] = {
    **_map_calls(
        f"scipy.special.softplus {_F}.softplus jax.nn.softplus tf.math.softplus {_OPS}.softplus",
        "x",
        "softplus(x)",
    ),
    **_map_variant("mx.nd.Activation (softrelu)", 'x, act_type="softrelu"', "softplus(x)"),
    **_map_calls(
        f"scipy.special.log_expit scipy.stats.logistic.logcdf {_F}.logsigmoid jax.nn.log_sigmoid "
        f"tf.math.log_sigmoid {_OPS}.log_sigmoid",
        "x",
        "log_sigmoid(x)",
    ),
    **_map_calls(
        "scipy.special.expit scipy.stats.logistic.cdf torch.sigmoid torch.special.expit "
        f"{_F}.sigmoid jax.nn.sigmoid {_SPECIAL}.expit {_STATS}.logistic.cdf tf.math.sigmoid "
        f"{_OPS}.sigmoid mx.nd.sigmoid",
        "x",
        "sigmoid(x)",
    ),
    **_map_variant("mx.nd.Activation (sigmoid)", 'x, act_type="sigmoid"', "sigmoid(x)"),
    **_map_calls(
        f"scipy.stats.expon.logcdf jax.nn.log1mexp {_STATS}.expon.logcdf", "a", "log1mexp(-a)"
    ),
    **_map_calls(
        f"np.logaddexp torch.logaddexp jnp.logaddexp tf.experimental.numpy.logaddexp "
        f"{_OPS}.logaddexp",
        "x, y",
        "logaddexp(x, y)",
    ),
    **_map_calls(
        f"scipy.special.ndtr scipy.stats.norm.cdf scipy.stats.Normal().cdf torch.special.ndtr "
        f"{_SPECIAL}.ndtr {_STATS}.norm.cdf",
        "x",
        "ndtr(x)",
    ),
    **_map_calls(
        "scipy.special.log_ndtr scipy.stats.norm.logcdf scipy.stats.Normal().logcdf "
        f"torch.special.log_ndtr {_SPECIAL}.log_ndtr {_STATS}.norm.logcdf",
        "x",
        "log_ndtr(x)",
    ),
    **_map_calls(f"scipy.special.betaln {_SPECIAL}.betaln", "a, b", "log_beta(a, b)"),
    **_map_calls("tf.math.lbeta", "a", "log_multibeta(a)"),
    **_map_calls(
        "scipy.special.logsumexp np.logaddexp.reduce torch.logsumexp torch.special.logsumexp "
        f"{_SPECIAL}.logsumexp tf.math.reduce_logsumexp {_OPS}.logsumexp",
        "x, axis",
        "logsumexp(x, axis)",
    ),
    **_map_calls("jax.nn.logmeanexp", "x, axis", "logsumexp(x, axis) - jnp.log(x.shape[axis])"),
    "torch.logcumsumexp": None,
    "tf.math.cumulative_logsumexp": None,
    **_map_calls(
        f"scipy.special.softmax torch.softmax torch.special.softmax {_F}.softmax jax.nn.softmax "
        f"tf.nn.softmax {_OPS}.softmax",
        "x, axis",
        "softmax(x, axis)",
    ),
    **_map_calls(f"{_SPECIAL}.softmax mx.nd.softmax", "x, axis=axis", "softmax(x, axis)"),
    **_map_calls("mx.nd.SoftmaxActivation", "x", "softmax(x)"),
    **_map_calls(
        f"scipy.special.log_softmax torch.log_softmax torch.special.log_softmax {_F}.log_softmax "
        f"jax.nn.log_softmax tf.nn.log_softmax {_OPS}.log_softmax",
        "x, axis",
        "log_softmax(x, axis)",
    ),
    **_map_calls(
        f"{_SPECIAL}.log_softmax mx.nd.log_softmax", "x, axis=axis", "log_softmax(x, axis)"
    ),
    **_map_calls(
        f"{_F}.binary_cross_entropy_with_logits {_F}.multilabel_soft_margin_loss",
        "logits, targets",
        "bce_with_logits(logits, targets).mean()",
    ),
    **_map_calls(
        f"{_F}.soft_margin_loss", "logits, signs", "bce_with_logits(logits, (signs + 1) / 2).mean()"
    ),
    **_map_calls(
        f"{_OPTAX}.sigmoid_binary_cross_entropy",
        "logits, targets",
        "bce_with_logits(logits, targets)",
    ),
    **_map_calls(
        "tf.nn.sigmoid_cross_entropy_with_logits",
        "targets, logits",
        "bce_with_logits(logits, targets)",
    ),
    **_map_calls(
        "tf.nn.weighted_cross_entropy_with_logits",
        "targets, logits, pos_weight",
        "-pos_weight * targets * log_sigmoid(logits) - (1 - targets) * log_sigmoid(-logits)",
    ),
    **_map_calls(
        f"{_OPS}.binary_crossentropy",
        "targets, logits, from_logits=True",
        "bce_with_logits(logits, targets)",
    ),
    **_map_calls(
        f"{_LOSSES}.binary_crossentropy",
        "targets, logits, from_logits=True",
        "tf.reduce_mean(bce_with_logits(logits, targets), -1)",
    ),
    f"{_GLUON}.SigmoidBinaryCrossEntropyLoss": ReplacementCall(
        f"{_GLUON}.SigmoidBinaryCrossEntropyLoss()(logits, targets)",
        "bce_with_logits(logits, targets).mean(0, exclude=True)",
    ),
    f"{_GLUON}.LogisticLoss": ReplacementCall(
        f"{_GLUON}.LogisticLoss()(logits, signs)",
        "bce_with_logits(logits, (signs + 1) / 2).mean(0, exclude=True)",
    ),
    **_map_calls(
        f"{_F}.cross_entropy",
        "logits, targets",
        'cross_entropy(logits, targets, axis=1, reduction="mean")',
    ),
    **_map_variant(
        f"{_F}.cross_entropy (class indices)",
        "logits, labels",
        'cross_entropy(logits, labels, axis=1, reduction="mean")',
    ),
    **dict.fromkeys(
        (f"{_F}.linear_cross_entropy", f"{_F}.linear_cross_entropy (chunked)"),
        ReplacementCall(
            f"{_F}.linear_cross_entropy(x, linear_weight, labels)",
            'cross_entropy(x @ linear_weight.T, labels, reduction="mean")',
        ),
    ),
    **_map_calls(
        f"{_OPTAX}.softmax_cross_entropy {_OPTAX}.safe_softmax_cross_entropy",
        "logits, targets",
        "cross_entropy(logits, targets)",
    ),
    **_map_calls(
        f"{_OPTAX}.softmax_cross_entropy_with_integer_labels",
        "logits, labels",
        "cross_entropy(logits, labels)",
    ),
    **_map_calls(
        "tf.nn.softmax_cross_entropy_with_logits",
        "targets, logits",
        "cross_entropy(logits, targets)",
    ),
    **_map_calls(
        "tf.nn.sparse_softmax_cross_entropy_with_logits",
        "labels, logits",
        "cross_entropy(logits, labels)",
    ),
    **_map_calls(
        f"{_LOSSES}.categorical_crossentropy {_OPS}.categorical_crossentropy",
        "targets, logits, from_logits=True",
        "cross_entropy(logits, targets)",
    ),
    **_map_calls(
        f"{_LOSSES}.sparse_categorical_crossentropy {_OPS}.sparse_categorical_crossentropy",
        "labels, logits, from_logits=True",
        'cross_entropy(logits, tf.cast(labels, "int64"))',  # Keras accepts indices as floats
    ),
    f"{_GLUON}.SoftmaxCrossEntropyLoss": ReplacementCall(
        f"{_GLUON}.SoftmaxCrossEntropyLoss(sparse_label=False)(logits, targets)",
        "cross_entropy(logits, targets, keepdims=True).mean(0, exclude=True)",
    ),
    f"{_GLUON}.SoftmaxCrossEntropyLoss (class indices)": ReplacementCall(
        f"{_GLUON}.SoftmaxCrossEntropyLoss()(logits, labels)",
        'cross_entropy(logits, labels.astype("int32"), keepdims=True).mean(0, exclude=True)',
    ),
    **{
        f"{name}.entropy": ReplacementCall(
            f"{name}(logits=logits).entropy()", "categorical_entropy(logits)"
        )
        for name in (
            _TORCH_CATEGORICAL,
            _TFP_CATEGORICAL,
            "numpyro.distributions.CategoricalLogits",
        )
    },
    "torch.distributions.kl_divergence (Categorical)": ReplacementCall(
        f"torch.distributions.kl_divergence({_TORCH_CATEGORICAL}(logits=logits), "
        f"{_TORCH_CATEGORICAL}(logits=other_logits))",
        _KL,
    ),
    f"{_TFP_CATEGORICAL}.kl_divergence": ReplacementCall(
        f"{_TFP_CATEGORICAL}(logits).kl_divergence({_TFP_CATEGORICAL}(other_logits))", _KL
    ),
    **_map_calls(
        f"{_OPTAX}.kl_divergence_with_log_targets",
        "jax.nn.log_softmax(other_logits), jax.nn.log_softmax(logits)",
        _KL,
    ),
    **_map_calls(
        f"{_OPTAX}.kl_divergence", "jax.nn.log_softmax(other_logits), jax.nn.softmax(logits)", _KL
    ),
    **_map_calls(f"{_LOSSES}.KLD", "tf.nn.softmax(logits), tf.nn.softmax(other_logits)", _KL),
}
