"""How long a first `audit` takes: in a new process, after its imports, with an empty cache.

The subject is the framework's own function, or the textbook formula where it has none. Times are
CPU seconds on one thread. The exit status is 1 if any is over the target.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

import click
from mpmath import mp

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.bindings import get_subjects
from cumulant.reference import OPERATIONS, define

TARGET_SECONDS = 2
DTYPES = ("float32", "float64")
CORE_OPERATIONS = [name for name, operation in OPERATIONS.items() if not operation.family]
DEFINED = "@define"


@define(logits=["x"])
def defined_softplus(x):
    return mp.log(1 + mp.exp(x))


def time_first_audit(framework: str, name: str, dtype: str) -> float:
    namespace = load_backend(framework).namespace | {"axis": -1}
    for module in ("jax.scipy.special", "jax.scipy.stats") if framework == "jax" else ():
        importlib.import_module(module)
    for module in load_backend(framework).find_installed_companions():
        exec(load_backend(framework).companions[module], namespace)
    operation = OPERATIONS["softplus" if name == DEFINED else name]
    *lines, result = get_subjects(framework, operation)[0].code.split("; ")
    body = "; ".join([*lines, f"return {result}"])
    exec(f"def function({', '.join(operation.argument_names)}): {body}", namespace)

    with tempfile.TemporaryDirectory() as os.environ["CUMULANT_CACHE_DIR"]:
        start_time = time.process_time()
        oracle = defined_softplus if name == DEFINED else operation
        result = audit(namespace["function"], oracle, framework=framework, dtype=dtype)
        seconds = time.process_time() - start_time
    assert result.points, result
    return seconds


@click.command(help=__doc__)
@click.argument("framework")
@click.argument("names", nargs=-1)
def main(framework: str, names: tuple[str, ...]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload([framework, "cumulant.harness.api.audit"])
    durations = []
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        click.echo(f"{'':20}{DTYPES[0]:>8}{DTYPES[1]:>8}")
        for name in names or (*CORE_OPERATIONS, DEFINED):
            durations += [
                pool.apply(time_first_audit, (framework, name, dtype)) for dtype in DTYPES
            ]
            click.echo(f"{name:20}{durations[-2]:8.2f}{durations[-1]:8.2f}")
    slow_count = sum(seconds > TARGET_SECONDS for seconds in durations)
    median = statistics.median(durations)
    click.echo(f"median {median:.2f}; {slow_count} of {len(durations)} over the target")
    sys.exit(bool(slow_count))


if __name__ == "__main__":
    main()
