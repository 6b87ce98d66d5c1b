"""Side effects, wider results and declared derivative limits of users' functions."""

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from tests.harness.support import FRAMEWORKS

POINTS = [-1.0, 0.5, 2.0]
requires_torch = pytest.mark.framework("torch")


def audit_softplus(function, framework, **options):
    return audit(function, "softplus", framework=framework, **{"at": POINTS, **options})


def get_gaps(result):
    return {(cell.order, cell.regime): cell.verdict for cell in result.unmeasured}


def get_accurate_orders(result):
    assert not result.findings
    return {cell.order for cell in result.cells if cell.verdict == "accurate"}


def get_function(framework, name):
    backend = load_backend(framework)
    return eval(backend.vocabulary[name], backend.namespace)


def create_softplus(framework):
    log, exp = get_function(framework, "log"), get_function(framework, "exp")
    return lambda x: log(1 + exp(x))


def create_torch_function(**methods):
    """Return softplus as an autograd.Function without setup_context that has `methods`."""
    import torch

    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return torch.nn.functional.softplus(x)

    methods = {name: staticmethod(method) for name, method in methods.items()}
    return type(
        "Softplus", (torch.autograd.Function,), {"forward": staticmethod(forward), **methods}
    ).apply


def multiply_by_sigmoid(ctx, seed):
    return seed * ctx.saved_tensors[0].sigmoid()


@pytest.mark.parametrize(
    ("framework", "mode", "order"),
    [
        ("numpy", "reverse", 0),
        ("mxnet", "reverse", 0),
        ("torch", "reverse", 2),
        ("torch", "forward", 2),
    ],
)
def test_overwritten_input_is_reported_and_measured_on_copies(framework, mode, order):
    softplus = create_softplus(framework)

    def overwrite_input(x):
        x *= 2
        return softplus(x / 2)

    result = audit_softplus(overwrite_input, framework, mode=mode, order=order)
    assert get_gaps(result) == {(k, "overwritten-input"): "crashed" for k in range(order + 1)}
    assert get_accurate_orders(result) == set(range(order + 1))
    assert not result.ok
    assert "overwrites its input x" in str(result)


def test_overwrite_at_some_inputs_only_is_reported():
    def clip_in_place(x):
        output = np.logaddexp(x, 0)
        np.minimum(x, 1e30, out=x)
        return output

    result = audit_softplus(clip_in_place, "numpy", at=None)
    assert get_gaps(result) == {(0, "overwritten-input"): "crashed"}
    assert get_accurate_orders(result) == {0}


@requires_torch
def test_in_place_error_on_a_parameter_is_not_an_overwritten_input():
    import torch

    weight = torch.ones(1, requires_grad=True)
    result = audit_softplus(lambda x: x * weight.mul_(1), "torch", order=0)
    assert get_gaps(result) == {(0, "all"): "crashed"}


@pytest.mark.framework("jax")
def test_donated_input_is_reported():
    import jax

    result = audit_softplus(jax.jit(jax.nn.softplus, donate_argnums=0), "jax", order=0)
    assert get_gaps(result) == {(0, "overwritten-input"): "crashed"}


@requires_torch
def test_backward_that_overwrites_the_upstream_gradient_is_reported():
    function = create_torch_function(
        backward=lambda ctx, seed: seed.mul_(ctx.saved_tensors[0].sigmoid())
    )
    assert "overwrites the upstream gradient" in str(audit_softplus(function, "torch", order=1))


@pytest.mark.parametrize("points", [POINTS, [0.5]])
@pytest.mark.parametrize("framework", ["numpy", "torch", "mxnet", "tensorflow"])
def test_reused_output_buffer_is_reported(framework, points):
    softplus, buffers = create_softplus(framework), {}

    def reuse_buffer(x):
        output = softplus(x)
        if framework == "tensorflow":
            variable = load_backend(framework).namespace["tf"].Variable(output)
            buffers.setdefault(tuple(x.shape), variable).assign(output)
        else:
            buffers.setdefault(x.shape, output)[:] = output
        return buffers[tuple(x.shape)]

    result = audit_softplus(reuse_buffer, framework, order=0, at=points)
    assert get_gaps(result) == {(0, "reused-output"): "crashed"}
    assert get_accurate_orders(result) == {0}
    assert "next call overwrites" in str(result)
    assert audit_softplus(softplus, framework, order=0, at=points).ok


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_result_wider_than_its_input_is_judged(framework):
    softplus = create_softplus(framework)

    def widen_dtype(x):
        if framework == "tensorflow":
            return load_backend(framework).namespace["tf"].cast(x, "float32")
        return x.float() if framework == "torch" else x.astype("float32")

    options = {"dtype": "float16", "order": 0 if framework == "numpy" else 1}
    assert audit_softplus(lambda x: softplus(widen_dtype(x)), framework, **options).ok
    result = audit_softplus(lambda x: softplus(widen_dtype(x)) * 1.1, framework, **options)
    assert {finding.order for finding in result.findings} == set(range(options["order"] + 1))


