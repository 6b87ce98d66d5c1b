"""What torch capture does with mutation, gradients, control flow, constants and opaque code."""

import gc
import inspect
import weakref

import numpy as np
import pytest

from cumulant.harness.capture import (
    RandomFunctionError,
    UnknownPrimitiveError,
    UntraceableFunctionError,
    capture_graph,
)
from cumulant.reference.core.traversal import sort_topologically
from cumulant.reference.graph import (
    Graph,
    compute_values,
    compute_vjp,
    find_rounded_kinks,
    locate_accuracy_loss,
    satisfies_guards,
)

pytestmark = pytest.mark.framework("torch")


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def capture_function(function, *tensors):
    return capture_graph(lambda *arguments: [function(*arguments)], tensors, "torch")


def compute_value_and_gradient(function, tensor):
    graph, inputs = capture_function(function, tensor), [tensor.detach().double().numpy()]
    (gradient,) = compute_vjp(graph, inputs, [np.ones(graph.outputs[0].shape)], [0])
    return compute_values(graph, inputs)[0].values, gradient.values


def assert_matches_autograd(torch, function):
    x = torch.tensor([[0.5, -1.5, 2.0], [3.0, 0.25, -2.0]], dtype=torch.float64, requires_grad=True)
    expected = function(x.clone())
    (expected_gradient,) = torch.autograd.grad(expected.sum(), x)
    value, gradient = compute_value_and_gradient(function, x)
    np.testing.assert_allclose(value, expected.detach(), rtol=1e-9)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-9)
    assert x[0, 0] == 0.5


def test_writes_through_views(torch):
    def compute_result(x):
        column = x.T[1]
        x[0] *= 3
        buffer = torch.empty_like(x)
        buffer[0], buffer[1:] = x[1].exp(), column.sum()
        x.mul_(2).T[2].add_(1)
        return buffer + x + column[:, None]

    assert_matches_autograd(torch, compute_result)


def test_a_view_that_copies_in_inference_mode_depends_on_its_input(torch):
    @torch.inference_mode()
    def compute_result(x):
        return x.T.reshape(-1) + x.T.contiguous().flatten() + x.T.flatten()

    x = torch.arange(6.0).view(2, 3)
    (exact,) = compute_values(capture_function(compute_result, x), [x.double().numpy() + 1])
    np.testing.assert_array_equal(exact.values, compute_result(x + 1))


def test_a_gradient_penalty_is_differentiated_through_saved_results(torch):
    def compute_penalty(x):
        score = (x.tanh() * x.detach().exp()).sum() + x.logsumexp(1).sum()
        return torch.autograd.grad(score, x, create_graph=True)[0].square()

    assert_matches_autograd(torch, compute_penalty)


def test_a_recurrent_layer_is_captured_as_its_operations(torch):
    layer, x = torch.nn.LSTM(3, 2), torch.arange(6.0).view(2, 3)
    value, _ = compute_value_and_gradient(lambda x: layer(x)[0], x)
    np.testing.assert_allclose(value, layer(x)[0].detach(), atol=1e-6)
    assert torch.backends.mkldnn.enabled


def test_a_floor_that_rounding_moves_to_the_next_integer_is_a_kink(torch):
    def interpolate_cells(x):
        position = x + 2
        return (position - position.floor()) * position.floor()

    x = torch.tensor([-1e-8, -0.25])
    graph = capture_function(interpolate_cells, x)
    (is_kink,) = find_rounded_kinks(graph, [x.double().numpy()], [np.ones(2)], [0])
    assert is_kink.tolist() == [True, False]


def test_assigned_data_keeps_the_gradient(torch):
    def compute_result(x):
        weight = x * 3
        weight.data = signs = weight.data.sign()
        return (weight + 2) * signs.exp()

    assert_matches_autograd(torch, compute_result)


def test_a_compiled_function_is_captured_without_compiling(torch):
    compiled_graphs = []
    function = torch.compile(
        torch.exp, backend=lambda graph, _: compiled_graphs.append(graph) or graph
    )
    value, _ = compute_value_and_gradient(function, torch.zeros(2))
    assert (value.tolist(), compiled_graphs) == ([1, 1], [])


