"""What a torch trace lists, releases and stores, and the `cumulant trace` command."""

import gc
import math
import re
import signal
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from torch import nn

from cumulant.harness import trace_numerics
from cumulant.harness.cli import main
from cumulant.reference.core.names import InputError
from cumulant.reports.storage.files import read_results_files
from cumulant.stable import torch as stable
from tests.harness.trace.support import EXAMPLES, MANUAL

pytestmark = pytest.mark.framework("torch")

SCRIPT = """import sys, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(10):
    z = model(torch.randn(8, 4)) * float(sys.argv[1])
    torch.log(1 + z.exp()).mean().backward()
    optimizer.step()
    print("step", step)
"""


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def run_trace(source, *options, arguments=()):
    Path("train.py").write_text(source)
    return CliRunner().invoke(main, ["trace", *options, "train.py", *arguments])


def read_cells():
    (results,) = read_results_files([Path("cumulant-results")])
    return results.cells


class Gate(nn.Module):
    def forward(self, x):
        return x / (1 + torch.exp(-x))


def test_a_line_is_one_finding_however_many_layers_and_steps_repeat_it():
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(4, 4), Gate())))
    with trace_numerics() as trace:
        for _ in range(3):
            model(1000 * torch.randn(8, 4)).sum().backward()
    (finding,) = trace.findings
    assert (finding.observed, finding.is_backward, finding.module) == (True, True, "5")
    assert finding.operations[:2] == ["neg", "exp"]


def test_two_faults_in_one_chain_are_two_findings():
    z = (30 * torch.randn(8, 4)).requires_grad_()
    with trace_numerics() as trace:
        first = torch.log(1 - torch.tanh(z) ** 2).mean()
        second = torch.log(1 - torch.sigmoid(z)).mean()
        (first + second).backward()
    codes = {finding.cell.evidence.diagnosis.code.split()[0] for finding in trace.findings}
    assert codes == {"first", "second"}


def test_a_line_in_a_library_comes_with_its_caller(tmp_path):
    path = tmp_path / "site-packages" / "losses.py"
    path.parent.mkdir()
    path.write_text("def compute_softplus(x):\n    return (1 + x.exp()).log()\n")
    exec(compile(path.read_text(), str(path), "exec"), library := {})
    with trace_numerics() as trace:
        library["compute_softplus"](torch.tensor([1.5, 200.0]))
    (finding,) = trace.findings
    assert (finding.file, finding.line, finding.user_file) == (str(path), 2, __file__)
    assert re.search(r"called at .*test_session_torch.py:\d+ library", str(finding))


def test_a_nan_that_is_undefined_in_exact_arithmetic_is_named_too():
    x = torch.tensor([[0.0, 0.0], [1.5, 2.0]], requires_grad=True)
    with trace_numerics() as trace:
        x.square().sum(-1).sqrt().sum().backward()
    (finding,) = trace.findings
    assert (finding.observed, finding.is_backward) == (True, True)
    assert math.isnan(finding.expected)
    assert "backward of sqrt" in str(finding)


def test_an_overflow_in_a_boundary_is_named():
    x = torch.full((2, 2), 300.0, dtype=torch.float16, requires_grad=True)
    with trace_numerics() as trace:
        (x @ x).softmax(-1).sum().backward()
    assert [finding.operations for finding in trace.findings] == [["mm"]]


def test_an_epsilon_that_an_optimizer_loses_is_observed():
    weight = nn.Parameter(torch.ones(4, dtype=torch.float16))
    optimizer = torch.optim.Adam([weight])
    with trace_numerics() as trace:
        (weight * 1e-4).sum().backward()
        optimizer.step()
    (finding,) = trace.findings
    assert finding.cell.evidence.diagnosis.code == "optimizer.step()"
    assert finding.expected == pytest.approx(0.999)


def test_an_overflow_that_a_loss_scaler_skips_is_no_finding():
    model, scaler = nn.Linear(4, 4), torch.amp.GradScaler("cpu", init_scale=2.0**24)
    optimizer = torch.optim.SGD(model.parameters())
    with trace_numerics() as trace:
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(F.silu(model(torch.randn(8, 4))) * 2, torch.arange(8) % 4)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
    assert not model.weight.grad.isfinite().all()
    assert not trace.findings, str(trace)


