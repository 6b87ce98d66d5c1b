"""`cumulant list`, which needs no framework."""

from collections.abc import Iterable

import click
from rich.console import Console
from rich.table import Column, Table

from cumulant.harness.backends import BACKENDS, is_installed
from cumulant.harness.bindings import get_subjects
from cumulant.harness.bindings.distributions import LIBRARIES
from cumulant.reference import FAMILIES, OPERATIONS
from cumulant.reference.core.operation import Operation
from cumulant.reference.families import Family, Form, get_operation_name
from cumulant.reference.families.registry import QUANTITIES
from cumulant.reference.operations import resolve_operation_name


@click.command("list")
@click.argument("name", required=False, metavar="[OPERATION|FAMILY]")
def list_operations(name: str | None) -> None:
    """Show the operations and families, or one's domain, regimes and functions."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not name or name.strip().lower() == "families":
        console.print(_create_operation_table(), "", _create_family_table(FAMILIES.values()))
        console.print(_LEGEND)
        console.print(f"Installed: {', '.join(_list_installed())}")
    elif (name := resolve_operation_name(name, FAMILIES)) in FAMILIES:
        signatures = (
            operation.signature for operation in OPERATIONS.values() if operation.family == name
        )
        console.print(f"A = {FAMILIES[name].log_partition}", *signatures, sep="\n", soft_wrap=True)
        console.print("", _create_family_table([FAMILIES[name]]), _LEGEND)
    else:
        console.print("\n".join(_describe_operation(OPERATIONS[name])), soft_wrap=True)


_LEGEND = (
    "\nP log_prob, M mean, V variance, H entropy, K kl, named as bernoulli.kl_logits.\n"
    "(new) is SciPy's distribution classes, such as stats.Normal.\n"
    "Each family's log_partition is written in all five frameworks."
)


def _list_installed() -> list[str]:
    """Return the names of the installed frameworks and companion libraries."""
    backends = [backend for name, backend in BACKENDS.items() if is_installed(name)]
    return [
        name
        for backend in backends
        for name in (backend.name, *backend.find_installed_companions())
    ]


def _describe_operation(operation: Operation) -> list[str]:
    """Return lines with the definition, domain, regimes and subjects of `operation`."""
    lines = [f"{operation.signature} = {operation.definition}"]
    for argument in operation.arguments:
        shape = "a lower triangle" if argument.triangle else "a vector"
        prefix = f"{shape}, each " if argument.vector else ""
        constraint = argument.support.vector_constraint
        rule = f"; it must {constraint[0]}" if constraint else ""
        lines.append(f"  {argument.name}: {prefix}{argument.support.text}{rule}")
    regimes = dict.fromkeys(regime.name for regime in operation.regimes + operation.long_regimes)
    lines.append(f"regimes: {', '.join(regimes)}")
    for framework in BACKENDS:
        if subjects := get_subjects(framework, operation):
            lines += [f"{framework}:", *(f"  {subject.code}" for subject in subjects)]
    return lines


def _create_operation_table() -> Table:
    """Return the table of the operations that belong to no family."""
    columns = Column("operation", no_wrap=True), "definition", "in the libraries"
    table = Table(*columns, box=None, pad_edge=False)
    for operation in (operation for operation in OPERATIONS.values() if not operation.family):
        frameworks = [
            framework
            for framework in BACKENDS
            if any(subject.kind == "library" for subject in get_subjects(framework, operation))
        ]
        table.add_row(operation.signature, operation.definition, " ".join(frameworks) or "none")
    return table


def _create_family_table(families: Iterable[Family]) -> Table:
    """Return the table of the quantities that each library has for `families`."""
    libraries = [library for group in LIBRARIES.values() for library in group]
    headers = "family, form and arguments", *(library.name for library in libraries)
    columns = (Column(header, no_wrap=True) for header in headers)
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=True)

    def format_coverage(family: Family, form: Form) -> Iterable[str]:
        operations = [
            OPERATIONS[get_operation_name(family, quantity, form)] for quantity in QUANTITIES
        ]
        for library in libraries:
            pairs = zip("PMVHK", operations, strict=True)
            yield "".join(
                letter if any(library.create_bindings(operation)) else "·"
                for letter, operation in pairs
            )

    for family in families:
        natural = OPERATIONS[get_operation_name(family, "log_partition")].signature
        table.add_row(natural.replace(".log_partition", ": A"))
        for form in family.forms:
            arguments = "; ".join(filter(None, map(", ".join, (form.parameters, family.fixed))))
            label = f"_{form.suffix} " if form.suffix else ""
            table.add_row(f"  {label}({arguments})", *format_coverage(family, form))
    return table
