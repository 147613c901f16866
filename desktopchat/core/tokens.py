"""Tokens as the rest of the app sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto
from itertools import groupby
from typing import NamedTuple, Protocol, Self


class Kind(StrEnum):
    TEXT = "text"
    BYTE = "byte"
    BOS = "bos"
    END = "end"
    CONTROL = "control"
    USER_DEFINED = "user-defined"

    @property
    def is_marker(self) -> bool:
        return self not in (Kind.TEXT, Kind.BYTE)


class Origin(IntEnum):
    TEMPLATE = 0
    SYSTEM = 1
    USER = 2
    EARLIER_REPLY = 3
    GENERATED = 4


class Spelling(NamedTuple):
    piece: bytes
    kind: Kind

    @property
    def text(self) -> str:
        """The piece, with bytes that form no character written as \\xNN."""
        return self.piece.decode(errors="backslashreplace")


class Odds(NamedTuple):
    """The model's own distribution where a token was drawn, before any sampler."""

    probability: float
    end_probability: float
    likeliest_ids: list[int]
    likeliest_probabilities: list[float]


class Place(Enum):
    """What precedes a text. SentencePiece tokenizers put a space before some of these."""

    START = auto()
    AFTER_MARKER = auto()
    AFTER_TEXT = auto()


class Vocabulary(Protocol):
    """A marker is a token that gives a prompt its structure, and that no user text may produce."""

    size: int
    bos: int | None
    eos: int | None
    wants_bos: bool
    eog: frozenset[int]
    markers: Mapping[str, int]
    strips_left: frozenset[int]
    strips_right: frozenset[int]

    def spelling(self, token: int) -> Spelling: ...

    def adds_space(self, place: Place) -> bool: ...

    def encode_text(self, text: str, place: Place) -> list[int]:
        """Ids for `text` that include no marker, whatever it spells."""


@dataclass
class Trace:
    """A token sequence that can be shown without the model that it came from."""

    ids: list[int] = field(default_factory=list)
    origins: bytearray = field(default_factory=bytearray)
    spellings: dict[int, Spelling] = field(default_factory=dict)
    # One entry for each generated token; None where the token was given rather than drawn.
    odds: list[Odds | None] = field(default_factory=list)

    @classmethod
    def of(cls, vocabulary: Vocabulary, ids: Iterable[int], origins: bytes, odds: Iterable[Odds | None] = ()) -> Self:
        trace = cls(list(ids), bytearray(origins), {}, list(odds))
        seen = set(trace.ids).union(*(entry.likeliest_ids for entry in trace.odds if entry))
        trace.spellings = {token: vocabulary.spelling(token) for token in seen}
        return trace

    def extend(self, more: "Trace") -> None:
        self.ids += more.ids
        self.origins += more.origins
        self.spellings |= more.spellings
        self.odds += more.odds

    @property
    def prompt_length(self) -> int:
        return len(self.ids) - len(self.odds)

    def odds_at(self, position: int) -> Odds | None:
        return self.odds[position - self.prompt_length] if position >= self.prompt_length else None

    def text(self, start: int = 0, end: int | None = None) -> str:
        return b"".join(self.spellings[token].piece for token in self.ids[start:end]).decode(errors="replace")

    def mixed(self, start: int = 0, end: int | None = None) -> list[int | str]:
        """Markers as ids, and the text between them as strings."""
        result: list[int | str] = []
        for is_marker, tokens in groupby(self.ids[start:end], lambda token: self.spellings[token].kind.is_marker):
            if is_marker:
                result += tokens
            else:
                result.append(b"".join(self.spellings[token].piece for token in tokens).decode(errors="replace"))
        return result
