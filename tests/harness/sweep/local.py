"""Runs sweeps in the test's own process."""

from pathlib import Path

from cumulant.harness.inputs.selection import InputSelection
from cumulant.harness.planning.plan import UserFunction, create_plans
from cumulant.harness.sweep.plan import create_sweep_plans
from cumulant.harness.sweep.runner import run_sweep
from cumulant.harness.sweep.work import SweepWork

PLANTED = Path(__file__).with_name("planted.py")


class InProcessExecutor:
    """A ChunkExecutor for `plan` that has no worker process."""

    def __init__(self, plan):
        self.work = SweepWork(plan)

    def run_chunks(self, chunks):
        return ((chunk, self.work.run_chunk(chunk, lambda: None)) for chunk in chunks)


def create_plan(
    subject,
    operation,
    low,
    high,
    *,
    framework="numpy",
    dtype="float32",
    mode="reverse",
    device="cpu",
):
    """Return a sweep plan. `subject` is a kind, a library's function, or ":name" in planted.py."""
    is_user_function = subject.startswith(":")
    surveys = create_plans(
        frameworks=[framework],
        operations=[operation],
        dtypes=[dtype],
        modes=[mode],
        device=device,
        order={"numpy": 0, "mxnet": 1}.get(framework, 2),
        target=UserFunction(f"{PLANTED}{subject}", operation, subject, InputSelection())
        if is_user_function
        else None,
    )
    (plan,) = create_sweep_plans(surveys, [] if is_user_function else [subject], {"x": (low, high)})
    return plan


def sweep_in_process(plan):
    return run_sweep(plan, InProcessExecutor(plan), lambda done: None)[0]
