"""Large examples: a few rows in exact arithmetic, and every entry against the float64 screen."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cumulant.harness import assert_accurate, audit
from cumulant.harness.core.derivative import Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.mismatch import ExampleSample
from cumulant.harness.oracle.screen import ScreenEvaluator

pytestmark = pytest.mark.framework("torch")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
ROW_COUNT, CLASS_COUNT = 40, 301


@pytest.fixture(autouse=True)
def lower_size_limits(monkeypatch):
    """Treat a small example as a large one of several chunks."""
    monkeypatch.setattr("cumulant.harness.inputs.example.reduction._MAX_WHOLE_SIZE", 4096)
    monkeypatch.setattr("cumulant.harness.oracle.device._CPU_CHUNK_SIZE", 4096)
    torch.manual_seed(0)


def create_example(device="cpu"):
    logits = torch.randn(ROW_COUNT, CLASS_COUNT, device=device)
    return logits, torch.randint(CLASS_COUNT, (ROW_COUNT,), device=device)


def create_faulty_loss(corrupt_gradient):
    def faulty_loss(logits, labels):
        if logits.requires_grad:
            logits.register_hook(lambda gradient: corrupt_gradient(gradient.clone(), logits))
        return F.cross_entropy(logits, labels)

    return faulty_loss


SCREENED_CALLS = {
    "smoothed": lambda z, y: F.cross_entropy(z, y.where(y > 50, -100), label_smoothing=0.1),
    "shifted": lambda z, y: F.cross_entropy(z[:-1, 1:], y[1:] // 2, reduction="sum"),
    "two_gathers": lambda z, y: z.gather(1, y[:, None]) * z.gather(1, y[:, None] // 2).exp(),
    "one_hot": lambda z, y: (F.one_hot(y, CLASS_COUNT) * F.logsigmoid(z)).sum(0),
    "scattered": lambda z, y: z.scatter(1, y[:, None], 0.0).cumsum(-1).tanh().amax(-1),
    "linear": lambda z, y: F.cross_entropy(z @ z[:9].T / 20, y % 9) + z.T.softmax(-1)[0, 0],
    "special": lambda z, y: torch.cat([z.erf(), z.exp().digamma()], 1).var(-1),
    "rank_3": lambda z, y: (z.view(4, -1, CLASS_COUNT)[:, 1:] * z[0]).logsumexp(-1).mean(1),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SCREENED_CALLS)
def test_the_screen_agrees_with_the_framework_in_float64(name, device, monkeypatch):
    monkeypatch.setattr(
        "cumulant.harness.engine.example.large_example.plan_reduction", lambda *_: {ROW_COUNT: 12}
    )
    logits, labels = create_example(device)
    call = ExampleCall(SCREENED_CALLS[name], (logits.double(), labels), rtol=1e-10)
    comparator = create_comparator(call)
    for derivative in (Derivative(), Derivative(1, (0,)), Derivative(2, (0,))):
        sample = ExampleSample(comparator.example, derivative)
        for is_original in (True, False):
            (worst,) = comparator.screen_sample(sample, comparator.large.shapes, is_original)
            assert 0 <= worst.ratio < 1


def test_a_loss_over_rows_holds_no_whole_array(monkeypatch):
    sizes, compute_whole = [], ScreenEvaluator._compute_whole
    monkeypatch.setattr(
        ScreenEvaluator,
        "_compute_whole",
        lambda self, node: sizes.append(node.size) or compute_whole(self, node),
    )
    result = assert_accurate(SCREENED_CALLS["smoothed"], args=create_example())
    assert result.points > 25
    assert max(sizes) <= CLASS_COUNT


@pytest.mark.parametrize("device", DEVICES)
def test_one_wrong_entry_is_found_and_shrunk_to_the_fewest_rows(device):
    def corrupt_entry(gradient, logits):
        gradient[29, 211] += 1e-4  # raises in a call with fewer rows
        return gradient

    result = audit(
        create_faulty_loss(corrupt_entry), reference=F.cross_entropy, args=create_example(device)
    )
    (finding,) = result.findings
    assert (finding.order, finding.index, result.unmeasured) == (1, (29, 211), [])
    assert finding.got - finding.expected == pytest.approx(1e-4, rel=0.01)
    assert "repeated to logits[30, 301]" in str(finding)
    assert "torch.tile" in finding.reproducer


def test_an_upstream_gradient_or_a_label_of_another_block_is_found():
    def compute_losses(logits, labels):
        return F.cross_entropy(logits, labels, reduction="none")

    def misread_upstream(logits, labels):
        losses = compute_losses(logits, labels)
        if losses.requires_grad:
            losses.register_hook(lambda upstream: upstream[torch.arange(len(labels)) % 24])
        return losses

    def misread_labels(logits, labels):
        return compute_losses(logits, labels[torch.arange(len(labels)) % 24])

    for function, order in ((misread_upstream, 1), (misread_labels, 0)):
        options = {"reference": compute_losses, "args": create_example(), "order": order}
        (finding,) = audit(function, **options).findings
        assert "repeated to logits[25, 301]" in str(finding)
        assert "float64" not in str(finding)
        assert len(finding.reproducer) < 4000


def test_a_loss_over_pairs_of_sequences_keeps_a_pair():
    def compute_loss(logits):
        scores = logits.logsumexp(-1).sum(-1)
        return F.logsigmoid(scores[: len(scores) // 2] - scores[len(scores) // 2 :]).mean()

    comparator = create_comparator(ExampleCall(compute_loss, (torch.randn(4, 10, CLASS_COUNT),)))
    assert comparator.example[0].shape == (2, 3, CLASS_COUNT)


def test_a_fault_in_one_row_of_the_example_is_confirmed_and_shrunk():
    logits, labels = create_example()
    logits[17, 5] = 3.3125

    def corrupt_entry(gradient, logits):
        return gradient + 1e-2 * (logits == 3.3125)

    (finding,) = audit(create_faulty_loss(corrupt_entry), args=(logits, labels)).findings
    assert 3.3125 in finding.arguments[0]
    assert len(finding.arguments[0]) <= 4


def test_a_masked_leading_block_is_found_from_one_masked_logit():
    def online_logsumexp(logits):
        maximum, total = logits.new_full(logits.shape[:1], -math.inf), 0
        for block in logits.split(64, -1):
            new_maximum = torch.maximum(maximum, block.amax(-1))
            terms = (block - new_maximum[:, None]).exp().sum(-1)
            maximum, total = new_maximum, total * (maximum - new_maximum).exp() + terms
        return maximum + total.log()

    logits, _ = create_example()
    assert_accurate(online_logsumexp, "logsumexp", args=(logits,), order=0)
    logits[23, 7] = -math.inf
    (finding,) = audit(online_logsumexp, "logsumexp", args=(logits,), order=0).findings
    assert (finding.verdict, finding.cell.advisory) == ("nonfinite", False)
    assert 64 < len(finding.arguments[0]) < CLASS_COUNT


def test_a_sum_that_overflows_only_over_all_rows_is_found():
    function = lambda x: (x * x).sum() / x.numel()  # noqa: E731
    x = (3 * torch.randn(ROW_COUNT, CLASS_COUNT)).half()
    result = audit(function, args=(x,), order=0, domain={"x": (-14, 14)})
    assert [cell.bands[0].verdict for cell in result.cells] == ["nonfinite"]


def test_a_large_weight_matrix_is_cut_too(monkeypatch):
    monkeypatch.setattr("cumulant.harness.inputs.example.reduction._MAX_REDUCED_SIZE", 4096)
    monkeypatch.setattr("cumulant.harness.inputs.example.reduction._TARGET_SIZE", 1024)
    hidden, weight = torch.randn(ROW_COUNT, 16), torch.randn(CLASS_COUNT, 16) / 4
    function = lambda x, weight, labels: F.cross_entropy(x @ weight.T, labels)  # noqa: E731
    monkeypatch.setattr("cumulant.harness.oracle.device._CPU_CHUNK_SIZE", 8192)
    result = assert_accurate(function, args=(hidden, weight, create_example()[1]), order=0)
    assert result.points > 40


def test_a_function_of_a_fixed_shape_is_checked_whole():
    bias = torch.randn(ROW_COUNT, CLASS_COUNT)
    result = audit(lambda z: (z + bias).exp().log1p(), args=create_example()[:1], order=0)
    assert [finding.verdict for finding in result.findings] == ["nonfinite"]


@pytest.mark.parametrize("length", [200, 5000])
def test_at_takes_a_long_vector(length):
    point = np.random.RandomState(0).randn(length)
    result = assert_accurate(lambda z: z.softmax(-1), "softmax", at=[point], framework="torch")
    assert (result.points, {cell.order for cell in result.cells}) == (1, {0, 1, 2})
    assert not audit(torch.zeros_like, "softmax", at=[point], framework="torch")
