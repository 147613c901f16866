"""All of the user's chats: which are open, which is shown, and what happens to them as wholes."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Signal

from desktopchat.core.chat import Chat, new_id
from desktopchat.core.errors import AppError
from desktopchat.core.units import counted
from desktopchat.store.chats import ChatStore, ChatSummary
from desktopchat.store.open_chat import OpenChat
from desktopchat.store.search import Hit, search, update_index
from desktopchat.viewmodels.chat_list import UNTITLED, ChatList
from desktopchat.viewmodels.conversation import Conversation
from desktopchat.viewmodels.services import Services
from desktopchat.viewmodels.undo import Deletion, UndoStack


class Shown(QObject):
    """The signals of whichever conversation is on show, so that widgets connect only once."""

    chat_changed = Signal()
    branch_changed = Signal()
    reply_changed = Signal()
    problem_changed = Signal()
    outlook_changed = Signal()


class Workspace(QObject):
    current_changed = Signal()
    # A sentence for the user, and whether it is an error.
    told = Signal(str, bool)
    reply_ended = Signal(object)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.services = services
        self.chats = ChatList(self)
        self.shown = Shown(self)
        self._store = services.store
        self._open: dict[str, Conversation] = {}
        self._searches = 0
        self._data_version = self._read_data_version()
        self.deletions = UndoStack(self)
        self.opening_problem = services.settings.last_failure
        self.chats.replace_all(self._store.summaries())
        self.chats.renamed.connect(lambda chat_id, title: self.change_chats([chat_id], title=title))
        for failed in (services.settings.failed, services.tasks.failed):
            failed.connect(self.complain)
        services.downloads.finished.connect(self.adopt_model)
        self.current = self._first_conversation()
        self.current.is_shown = True

    def start(self) -> None:
        """The work that can wait until the window is on screen."""
        if self.opening_problem:
            self.complain(self.opening_problem)
        self.services.library.rescan()
        self.current.outlook.refresh(may_load=True, delay_ms=0)
        deleted = self._store.deleted_ids()
        # Indexing can wait for the next start, so a failure there is not worth a word.
        self.services.tasks.run_with_store(
            lambda store: store.purge(deleted) if deleted else update_index(store.database),
            on_error=lambda _error: None,
        )

    @property
    def unsaved(self) -> list[Conversation]:
        return [conversation for conversation in self._open.values() if not conversation.save()]

    def is_busy(self, chat_id: str) -> bool:
        return chat_id in self._open and self._open[chat_id].is_busy

    def complain(self, problem: object) -> None:
        self.told.emit(str(problem), True)

    def new_chat(self) -> None:
        if not self.current.is_blank:
            self._show(self._create(self.current.chat.model))

    def open_chat(self, chat_id: str) -> bool:
        try:
            self._show(self._conversation(chat_id))
        except AppError as error:
            self.complain(error)
            return False
        return True

    def use_model(self, path: str) -> None:
        self.services.library.remember(path)
        self.current.choose_model(path)

    def open_model(self, path: str) -> None:
        """A file that was opened from outside gets a chat of its own."""
        if self.current.chat.model not in ("", path):
            self.new_chat()
        self.use_model(path)

    def adopt_model(self, path: str) -> None:
        self.services.library.rescan()
        if not self.current.chat.model:
            self.current.choose_model(path)
        else:
            self.told.emit(f"{self.services.library.name_of(path)} is ready: choose it at the top of a chat.", False)

    def change_chats(self, chat_ids: list[str], **fields: Any) -> None:
        try:
            for conversation in map(self._conversation, chat_ids):
                conversation.change(**fields)
                if not conversation.save() and conversation is not self.current:
                    self.complain(conversation.save_problem)
        except AppError as error:
            self.complain(error)
        self._release_unused()

    def duplicate(self, chat_id: str) -> None:
        def copy(store: ChatStore) -> Chat:
            whole = store.load_whole(chat_id)
            chat = replace(whole.chat, id=new_id(), title=f"{whole.chat.title or UNTITLED} (copy)", updated=time.time())
            store.save_whole(replace(whole, chat=chat))
            return chat

        self.current.save()
        self.services.tasks.run_with_store(copy, lambda chat: self.open_chat(chat.id))

    def delete(self, chat_ids: list[str]) -> None:
        shown = self.current.chat.id
        for conversation in filter(None, map(self._open.get, chat_ids)):
            conversation.close()
        if not self._set_deleted(chat_ids, True):
            return
        self.services.worker.stop_reading_ahead()
        if shown in chat_ids:
            others = (summary.id for summary in self.chats.newest_first())
            if not any(map(self.open_chat, others)):
                self._show(self._create(self.current.chat.model))
        for chat_id in chat_ids:
            self._release(chat_id)

        def undo() -> None:
            if self._set_deleted(chat_ids, False) and shown in chat_ids:
                self.open_chat(shown)

        purge = partial(self.services.tasks.run_with_store, lambda store: store.purge(chat_ids))
        self.deletions.push(Deletion(f"Deleted {counted(len(chat_ids), 'chat')}", undo, purge))

    def delete_message(self, message_id: str) -> None:
        if not self.current.is_busy:
            scrub = partial(self.services.tasks.run_with_store, lambda store: store.purge([]))
            undo = self.current.delete_message(message_id)
            self.deletions.push(Deletion("Deleted a message", undo, scrub, self.current.chat.id))

    def search(self, text: str) -> None:
        self._searches += 1
        number = self._searches

        def show(hits: list[Hit]) -> None:
            if number == self._searches:
                self.chats.show_hits(hits)

        if text.strip():
            self.services.tasks.run_with_store(lambda store: search(store.database, text), show)
        else:
            self.chats.show_hits(None)

    def reload(self) -> None:
        """Takes in what an import or the command line has written."""
        if (version := self._read_data_version()) == self._data_version:
            return
        self._data_version = version
        self._reload_list()
        chat = self.current.chat
        stored = self.chats.summaries.get(chat.id)
        if stored and stored.updated > chat.updated and not self.current.is_busy:
            self._show(self._conversation(chat.id, afresh=True))

    def close(self) -> None:
        for conversation in self._open.values():
            conversation.close()
        self.services.settings.change(last_chat=self.current.chat.id)

    def _read_data_version(self) -> int:
        return int(self._store.database.query("PRAGMA data_version")[0][0])

    def _reload_list(self) -> None:
        self.chats.replace_all(self._store.summaries())

    def _first_conversation(self) -> Conversation:
        preferences = self.services.settings.preferences
        for chat_id in (preferences.last_chat, *list(self.chats.summaries)[:1]):
            try:
                if chat_id in self.chats.summaries:
                    return self._conversation(chat_id)
            except AppError as error:
                self.opening_problem = str(error)
        return self._create("")

    def _create(self, model: str) -> Conversation:
        model = self.services.settings.preferences.last_model or model
        chat = Chat(model=model, system_prompt=self.services.settings.for_model(model).system_prompt)
        conversation = self._track(OpenChat(self._store, chat))
        conversation.save()
        return conversation

    def _conversation(self, chat_id: str, afresh: bool = False) -> Conversation:
        if chat_id in self._open and not afresh:
            return self._open[chat_id]
        stored = OpenChat(self._store, *self._store.load(chat_id))
        if not stored.chat.model and (model := self.services.settings.preferences.last_model):
            # An imported chat can be carried on at once.
            stored.change(model=model)
        self._release(chat_id)
        return self._track(stored)

    def _track(self, stored: OpenChat) -> Conversation:
        conversation = self._open[stored.chat.id] = Conversation(self.services, stored, self)
        conversation.chat_changed.connect(lambda: self.chats.put(ChatSummary.of(conversation.chat)))
        conversation.reply_ended.connect(self.reply_ended)
        for own, shared in (
            (conversation.chat_changed, self.shown.chat_changed),
            (conversation.branch_changed, self.shown.branch_changed),
            (conversation.reply_changed, self.shown.reply_changed),
            (conversation.problem_changed, self.shown.problem_changed),
            (conversation.outlook.changed, self.shown.outlook_changed),
        ):
            own.connect(lambda shared=shared: conversation.is_shown and shared.emit())
        self.chats.put(ChatSummary.of(stored.chat))
        return conversation

    def _show(self, conversation: Conversation) -> None:
        if conversation is self.current:
            return
        previous, self.current = self.current, conversation
        previous.is_shown, conversation.is_shown = False, True
        previous.outlook.rest()
        library = self.services.library
        # Browsing old chats does not swap one model for another; typing in them does.
        conversation.outlook.refresh(may_load=not library.loaded and not library.loading, delay_ms=50)
        self.services.settings.change(last_chat=conversation.chat.id)
        self.current_changed.emit()
        self._release_unused()

    def _release_unused(self) -> None:
        for chat_id, conversation in list(self._open.items()):
            needed = conversation is self.current or conversation.is_busy or self.deletions.needs(chat_id)
            if not needed and conversation.save():
                self._release(chat_id)

    def _release(self, chat_id: str) -> None:
        self.deletions.let_pass(needing=chat_id)
        if conversation := self._open.pop(chat_id, None):
            conversation.outlook.close()
            conversation.deleteLater()

    def _set_deleted(self, chat_ids: list[str], deleted: bool) -> bool:
        try:
            self._store.set_deleted(chat_ids, deleted)
        except AppError as error:
            self.complain(error)
            return False
        contexts = self.services.contexts
        if deleted:
            self.services.tasks.run(lambda: contexts.forget(chat_ids))
        else:
            contexts.allow(chat_ids)
        self._reload_list()
        return True
