"""Replaces a damaged database with all that can be read from it, filled in from the backups."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from desktopchat.core.chat import Chat, ChatSummary, Message, is_title_from, title_from
from desktopchat.core.errors import DamagedDatabase
from desktopchat.core.parts import text_parts
from desktopchat.core.tree import ChatState
from desktopchat.core.units import counted
from desktopchat.paths import Folders
from desktopchat.store import rows, search, settings
from desktopchat.store.backups import backup_paths, files_of
from desktopchat.store.chats import ChatStore
from desktopchat.store.connection import Connection, explaining
from desktopchat.store.database import Database
from desktopchat.store.migrations import migrate
from desktopchat.store.salvage import Salvaged, salvage

_MOST_KEPT_ASIDE = 3
_JSON_TEXT = re.compile(r'"text":"((?:[^"\\]|\\.)*)')
# For each table, what raises or gives None for a row that cannot be used.
_READERS: dict[str, Callable[[Sequence[Any]], object]] = {
    "chats": lambda row: rows.decode_chat([row[0], *row[3:]]),
    "messages": lambda row: rows.decode_messages([row[5:]]),
    "segments": lambda row: rows.unpack(row[-1]),
    "generated": lambda row: rows.unpack(row[-1]),
    "settings": lambda row: settings.decode(*row),
}


@dataclass(frozen=True)
class Repair:
    chats: int
    messages: int
    chats_from_backup: int
    messages_from_backup: int
    # Those that are known to have existed.
    messages_lost: int
    chats_without_settings: int
    kept_in: Path | None

    def __str__(self) -> str:
        lead = "was damaged, and has been repaired" if self.kept_in else "was missing, and has been restored"
        found = f"{counted(self.chats, 'chat')} with {counted(self.messages, 'message')} came back"
        if self.chats_from_backup or self.messages_from_backup:
            copied = ((self.chats_from_backup, "chat"), (self.messages_from_backup, "message"))
            found += f" ({' and '.join(counted(*each) for each in copied if each[0])} from a backup)"
        sentences = [f"The chat database {lead}: {found}."]
        if self.messages_lost:
            sentences.append(f"At least {counted(self.messages_lost, 'message')} could not be read.")
        if self.chats_without_settings:
            sentences.append(f"The settings of {counted(self.chats_without_settings, 'chat')} were lost.")
        return " ".join(sentences + [f"The damaged file is kept in {self.kept_in}."] * bool(self.kept_in))


def repair(database: Database, folders: Folders, damage: DamagedDatabase) -> Repair | None:
    """None if another thread or process has just done it. Until the new file is whole, nothing is changed."""
    with database.replacing(), explaining(database.path):
        if damage.file_id != database.file_id():
            return None
        folders.damaged.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="repairing-", dir=folders.damaged) as scratch:
            with ExitStack() as stack:
                sources = []
                for number, path in enumerate([database.path, *backup_paths(folders.backups)]):
                    sources.append(salvage(path, Path(scratch, str(number))))
                    stack.callback(sources[-1].connection.close)
                target = stack.enter_context(closing(Connection.for_writing(Path(scratch, "new"), create=True)))
                migrate(target)
                with target.transaction():
                    report = _fill(target, sources[0], sources[1:])
            kept_in = _set_aside(database.path, folders.damaged)
            target.path.replace(database.path)
        # The oldest go, and with them whatever a repair that was killed has left.
        for folder in [*folders.damaged.glob("repairing-*"), *sorted(folders.damaged.glob("2*"))[:-_MOST_KEPT_ASIDE]]:
            shutil.rmtree(folder, ignore_errors=True)
        return replace(report, kept_in=kept_in)


def _set_aside(database: Path, damaged: Path) -> Path | None:
    if not (files := [file for file in files_of(database) if file.exists()]):
        return None
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=damaged))
    for file in files:
        file.rename(folder / file.name)
    return folder


def _is_readable(table: str, row: Sequence[Any]) -> bool:
    with suppress(DamagedDatabase):
        return _READERS[table](row) is not None
    return False


def _fill(target: Connection, damaged: Salvaged, backups: list[Salvaged]) -> Repair:
    erasures = damaged.connection.query("SELECT * FROM erasures")
    target.put_rows("INSERT", "erasures", erasures)
    erased = {subject for _, _, subject in erasures}

    def copy(source: Salvaged, table: str) -> int:
        def is_wanted(row: Sequence[Any]) -> bool:
            # A backup still holds what was being erased when the damage came.
            return (source is damaged or erased.isdisjoint(row[:6])) and _is_readable(table, row)

        return target.put_rows(
            "INSERT OR IGNORE", table, filter(is_wanted, source.connection.stream(f"SELECT * FROM {table}"))
        )

    for table in _READERS:
        copy(damaged, table)
    sound_chats = {chat_id for (chat_id,) in target.query("SELECT id FROM chats")}
    copied = {table: sum(copy(backup, table) for backup in backups) for table in _READERS}
    target.put_rows("INSERT OR IGNORE", "messages", map(_what_is_left_of, _unreadable_messages(damaged)))
    listing = damaged.listing | ChatStore(damaged.connection).summaries()
    known = listing.keys() | {chat_id for (chat_id,) in target.query("SELECT DISTINCT chat FROM messages")}
    rebuilt = sum(_rebuild_chat(target, chat_id, listing.get(chat_id)) for chat_id in known - sound_chats)
    target.query("UPDATE chats SET revision = ?", rows.new_revision())
    target.query("UPDATE messages SET indexed = 0")
    while not search.is_indexed(target):
        search.index_some(target)
    return Repair(
        chats=target.value("SELECT count(*) FROM chats WHERE NOT deleted"),
        messages=target.value("SELECT count(*) FROM messages WHERE NOT deleted"),
        chats_from_backup=copied["chats"],
        messages_from_backup=copied["messages"],
        messages_lost=len(damaged.message_keys - set(target.query("SELECT chat, id FROM messages"))),
        chats_without_settings=rebuilt,
        kept_in=None,
    )


def _unreadable_messages(source: Salvaged) -> list[Sequence[Any]]:
    return [row for row in source.connection.stream("SELECT * FROM messages") if not _is_readable("messages", row)]


def _what_is_left_of(row: Sequence[Any]) -> tuple[object, ...]:
    """A message whose row is damaged keeps its place, and as much of its text as can be found."""
    message_id, parent, role, parts, _ = row[5:]
    message = Message(role if role in ("system", "assistant") else "user", (), parent, message_id)
    try:
        message = replace(message, parts=rows.decode_parts(parts))
    except DamagedDatabase:
        text = "\n\n".join(_JSON_TEXT.findall(parts)).replace("\\n", "\n").replace('\\"', '"').replace("\0", "")
        message = replace(message, parts=text_parts(text))
    return (*row[:5], *rows.message_row(message))


def _rebuild_chat(target: Connection, chat_id: str, listed: ChatSummary | None) -> bool:
    """For a chat whose own row was lost. True if no backup had it either."""
    store = ChatStore(target)
    if is_new := store.revision_of(chat_id) is None:
        store.save(None, ChatState(Chat(chat_id)))
    stored = store.load(chat_id)
    assert stored
    state, tree = stored.state, stored.state.tree
    # A backup's row may be from before the latest turns.
    chat = replace(state.chat, leaf=tree.newest_leaf(state.chat.leaf))
    if listed:
        is_own = bool(listed.title) and not any(is_title_from(listed.title, message) for message in tree)
        is_named = chat.is_named if listed.title == chat.title else is_own
        chat = replace(chat, title=listed.title, updated=listed.updated, pinned=listed.pinned, folder=listed.folder)
        state = replace(state, chat=replace(chat, is_named=is_named), deleted=float(listed.is_deleted))
    else:
        state = replace(state, chat=replace(chat, title=chat.title or next(map(title_from, tree), "")))
    store.save(stored.state, state)
    return is_new
