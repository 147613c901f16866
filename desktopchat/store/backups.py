"""Two copies of the database: one kept up to date, and one that lags by up to a day.

Only rows that have changed are copied, so a backup costs what was written since the last one.
"""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path

from desktopchat.core.errors import DamagedDatabase, StorageError, Unwritable
from desktopchat.store.connection import Connection, explaining
from desktopchat.store.database import Database
from desktopchat.store.migrations import is_current, migrate
from desktopchat.store.rows import CHAT_CONTENTS

# Newest first, each with the hours after which it is brought up to date.
_BACKUPS = {"latest.sqlite3": 0, "daily.sqlite3": 24}
_CHATS_A_STEP = 50
# The chats need the last of the disk more than their copies do.
_DISK_RESERVE = 200_000_000


def files_of(database: Path) -> list[Path]:
    return [database.with_name(database.name + suffix) for suffix in ("-wal", "-shm", "")]


def backup_paths(folder: Path) -> list[Path]:
    return [folder / name for name in _BACKUPS if (folder / name).is_file()]


def refresh(database: Database, folder: Path, keep_going: Callable[[], bool]) -> None:
    """Can be given up between steps, and goes on from there the next time."""

    def update(live: Connection, backup: Connection) -> None:
        hour = int(time.time() // 3600)
        if 0 <= hour - backup.value("PRAGMA user_version") < hours:
            return
        theirs, ours = (dict(each.query("SELECT id, revision FROM chats")) for each in (backup, live))
        changed = [chat_id for chat_id in ours | theirs if ours.get(chat_id) != theirs.get(chat_id)]
        if (settings := live.query("SELECT * FROM settings ORDER BY name")) != backup.query(
            "SELECT * FROM settings ORDER BY name"
        ):
            backup.put_rows("REPLACE", "settings", settings)
        for start in range(0, len(changed), _CHATS_A_STEP):
            if not keep_going() or not has_room():
                return
            _copy_chats(live, backup, changed[start : start + _CHATS_A_STEP])
        if hours and ours:
            backup.query(f"PRAGMA user_version = {hour}")

    def has_room() -> bool:
        return shutil.disk_usage(folder.parent).free > _DISK_RESERVE

    for name, hours in _BACKUPS.items():  # noqa: B007
        if keep_going() and has_room():
            _with_backup(database, folder / name, update)


def erase(database: Database, folder: Path, chat_ids: Collection[str], vacuum: Callable[[Connection], object]) -> None:
    """Brings these chats up to date in every backup, whatever its age, so that none keeps what was deleted."""

    def update(live: Connection, backup: Connection) -> None:
        _copy_chats(live, backup, chat_ids)
        vacuum(backup)

    for path in backup_paths(folder):
        try:
            _with_backup(database, path, update)
        except Unwritable:
            _discard(path)


def _with_backup(database: Database, path: Path, work: Callable[[Connection, Connection], None]) -> None:
    with database.connection() as live:
        with explaining(path):
            path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            with closing(Connection.for_writing(path, create=True)) as backup:
                if not is_current(backup):
                    migrate(backup)
                work(live, backup)
        except DamagedDatabase:
            # A backup is given up only once the database has proved sound.
            live.check()
            _discard(path)


def _discard(path: Path) -> None:
    try:
        for file in files_of(path):
            with suppress(FileNotFoundError):
                file.unlink()
    except OSError as error:
        raise StorageError(f"The backup {path} can be neither changed nor removed.") from error


def _copy_chats(live: Connection, backup: Connection, chat_ids: Collection[str]) -> None:
    # In this order, so that rows read before an erasure cannot be written after it.
    with backup.transaction(), live.transaction("DEFERRED"):
        for chat_id in chat_ids:
            backup.query("DELETE FROM chats WHERE id = ?", chat_id)
            backup.put_rows("INSERT", "chats", live.query("SELECT * FROM chats WHERE id = ?", chat_id))
            for table in CHAT_CONTENTS:
                statement = f"SELECT number, revision FROM {table} WHERE chat = ?"
                ours, theirs = (set(each.query(statement, chat_id)) for each in (live, backup))
                for number, _ in theirs - ours:
                    backup.query(f"DELETE FROM {table} WHERE number = ?", number)
                statement = f"SELECT * FROM {table} WHERE number = ?"
                if new := sorted(ours - theirs):
                    backup.put_rows("REPLACE", table, (live.query(statement, number)[0] for number, _ in new))
