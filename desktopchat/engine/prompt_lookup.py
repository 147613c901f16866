"""Guesses the next tokens from where the latest ones occurred before."""

from array import array
from collections.abc import Iterable

# Lengths of a match, and how often the token after one is thought to be right until the reply has shown otherwise.
_EXPECTED = {4: 0.6, 8: 0.8, 16: 0.93}
_WEIGHT_OF_EXPECTED = 4


class PromptLookup:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens = array("i", tokens)
        self._bytes = bytearray(self._tokens)
        self._tries = dict.fromkeys(_EXPECTED, float(_WEIGHT_OF_EXPECTED))
        self._hits = {length: chance * _WEIGHT_OF_EXPECTED for length, chance in _EXPECTED.items()}
        self._length, self._source = self._longest_match()

    def add(self, token: int) -> None:
        """Every match is scored, whether or not it was acted on, so learning costs nothing."""
        if self._length:
            self._tries[self._length] += 1
            self._hits[self._length] += self._tokens[self._source] == token
        self._tokens.append(token)
        self._bytes += self._tokens[-1:]
        self._length, self._source = self._longest_match()

    def guess(self, limit: int) -> tuple[list[int], list[float]]:
        """Tokens, and the chance of each if those before it are right."""
        tokens = self._tokens[self._source : self._source + limit].tolist() if self._length else []
        lengths = (max(length for length in _EXPECTED if length <= self._length + n) for n in range(len(tokens)))
        return tokens, [self._hits[length] / self._tries[length] for length in lengths]

    def _longest_match(self) -> tuple[int, int]:
        """Its length, and the position after it. Zeros if there is none."""
        size, longest = self._tokens.itemsize, (0, 0)
        for length in _EXPECTED:
            offset = self._bytes.rfind(self._bytes[-length * size :], 0, -size)
            if offset < 0 or offset % size:
                break
            longest = length, offset // size + length
        return longest
