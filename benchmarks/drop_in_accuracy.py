"""Checks each drop-in with an example call at a real size, against the catalogue.

NAMES selects drop-ins; `class_indices` is cross_entropy with class indices. The exit status is 1 if
a check fails.
"""

import importlib
import sys
import time

import click
import numpy as np
from scipy import special

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.bindings.stable import OPERATION_NAMES
from cumulant.harness.invocation import create_array

NAMES = (*OPERATION_NAMES, "class_indices")


def generate_arguments(name: str, shape: tuple[int, int]) -> list[np.ndarray]:
    """Return seeded arguments of `shape` for the drop-in `name`."""
    generator = np.random.default_rng(0)
    x, y = 2 * generator.standard_normal((2, *shape))
    return {
        "log1mexp": [-abs(x)],
        "logaddexp": [x, y],
        "log_beta": [abs(x), abs(y)],
        "log_multibeta": [abs(x)],
        "bce_with_logits": [x, 1.0 * (y > 0)],
        "probit_nll": [x, 1.0 * (y > 0)],
        "cross_entropy": [x, special.softmax(y, -1)],
        "class_indices": [x, y.argmax(-1)],
        "categorical_kl": [x, y],
    }.get(name, [x])


@click.command(help=__doc__)
@click.argument("framework", type=click.Choice(["numpy", "torch", "jax", "tensorflow", "mxnet"]))
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[NAMES]...")
@click.option("--shape", nargs=2, default=(2, 128_256), show_default=True)
@click.option("--dtype", multiple=True, default=("float32", "bfloat16"), show_default=True)
def run_checks(
    framework: str, names: tuple[str, ...], shape: tuple[int, int], dtype: tuple[str, ...]
) -> None:
    backend, has_failed = load_backend(framework), False
    module = importlib.import_module(f"cumulant.stable.{framework}")
    for name in names or NAMES:
        function_name = name.replace("class_indices", "cross_entropy")
        for dtype_name in dtype:
            start_time = time.process_time()
            arguments = [
                create_array(backend, x, dtype_name if x.dtype == float else "int32")
                for x in generate_arguments(name, shape)
            ]
            function, operation = getattr(module, function_name), OPERATION_NAMES[function_name]
            result = audit(function, operation, args=tuple(arguments))
            seconds = time.process_time() - start_time
            click.echo(f"{name:20}{dtype_name:9}{seconds:5.1f} s  {'ok' if result.ok else result}")
            has_failed |= not result.ok
    sys.exit(has_failed)


if __name__ == "__main__":
    run_checks()
