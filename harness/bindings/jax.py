"""JAX and Optax. `jax.nn.logsumexp` is the same function as `jax.scipy.special.logsumexp`."""

from typing import Any

from cumulant.harness.bindings.binding import Binding, BindingTable, is_one_hot
from cumulant.harness.core.subjects import Shortcut

SPECIAL, STATS = "jax.scipy.special", "jax.scipy.stats"
_INFINITE_LOGIT = Shortcut(
    "any +inf makes the whole result NaN", lambda dtype, point: float("inf") in point["z"]
)


def _bind_optax(call: str, **options: Any) -> Binding:
    """Return the binding of `call`, which starts with the name of one of Optax's losses."""
    return Binding(f"optax.losses.{call}", companion="optax", **options)


def _is_far_from_zero(z: Any) -> Any:
    """Return the mask of the rows of `z` where adding log n to logmeanexp does not cancel."""
    maximum = z.max(axis=-1)
    return (maximum >= 1) | (maximum <= -32)


BINDINGS: BindingTable = {
    "softplus": ["jax.nn.softplus(x)"],
    "log_sigmoid": ["jax.nn.log_sigmoid(x)"],
    "sigmoid": ["jax.nn.sigmoid(x)", f"{SPECIAL}.expit(x)", f"{STATS}.logistic.cdf(x)"],
    "logit": [f"{SPECIAL}.logit(x)", f"{STATS}.logistic.ppf(x)"],
    "log1mexp": ["jax.nn.log1mexp(-x)", f"{STATS}.expon.logcdf(-x)"],
    "ndtr": [f"{SPECIAL}.ndtr(x)", f"{STATS}.norm.cdf(x)"],
    "log_ndtr": [f"{SPECIAL}.log_ndtr(x)", f"{STATS}.norm.logcdf(x)"],
    "lgamma": [f"{SPECIAL}.gammaln(x)", "jax.lax.lgamma(x)"],
    "digamma": [f"{SPECIAL}.digamma(x)", "jax.lax.digamma(x)"],
    "trigamma": [f"{SPECIAL}.polygamma(1, x)", "jax.lax.polygamma(jnp.ones_like(x), x)"],
    "log_beta": [f"{SPECIAL}.betaln(a, b)"],
    "xlogy": [f"{SPECIAL}.xlogy(x, y)"],
    "xlog1py": [f"{SPECIAL}.xlog1py(x, y)"],
    "logaddexp": ["jnp.logaddexp(x, y)"],
    "logsumexp": [
        f"{SPECIAL}.logsumexp(z, axis=axis)",
        Binding(
            "jax.nn.logmeanexp(z, axis=axis) + jnp.log(z.shape[axis])", accepts=_is_far_from_zero
        ),
    ],
    "softmax": [
        Binding("jax.nn.softmax(z, axis=axis)", shortcut=_INFINITE_LOGIT),
        Binding(f"{SPECIAL}.softmax(z, axis=axis)", shortcut=_INFINITE_LOGIT),
    ],
    "log_softmax": [
        Binding("jax.nn.log_softmax(z, axis=axis)", shortcut=_INFINITE_LOGIT),
        Binding(f"{SPECIAL}.log_softmax(z, axis=axis)", shortcut=_INFINITE_LOGIT),
    ],
    "weighted_logsumexp": [f"{SPECIAL}.logsumexp(z, axis=axis, b=w)"],
    "bce_with_logits": [_bind_optax("sigmoid_binary_cross_entropy(z, y)")],
    "cross_entropy": [
        _bind_optax("softmax_cross_entropy(z, y, axis=axis)"),
        _bind_optax("safe_softmax_cross_entropy(z, y)"),
        _bind_optax(
            "softmax_cross_entropy_with_integer_labels(z, y.argmax(-1))", accepts=is_one_hot
        ),
    ],
    "categorical.kl_logits": [
        _bind_optax("kl_divergence(jax.nn.log_softmax(z2), jax.nn.softmax(z))"),
        _bind_optax(
            "kl_divergence_with_log_targets(jax.nn.log_softmax(z2), jax.nn.log_softmax(z))"
        ),
    ],
}
