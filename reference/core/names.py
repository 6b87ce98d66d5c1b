"""Resolves names and paths as users type them."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """An argument, option or setting is invalid. The message names the cause."""


def resolve_name(kind: str, query: str, known: Iterable[str]) -> str:
    """Return the name in `known` that matches `query`, ignoring case, padding and dashes.

    Raises InputError, which describes the name as a `kind`, if there is no match.
    """
    names = list(known)
    if query in names:
        return str(query)
    by_normal_form = {_normalize_name(name): name for name in names}
    normal_form = _normalize_name(str(query))
    if normal_form in by_normal_form:
        return by_normal_form[normal_form]
    nearest = difflib.get_close_matches(normal_form, by_normal_form, n=1, cutoff=0.5)
    hint = f"Did you mean {by_normal_form[nearest[0]]!r}? " if nearest else ""
    # List the operations of the family that `query` names, or else one entry per family.
    prefix = normal_form.partition(".")[0] + "."
    listed = [name for name in names if name.startswith(prefix)] or dict.fromkeys(
        name.partition(".")[0] + ".*" if "." in name else name for name in names
    )
    raise InputError(f"unknown {kind} {query!r}. {hint}Known: {', '.join(listed)}")


def parse_path(text: str) -> Path:
    """Return `text` as a path with `~` expanded, or raise InputError if it is not a valid path."""
    if not text.strip():  # an unset shell variable must not select the working directory
        raise InputError("the path is empty")
    if "\0" in text:
        raise InputError(f"the path {text!r} contains a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"the home directory in the path {text!r} does not exist") from None


def _normalize_name(name: str) -> str:
    """Return `name` stripped, in lower case, and with underscores for dashes."""
    return name.strip().lower().replace("-", "_")
