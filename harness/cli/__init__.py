"""The `cumulant` command. A subcommand's module is imported only when that subcommand runs."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import click

# By name: the module in this package that defines the subcommand, and its line in `--help`.
_COMMANDS = {
    "check": ("check", "Check the installed libraries, or one function of your own."),
    "sweep": ("sweep", "Test every input of a function of one number."),
    "search": ("search", "Search for the input with the largest error."),
    "trace": ("trace", "Name the lines of a torch script that lose accuracy."),
    "bench": ("bench", "Time the libraries' functions, the drop-ins and your own."),
    "diff": ("diff", "Compare two sets of results."),
    "pin": ("pin", "Add failing inputs to the gate's fixed inputs."),
    "report": ("report", "Merge results into one HTML page."),
    "oracle": ("oracle", "Print an exact value or derivative."),
    "list": ("catalogue", "List the operations and families."),
}


class _LazyGroup(click.Group):
    """Imports subcommands on demand, and converts their exceptions to exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        from cumulant.reference.core.names import resolve_name

        module_name, _ = _COMMANDS[resolve_name("command", cmd_name, _COMMANDS)]
        module = importlib.import_module(f"{__name__}.{module_name}")
        return next(value for value in vars(module).values() if isinstance(value, click.Command))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _convert_exceptions():  # --help and --version print here
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _convert_exceptions():
            return super().invoke(ctx)


@contextlib.contextmanager
def _convert_exceptions() -> Iterator[None]:
    """Exit with status 2 or 3 on an exception. Python, Click and Rich would use 1, for `failed`."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):  # Rich's response to a closed pipe
            sys.exit(2)
        raise
    except BaseException as error:
        status, message = _describe_exception(error)
        for stream, text in ((sys.stdout, ""), (sys.stderr, message)):
            try:
                print(text, end="", file=stream, flush=True)
            except OSError:  # discard the buffer, or Python exits with status 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(status)


def _describe_exception(error: BaseException) -> tuple[int, str]:
    """Return the exit status and the text of standard error for the unhandled `error`."""
    if isinstance(error, KeyboardInterrupt):
        return 3, "Interrupted.\n"
    if isinstance(error, BrokenPipeError) and not error.filename:
        return 2, ""
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        action = f"access {path}" if path else "complete a read or write"
        return 2, f"Error: cannot {action}: {error.strerror}\n"
    with contextlib.suppress(Exception):  # `error` may come from a broken dependency of these
        from cumulant.reference.core.names import InputError
        from cumulant.reports.storage.header import ResultsError

        if isinstance(error, InputError | ResultsError):
            return 2, f"Error: {error}\n"
    trace = "".join(traceback.format_exception(error))
    return 3, f"{trace}Error: an unexpected exception stopped the command, so it has no verdict\n"


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="cumulant")
def main() -> None:
    """Compare numerical functions and their derivatives with mpmath oracles.

    Exit status: 0 passed, 1 failed, 2 bad usage, bad input or a failed write, 3 no verdict.
    """
