"""The commands' output: the console, the results directory and exported documents."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from cumulant.reference.core.names import InputError
from cumulant.reports.analysis.comparison import AccuracyComparison
from cumulant.reports.export.ci import render_junit, render_markdown
from cumulant.reports.storage.files import write_atomically

_PROTECTED_HEADER = re.compile(rb'cumulant (baseline|witnesses)|"cumulant-results"')


def create_plain_console() -> Console:
    """Return a console that interprets no markup in users' text and wraps no line."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def require_writable_directory(directory: Path) -> None:
    """Create `directory`, and raise InputError unless a file can be written in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"cannot write results into {directory}: {error.strerror}") from None


def write_ci_reports(
    comparisons: Sequence[AccuracyComparison], junit: Path | None, markdown: Path | None
) -> None:
    """Write `comparisons` to the files `junit` and `markdown`, where those are given."""
    for path, render in ((junit, render_junit), (markdown, render_markdown)):
        if path:
            write_document(path, render(comparisons))


def write_document(path: Path, text: str) -> None:
    """Write `text` to `path`. Raise InputError if `path` is a baseline or a results file."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                if _PROTECTED_HEADER.search(file.read(64)):
                    raise InputError(f"{path} holds a baseline or results, and is not overwritten")
        content = text.encode(errors="replace")
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
