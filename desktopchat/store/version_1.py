"""Reads what release 0.1.0 stored, in its database and in its JSON exports.

There, a message was one string, and each reply had a whole copy of its prompt that did not say which message a token
came from.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any

import msgspec

from desktopchat.core.chat import Chat, Message, is_title_from
from desktopchat.core.errors import AppError
from desktopchat.core.recording import ANY_MESSAGE, Recordings, RecordingsBuilder, SourceRun
from desktopchat.core.settings import Options, Preset
from desktopchat.core.tokens import Origin, Spelling, TokenProbabilities, Trace
from desktopchat.core.tree import WholeChat, reattach_strays
from desktopchat.store import rows
from desktopchat.store.connection import Connection
from desktopchat.store.recordings import RecordingStore
from desktopchat.store.settings import PREFERENCES

UNREADABLE = (msgspec.MsgspecError, zlib.error, AppError, ValueError, TypeError, KeyError, AttributeError)
_ORIGINS = {"system": Origin.SYSTEM, "user": Origin.USER, "assistant": Origin.EARLIER_REPLY}
_RUN = re.compile(rb"(.)\1*", re.DOTALL)
# How many texts back a run of tokens is looked for, and how much of the template its edge tokens may hold.
_LOOK_BACK, _EDGE_CHARACTERS = 8, 8


@dataclass
class _Trace:
    ids: list[int] = field(default_factory=list)
    origins: bytearray = field(default_factory=bytearray)
    spellings: dict[int, Spelling] = field(default_factory=dict)
    odds: list[TokenProbabilities | None] = field(default_factory=list)

    def converted(self) -> Trace:
        return Trace(self.ids, self.origins, self.spellings, self.odds)


def read_export(record: dict[str, Any]) -> WholeChat:
    messages = _with_first_kept([_message(message) for message in record["messages"]])
    traces = (
        (key, msgspec.json.decode(msgspec.json.encode(trace), type=_Trace).converted())
        for key, trace in record["traces"].items()
    )
    return WholeChat(_chat(record["chat"], messages), messages, _recordings(messages, traces))


def convert_tables(connection: Connection) -> None:
    """A row that cannot be read is carried over as it is, for a repair to find."""
    _convert_presets(connection)
    revision = rows.new_revision()
    chat_ids = connection.query("SELECT id FROM old_chats UNION SELECT chat FROM old_messages")
    for (chat_id,) in chat_ids:
        messages = _convert_messages(connection, chat_id, revision)
        statement = "SELECT deleted, id, title, updated, pinned, folder, details FROM old_chats WHERE id = ?"
        for deleted, *row in connection.query(statement, chat_id):
            try:
                columns = {"id": row[0], "title": row[1], "updated": row[2], "pinned": bool(row[3]), "folder": row[4]}
                row = list(rows.chat_row(_chat(msgspec.json.decode(row[5]) | columns, messages)))
            except UNREADABLE:
                row[5] = ""
            connection.put_rows("INSERT", "chats", [(row[0], revision, deleted, *row[1:])])
        traces = _stored_traces(connection, chat_id, [message.id for message in messages if message.reply])
        RecordingStore(connection, revision).save_all(chat_id, _recordings(messages, traces))


def _convert_presets(connection: Connection) -> None:
    """A preset was only a system prompt."""
    stored = connection.value("SELECT CAST(value AS BLOB) FROM settings WHERE name = ?", PREFERENCES)
    try:
        preferences = msgspec.json.decode(stored)
        preferences["presets"] = {name: Preset(text) for name, text in preferences.pop("system_presets").items()}
    except UNREADABLE:
        return
    connection.query("UPDATE settings SET value = ? WHERE name = ?", rows.as_json(preferences), PREFERENCES)


def _convert_messages(connection: Connection, chat_id: str, revision: int) -> list[Message]:
    found = connection.query(
        "SELECT number, indexed, id, parent, role, content, details FROM old_messages WHERE chat = ? ORDER BY number",
        chat_id,
    )
    messages, unreadable = [], set()
    for _, _, key, parent, role, content, details in found:
        try:
            columns = {"id": key, "parent": parent, "role": role, "content": content}
            messages.append(_message(msgspec.json.decode(details) | columns))
        except UNREADABLE:
            messages.append(Message.of(role if role in _ORIGINS else "user", str(content), parent=parent, id=key))
            unreadable.add(key)
    messages = _with_first_kept(messages)
    converted = []
    for (number, indexed, *_), message in zip(found, messages, strict=True):
        *columns_now, details = rows.message_row(message)
        converted.append(
            (
                number,
                chat_id,
                revision,
                0,
                indexed and not message.documents,
                *columns_now,
                "" if message.id in unreadable else details,
            )
        )
    connection.put_rows("INSERT", "messages", converted)
    return reattach_strays(messages)


def _stored_traces(connection: Connection, chat_id: str, message_ids: list[str]) -> Iterator[tuple[str, Trace]]:
    statement = (
        "SELECT tokens FROM old_traces WHERE message = (SELECT number FROM old_messages WHERE chat = ? AND id = ?) "
        "ORDER BY number"
    )
    for message_id in message_ids:
        trace = Trace()
        for (packed,) in connection.query(statement, chat_id, message_id):
            try:
                trace.extend(msgspec.msgpack.decode(zlib.decompress(packed), type=_Trace).converted())
            except UNREADABLE:
                break
        if trace.ids and trace.is_consistent():
            yield message_id, trace


def _chat(old: dict[str, Any], messages: list[Message]) -> Chat:
    options = {each.name: old[each.name] for each in fields(Options) if each.name in old}
    unsent = {"text": old.get("draft", ""), "documents": old.get("draft_attachments", [])}
    chat = msgspec.json.decode(msgspec.json.encode(old | {"options": options, "unsent": unsent}), type=Chat)
    return replace(chat, is_named=bool(chat.title) and not any(is_title_from(chat.title, each) for each in messages))


def _message(old: dict[str, Any]) -> Message:
    parts = [{"type": "document", **attachment} for attachment in old.get("attachments", ())]
    texts = {"reasoning": old.get("reasoning"), "text": old.get("content")}
    parts += [{"type": kind, "text": text} for kind, text in texts.items() if text]
    reply = old.get("reply") and old["reply"] | {"prefill_tokens": old["reply"].get("opening_tokens", 0)}
    # Encoding first refuses text that is not valid Unicode.
    return msgspec.json.decode(msgspec.json.encode(old | {"parts": parts, "reply": reply}), type=Message)


def _ancestors(message: Message, by_id: Mapping[str, Message]) -> Iterator[Message]:
    """Nearest first. Bounded, since damaged parents may form a loop."""
    for _ in by_id:
        if message.parent is None or message.parent not in by_id:
            return
        yield (message := by_id[message.parent])


def _with_first_kept(messages: list[Message]) -> list[Message]:
    by_id = {message.id: message for message in messages}

    def converted(message: Message) -> Message:
        if not (message.reply and message.reply.dropped_messages):
            return message
        branch = list(_ancestors(message, by_id))[::-1]
        kept = branch[message.reply.dropped_messages + any(each.role == "system" for each in branch[:1]) :]
        return replace(message, reply=replace(message.reply, first_kept=kept[0].id if kept else ""))

    return list(map(converted, messages))


def _recordings(messages: list[Message], traces: Iterable[tuple[str, Trace]]) -> Recordings:
    by_id, builder = {message.id: message for message in messages}, RecordingsBuilder()
    for message_id, trace in traces:
        if message_id not in by_id or not trace.is_consistent():
            raise ValueError("its tokens are inconsistent")
        builder.add(message_id, trace, _sources(trace, _ancestors(by_id[message_id], by_id)))
    return builder.recordings


def _sources(trace: Trace, ancestors: Iterable[Message]) -> list[SourceRun]:
    """Pairs the prompt's runs of tokens with the messages' texts, from the end, since the oldest may be left out."""
    origins = bytes(trace.origins[: trace.prompt_length])
    if Origin.USER not in origins:
        return [SourceRun(ANY_MESSAGE, len(origins))] if origins else []
    texts = (
        (message.id, _ORIGINS.get(message.role), text.strip())
        for message in ancestors
        for text in (message.full_text, message.reasoning)
        if text.strip()
    )
    near: list[tuple[str, Origin | None, str]] = []
    runs = []
    for run in reversed(list(_RUN.finditer(origins))):
        origin, source = origins[run.start()], ""
        if origin != Origin.TEMPLATE:
            near += islice(texts, _LOOK_BACK - len(near))
            written = trace.text(*run.span()).strip()
            # The system prompt is no message. Anything else that is not found may be any of them, changed.
            source = "" if origin == Origin.SYSTEM else ANY_MESSAGE
            for index, (message_id, its_origin, text) in enumerate(near):
                if its_origin == origin and 0 <= len(written) - len(text) <= _EDGE_CHARACTERS and text in written:
                    source, near = message_id, near[index + 1 :]
                    break
        runs.append(SourceRun(source, len(run[0])))
    return runs[::-1]
