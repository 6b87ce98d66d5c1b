"""Installs and runs the tox environments of `make report` or `make test`.

A framework that cannot be installed or imported is named with the reason, and the others still
run. With CUMULANT_REQUIRE_FRAMEWORKS=1, such a framework is a failure.
"""

import argparse
import itertools
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    """The commands `name` in the section [steps] of tox.ini, or else those of `environment`."""

    environment: str
    name: str = ""

    @property
    def framework(self) -> str:
        return self.environment.removeprefix("test-")


ROOT = Path(__file__).parents[1]
FRAMEWORKS = ("numpy", "torch", "jax", "tensorflow", "mxnet")  # slowest tests first
# The slowest steps start first, so that all cores finish together. NumPy's properties start early,
# since they cache the sums that the others read.
REPORT_STEPS = [
    Step("jax", "check"),
    Step("torch", "check"),
    Step("numpy", "properties"),
    Step("tensorflow", "check"),
    Step("jax", "bench"),
    Step("tensorflow", "properties"),
    Step("jax", "properties"),
    Step("torch", "properties"),
    Step("tensorflow", "bench"),
    Step("mxnet", "bench"),
    Step("mxnet", "check"),
    Step("numpy", "check"),
    Step("torch", "bench"),
    Step("mxnet", "properties"),
    Step("numpy", "bench"),
]
TEST_STEPS = [*(Step(f"test-{name}") for name in FRAMEWORKS), Step("types"), Step("lint")]
MAX_PARALLEL_STEPS = 6  # each holds a framework in memory
IMPORT_SCRIPT = (
    "import sys; from cumulant.harness.backends import load_backend; load_backend(sys.argv[1])"
)


def run_tox(*arguments: str) -> int:
    """Run tox with `arguments`, and return its exit status."""
    return subprocess.run([sys.executable, "-m", "tox", *arguments], cwd=ROOT).returncode


def get_executable(environment: str, name: str) -> Path:
    """Return the path of the program `name` in the tox environment `environment`."""
    return ROOT / ".tox" / environment / "bin" / name


def add_pyenv_interpreters() -> None:
    """Append pyenv's inactive interpreters to PATH, because uv does not find them otherwise."""
    pyenv_root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    directories = map(str, pyenv_root.glob("versions/3.*/bin"))
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *directories])


def summarize_install_error(output: str) -> str:
    """Return the error in uv's `output` as one line, without its hints."""
    _, _, message = output.rpartition("error: ")
    return " ".join(message.partition("hint: ")[0].split())[:500]


