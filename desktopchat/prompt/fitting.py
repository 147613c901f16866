"""Leaves out whole old turns when a chat outgrows its context."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from desktopchat.core.chat import Message, last_generated
from desktopchat.core.errors import ContextOverflow
from desktopchat.prompt.encoding import Prompt

_MOST_RESERVED = 4096
_FIRST_TRY_TURNS = 64


def fit(
    messages: Sequence[Message],
    encode: Callable[[Sequence[Message]], Prompt],
    context_size: int,
    max_tokens: int | None,
    opening_tokens: int = 0,
) -> tuple[Prompt, int]:
    """The prompt, and how many messages it leaves out from the start."""
    # A system message that opens the chat is its system prompt, and always stays.
    head = list(messages[:1]) if messages and messages[0].role == "system" else []
    starts = sorted({len(head)} | {index for index, message in enumerate(messages) if message.role == "user"})

    @cache
    def prompt_from(turn: int) -> Prompt:
        return encode([*head, *messages[starts[turn] :]])

    def size_from(turn: int) -> int:
        return len(prompt_from(turn).ids) + opening_tokens

    def result(turn: int) -> tuple[Prompt, int]:
        return prompt_from(turn), starts[turn] - len(head)

    budget = context_size - min(max_tokens or _MOST_RESERVED, _MOST_RESERVED, context_size // 4)
    last = len(starts) - 1
    # Start where the last reply started, so that its cached context still serves.
    kept = min(bisect_left(starts, _dropped_before(messages, context_size) + len(head)), last)
    if kept and budget // 4 <= size_from(kept) <= budget:
        return result(kept)
    # Widen from the end, so that a huge chat is never encoded whole.
    turns = _FIRST_TRY_TURNS
    while size_from(first := max(0, last - turns)) <= budget:
        if first == 0:
            return result(0)
        turns *= 4
    if (least := size_from(last)) >= context_size:
        raise ContextOverflow(least + 1, context_size)
    # Free half of the room at once: the next turns then only append.
    target = max(least, (least + budget) // 2)
    return result(bisect_left(range(last), True, lo=first, key=lambda turn: size_from(turn) <= target))


def _dropped_before(messages: Sequence[Message], context_size: int) -> int:
    reply = last_generated(messages)
    return reply.dropped_messages if reply.context_size == context_size else 0
