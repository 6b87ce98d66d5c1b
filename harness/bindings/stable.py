"""Subjects for the drop-in functions of `cumulant.stable`."""

from cumulant.harness.bindings.binding import is_one_hot
from cumulant.harness.core.subjects import Subject
from cumulant.reference.core.operation import Operation
from cumulant.stable.core.functions import DropInFunctions

DROP_IN_NAMES = tuple(name for name in vars(DropInFunctions) if not name.startswith("_"))
OPERATION_NAMES = {name: name for name in DROP_IN_NAMES} | {
    "categorical_entropy": "categorical.entropy_logits",
    "categorical_kl": "categorical.kl_logits",
}
_NAMES_BY_OPERATION = {operation: name for name, operation in OPERATION_NAMES.items()}
_CLASS_INDICES = {"tensorflow": "tf.argmax(y, axis)", "mxnet": 'y.argmax(axis).astype("int32")'}


def create_stable_subjects(framework: str, operation: Operation) -> list[Subject]:
    """Return a subject for each form of the drop-in for `operation` in `framework`."""
    if not (name := _NAMES_BY_OPERATION.get(operation.name)):
        return []
    module = f"cumulant.stable.{framework}"
    call = f"from {module} import {name}; {name}"
    arguments = ", ".join(operation.argument_names) + (", axis" if operation.on_vectors else "")
    subjects = [Subject(f"{module}.{name}", "stable", operation, f"{call}({arguments})")]
    if name == "cross_entropy":
        code = f"{call}(z, {_CLASS_INDICES.get(framework, 'y.argmax(axis)')}, axis)"
        subject_name = f"{module}.{name} (class indices)"
        subjects.append(Subject(subject_name, "stable", operation, code, accepts=is_one_hot))
    return subjects
