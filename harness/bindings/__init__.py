"""Each library's public functions, adapted to the definitions of the operations."""

from cumulant.harness.backends import BACKENDS
from cumulant.harness.bindings import jax, mxnet, numpy, tensorflow, torch
from cumulant.harness.bindings.binding import Binding
from cumulant.harness.bindings.distributions import create_distribution_bindings
from cumulant.harness.bindings.stable import create_stable_subjects
from cumulant.harness.bindings.textbook import (
    create_textbook_subjects,
    find_called_names,
    generate_log_partition,
)
from cumulant.harness.core.subjects import Subject
from cumulant.reference import OPERATIONS
from cumulant.reference.core.operation import Operation

_TABLES = {
    "numpy": numpy.BINDINGS,
    "torch": torch.BINDINGS,
    "jax": jax.BINDINGS,
    "tensorflow": tensorflow.BINDINGS,
    "mxnet": mxnet.BINDINGS,
}


def get_subjects(framework: str, operation: Operation) -> list[Subject]:
    """Return the functions, textbook formulas and drop-in of `framework` for `operation`."""
    if operation.is_log_partition:
        bindings = _compose_log_partition(framework, operation.definition)
    elif operation.family:
        bindings = create_distribution_bindings(framework, operation)
        bindings += _get_table_bindings(framework, operation.name)
    else:
        bindings = _get_table_bindings(framework, operation.name)
    library = [binding.create_subject(operation) for binding in bindings]
    textbook = create_textbook_subjects(BACKENDS[framework], operation)
    return library + textbook + create_stable_subjects(framework, operation)


def _get_table_bindings(framework: str, operation: str) -> list[Binding]:
    """Return the entries for `operation` in the table of `framework`."""
    entries = _TABLES[framework].get(operation, [])
    return [Binding(entry) if isinstance(entry, str) else entry for entry in entries]


def _compose_log_partition(framework: str, formula: str) -> list[Binding]:
    """Return the log-partition `formula` built on functions of `framework`, if it has them all."""
    backend = BACKENDS[framework]
    called = {
        name: _get_table_bindings(framework, name)
        for name in find_called_names(formula)
        if name in OPERATIONS and name not in backend.vocabulary
    }
    if not called or not all(called.values()):
        return []
    names = (bindings[0].create_subject(OPERATIONS[name]).name for name, bindings in called.items())
    library_code = {name: bindings[0].code for name, bindings in called.items()}
    code = generate_log_partition(backend, formula, library_code)
    return [Binding(code, name=" of ".join(names))]
