"""Times a cold `cumulant check` of this checkout and of OTHER_CHECKOUT, on the same libraries.

CHECK_OPTIONS are passed to both. A time is the CPU time of all processes, start-up included. The
exit status is 1 if a framework misses the target.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import click

MAX_RATIO = 0.5
SCRIPT = "from cumulant.harness.cli import main; main()"


def get_child_cpu_seconds() -> float:
    """Return the CPU time of all descendant processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_check(checkout: Path, options: list[str]) -> float:
    """Return the CPU seconds of `cumulant check` with `options` and the source in `checkout`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "cumulant").symlink_to(checkout.resolve())
        environment = os.environ | {
            "PYTHONPATH": directory,
            "CUMULANT_CACHE_DIR": f"{directory}/cache",
            "CUMULANT_JAX_CACHE_DIR": "",
        }
        command = [sys.executable, "-c", SCRIPT, "check", *options]
        start_seconds = get_child_cpu_seconds()
        subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, check=True)
        return get_child_cpu_seconds() - start_seconds


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("other_checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("check_options", nargs=-1, type=click.UNPROCESSED)
@click.option("-f", "frameworks", multiple=True, default=("torch", "jax"), show_default=True)
def main(other_checkout: Path, check_options: tuple[str, ...], frameworks: tuple[str, ...]) -> None:
    if not (other_checkout / "harness").is_dir():  # Python would import the installed package
        raise click.BadParameter(f"{other_checkout} has no harness directory")
    ratios = []
    for framework in frameworks:
        options = ["-f", framework, *check_options]
        other_seconds = time_check(other_checkout, options)
        seconds = time_check(Path(__file__).parents[1], options)
        ratios.append(seconds / other_seconds)
        click.echo(
            f"{framework}: {seconds:.1f} s, against {other_seconds:.1f} s. "
            f"Ratio {ratios[-1]:.2f}, target at most {MAX_RATIO}"
        )
    sys.exit(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    main()
