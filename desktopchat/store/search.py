"""Full-text search of all messages."""

import re
from typing import NamedTuple

from desktopchat.store.database import Database

# These scripts put no spaces between words, so each character is indexed as one, and matched as a phrase.
_UNSPACED = re.compile("([\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff])")
_BATCH = 200
_MAX_HITS = 100
_MAX_TERMS = 32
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
    if not (terms := text.replace("\0", " ").split()[:_MAX_TERMS]):
        return []
    update_index(database)
    by_content = _in_messages(database, terms)
    found, folded = {hit.chat_id for hit in by_content}, [term.casefold() for term in terms]
    rows = database.query("SELECT id, CAST(title AS BLOB) FROM chats WHERE deleted = 0 ORDER BY updated DESC")
    titles = ((chat_id, title.decode(errors="replace")) for chat_id, title in rows if chat_id not in found)
    by_title = [
        Hit(chat_id, title, None, "") for chat_id, title in titles if all(map(title.casefold().__contains__, folded))
    ]
    return by_title[:_MAX_HITS] + by_content


def _in_messages(database: Database, terms: list[str]) -> list[Hit]:
    # Quoted, so that no word is read as the query language's own.
    phrases = [_words(term).replace('"', '""') for term in terms if re.search(r"[^\W_]", term)]
    if not phrases:
        return []
    rows = database.query(
        "SELECT chats.id, CAST(title AS BLOB), messages.id, CAST(content AS BLOB) FROM search "
        "JOIN messages ON messages.number = search.rowid JOIN chats ON chats.id = messages.chat "
        "WHERE search MATCH ? AND NOT deleted ORDER BY search.rowid DESC LIMIT ?",
        " ".join(f'"{phrase}"*' for phrase in phrases),
        _MAX_HITS,
    )
    return [
        Hit(chat_id, title.decode(errors="replace"), message_id, _snippet(content.decode(errors="replace"), terms[0]))
        for chat_id, title, message_id, content in rows
    ]


def _snippet(content: str, term: str) -> str:
    match = re.search(re.escape(term), content, re.IGNORECASE)
    start = max(match.start() - _CONTEXT_BEFORE, 0) if match else 0
    return "…" * bool(start) + " ".join(content[start : start + _SNIPPET_LENGTH].split())
