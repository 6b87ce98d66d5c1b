"""A sweep beside the framework alone, on the same inputs.

    python benchmarks/sweep.py torch sigmoid [--subject stable] [--mode ...] [--every 8]
    python benchmarks/sweep.py torch sigmoid --device cuda [--jobs 8]

The framework alone gets each block of inputs as its own array, computes orders 0 to 2, and is
waited for. Neither side counts the import or the first compilation.

On the CPU the two take turns, binade by binade, in one process with a worker's settings. Times are
CPU time, which a busy machine disturbs least. On a GPU they are wall time: the framework runs in
one process, and the sweep as `cumulant sweep` runs it, on `--jobs` workers and with a checkpoint.
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cumulant.harness.core.modes import Layout
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.inputs.ordinals import OrdinalRange, create_scalar_batch
from cumulant.harness.invocation import call_with_arrays, create_array
from cumulant.harness.planning.plan import create_plans
from cumulant.harness.sweep.blocks import get_block_processor
from cumulant.harness.sweep.plan import SweepPlan, create_sweep_plans
from cumulant.harness.sweep.runner import run_sweep
from cumulant.harness.sweep.work import SweepChunk, SweepChunkResult, SweepWork

GPU_REPEAT_COUNT = 3  # after a first run, which starts the workers and compiles


class TimedSweepWork(SweepWork):
    """Times a sweep and the framework alone. Each chunk is a list of spans."""

    def run_chunk(self, spans: Any, send_heartbeat: Callable[..., None]) -> list[float]:
        """Return the seconds of the sweep and of the framework alone, and the peak memory in MB."""

        def sweep_span(span: OrdinalRange) -> None:
            SweepWork.run_chunk(self, SweepChunk(span, self.plan.cases), send_heartbeat)

        functions, seconds = (sweep_span, create_framework_runner(self.plan)), [0.0, 0.0]
        for function in functions:
            function(spans[len(spans) // 3])
        for span in spans:
            for index, function in enumerate(functions):
                start_time = time.process_time()
                function(span)
                seconds[index] += time.process_time() - start_time
        return [*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]


class FrameworkWork(SweepWork):
    """Times the framework alone. Each chunk is a list of spans."""

    def run_chunk(self, spans: Any, send_heartbeat: Callable[..., None]) -> list[float]:
        """Return the wall seconds of each pass over `spans`."""
        evaluate_spans = create_framework_runner(self.plan)
        return measure_wall_seconds(lambda: evaluate_spans(*spans))


def create_framework_runner(plan: SweepPlan) -> Callable[..., None]:
    """Return a function that computes each order of `plan` on its spans without judging it."""
    dtype, size, (subject, mode, _) = plan.dtype, plan.block_size, plan.cases[0]
    case = plan.create_case(plan.operation.name, subject, dtype.name, mode)
    processor = get_block_processor(case.backend)
    batch = create_scalar_batch(plan.operation, dtype, np.zeros(1))
    programs = [case.get_program(batch, Layout.PLAIN, (0,) * task.order) for task in plan.cases]
    with case.enter_context():
        ones = create_array(case.backend, np.ones(size), dtype.name)

    def wait_for_results(results: list[Any]) -> None:
        if plan.framework == "jax":
            case.backend.namespace["jax"].block_until_ready(results)
        elif plan.device == "cuda" and plan.framework == "torch":
            case.backend.namespace["torch"].cuda.synchronize()
        else:
            for result in results:
                case.backend.read_array(result)

    def evaluate_spans(*spans: OrdinalRange) -> None:
        with case.enter_context():
            for span in spans:
                for start in range(0, span.size, size):
                    x = processor.create_inputs(dtype, span, range(start, start + size))
                    wait_for_results(
                        [
                            call_with_arrays(program, [x, *[ones] * order])
                            for order, program in enumerate(programs)
                        ]
                    )

    return evaluate_spans


def measure_wall_seconds(function: Callable[[], object]) -> list[float]:
    """Return the seconds of the first call of `function`, and the median of later calls."""
    seconds = []
    for _ in range(1 + GPU_REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start_time)
    return [seconds[0], statistics.median(seconds[1:])]


def compare_on_cpu(plan: SweepPlan, stride: int) -> str:
    """Return the CPU times of `plan` on every `stride`th span."""
    spans = plan.spans[stride // 2 :: stride]
    with ChunkExecutor(TimedSweepWork(plan), jobs=1, timeout=600) as executor:
        ((_, (sweep, alone, memory)),) = executor.run_chunks([spans])
    scale = 1e9 / sum(span.size for span in spans)
    return (
        f"{len(spans)} of {len(plan.spans)} spans: sweep {sweep * scale:.1f} ns an input, "
        f"alone {alone * scale:.1f}, ratio {sweep / alone:.2f}; at most {memory:.0f} MB"
    )


def compare_on_gpu(plan: SweepPlan, jobs: int | None) -> str:
    """Return the wall times of the whole of `plan` on `jobs` workers."""
    with ChunkExecutor(FrameworkWork(plan), jobs=1, timeout=600) as executor:
        ((_, (_, alone)),) = executor.run_chunks([plan.spans])
    with (
        tempfile.TemporaryDirectory() as directory,
        ChunkExecutor(SweepWork(plan), jobs=jobs) as executor,
    ):

        def sweep_all_spans() -> None:
            executor.open_checkpoint(Path(directory), SweepChunk, SweepChunkResult, restart=True)
            run_sweep(plan, executor, lambda span_count: None)
            executor.discard_checkpoint()

        first, sweep = measure_wall_seconds(sweep_all_spans)
        return (
            f"{executor.get_worker_count()} workers: sweep {sweep:.2f} s ({first:.1f} s with "
            f"start-up), alone {alone:.2f} s, ratio {sweep / alone:.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("framework")
    parser.add_argument("operation")
    parser.add_argument("--subject", default="library")
    parser.add_argument("--mode", default="reverse")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, help="on a GPU, the number of workers")
    parser.add_argument("--every", type=int, default=1, help="on the CPU, only every nth binade")
    options = parser.parse_args()
    run_plans = create_plans(
        frameworks=[options.framework],
        operations=[options.operation],
        dtypes=["float32"],
        modes=[options.mode],
        device=options.device,
    )
    (plan,) = create_sweep_plans(run_plans, [options.subject], {})
    subject = plan.cases[0].subject
    (plan,) = create_sweep_plans(run_plans, [subject], {})
    is_on_cpu = plan.device == "cpu"
    times = compare_on_cpu(plan, options.every) if is_on_cpu else compare_on_gpu(plan, options.jobs)
    print(f"{subject} ({options.mode}), {times}")


if __name__ == "__main__":
    main()
