"""Compares `audit` with a plain Hypothesis test, with `ulpwise survey`, and with itself at scale.

Each figure is the CPU time of one thread in a new process, after its start-up, and the median of
the rounds. The exit status is 1 if a target is missed.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import click
from rich.console import Console
from rich.table import Table

LIBRARIES = ("scipy", "torch", "jax")
ULPWISE_POINT_COUNT = 1800  # about Cumulant's; with fewer, compilation would dominate ulpwise
GIVEN_POINT_COUNT = 2500
# The density factors that give ten times the inputs. Band edges and thresholds do not scale.
DENSITY_FACTORS = {"softplus": 11, "logsumexp": 17}
MIN_SCALING_RATIO = 10 / 12  # ten times the inputs in twelve times the time


class Throughput(NamedTuple):
    """The number of inputs that one run judged, and its CPU time."""

    input_count: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.input_count / self.seconds


class ThroughputComparison(NamedTuple):
    """One round of one comparison. `min_ratio` is the target for `ratio`, or 0 for none."""

    title: str
    min_ratio: float
    other: Throughput
    cumulant: Throughput

    @property
    def ratio(self) -> float:
        return self.cumulant.rate / self.other.rate


def run_workload(name: str, arguments: tuple[Any, ...], caches: list[str]) -> list[Throughput]:
    """Run the workload of `contenders.<name>(*arguments)` once with each of the oracle `caches`."""
    import contenders

    os.environ["CUMULANT_CACHE_DIR"] = f"{caches[0]}-start-up"
    workload, results = getattr(contenders, name)(*arguments), []
    for cache in caches:
        os.environ["CUMULANT_CACHE_DIR"] = cache
        start_time = time.process_time()
        results.append(Throughput(workload(), time.process_time() - start_time))
    return results


def generate_comparisons(directory: str) -> Iterator[ThroughputComparison]:
    """Yield one round of each comparison, with the oracle caches in `directory`."""
    create_cache = partial(tempfile.mkdtemp, dir=directory)

    def measure_runs(name: str, *arguments: Any, caches: list[str]) -> list[Throughput]:
        with multiprocessing.Pool(1) as pool:
            return pool.apply(run_workload, (name, arguments, caches))

    def measure_cold(name: str, *arguments: Any) -> Throughput:
        return measure_runs(name, *arguments, caches=[create_cache()])[0]

    for name in ("softplus", "log_ndtr"):
        runs = measure_cold("prepare_plain_test", name), measure_cold("prepare_fixed_audit", name)
        yield ThroughputComparison(f"plain test: {name} to order 2, cold", 30, *runs)

    cache = create_cache()
    other = measure_runs("prepare_ulpwise", LIBRARIES, ULPWISE_POINT_COUNT, caches=[cache] * 2)
    cold = measure_runs("prepare_value_audits", LIBRARIES, caches=[cache, create_cache()])
    warm = measure_runs("prepare_value_audits", LIBRARIES, caches=[cache, cache])
    for state, min_ratio, runs in (("cold", 4, cold), ("warm", 20, warm)):
        yield ThroughputComparison(f"ulpwise: {state}", min_ratio, other[1], runs[1])
        yield ThroughputComparison(f"ulpwise: {state}, JAX compiles", 0, other[0], runs[0])

    for name, factor in DENSITY_FACTORS.items():
        given = (measure_cold("prepare_given_audit", name, k * GIVEN_POINT_COUNT) for k in (1, 10))
        yield ThroughputComparison(f"itself: {name}, 10 × `at`", MIN_SCALING_RATIO, *given)
        fixed = (measure_cold("prepare_fixed_audit", name, k) for k in (1, factor))
        yield ThroughputComparison(f"itself: {name}, 10 × fixed", MIN_SCALING_RATIO, *fixed)


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
def main(rounds: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["contenders"])
    with tempfile.TemporaryDirectory() as directory:
        results = [list(generate_comparisons(directory)) for _ in range(rounds)]

    table = Table("against", "inputs", "per second", "Cumulant", "per second", "ratio", "target")
    is_missed = False
    for group in zip(*results, strict=True):
        ratio, min_ratio = statistics.median(each.ratio for each in group), group[0].min_ratio
        figures = [
            f"{figure:,.0f}"
            for runs in ([each.other for each in group], [each.cumulant for each in group])
            for figure in (runs[0].input_count, statistics.median(run.rate for run in runs))
        ]
        is_missed |= ratio < min_ratio
        target = f"{min_ratio:.2g}, missed" if ratio < min_ratio else f"{min_ratio:.2g}"
        table.add_row(group[0].title, *figures, f"{ratio:.3g}", target if min_ratio else "")
    Console(width=120).print(table)
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
