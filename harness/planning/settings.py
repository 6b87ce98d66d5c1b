"""Reads `[tool.cumulant]` in the nearest pyproject.toml: the defaults of options and arguments."""

import functools
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cumulant.harness.backends import find_device, find_framework
from cumulant.harness.core.modes import find_mode
from cumulant.harness.core.profiles import find_profile
from cumulant.reference.core.formats import find_format
from cumulant.reference.core.names import InputError, parse_path, resolve_name
from cumulant.reference.core.operation import MAX_ORDER
from cumulant.reference.operations import expand_operation_names
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import DEFAULT_OUTPUT_DIRECTORY

MAX_FILE_BYTES = 4 << 20
_COLLECTIONS = (list, tuple, set, frozenset)


class Settings(msgspec.Struct, frozen=True):
    """The values of `[tool.cumulant]`. `root`, the project directory, is not a setting."""

    root: Path
    framework: tuple[str, ...] = ()
    operation: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()
    mode: tuple[str, ...] = ()
    order: int | None = None
    profile: str = "default"
    device: str = "cpu"
    allow: str | None = None
    baseline: Path | None = None
    out: Path = DEFAULT_OUTPUT_DIRECTORY
    jobs: int | None = None
    timeout: float | None = None

    def apply_overrides(self, **options: Any) -> "Settings":
        """Return a copy in which each of `options` that is not None or empty replaces a setting."""
        changes = {
            key: resolve_names(key, value) if key in _NAME_RESOLVERS else value
            for key, value in options.items()
            if value is not None and (not isinstance(value, _COLLECTIONS) or value)
        }
        return msgspec.structs.replace(self, **changes)


def get_allowed_verdicts(allow: str | None) -> frozenset[Verdict]:
    """Return the verdicts that pass under the setting `allow`."""
    extra = [Verdict(resolve_name("verdict to allow", allow, ["imprecise"]))] if allow else []
    return frozenset([Verdict.ACCURATE, *extra])


def resolve_names(setting: str, values: Any) -> tuple[str, ...]:
    """Return the distinct canonical names in `values` for the list-valued `setting`.

    `values` is one item or a collection of items. An item is a string of comma-separated names, or
    a dtype object.
    """
    items = []
    for value in values if isinstance(values, _COLLECTIONS) else [values]:
        # A blank string is looked up, and so rejected: it must not select everything.
        items += (isinstance(value, str) and value.replace(",", " ").split()) or [value]
    names = tuple(dict.fromkeys(map(_NAME_RESOLVERS[setting], items)))
    return expand_operation_names(names) if setting == "operation" else names


_NAME_RESOLVERS: dict[str, Callable[[Any], str]] = {
    "framework": find_framework,
    "operation": str,
    "dtype": lambda dtype: find_format(dtype).name,
    "mode": find_mode,
}
_STRING_VALIDATORS: dict[str, Callable[[str], object]] = {
    "profile": find_profile,
    "device": find_device,
    "allow": get_allowed_verdicts,
}
_NUMBER_TYPES: dict[str, Any] = {
    "order": Annotated[int, msgspec.Meta(ge=0, le=MAX_ORDER)],
    "jobs": Annotated[int, msgspec.Meta(ge=1)],
    "timeout": Annotated[float, msgspec.Meta(gt=0)],
}
_parse_toml = functools.lru_cache(maxsize=4)(tomllib.loads)  # every audit reads the settings


def load_settings(start: Path | None = None) -> Settings:
    """Return the settings of the first pyproject.toml in the directory `start` or above it."""
    start = start or Path.cwd()
    paths = (directory / "pyproject.toml" for directory in (start, *start.parents))
    if not (path := next((path for path in paths if path.is_file()), None)):
        return Settings(start)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it exceeds the size limit of {MAX_FILE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        table = _get_table(_get_table(_parse_toml(text), "tool"), "cumulant")
    except RecursionError:
        raise InputError(f"{path} cannot be read: its values are nested too deeply") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} cannot be read: save it as UTF-8 ({error})") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        try:
            setting = resolve_name("setting", key, Settings.__struct_fields__[1:])
            if setting in values:
                raise InputError(f"{setting} is set twice")
            values[setting] = _convert_value(setting, value, path.parent)
        except (InputError, msgspec.ValidationError) as error:
            location = f"{path}, line {_find_line_number(text, key)}"
            raise InputError(f"{location}: {key} in [tool.cumulant]: {error}") from None
    return Settings(path.parent, **values)


def _get_table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the table `name` of `parent`, merged over every letter case of its key."""
    merged: dict[str, Any] = {}
    for key, table in parent.items():
        if key.lower() != name:
            continue
        if not isinstance(table, dict):
            kind = type(table).__name__
            raise InputError(f"{key} must be a table, as in [tool.cumulant], not of type {kind}")
        if duplicates := merged.keys() & table.keys():
            raise InputError(f"{name}.{min(duplicates)} is set twice, in different letter cases")
        merged |= table
    return merged


def _convert_value(setting: str, value: Any, root: Path) -> Any:
    """Return the validated `value` of `setting`. A path is relative to `root`."""
    if setting in _NAME_RESOLVERS:
        names = msgspec.convert([value] if isinstance(value, str) else value, list[str])
        return resolve_names(setting, names or [""])
    if setting in _NUMBER_TYPES:
        return msgspec.convert(value, _NUMBER_TYPES[setting], strict=False)
    text = msgspec.convert(value, Annotated[str, msgspec.Meta(min_length=1)])
    if setting in _STRING_VALIDATORS:
        _STRING_VALIDATORS[setting](text)
        return text
    return root / parse_path(text)


def _find_line_number(text: str, key: str) -> int:
    """Return the number of the line of `text` that sets `key`, which tomllib does not record."""
    table = re.search(r"(?im)^[^#\n]*\b(tool\W+cumulant|cumulant\s*[.=](?!\s*\"))", text)
    start = table.start() if table else 0
    match = re.compile(rf"(?m)^[^#\n]*?\b{re.escape(key)}[\"']?\s*[=.\]]").search(text, start)
    return text.count("\n", 0, match.end() if match else start) + 1
