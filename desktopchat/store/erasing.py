"""After a deleted chat's or message's rows are gone, removes what other pages and files still hold of it."""

import mmap
import shutil
import time
from contextlib import suppress
from pathlib import Path

from desktopchat.core.errors import StorageError, Unwritable
from desktopchat.paths import Folders
from desktopchat.store import backups, search
from desktopchat.store.connection import Connection, explaining
from desktopchat.store.database import Database

# Rewriting a larger file for every deletion would hold up saving for seconds.
_LARGEST_REWRITTEN = 100_000_000


def finish_erasures(database: Database, folders: Folders) -> None:
    with database.reading() as connection:
        erasures = connection.query("SELECT number, chat, subject FROM erasures ORDER BY number")
    if not erasures:
        return
    is_first = True
    while True:
        with database.writing() as connection:
            if not search.merge_some(connection, is_first):
                break
        is_first = False
        # Gives other writers their turn.
        time.sleep(0.003)
    backups.erase(database, folders.backups, {chat_id for _, chat_id, _ in erasures}, _rewrite)
    with explaining(folders.database):
        for folder in folders.damaged.glob("*"):
            if any(_mentions(file, [subject for _, _, subject in erasures]) for file in folder.iterdir()):
                shutil.rmtree(folder)
    with database.alone() as connection:
        _rewrite(connection)
        # Last, so that an erasure that was cut short is done again.
        connection.query("DELETE FROM erasures WHERE number <= ?", erasures[-1][0])


def _rewrite(connection: Connection) -> None:
    """SQLite zeroes what is deleted, but not the stale copies that moving rows between pages can leave."""
    if connection.path.stat().st_size <= _LARGEST_REWRITTEN:
        with suppress(Unwritable):
            connection.query("VACUUM")
    if connection.value("PRAGMA wal_checkpoint(TRUNCATE)"):
        raise StorageError("Another program is reading the chat database, so the deletion will be finished later.")


def _mentions(path: Path, ids: list[str]) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(each.encode()) >= 0 for each in ids)
