"""The database, repaired by whoever first finds it damaged."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from desktopchat.core.errors import DamagedDatabase, StorageError
from desktopchat.paths import Folders
from desktopchat.store.connection import Connection
from desktopchat.store.database import Database

T = TypeVar("T")
_MOST_TRIES = 5
# A disk that keeps spoiling the file must not be rewritten for ever.
_MOST_REPAIRS = 3


class Storage:
    def __init__(
        self, folders: Folders, on_repair: Callable[[str], object], on_failure: Callable[[str], object]
    ) -> None:
        self.folders = folders
        self.database = Database(folders.database, folders.backups)
        self._on_repair = on_repair
        self._on_failure = on_failure
        self._repairs = 0

    def read(self, work: Callable[[Connection], T], waits: bool = True) -> T:
        """Unless it `waits`, damage raises DamagedDatabase, and is repaired in the background."""

        def read() -> T:
            with self.database.reading() as connection:
                return work(connection)

        if waits:
            return self.repairing(read)
        try:
            return read()
        except DamagedDatabase as damage:
            threading.Thread(target=self._repair_unwatched, args=[damage], name="repair", daemon=True).start()
            raise DamagedDatabase("The chat database is damaged, and is being repaired…") from damage

    def write(self, work: Callable[[Connection], T]) -> T:
        def write() -> T:
            with self.database.writing() as connection:
                return work(connection)

        return self.repairing(write)

    def repairing(self, work: Callable[[], T]) -> T:
        # More than once, since each other thread that met the same damage holds the database while it looks.
        for _ in range(_MOST_TRIES):
            try:
                return work()
            except DamagedDatabase as damage:
                self._repair(damage)
        return work()

    def check(self) -> None:
        """Finds damage in pages that nothing has needed yet."""
        with suppress(OSError):
            self.read(Connection.check)

    def _repair(self, damage: DamagedDatabase) -> None:
        from desktopchat.store.repair import repair

        if self._repairs >= _MOST_REPAIRS:
            raise StorageError(f"{self.folders.database} keeps being damaged: the disk may be failing.") from damage
        try:
            report = repair(self.database, self.folders, damage)
        except StorageError as error:
            raise StorageError(f"The chat database is damaged, and could not be repaired. {error}") from error
        if report:
            self._repairs += 1
            self._on_repair(str(report))

    def _repair_unwatched(self, damage: DamagedDatabase) -> None:
        try:
            self._repair(damage)
        except StorageError as error:
            self._on_failure(str(error))
