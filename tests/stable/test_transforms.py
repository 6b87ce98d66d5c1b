"""Each framework's adapter, under the transforms that the harness does not apply."""

import pickle

import numpy as np
import pytest

from cumulant.harness.bindings.stable import DROP_IN_NAMES
from tests.stable.support import ALPHA, Z, assert_close, compute_expected, count_arguments


@pytest.mark.framework("torch")
class TestTorch:
    @pytest.fixture(autouse=True)
    def _import_modules(self):
        global torch, stable
        import torch

        import cumulant.stable.torch as stable

    @pytest.mark.parametrize("name", DROP_IN_NAMES)
    def test_the_last_backward_pass_works_in_place_to_the_same_bits(self, name):
        """The harness always keeps the graph, and so never takes this path."""
        torch.manual_seed(0)
        inputs = [torch.rand(8, 5) * 40 for _ in range(count_arguments(name))]
        if name not in ("log_beta", "log_multibeta"):
            inputs = [inputs[0] - (40 if name == "log1mexp" else 20), *(y / 40 for y in inputs[1:])]
        out = getattr(stable, name)(*(x.requires_grad_() for x in inputs))
        seed = torch.rand_like(out)
        copies = [x.detach().clone() for x in (*inputs, out, seed)]
        in_place = torch.autograd.grad(out, inputs, seed, retain_graph=True)
        recorded = torch.autograd.grad(out, inputs, seed, create_graph=True)
        assert all(map(torch.equal, in_place, recorded))
        assert all(map(torch.equal, copies, (*inputs, out, seed)))

    @pytest.mark.parametrize("name", DROP_IN_NAMES)
    def test_torchs_own_checks_pass_in_every_argument(self, name):
        torch.manual_seed(0)
        inputs = [torch.rand(2, 2).double() + 0.1 for _ in range(count_arguments(name))]
        inputs = [(-x if name == "log1mexp" else x).requires_grad_() for x in inputs]
        function, batched = getattr(stable, name), {"check_batched_grad": True, "fast_mode": True}
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **batched)
        assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **batched)

    def test_vmap_of_a_hessian_and_a_gradient_through_vmap(self):
        for name, rows in (("logsumexp", Z), ("log_multibeta", ALPHA)):
            hessian = torch.vmap(torch.func.hessian(getattr(stable, name)))
            assert_close(hessian(torch.tensor(rows)), compute_expected(name, rows, 2))
        z = torch.tensor(Z, requires_grad=True)
        torch.vmap(stable.cross_entropy, (0, None))(z, torch.tensor([1.0, 0, 0])).sum().backward()
        assert_close(z.grad[:, 0], compute_expected("log_softmax", Z, 1)[:, 0, 0] * -1)

    def test_it_compiles_as_one_graph_in_both_modes(self):
        def compute_second_derivative(x):
            def compute_derivative(x):
                return torch.func.jvp(stable.softplus, (x,), (torch.ones_like(x),))[1]

            return torch.func.jvp(compute_derivative, (x,), (torch.ones_like(x),))[1]

        options = {"fullgraph": True, "backend": "aot_eager"}
        actual = torch.compile(compute_second_derivative, **options)(torch.tensor(Z[0]))
        assert_close(actual, compute_expected("softplus", Z[0], 2))
        z = torch.tensor(Z, requires_grad=True)
        torch.compile(stable.log_softmax, **options)(z, axis=1)[:, 0].sum().backward()
        assert_close(z.grad, compute_expected("log_softmax", Z, 1)[:, 0])

    def test_the_device_is_kept_and_a_function_can_be_pickled(self):
        x = torch.empty(3, device="meta")
        assert stable.log_beta(torch.tensor(2.0), x).device == stable.logaddexp(x, 1).device
        assert stable.log_beta(2.0, x).is_meta
        assert pickle.loads(pickle.dumps(stable.softmax)) is stable.softmax


@pytest.mark.framework("jax")
class TestJax:
    @pytest.fixture(autouse=True)
    def _import_modules(self):
        global jax, stable
        import jax

        import cumulant.stable.jax as stable

    @pytest.mark.parametrize(("name", "rows"), [("logsumexp", Z), ("log_multibeta", ALPHA)])
    def test_vmap_of_a_hessian(self, name, rows):
        hessian = jax.jit(jax.vmap(jax.hessian(getattr(stable, name))))
        assert_close(hessian(np.float32(rows)), compute_expected(name, rows, 2))

    def test_the_rules_apply_inside_scan(self):
        def compute_total(z):
            return jax.lax.scan(lambda s, row: (s + stable.logsumexp(row), None), 0.0, z[None])[0]

        actual = jax.jit(jax.jacrev(jax.grad(compute_total)))(np.float32(Z[0]))
        assert_close(actual, compute_expected("logsumexp", Z[:1], 2)[0])

    def test_an_entropy_with_the_lowest_float_for_a_mask_has_a_gradient(self):
        def sum_entropies(z):
            product = -(stable.softmax(z) * stable.log_softmax(z)).sum()
            return product + stable.cross_entropy(z, jax.nn.softmax(z))

        actual = jax.jit(jax.grad(sum_entropies))(
            np.float32([np.finfo(np.float32).min, 0, np.log(3)])
        )
        assert_close(actual, np.array([0, 1, -1]) * 2 * 3 / 16 * np.log(3))


@pytest.mark.framework("tensorflow")
class TestTensorFlow:
    @pytest.fixture(autouse=True)
    def _import_modules(self):
        global tf, stable
        import tensorflow as tf

        import cumulant.stable.tensorflow as stable

    def assert_differentiates_log_softmax(self, function):
        z = tf.Variable(Z)
        with tf.GradientTape() as tape:
            first = tf.gather(function(z), 0, axis=1)
        assert_close(tape.gradient(first, z), compute_expected("log_softmax", Z, 1)[:, 0])

    def test_a_gradient_through_vectorized_map(self):
        self.assert_differentiates_log_softmax(lambda z: tf.vectorized_map(stable.log_softmax, z))

    def test_a_saved_function_keeps_its_rule(self, tmp_path):
        module = tf.Module()
        signature = [tf.TensorSpec([None, 3])]
        module.f = tf.function(lambda z: stable.log_softmax(z), input_signature=signature)
        tf.saved_model.save(module, str(tmp_path))
        self.assert_differentiates_log_softmax(tf.saved_model.load(str(tmp_path)).f)

    def test_a_length_that_is_unknown_while_tracing(self):
        signature = [tf.TensorSpec([None, None])]
        self.assert_differentiates_log_softmax(
            tf.function(lambda z: stable.log_softmax(z), input_signature=signature)
        )

    def test_a_hessian_through_a_traced_function(self):
        z = tf.constant(Z)
        with tf.GradientTape() as outer:
            outer.watch(z)
            with tf.GradientTape() as inner:
                inner.watch(z)
                total = tf.function(stable.logsumexp)(z)
            gradient = inner.gradient(total, z)
        assert_close(outer.batch_jacobian(gradient, z), compute_expected("logsumexp", Z, 2))


@pytest.mark.framework("mxnet")
def test_mxnet_refuses_a_second_derivative_rather_than_drop_a_term():
    import mxnet as mx

    from cumulant.stable.mxnet import softplus

    x = mx.nd.array([0.5])
    x.attach_grad()
    with mx.autograd.record():
        (gradient,) = mx.autograd.grad(softplus(x) + mx.nd.log(x), [x], create_graph=True)
    with pytest.raises(mx.MXNetError):
        mx.autograd.grad(gradient, [x])[0].asnumpy()
