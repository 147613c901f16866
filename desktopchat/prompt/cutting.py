from collections.abc import Iterable


class TextCutter:
    """Ends a stream of text at the first of some needles, and never lets part of one through."""

    def __init__(self, needles: Iterable[str]) -> None:
        self._needles = [needle for needle in needles if needle]
        self._longest = max(map(len, self._needles), default=0)
        self._held = ""
        self.found = ""
        self.rest = ""

    def feed(self, text: str) -> str:
        """What is now known to come before any needle."""
        if not self._needles:
            return text
        text, self._held = self._held + text, ""
        if hits := [(position, needle) for needle in self._needles if (position := text.find(needle)) >= 0]:
            position, self.found = min(hits)
            self.rest = text[position + len(self.found) :]
            return text[:position]
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if any(needle.startswith(text[start:]) for needle in self._needles):
                self._held = text[start:]
                return text[:start]
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
