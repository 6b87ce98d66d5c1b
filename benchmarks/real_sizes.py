"""Times the check of a cross-entropy at real sizes, and measures its memory.

Each measurement runs in a new process. The exit status is 1 if one misses its target.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import click

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.core.derivative import Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.mismatch import ExampleSample

CLASS_COUNT = 50_257
GPU_SHAPE = 4096, 128_256


def create_example(shape: tuple[int, int], device: str, dtype: str = "float32") -> tuple[Any, Any]:
    torch = load_backend("torch", device).namespace["torch"]
    torch.manual_seed(0)
    logits = torch.randn(shape, device=device, dtype=getattr(torch, dtype))
    return logits, torch.randint(shape[1], shape[:1], device=device)


def cross_entropy(logits: Any, labels: Any) -> Any:
    return sys.modules["torch"].nn.functional.cross_entropy(logits.float(), labels)


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def get_peak_bytes(device: str) -> int:
    if device == "cpu":
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(sys.modules["torch"].cuda.max_memory_allocated())


def measure_one_input(shape: tuple[int, int], device: str) -> tuple[float, float]:
    """Return the seconds to judge the value and gradient at one input, and those in float64."""
    logits, labels = create_example(shape, device)
    loss = sys.modules["torch"].nn.functional.cross_entropy

    def judge_example() -> None:
        comparator = create_comparator(ExampleCall(cross_entropy, (logits, labels)))
        for derivative in (Derivative(), Derivative(1, (0,))):
            comparison = comparator.compare_all_sizes(ExampleSample(comparator.example, derivative))
            assert comparison
            assert not comparison.failures

    def run_reference() -> None:
        variable = logits.double().requires_grad_()
        loss(variable, labels).backward()
        float(variable.grad[0, 0])

    return measure_seconds(judge_example), min(measure_seconds(run_reference) for _ in range(2))


def measure_audit(shape: tuple[int, int], device: str, dtype: str) -> tuple[float, float]:
    """Return the seconds of a whole audit, and its memory beyond the subject's, in inputs."""
    logits, labels = create_example(shape, device, dtype)
    audit(cross_entropy, args=(logits[:2, :8], labels[:2] % 8))  # the imports are not its memory
    cross_entropy(logits.detach().requires_grad_(), labels).backward()
    subject_peak = get_peak_bytes(device)
    results = []
    seconds = measure_seconds(lambda: results.append(audit(cross_entropy, args=(logits, labels))))
    assert results[0].ok, results[0]
    return seconds, (get_peak_bytes(device) - subject_peak) / logits.nbytes


def measure_memory(shape: tuple[int, int], device: str) -> float:
    """Return the memory beyond the subject's, in inputs, to judge two inputs of `shape`."""
    logits, labels = create_example(shape, device)
    audit(cross_entropy, args=(logits[:2, :8], labels[:2] % 8))
    cross_entropy(logits.detach().requires_grad_(), labels).backward()
    subject_peak = get_peak_bytes(device)
    comparator = create_comparator(ExampleCall(cross_entropy, (logits, labels)))
    for values in (comparator.example, (4 * comparator.example[0], comparator.example[1])):
        comparison = comparator.compare_all_sizes(ExampleSample(values, Derivative(1, (0,))))
        assert comparison
        assert not comparison.failures
    return float((get_peak_bytes(device) - subject_peak) / logits.nbytes)


def find_planted_entry(shape: tuple[int, int], device: str) -> tuple[float, bool]:
    """Return the seconds of an audit with one wrong gradient entry, and whether it is found."""
    entry = shape[0] - 56, 31_337

    def corrupt_entry(gradient: Any) -> Any:
        gradient = gradient.clone()
        gradient[entry[0] : entry[0] + 1, entry[1] : entry[1] + 1] += 0.01 / len(gradient)
        return gradient

    def faulty_loss(logits: Any, labels: Any) -> Any:
        if logits.requires_grad:
            logits.register_hook(corrupt_entry)
        return cross_entropy(logits, labels)

    example, start_time = create_example(shape, device), time.perf_counter()
    findings = audit(faulty_loss, args=example).findings
    return time.perf_counter() - start_time, [item.index for item in findings] == [entry]


@click.command(help=__doc__)
@click.argument(
    "names", nargs=-1, type=click.Choice(["input", "audit", "growth", "memory", "planted"])
)
@click.option("--device", default="cpu", help="cpu or cuda.")
def run_benchmark(names: tuple[str, ...], device: str) -> None:
    verdicts = []

    def report_result(text: str, is_met: bool) -> None:
        verdicts.append(is_met)
        click.echo(f"{text}: {'met' if is_met else 'MISSED'}")

    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        if "input" in names or not names:
            seconds, reference = pool.apply(measure_one_input, ((256, CLASS_COUNT), device))
            text = (
                f"one input of 256 × 50,257: {seconds:.2f} s; float64 reference {reference:.2f} s"
            )
            report_result(text, seconds <= 3 * reference + 2)
        if "audit" in names or not names:
            is_cpu = device == "cpu"
            shape, dtype = ((64, CLASS_COUNT), "float32") if is_cpu else (GPU_SHAPE, "bfloat16")
            seconds, memory = pool.apply(measure_audit, (shape, device, dtype))
            text = f"audit of {shape} in {dtype}: {seconds:.1f} s, {memory:.1f} inputs of memory"
            report_result(text, seconds <= (30 if is_cpu else 20))
        if "growth" in names or not names:
            shapes = (32, 10_000), (320, 10_000), (32, 100_000)
            base, *larger = (pool.apply(measure_audit, (x, device, "float32")) for x in shapes)
            for shape, (seconds, memory) in zip(shapes[1:], larger, strict=True):
                text = f"{shape} over {shapes[0]}: {seconds / base[0]:.1f} × the time"
                report_result(f"{text}, {memory:.1f} inputs of memory", seconds <= 12 * base[0])
        if "memory" in names or not names:
            memory = pool.apply(measure_memory, ((640, CLASS_COUNT), device))
            report_result(f"640 × 50,257 takes {memory:.1f} inputs of memory", memory <= 3)
        if "planted" in names or not names:
            seconds, is_found = pool.apply(find_planted_entry, ((256, CLASS_COUNT), device))
            report_result(
                f"one wrong entry among 256 × 50,257 is found, in {seconds:.1f} s", is_found
            )
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    run_benchmark()
