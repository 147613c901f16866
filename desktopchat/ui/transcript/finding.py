"""Counts the hits in a chat, in the text that is shown and not in its source, so that each one has a mark."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from desktopchat.core.chat import Message
from desktopchat.core.errors import Cancelled
from desktopchat.viewmodels.conversation import Conversation

# A longer chat is searched in the background.
_QUICK_CHARACTERS = 10_000


class Finding:
    def __init__(self) -> None:
        self._shown: dict[str, tuple[tuple[str, bool], str]] = {}
        self._search = object()
        # The number of hits before each message.
        self._before = [0]
        self.is_searching = False

    @property
    def count(self) -> int:
        return self._before[-1]

    def locate(self, number: int) -> tuple[int, int]:
        """A hit's message, and which of that message's hits it is."""
        index = bisect_right(self._before, number) - 1
        return index, number - self._before[index]

    def forget(self) -> None:
        self._shown, self._search, self._before, self.is_searching = {}, object(), [0], False

    def search(self, conversation: Conversation, text: str, on_done: Callable[[], object]) -> None:
        """Gives up any earlier search."""
        from desktopchat.markup.plain import finder

        search = self._search = object()
        branch, is_raw, pattern = conversation.branch, conversation.options.raw, finder(text)

        def count() -> list[int]:
            counts = []
            for message in branch:
                if search is not self._search:
                    raise Cancelled
                counts.append(len(pattern.findall(self._shown_text(message, is_raw))))
            return counts

        def finish(counts: list[int]) -> None:
            if search is self._search:
                self._before, self.is_searching = list(accumulate(counts, initial=0)), False
                on_done()

        self.is_searching = True
        if sum(len(message.content) for message in branch) < _QUICK_CHARACTERS:
            finish(count())
        else:
            conversation.services.tasks.run(count, finish)

    def _shown_text(self, message: Message, is_raw: bool) -> str:
        from desktopchat.markup.messages import message_lines
        from desktopchat.markup.plain import searchable_text

        source, shown = self._shown.get(message.id, (None, ""))
        if source != (message.content, is_raw):
            shown = searchable_text(message_lines(message.role, message.content, is_raw, coloured=False))
            self._shown[message.id] = ((message.content, is_raw), shown)
        return shown
