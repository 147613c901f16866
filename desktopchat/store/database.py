"""One connection to the user's database. Each thread opens its own."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from desktopchat.core.errors import StorageError, explain
from desktopchat.store.migrations import MIGRATIONS

_BUSY_SECONDS = 10


class Database:
    def __init__(self, path: Path, migrations: Mapping[str, Sequence[str]] = MIGRATIONS) -> None:
        self.path = path
        with self._explaining():
            if not path.exists():
                # SQLite gives its journal files the same permissions.
                path.touch(mode=0o600)
            # Read-only, so that a newer version's file is not even checkpointed.
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as reader:
                applied = _applied(reader)
            if not applied <= migrations.keys():
                raise StorageError(f"{path} was written by a newer DesktopChat: update this one to open it.")
            self.connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
            for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON", "secure_delete = ON"):
                self.connection.execute(f"PRAGMA {pragma}")
        if applied != migrations.keys():
            self._migrate(migrations)

    def close(self) -> None:
        self.connection.close()

    def query(self, statement: str, *parameters: object) -> list[Any]:
        with self._explaining():
            return self.connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One that is opened inside another joins it."""
        if self.connection.in_transaction:
            yield
            return
        with self._explaining(), self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            yield

    def _migrate(self, migrations: Mapping[str, Sequence[str]]) -> None:
        with self.transaction():
            self.query("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
            # Read again: another process may have migrated meanwhile.
            applied = _applied(self.connection)
            for name, statements in migrations.items():
                if name not in applied:
                    for statement in statements:
                        self.query(statement)
                    self.query("INSERT INTO migrations VALUES (?)", name)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF == sqlite3.SQLITE_FULL or code == sqlite3.SQLITE_IOERR_SHMSIZE:
                raise StorageError("The disk is full, so nothing can be saved until you free some space.") from error
            raise StorageError(f"The chat database {self.path} cannot be used: {error}.") from error
        except OSError as error:
            raise StorageError(explain(error)) from error


def _applied(connection: sqlite3.Connection) -> set[str]:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchone():
        return set()
    return {name for (name,) in connection.execute("SELECT name FROM migrations")}
