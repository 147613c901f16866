"""Full-text search of all messages."""

import re
from typing import NamedTuple

from desktopchat.store.database import Database

# These scripts put no spaces between words, so each character is indexed as one, and matched as a phrase.
_UNSPACED = re.compile("([\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff])")
_BATCH = 200
_MAX_HITS = 100
_CONTEXT_BEFORE = 20
_SNIPPET_LENGTH = 120


class Hit(NamedTuple):
    chat_id: str
    title: str
    # None where only the title matches.
    message_id: str | None
    snippet: str


def _words(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \1 ", text)


def update_index(database: Database) -> None:
    """Indexing waits until now, so that it costs a streaming reply nothing."""
    while database.query("SELECT 1 FROM messages WHERE NOT indexed LIMIT 1"):
        with database.transaction():
            for number, content in database.query(
                "SELECT number, CAST(content AS BLOB) FROM messages WHERE NOT indexed LIMIT ?", _BATCH
            ):
                words = _words(content.decode(errors="replace"))
                database.query("REPLACE INTO search (rowid, words) VALUES (?, ?)", number, words)
                database.query("UPDATE messages SET indexed = 1 WHERE number = ?", number)


def search(database: Database, text: str) -> list[Hit]:
    """Titles that hold all the words, then the newest messages that do. A word also matches as a prefix."""
    terms = text.replace("\0", " ").casefold().split()[:32]
    if not terms:
        return []
    update_index(database)
    titles = database.query("SELECT id, CAST(title AS BLOB) FROM chats WHERE deleted = 0 ORDER BY updated DESC")
    named = ((chat_id, title.decode(errors="replace")) for chat_id, title in titles)
    by_title = [
        Hit(chat_id, title, None, "") for chat_id, title in named if all(map(title.casefold().__contains__, terms))
    ]
    phrases = [
        _words(term).replace('"', '""') for term in text.replace("\0", " ").split()[:32] if re.search(r"[^\W_]", term)
    ]
    rows = phrases and database.query(
        "SELECT chats.id, CAST(title AS BLOB), messages.id, CAST(content AS BLOB) FROM search "
        "JOIN messages ON messages.number = search.rowid JOIN chats ON chats.id = messages.chat "
        "WHERE search MATCH ? AND NOT deleted ORDER BY search.rowid DESC LIMIT ?",
        " ".join(f'"{phrase}"*' for phrase in phrases),
        _MAX_HITS,
    )
    by_content = [
        Hit(chat_id, title.decode(errors="replace"), message_id, _snippet(content.decode(errors="replace"), terms[0]))
        for chat_id, title, message_id, content in rows
    ]
    found = {hit.chat_id for hit in by_content}
    return [hit for hit in by_title if hit.chat_id not in found][:_MAX_HITS] + by_content


def _snippet(content: str, term: str) -> str:
    match = re.search(re.escape(term), content, re.IGNORECASE)
    start = max(match.start() - _CONTEXT_BEFORE, 0) if match else 0
    return "…" * bool(start) + " ".join(content[start : start + _SNIPPET_LENGTH].split())
