"""The recorded tokens of replies.

A prompt is cut into segments wherever its tokens begin to come from another message. Prompts that begin alike share
those segments, so a chat's record grows with its tokens, and a deleted message can be taken out of all at once.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from desktopchat.core.tokens import GAP, Kind, Origin, Spelling, Trace

# The source of tokens that could not be traced to one message. They go when any message of the chat is deleted.
ANY_MESSAGE = "*"


class SourceRun(NamedTuple):
    # A message's id, ANY_MESSAGE, or empty for the template and the system prompt.
    source: str
    length: int


@dataclass(frozen=True)
class Segment:
    source: str
    tokens: Trace
    # Where segments are shared, the index of the one before it.
    parent: int | None = None


@dataclass(frozen=True)
class Generated:
    # The index of its prompt's last segment.
    prompt: int | None
    tokens: Trace


def gap() -> Trace:
    """What stands in a recorded prompt where a deleted message stood."""
    return Trace([GAP], bytearray([Origin.UNTRACED]), {GAP: Spelling(b"", Kind.GAP)})


def runs_of(sources: Iterable[str]) -> tuple[SourceRun, ...]:
    return tuple(SourceRun(source, len(list(run))) for source, run in groupby(sources))


def cut(prompt: Trace, runs: Iterable[SourceRun]) -> list[Segment]:
    segments, start = [], 0
    for source, length in runs:
        segments.append(Segment(source, prompt.slice(start, start + length)))
        start += length
    return segments


def join(
    prompt: Iterable[Segment], generated: Iterable[Trace], hides: Callable[[str], bool] = lambda _source: False
) -> Trace:
    trace = Trace()
    for tokens in [*(gap() if hides(each.source) else each.tokens for each in prompt), *generated]:
        trace.extend(tokens)
    return trace


@dataclass
class Recordings:
    """All of one chat's. Each segment comes after its parent."""

    segments: list[Segment] = field(default_factory=list)
    replies: dict[str, Generated] = field(default_factory=dict)

    def trace(self, message_id: str) -> Trace:
        prompt, index = [], self.replies[message_id].prompt
        while index is not None:
            prompt.append(self.segments[index])
            index = prompt[-1].parent
        return join(reversed(prompt), [self.replies[message_id].tokens])

    def of_replies(self, is_wanted: Callable[[str], bool], hides: Callable[[str], bool]) -> "Recordings":
        """Those of some replies, with only the segments that they need, and gaps for hidden sources."""
        replies = {key: generated for key, generated in self.replies.items() if is_wanted(key)}
        needed: set[int] = set()
        for generated in replies.values():
            index = generated.prompt
            while index is not None and index not in needed:
                needed.add(index)
                index = self.segments[index].parent
        moved: dict[int | None, int | None] = {None: None}
        segments: list[Segment] = []
        for index in sorted(needed):
            segment, moved[index] = self.segments[index], len(segments)
            source, tokens = ("", gap()) if hides(segment.source) else (segment.source, segment.tokens)
            segments.append(Segment(source, tokens, moved[segment.parent]))
        return Recordings(segments, {key: Generated(moved[each.prompt], each.tokens) for key, each in replies.items()})


class RecordingsBuilder:
    """Finds the segments that whole traces share."""

    def __init__(self) -> None:
        self.recordings = Recordings()
        self._known: dict[object, int] = {}

    def add(self, message_id: str, trace: Trace, runs: Sequence[SourceRun]) -> None:
        segments, parent, start = self.recordings.segments, None, 0
        for source, length in runs:
            ids = trace.ids[start : start + length]
            # With the spellings, since the same ids mean something else to another model.
            spellings = tuple(map(trace.spellings.__getitem__, ids))
            key = (parent, source, tuple(ids), bytes(trace.origins[start : start + length]), spellings)
            if (index := self._known.setdefault(key, len(segments))) == len(segments):
                segments.append(Segment(source, trace.slice(start, start + length), parent))
            parent, start = index, start + length
        self.recordings.replies[message_id] = Generated(parent, trace.slice(start))
