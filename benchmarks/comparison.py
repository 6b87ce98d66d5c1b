"""Runs Cumulant, gradcheck, assert_close and ulpwise on the same unstable and sound losses.

    python benchmarks/comparison.py [--verbose]

Each tool gets the same example. The table counts the unstable forms that a tool flags, and the
sound forms that it flags by mistake.
"""

import ast
import inspect
from collections import Counter
from collections.abc import Callable

import click
import torch
from loss_pairs import LOSS_PAIRS, LossForms
from torch import Tensor
from ulpwise.scan import scan_source

from cumulant.harness import audit

Loss = Callable[..., Tensor]


def copy_for_autograd(example: tuple[Tensor, ...], dtype: torch.dtype) -> list[Tensor]:
    """Return copies of the arrays of `example` in `dtype` that require a gradient."""
    return [array.to(dtype, copy=True).requires_grad_() for array in example]


def compute_value_and_gradients(loss: Loss, arguments: list[Tensor]) -> list[Tensor]:
    """Return `loss` at `arguments` and the gradients of its sum, in float32."""
    value = loss(*arguments)
    return [each.float() for each in (value, *torch.autograd.grad(value.sum(), arguments))]


def run_gradcheck(loss: Loss, example: tuple[Tensor, ...], pair: LossForms) -> bool:
    """Return whether `gradcheck` fails `loss` at `example`, in float64 as it requires."""
    arguments = copy_for_autograd(example, torch.float64)
    return not torch.autograd.gradcheck(loss, arguments, raise_exception=False)


def run_assert_close(loss: Loss, example: tuple[Tensor, ...], pair: LossForms) -> bool:
    """Return whether `loss` at `example` differs from the sound form of `pair` in float64."""
    actual = compute_value_and_gradients(loss, copy_for_autograd(example, torch.float32))
    expected = compute_value_and_gradients(pair.sound, copy_for_autograd(example, torch.float64))
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError:
        return True
    return False


def run_ulpwise_scan(loss: Loss, example: tuple[Tensor, ...], pair: LossForms) -> bool:
    """Return whether ulpwise's static scan has a finding in the source of `loss`."""
    if getattr(loss, "__module__", None) != LossForms.__module__:
        return False  # a library's function, whose source a user would not scan
    source = inspect.getsource(loss).strip()
    if not source.startswith("def "):
        source = f"def loss():\n    return {extract_lambda_body(loss)}"
    return bool(scan_source(source)[0])


def extract_lambda_body(loss: Loss) -> str:
    """Return the source of the expression that the lambda `loss` evaluates."""
    tree = ast.parse(inspect.getsource(inspect.getmodule(loss)))
    line, _, column, _ = list(loss.__code__.co_positions())[-2]
    candidates = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    preceding = [node for node in candidates if (node.lineno, node.col_offset) <= (line, column)]
    return ast.unparse(max(preceding, key=lambda node: (node.lineno, node.col_offset)).body)


def run_cumulant(loss: Loss, example: tuple[Tensor, ...], pair: LossForms) -> bool:
    """Return whether `audit` fails `loss` from `example`, with no reference."""
    return not audit(loss, args=example).ok


TOOLS = {
    "gradcheck": run_gradcheck,
    "assert_close": run_assert_close,
    "ulpwise scan": run_ulpwise_scan,
    "Cumulant": run_cumulant,
}


@click.command()
@click.option("--verbose", is_flag=True, help="List the tools that flag each form.")
def main(verbose: bool) -> None:
    """Print how many unstable and sound forms each tool flags."""
    counts: Counter[tuple[str, str]] = Counter()
    for name, pair in LOSS_PAIRS.items():
        torch.manual_seed(0)
        example = pair.create_example()
        for form, loss in ("unstable", pair.unstable), ("sound", pair.sound):
            flagging = [tool for tool, run_tool in TOOLS.items() if run_tool(loss, example, pair)]
            counts.update((tool, form) for tool in flagging)
            if verbose:
                click.echo(f"{name}, {form}: {', '.join(flagging) or '-'}")
    click.echo(f"| tool | faults found, of {len(LOSS_PAIRS)} | false alarms |\n|---|---|---|")
    for tool in TOOLS:
        click.echo(f"| {tool} | {counts[tool, 'unstable']} | {counts[tool, 'sound']} |")


if __name__ == "__main__":
    main()