@requires_torch
@pytest.mark.parametrize("kind", ["once_differentiable", "partly once", "compiled", "raising"])
def test_declared_lack_of_a_second_derivative_is_unsupported(kind):
    import torch

    def raise_in_backward(ctx, seed):
        if torch.is_grad_enabled():
            raise NotImplementedError("no double backward")
        return multiply_by_sigmoid(ctx, seed)

    once = create_torch_function(
        backward=torch.autograd.function.once_differentiable(multiply_by_sigmoid)
    )
    function = {
        "once_differentiable": lambda: once,
        "partly once": lambda: lambda x: (once(x) + torch.nn.functional.softplus(x)) / 2,
        "compiled": lambda: torch.compile(create_softplus("torch"), backend="aot_eager"),
        "raising": lambda: create_torch_function(backward=raise_in_backward),
    }[kind]()
    result = audit_softplus(function, "torch")
    assert get_gaps(result) == {(2, "all"): "unsupported"}
    assert get_accurate_orders(result) == {0, 1}
    assert "order=1" in result.unmeasured[0].reason


@requires_torch
def test_silently_cut_second_derivative_stays_wrong():
    function = create_torch_function(
        backward=lambda ctx, seed: seed * ctx.saved_tensors[0].detach().sigmoid()
    )
    (finding,) = audit_softplus(function, "torch").findings
    assert (finding.order, finding.verdict) == (2, "wrong")


@requires_torch
def test_function_that_raises_for_its_value_is_crashed_at_every_order():
    def raise_not_implemented(x):
        raise NotImplementedError

    assert set(get_gaps(audit_softplus(raise_not_implemented, "torch")).values()) == {"crashed"}


@requires_torch
def test_forward_mode_accepts_a_function_without_setup_context():
    result = audit_softplus(create_torch_function(jvp=multiply_by_sigmoid), "torch", mode="forward")
    assert get_gaps(result) == {(2, "all"): "unsupported"}
    assert get_accurate_orders(result) == {0, 1}

    faulty = create_torch_function(jvp=lambda ctx, seed: seed)
    finding, *_ = audit_softplus(faulty, "torch", mode="forward", order=1).findings
    assert (finding.order, finding.verdict) == (1, "wrong")
    assert "dual_level" in finding.reproducer


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_custom_backward_is_unsupported_in_forward_mode(framework):
    if framework == "torch":
        function = create_torch_function(backward=multiply_by_sigmoid)
    else:
        import jax

        function = jax.custom_vjp(lambda x: jax.nn.softplus(x))
        function.defvjp(
            lambda x: (jax.nn.softplus(x), x), lambda x, seed: (seed * jax.nn.sigmoid(x),)
        )
    result = audit_softplus(function, framework, mode="forward", order=1)
    assert get_gaps(result) == {(1, "all"): "unsupported"}
    assert 'mode="reverse"' in result.unmeasured[0].reason


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_backward_that_cannot_be_differentiated_is_unsupported_at_order_2(framework):
    if framework == "jax":
        import jax

        def sigmoid(x):
            return jax.pure_callback(lambda x: 1 / (1 + np.exp(-x)), x, x)

        function = jax.custom_vjp(lambda x: jax.nn.softplus(x))
        function.defvjp(lambda x: (jax.nn.softplus(x), x), lambda x, seed: (seed * sigmoid(x),))
    else:
        import tensorflow as tf

        @tf.custom_gradient
        def function(x):
            return tf.nn.softplus(x), lambda seed: tf.raw_ops.PreventGradient(
                input=seed * tf.sigmoid(x)
            )

    result = audit_softplus(function, framework)
    assert get_gaps(result) == {(2, "all"): "unsupported"}
    assert "order=1" in result.unmeasured[0].reason
