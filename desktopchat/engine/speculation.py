"""Prompt lookup: guesses the next tokens from where the latest ones occurred before."""

from array import array
from collections.abc import Iterable

_SHORTEST_MATCH = 4
_LONGEST_MATCH = 24
# With the token before it, a draft makes a batch of 4, 8 or 16, which suits the CPU kernels.
_LONGEST_DRAFT = 15


class PromptLookup:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens = array("i", tokens)
        self._bytes = bytearray(self._tokens)
        # A miss costs a wider batch for nothing, so each one demands a longer match next time.
        self._required = _SHORTEST_MATCH

    def add(self, token: int) -> None:
        self._tokens.append(token)
        self._bytes += self._tokens[-1:]

    def propose(self, limit: int) -> list[int]:
        length, source = self._required, 0
        while length <= _LONGEST_MATCH and (found := self._after_earlier(length)):
            source, length = found, length * 2
        count = min(length // 8 * 4 - 1, _LONGEST_DRAFT, limit)
        return self._tokens[source : source + count].tolist() if source else []

    def learn(self, proposed: int, accepted: int) -> None:
        if proposed:
            change = -1 if 2 * accepted >= proposed else 1
            self._required = min(max(self._required + change, _SHORTEST_MATCH), _LONGEST_MATCH)

    def _after_earlier(self, length: int) -> int:
        """The position after the previous occurrence of the last `length` tokens, or 0."""
        size = self._tokens.itemsize
        offset = self._bytes.rfind(self._bytes[-length * size :], 0, -size)
        return offset // size + length if offset >= 0 and offset % size == 0 else 0
