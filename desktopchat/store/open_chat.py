"""A chat in use: changed in memory first, then committed. What a commit fails to save, the next one tries again."""

import time
from dataclasses import replace
from typing import Any

from desktopchat.core.chat import Chat, Message, Reply, Stop, title_from
from desktopchat.core.events import Finished, Started, Wrote
from desktopchat.core.tokens import Trace
from desktopchat.core.tree import MessageTree
from desktopchat.store.chats import ChatStore

SECONDS_BETWEEN_COMMITS = 0.8


class OpenChat:
    def __init__(self, store: ChatStore, chat: Chat, tree: MessageTree | None = None) -> None:
        """Without a tree, the chat is a new one."""
        self._store = store
        self.chat = chat
        self.tree = MessageTree() if tree is None else tree
        self._saved_chat = None if tree is None else chat
        self._changed: dict[str, None] = {}
        self._restarted: set[str] = set()
        self._new_tokens: dict[str, Trace] = {}
        self._committed_at = 0.0
        self._last_reply: str | None = None
        # The reply that is being written, and all of its tokens.
        self.live_id: str | None = None
        self.live_trace = Trace()

    @property
    def is_saved(self) -> bool:
        return self.chat is self._saved_chat and not self._changed

    @property
    def commit_is_due(self) -> bool:
        return time.monotonic() - self._committed_at >= SECONDS_BETWEEN_COMMITS

    def branch(self) -> list[Message]:
        return self.tree.branch(self.chat.leaf)

    def change(self, **fields: Any) -> None:
        self.chat = replace(self.chat, **fields)

    def put(self, message: Message) -> None:
        self.tree.put(message)
        self._changed[message.id] = None

    def add(self, message: Message) -> None:
        """Adds a message and shows its branch."""
        self.put(message)
        self.change(leaf=message.id, updated=time.time(), title=self.chat.title or title_from(message))

    def remove(self, message_id: str) -> None:
        """Takes out one message. What followed it now follows its parent."""
        parent = self.tree[message_id].parent
        for child in self.tree.children(message_id):
            self.put(replace(child, parent=parent))
        self.tree.remove(message_id)
        self._changed[message_id] = None
        self._new_tokens.pop(message_id, None)
        if self.chat.leaf == message_id:
            self.change(leaf=self.tree.newest_leaf(parent))

    def trace(self, message_id: str) -> Trace:
        if message_id == self.live_id:
            return self.live_trace
        trace = Trace() if message_id in self._restarted else self._store.load_trace(self.chat.id, message_id)
        trace.extend(self._new_tokens.get(message_id, Trace()))
        return trace

    def set_trace(self, message_id: str, trace: Trace) -> None:
        self._restarted.add(message_id)
        self._new_tokens[message_id] = Trace()
        self._new_tokens[message_id].extend(trace)

    def begin_reply(self, parent: str | None) -> None:
        message = Message("assistant", parent=parent, reply=Reply())
        self.add(message)
        self.resume_reply(message.id)

    def resume_reply(self, message_id: str) -> None:
        self.live_id, self.live_trace = message_id, Trace()

    def record(self, event: Started | Wrote | Finished) -> None:
        if self.live_id is None:
            # The same generation has gone on into another turn.
            self.begin_reply(self._last_reply)
        assert self.live_id
        message = self.tree[self.live_id]
        assert message.reply
        if isinstance(event, Started):
            self.live_trace = Trace()
            self.live_trace.extend(event.tokens)
            self.set_trace(message.id, event.tokens)
            self.put(replace(message, reply=event.reply))
        elif isinstance(event, Wrote):
            self.live_trace.extend(event.tokens)
            self._new_tokens.setdefault(message.id, Trace()).extend(event.tokens)
            ids = message.reply.token_ids + tuple(event.tokens.ids)
            reply = replace(message.reply, token_ids=ids, timings=event.timings)
            self.put(
                replace(message, content=event.content, reasoning=event.reasoning, speaker=event.speaker, reply=reply)
            )
        else:
            self.end_reply(event.stop)

    def end_reply(self, stop: Stop) -> None:
        if self.live_id:
            message = self.tree[self.live_id]
            assert message.reply
            self.put(replace(message, reply=replace(message.reply, stop=stop)))
            self._last_reply, self.live_id = self.live_id, None

    def commit(self) -> None:
        self._committed_at = time.monotonic()
        if self.is_saved:
            return
        store, chat_id = self._store, self.chat.id
        with store.database.transaction():
            if self.chat is not self._saved_chat:
                store.save_chat(self.chat)
            for message_id in self._changed:
                if message_id in self.tree:
                    store.save_message(chat_id, self.tree[message_id])
                else:
                    store.delete_message(chat_id, message_id)
            for message_id in self._restarted:
                store.clear_trace(chat_id, message_id)
            for message_id, tokens in self._new_tokens.items():
                store.append_trace(chat_id, message_id, tokens)
        self._saved_chat, self._changed, self._restarted, self._new_tokens = self.chat, {}, set(), {}
