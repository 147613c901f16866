"""The schema, as named steps. A released step is never edited: changes go in a new one."""

MIGRATIONS: dict[str, tuple[str, ...]] = {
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
}