def test_a_converged_stock_loss_is_no_finding():
    logits = (12 * torch.eye(4) + torch.randn(4, 4) / 10).requires_grad_()
    with trace_numerics() as trace:
        F.cross_entropy(logits, torch.arange(4)).backward()
        F.binary_cross_entropy_with_logits(2 * logits - 12, torch.eye(4)).backward()
    assert trace.comparison_count >= 4
    assert not trace.findings, str(trace)


def test_opaque_code_is_listed_and_keeps_its_results():
    @torch.library.custom_op("cumulant_tests::double", mutates_args=())
    def double_entries(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    compiled, x = torch.compile(lambda x: torch.log(1 + x.exp())), torch.randn(8)
    with trace_numerics() as trace:
        buffer = torch.empty(8)
        buffer.numpy()[:] = 1
        actual = compiled(double_entries(x.sin() * buffer))
    assert torch.equal(actual, compiled(2 * x.sin()))
    assert {region.description for region in trace.not_checked} == {
        "a kernel outside torch",
        "the operator double",
        "a compiled region",
    }
    assert all("test_session_torch.py:" in region.location for region in trace.not_checked)


@pytest.mark.parametrize("function", [torch.prod, torch.linalg.det, lambda x: x.cumprod(1).sum()])
def test_a_backward_that_detects_dispatch_modes_keeps_its_bits(function):
    x = (torch.rand(8, 8) + 0.5).requires_grad_()
    with trace_numerics() as trace:
        (actual,) = torch.autograd.grad(function(x.sin()), x)
    assert torch.equal(actual, *torch.autograd.grad(function(x.sin()), x))
    assert [region.description[:15] for region in trace.not_checked] == ["the backward of"]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("function", [torch.linalg.eigvalsh, torch.linalg.cond])
def test_a_forward_that_detects_dispatch_modes_keeps_its_bits(function, context):
    x = torch.randn(8, 8)
    with context(), trace_numerics() as trace:
        actual = function(x)
    assert torch.equal(actual, function(x))
    assert not trace.not_checked


def test_a_diagonal_and_a_zero_tangent_are_traced():
    x = torch.randn(4, 4)
    with trace_numerics() as trace:
        torch.func.jvp(lambda x: 3 * x.sin().diag().exp(), (x,), (x,))
    assert not trace.not_checked


def test_parameters_and_random_numbers_are_exact_after_their_cast():
    def compute_probabilities(z):
        weights = (z.float() - z.float().amax(-1, keepdim=True)).exp()
        return weights / weights.sum(-1, keepdim=True)

    data = 30 + torch.randn(8, 16)
    with trace_numerics(latent=False) as trace:
        compute_probabilities((30 + data.sin()).bfloat16().requires_grad_())
        compute_probabilities((30 * torch.randn(64, 16)).bfloat16())
    assert trace.ok, str(trace)
    with trace_numerics(latent=False) as trace:
        compute_probabilities(data.bfloat16())
    assert re.search(r"after .*test_session_torch.py:\d+ rounded to bfloat16", str(trace))


def test_the_drop_ins_have_no_finding():
    z = (30 * torch.randn(4, 8)).bfloat16().requires_grad_()
    with trace_numerics() as trace:
        stable.cross_entropy(z, torch.arange(4), reduction="mean").backward()
        stable.categorical_entropy(z).mean().backward()
    assert not trace.findings, str(trace)


def test_a_triton_kernel_is_listed(monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(globals(), "tl", triton.language)

    @triton.jit
    def double_entry(pointer):
        tl.store(pointer, 2 * tl.load(pointer))  # noqa: F821

    with trace_numerics() as trace:
        double_entry[(1,)](x := torch.ones(1).exp())
        x.log().item()
    assert x == 2 * torch.ones(1).exp()
    assert not trace.findings
    (region,) = trace.not_checked
    assert region.description == "a Triton kernel"
    assert "test_session_torch.py:" in region.location


def test_an_exception_leaves_nothing_behind():
    x = torch.tensor([1.5, 200.0])
    reference, hooks = weakref.ref(x.untyped_storage()), torch.optim.Optimizer.__init__.__globals__
    with pytest.raises(ZeroDivisionError), trace_numerics() as trace:
        _ = [(1 + x.exp()).log(), 1 / 0]
    del x
    gc.collect()
    assert reference() is None
    assert torch._C._len_torch_dispatch_stack() == 0
    assert not hooks["_global_optimizer_pre_hooks"]
    assert not hooks["_global_optimizer_post_hooks"]
    assert not trace.ok


@pytest.mark.parametrize("is_training", [True, False])
def test_memory_does_not_grow_with_the_steps(is_training):
    model, losses, total, counts = nn.Linear(4, 4), [], torch.zeros(()), []
    with trace_numerics(), torch.set_grad_enabled(is_training):
        references = []
        for _ in range(30):
            references.append(weakref.ref((z := model(torch.randn(8, 4))).untyped_storage()))
            loss = z.sin().square().mean()
            if is_training:
                loss.backward()
                model.weight.data -= 0.1 * model.weight.grad
            losses.append(loss.detach())
            total += loss.detach()
            counts.append(sum(reference() is not None for reference in references))
    assert max(counts) <= 4


def test_an_old_release_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.2")
    run = run_trace(SCRIPT)
    assert "tracing needs torch 2.9 or later, not 2.1.2" in run.output
    assert "step 0" not in run.output


def test_findings_are_refused_inside_the_block():
    with trace_numerics() as trace, pytest.raises(InputError, match="after its `with` block"):
        _ = trace.findings


def test_the_command_stops_after_its_steps_and_replaces_its_results():
    run = run_trace(SCRIPT, "--steps", "2", arguments=["1000", "--verbose"])
    assert run.exit_code == 1, run.output
    assert "step 0" in run.output
    assert "step 2" not in run.output
    assert "train.py:6: the loss is not finite" in run.output
    summary, cell = read_cells()
    assert summary.trace_summary.step_count == 2
    assert cell.evidence.diagnosis.source.lines[5].strip() == cell.evidence.diagnosis.code

    run = run_trace(SCRIPT.replace("torch.log(1 + z.exp())", "z.sigmoid()"), arguments=["1000"])
    assert run.exit_code == 0, run.output
    assert [cell.trace_summary.step_count for cell in read_cells()] == [10]


def test_accumulated_gradients_are_one_step_even_if_the_collector_is_frozen():
    source = SCRIPT.replace("for step", "import gc; gc.freeze()\nfor step")
    source = source.replace("optimizer.step()", "if step % 3 == 2: optimizer.step()")
    run = run_trace(source, "--steps", "2", "--no-latent", arguments=["1"])
    assert "step 4" in run.output
    assert "step 5" not in run.output
    assert read_cells()[0].trace_summary.step_count == 2


@pytest.mark.parametrize(
    ("ending", "scale", "status", "message"),
    [
        ("raise KeyError('batch')", "1000", 1, "KeyError: 'batch'"),
        ("raise KeyError('batch')", "4", 3, "latent: the"),
        ("sys.exit(5)", "4", 3, "train.py exited with 5"),
        ("sys.exit(0)", "4", 0, "latent: the"),
        (f"import signal; signal.raise_signal({signal.SIGTERM})", "1000", 1, "Interrupted"),
    ],
)
def test_the_command_prints_what_it_has(ending, scale, status, message):
    run = run_trace(f"{SCRIPT}    {ending}\n", arguments=[scale])
    assert run.exit_code == status, run.output
    assert message in run.output
    assert "train.py:6" in run.output


def test_the_command_has_no_verdict_if_nothing_was_checked():
    run = run_trace("print('no tensors')")
    assert run.exit_code == 3
    assert "nothing was checked" in run.output


def test_the_example_in_the_manual_runs():
    exec(EXAMPLES[2], namespace := {})
    assert namespace["trace"].comparison_count


def test_the_walk_through_leads_from_a_nan_to_its_fix():
    script, fixed_line = EXAMPLES[:2]
    shown = re.search(r"^\$ cumulant trace train.py\n(.*?)^```", MANUAL, re.S | re.M)[1]
    run = run_trace(script)
    assert run.exit_code == 1
    assert "loss nan" in run.output
    labels = "train.py:", "  line", "  chain", "  fix", "  advice"
    lines = [line for line in shown.splitlines() if line.startswith(labels) and "(s)" not in line]
    assert len(lines) == len(labels)
    assert all(line in run.output for line in lines), run.output

    run = run_trace(re.sub(r"    log_probabilities = .*\n", fixed_line, script))
    assert run.exit_code == 0
    assert "nan" not in run.output
    assert "0 observed and 0 latent" in run.output