def test_detach_data_and_no_grad(torch):
    def compute_result(x):
        floor = x.clone()
        with torch.no_grad():
            scale = x.exp()
            floor.clamp_(min=0.3)
        return x * x.detach()[0] + x * x.data + x * scale + floor.square()

    assert_matches_autograd(torch, compute_result)


def test_module_parameters_are_constants(torch):
    torch.manual_seed(0)
    assert_matches_autograd(torch, torch.nn.Linear(3, 2).double())


def test_custom_function_is_differentiated_from_its_forward(torch):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.detach() ** 3

        @staticmethod
        def backward(context, cotangent):
            return cotangent * 0

    class CubeWithJvp(Cube):
        @staticmethod
        def forward(context, x):
            return x**3

        @staticmethod
        def jvp(context, tangent):
            return tangent

    x = torch.tensor([2.0], requires_grad=True)
    assert compute_value_and_gradient(Cube.apply, x) == pytest.approx((8, 12))
    graphs = [
        capture_function(function, x) for function in (torch.exp, Cube.apply, CubeWithJvp.apply)
    ]
    assert [graph.has_custom_rule for graph in graphs] == [False, True, True]
    assert [graph.has_custom_jvp for graph in graphs] == [False, False, True]


def test_python_branch_follows_exact_value_and_is_guarded(torch):
    graph = capture_function(lambda x: x * 2 if x.sigmoid() < 1 else x * 3, torch.tensor(30.0))
    assert compute_values(graph, [30.0])[0].values == 60
    assert satisfies_guards(graph, [1.0])
    assert not satisfies_guards(graph, [np.inf])


def test_boolean_index_is_guarded(torch):
    graph = capture_function(lambda x: x[x > 0].sum(), torch.tensor([1.0, -1.0]))
    assert satisfies_guards(graph, [[5.0, -3.0]])
    assert not satisfies_guards(graph, [[5.0, 3.0]])
    assert not capture_function(torch.exp, torch.ones(2)).guards


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_python_constant_compares_as_in_torch(torch, dtype):
    x = torch.tensor([0.1, 0.7], dtype=getattr(torch, dtype))

    def compute_result(x):
        return (x > 0.1) * 1.0 + (x < 0.1) * 2 + (x == 0.7) * 4 + (x.clamp(max=0.1) - x[0])

    assert compute_value_and_gradient(compute_result, x)[0].tolist() == compute_result(x).tolist()


def test_epsilon_that_rounding_destroys_stays_in_formula(torch):
    x = torch.ones(1, dtype=torch.bfloat16)
    value, _ = compute_value_and_gradient(lambda p: (1 - p.clamp(max=1 - 1e-7)).log(), x)
    assert value == pytest.approx(np.log(1e-7))


def test_softplus_threshold_and_casts_are_not_part_of_formula(torch):
    def compute_result(x):
        return torch.nn.functional.softplus(x.half().float()) - x

    value, _ = compute_value_and_gradient(compute_result, torch.tensor([25.001]))
    assert value == pytest.approx(np.exp(-25.001), rel=1e-5)


def test_label_out_of_range_is_undefined(torch):
    graph = capture_function(
        torch.nn.functional.cross_entropy, torch.zeros(2, 3), torch.tensor([0, 1])
    )
    assert compute_values(graph, [np.zeros((2, 3)), [3, 1]])[0].undefined


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("F.dropout(x)", RandomFunctionError, r"bernoulli at <string>:1\. Draw .* args="),
        ("x + torch.rand(2)", RandomFunctionError, "rand"),
        ("torch.from_numpy(np.exp(x.numpy()))", UntraceableFunctionError, r"numpy\(\).*reference="),
        ("x + x.data_ptr()", UntraceableFunctionError, "Triton"),
        ("torch.empty_like(x) + x", UntraceableFunctionError, "empty_like"),
        ("torch.tensor(x[0].item() + 1)", UntraceableFunctionError, r"item\(\)"),
        ("x.to_sparse().to_dense()", UnknownPrimitiveError, "sparse tensors.*reference="),
        ("torch.special.airy_ai(x)", UnknownPrimitiveError, "airy_ai.*reference="),
    ],
)
def test_error_names_cause_and_remedy(torch, expression, error, message):
    function = eval(f"lambda x: {expression}", {"torch": torch, "np": np, "F": torch.nn.functional})
    with pytest.raises(error, match=message):
        capture_function(function, torch.ones(2))


