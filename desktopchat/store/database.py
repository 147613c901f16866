"""The user's database, shared by this process's threads and with other processes."""

import math
import sqlite3
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from desktopchat.core.errors import DamagedDatabase, StorageError, Unwritable
from desktopchat.store.connection import Connection, explaining
from desktopchat.store.migrations import is_current, migrate

_SECONDS_FOR_LOCK = 120
_MOST_IDLE_CONNECTIONS = 2
_NO_LOCKS = "win32-none" if sys.platform == "win32" else "unix-none"


class Database:
    """Opens on first use. Where the file cannot be written, a copy in memory serves reads until it can."""

    def __init__(self, path: Path, backups: Path) -> None:
        self.path = path
        self._backups = backups
        self._changed = threading.Condition()
        self._opening = threading.RLock()
        self._idle: list[Connection] = []
        self._lent = 0
        self._is_being_replaced = False
        # Which file the connections are to. A repair, here or in another process, puts a new one at the path.
        self._file_id: int | None = None
        self._stand_in: tuple[str, Connection] | None = None
        self._versions: dict[Connection, int] = {}

    def file_id(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_ino
        return 0

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Everything read inside is of one moment."""
        with self.connection() as connection, connection.transaction("DEFERRED"):
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """All or nothing. Not to be nested, nor opened while reading."""
        with self.alone() as connection, connection.transaction():
            yield connection

    @contextmanager
    def alone(self) -> Iterator[Connection]:
        """A connection that no other writer disturbs, with no transaction."""
        while True:
            self._open(for_writing=True)
            with self._write_lock(_SECONDS_FOR_LOCK):
                if self._file_id == self.file_id() and not self._stand_in:
                    with self._borrowed() as connection:
                        yield connection
                    return

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        self._open(for_writing=False)
        with self._borrowed() as connection:
            yield connection

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Keeps every writer away, and closes this process's connections."""
        with self._write_lock(math.inf):
            try:
                with self._changed:
                    self._is_being_replaced = True
                    self._changed.wait_for(lambda: not self._lent)
                    self.close()
                yield
            finally:
                self._is_being_replaced = False

    def has_changed(self) -> bool:
        """Whether another connection may have written since this was last asked."""
        with self.connection() as connection:
            version = connection.value("PRAGMA data_version")
            before, self._versions[connection] = self._versions.get(connection), version
            return bool(before != version)

    def close(self) -> None:
        with self._changed:
            for connection in self._idle:
                connection.close()
            self._idle, self._versions, self._file_id = [], {}, None
            if self._stand_in:
                self._stand_in[1].close()
                self._stand_in = None

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        with self._changed:
            if self._is_being_replaced:
                raise DamagedDatabase("The chat database is being repaired.")
            self._lent += 1
            connection, opened_as = self._idle.pop() if self._idle else None, (self._file_id, self._stand_in)
        try:
            connection = connection or self._connect()
            yield connection
        except Unwritable:
            # A connection that has fallen back to reading stays so, and a new one may not open at all.
            self._file_id = None
            raise
        except DamagedDatabase as damage:
            damage.file_id = opened_as[0]
            raise
        finally:
            with self._changed:
                is_wanted = opened_as == (self._file_id, self._stand_in) and len(self._idle) < _MOST_IDLE_CONNECTIONS
                if connection and is_wanted:
                    self._idle.append(connection)
                elif connection:
                    self._versions.pop(connection, None)
                    connection.close()
                self._lent -= 1
                self._changed.notify_all()

    def _connect(self) -> Connection:
        return Connection(self.path, self._stand_in[0]) if self._stand_in else Connection.for_writing(self.path)

    def _open(self, for_writing: bool) -> None:
        def is_open() -> bool:
            return self._file_id == self.file_id() and not (for_writing and self._stand_in)

        if is_open():
            return
        if self._is_being_replaced:
            raise DamagedDatabase("The chat database is being repaired.")
        with self._opening:
            if is_open():
                return
            file_id, connection, stand_in = self.file_id(), None, None
            try:
                try:
                    connection = self._prepare()
                except Unwritable:
                    if for_writing:
                        raise
                    stand_in = self._copy_to_memory()
            except DamagedDatabase as damage:
                damage.file_id = file_id
                raise
            with self._changed:
                self.close()
                self._idle = [connection] if connection else []
                self._file_id, self._stand_in = file_id or self.file_id(), stand_in

    def _prepare(self) -> Connection:
        with suppress(Unwritable, DamagedDatabase):
            if self._is_ready():
                return Connection.for_writing(self.path)
        # Whoever is making, migrating or repairing it holds this, for as long as that takes.
        with self._write_lock(math.inf):
            if not self._has_content() and any(self._backups.glob("*.sqlite3")):
                raise DamagedDatabase(f"The chat database {self.path} is missing or empty.")
            is_ready = self._is_ready()
            connection = Connection.for_writing(self.path, create=True)
            try:
                if not is_ready:
                    migrate(connection)
            except BaseException:
                connection.close()
                raise
            return connection

    def _has_content(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def _is_ready(self) -> bool:
        if not self._has_content():
            return False
        # Read-only, so that a newer version's file is not even checkpointed.
        with closing(Connection.to_file(self.path, "mode=ro")) as reader:
            return is_current(reader)

    def _copy_to_memory(self) -> tuple[str, Connection]:
        uri = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
        copy = Connection(self.path, uri)
        if self._has_content():
            log = self.path.with_name(f"{self.path.name}-wal")
            # Reading a log takes an index of it, which only a connection without locks may keep in its own memory.
            options = f"mode=ro&vfs={_NO_LOCKS}" if log.is_file() and log.stat().st_size else "immutable=1"
            with closing(Connection.to_file(self.path, options)) as source, explaining(self.path):
                source.query("PRAGMA locking_mode = EXCLUSIVE")
                source.raw.backup(copy.raw)
        if not is_current(copy):
            migrate(copy)
        return uri, copy

    @contextmanager
    def _write_lock(self, seconds: float) -> Iterator[None]:
        """SQLite's lock on an empty file of its own, so that it still holds while the database is replaced."""
        path, deadline = self.path.with_suffix(".lock"), time.monotonic() + seconds
        with explaining(path):
            if not path.exists():
                path.touch(mode=0o600)
            lock = sqlite3.connect(path, timeout=0, isolation_level=None)
        with closing(lock):
            with explaining(path):
                while not _try_to_lock(lock):
                    if time.monotonic() > deadline:
                        raise StorageError("Another DesktopChat is keeping the chat database locked.")
                    time.sleep(0.002)
            yield


def _try_to_lock(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
