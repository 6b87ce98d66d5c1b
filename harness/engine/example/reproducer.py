"""A script that shows a mismatch with nothing but the framework, and that was seen to fail."""

import re
from collections.abc import Sequence

from cumulant.harness.codegen.example import generate_tiled_source
from cumulant.harness.codegen.imports import generate_subject_import
from cumulant.harness.codegen.reproducer import confirm_reproducer, generate_assertion
from cumulant.harness.core.derivative import Arrays, Seeds
from cumulant.harness.engine.example.function import FlatFunction
from cumulant.harness.engine.example.mismatch import Mismatch

_MAX_ENTRIES = 1 << 22


def create_reproducer(
    function: FlatFunction,
    mismatch: Mismatch,
    seeds: Seeds,
    seed_shapes: Sequence[Sequence[tuple[int, ...]]] | None = None,
) -> str | None:
    """Return the script for `mismatch` of `function`, or None if it is too large or passes.

    `seed_shapes` has the shapes that `seeds` are repeated to, for a mismatch at the full size.
    """
    values, derivative, _ = mismatch.sample
    if mismatch.is_original or sum(array.size for array in values) > _MAX_ENTRIES:
        return None
    backend, program = function.backend, function.get_program(derivative)

    def generate_arrays(
        arrays: Arrays, dtypes: Sequence[str], shapes: Sequence[tuple[int, ...]]
    ) -> list[str]:
        triples = zip(arrays, dtypes, shapes or [array.shape for array in arrays], strict=True)
        return [generate_tiled_source(backend, *triple) for triple in triples]

    texts = generate_arrays(values, function.dtypes, mismatch.shapes)
    groups = zip(seeds, function.get_seed_dtypes(derivative), seed_shapes or ((), ()), strict=True)
    texts += [f"[{', '.join(generate_arrays(*group))}]" for group in groups if group[0]]
    lines = [f"{name} = {text}" for name, text in zip(program.parameters, texts, strict=True)]
    entry = f"result{list(mismatch.entry)}" if mismatch.entry else "result"
    call = f"{program.function_name}({', '.join(program.parameters)})"
    lines += [
        f"result = {call}[{mismatch.result_index}]",
        f"actual = {'0.0 if result is None else ' if derivative.order else ''}"
        + backend.generate_scalar(entry),
    ]
    assertion = generate_assertion(mismatch.actual, mismatch.expected, mismatch.tolerance)
    case = function.case
    assert case.subject.function
    subject_import = generate_subject_import(case.subject.function) + [
        f"# Define `{name}` here: it is the {type(value).__name__} of the example."
        for name, value in function.signature.constants.items()
        if re.search(rf"\b{name}\b", program.source)
    ]
    with case.enter_context():
        return confirm_reproducer(
            backend, case.dtype, program.source, program.namespace, lines, assertion, subject_import
        )
