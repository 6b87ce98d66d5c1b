"""The cost and the findings of tracing a training step of a pretrained model, on the CPU.

Each step is a forward, a backward and by default an AdamW update. The plain and the traced steps
run in separate processes. Times are CPU seconds on one thread, and memory is the process's peak
resident size. The exit status is 1 if a model has an observed finding or more than two latent ones,
or if distilgpt2 misses a target.
"""

import contextlib
import multiprocessing
import os
import resource
import sys
import time
from typing import Any, NamedTuple

import click

MAX_TIME_RATIO, MAX_MEMORY_RATIO, MAX_ANALYSIS_SECONDS, MAX_LATENT_COUNT = 4, 2.5, 20, 2
MODEL_NAMES = ("distilgpt2", "resnet18")


class StepCost(NamedTuple):
    """The cost of a step after an untraced one, and what a trace of it found."""

    seconds: float
    megabytes: float
    analysis_seconds: float = 0
    observed_count: int = 0
    latent_count: int = 0
    summary: str = ""


def load_model(name: str) -> tuple[Any, Any]:
    """Return the pretrained model `name`, and a function that computes its loss on a batch."""
    import torch

    if name == "resnet18":
        import timm

        model = timm.create_model("resnet18.a1_in1k", pretrained=True)
        images, labels = torch.randn(4, 3, 224, 224), torch.randint(1000, (4,))
        return model, lambda: torch.nn.functional.cross_entropy(model(images), labels)
    import pydoc_data.topics

    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = pydoc_data.topics.topics["execmodel"][:4000]
    tokens = torch.tensor(tokenizer(text).input_ids[: 4 * 128]).view(4, 128)
    return model, lambda: model(tokens, labels=tokens).loss


def measure_step(name: str, is_traced: bool, autocast: bool, update: bool) -> StepCost:
    """Return the cost of the second training step of the model `name`."""
    import torch

    from cumulant.harness import trace_numerics

    torch.manual_seed(0)
    model, compute_loss = load_model(name)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)
    trace = trace_numerics(name)
    for context in (contextlib.nullcontext(), trace if is_traced else contextlib.nullcontext()):
        start_time = time.process_time()
        with context:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = compute_loss()
            loss.backward()
            if update:
                optimizer.step()
        end_time = time.process_time()
    flags = [finding.observed for finding in trace.findings] if is_traced else []
    analysis_seconds = time.process_time() - end_time
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    counts = flags.count(True), flags.count(False)
    summary = str(trace) if is_traced else ""
    return StepCost(end_time - start_time, megabytes, analysis_seconds, *counts, summary)


@click.command(help=__doc__)
@click.option("--autocast", is_flag=True, help="Run the forward under bfloat16 autocast (slow).")
@click.option("--update/--no-update", default=True, help="Include the AdamW update.")
@click.argument("names", nargs=-1, type=click.Choice(MODEL_NAMES))
def run_benchmark(autocast: bool, update: bool, names: tuple[str, ...]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    has_failed = False
    for name in names or MODEL_NAMES:
        with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
            tasks = [(name, is_traced, autocast, update) for is_traced in (False, True)]
            plain, traced = pool.starmap(measure_step, tasks, chunksize=1)
        time_ratio = traced.seconds / plain.seconds
        memory_ratio = traced.megabytes / plain.megabytes
        click.echo(
            f"{traced.summary}\n"
            f"  step      {plain.seconds:.1f} s, traced {traced.seconds:.1f} s "
            f"({time_ratio:.2f}×)\n"
            f"  memory    {plain.megabytes:.0f} MB, traced {traced.megabytes:.0f} MB "
            f"({memory_ratio:.2f}×)\n"
            f"  analysis  {traced.analysis_seconds:.1f} s"
        )
        has_failed |= traced.observed_count > 0 or traced.latent_count > MAX_LATENT_COUNT
        has_failed |= name == "distilgpt2" and (
            time_ratio > MAX_TIME_RATIO
            or memory_ratio > MAX_MEMORY_RATIO
            or traced.analysis_seconds > MAX_ANALYSIS_SECONDS
        )
    sys.exit(has_failed)


if __name__ == "__main__":
    run_benchmark()
