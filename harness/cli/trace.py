"""`cumulant trace`: runs a torch script unmodified, and names the lines that lose accuracy."""

import contextlib
import runpy
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import click

from cumulant.harness.backends import BACKENDS, is_installed
from cumulant.harness.cli.options import add_output_option
from cumulant.harness.cli.outputs import require_writable_directory
from cumulant.harness.planning.settings import load_settings
from cumulant.harness.trace.session import NumericsTrace
from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.comparison import FAILED, NO_VERDICT, PASSED
from cumulant.reports.storage.files import add_results
from cumulant.reports.terminal.summary import format_saved_path


class _StepLimitReached(BaseException):
    """Stops the script. It is no Exception, so that the script's own handlers let it pass."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--steps",
    "step_limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Stop the script after N optimizer steps, or N backward passes if it has no optimizer.",
)
@click.option("--no-latent", is_flag=True, help="Report only what is wrong on the data that ran.")
@add_output_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def run_trace(
    step_limit: int | None,
    no_latent: bool,
    out: Path | None,
    script: Path,
    arguments: Sequence[str],
) -> None:
    """Run the torch SCRIPT with ARGS, and name the lines that lose accuracy.

    Exit status: 1 for an observed finding; otherwise 3 if nothing was checked, or if the script
    raised or was interrupted; otherwise 0.
    """
    if not is_installed("torch"):
        raise BACKENDS["torch"].create_unavailable_error(None)
    directory = out or load_settings().out
    require_writable_directory(directory)
    absolute_directory = directory.resolve()  # The script may change the working directory.

    def stop_at_limit(step_count: int) -> None:
        if step_limit and step_count >= step_limit:
            raise _StepLimitReached

    import torch  # noqa: F401  # A trace covers the frameworks that are already imported.

    on_step = stop_at_limit if step_limit else None
    trace = NumericsTrace(str(script), latent=not no_latent, on_step=on_step)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        is_complete = _run_script(trace, script, arguments)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    click.echo(f"\n{trace}")
    path = add_results(absolute_directory, trace.build_results(complete=is_complete))
    click.echo(format_saved_path(directory / path.name))
    if not trace.ok:
        sys.exit(FAILED)
    sys.exit(PASSED if is_complete and trace.comparison_count else NO_VERDICT)


def _run_script(trace: NumericsTrace, script: Path, arguments: Sequence[str]) -> bool:
    """Run `script` as Python would, and return whether it ended without an error."""
    path = script.resolve()
    try:
        with (
            contextlib.chdir(Path.cwd()),
            mock.patch.object(sys, "argv", [str(script), *arguments]),
            mock.patch.object(sys, "path", [str(path.parent), *sys.path[1:]]),
            trace,
        ):
            runpy.run_path(str(path), run_name="__main__")
    except _StepLimitReached:
        pass
    except SystemExit as error:
        if error.code:
            click.echo(f"{script} exited with {error.code}", err=True)
            return False
    except KeyboardInterrupt:
        click.echo("Interrupted. These are the findings so far.", err=True)
        return False
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        if not frames and isinstance(error, InputError):  # The trace did not start.
            raise
        click.echo("".join(traceback.format_exception(type(error), error, frames)), err=True)
        return False
    return True
