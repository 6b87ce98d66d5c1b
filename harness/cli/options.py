"""Options that several commands share, and the parsers of `--at` and `--domain`."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

from cumulant.harness.inputs.selection import InputSelection
from cumulant.harness.planning.plan import UserFunction
from cumulant.harness.planning.user_code import get_canonical_name, load_operation
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reference.core.operation import Operation
from cumulant.reports.storage.files import DEFAULT_OUTPUT_DIRECTORY

_Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

add_framework_option = click.option(
    "-f", "--framework", multiple=True, help="Default: all installed."
)
add_mode_option = click.option(
    "--mode", multiple=True, help="reverse or forward, with -compiled or -xla."
)
add_device_option = click.option("--device", help="cpu or cuda.")
add_domain_option = click.option(
    "--domain", multiple=True, metavar="X=LOW..HIGH", help="Bound an argument."
)
add_allow_option = click.option("--allow", metavar="imprecise", help="Let such findings pass.")
add_output_option = click.option(
    "--out",
    type=parse_path,
    metavar="DIR",
    help=f"For results. Default: {DEFAULT_OUTPUT_DIRECTORY}.",
)
add_as_option = click.option(
    "--as", "operation_name", metavar="OPERATION", help="What it computes; or FILE.py:OPERATION."
)


def add_ci_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Return `command` with the options --markdown and --junit."""
    add_option = functools.partial(click.option, type=parse_path, metavar="FILE")
    command = add_option("--markdown", help="Write a summary for a CI job's page.")(command)
    return add_option("--junit", help="Write JUnit XML.")(command)


def create_jobs_option(max_default: int) -> _Decorator:
    """Return the option --jobs, whose default is the number of cores, up to `max_default`."""
    description = f"Processes. Default: the cores, up to {max_default}."
    return click.option("--jobs", type=click.IntRange(min=1), help=description)


def create_timeout_option(default_text: str) -> _Decorator:
    """Return the option --timeout, whose help gives `default_text` as its default."""
    return click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        help=f"Seconds before one call counts as hung. Default: {default_text}.",
    )


def create_executor_options(*, timeout: int) -> _Decorator:
    """Return a decorator that adds the chunk executor's options. The help names `timeout`."""
    options = (
        create_jobs_option(8),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option("--restart", is_flag=True, help="Do not resume an interrupted run."),
        create_timeout_option(str(timeout)),
    )

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def reject_invalid_options(*rules: tuple[object, str]) -> None:
    """Raise InputError for the first of `rules`, each (condition, message), that is true."""
    for is_invalid, message in rules:
        if is_invalid:
            raise InputError(message)


def parse_user_function(
    source: str, operation_name: str, at: tuple[str, ...], domain: tuple[str, ...], root: Path
) -> UserFunction:
    """Return the user function `source` of the project in `root`, from its option values."""
    operation = load_operation(operation_name)
    inputs = InputSelection(
        [parse_point(operation, text) for text in at] or None,
        parse_domain(operation, domain) or None,
    )
    return UserFunction(
        source,
        operation_name,
        inputs.format_subject_name(get_canonical_name(source, root), operation),
        inputs,
    )


def parse_point(operation: Operation, text: str) -> tuple[Any, ...]:
    """Return the arguments of `operation` in `text`, such as `2,0.5` or `[40,0],[1,0]`."""
    tokens = re.findall(r"\[[^][]*]|[^\s,;()]+", text)
    point = [
        [_parse_number(entry, text) for entry in token[1:-1].replace(",", " ").split()]
        if token.startswith("[") and token.endswith("]")
        else _parse_number(token, text)
        for token in tokens
    ]
    if len(operation.arguments) == 1 and len(point) > 1 and not operation.on_vectors:
        raise InputError(f"--at {text}: {operation.signature} takes one number. Repeat --at")
    is_bare_vector = len(operation.arguments) == 1 and operation.on_vectors and "[" not in text
    return (point,) if is_bare_vector else tuple(point)


def parse_domain(
    operation: Operation | None, options: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Return the bounds in `options`, such as `x=-8..8`. A sole argument needs no name."""
    domain, names = {}, operation.argument_names if operation else ()
    for text in options:
        name, _, interval = text.rpartition("=")
        bounds = re.split(r"\.\.|[:,]", interval.strip(" ()[]"))
        if len(bounds) != 2 or not (name or len(names) == 1):
            example = f"{names[0] if names else 'x'}=-8..8"
            raise InputError(f"--domain is written as {example}, once per argument, not {text!r}")
        if (name := name.strip().lower() or names[0]) in domain:
            raise InputError(f"--domain bounds {name} twice")
        domain[name] = _parse_number(bounds[0], text), _parse_number(bounds[1], text)
    return domain


def _parse_number(token: str, text: str) -> float:
    """Return `token` as a float. The error message quotes the whole option `text`."""
    try:
        return float(token.replace("−", "-"))
    except ValueError:
        raise InputError(f"{token.strip()!r} in {text!r} is not a number") from None
