"""The size limit and the format check that apply to every file that Cumulant reads."""

from pathlib import Path

MIB = 1 << 20


class ResultsError(ValueError):
    """A results, baseline or speed file cannot be used. The message names the file."""


def read_text(path: Path, max_bytes: int) -> str:
    """Return the UTF-8 text of `path`, without a byte order mark and with "\\n" line endings.

    Raise ResultsError if the file is unreadable, is not UTF-8, or exceeds `max_bytes`.
    """
    try:
        # A pipe or a device reports size 0, so the read is bounded too.
        if path.stat().st_size <= max_bytes:
            with path.open(encoding="utf-8-sig") as file:
                if len(text := file.read(max_bytes + 1)) <= max_bytes:
                    return text
    except OSError as error:
        raise ResultsError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ResultsError(f"{path}, byte {error.start}: it is not UTF-8 text") from None
    raise ResultsError(f"{path} is larger than the size limit of {max_bytes // MIB:,} MiB")


def check_format_version(location: str | Path, actual: object, expected: int) -> None:
    """Raise ResultsError unless the format version `actual`, read at `location`, is `expected`."""
    if actual != expected:
        raise ResultsError(
            f"{location} has format version {actual}, and this Cumulant reads version {expected}. "
            f"Upgrade Cumulant"
        )
