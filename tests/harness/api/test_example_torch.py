"""`audit` and `assert_accurate` with `args`, on torch functions."""

import collections
import dataclasses
import math
import pickle

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from hypothesis import given, settings, strategies
from mpmath import mp

from cumulant.harness import assert_accurate, audit
from cumulant.harness.core import pytest_state
from cumulant.reference import define
from cumulant.reference.core.names import InputError
from tests.harness.api.loss_pairs import PAIRS

pytestmark = pytest.mark.framework("torch")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def example():
    return torch.randn(3, 6), torch.tensor([0, 5, 2])


def unstable_loss(logits, labels):
    probabilities = logits.softmax(-1)
    return F.nll_loss(probabilities.log(), labels)


def get_failures(result):
    return [finding for finding in result.findings if not finding.cell.advisory]


def create_function_with_backward(compute_gradient):
    """Return the square as a custom function, whose gradient is `compute_gradient(x, upstream)`."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, upstream):
            return compute_gradient(*ctx.saved_tensors, upstream)

    return Square.apply


@pytest.mark.parametrize("name", PAIRS)
def test_an_unstable_loss_fails_and_its_stable_form_passes(name, monkeypatch):
    monkeypatch.setattr("cumulant.harness.engine.example.cells.shrink_mismatch", lambda *a: a[-1])
    unstable, stable, create_example = PAIRS[name]
    example = create_example(4, 10)
    assert len(get_failures(audit(unstable, args=example))) == 1
    assert_accurate(stable, args=example)


def test_the_message_names_the_input_the_line_and_the_fix(example):
    with pytest.raises(AssertionError) as caught:
        assert_accurate(unstable_loss, args=example)
    message = str(caught.value)
    assert len(message.splitlines()) <= 12
    for text in (
        "unstable_loss: the value is not finite (float32)",
        "the example with logits scaled by",
        "softmax underflows",
        f"test_example_torch.py:{unstable_loss.__code__.co_firstlineno + 1} probabilities = ",
        "use log_softmax",
    ):
        assert text in message


def test_the_finding_is_shrunk_and_its_reproducer_fails_without_cumulant(example):
    result = audit(unstable_loss, args=example)
    (finding,) = result.findings
    logits, (label,) = finding.arguments
    assert len(logits) == 2
    assert finding.expected == pytest.approx(max(logits) - logits[int(label)])
    assert "cumulant" not in finding.reproducer.split("import unstable_loss")[1]
    with pytest.raises(AssertionError, match="got inf"):
        exec(finding.reproducer, {})
    assert repr(audit(unstable_loss, args=example).cells) == repr(result.cells)
    assert not pickle.loads(pickle.dumps(result)).ok


def test_the_example_and_the_random_state_are_unchanged(example):
    logits, state = example[0].requires_grad_().clone(), torch.get_rng_state()
    assert_accurate(lambda z, labels: F.cross_entropy(z.mul_(2), labels), args=example)
    assert torch.equal(example[0], logits)
    assert example[0].grad is None
    assert torch.equal(torch.get_rng_state(), state)


def test_containers_go_in_and_out():
    Pair = collections.namedtuple("Pair", "x scale")

    @dataclasses.dataclass
    class Output:
        loss: torch.Tensor
        extras: dict

    def function(batch, pair, *, reduce):
        extras = {"count": batch["mask"].sum(), "naive": (pair.x * pair.scale).exp().log1p()}
        return Output(reduce(batch["values"][0] * batch["mask"]), extras)

    batch = {"values": [torch.randn(4)], "mask": torch.tensor([True, False, True, True])}
    result = audit(function, args=(batch, Pair(torch.randn(4), 2.0)), kwargs={"reduce": torch.sum})
    assert "the value of result.extras['naive'] is not finite" in str(result)
    assert "pair_x scaled by" in str(result)


def test_parameter_names_do_not_collide_with_the_generated_source():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("a", "k", "x", "y", "id", "map", "getattr", "zip", "seed"):
                self.register_parameter(name, torch.nn.Parameter(torch.randn(2)))

        def forward(self, x):
            return x + sum(self.parameters())

    assert_accurate(Model(), args=(torch.randn(2),))
    assert_accurate(Model().forward, args=(torch.randn(2),), mode="forward")


@settings(max_examples=1, deadline=None)
@given(strategies.just(1.5))
def test_a_failure_is_shrunk_inside_a_hypothesis_test(value):
    result = audit(lambda x: (1 + x.exp()).log(), args=(torch.tensor([value, -2.25]),), order=0)
    assert result.findings[0].evidence.simplest.input_text == "x=[100]"


def test_the_parameters_of_a_module_are_differentiated_and_stay_tied():
    class Model(torch.nn.Module):
        def __init__(self, square):
            super().__init__()
            self.first, self.second = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
            self.second.weight, self.square = self.first.weight, square

        def forward(self, x):
            return self.second(self.first(x)).sum() + self.square(self.first.weight).sum()

    x = torch.randn(2, 3)
    model = Model(torch.square)
    assert_accurate(model, args=(x,))
    assert_accurate(model.forward, args=(x,), order=0)
    faulty = Model(create_function_with_backward(lambda x, upstream: x * upstream))
    assert "gradient with respect to first_weight is wrong" in str(audit(faulty, args=(x,)))
    faulty.load_state_dict(model.state_dict())
    assert not audit(lambda m, x: m(x), args=(faulty, x))
    assert not audit(faulty, reference=model, args=(x,))
    assert model.first.weight.grad is None


@pytest.mark.parametrize(
    "compute_gradient",
    [
        lambda x, upstream: 2 * x,
        lambda x, upstream: 2 * x * upstream.abs(),
        lambda x, upstream: 2 * x * upstream[:1],
        lambda x, upstream: None,
    ],
)
def test_a_backward_that_mishandles_the_upstream_gradient_is_wrong(compute_gradient):
    result = audit(create_function_with_backward(compute_gradient), args=(torch.randn(2, 2),))
    (finding,) = result.findings
    assert (finding.order, finding.verdict) == (1, "wrong")
    assert "custom derivative rule" in str(finding)


def test_a_first_order_backward_passes_and_has_no_second_order():
    function = create_function_with_backward(lambda x, upstream: 2 * x * upstream)
    assert_accurate(function, args=(torch.randn(4),))
    (cell,) = audit(function, args=(torch.randn(4),), order=2).unmeasured
    assert (cell.order, cell.verdict) == (2, "unsupported")


def test_the_second_order_finds_a_fault_that_the_first_lacks():
    function = lambda x: (x * x.detach() * 2 - (x * x).detach()).sum()  # noqa: E731
    options = {"args": (torch.randn(4),), "reference": lambda x: (x * x).sum()}
    assert_accurate(function, **options)
    assert [finding.order for finding in audit(function, order=2, **options).findings] == [2]


def test_a_kernel_that_only_writes_its_argument_is_judged_by_what_it_wrote():
    def kernel(x):
        x.copy_(x.exp().log1p())

    assert "the value of x is not finite" in str(audit(kernel, args=(torch.randn(4),)))


def test_a_reused_output_buffer_fails():
    buffer = torch.empty(4)
    function = lambda x: torch.tanh(x, out=buffer)  # noqa: E731
    result = audit(function, reference=torch.tanh, args=(torch.randn(4),), order=0)
    assert [cell.regime for cell in result.unmeasured] == ["reused-output"]


def test_a_reference_exposes_an_epsilon_and_receives_the_keywords(example):
    def biased_loss(logits, labels, reduction):
        return F.nll_loss((logits.softmax(-1) + 1e-7).log(), labels, reduction=reduction)

    options = {"args": example, "kwargs": {"reduction": "none"}}
    assert_accurate(biased_loss, **options)
    assert "formula itself differs" in str(audit(biased_loss, reference=F.cross_entropy, **options))


def test_ignored_labels_expose_a_wrong_normalization(example):
    def function(logits, labels, ignore_index=-100):
        return F.cross_entropy(logits, labels, reduction="sum") / len(labels)

    result = audit(function, reference=lambda z, y: F.cross_entropy(z, y), args=example)
    assert "labels set to -100" in str(result)


def test_a_numpy_function_takes_a_torch_reference():
    options = {"args": (np.linspace(-2, 2, 5),), "reference": lambda x: x.logsumexp(-1)}
    assert_accurate(scipy.special.logsumexp, **options)
    assert not audit(lambda x: math.log(np.exp(x).sum() + 1e-300), **options)


def test_a_catalogue_operation_takes_class_indices(example):
    function = lambda z, labels: F.cross_entropy(z, labels, reduction="none")  # noqa: E731
    assert_accurate(function, "cross_entropy", args=example)
    assert not audit(lambda z: z.exp() / z.exp().sum(-1, True), "softmax", args=example[:1])


def test_no_worse_than_accepts_the_same_rounding_and_nothing_worse(example):
    def rounded_loss(logits, labels):
        return (logits.logsumexp(-1) - logits[range(len(labels)), labels]).mean()

    options = {"args": example, "dtype": "bfloat16", "reference": F.cross_entropy}
    assert "compute in float32" in str(audit(rounded_loss, **options))
    assert_accurate(rounded_loss, no_worse_than=rounded_loss, **options)
    assert not audit(unstable_loss, no_worse_than=rounded_loss, **options)


def test_a_tolerance_replaces_the_default():
    options = {"args": (torch.randn(4),), "reference": torch.tanh, "order": 0}
    assert_accurate(lambda x: x.tanh() * (1 + 2e-5), **options)
    assert not audit(lambda x: x.tanh() * (1 + 2e-5), rtol=1e-6, **options)
    assert not audit(lambda x: x.tanh() + 0.01, **options)
    assert_accurate(lambda x: x.tanh() + 0.01, atol=0.02, **options)


def test_a_domain_limits_and_extends_the_inputs(example):
    assert_accurate(unstable_loss, args=example, domain={"logits": (-20, 20)})
    function, x = lambda x: torch.where(x > 0, x, x.clamp(max=0) / 2), torch.rand(4) + 1
    assert_accurate(function, reference=F.relu, args=(x,))
    assert not audit(function, reference=F.relu, args=(x,), domain={"x": (-5, 5)})


def test_a_wrong_gradient_at_an_exact_tie_is_reported_and_does_not_fail():
    function = lambda x: x.clamp(min=0) + (-x.abs()).exp().log1p()  # noqa: E731
    (finding,) = assert_accurate(function, args=(torch.randn(4),)).findings
    assert (finding.expected, finding.cell.advisory) == (0.5, True)
    assert not audit(function, args=(torch.tensor([0.0, 1.5, -0.5]),))


def test_top_k_may_select_any_probability_that_underflows():
    function = lambda z: (F.one_hot(z.softmax(-1).topk(2)[1], 4) * z.tanh()).sum()  # noqa: E731
    assert_accurate(function, args=(torch.tensor([2.5, -1.5, -0.5, 0.25]),))


def test_the_floor_is_that_of_the_formula():
    truncated = lambda x: F.softplus(x).where(x > -9, 0)  # noqa: E731
    options = {"args": (torch.linspace(-2.5, 2.5, 4),), "order": 0}
    assert not audit(truncated, reference=F.softplus, **options)


def test_the_floor_allows_for_the_sum_of_a_long_row():
    logits, labels = torch.randn(1, 12000), torch.tensor([7])
    assert_accurate(F.cross_entropy, args=(logits, labels))


def test_a_gradient_far_above_that_of_the_example_raises_the_floor():
    torch.manual_seed(3)
    assert_accurate(PAIRS["info_nce"].stable, args=(torch.randn(6, 24), torch.randn(6, 24)))


def test_a_shift_that_changes_no_result_is_expected_of_an_exponent():
    class LogSoftmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z.log_softmax(-1)

        @staticmethod
        def backward(ctx, upstream):
            terms = ctx.saved_tensors[0].exp()
            return upstream - upstream.sum() * terms / terms.sum()

    result = audit(lambda z: (-LogSoftmax.apply(z)).exp(), args=(torch.randn(4),))
    assert "shifted by" in str(*get_failures(result))


def test_a_backward_that_ignores_the_default_label_must_normalize_like_its_forward(example):
    class CrossEntropy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits, labels):
            ctx.save_for_backward(logits, labels)
            return F.cross_entropy(logits, labels)

        @staticmethod
        def backward(ctx, upstream):
            logits, labels = ctx.saved_tensors
            gradient = logits.softmax(-1) - F.one_hot(labels.clamp(min=0), logits.shape[1])
            return gradient * (labels >= 0)[:, None] * upstream / len(labels), None

    message = str(audit(CrossEntropy.apply, args=example))
    assert message.startswith(
        "CrossEntropy: the gradient with respect to logits is wrong (float32)\n"
    )
    assert "labels set to -100" in message
    assert_accurate(CrossEntropy.apply, reference=F.cross_entropy, args=example)
    assert "the example has no ignored label" in pytest_state.current_test.notes.pop()


def test_a_family_or_a_defined_operation_is_evaluated_point_by_point():
    entropy = lambda rate: 1 - rate.log()  # noqa: E731
    assert_accurate(entropy, "exponential.entropy", args=(torch.tensor([0.5, 2.0]),), order=2)

    @define(vectors=["z"])
    def scaled_softmax(z, scale):
        terms = [mp.exp(scale * entry) for entry in z]
        return [term / sum(terms) for term in terms]

    def compute_softmax(z, scale):
        return (z * scale).softmax(-1)

    options = {"args": (torch.randn(2, 2), torch.tensor(1.5)), "mode": ["reverse", "forward"]}
    assert_accurate(compute_softmax, scaled_softmax, **options)
    result = audit(lambda z, scale: compute_softmax(z, scale.detach()), scaled_softmax, **options)
    assert "the directional derivative is wrong" in str(result)


def test_a_target_is_required_to_have_a_gradient_only_if_it_is_marked():
    def function(student, teacher):
        return F.kl_div(student.log_softmax(-1), teacher.softmax(-1), reduction="sum")

    student, teacher = torch.randn(2, 2, 5)
    assert_accurate(function, args=(student, teacher))
    assert not audit(function, args=(student, teacher.requires_grad_()))


def test_an_exception_at_a_valid_input_is_a_crash():
    def function(x):
        return torch.distributions.Normal(0.0, x.sigmoid()).entropy()

    result = audit(function, args=(torch.randn(4),))
    assert not result.ok
    assert "is crashed: at the example with x" in str(result)


def test_the_full_profile_explores_further():
    result = assert_accurate(torch.tanh, args=(torch.randn(3),), order=0, profile="full")
    assert [cell.points > 100 for cell in result.cells if cell.generated] == [True]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: torch.from_numpy(x.numpy() * 2), {}, "reference="),
        (lambda x: F.dropout(x), {}, "random"),
        (lambda x: x + torch.randn(4), {"reference": torch.tanh}, "random"),
        (lambda x: torch.special.airy_ai(x), {}, "airy_ai"),
        (torch.tanh, {"reference": torch.sum}, r"returns shapes \[\(4,\)\], but the reference"),
        (torch.tanh, {"reference": lambda x, y: x}, "the reference <lambda> fails.*TypeError"),
        (lambda x: (-x.abs()).log(), {}, "undefined at the example"),
        (lambda x: 1 / 0, {}, "fails at the example: ZeroDivisionError"),
        (torch.argmax, {}, "without a floating-point array"),
        (torch.tanh, {"args": torch.ones(2)}, "must be a tuple"),
        (math.tanh, {"args": (1.0,)}, "no floating-point array"),
        (torch.tanh, {"args": (torch.tensor([math.nan]),)}, "contains NaN"),
        (torch.tanh, {"args": (torch.ones(2, dtype=torch.complex64),)}, "dtype complex64"),
        (lambda x: x, {"domain": {"y": (0, 1)}}, "unknown argument"),
        (lambda x: x, {"domain": {"x": (7, 8)}}, "outside its domain"),
        (torch.tanh, {"rtol": -1}, "at least 0"),
        (torch.tanh, {"order": 3}, "at most 2"),
        (torch.tanh, {"at": [1.0]}, "not both"),
        (torch.tanh, {"device": "cuda"}, "the example is on cpu"),
        (torch.tanh, {"operation": "xlogy"}, "does not take arrays"),
        (torch.tanh, {"operation": "beta.entropy"}, "does not take arrays"),
        (torch.tanh, {"operation": "poisson.entropy", "args": (torch.ones(5000),)}, "4,096"),
        (lambda x: x.sum().item(), {}, "without item"),
        (lambda x: x.topk(1)[1] * x, {"args": (torch.full((2,), 0.5),)}, "top-k"),
        (torch.tanh, {"args": None}, "pass an example call"),
        (torch.tanh, {"args": None, "reference": torch.tanh}, "needs an example call"),
    ],
)
def test_bad_input_names_its_cause(function, options, message):
    with pytest.raises(InputError, match=message) as caught:
        assert_accurate(function, **{"args": (torch.randn(4),)} | options)
    assert len(caught.traceback.filter(caught)) == 1
