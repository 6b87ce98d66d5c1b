"""Assembles a reproducer: a script that needs only the framework, and was seen to fail."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cumulant.harness.backends.base import Backend
from cumulant.reference.core.formats import FloatFormat

FINITENESS_ASSERTION = 'assert abs(actual) < inf, f"expected a finite number, got {actual}"'
# The modules that generated source may use besides the framework, by the name that it uses.
_AUXILIARY_IMPORTS = {
    "base64": "import base64",
    "copy": "import copy",
    "dataclasses": "import dataclasses",
    "zlib": "import zlib",
    "np": "import numpy as np",
}


def generate_assertion(
    actual: float, expected: float, tolerance: float, remainder: float = 0.0
) -> str:
    """Return a statement that asserts that the name `actual` is within `tolerance` of `expected`.

    `actual` is the failing value, and `remainder` the exact value minus the double `expected`.
    """

    def format_subtraction(number: float) -> str:
        return f"{'+' if number < 0 else '-'} {abs(number)!r}"

    error, short_tolerance = f"actual {format_subtraction(expected)}", f"{tolerance:.3g}"
    if math.isinf(expected):
        condition = f"actual == {expected}"
    elif abs(actual - expected) <= float(short_tolerance):  # a marginal failure needs every digit
        condition = f"abs({error} {format_subtraction(remainder)}) <= {tolerance!r}"
    else:
        condition = f"abs({error}) <= {short_tolerance}"
    return f'assert {condition}, f"expected {expected!r}, got {{actual}}"'


def confirm_reproducer(
    backend: Backend,
    dtype: FloatFormat,
    source: str,
    namespace: Mapping[str, Any],
    statements: Sequence[str],
    assertion: str,
    subject_import: Sequence[str] = (),
) -> str | None:
    """Return the whole script if `statements` run and `assertion` then fails, or else None.

    `source` defines the functions that `statements` call, and has been executed in `namespace`.
    `subject_import` has the lines that define the user's objects. The script begins with the
    settings of `backend` for `dtype`, which the caller must have applied.
    """
    text = "\n".join([source, *statements, assertion])
    imports = [line for name, line in _AUXILIARY_IMPORTS.items() if re.search(rf"\b{name}\.", text)]
    constants = [f'{x} = float("{x}")' for x in ("inf", "nan") if re.search(rf"\b{x}\b", text)]
    variables = dict(namespace)
    try:
        exec("\n".join([*imports, *constants, *statements]), variables)
    except Exception:
        return None
    try:
        exec(compile(assertion, "<reproducer>", "exec", optimize=0), variables)
    except AssertionError:
        imports += [
            x for x in backend.imports.splitlines() if x != "import scipy" or "scipy." in text
        ]
        if backend.name == "numpy" and '"bfloat16"' in text:
            imports.append("import ml_dtypes  # registers bfloat16 with NumPy")
        header = [*dict.fromkeys(imports), *subject_import, *backend.generate_setup(dtype)]
        check = [*constants, *statements, assertion]
        return "\n\n".join(["\n".join(header), source, "\n".join(check)]) + "\n"
    return None