def test_unsupported_operation_that_result_ignores_is_accepted(torch):
    assert_matches_autograd(torch, lambda x: [torch.special.airy_ai(x.detach()), x.exp()][1])


def test_framework_without_tracer_asks_for_reference():
    with pytest.raises(UntraceableFunctionError, match=r"numpy, which has no tracer.*reference="):
        capture_graph(np.exp, [np.ones(2)], "numpy")


def test_intermediates_have_exact_values_and_source_lines(torch):
    def compute_result(x):
        p = x.sigmoid()
        return p.log()

    graph = capture_function(compute_result, torch.tensor(-200.0))
    marks = [node for node in sort_topologically(graph.outputs) if node.primitive == "result"]
    results = compute_values(Graph(graph.inputs, tuple(marks)), [-200.0])
    first_line = inspect.getsourcelines(compute_result)[1]
    sources = [mark.parameter for mark in marks]
    assert [(x.operation, x.file, x.line - first_line) for x in sources] == [
        ("sigmoid", __file__, 1),
        ("log", __file__, 2),
    ]
    np.testing.assert_allclose([result.values for result in results], [np.exp(-200), -200])


@pytest.mark.parametrize(
    ("expression", "x", "is_gradient", "expected"),
    [
        ("(1 - x.sigmoid()).log()", [20, 0], False, ("rsub", "cancellation")),
        ("x.softmax(0).log()", [0, 200], False, ("_softmax", "underflow")),
        ("x.exp() / x.exp().sum()", [1000, 999], False, ("exp", "overflow")),
        ("x.softmax(0) * x.log_softmax(0)", [-np.inf, 0], False, ("mul", "invalid")),
        ("x.exp().clamp(max=2)", [100, 0], True, ("exp", "overflow")),
        ("torch.where(x > 0, x.sqrt(), 0)", [-1, 1], True, ("sqrt", "invalid")),
        ("torch.where(x > 0, x, x.expm1())", [100, 1], True, ("expm1", "invalid")),
        ("(x + 1e3 - 1e3) + (x - 900).exp()", [1e-3, 0], False, ("sub", "cancellation")),
        ("x.softmax(0).log()", [0, 100], False, ("_softmax", "underflow")),
        ("x.log_softmax(0)", [0, 200], False, None),
    ],
)
def test_accuracy_loss_is_located(torch, expression, x, is_gradient, expected):
    graph = capture_function(
        eval(f"lambda x: {expression}", {"torch": torch}), torch.tensor(x).float()
    )
    loss = locate_accuracy_loss(graph, [x], 0, (0,), [np.ones(2)] if is_gradient else None, [0])
    assert (loss and (loss.source.operation, loss.cause)) == expected


def test_kink_that_only_rounding_reaches_is_found(torch):
    x = np.array([[0, -1e-8], [0, -1e-3]], dtype=np.float32)
    graph = capture_function(lambda x: (1 + x).amax(-1), torch.tensor(x))
    (is_kink,) = find_rounded_kinks(graph, [x], [np.ones(2)], [0])
    assert is_kink.tolist() == [[True, True], [False, False]]


def test_no_intermediate_tensor_outlives_the_capture(torch):
    references = []

    def compute_result(x):
        references.append(weakref.ref(y := x.exp()))
        return y.sum()

    gc.disable()
    try:
        capture_function(compute_result, torch.ones(3))
        assert references[0]() is None
    finally:
        gc.enable()
