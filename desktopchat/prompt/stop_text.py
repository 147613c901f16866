from collections.abc import Iterable


class StopTextFilter:
    """Ends a stream of text at the first of some stop texts, and never lets part of one through."""

    def __init__(self, stop_texts: Iterable[str]) -> None:
        self._stop_texts = [text for text in stop_texts if text]
        self._longest = max(map(len, self._stop_texts), default=0)
        self._held = ""
        # How much of what is held has been shown already.
        self._shown = 0
        self.found = ""
        self.rest = ""

    def follow(self, shown: str) -> None:
        """Starts after text that stays as it is. A stop text may begin in it, but not end there."""
        self._held = shown[max(len(shown) - self._longest + 1, 0) :]
        self._shown = len(self._held)

    def feed(self, text: str) -> str:
        """What is now known to come before any stop text."""
        if not self._stop_texts:
            return text
        text, shown = self._held + text, self._shown
        places = ((text.find(stop, max(shown - len(stop) + 1, 0)), stop) for stop in self._stop_texts)
        if hits := [place for place in places if place[0] >= 0]:
            position, self.found = min(hits)
            self._held, self.rest = "", text[position + len(self.found) :]
            return text[shown:position]
        starts = range(max(0, len(text) - self._longest + 1), len(text))
        end = next((n for n in starts if any(stop.startswith(text[n:]) for stop in self._stop_texts)), len(text))
        self._held, self._shown = text[end:], max(shown - end, 0)
        return text[shown:end]

    def flush(self) -> str:
        held, self._held, self._shown = self._held[self._shown :], "", 0
        return held
