"""The oracle's results on disk, shared by every subject, mode and environment."""

import contextlib
import functools
import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import cumulant.reference
from cumulant.reports.storage.files import write_atomically


def get_entry_path(*key: bytes) -> Path:
    """Return the path of the entry for `key` and the current source of the oracles."""
    directory = os.environ.get("CUMULANT_CACHE_DIR") or platformdirs.user_cache_dir("cumulant")
    digest = hashlib.sha256(b"\0".join((_compute_source_digest(), *key))).hexdigest()
    return Path(directory) / f"{digest[:32]}.npz"


def load_arrays(path: Path) -> dict[str, Any] | None:
    """Return the arrays at `path`, or None if the file is missing or fails its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                Path(name).stem: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
            }
    except Exception:  # zipfile raises a different type for each kind of corruption
        return None


def store_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` to `path`. A failed write is ignored, since it costs only time."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    with contextlib.suppress(OSError):
        write_atomically(path, buffer.getvalue(), is_durable=False)  # it has a checksum


@functools.cache
def _compute_source_digest() -> bytes:
    """Return a digest of all the source files that determine an entry."""
    sources = sorted(Path(cumulant.reference.__file__).parent.rglob("*.py"))
    sources += [Path(__file__).with_name(name) for name in ("table.py", "perturbations.py")]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()
