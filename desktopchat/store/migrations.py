"""The schema, as named steps. A released step is never edited: changes go in a new one."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from desktopchat.core.errors import StorageError
from desktopchat.store.connection import Connection

Migrations = Mapping[str, tuple[str | Callable[[Connection], None], ...]]


def _convert_version_1(connection: Connection) -> None:
    from desktopchat.store.version_1 import convert_tables

    convert_tables(connection)


MIGRATIONS: Migrations = {
    "chats-and-messages": (
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            updated REAL NOT NULL,
            pinned INTEGER NOT NULL,
            folder TEXT NOT NULL,
            deleted INTEGER NOT NULL DEFAULT 0,
            details TEXT NOT NULL
        )""",
        "CREATE INDEX chats_listing ON chats (deleted, updated, id, title, pinned, folder)",
        """CREATE TABLE messages (
            number INTEGER PRIMARY KEY,
            chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
            id TEXT NOT NULL,
            parent TEXT,
            role TEXT NOT NULL,
            indexed INTEGER NOT NULL DEFAULT 0,
            content TEXT NOT NULL,
            details TEXT NOT NULL,
            UNIQUE (chat, id)
        )""",
        "CREATE INDEX messages_unindexed ON messages (number) WHERE NOT indexed",
        """CREATE TABLE traces (
            number INTEGER PRIMARY KEY,
            message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
            tokens BLOB NOT NULL
        )""",
        "CREATE INDEX traces_by_message ON traces (message)",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
    "search": (
        "CREATE VIRTUAL TABLE search USING fts5 (words, tokenize = 'unicode61 remove_diacritics 2')",
        """CREATE TRIGGER messages_unindex AFTER DELETE ON messages BEGIN
            DELETE FROM search WHERE rowid = old.number;
        END""",
    ),
    # Each write marks its rows with a random `revision`, by which other processes and the backups see what changed.
    "parts-and-shared-prompts": (
        "DROP TRIGGER messages_unindex",
        "DROP INDEX chats_listing",
        "DROP INDEX messages_unindexed",
        "ALTER TABLE chats RENAME TO old_chats",
        "ALTER TABLE messages RENAME TO old_messages",
        "ALTER TABLE traces RENAME TO old_traces",
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            revision INTEGER NOT NULL,
            deleted REAL NOT NULL,
            title TEXT NOT NULL,
            updated REAL NOT NULL,
            pinned INTEGER NOT NULL,
            folder TEXT NOT NULL,
            details TEXT NOT NULL
        )""",
        "CREATE INDEX chats_listing ON chats (deleted, updated, id, title, pinned, folder)",
        """CREATE TABLE messages (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            chat TEXT NOT NULL,
            revision INTEGER NOT NULL,
            deleted REAL NOT NULL,
            indexed INTEGER NOT NULL,
            id TEXT NOT NULL,
            parent TEXT,
            role TEXT NOT NULL,
            parts TEXT NOT NULL,
            details TEXT NOT NULL,
            UNIQUE (chat, id)
        )""",
        "CREATE INDEX messages_unindexed ON messages (number) WHERE NOT indexed",
        "CREATE INDEX messages_deleted ON messages (deleted) WHERE deleted",
        """CREATE TRIGGER messages_unindex AFTER DELETE ON messages BEGIN
            DELETE FROM search WHERE rowid = old.number;
        END""",
        """CREATE TABLE segments (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            chat TEXT NOT NULL,
            revision INTEGER NOT NULL,
            parent INTEGER,
            source TEXT NOT NULL,
            tokens BLOB NOT NULL
        )""",
        "CREATE INDEX segments_by_parent ON segments (chat, parent)",
        # A reply's tokens, a row for each save. The first names the last segment of its prompt.
        """CREATE TABLE generated (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            chat TEXT NOT NULL,
            revision INTEGER NOT NULL,
            message TEXT NOT NULL,
            prompt INTEGER,
            tokens BLOB NOT NULL
        )""",
        "CREATE INDEX generated_by_message ON generated (chat, message)",
        # Chats and messages whose rows are gone, while other files may still hold them.
        "CREATE TABLE erasures (number INTEGER PRIMARY KEY AUTOINCREMENT, chat TEXT NOT NULL, subject TEXT NOT NULL)",
        _convert_version_1,
        "DROP TABLE old_traces",
        "DROP TABLE old_messages",
        "DROP TABLE old_chats",
    ),
}


def is_current(connection: Connection, migrations: Migrations = MIGRATIONS) -> bool:
    if not (applied := _applied(connection)) <= migrations.keys():
        raise StorageError(f"{connection.path} was written by a newer DesktopChat: update this one to open it.")
    return applied == migrations.keys()


def migrate(connection: Connection, migrations: Migrations = MIGRATIONS) -> None:
    """All of the steps that are missing, or none."""
    with connection.transaction():
        connection.query("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
        applied = _applied(connection)
        for name, steps in migrations.items():
            if name not in applied:
                for step in steps:
                    connection.query(step) if isinstance(step, str) else step(connection)
                connection.query("INSERT INTO migrations VALUES (?)", name)
    if applied:
        # Only gives back the room that the old tables took.
        with suppress(StorageError):
            connection.query("VACUUM")
            connection.query("PRAGMA wal_checkpoint(TRUNCATE)")


def _applied(connection: Connection) -> set[str]:
    if not connection.query("SELECT 1 FROM sqlite_master WHERE name = 'migrations'"):
        return set()
    return {name for (name,) in connection.query("SELECT name FROM migrations")}