def install_environments(environments: list[str]) -> dict[str, str]:
    """Install `environments` in parallel, and return the reason for each one that failed."""
    print(f"Installing {', '.join(environments)}.", flush=True)
    # Setuptools would add the modules of an earlier build to the wheel.
    shutil.rmtree(ROOT / "build", ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        journal_path = Path(directory, "journal.json")
        options = ["--notest", "--parallel-no-spinner", "--result-json", str(journal_path)]
        run_tox("run-parallel", "-e", ",".join(environments), *options)
        journal = json.loads(journal_path.read_text("utf-8"))["testenvs"]
    reasons = {}
    for environment in environments:
        record = journal[environment]
        if not record["result"]["success"] or record["result"].get("skipped"):
            errors = [step["err"] for step in record.get("setup", ()) if step["retcode"]]
            detail = summarize_install_error(errors[0]) if errors else "see tox's output"
            reasons[environment] = f"the installation failed: {detail}"
    return reasons


def find_import_error(step: Step) -> str | None:
    """Return why the framework of `step` cannot be imported, or None if it can."""
    python = get_executable(step.environment, "python")
    command = [python, "-I", "-c", IMPORT_SCRIPT, step.framework]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode == 0:
        return None
    last_line = process.stderr.strip().rpartition("\n")[2]
    return last_line.partition(": ")[2] or f"the import exited with status {process.returncode}"


def install_frameworks(prefix: str, other_environments: list[str]) -> dict[str, str]:
    """Install the environments, and return the reason for each framework that failed.

    A framework's environment is named `prefix` + framework. Exits if one of `other_environments`
    cannot be installed.
    """
    errors = install_environments([prefix + name for name in FRAMEWORKS] + other_environments)
    for environment in other_environments:
        if environment in errors:
            sys.exit(f"{environment}: {errors[environment]}")
    reasons = {environment.removeprefix(prefix): error for environment, error in errors.items()}
    require_frameworks(reasons)
    return reasons


def require_frameworks(unavailable: dict[str, str]) -> None:
    """Exit if every framework is in `unavailable`, or if one is and all are required."""
    is_required = os.environ.get("CUMULANT_REQUIRE_FRAMEWORKS") == "1"
    if len(unavailable) == len(FRAMEWORKS) or (unavailable and is_required):
        sys.exit("\n".join(f"{name} is unavailable: {text}" for name, text in unavailable.items()))


def partition_cpus() -> list[set[int]]:
    """Return a set of logical CPUs for each concurrent step. No two sets share a physical core.

    A step sizes its thread and process pools by its own set, so the steps do not compete for cores.
    """
    if sys.platform != "linux":  # no affinity, and the count may include hyper-threads
        return [set()] * min(max((os.cpu_count() or 1) // 2, 1), MAX_PARALLEL_STEPS)
    cores: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(path.read_text() if path.exists() else str(cpu), set()).add(cpu)
    set_count = min(len(cores), MAX_PARALLEL_STEPS)
    return [set().union(*list(cores.values())[index::set_count]) for index in range(set_count)]


def run_step(step: Step, cpus: set[int]) -> subprocess.CompletedProcess[str]:
    """Run `step` on `cpus`, and return its exit status and output."""
    if cpus:
        os.sched_setaffinity(0, cpus)  # of this thread, which its child processes inherit
    command = [sys.executable, "-m", "tox", "run", "-qq", "--skip-env-install"]
    command += ["-e", step.environment]
    if step.name:
        # tox empties these directories on start, while another step may use the environment.
        overrides = [f"env_{name}_dir={{env_dir}}/{name}-{step.name}" for name in ("log", "tmp")]
        overrides.append(f"commands={{[steps]{step.name}}}")
        command += [f"--override=testenv.{override}" for override in overrides]
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )


def run_steps(steps: list[Step], unavailable: dict[str, str], *, shows_output: bool) -> int:
    """Run `steps` on disjoint cores, and return the first nonzero exit status or 0.

    The frameworks in `unavailable` are skipped. One that cannot be imported is added to it. Without
    `shows_output`, only the output of a failed step is printed.
    """
    steps = [step for step in steps if step.framework not in unavailable]
    finished_counter = itertools.count(1)
    free_cpus = queue.SimpleQueue[set[int]]()
    for cpus in partition_cpus():
        free_cpus.put(cpus)

    def run_and_print(step: Step) -> int:
        cpus, start_time = free_cpus.get(), time.monotonic()
        try:
            process = run_step(step, cpus)
        finally:
            free_cpus.put(cpus)
        status, outcome = process.returncode, f"{time.monotonic() - start_time:4.0f} s"
        if status and step.framework in FRAMEWORKS and (reason := find_import_error(step)):
            unavailable[step.framework], status, outcome = reason, 0, "not available"
        elif status:
            outcome = f"failed with status {status}:\n{process.stdout}"
        elif shows_output:
            outcome += f"\n{process.stdout}"
        progress = f"[{next(finished_counter):2}/{len(steps)}]"
        print(f"{progress} {' '.join(step):<22} {outcome}", flush=True)
        return status

    print(
        f"\nRunning {len(steps)} steps, {free_cpus.qsize()} at a time. "
        "Their output is saved in .tox/*/log*.",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(free_cpus.qsize()) as pool:
        os.environ.setdefault("CUMULANT_JAX_CACHE_DIR", directory)  # shared by JAX's processes
        statuses = list(pool.map(run_and_print, steps))
    require_frameworks(unavailable)
    return next(filter(None, statuses), 0)


def build_report() -> int:
    """Measure the available frameworks, write report.html, and return the exit status."""
    unavailable = install_frameworks("", ["report"])
    status = run_steps(REPORT_STEPS, unavailable, shows_output=False)
    options = [f"--not-measured={name}={reason}" for name, reason in unavailable.items()]
    command = [get_executable("report", "cumulant"), "report", *options]
    return subprocess.run(command, cwd=ROOT).returncode or status


def run_tests() -> int:
    """Run the linters and the tests of the available frameworks, and return the exit status."""
    unavailable = install_frameworks("test-", ["lint", "types"])
    status = run_steps(TEST_STEPS, unavailable, shows_output=True)
    for name, reason in unavailable.items():
        print(f"Not tested: {name}: {reason}")
    print("Failed." if status else "Passed.")
    return status


def main() -> int:
    """Run the target that the command line names, and return its exit status."""
    targets = {"report": build_report, "test": run_tests}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets)
    target = parser.parse_args().target
    add_pyenv_interpreters()
    return targets[target]()


if __name__ == "__main__":
    sys.exit(main())
