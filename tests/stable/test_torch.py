"""The drop-ins in PyTorch's training and deployment tools."""

import io

import pytest

from cumulant.harness.bindings.stable import DROP_IN_NAMES
from tests.stable.support import Z, assert_close, compute_expected, count_arguments

pytestmark = pytest.mark.framework("torch")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(autouse=True)
def _import_modules():
    global torch, stable
    import torch

    import cumulant.stable.torch as stable

    torch.manual_seed(0)


def differentiate(function, *inputs):
    """Return the value of `function`, and its gradients for a fixed cotangent."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    out = function(*inputs)
    seed = torch.linspace(-1, 2, out.numel()).reshape(out.shape).to(out)
    return out, *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], seed)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("label_smoothing", [0.0, 0.1])
@pytest.mark.parametrize("has_indices", [True, False])
def test_cross_entropy_matches_torch(device, reduction, label_smoothing, has_indices):
    z = torch.randn(3, 5, 2, dtype=torch.float64, device=device)
    y = torch.tensor([[0, 4], [-100, 2], [1, 1]], device=device) if has_indices else z.softmax(1)
    weight = torch.rand(5).to(z)
    options = {"reduction": reduction, "label_smoothing": label_smoothing, "weight": weight}
    torch.testing.assert_close(
        differentiate(lambda z, y: stable.cross_entropy(z, y, axis=1, **options), z, y),
        differentiate(lambda z, y: torch.nn.functional.cross_entropy(z, y, **options), z, y),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*DROP_IN_NAMES, "class indices"])
def test_blocks_of_bfloat16_are_rounded_once(device, name, monkeypatch):
    if name == "class indices":
        function, inputs = stable.cross_entropy, [torch.randn(3, 7, 5), torch.randint(5, (3, 7))]
    else:
        function = getattr(stable, name)
        inputs = [torch.rand(5, 3, 7).movedim(0, -1) + 0.1 for _ in range(count_arguments(name))]
        inputs = [-x if name == "log1mexp" else x for x in inputs]
    narrow = [(x.bfloat16() if x.is_floating_point() else x).to(device) for x in inputs]
    wide = [x.double() if x.is_floating_point() else x for x in narrow]
    expected = differentiate(lambda *x: function(*x).bfloat16(), *wide)
    monkeypatch.setattr("cumulant.stable.torch_arrays._get_block_size", lambda x: 12)
    rtol = 2**-7 if name == "sigmoid" else 2**-8  # whose gradient is rounded twice
    for actual, exact in zip(differentiate(function, *narrow), expected, strict=True):
        assert actual.dtype == torch.bfloat16
        torch.testing.assert_close(actual.double(), exact.double(), rtol=rtol, atol=1e-6)


@pytest.mark.parametrize("name", ["sigmoid", "softmax", "log_softmax"])
def test_the_bfloat16_kernels_at_dominant_and_infinite_logits(name):
    function, inf = getattr(stable, name), torch.inf
    z = torch.tensor([[0.0, 1, 1], [30, 0, -inf], [inf, 0, 1], [-inf, -inf, -inf], [torch.nan] * 3])
    for rows in (z, z[:2], z[1]):
        expected = differentiate(lambda x: function(x).bfloat16(), rows.double())
        for actual, exact in zip(differentiate(function, rows.bfloat16()), expected, strict=True):
            torch.testing.assert_close(
                actual.double(), exact.double(), rtol=2**-7, atol=0, equal_nan=True
            )


def test_the_gradient_of_a_divergence_keeps_differences_far_below_the_maximum():
    z_p, z_q = torch.tensor([0, 0, -torch.inf]), torch.tensor([0, 1, 1e9])
    assert differentiate(stable.categorical_kl, z_p, z_q)[1].tolist() == [-0.25, 0.25, 0]


def test_class_indices_under_vmap_and_in_a_compiled_graph():
    z, y = torch.tensor(Z), torch.tensor([0, 0])
    expected = -compute_expected("log_softmax", Z, 1)[:, 0]
    assert_close(torch.vmap(torch.func.grad(stable.cross_entropy))(z, y), expected)
    compiled = torch.compile(stable.cross_entropy, fullgraph=True, backend="aot_eager")
    compiled(z.requires_grad_(), y, reduction="mean").backward()
    assert_close(z.grad * 2, expected)


def test_each_function_has_its_own_recompile_limit():
    x = torch.rand(2, 3)
    with torch._dynamo.config.patch(recompile_limit=2):
        for function in (stable.sigmoid, stable.ndtr, stable.log_sigmoid, stable.softmax):
            compiled = torch.compile(function, fullgraph=True, backend="eager")
            torch.testing.assert_close(compiled(x), function(x))


def test_an_exported_program_keeps_the_derivatives_at_any_class_count():
    class Model(torch.nn.Module):
        def forward(self, z, y):
            functions = stable.sigmoid, stable.log_ndtr, stable.logsumexp, stable.log_softmax
            loss = stable.cross_entropy(z, y, label_smoothing=0.1) + stable.cross_entropy(z, y)
            return *(function(z) for function in functions), loss

    y, shapes = torch.tensor([0, 1]), ({1: torch.export.Dim("classes")}, None)
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(Model(), (torch.rand(2, 4), y), dynamic_shapes=shapes), file
    )
    file.seek(0)
    exported = torch.export.load(file).module()
    z = torch.tensor([[20.0, 0, -1], [0.5, 0.25, 2]], requires_grad=True)
    for actual, expected in zip(exported(z, y), Model()(z, y), strict=True):
        gradients = [torch.autograd.grad(x.flatten()[0], z)[0] for x in (actual, expected)]
        assert torch.equal(actual, expected)
        assert torch.equal(*gradients)
    (gradient,) = torch.autograd.grad(exported(z, y)[0][0, 0], z)
    assert_close(gradient[0, 0], compute_expected("sigmoid", [20.0], 1)[0])


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_returns_the_dtype_of_torchs_function(device):
    functional = torch.nn.functional
    z = torch.tensor(Z, device=device).bfloat16()
    y, labels = z.sigmoid(), torch.tensor([0, 1], device=device)
    with torch.autocast(device, torch.bfloat16):
        loss = stable.cross_entropy(z, labels)
        pairs = [
            (loss, functional.cross_entropy(z, labels)),
            (stable.cross_entropy(z, y), functional.cross_entropy(z, y)),
            (stable.bce_with_logits(z, y), functional.binary_cross_entropy_with_logits(z, y)),
            (stable.categorical_kl(z, z), functional.kl_div(z, y, reduction="sum")),
            (stable.softmax(z), z.softmax(-1)),
            (stable.softplus(z), functional.softplus(z)),
            (stable.sigmoid(z), z.sigmoid()),
        ]
    assert [actual.dtype for actual, _ in pairs] == [expected.dtype for _, expected in pairs]
    assert torch.equal(loss, stable.cross_entropy(z.float(), labels))


@pytest.mark.cuda
def test_no_call_synchronizes_with_the_host():
    z, y = torch.randn(4, 100, device="cuda"), torch.randint(100, (4,), device="cuda")
    options = {"reduction": "mean", "weight": torch.rand(100, device="cuda")}
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = stable.cross_entropy(z.requires_grad_(), y, **options)
        loss = loss + stable.cross_entropy(z, y, label_smoothing=0.1, **options)
        (loss + stable.categorical_kl(z, z * 2).sum()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert z.grad.isfinite().all()
