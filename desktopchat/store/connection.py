"""One connection to an SQLite file, whose failures are sentences."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from desktopchat.core.errors import DamagedDatabase, StorageError, Unwritable, explain

_BUSY_SECONDS = 10
_FULL = "The disk is full, so nothing can be saved until you free some space."


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0)
        if code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "Could not decode" in str(error):
            # Not its own words, which may quote a chat.
            raise DamagedDatabase(f"The chat database {path} is damaged.") from error
        if code & 0xFF == sqlite3.SQLITE_FULL or code == sqlite3.SQLITE_IOERR_SHMSIZE:
            raise Unwritable(_FULL) from error
        if code & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PERM):
            raise Unwritable(f"Nothing can be saved in {path.parent}: it is read-only or full ({error}).") from error
        raise StorageError(f"The chat database {path} cannot be used: {error}.") from error
    except UnicodeDecodeError as error:
        raise DamagedDatabase(f"The chat database {path} is damaged.") from error
    except OSError as error:
        raise Unwritable(f"Nothing can be saved in {path.parent}. {explain(error)}") from error


class Connection:
    """For one thread at a time."""

    def __init__(self, path: Path, uri: str) -> None:
        self.path = path
        with explaining(path):
            self.raw = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )

    @classmethod
    def to_file(cls, path: Path, options: str) -> Self:
        # Not as_uri, which makes a Windows share's server the host. SQLite refuses any host.
        name = quote(os.fsencode(path.absolute()))
        return cls(path, f"file:{name}?{options}")

    @classmethod
    def for_writing(cls, path: Path, create: bool = False) -> Self:
        if create and not path.exists():
            with explaining(path):
                # SQLite gives its journal files the same permissions.
                path.touch(mode=0o600)
        connection = cls.to_file(path, "mode=rw")
        try:
            connection._use_write_ahead_log()
            for pragma in ("synchronous = NORMAL", "secure_delete = ON"):
                connection.query(f"PRAGMA {pragma}")
        except StorageError:
            connection.close()
            raise
        return connection

    def _use_write_ahead_log(self) -> None:
        """Of two that switch a new file at once, SQLite refuses one without waiting."""
        deadline = time.monotonic() + _BUSY_SECONDS
        with explaining(self.path):
            while True:
                try:
                    self.raw.execute("PRAGMA journal_mode = WAL").fetchall()
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

    def close(self) -> None:
        self.raw.close()

    def query(self, statement: str, *parameters: object) -> list[Any]:
        with explaining(self.path):
            return self.raw.execute(statement, parameters).fetchall()

    def value(self, statement: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        return rows[0][0] if (rows := self.query(statement, *parameters)) else None

    def stream(self, statement: str, *parameters: object) -> Iterator[Any]:
        with explaining(self.path):
            yield from self.raw.execute(statement, parameters)

    def insert(self, statement: str, *parameters: object) -> int:
        """Returns the new row's number."""
        with explaining(self.path):
            return self.raw.execute(statement, parameters).lastrowid or 0

    def put_rows(self, verb: str, table: str, rows: Iterable[Sequence[object]]) -> int:
        """Whole rows, with INSERT OR IGNORE or REPLACE. Returns how many went in."""
        places = ", ".join("?" * len(self.query(f"PRAGMA table_info({table})")))
        with explaining(self.path):
            return self.raw.executemany(f"{verb} INTO {table} VALUES ({places})", rows).rowcount

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        self.query(f"BEGIN {kind}")
        try:
            yield
            self.query("COMMIT")
        finally:
            if self.raw.in_transaction:
                self.query("ROLLBACK")

    def check(self) -> None:
        """Reads the whole file, and raises DamagedDatabase if it is."""
        is_cut = self.path.stat().st_size % self.value("PRAGMA page_size")
        if is_cut or self.value("PRAGMA quick_check(1)") != "ok":
            raise DamagedDatabase(f"The chat database {self.path} is damaged.")
