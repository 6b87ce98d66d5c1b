"""Times the first `audit` of an 8 × 100 loss with `args`, in a new process, after its imports.

The time includes the modules that the audit imports on first use. The exit status is 1 if a
passing check is over the framework's target.
"""

import multiprocessing
import statistics
import sys
import time

import click
import numpy as np

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.invocation import create_array

TARGET_SECONDS = {"torch": 2, "jax": 5}
LOSSES = {
    "torch": {
        "cross-entropy": "torch.nn.functional.cross_entropy",
        "z-loss": "lambda z, y: torch.nn.functional.cross_entropy(z, y, label_smoothing=0.1)"
        " + 1e-4 * z.logsumexp(-1).square().mean()",
        "log(softmax)": "lambda z, y: torch.nn.functional.nll_loss(z.softmax(-1).log(), y)",
    },
    "jax": {
        "cross-entropy": "lambda z, y: -jax.nn.log_softmax(z)[jnp.arange(len(y)), y].mean()",
        "z-loss": "lambda z, y: -jax.nn.log_softmax(z)[jnp.arange(len(y)), y].mean()"
        " + 1e-4 * jnp.square(jax.nn.logsumexp(z, -1)).mean()",
        "log(softmax)": "lambda z, y: -jnp.log(jax.nn.softmax(z))[jnp.arange(len(y)), y].mean()",
    },
}


def time_first_audit(framework: str, name: str) -> tuple[float, bool]:
    """Return the seconds that the audit of the loss `name` takes, and whether it passes."""
    backend, generator = load_backend(framework), np.random.default_rng(0)
    function = eval(LOSSES[framework][name], backend.namespace)
    logits = create_array(backend, generator.standard_normal((8, 100)), "float32")
    label_dtype = "int64" if framework == "torch" else "int32"
    labels = create_array(backend, generator.integers(100, size=8), label_dtype)
    start_time = time.perf_counter()
    result = audit(function, args=(logits, labels))
    return time.perf_counter() - start_time, result.ok


@click.command(help=__doc__)
@click.argument("framework", type=click.Choice(list(LOSSES)))
@click.option("--repeat", "repeat_count", default=3, help="Processes for each loss.")
def run_benchmark(framework: str, repeat_count: int) -> None:
    is_slow = False
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in LOSSES[framework]:
            runs = [pool.apply(time_first_audit, (framework, name)) for _ in range(repeat_count)]
            seconds, is_passing = statistics.median(run[0] for run in runs), runs[0][1]
            click.echo(f"{name:16}{seconds:6.2f} s  {'passes' if is_passing else 'fails'}")
            is_slow |= is_passing and seconds > TARGET_SECONDS[framework]
    sys.exit(is_slow)


if __name__ == "__main__":
    run_benchmark()
