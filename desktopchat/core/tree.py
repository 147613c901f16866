from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from desktopchat.core.chat import Chat, Message
from desktopchat.core.tokens import Trace


class MessageTree:
    """A chat's messages, linked by parent. Edits and retries are siblings, oldest first."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._messages: dict[str, Message] = {}
        self._children: dict[str | None, list[str]] = {}
        for message in messages:
            self.put(message)

    def __getitem__(self, message_id: str) -> Message:
        return self._messages[message_id]

    def __contains__(self, message_id: object) -> bool:
        return message_id in self._messages

    def __iter__(self) -> Iterator[Message]:
        return iter(self._messages.values())

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        """Adds a message, or replaces the one with its id."""
        old = self._messages.get(message.id)
        self._messages[message.id] = message
        if old and old.parent != message.parent:
            self._children[old.parent].remove(old.id)
        if not old or old.parent != message.parent:
            self._children.setdefault(message.parent, []).append(message.id)

    def remove(self, message_id: str) -> None:
        self._children[self._messages.pop(message_id).parent].remove(message_id)

    def children(self, parent: str | None) -> list[Message]:
        return [self._messages[child] for child in self._children.get(parent, ())]

    def sibling_ids(self, message_id: str) -> list[str]:
        """A message's versions, itself among them. One that has been removed is alone."""
        return self._children[self[message_id].parent] if message_id in self else [message_id]

    def branch(self, leaf: str | None) -> list[Message]:
        """The messages from the first one down to `leaf`."""
        messages = []
        while leaf is not None:
            messages.append(self._messages[leaf])
            leaf = messages[-1].parent
        return messages[::-1]

    def newest_leaf(self, below: str | None) -> str | None:
        while children := self._children.get(below):
            below = children[-1]
        return below

    def is_whole(self) -> bool:
        """Whether every message descends from the start: no missing parent, and no cycle."""
        reached, waiting = 0, list(self._children.get(None, ()))
        while waiting:
            reached += 1
            waiting += self._children.get(waiting.pop(), ())
        return reached == len(self._messages)


@dataclass(frozen=True)
class WholeChat:
    """A chat with all that it holds, as it is exported, imported and duplicated."""

    chat: Chat
    messages: list[Message]
    traces: dict[str, Trace]

    def branch(self) -> list[Message]:
        return MessageTree(self.messages).branch(self.chat.leaf)
