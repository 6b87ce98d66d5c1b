"""Each JAX rule gives JAX's own float64 values and gradients."""

# ruff: noqa: E501

import pytest

from cumulant.harness.capture import capture_graph
from tests.harness.capture.comparison import assert_matches_framework, select_inputs

pytestmark = pytest.mark.framework("jax")

# Each case costs one compilation, so it sums many rules.
CASES = """
    sum(f(x) for f in [jnp.exp, jnp.expm1, jnp.square, nn.sigmoid, jnp.tanh, jnp.arcsinh, jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh, jnp.arctan, jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.exp2, jnp.cbrt, jnp.sinc])
    sum(f(x) for f in [special.erf, special.erfc, special.ndtr, special.log_ndtr, special.i0, special.i1, special.i0e, special.i1e])
    sum(f(x) for f in [nn.softplus, nn.log_sigmoid, nn.relu, nn.elu, nn.gelu, nn.silu, nn.softmax, nn.log_softmax, nn.standardize, nn.leaky_relu])
    sum(f(a) for f in [jnp.log, jnp.log1p, jnp.log2, jnp.log10, jnp.sqrt, lax.rsqrt, special.gammaln, special.digamma, special.entr]) + jnp.arccosh(a + 1)
    sum(f(p) for f in [jnp.arcsin, jnp.arccos, jnp.arctanh, special.erfinv, special.logit, special.ndtri])
    sum(f(a, b) for f in [special.xlogy, special.xlog1py, special.rel_entr, jnp.power, jnp.arctan2, jnp.hypot, jnp.logaddexp, jnp.logaddexp2, jnp.maximum, jnp.minimum, jnp.remainder, jnp.floor_divide]) + 2 * special.kl_div(a, b)
    lax.stop_gradient(special.betaln(a[0, 0], b[0, 0])) + special.polygamma(1, a) + special.zeta(3.0, a)
    special.gammainc(2.5, a) + 2 * special.gammaincc(1.5, a) + special.betainc(2.0, 3.0, p)
    x**3 + x**-2 + jnp.clip(x, -0.5, 0.5) + lax.clamp(-0.2, x, 0.7) + jnp.polyval(v, x) + jnp.nan_to_num(x) * jnp.isfinite(x)
    jnp.where((x > 0) & ~(y <= 0) | (x == y) ^ (x != 1), x, 2.0) * (x >= y) + lax.select_n(labels, *x.T[:3])[:, None] * x.astype(int)
    x[:, 0] * (labels // 2 + labels % 2 + (labels << 1) + (~labels >> 1) + x.argmax(1) + x.argmin(1) + mask.any(1) + mask.all(1))
    x.sum(0) + x.prod(0) + x.max(0) + x.min() + x.var() + nn.logsumexp(x, 0) + nn.logsumexp(x, 0, b=p) + jnp.linalg.norm(x) + nn.softmax(x, where=mask)[0]
    x.cumsum(1) + x.cumprod(0) + lax.cumlogsumexp(x, 1, reverse=True) + lax.cummax(x, 1) + lax.cummin(x)
    lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), "SAME") + lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (1, 2), "SAME")
    jnp.tile(x, 2)[::-1, 1:8:2] + jnp.stack([x, y], 1)[:, 1] + jnp.split(jnp.concatenate([x, y], 1), 2, 1)[1] + x.T.reshape(3, 4) + jnp.tril(x) + jnp.roll(x, 1)
    lax.pad(x, 1.5, [(1, -1, 0), (-1, 2, 2)])
    x[jnp.arange(3), labels] + x[:, labels][0] + jnp.take_along_axis(x, labels[:, None], 1)[:, 0] + x.at[labels + 1, 0].get(mode="fill", fill_value=7.0) + jax.vmap(lambda row, label: row[label])(x, labels) + nn.one_hot(labels, 3)[0]
    x.at[labels].add(y) + x.at[labels[:2]].set(y[:2]) + x.at[labels + 1].max(y) + x.at[labels].min(y) + x.at[1:, 2].mul(y[1:, 0], unique_indices=True) + x.at[labels + 1].add(y)
    lax.dynamic_update_slice(x, lax.dynamic_slice(y, (labels[0], labels[0]), (2, 2)), (labels[1], labels[0]))
    jnp.sort(x, 0) + x.argsort() + lax.top_k(x, 1)[0] + jnp.median(x) + jnp.lexsort((x, mask)) + jnp.searchsorted(jnp.sort(v), x) * jnp.signbit(x)
    sum(jax.vmap(f, 1, 1)(m) for f in [nn.softmax, nn.log_softmax, nn.relu, nn.softplus, special.ndtr]) + jax.vmap(jax.vmap(nn.logsumexp, 1), 1)(m)
    jax.vmap(jnp.logaddexp, (0, None))(m[0, 0], s[0, 0]) + jax.vmap(special.xlogy, (1, 0))(m[0], p[:, 1:]) + lax.tanpi(m[1] / 8) + lax.asinpi(p[:, 1:]) * lax.acospi(p[:, :3])
    jax.vmap(jax.vmap(nn.softmax, 1), 2)(jnp.stack([m, s])) + jax.vmap(jax.vmap(nn.relu, 1), 2)(jnp.stack([s, m]))
    jnp.einsum("bij,bkj->bik", m, s) + (x @ y.T) + x @ v
    lax.conv_general_dilated(m[None], s[:, None, :2, :2], (2, 1), "SAME", rhs_dilation=(1, 2), feature_group_count=2)
    lax.conv_transpose(m[None], s[:1, :, :, None], (2, 2), "SAME")
    jnp.linalg.cholesky(s) + linalg.solve_triangular(s, m, lower=True, trans=1) + lax.linalg.triangular_solve(s, m, unit_diagonal=True)
    jnp.linalg.solve(m, s) + jnp.linalg.inv(m) + (jnp.linalg.slogdet(x.T @ y + jnp.eye(4))[1] + jnp.linalg.det(m[0]))
    lax.scan(lambda carry, row: (carry * row + v, carry), v, x, reverse=True)[1] + lax.cond(x[0, 0] > 0, jnp.exp, jnp.log, x) + lax.switch(labels[0], [jnp.sin, jnp.cos, jnp.tanh], x) + jax.checkpoint(jnp.exp)(x)
    """.strip().split("\n    ")


@pytest.mark.parametrize("expression", CASES, ids=lambda expression: expression[:60])
def test_rule_matches_jax(expression):
    import jax
    from jax.scipy import linalg, special

    named = select_inputs(expression)
    inputs = list(named.values())
    namespace = {"jax": jax, "jnp": jax.numpy, "lax": jax.lax, "nn": jax.nn}
    namespace |= {"special": special, "linalg": linalg}
    function = eval(f"lambda {', '.join(named)}: [{expression}]", namespace)
    wrt = [position for position, array in enumerate(inputs) if array.dtype == float]

    def compute_objective(cotangent, *arguments):
        (value,) = function(*arguments)
        return (value * cotangent).sum(), value

    gradient = jax.jit(jax.grad(compute_objective, [1 + index for index in wrt], has_aux=True))

    def run_jax(cotangent):
        options = {"xla_backend_optimization_level": 0}  # Compilation dominates the test's time.
        return gradient.lower(cotangent, *inputs).compile(options)(cotangent, *inputs)[::-1]

    with jax.enable_x64():
        assert_matches_framework(capture_graph(function, inputs, "jax"), inputs, run_jax)
