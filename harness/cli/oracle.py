"""`cumulant oracle`, which needs no framework."""

import re
import sys
from typing import Any

import click
from mpmath import mp

from cumulant.reference import UndecidedError, evaluate, find_operation
from cumulant.reference.core.names import InputError
from cumulant.reference.evaluation import DIGITS


# Unknown options are accepted as arguments, since -100 looks like an option.
@click.command("oracle", context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="OPERATION")
@click.argument("arguments", nargs=-1)
@click.option("--order", default=0, help="0 the value, 1 the gradient, 2 the Hessian, or 3.")
@click.option("--digits", default=DIGITS, show_default=True)
def print_oracle_value(name: str, arguments: tuple[str, ...], order: int, digits: int) -> None:
    """Print an exact value or derivative. Numbers are read as doubles.

    \b
    cumulant oracle log_ndtr -100 --order 2
    cumulant oracle cross_entropy 40,0,-inf 1,0,0 --order 1
    """
    operation = find_operation(name)
    text = " ".join(arguments).replace("−", "-")
    if operation.on_vectors:
        # A bracketed list is one argument; elsewhere a space not next to a comma separates two.
        groups = re.findall(r"\[[^]]*]|[^\s[\]]+", re.sub(r"\s*,\s*", ",", text))
        groups = [text] if len(operation.arguments) == 1 and text else groups
        point: list[Any] = [_parse_numbers(group) for group in groups if group != ","]
        for position, (argument, value) in enumerate(zip(operation.arguments, point, strict=False)):
            point[position] = value if argument.vector or len(value) != 1 else value[0]
    elif re.search(r"\d,\d", text) and len(operation.arguments) == 1:
        raise InputError(
            f"{operation.signature} takes one number, written with a point, not {text!r}"
        )
    else:
        point = _parse_numbers(text)
    try:
        click.echo(_format_value(evaluate(operation, *point, order=order, digits=digits), digits))
    except UndecidedError as error:
        click.echo(f"undecided: {error}", err=True)
        sys.exit(3)


def _parse_numbers(text: str) -> list[float]:
    """Return the numbers in `text`, separated by spaces, commas or brackets."""
    try:
        return [float(token) for token in re.findall(r"[^\s,[\]]+", text)]
    except ValueError as error:
        raise InputError(f"not a number or an option: {str(error).partition(': ')[2]}") from None


def _format_value(value: Any, digits: int) -> str:
    """Return the number or nested list `value` with `digits` significant digits."""
    if isinstance(value, list):
        return f"[{', '.join(_format_value(entry, digits) for entry in value)}]"
    return str(mp.nstr(value, digits))
