"""Stores the results of finished chunks in SQLite, so that an interrupted run can resume.

Keys and values are MessagePack. Each row has a checksum, because SQLite does not detect a changed
value. A damaged checkpoint is discarded.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import msgpack

from cumulant.reference.core.names import InputError


class Checkpoint:
    """A persistent mapping for the run named `run_key`, in `directory`. One process may open it."""

    def __init__(self, directory: Path, run_key: str) -> None:
        name = hashlib.sha256(run_key.encode()).hexdigest()[:16]
        self.path = directory / f".checkpoint-{name}"
        self._row_ids: dict[bytes, Any] = {}
        try:
            directory.mkdir(parents=True, exist_ok=True)
            if not self._open_database():
                self.close_database(keep=False)
                self._open_database()
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot write into {directory}: {error}") from None

    def __len__(self) -> int:
        return len(self._row_ids)

    def __contains__(self, key: Any) -> bool:
        return msgpack.encode(key) in self._row_ids

    def read_value(self, key: Any, value_type: Any) -> Any:
        """Return the value stored for `key`, decoded as `value_type`."""
        row_id = self._row_ids[msgpack.encode(key)]
        (value,) = self._execute_sql("SELECT value FROM records WHERE rowid = ?", row_id).fetchone()
        return msgpack.decode(value, type=value_type)

    def iterate_keys(self, key_type: Any) -> Iterator[Any]:
        """Yield the stored keys in the order of insertion, decoded as `key_type`."""
        return (msgpack.decode(key, type=key_type) for key in list(self._row_ids))

    def write_value(self, key: Any, value: Any) -> None:
        """Store `value` for `key`."""
        key, value = msgpack.encode(key), msgpack.encode(value)
        statement = "INSERT INTO records VALUES (?, ?, ?)"
        self._row_ids[key] = self._execute_sql(
            statement, key, value, zlib.crc32(key + value)
        ).lastrowid

    def delete_records(self) -> None:
        """Delete every record."""
        self._execute_sql("DELETE FROM records")
        self._row_ids.clear()

    def close_database(self, *, keep: bool) -> None:
        """Release the file, and delete it unless `keep` is true."""
        self._database.close()
        if not keep:
            self.path.unlink(missing_ok=True)

    def _open_database(self) -> bool:
        """Lock the file and index its records. Return False if it is damaged."""
        self._database = database = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        try:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE; "
                "CREATE TABLE IF NOT EXISTS records (key, value, checksum); COMMIT"
            )
            if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                return False
            row_ids = {}
            query = "SELECT rowid, key, value, checksum FROM records"
            for row_id, key, value, checksum in database.execute(query):
                if zlib.crc32(key + value) != checksum:
                    return False
                row_ids[key] = row_id
        except (sqlite3.DatabaseError, TypeError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                return False
            database.close()
            raise InputError(f"the same run is already in progress in {self.path.parent}") from None
        self._row_ids = row_ids
        return True

    def _execute_sql(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        """Return the cursor of `statement` with `parameters`, or raise InputError."""
        try:
            return self._database.execute(statement, parameters)
        except sqlite3.Error as error:
            raise InputError(f"cannot write {self.path}: {error}") from None
