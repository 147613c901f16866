"""Finding a vocabulary's markers in text, and hiding them from a template."""

import re
from collections.abc import Iterable, Iterator, Mapping

# Each tag that opens reasoning, with the one that closes it.
THINK_TAGS = {
    "<think>": "</think>",
    "<|channel>": "<channel|>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
    "<think:opensource>": "</think:opensource>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
# Valid text holds no lone surrogate, so these can stand in for characters without any clash.
_STAND_INS = range(0xDC00, 0xDFF0)


def _any_of(characters: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(characters))) or "(?!)")


class Markers:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        # Vocabularies have thousands of markers, too many for one regular expression.
        self._starts = _any_of({name[:2] for name in self._ids})
        self._lengths = sorted({len(name) for name in self._ids}, reverse=True)
        edges = sorted({name[0] for name in self._ids} | {name[-1] for name in self._ids})
        self._hide = dict(zip(map(ord, edges), _STAND_INS, strict=False))
        self._reveal = {stand_in: character for character, stand_in in self._hide.items()}
        self._hidden = _any_of(map(chr, self._reveal))

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        """The position and name of each marker, the longest where several start together."""
        position = 0
        while start := self._starts.search(text, position):
            position = start.start()
            names = (text[position : position + length] for length in self._lengths)
            if name := next((name for name in names if name in self._ids), ""):
                yield position, name
            position += len(name) or 1

    def split(self, text: str) -> tuple[list[str], list[int]]:
        """The texts around the markers, and the markers' ids. There is one more text than ids."""
        texts, ids, end = [], [], 0
        for position, name in self.find(text):
            texts.append(text[end:position])
            ids.append(self._ids[name])
            end = position + len(name)
        return [*texts, text[end:]], ids

    def hide_names(self, text: str) -> str:
        """Disguises each marker that `text` spells, and changes nothing else."""
        parts, end = [], 0
        for position, name in self.find(text):
            parts += [text[end:position], name.translate(self._hide)]
            end = position + len(name)
        return "".join(parts) + text[end:]

    def hide_edges(self, text: str) -> str:
        """Disguises every character that starts or ends a marker, so that no joining or cutting can make one."""
        return text.translate(self._hide)

    def reveal(self, text: str) -> str:
        return self._hidden.sub(lambda match: match[0].translate(self._reveal), text)
