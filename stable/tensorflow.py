"""The stable functions for TensorFlow."""

from collections.abc import Callable
from typing import ParamSpec

import tensorflow as tf

from cumulant.stable.core.functions import DropInFunctions, create_function
from cumulant.stable.core.rules import Array
from cumulant.stable.tensorflow_autodiff import DIFFERENTIABLE

_P = ParamSpec("_P")


def _register_drop_in(method: Callable[_P, Array]) -> Callable[_P, Array]:
    """Return `method` as a function that Keras can save and load."""
    function = create_function(method, __name__)
    tf.keras.utils.register_keras_serializable("cumulant")(function)
    return function


_FUNCTIONS = DropInFunctions(DIFFERENTIABLE)

softplus = _register_drop_in(_FUNCTIONS.softplus)
log_sigmoid = _register_drop_in(_FUNCTIONS.log_sigmoid)
sigmoid = _register_drop_in(_FUNCTIONS.sigmoid)
log1mexp = _register_drop_in(_FUNCTIONS.log1mexp)
logaddexp = _register_drop_in(_FUNCTIONS.logaddexp)
logsumexp = _register_drop_in(_FUNCTIONS.logsumexp)
softmax = _register_drop_in(_FUNCTIONS.softmax)
log_softmax = _register_drop_in(_FUNCTIONS.log_softmax)
ndtr = _register_drop_in(_FUNCTIONS.ndtr)
log_ndtr = _register_drop_in(_FUNCTIONS.log_ndtr)
log_beta = _register_drop_in(_FUNCTIONS.log_beta)
log_multibeta = _register_drop_in(_FUNCTIONS.log_multibeta)
bce_with_logits = _register_drop_in(_FUNCTIONS.bce_with_logits)
cross_entropy = _register_drop_in(_FUNCTIONS.cross_entropy)
probit_nll = _register_drop_in(_FUNCTIONS.probit_nll)
categorical_entropy = _register_drop_in(_FUNCTIONS.categorical_entropy)
categorical_kl = _register_drop_in(_FUNCTIONS.categorical_kl)
