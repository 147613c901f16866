"""Reads and writes chats, messages and their token traces."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

import msgspec

from desktopchat.core.chat import Chat, Message
from desktopchat.core.errors import AppError, StorageError
from desktopchat.core.tokens import Trace
from desktopchat.core.tree import MessageTree, WholeChat
from desktopchat.store.database import Database

_CHAT_COLUMNS = ("id", "title", "updated", "pinned", "folder")
_MESSAGE_COLUMNS = ("id", "parent", "role", "content")
_MESSAGE_NUMBER = "(SELECT number FROM messages WHERE chat = ? AND id = ?)"
_MERGE_PAGES = 200
# Not strict: SQLite stores a boolean as a number.
_CHAT_DECODER = msgspec.json.Decoder(Chat, strict=False)
_MESSAGE_DECODER = msgspec.json.Decoder(Message)
T = TypeVar("T")


class DamagedChat(StorageError):
    pass


class ChatSummary(NamedTuple):
    id: str
    title: str
    updated: float
    pinned: bool
    folder: str

    @classmethod
    def of(cls, chat: Chat) -> "ChatSummary":
        return cls(chat.id, chat.title, chat.updated, chat.pinned, chat.folder)


def _row(record: Chat | Message, columns: tuple[str, ...]) -> list[object]:
    """The columns' values, then everything else as JSON."""
    details = {field.name: getattr(record, field.name) for field in fields(record) if field.name not in columns}
    return [*(getattr(record, name) for name in columns), msgspec.json.encode(details).decode()]


def _record(row: Sequence[Any], columns: tuple[str, ...], decoder: msgspec.json.Decoder[T]) -> T:
    """The reverse of `_row`. The two JSON objects are joined as text, so that a long chat is decoded in one pass."""
    return decoder.decode(msgspec.json.encode(dict(zip(columns, row, strict=False))).decode()[:-1] + "," + row[-1][1:])


class ChatStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def summaries(self) -> list[ChatSummary]:
        """Newest first. The casts keep one damaged row from hiding the rest."""
        rows = self.database.query(
            "SELECT id, CAST(title AS BLOB), CAST(updated AS REAL), pinned, CAST(folder AS BLOB) "
            "FROM chats WHERE deleted = 0 ORDER BY updated DESC"
        )
        return [
            ChatSummary(chat_id, title.decode(errors="replace"), updated, bool(pinned), folder.decode(errors="replace"))
            for chat_id, title, updated, pinned, folder in rows
        ]

    def exists(self, chat_id: str) -> bool:
        return bool(self.database.query("SELECT 1 FROM chats WHERE id = ? AND NOT deleted", chat_id))

    def load(self, chat_id: str) -> tuple[Chat, MessageTree]:
        if not self.exists(chat_id):
            raise AppError(f"There is no chat with the id {chat_id}.")
        try:
            (row,) = self.database.query(
                "SELECT id, title, updated, pinned, folder, details FROM chats WHERE id = ?", chat_id
            )
            chat = _record(row, _CHAT_COLUMNS, _CHAT_DECODER)
            rows = self.database.query(
                "SELECT id, parent, role, content, details FROM messages WHERE chat = ? ORDER BY number", chat_id
            )
            tree = MessageTree(_record(row, _MESSAGE_COLUMNS, _MESSAGE_DECODER) for row in rows)
            if not tree.is_whole() or (chat.leaf is not None and chat.leaf not in tree):
                raise ValueError("a message is missing")
        except (msgspec.DecodeError, ValueError, TypeError, AppError) as error:
            reason = str(error).rstrip(".")[:200]
            raise DamagedChat(f"The chat {chat_id} is damaged and has been left as it is ({reason}).") from error
        return chat, tree

    def load_whole(self, chat_id: str, with_traces: bool = True) -> WholeChat:
        chat, tree = self.load(chat_id)
        replies = [message for message in tree if message.reply and with_traces]
        traces = {reply.id: trace for reply in replies if (trace := self.load_trace(chat_id, reply.id)).ids}
        return WholeChat(chat, list(tree), traces)

    def load_trace(self, chat_id: str, message_id: str) -> Trace:
        trace = Trace()
        statement = f"SELECT tokens FROM traces WHERE message = {_MESSAGE_NUMBER} ORDER BY number"
        try:
            for (packed,) in self.database.query(statement, chat_id, message_id):
                trace.extend(msgspec.msgpack.decode(zlib.decompress(packed), type=Trace))
        except (zlib.error, msgspec.DecodeError, TypeError) as error:
            raise DamagedChat(f"The stored tokens of a reply in the chat {chat_id} are damaged.") from error
        return trace

    def save_chat(self, chat: Chat) -> None:
        self.database.query(
            "INSERT INTO chats (id, title, updated, pinned, folder, details) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET title = excluded.title, updated = excluded.updated, "
            "pinned = excluded.pinned, folder = excluded.folder, details = excluded.details",
            *_row(chat, _CHAT_COLUMNS),
        )

    def save_message(self, chat_id: str, message: Message) -> None:
        self.database.query(
            "INSERT INTO messages (chat, id, parent, role, content, details) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (chat, id) DO UPDATE SET parent = excluded.parent, content = excluded.content, "
            "details = excluded.details, indexed = 0",
            chat_id,
            *_row(message, _MESSAGE_COLUMNS),
        )

    def save_whole(self, whole: WholeChat) -> None:
        with self.database.transaction():
            self.database.query("DELETE FROM chats WHERE id = ? AND deleted", whole.chat.id)
            self.save_chat(whole.chat)
            for message in whole.messages:
                self.save_message(whole.chat.id, message)
            for message_id, trace in whole.traces.items():
                self.append_trace(whole.chat.id, message_id, trace)

    def append_trace(self, chat_id: str, message_id: str, tokens: Trace) -> None:
        packed = zlib.compress(msgspec.msgpack.encode(tokens), 1)
        statement = f"INSERT INTO traces (message, tokens) VALUES ({_MESSAGE_NUMBER}, ?)"
        self.database.query(statement, chat_id, message_id, packed)

    def clear_trace(self, chat_id: str, message_id: str) -> None:
        self.database.query(f"DELETE FROM traces WHERE message = {_MESSAGE_NUMBER}", chat_id, message_id)

    def delete_message(self, chat_id: str, message_id: str) -> None:
        self.database.query("DELETE FROM messages WHERE chat = ? AND id = ?", chat_id, message_id)

    def set_deleted(self, chat_ids: list[str], deleted: bool) -> None:
        """Hides chats, or brings them back. They stay in the file until `purge`."""
        with self.database.transaction():
            for chat_id in chat_ids:
                self.database.query("UPDATE chats SET deleted = ? WHERE id = ?", deleted, chat_id)

    def deleted_ids(self) -> list[str]:
        return [chat_id for (chat_id,) in self.database.query("SELECT id FROM chats WHERE deleted = 1")]

    def purge(self, chat_ids: list[str]) -> None:
        """Removes every byte of deleted chats, in steps short enough not to hold up other writers."""
        for chat_id in chat_ids:
            self.database.query(
                "DELETE FROM messages WHERE chat = (SELECT id FROM chats WHERE id = ? AND deleted)", chat_id
            )
        # The index keeps deleted words until its segments are merged into one.
        connection, pages = self.database.connection, -_MERGE_PAGES
        while True:
            before = connection.total_changes
            self.database.query("INSERT INTO search (search, rank) VALUES ('merge', ?)", pages)
            if connection.total_changes - before < 2:
                break
            pages = _MERGE_PAGES
            time.sleep(0.002)
        # Last, so that a purge that was cut short is done again.
        for chat_id in chat_ids:
            self.database.query("DELETE FROM chats WHERE id = ? AND deleted", chat_id)
        self.database.query("PRAGMA wal_checkpoint(TRUNCATE)")
