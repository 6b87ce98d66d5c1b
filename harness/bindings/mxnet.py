"""MXNet: its NDArray functions and Gluon losses."""

from cumulant.harness.bindings.binding import Binding, BindingTable, is_hard_label, is_one_hot

_LOSS = "mx.gluon.loss"
_CROSS_ENTROPY = f"{_LOSS}.SoftmaxCrossEntropyLoss"

BINDINGS: BindingTable = {
    "softplus": [Binding('mx.nd.Activation(x, act_type="softrelu")', "softrelu")],
    "sigmoid": ["mx.nd.sigmoid(x)", Binding('mx.nd.Activation(x, act_type="sigmoid")', "sigmoid")],
    "lgamma": ["mx.nd.gammaln(x)"],
    "softmax": ["mx.nd.softmax(z, axis=axis)", "mx.nd.SoftmaxActivation(z)"],
    "log_softmax": ["mx.nd.log_softmax(z, axis=axis)"],
    "bce_with_logits": [
        f"{_LOSS}.SigmoidBinaryCrossEntropyLoss()(z.expand_dims(1), y.expand_dims(1))",
        Binding(
            f'{_LOSS}.LogisticLoss(label_format="binary")(z.expand_dims(1), y.expand_dims(1))',
            accepts=is_hard_label,
        ),
    ],
    "cross_entropy": [
        f"{_CROSS_ENTROPY}(sparse_label=False)(z, y)",
        Binding(f"{_CROSS_ENTROPY}()(z, y.argmax(-1))", "class indices", accepts=is_one_hot),
    ],
}
